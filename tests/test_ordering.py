import asyncio
import json
import threading

import pytest
from support import answers, flow_of, outside_data, play, statuses

from toolweave import Tool, ToolError, Workflow, tool
from toolweave.testing import call


@tool(readonly=True)
def give(value: object = None, fail: bool = False):
    if fail:
        raise ToolError("no")
    return value


@tool(readonly=True)
def show(value: object):
    return repr(value)


ORDER = {"order_id": "o-1", "items": [{"id": 5}, {"id": 6}], "total price": 2.5}


@pytest.mark.parametrize(
    ("reference", "told"),
    [
        ("{{1.order_id}}", "'o-1'"),
        ("{{ give.items[1].id }}", "6"),
        ("{{1.items[-1]}}", "{'id': 6}"),
        ("{{1.total price}}", "2.5"),
        ("{{1}}", repr(ORDER)),
        ("{{order_id}}", "'o-1'"),
        (["{{1.items.0.id}}", {"n": "{{1.order_id}}"}], "[5, {'n': 'o-1'}]"),
        ("Order {{1.order_id}}: {{1.items[0]}}", "'Order o-1: {\"id\":5}'"),
        ("Dear {{order_id}}", "'Dear {{order_id}}'"),
        ("{{id}}", "{{id}} is ambiguous: it could be 5 (from give), 6 (from give)."),
        (
            "{{1.number}}",
            "{{1.number}} matches no result. Available: give returned the fields [order_id, items",
        ),
        ("{{9.id}}", "{{9.id}} refers to no call"),
    ],
)
def test_references(reference, told):
    assert answers(play([give, show], [call(give, value=ORDER), call(show, value=reference)]))[1].startswith(
        told
    )


def test_what_a_result_holds_is_text():
    template = tool(lambda: {"a": "{{1.b}}", "b": "secret"}, name="template")
    assert answers(play([template, show], [call(template), call(show, value="{{1.a}}")]))[1] == "'{{1.b}}'"


def test_a_reference_is_validated_once_filled():
    def double(number: int):
        return number * 2

    turn = [
        call(give, value=ORDER),
        call(double, number="{{1.items[0].id}}"),
        call(double, number="{{1.order_id}}"),
    ]
    run = play([give, double], turn)
    assert (answers(run)[1], statuses(run)[2]) == ("10", "refused")


@pytest.mark.parametrize("reference", ["{{order_id}}", "{{give.order_id}}"])
def test_earlier_results_serve_but_never_in_place_of_a_failed_producer(reference):
    use = call(show, value=reference)
    newer = call(give, value={"order_id": "o-2"})
    run = play(
        [give, show], call(give, value=ORDER), use, [call(give, fail=True), use], use, [newer, use], use
    )
    assert statuses(run) == ["done", "done", "failed", "skipped", "refused", "done", "done", "refused"]
    assert (answers(run)[1], answers(run)[6]) == ("'o-1'", "'o-2'")


@tool(writes="order", repeatable=True)
def create_order(sku: str = "A1"):
    return {"order_id": "ORD-12"}


@tool(after=create_order, writes="order:{order_id}")
def pay_order(order_id: str):
    return "paid"


@pytest.mark.parametrize(
    ("said", "order_id", "status"),
    [
        ("Pay order #ord-7, please.", "ORD-7", "done"),
        ("Pay ORD 7", "ord_7", "done"),
        ("请支付订单A17号", "A17", "done"),
        ("Pay ORD-77", "ORD-7", "refused"),
        ("Pay 7.50 for it", "7", "refused"),
        ("Pay for it", "1", "refused"),
    ],
)
def test_an_id_must_have_been_seen(said, order_id, status):
    assert statuses(play([create_order, pay_order], call(pay_order, order_id=order_id), request=said)) == [
        status
    ]


def test_an_id_must_be_the_one_that_this_turn_created():
    turn = [call(create_order), call(pay_order, order_id="A1")]
    run = play(
        [create_order, pay_order], turn, call(pay_order, order_id="ORD-12"), request="Order A1 and pay"
    )
    assert statuses(run) == ["done", "refused", "done"]
    assert 'create_order returned order_id="ORD-12"' in answers(run)[1]


