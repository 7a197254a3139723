"""What Chat Completions servers really send, streamed and not."""

import json

import pytest
from endpoint import Answer, wire_call
from model_bench import Bench, both_ways, calls, failure

from toolweave import Tool, Workflow, tool

PAID = [("pay", "5")]
FIVE = '{"amount": 5}'
WRAPPED = {
    "tool_uses": [
        {"recipient_name": "functions.pay", "parameters": {"amount": 5}},
        {"recipient_name": "functions.pay", "parameters": {"amount": 6}},
    ]
}
AS_OBJECT = {"id": "a", "type": "function", "function": {"name": "pay", "arguments": {"amount": 5}}}
CLEAR = {
    "empty arguments": (calls(("pay", "")), [("pay", "1")]),
    "null arguments": (calls(("pay", None)), [("pay", "1")]),
    "the text null": (calls(("pay", "null")), [("pay", "1")]),
    "an object": (Answer({"tool_calls": [AS_OBJECT]}), PAID),
    "encoded twice": (calls(("pay", json.dumps(FIVE))), PAID),
    "nested as text": (
        calls(("ship", {"to": '{"city": "Oslo"}', "items": '["a"]'})),
        [("ship", "Oslo", ["a"])],
    ),
    "every digit": (
        calls(("pay", '{"amount": 0.12345678901234567890}')),
        [("pay", "0.12345678901234567890")],
    ),
    "empty ids": (calls(("pay", FIVE, ""), ("pay", FIVE, "")), PAID * 2),
    "repeated ids": (calls(("pay", FIVE, "x"), ("pay", FIVE, "x")), PAID * 2),
    "a long id": (calls(("pay", FIVE, "x" * 41)), PAID),
    "a prefixed name": (calls(("functions.pay", FIVE)), PAID),
    "the parallel wrapper": (calls(("multi_tool_use.parallel", WRAPPED)), [*PAID, ("pay", "6")]),
    "stop with calls": (calls(("pay", FIVE), finish="stop"), PAID),
    "no finish reason": (calls(("pay", FIVE), finish=None), PAID),
    "tool_calls with none": (Answer({"content": "Done.", "tool_calls": []}, "tool_calls"), []),
}


@both_ways
@pytest.mark.parametrize(("reply", "ran"), CLEAR.values(), ids=CLEAR)
def test_a_reply_with_one_clear_meaning_is_accepted(endpoint, streaming, reply, ran):
    bench, endpoint.script = Bench(), [reply, "Done."]
    run = bench.run(endpoint.model(streaming=streaming))
    assert (run.output, bench.ran, len(endpoint.answers())) == ("Done.", ran, len(ran))


@both_ways
def test_an_id_reused_on_a_later_turn_is_another_call_and_a_valid_one_goes_back_unchanged(
    endpoint, streaming
):
    bench, endpoint.script = (
        Bench(),
        [calls(("pay", "", "f.pay:0")), calls(("pay", FIVE, "f.pay:0")), "Done."],
    )
    bench.run(endpoint.model(streaming=streaming))
    first, second = [m["tool_calls"][0] for m in endpoint.requests[-1]["messages"] if "tool_calls" in m]
    assert (first["id"], first["function"]["arguments"]) == ("f.pay:0", "{}")
    assert second["id"] != first["id"]
    assert bench.ran == [("pay", "1"), *PAID]


@both_ways
def test_a_wrapped_call_still_needs_its_approval(endpoint, streaming):
    wrapped = {"tool_uses": [{"recipient_name": "functions.refund", "parameters": {}}]}
    bench, endpoint.script = Bench(), [calls(("multi_tool_use.parallel", wrapped))]
    assert [request.tool for request in bench.run(endpoint.model(streaming=streaming)).pending] == ["refund"]


