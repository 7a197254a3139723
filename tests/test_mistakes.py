"""A newcomer's mistakes: each is answered with its cause and its remedy."""

import asyncio
import re
from collections.abc import Iterable
from typing import Literal

import pytest
from langchain_core.runnables import RunnableConfig
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Send

from toolweave import END, START, Router, ToolGroup, Workflow, tool
from toolweave.common.errors import DeclarationError, MissingExtra, UsageError
from toolweave.common.extras import require
from toolweave.testing import ScriptedModel
from toolweave.tools import file_tools


@tool(readonly=True)
def look() -> str:
    """Look around."""
    return "Nothing."


def step(state):
    return {}


GROUP = ToolGroup([look])


def workflow(name="w", **options):
    return Workflow(name, **{"model": ScriptedModel(lambda messages: "Hello."), **options})


def branching(choose, path_map=None):
    flow = workflow().add_node("a", step).add_node("pay", lambda state: {"messages": "paid"})
    return flow.add_edge(START, "a").add_edge("pay", END).add_conditional_edges("a", choose, path_map)


@pytest.mark.parametrize(
    ("node", "edges", "words"),
    [
        (GROUP, [(START, "a"), ("a", "END")], "the text 'END'. Import END from toolweave"),
        (GROUP, [(START, "a"), ("a", "end")], "the text 'end'. Import END"),
        (GROUP, [("START", "a"), ("a", END)], "the text 'START'. Import START"),
        *((node, [(START, node), (node, END)], "Write its name, 'a'") for node in (GROUP, step, look)),
    ],
)
def test_a_wrong_end_of_an_edge_is_one_problem(node, edges, words):
    flow = workflow().add_node("a", node)
    for edge in edges:
        flow.add_edge(*edge)
    with pytest.raises(DeclarationError) as caught:
        flow.compile()
    (problem,) = caught.value.problems
    assert words in problem


def test_a_router_that_is_given_an_object_is_told_its_name():
    flow = workflow().add_node("a", GROUP).add_node("triage", Router([GROUP]))
    with pytest.raises(DeclarationError, match="'triage' leads to a node's object"):
        flow.add_edge(START, "triage").add_edge("a", END).compile()


def numbers(values: Iterable[int]):
    return sum(values)


def test_a_toolkit_may_stand_among_other_tools():
    assert {"look", "read_file"} < ToolGroup([look, file_tools(".")]).tools.by_name.keys()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: workflow([look]), "name must be text"),
        (lambda: workflow(model=ScriptedModel), "an instance of a chat model"),
        (lambda: workflow(model="gpt-4o"), "'provider:name'"),
        (lambda: file_tools(".", options={"approval": True}), "options={'*': {'approval': ...}}"),
        (lambda: workflow(tools=[numbers]), "Make it a list"),
        (lambda: workflow(state={"total": int}), "state must be a class"),
        (lambda: workflow(limits={"steps": 3}), "Limits(steps=100)"),
        (lambda: workflow(instructions=["Be brief."]), "text or a function"),
        (lambda: workflow(max_rounds=0), "above 0"),
        (lambda: workflow().add_node(GROUP), "takes the name first"),
        (lambda: workflow().add_node(step, "a"), "takes the name first"),
        (lambda: workflow().add_node("a"), "has nothing to run"),
        (lambda: workflow().add_node("a", ToolGroup), "Write ToolGroup(...)"),
        (lambda: workflow().add_node(step).add_node(step), "already a node 'step'"),
        (lambda: workflow().add_edge("a", ["b", "c"]), "add an edge to each"),
        (lambda: workflow().add_edge("a", None), "or to END"),
        (lambda: workflow().add_conditional_edges("a", {"yes": END}), "takes a function"),
    ],
)
def test_a_wrong_declaration_is_refused_on_its_line(mistake, words):
    with pytest.raises(DeclarationError, match=re.escape(words)):
        mistake()


async def misspelt(state):
    return "pya"


@pytest.mark.parametrize(
    ("choose", "path_map", "words"),
    [
        (lambda state: "pya", None, "Did you mean 'pay'?"),
        (misspelt, None, "Did you mean 'pay'?"),
        (lambda state: "END", None, "without quotes"),
        (lambda state: None, None, "chose None"),
        (lambda state: "maybe", {"yes": "pay", "no": END}, "('yes', 'no')"),
    ],
)
def test_a_branch_to_nowhere_fails_the_run(choose, path_map, words):
    run = branching(choose, path_map).run("Pay")
    assert run.status == "failed"
    assert words in run.error


def annotated(state: MessagesState, config: RunnableConfig) -> Literal["pay"]:
    return config["configurable"]["to"]


@pytest.mark.parametrize("choose", [annotated, lambda state: [Send("pay", {})], lambda state: ["pay", END]])
def test_a_sound_branch_is_followed(choose):
    run = branching(choose).run("Pay", config={"configurable": {"to": "pay"}})
    assert run.state["messages"][-1].text == "paid"


@pytest.mark.parametrize("method", ["get", "resume", "cancel"])
def test_a_run_in_place_of_its_id(method):
    flow = workflow(tools=[look])
    with pytest.raises(UsageError, match=r"Pass run\.id"):
        getattr(flow, method)(flow.run("Hi"))


def test_a_forgotten_await():
    question = asyncio.sleep(0, "Hi")
    with pytest.raises(UsageError, match="Put `await` before it"):
        workflow(tools=[look]).run(question)
    question.close()


def test_one_message_as_a_dict_and_one_observer_need_no_list():
    events = []
    run = workflow(tools=[look], observers=events.append).run({"role": "user", "content": "Hi"})
    assert (run.state["messages"][0].text, events[-1].kind) == ("Hi", "finished")


def test_langgraphs_verbs_point_to_ours():
    with pytest.raises(AttributeError, match=r"Use flow\.run"):
        workflow().invoke("Hi")


def test_a_thread_id_in_config_is_not_dropped_in_silence():
    with pytest.raises(UsageError, match="Pass thread='t'"):
        workflow(tools=[look]).run("Hi", config={"configurable": {"thread_id": "t"}})


def test_a_node_may_pass_its_own_config_on():
    def inner(state, config):
        return {"messages": workflow(tools=[look]).run("Hi", config=config).state["messages"][-1]}

    graph = StateGraph(MessagesState).add_node(inner).add_edge(START, "inner").compile()
    assert (
        graph.invoke({"messages": []}, {"configurable": {"thread_id": "t"}})["messages"][0].text == "Hello."
    )


def test_a_missing_extra_says_where_to_install_from():
    with pytest.raises(MissingExtra, match="In the folder of its source"):
        require("toolweave_absent", "mcp")
