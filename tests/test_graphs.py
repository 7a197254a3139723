import asyncio
import operator
import sys
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel
from support import answers, flow_of, model_of, statuses

from toolweave import (
    END,
    START,
    Gate,
    Router,
    Store,
    ToolCall,
    ToolContext,
    ToolError,
    ToolGroup,
    ToolweaveError,
    Workflow,
    tool,
)
from toolweave.testing import ScriptedModel, call, route


class State(MessagesState, total=False):
    log: Annotated[list, operator.add]
    count: int


def logs(name):
    return lambda state: {"log": [name]}


@tool(readonly=True)
def echo(text: str):
    """Repeats."""
    return text


def chain(flow, *names):
    for source, target in zip((START, *names), (*names, END), strict=True):
        flow.add_edge(source, target)
    return flow


def test_all_problems_are_reported_at_once_with_the_likely_fix():
    flow = Workflow("support", model=ScriptedModel())
    flow.add_node("triage", Router(["refnud", "orders"]))
    flow.add_node(
        "orders", ToolGroup([tool(lambda: 1, name="echo"), echo, tool(lambda: 1, name="pay", after="ecoh")])
    )
    flow.add_node("refund", Gate("Sure?", show="amount"))
    flow.add_edge(START, "triage").add_edge("refund", END)
    with pytest.raises(ToolweaveError) as raised:
        flow.compile()
    assert raised.value.problems == [
        "'triage' leads to 'refnud', which is not a node. Did you mean 'refund'?",
        "Node 'refund' cannot be reached from START. Add an edge to it, or remove it.",
        "Node 'orders' is a dead end. Add flow.add_edge('orders', END), or an edge to the next node.",
        "Node 'refund' uses 'amount', which is not in the state. Its keys: messages.",
        "Two different tools are named 'echo'. Rename one with name=...",
        "Tool 'pay' runs after 'ecoh', which is not a tool of this workflow. Did you mean 'echo'?",
    ]


def test_cycles_commands_and_conditional_edges():
    def step(state) -> Command[Literal["tally"]]:
        return Command(update={"log": ["step"]}, goto="tally")

    flow = (
        Workflow("w", state=State)
        .add_node(step)
        .add_node("tally", lambda state: {"count": len(state["log"])})
    )
    flow.add_edge(START, "step").add_conditional_edges(
        "tally", lambda state: END if state["count"] == 3 else "step"
    )
    run = flow.run({})
    assert (run.status, run.state["log"]) == ("done", ["step"] * 3)
    assert [entry.name for entry in run.entries() if entry.kind == "node"] == ["step", "tally"] * 3


class Item(BaseModel):
    name: str


class Basket(BaseModel):
    item: Item
    seen: str = ""
    untouched: int = 3


def test_a_pydantic_state_comes_back_typed_after_a_pause(db):
    def build():
        flow = Workflow("w", state=Basket, db=db).add_node("ask", Gate("Buy?"))
        return chain(flow.add_node("use", lambda state: {"seen": state.item.name}), "ask", "use")

    run = build().run(Basket(item=Item(name="mug")))
    assert run.pending[0].arguments["item"] == {"name": "mug"}
    run.pending[0].approve(by="ada")
    assert build().resume(run.id).state == {"item": Item(name="mug"), "seen": "mug", "untouched": 3}
    assert Store(db).get(run.id).state["item"] == {"name": "mug"}


@pytest.mark.parametrize(
    ("given", "said"), [({"itme": 1}, "Did you mean 'item'"), ({"item": 1}, "item: "), (5, "must be text")]
)
def test_a_wrong_input_raises_and_stores_nothing(given, said):
    with pytest.raises(ToolweaveError, match=said):
        chain(Workflow("w", state=Basket).add_node("ask", Gate("Buy?")), "ask").run(given)
    assert Store().runs() == []


def routed(model, router):
    flow = Workflow("w", model=model, state=State).add_node("triage", router).add_edge(START, "triage")
    for name in ("a", "b"):
        flow.add_node(name, logs(name), description=f"Does {name}.").add_edge(name, END)
    return flow


@pytest.mark.parametrize(
    ("reply", "router", "log"),
    [
        (route("b"), Router(["a", "b"]), ["b"]),
        ("Hello!", Router(["a", "b"]), ["a"]),
        (route("c"), Router(["a", "b"], default="b"), ["b"]),
        (None, Router(lambda state: "b", ["a", "b"]), ["b"]),
        (None, Router(lambda state: ["a", "b"], ["a", "b"]), ["a", "b"]),
        (None, Router(lambda state: [Send("a", {})] * 2, ["a", "b"]), ["a", "a"]),
    ],
)
def test_routers(reply, router, log):
    run = routed(ScriptedModel([reply]), router).run("hi")
    assert (run.state["log"], len(run.state["messages"])) == (log, 1)