def delta(name=None, arguments=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


A, B = '{"amount":', '{"amount": 6}'
DELTAS = {
    "one index, new ids": [delta("pay", FIVE, index=0, id="a"), delta("pay", B, index=0, id="b")],
    "no index": [delta("pay", A, id="a"), delta(None, "5}"), delta("pay", A, id="b"), delta(None, "6}")],
    "no index, no ids": [delta("pay", FIVE), delta("pay", B)],
    "one index, one id": [
        delta("pay", "", id="a"),
        delta(None, FIVE),
        delta("pay", "", id="a"),
        delta(None, B),
    ],
    "arguments once more": [delta("pay", FIVE, id="a"), delta("pay", B, id="b"), delta(None, FIVE)],
    "split name": [delta("p", index=0, id="a"), delta("ay", FIVE, index=0), delta("pay", B, index=1, id="b")],
    "repeated name": [
        delta("pay", text, index=index, id=f"c{index}")
        for index in (0, 1)
        for text in ("", A, f"{5 + index}}}", "")
    ],
    "interleaved": [
        delta("pay", A, index=0, id="a"),
        delta("pay", A, index=1, id="b"),
        delta(None, "6}", index=1),
        delta(None, "5}", index=0),
    ],
}


@pytest.mark.parametrize("deltas", DELTAS.values(), ids=DELTAS)
def test_odd_deltas_give_the_same_calls(endpoint, deltas):
    bench, endpoint.script = Bench(), [Answer(deltas=deltas), "Done."]
    bench.run(endpoint.model(streaming=True))
    assert bench.ran == [*PAID, ("pay", "6")]


def test_a_brace_inside_text_does_not_join_two_calls(endpoint):
    deltas = [delta("stock", '{"sku": "{"}'), delta("pay", FIVE)]
    bench, endpoint.script = Bench(), [Answer(deltas=deltas), "Done."]
    bench.run(endpoint.model(streaming=True))
    assert sorted(bench.ran) == [*PAID, ("stock", "{")]


@both_ways
def test_an_invented_id_is_refused_and_the_real_one_shown(endpoint, streaming):
    paid = []

    @tool(writes="order")
    def create_order(sku: str) -> dict:
        return {"order_id": "ord-77"}

    @tool(after=create_order, writes="order")
    def pay_order(order_id: str) -> None:
        paid.append(order_id)

    endpoint.script = [calls(("create_order", {"sku": "A1"}), ("pay_order", {"order_id": "A1"})), "Done."]
    Workflow("shop", model=endpoint.model(streaming=streaming), tools=[create_order, pay_order]).run("Buy A1")
    assert (paid, "ord-77" in endpoint.answers()[1]) == ([], True)


@both_ways
@pytest.mark.parametrize(
    "arguments", ['{"amount": 12', "amount=12", "[12]", '{"amount": 1, "amount": 12}', FIVE * 2]
)
def test_broken_arguments_do_not_run_and_keep_their_place(endpoint, streaming, arguments):
    bench, endpoint.script = Bench(), [calls(("pay", arguments), ("stock", {"sku": "a"})), "Done."]
    run = bench.run(endpoint.model(streaming=streaming))
    assert (run.output, bench.ran) == ("Done.", [("stock", "a")])
    assert "JSON" in endpoint.answers()[0]


AS_TEXT = '<tool_call>{"name": "pay", "arguments": {"amount": 5}}</tool_call>'
USELESS = {
    "tagged call": (AS_TEXT, "as text", "protocol='json'"),
    "bare call": ('```json\n{"name": "pay", "arguments": {}}\n```', "as text", "protocol='json'"),
    "nothing": (Answer({}), "empty", "empty reply"),
}


@both_ways
@pytest.mark.parametrize(("reply", "told", "error"), USELESS.values(), ids=USELESS)
def test_a_useless_reply_is_asked_again_once_then_fails_resumably(endpoint, streaming, reply, told, error):
    bench, endpoint.script = Bench(), [reply, reply, "Done."]
    flow = bench.flow(endpoint.model(streaming=streaming))
    run = flow.run("Go")
    assert (run.status, len(endpoint.requests), bench.ran) == ("failed", 2, [])
    assert error in run.error
    assert told in endpoint.requests[1]["messages"][-1]["content"]
    assert [message.text for message in flow.resume(run.id).state["messages"]] == ["Go", "Done."]


REJECTIONS = {
    "groq": failure(400, "bad call", code="tool_use_failed"),
    "llama.cpp": failure(500, "Failed to parse tool call arguments as JSON: bad call"),
}


@both_ways
@pytest.mark.parametrize("rejection", REJECTIONS.values(), ids=REJECTIONS)
def test_the_model_is_told_when_the_server_rejects_its_call(endpoint, streaming, rejection):
    bench, endpoint.script = Bench(), [rejection, calls(("pay", FIVE)), "Done."]
    assert (bench.run(endpoint.model(streaming=streaming)).output, bench.ran) == ("Done.", PAID)
    assert "bad call" in endpoint.requests[1]["messages"][-1]["content"]


@both_ways
@pytest.mark.parametrize("call_id", ["a", "x" * 41])
def test_reasoning_and_signatures_go_back_after_a_resume(endpoint, streaming, call_id):
    signed = {"google": {"thought_signature": "sig"}}
    made = wire_call("refund", "{}", call_id, extra_content=signed)
    endpoint.script = [Answer({"reasoning_content": "Let me think hard.", "tool_calls": [made]}), "Done."]
    run = Bench().run(endpoint.model(streaming=streaming))
    run.pending[0].approve(by="ada")
    Bench().flow(endpoint.model(streaming=streaming)).resume(run.id)
    sent = endpoint.requests[1]["messages"][-2]
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == (
        "Let me think hard.",
        signed,
    )


def named(name):
    return Tool.from_schema({"name": name, "description": "Says its name."}, lambda: name)


@both_ways
def test_names_that_providers_reject_are_mapped_both_ways(endpoint, streaming):
    names = ["a.b", "a_b", "天气", "x" * 70, "x" * 71]
    endpoint.script = [
        lambda request: calls(*((t["function"]["name"], "{}") for t in request["tools"])),
        "Done.",
    ]
    run = Workflow("names", model=endpoint.model(streaming=streaming), tools=map(named, names)).run("Go")
    assert endpoint.answers() == names
    assert [call["name"] for call in run.state["messages"][1].tool_calls] == names


@pytest.mark.parametrize("count", [0, 200])
def test_a_request_has_one_to_128_tools_or_no_such_field(endpoint, count):
    endpoint.script = ["Done."]
    model = endpoint.model(model_kwargs={"parallel_tool_calls": False})
    run = Workflow("many", model=model, tools=[named(f"tool_{n}") for n in range(count)]).run("Use tool 3")
    assert (run.output, "tools" in endpoint.requests[0]) == ("Done.", count > 0)
