import dataclasses
import datetime
import enum
import functools
import json
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel, ConfigDict, Field, model_validator
from support import answers, flow_of, model_of, play, statuses

from toolweave import Limits, Tool, ToolContext, ToolweaveError, tool
from toolweave.testing import call
from toolweave.tools.toolset import Toolset


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Span(BaseModel):
    start: datetime.date
    end: datetime.date

    @model_validator(mode="after")
    def in_order(self):
        if self.start > self.end:
            raise ValueError("start must come before end")
        return self


@tool
def book(
    span: Span, ctx: ToolContext, size: Size = Size.SMALL, guests: Annotated[int, Field(ge=1, le=4)] = 1
):
    """Book a room.

    Args:
        span: The nights.
    """
    return f"{span.start:%d.%m.} {size.name} {guests}"


SPAN = {"start": "2030-01-02", "end": "2030-01-05"}


def test_the_schema_comes_from_the_signature_and_the_docstring():
    definition = Toolset([book]).definition(book)
    schema = definition["parameters"]
    assert definition["description"] == "Book a room."
    assert (list(schema["properties"]), schema["required"]) == (["span", "size", "guests"], ["span"])
    assert schema["properties"]["span"]["description"] == "The nights."
    assert schema["properties"]["guests"] == {"default": 1, "minimum": 1, "maximum": 4, "type": "integer"}
    assert schema["$defs"]["Size"]["enum"] == ["small", "large"]
    assert schema["additionalProperties"] is schema["$defs"]["Span"]["additionalProperties"] is False


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"span": SPAN, "size": "large"}, "02.01. LARGE 1"),
        ({"span": json.dumps(SPAN)}, "02.01. SMALL 1"),
        (json.dumps(json.dumps({"span": SPAN})), "02.01. SMALL 1"),
        ({}, "span: Field required"),
        ({"span": SPAN, "size": "huge"}, "size: Input should be 'small' or 'large'"),
        ({"span": SPAN, "guests": True}, "guests: must be a number"),
        ({"span": SPAN, "gusts": 2}, "Did you mean 'guests'?"),
        ({"span": SPAN, "ctx": 2}, "ctx: there is no such parameter"),
        ({"span": SPAN | {"rate": 0}}, "span.rate: there is no such parameter"),
        ({"span": SPAN | {"end": "2029-01-01"}}, "start must come before end"),
        ('{"guests": 1', "not valid JSON"),
        ('{"guests": 1, "guests": 2}', "occurs twice"),
        ('{"guests": NaN}', "not a finite number"),
        ("[1]", "one JSON object"),
        ('{"span":' + "[" * 100 + "]" * 100 + "}", "nested too deeply"),
        pytest.param("[" * 100_000, "nested too deeply", id="very deep"),
        pytest.param('{"span": "' + "x" * 1_000_001 + '"}', "too large", id="very large"),
    ],
)
def test_arguments_are_read_strictly(arguments, told):
    assert told in answers(play([book], {"name": "book", "arguments": arguments}))[0]


def test_a_decimal_keeps_its_digits_and_a_float_stays_a_float():
    def pay(amount: Decimal, rate: float, note: dict):
        return repr((amount, rate, note))

    sent = '{"amount": 12345678901234567.10, "rate": 0.1, "note": {"x": 1.5}}'
    expected = "(Decimal('12345678901234567.10'), 0.1, {'x': 1.5})"
    assert answers(play([pay], {"name": "pay", "arguments": sent})) == [expected]


def test_a_strict_model_takes_dates_from_text():
    class Strict(BaseModel):
        model_config = ConfigDict(strict=True)
        day: datetime.date

    def weekday(on: Strict):
        return on.day.weekday()

    assert answers(play([weekday], call(weekday, on={"day": "2030-01-02"}))) == ["2"]


def test_a_check_spans_parameters():
    def ordered(low, high):
        if low > high:
            raise ValueError("low must not exceed high")

    @tool(check=ordered)
    def between(low: int, high: int):
        return high - low

    run = play([between], call(between, low=2, high=1), call(between, low=1, high=2))
    assert answers(run) == ["Invalid arguments for between: low must not exceed high", "1"]


class Account:
    def __init__(self, balance):
        self.balance = balance

    def plain(self, add: int):
        return self.balance + add

    @tool(readonly=True)
    def decorated(self, add: int):
        return self.balance + add

    async def __call__(self, add: int):
        return self.balance + add


def with_secret(base: int, add: int):
    return base + add


def positional(add: int, /, json: int = 5, model_name: int = 0, _hidden: int = 0):
    return json + add


@langchain_tool
def from_langchain(add: int) -> int:
    """Adds."""
    return 5 + add


@langchain_tool
async def from_langchain_async(add: int) -> int:
    """Adds."""
    return 5 + add


SPEC = {
    "type": "function",
    "function": {"name": "x", "parameters": {"properties": {"add": {"type": "integer"}}}},
}


@pytest.mark.parametrize(
    "source",
    [
        Account(5).plain,
        Account(5).decorated,
        Account(5),
        functools.partial(with_secret, base=5),
        functools.partial(with_secret, 5),
        positional,
        lambda add: Account(5)(add),
        from_langchain,
        from_langchain_async,
        Tool.from_schema(SPEC, lambda add: 5 + add),
    ],
)
def test_tools_come_from_anywhere(source):
    run = play([tool(source, name="t")], call("t", add=2), call("t", add=2, base=0))
    assert answers(run)[0] == "7"
    assert statuses(run) == ["done", "refused"]