def test_a_router_offers_each_destination_with_its_description(endpoint):
    endpoint.script = [[route("a")]]
    routed(endpoint.model(), Router(["a", "b"])).run("hi")
    assert [offered["function"]["description"] for offered in endpoint.requests[0]["tools"]] == [
        "Does a.",
        "Does b.",
    ]


def test_a_request_handed_back_reaches_both_groups_through_nested_routers():
    model = ScriptedModel(
        [
            route("sales"),
            route("orders"),
            call("hand_back", remaining="the invoice"),
            route("billing"),
            "Both done.",
        ]
    )
    flow = (
        Workflow("w", model=model)
        .add_node("top", Router(["sales", "billing"]))
        .add_node("sales", Router(["orders"]))
    )
    for name in ("orders", "billing"):
        flow.add_node(name, ToolGroup([echo], hand_back=True)).add_edge(name, END)
    run = flow.add_edge(START, "top").run("Cancel my order and resend the invoice")
    assert run.output == "Both done."
    assert [e.name for e in run.entries() if e.kind == "node"] == ["top", "sales", "orders", "top", "billing"]


@pytest.mark.parametrize(
    "turns",
    [
        [call("final_answer", name="mug")],
        [call("final_answer", name=5), call("final_answer", name="mug")],
        ["It is a mug.", call("final_answer", name="mug")],
        ['{"name": "mug"}'],
    ],
)
def test_a_typed_answer(turns):
    flow = chain(Workflow("w").add_node("g", ToolGroup([echo], output=Item, model=ScriptedModel(turns))), "g")
    run = flow.run("What is it?")
    assert run.output == flow.get(run.id).output == Item(name="mug")


@pytest.mark.parametrize("join", ["edges", "list"])
def test_parallel_groups_join_once_and_whole(join):
    short = ScriptedModel([call(echo, text="a"), "A"])
    long = ScriptedModel([call(echo, text="b1"), call(echo, text="b2"), "B"])
    flow = Workflow("w", state=State).add_node("send", logs("send")).add_edge("send", END)
    for name, model in (("a", short), ("b", long)):
        flow.add_node(name, ToolGroup([echo], model=model)).add_edge(START, name)
    flow.add_edge(["a", "b"], "send") if join == "list" else flow.add_edge("a", "send").add_edge("b", "send")
    run = flow.run("go")
    assert run.state["log"] == ["send"]
    assert [message.text for message in run.state["messages"]] == [
        "go",
        "",
        "a",
        "A",
        "",
        "b1",
        "",
        "b2",
        "B",
    ]
    assert [message.text for message in long.requests[-1]] == ["go", "", "b1", "", "b2"]


def test_a_failing_branch_lets_its_siblings_write_finish():
    began, effects = asyncio.Event(), []

    async def pay():
        began.set()
        await asyncio.sleep(0.1)
        effects.append("pay")

    async def flaky(state):
        await began.wait()
        if "pay" not in effects:
            raise RuntimeError("boom")

    mail = tool(lambda: effects.append("mail"), name="mail")
    flow = Workflow("w", model=ScriptedModel([[call(pay), call(mail)], "done"]))
    run = chain(chain(flow.add_node("g", ToolGroup([pay, mail])).add_node(flaky), "g"), "flaky").run("go")
    assert (run.status, run.error, effects) == ("failed", "Node 'flaky' failed: RuntimeError: boom", ["pay"])
    assert (flow.resume(run.id).status, effects) == ("done", ["pay", "mail"])


def gated(gate, edges="static"):
    flow = Workflow("w", state=State).add_node("review", gate).add_node("send", logs("send"))
    flow.add_edge(START, "review").add_edge("send", END)
    if gate.on_reject != END:
        flow.add_node("redo", logs("redo")).add_edge("redo", "review")
    if edges == "static":
        return flow.add_edge("review", "send")
    return flow.add_conditional_edges("review", lambda state: "send", ["send"])


@pytest.mark.parametrize("edges", ["static", "conditional"])
@pytest.mark.parametrize(("decision", "log"), [("approve", ["send"]), ("reject", [])])
def test_a_rejected_gate_does_not_send(edges, decision, log):
    flow = gated(Gate("Send?"), edges)
    run = flow.run("the draft")
    (request,) = run.pending
    assert (request.kind, request.question, request.arguments) == ("gate", "Send?", {"message": "the draft"})
    assert flow.resume(run.id).pending == [request]
    getattr(request, decision)(by="ada")
    run = flow.resume(run.id)
    assert (run.status, run.state.get("log", [])) == ("done", log)


