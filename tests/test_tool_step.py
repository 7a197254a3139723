import operator
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import InjectedState, ToolRuntime, tools_condition
from langgraph.types import Command

from toolweave import Store, tool
from toolweave.nodes import ToolStep
from toolweave.state import SqlSaver

CONFIG = {"configurable": {"thread_id": "t"}}


class State(MessagesState):
    log: Annotated[list, operator.add]


def graph_with(step, calls, checkpointer=None):
    def model(state):
        made = [{"name": name, "args": args, "id": f"c{n}"} for n, (name, args) in enumerate(calls)]
        return {
            "messages": [
                AIMessage("done") if state["messages"][-1].type == "tool" else AIMessage("", tool_calls=made)
            ]
        }

    builder = StateGraph(State).add_node(model).add_node("tools", step).add_edge(START, "model")
    return (
        builder.add_conditional_edges("model", tools_condition)
        .add_edge("tools", "model")
        .compile(checkpointer)
    )


def told(state):
    return [message.text for message in state["messages"] if message.type == "tool"]


@pytest.fixture
def tools(paid):
    @langchain_tool
    def create_order() -> dict:
        """Create."""
        return {"order_id": "o-1"}

    @tool(after=create_order)
    def pay(order_id: str):
        paid.append(order_id)
        return "paid"

    return [create_order, pay]


CALLS = [("pay", {"order_id": "{{order_id}}"}), ("create_order", {})]


async def test_it_orders_calls_with_no_database_sync_and_async(tools, tmp_path):
    graph = graph_with(ToolStep(tools), CALLS)
    for state in (graph.invoke({"messages": "go"}), await graph.ainvoke({"messages": "go"})):
        assert told(state) == ["paid", '{"order_id":"o-1"}']
    assert list(tmp_path.iterdir()) == []


def test_without_a_database_a_call_that_needs_approval_does_not_run(tools, paid):
    state = graph_with(ToolStep([tools[0], tool(tools[1], approval=True)]), CALLS).invoke({"messages": "go"})
    assert ("needs a person's approval" in told(state)[0], paid) == (True, [])


def test_with_a_database_it_waits_for_approval(db, tools, paid):
    graph = graph_with(ToolStep([tools[0], tool(tools[1], approval=True)], db), CALLS, SqlSaver(db))
    assert graph.invoke({"messages": "go"}, CONFIG)["__interrupt__"]
    assert graph.invoke(Command(resume=True), CONFIG)["__interrupt__"]
    Store(db).pending()[0].approve(by="ada")
    assert (graph.invoke(None, CONFIG)["messages"][-1].text, paid) == ("done", ["o-1"])


@pytest.mark.parametrize("node", ["tools", "model"])
def test_a_replay_repeats_nothing_even_if_the_reply_was_lost(sqlite_db, tools, paid, node):
    graph = graph_with(ToolStep(tools, sqlite_db), CALLS, InMemorySaver())
    first = graph.invoke({"messages": "go"}, CONFIG)
    before = [state for state in graph.get_state_history(CONFIG) if state.next == (node,)][-1]
    again = graph.invoke(None, before.config)
    assert (again["messages"][:-1], paid) == (first["messages"][:-1], ["o-1"])
    graph.invoke({"messages": "once more"}, CONFIG)
    assert paid == ["o-1"] * 2


def test_langchain_tools_get_what_tool_node_injects():
    @langchain_tool
    def count(state: Annotated[dict, InjectedState]) -> int:
        """Counts."""
        return len(state["messages"])

    @langchain_tool
    def which(runtime: ToolRuntime) -> str:
        """Names the call."""
        return runtime.tool_call_id

    @langchain_tool
    def note(text: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Updates."""
        return Command(update={"log": [text], "messages": [ToolMessage("noted", tool_call_id=call_id)]})

    calls = [("count", {}), ("which", {}), ("note", {"text": "x"})]
    state = graph_with(ToolStep([count, which, note]), calls).invoke({"messages": "go"})
    assert (told(state), state["log"]) == (["2", "c1", "noted"], ["x"])


def test_where_the_order_is_lost_numbered_references_are_refused(tools, paid):
    valid = [
        {"name": "create_order", "args": {}, "id": "a"},
        {"name": "pay", "args": {"order_id": "{{1.order_id}}"}, "id": "b"},
    ]
    reply = AIMessage(
        "",
        tool_calls=valid,
        invalid_tool_calls=[{"name": "pay", "args": '{"order', "id": "c", "error": None}],
    )
    answers = ToolStep(tools).invoke([reply])
    assert [answer.tool_call_id for answer in answers] == ["a", "b", "c"]
    assert ("order of this turn's calls was lost" in answers[1].text, paid) == (True, [])


def test_two_steps_side_by_side_each_have_their_own_journal(sqlite_db, tools, paid):
    class Both(MessagesState):
        others: Annotated[list, add_messages]

    builder = StateGraph(Both)
    for key in ("messages", "others"):
        builder.add_node(f"run_{key}", ToolStep(tools, sqlite_db, messages_key=key)).add_edge(
            START, f"run_{key}"
        )
    made = [{"name": name, "args": args, "id": name} for name, args in CALLS]
    given = {key: ["go", AIMessage("", tool_calls=made)] for key in ("messages", "others")}
    builder.compile(InMemorySaver()).invoke(given, CONFIG)
    assert paid == ["o-1", "o-1"]


def test_a_graph_that_drops_old_messages_has_each_new_reply_run(sqlite_db):
    sent = []

    @tool(writes="mail")
    def send(number: int):
        sent.append(number)

    def model(state):
        made = (
            [{"name": "send", "args": {"number": len(sent)}, "id": f"c{len(sent)}"}] if len(sent) < 3 else []
        )
        dropped = [RemoveMessage(message.id) for message in state["messages"][1:]]
        return {"messages": [*dropped, AIMessage("", tool_calls=made)]}

    builder = StateGraph(State).add_node(model).add_node("tools", ToolStep([send], sqlite_db))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge(
        "tools", "model"
    )
    builder.compile(InMemorySaver()).invoke({"messages": "go"}, CONFIG | {"recursion_limit": 10})
    assert sent == [0, 1, 2]


def test_a_step_sees_what_another_process_did_since_its_last_one(sqlite_db):
    paid = []

    @tool(writes="account")
    def pay(amount: int):
        paid.append(amount)

    def step_with(step, amount):
        reply = AIMessage(
            "", id=f"a{amount}", tool_calls=[{"name": "pay", "args": {"amount": amount}, "id": "c"}]
        )
        earlier = [HumanMessage("go", id="h"), AIMessage("", id=f"before {amount}")]
        step.invoke({"messages": [*earlier, reply]}, CONFIG)

    here, there = ToolStep([pay], sqlite_db), ToolStep([pay], sqlite_db)
    for step, amount in [(here, 1), (here, 2), (here, 1), (there, 3), (here, 3)]:
        step_with(step, amount)
    assert paid == [1, 2, 3]