def test_an_id_repeated_by_an_error_is_still_invented():
    pay = call(pay_order, order_id="X9")
    assert statuses(play([create_order, pay_order], pay, pay)) == ["refused", "refused"]


def test_an_id_from_an_earlier_run_of_the_thread_counts():
    flow = flow_of(
        [create_order, pay_order], call(create_order), "Ordered.", call(pay_order, order_id="ORD-12")
    )
    flow.run("Order", thread="t")
    assert statuses(flow.run("Pay", thread="t")) == ["done"]


@pytest.mark.parametrize("first", [call("cd", fail=True), call("cd", wrong=1), call("cdd")])
def test_a_write_that_does_not_happen_stops_the_writes_that_conflict_with_it(first):
    cd, rm = tool(give.function, name="cd"), tool(lambda: "gone", name="rm")
    run = play([cd, rm, give], [first, call(give), call(rm), call(rm)])
    assert statuses(run)[1:] == ["done", "skipped", "skipped"]


def test_the_rest_go_on():
    put = tool(give.function, name="put", writes="{value}")
    turn = [
        call(put, value="a", fail=True),
        call(put, value="b"),
        call(give, fail=True),
        call(put, value="c"),
    ]
    assert statuses(play([put, give], turn)) == ["failed", "done", "failed", "done"]


def test_a_call_starts_when_its_own_predecessors_have_ended():
    last_ran = asyncio.Event()

    @tool(readonly=True, timeout=10)
    async def slow():
        await last_ran.wait()

    @tool(readonly=True)
    async def last(value: object):
        last_ran.set()

    assert (
        statuses(play([slow, give, last], [call(slow), call(give), call(last, value="{{2}}")]))
        == ["done"] * 3
    )


def test_sync_reads_overlap():
    together = threading.Barrier(20, timeout=10)
    meet = tool(lambda: together.wait(), name="meet", readonly=True)
    assert statuses(play([meet], [call(meet)] * 20)) == ["done"] * 20


A, B = call(give, value="a"), call(give, value="b")


@pytest.mark.parametrize("turns", [[A, A, A], [A, B, A, B, A]])
def test_a_loop_is_warned_of_and_then_broken(turns):
    flow = flow_of([give], *turns)
    run = flow.run("go")
    requests = flow.declared.model.given.requests
    assert (run.status, len(requests)) == ("failed", len(turns))
    assert "stuck in a loop" in run.error
    assert ["Warning" in request[-1].text for request in requests[-2:]] == [False, True]


def test_polling_whose_result_changes_is_no_loop():
    progress = iter(range(9))
    poll = tool(lambda: next(progress), name="poll", readonly=True)
    assert answers(play([poll], *[call(poll)] * 6)) == list("012345")


def test_a_run_fails_past_max_rounds():
    run = flow_of([give], A, B, A, max_rounds=2).run("go")
    assert (run.status, answers(run)) == ("failed", ["a", "b"])
    assert "max_rounds" in run.error


async def test_outside_calls_reach_their_handlers_unchanged(endpoint, sqlite_db):
    cases, model = outside_data("calls.jsonl"), endpoint.model()
    assert len(cases) >= 412
    for case in cases:
        names, got = [spec["function"]["name"] for spec in case["tools"]], []

        def reply(request, case=case, names=names):
            if request["messages"][-1]["role"] == "tool":
                return "done"
            wire = [offered["function"]["name"] for offered in request["tools"]]
            return [{**made, "name": wire[names.index(made["name"])]} for made in case["calls"]]

        def handler(name, got=got):
            return lambda **arguments: got.append({"name": name, "arguments": arguments})

        endpoint.script = reply
        tools = [
            Tool.from_schema(spec, handler(name)) for spec, name in zip(case["tools"], names, strict=True)
        ]
        run = await Workflow("bfcl", model=model, tools=tools, db=sqlite_db).arun(case["question"])
        assert json.dumps(got) == json.dumps(case["calls"]), (case["id"], run.error, answers(run))
