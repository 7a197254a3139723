import pytest
from langchain_core.messages import AIMessage
from support import outside_data

from toolweave import Tool, analyze, tool
from toolweave.testing import call


def declared(name, **options):
    def function(key: str | list[str] = "k", other: str | None = None, number: int = 7):
        raise AssertionError("planning runs nothing")

    return tool(function, name=name, **options)


TOOLS = [
    declared("any"),
    declared("look", readonly=True),
    declared("get", reads="{key}"),
    declared("put", writes="{key}"),
    declared("file", writes="file:{key}"),
    declared("account", writes="account:{number}"),
    declared("computed", writes=lambda key: [f"file:{key}"]),
    declared("create", writes="order"),
    declared("pay", after="create", writes="payment:{key}"),
]


@pytest.mark.parametrize(
    ("calls", "batches"),
    [
        ([], []),
        ([call("any"), call("any"), call("get")], [[0], [1], [2]]),
        ([call("look"), call("get"), call("put", key="x"), call("look")], [[0, 1], [2], [3]]),
        ([call("put", key="a"), call("put", key="b"), call("get", key="A")], [[0, 1], [2]]),
        ([call("put", key="a:1"), call("put", key="a:10"), call("get", key="a")], [[0, 1], [2]]),
        ([call("put", key="a"), call("get", key="a/b:c"), call("get", key="ab")], [[0, 2], [1]]),
        ([call("file", key="./a/../B.txt"), call("file", key="b.txt"), call("file", key="c")], [[0, 2], [1]]),
        ([call("file", key="d\\e"), call("file", key="d//e/")], [[0], [1]]),
        ([call("file", key="../x/y"), call("file", key="y")], [[0], [1]]),
        ([call("put", key=["a", "b"]), call("put", key="b"), call("put", key="c")], [[0, 2], [1]]),
        ([call("account", number="007"), call("account"), call("account", number=8)], [[0, 2], [1]]),
        ([call("computed", key="a"), call("file", key="a"), call("file", key="b")], [[0, 2], [1]]),
        # A key that awaits a reference is cut back; with nothing left it conflicts with everything.
        (
            [call("get"), call("file", key="{{1}}"), call("file", key="b"), call("put", key="x")],
            [[0, 3], [1], [2]],
        ),
        ([call("get"), call("put", key="{{1}}"), call("get", key="x")], [[0], [1], [2]]),
        ([call("get"), call("computed", other="{{1}}"), call("get", key="x")], [[0], [1], [2]]),
        (
            [call("get"), call("account", other="{{1}}", number="07"), call("account", number=8)],
            [[0, 2], [1]],
        ),
        ([call("pay")], [[0]]),
        ([call("pay"), call("create")], [[1], [0]]),
        ([call("create"), call("create"), call("pay", other="{{1.id}}")], [[0], [1, 2]]),
        ([call("create"), call("create"), call("pay")], [[0], [1], [2]]),
        ([call("get", other="{{get}}"), call("look"), call("look", other="{{name}}")], [[0, 1], [2]]),
        ([call("look"), call("look", other="Dear {{name}}, {{1 + 1}} {{user.name}}")], [[0, 1]]),
        ([call("any", other="{{2}}"), call("any")], [[1], [0]]),
        (
            [
                call("look", other="{{2}}"),
                call("look", other="{{1}}"),
                call("look", other="{{2}}"),
                call("look"),
            ],
            [[3]],
        ),
    ],
)
def test_batches(calls, batches):
    assert analyze(calls, TOOLS).batches == batches


@pytest.mark.parametrize(
    ("calls", "reason"),
    [
        ([call("create"), call("pay", other="{{1.order_id}}")], "pay uses order_id from create"),
        ([call("create"), call("pay")], "pay is declared to run after create"),
        ([call("account", number=42)] * 2, "both write account:42"),
        ([call("get", key="a"), call("put", key="a:1")], "get reads a, and put writes a:1"),
        ([call("any"), call("look")], "any may write anything, and look may read anything"),
    ],
)
def test_each_edge_has_a_reason(calls, reason):
    assert analyze(calls, TOOLS).edges == [(0, 1, reason)]


def test_a_cycle_refuses_only_the_calls_in_it_and_behind_it():
    calls = [call("look", other="{{1}}"), call("look"), call("look", other="{{1}}")]
    refused = analyze(calls, TOOLS).refused
    assert ("part of a cycle" in refused[0], "behind a cycle" in refused[2], 1 in refused) == (
        True,
        True,
        False,
    )


def test_openai_and_langchain_calls_are_understood():
    openai = [
        {"id": "a", "function": {"name": name, "arguments": "{}"}} for name in ("pay", "functions.create")
    ]
    langchain = AIMessage(
        "", tool_calls=[{"name": name, "args": {}, "id": name} for name in ("pay", "create")]
    )
    assert analyze(openai, TOOLS).batches == analyze(langchain.tool_calls, TOOLS).batches == [[1], [0]]


def test_calls_that_all_conflict_have_few_edges_each():
    calls = [call("put"), call("look")] * 500
    assert len(analyze(calls, TOOLS).edges) < 2000


def test_outside_chains_give_their_batches():
    cases = outside_data("chains.jsonl")
    assert len(cases) >= 212
    for case in cases:
        tools = [Tool.from_schema(spec, dict, readonly=True) for spec in case["tools"]]
        assert analyze(case["calls"], tools).batches == case["batches"], case["id"]