def test_each_visit_to_a_gate_is_a_new_request():
    flow = gated(Gate("Send?", on_reject="redo", show="count"))
    first = flow.run({"count": 1, "messages": "hi"})
    first.pending[0].reject(by="ada", reason="Too few")
    second = flow.resume(first.id)
    assert second.pending[0].id != first.pending[0].id
    assert second.state["messages"][-1].text == "ada rejected this. Too few"
    with pytest.raises(ToolweaveError, match="cannot be edited"):
        second.pending[0].approve(by="ada", arguments={"log": []})
    second.pending[0].approve(by="ada", arguments={"count": 2})
    state = flow.resume(first.id).state
    assert (state["log"], state["count"]) == (["redo", "send"], 2)


def test_a_gate_can_edit_the_message_it_shows():
    flow = gated(Gate("Send?"))
    run = flow.run("draft")
    run.pending[0].approve(by="ada", arguments={"message": "final"})
    assert [message.text for message in flow.resume(run.id).state["messages"]] == ["final"]


@pytest.mark.parametrize(
    ("count", "status"), [({"count": 1}, "done"), ({"count": 9}, "waiting"), ({}, "waiting")]
)
def test_a_condition_skips_a_gate_unless_it_fails(count, status):
    assert gated(Gate("Send?", when=lambda state: state["count"] > 5)).run(count).status == status


def test_a_node_calls_one_tool_with_arguments_from_the_state():
    attempts = []

    @tool(approval=True)
    def charge(count: int, note: str):
        attempts.append((count, note))
        if len(attempts) == 1:
            raise ToolError("The bank is closed.")
        return count * 2

    node = ToolCall(charge, lambda state: {"count": state["count"], "note": "{{1}}"}, into="count")
    flow = chain(Workflow("w", state=State).add_node("charge", node), "charge")
    run = flow.run({"count": 4})
    run.pending[0].approve(by="ada")
    assert "The bank is closed." in flow.resume(run.id).error
    flow.resume(run.id).pending[0].approve(by="ada")
    assert (flow.resume(run.id).state["count"], attempts) == (8, [(4, "{{1}}")] * 2)


def test_a_tool_reads_and_updates_the_state_also_across_a_pause():
    @tool(approval=lambda entry: entry == "c")
    def note(entry: str, ctx: ToolContext):
        ctx.update(log=[entry], count=ctx.state["count"] + 1)
        return ctx.state["log"]

    flow = flow_of([note], [call(note, entry="a"), call(note, entry="b")], call(note, entry="c"), state=State)
    run = flow.run({"messages": "go", "count": 0})
    assert (run.state["log"], run.state["count"]) == (["a", "b"], 2)
    run.pending[0].approve(by="ada")
    run = flow.resume(run.id)
    assert (answers(run), run.state["log"], run.state["count"]) == (
        ["[]", '["a"]', '["a","b"]'],
        ["a", "b", "c"],
        3,
    )


def test_an_interrupt_in_a_plain_node_becomes_a_request():
    flow = Workflow("w", state=State).add_node(
        "ask", lambda state: {"log": [interrupt("First?"), interrupt("Second?")]}
    )
    run = chain(flow, "ask").run({})
    run.pending[0].approve(by="ada", arguments={"value": "yes"})
    (second,) = flow.resume(run.id).pending
    assert second.question == "Second?"
    second.reject(by="ada")
    assert flow.resume(run.id).state["log"] == ["yes", False]


def test_a_subgraph_invoked_by_a_sync_node_is_checkpointed_with_the_run():
    class Inner(TypedDict):
        count: int

    inner = StateGraph(Inner).add_node("add", lambda state: {"count": state["count"] + interrupt("Add?")})
    compiled = inner.add_edge(START, "add").compile()
    flow = chain(
        Workflow("w", state=State).add_node("outer", lambda state: compiled.invoke({"count": 1})), "outer"
    )
    run = flow.run({})
    run.pending[0].approve(by="ada", arguments={"value": 5})
    assert flow.resume(run.id).state["count"] == 6


def paying():
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", approval=True)
    return flow_of([pay], call(pay)), paid


def test_a_workflow_is_a_node_of_another():
    inner, paid = paying()
    outer = chain(Workflow("outer").add_node("inner", inner), "inner")
    run = outer.run("go")
    run.pending[0].approve(by="ada")
    assert (outer.resume(run.id).output, paid) == ("done", [1])