def test_a_schema_can_allow_undeclared_arguments_outright():
    spec = {"name": "any", "parameters": {"type": "object", "additionalProperties": {"type": "integer"}}}
    run = play([Tool.from_schema(spec, lambda **given: given)], call("any", a=1), call("any", a="x"))
    assert answers(run)[0] == '{"a":1}'
    assert "is not of type 'integer'" in answers(run)[1]


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda: tool(with_secret, readonyl=True), "Did you mean 'readonly'?"),
        (lambda: tool(with_secret, readonly=True, writes="x"), "cannot have both"),
        (lambda: tool(with_secret, approval=lambda ad: ad > 1), "Did you mean 'add'?"),
        (lambda: tool(with_secret, rate_limit="often"), "'60/minute'"),
        (lambda: tool(with_secret, timeout=0), "positive"),
        (lambda: tool(lambda x: x), "needs a name"),
        (lambda: tool(SPEC), "Tool.from_schema"),
        (
            lambda: Toolset([tool(positional, after="t"), tool(with_secret, name="t", after=positional)]),
            "cycle",
        ),
        (
            lambda: Tool.from_schema({"name": "x", "parameters": {"$ref": "http://127.0.0.1/x"}}, dict),
            "never fetched",
        ),
    ],
)
def test_a_wrong_declaration_says_what_to_do(declare, said):
    with pytest.raises(ToolweaveError) as raised:
        declare()
    assert said in str(raised.value)


@dataclasses.dataclass
class Point:
    x: Decimal


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("result", "status", "told"),
    [
        (Span(**SPAN), "done", '{"start":"2030-01-02","end":"2030-01-05"}'),
        ([Point(Decimal("1.50")), Size.LARGE, {1: (None,)}], "done", '[{"x":"1.50"},"large",{"1":[null]}]'),
        ("雪\x00\ud800{{1}}", "done", "雪\x00\ud800{{1}}"),
        (None, "done", "null"),
        ({"error": None, "ok": 1}, "done", '{"error":null,"ok":1}'),
        ({"error": "declined"}, "failed", '{"error":"declined"}'),
        (b"\xff", "done", "b'\\xff'"),
        (circular(), "done", "The call succeeded, and returned a list that cannot be shown."),
    ],
    ids=range(8),
)
def test_results_become_json(result, status, told):
    run = play([tool(lambda: result, name="t")], call("t"))
    assert (statuses(run), answers(run)) == ([status], [told])


def test_an_error_reaches_the_model_without_a_traceback():
    def divide():
        return 1 / 0

    assert answers(play([divide], call(divide))) == ["Error: ZeroDivisionError: division by zero"]


def test_a_tool_that_exits_does_not_end_the_process():
    async def leave():
        raise SystemExit(3)

    assert statuses(play([leave], call(leave))) == ["failed"]


def test_forbidden_names_map_both_ways_without_collisions(endpoint):
    names = ["a.b", "a_b", "a b", "雪", "x" * 70, "x" * 71]
    tools = [tool(lambda name=name: name, name=name) for name in names]
    endpoint.script = [lambda request: [call(t["function"]["name"]) for t in request["tools"]], "done"]
    run = flow_of(tools).replace(model=endpoint.model()).run("go")
    assert answers(run) == names
    assert [made["name"] for made in run.state["messages"][1].tool_calls] == names


def test_an_unknown_tool_is_answered_with_the_known_ones():
    (told,) = answers(play([book], call("bok")))
    assert "Did you mean 'book'?" in told
    assert "The tools are: book." in told


def test_a_turn_over_the_limit_runs_nothing():
    run = play([book], [call(book, span=SPAN)] * 4, limits=Limits(calls_per_turn=3))
    assert statuses(run) == ["refused"] * 4
    assert "the limit is 3" in answers(run)[0]


def test_a_long_result_is_paged_and_references_see_all_of_it():
    text = "".join(f"{number:09}|" for number in range(300))

    def page_on(messages):
        if "Call read_result" not in messages[-1].text:
            return "done"
        pointer = messages[-1].text.rpartition("with ")[2].split()
        return call("read_result", result=json.loads(pointer[0][7:]), offset=int(pointer[2][7:]))

    def length(of: str):
        return len(of)

    tools = [tool(lambda: text, name="long"), length]
    flow = flow_of(
        tools, [call("length", of="{{2}}"), call("long")], *[page_on] * 9, limits=Limits(result_size=1000)
    )
    size, *pages = answers(flow.run("go"))
    assert size == "3000"
    assert max(map(len, pages)) <= 1000
    assert "".join(page.partition("\n[Cut")[0] for page in pages) == text
    assert ["read_result" in names for names in model_of(flow).offered[:2]] == [False, True]


def test_the_hint_on_chaining_is_given_where_it_helps():
    def hinted(tools, **options):
        flow = flow_of(tools, **options)
        flow.run("go")
        return "{{1" in model_of(flow).requests[0][0].text

    assert hinted([book, positional])
    assert not hinted([book])
    assert not hinted([book, positional], chaining_hint=False)


def test_an_enum_literal_lists_its_values():
    def paint(colour: Literal["red", "blue"]):
        return colour

    assert "'red' or 'blue'" in answers(play([paint], call(paint, colour="green")))[0]
