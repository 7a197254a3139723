"""State, joins and sends across pauses, edits and runs."""

import operator
from collections import Counter
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import MessagesState
from langgraph.types import Send, interrupt
from pydantic import BaseModel
from support import flow_of

from toolweave import END, START, Gate, Store, ToolCall, ToolweaveError, Workflow, tool
from toolweave.testing import call

CONFIG = {"configurable": {"thread_id": "t"}}


class State(MessagesState, total=False):
    amount: int
    output: str
    log: Annotated[list, operator.add]


def in_a_row(*nodes, state=State):
    flow, names = Workflow("w", state=state), [f"n{place}" for place in range(len(nodes))]
    for name, node in zip(names, nodes, strict=True):
        flow.add_node(name, node)
    for source, target in zip([START, *names], [*names, END], strict=True):
        flow.add_edge(source, target)
    return flow


def decide(flow, run, **verdicts):
    for request in run.pending:
        getattr(request, verdicts[request.question])(by="ada")
    return flow.resume(run.id)


def two_signatures(sent, on_reject=END):
    flow = Workflow("w", state=State).add_node("draft", lambda state: {}).add_edge(START, "draft")
    for name in ("legal", "finance"):
        flow.add_node(name, Gate(name, on_reject=on_reject)).add_edge("draft", name)
    flow.add_node("send", lambda state: sent.append("sent"))
    return flow.add_edge(["legal", "finance"], "send").add_edge("send", END)


def test_an_approval_from_an_earlier_run_does_not_complete_a_join():
    flow = two_signatures(sent := [])
    decide(flow, flow.run("one", thread="t"), legal="approve", finance="reject")
    decide(flow, flow.run("two", thread="t"), legal="reject", finance="approve")
    assert sent == []
    decide(flow, flow.run("three", thread="t"), legal="approve", finance="approve")
    assert sent == ["sent"]


def test_an_approval_from_an_earlier_lap_does_not_complete_a_join():
    flow = two_signatures(sent := [], on_reject="draft")
    run = decide(flow, flow.run("go"), legal="approve", finance="reject")
    run = decide(flow, run, legal="reject", finance="approve")
    assert (run.status, sent) == ("waiting", [])
    assert (decide(flow, run, legal="approve", finance="approve").status, sent) == ("done", ["sent"])


def test_one_answer_does_not_serve_two_interrupts_of_a_node():
    flow = in_a_row(lambda state: {"log": [interrupt("first"), interrupt("second")]})
    run = flow.resume(decide(flow, flow.run("go"), first="approve").id)
    assert [request.question for request in run.pending] == ["second"]
    assert decide(flow, run, second="reject").state["log"] == [True, False]


@pytest.mark.parametrize("kind", ["gate", "call"])
def test_each_send_is_a_visit_of_its_own(kind):
    @tool(approval=True)
    def pay(amount: int):
        return amount

    flow = Workflow("w", state=State).add_node(
        "each", ToolCall(pay) if kind == "call" else Gate("?", show="amount")
    )
    flow.add_conditional_edges(
        START, lambda state: [Send("each", {**state, "amount": n}) for n in (1, 2)], ["each"]
    )
    run = flow.add_edge("each", END).run("go")
    assert sorted(request.arguments["amount"] for request in run.pending) == [1, 2]


def test_a_gate_asks_again_after_an_edit_of_the_wrong_type():
    flow = in_a_row(Gate("Pay?", show="amount"))
    run = flow.run({"amount": 5})
    run.pending[0].approve(by="ada", arguments={"amount": "lots"})
    (again,) = flow.resume(run.id).pending
    assert "not valid" in again.question
    again.approve(by="ada", arguments={"amount": "7"})
    assert flow.resume(run.id).state["amount"] == 7


def test_an_edited_message_keeps_what_a_parallel_branch_adds():
    flow = (
        Workflow("w").add_node("gate", Gate("Send?")).add_node("note", lambda state: {"messages": ["note"]})
    )
    for name in ("gate", "note"):
        flow.add_edge(START, name).add_edge(name, END)
    run = flow.run("draft")
    run.pending[0].approve(by="ada", arguments={"message": "final"})
    assert [message.text for message in flow.resume(run.id).state["messages"]] == ["final", "note"]


def test_the_state_of_a_waiting_run_shows_the_result_of_a_call_beside_it():
    @tool(readonly=True)
    def total():
        return 9

    flow = (
        Workflow("w", state=State).add_node("gate", Gate("?")).add_node("sum", ToolCall(total, into="amount"))
    )
    for name in ("gate", "sum"):
        flow.add_edge(START, name).add_edge(name, END)
    assert flow.run("go").state["amount"] == 9


def test_a_run_does_not_return_the_output_of_the_run_before():
    flow = in_a_row(lambda state: {"output": "one"} if len(state["messages"]) == 1 else {})
    assert [flow.run(text, thread="t").output for text in "ab"] == ["one", None]


def test_a_branch_after_a_gate_gets_the_declared_state():
    class Claim(BaseModel):
        amount: int = 0

    seen = []
    flow = (
        Workflow("w", state=Claim)
        .add_node("gate", Gate("?", when=lambda claim: False))
        .add_edge(START, "gate")
    )
    flow.add_conditional_edges("gate", lambda claim: seen.append(claim) or END, [END])
    assert (flow.run({"amount": 3}).status, seen) == ("done", [Claim(amount=3)])


def test_a_function_sees_messages_in_a_state_that_declares_none():
    class Plain(TypedDict, total=False):
        output: str

    assert in_a_row(lambda state: {"output": state["messages"][0].text}, state=Plain).run("hi").output == "hi"


def test_a_counter_comes_back_as_one_after_a_pause():
    class Counts(TypedDict, total=False):
        counts: Counter

    flow = in_a_row(lambda state: {"counts": Counter("aab")}, Gate("?"), state=Counts)
    run = decide(flow, flow.run({}), **{"?": "approve"})
    assert run.state["counts"].most_common(1) == [("a", 2)]


def test_editing_a_paused_graphs_state_repeats_no_call():
    paid = []

    @tool(writes="account", approval=lambda amount: amount > 100)
    def pay(amount: int):
        paid.append(amount)

    flow = flow_of([pay], call(pay, amount=1), call(pay, amount=500), state=State)
    graph = flow.compile()
    graph.invoke({"messages": "go"}, CONFIG)
    for amount in (1, 2):
        graph.update_state(CONFIG, {"amount": amount}, as_node=START)
    Store().pending()[0].approve(by="ada")
    assert (graph.invoke(None, CONFIG)["amount"], paid) == (2, [1, 500])


def test_another_user_cannot_resume_a_compiled_graph():
    graph = in_a_row(Gate("?")).compile()
    graph.invoke({"messages": "go"}, {"configurable": {"thread_id": "t", "user": "ada"}})
    with pytest.raises(ToolweaveError, match="another user"):
        graph.invoke(None, {"configurable": {"thread_id": "t", "user": "eve"}})


def test_a_copied_thread_goes_on_after_its_source_is_deleted():
    flow = in_a_row(lambda state: {"log": ["step"]})
    flow.run("one", thread="source")
    flow.compile().checkpointer.copy_thread("source", "copy")
    Store().delete_thread("source")
    assert flow.run("two", thread="copy").state["log"] == ["step", "step"]