@pytest.mark.parametrize("nested", [False, True])
def test_the_compiled_graph_is_langgraphs_and_keeps_the_guarantees(nested):
    flow, paid = paying()
    graph, config = flow.compile(), {"configurable": {"thread_id": "t"}}
    assert isinstance(graph, CompiledStateGraph)
    if nested:
        graph = (
            StateGraph(MessagesState).add_node("sub", graph).add_edge(START, "sub").compile(InMemorySaver())
        )
    assert graph.invoke({"messages": "go"}, config, durability="exit")["__interrupt__"]
    assert graph.invoke(Command(resume="yes"), config)["__interrupt__"]
    Store().pending()[0].approve(by="ada")
    assert graph.invoke(None, config)["messages"][-1].text == "done"
    assert (paid, [run.status for run in Store().runs()]) == ([1], ["done"])


def test_replaying_a_checkpoint_repeats_no_call():
    paid = []
    flow = flow_of([tool(lambda: paid.append(1), name="pay")], call("pay"))
    graph, config = flow.compile(), {"configurable": {"thread_id": "t"}}
    first = graph.invoke({"messages": "go"}, config)
    before = next(state for state in graph.get_state_history(config) if state.next == ("agent",))
    assert (graph.invoke(None, before.config), paid) == (first, [1])


def test_events_tell_what_happens():
    flow, _ = paying()
    events = list(flow.stream("go"))
    assert [event.kind for event in events] == ["node", "plan", "waiting", "finished"]
    events[2].requests[0].approve(by="ada")
    events = list(flow.stream(run_id=events[-1].run.id))
    assert [event.kind for event in events] == ["node", "call_started", "call_ended", "text", "finished"]


async def test_blocking_calls_work_inside_a_running_loop_and_inside_a_tool():
    inner = flow_of([echo])

    async def delegate():
        return inner.run("go").output

    assert answers(flow_of([delegate], call(delegate)).run("go")) == ["done"]


def test_callbacks_hear_of_models_and_tools():
    heard = []

    class Handler(BaseCallbackHandler):
        def on_chat_model_start(self, *_, **__):
            heard.append("model")

        def on_tool_end(self, output, **_):
            heard.append(output)

    flow_of([echo], call(echo, text="hi")).run("go", callbacks=[Handler()])
    assert heard == ["model", "hi", "model"]


def test_a_tool_that_is_not_offered_cannot_be_called():
    def unlock(ctx: ToolContext):
        ctx.update(count=1)

    secret = tool(
        lambda: "found", name="secret", when=lambda state, user: state.get("count") and user == "ada"
    )
    flow = flow_of([unlock, secret], call(secret), call(unlock), call(secret), state=State)
    assert statuses(flow.run("go", user="ada")) == ["refused", "done", "done"]
    assert model_of(flow).offered[1:3] == [["unlock"], ["unlock", "secret"]]


def test_a_large_group_offers_what_fits_and_can_search_for_more():
    def named(name, description, **options):
        return tool(lambda: name, name=name, description=description, **options)

    tools = [named(f"filler_{n}", f"Handles widget kind {n} of an order.") for n in range(200)]
    tools += [named("open_basket", "Begin."), named("pay_invoice", "Pay an invoice.", after="open_basket")]
    tools += [named("weather", "The forecast."), named("set_weather", "Set the forecast.", scopes="god")]
    turns = [
        call("weather"),
        call("search_tools", query="forecast"),
        call("weather"),
        "Sunny.",
        call("weather"),
    ]
    flow = flow_of(tools, *turns)
    assert statuses(flow.run("Pay the invoice of my order", thread="t")) == ["refused", "done", "done"]
    first, second, third, _ = model_of(flow).offered
    assert {"pay_invoice", "open_basket", "search_tools"} <= set(first)
    assert first == second == third[: len(first)]
    assert (len(first) <= 20, third[len(first) :]) == (True, ["weather"])
    assert "set_weather" not in repr(model_of(flow).requests)
    assert statuses(flow.run("And my order?", thread="t")) == ["done"]


def test_an_answer_from_a_plain_node_is_the_output():
    flow = chain(Workflow("w").add_node("say", lambda state: {"messages": [AIMessage("Hello")]}), "say")
    assert flow.run("hi").output == "Hello"


def test_a_group_reached_by_a_send_and_then_by_an_edge_is_visited_anew_each_time():
    routes = iter(["g", "g", Send("g", {"messages": [("user", "aside")]}), "g", END])
    flow = Workflow("w", model=ScriptedModel(list("abcd"))).add_node("g", ToolGroup([]))
    flow.add_node("next", Router(lambda state: next(routes), ["g", END])).add_edge(START, "next").add_edge(
        "g", "next"
    )
    assert [message.text for message in flow.run("go").state["messages"]] == ["go", *"abcd"]


def test_a_node_that_exits_fails_its_run_and_leaves_the_engine_working():
    flow = chain(Workflow("w").add_node("leave", lambda state: sys.exit(3)), "leave")
    flow.run("go", run_id="r")
    assert (flow.get("r").error, flow_of([]).run("go").status) == ("SystemExit: 3", "done")
