import base64
import dataclasses
import datetime
import enum
import math
import operator
import random
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal
from typing import Annotated, Any, TypedDict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel
from support import flow_of

from toolweave import Workflow, tool
from toolweave.state import SqlSaver
from toolweave.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}, "recursion_limit": 10_000}


def one_node(state, node, saver, again=lambda state: False):
    builder = StateGraph(state).add_node("node", node).add_edge(START, "node")
    return builder.add_conditional_edges("node", lambda values: "node" if again(values) else END).compile(
        saver
    )


def texts(values):
    return [message.text for message in values.get("messages", ())]


@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.tuples(st.sampled_from(["add", "edit", "mutate", "remove"]), st.integers(0, 9)),
        min_size=1,
        max_size=10,
    )
)
def test_edited_and_removed_messages_come_back_right_at_every_checkpoint(db, changes):
    def history(saver):
        queue = list(enumerate(changes))

        def change(state):
            step, (kind, place) = queue.pop(0)
            target = state["messages"][place % len(state["messages"])]
            if kind == "mutate":
                target.content = f"mutated {step}"
            made = {"add": AIMessage(f"{step}" * 200), "edit": AIMessage(f"edited {step}", id=target.id)}
            return {"messages": [(made | {"mutate": target, "remove": RemoveMessage(target.id)})[kind]]}

        saver.delete_thread("t")
        graph = one_node(MessagesState, change, saver, lambda state: queue)
        graph.invoke({"messages": [HumanMessage(str(n)) for n in range(11)]}, CONFIG, durability="sync")
        return [texts(state.values) for state in graph.get_state_history(CONFIG)]

    assert history(SqlSaver(db)) == history(InMemorySaver())


def test_forks_and_update_state(db):
    graph = one_node(MessagesState, lambda state: {"messages": [AIMessage("reply")]}, SqlSaver(db))
    graph.invoke({"messages": list("abcd")}, CONFIG)
    first = graph.get_state(CONFIG).config
    graph.invoke({"messages": "second"}, CONFIG)
    second = graph.get_state(CONFIG).config
    graph.update_state(first, {"messages": "fork"})
    assert texts(graph.get_state(CONFIG).values)[4:] == ["reply", "fork"]
    assert texts(graph.get_state(second).values)[4:] == ["reply", "second", "reply"]


class Log(TypedDict):
    log: Annotated[list, operator.add]


async def test_subgraphs_sends_and_interrupts(db):
    def build():
        inner = one_node(Log, lambda state: {"log": [interrupt(state["log"][0])]}, None)
        builder = StateGraph(Log).add_node("inner", inner)
        builder.add_conditional_edges(START, lambda state: [Send("inner", {"log": [name]}) for name in "ab"])
        return builder.compile(SqlSaver(db))

    asked = (await build().ainvoke({"log": []}, CONFIG))["__interrupt__"]
    state = await build().ainvoke(Command(resume={one.id: one.value.upper() for one in asked}), CONFIG)
    assert state["log"] == ["a", "A", "b", "B"]


def extend(values, batches):
    return [*values, *(item for batch in batches for item in batch)]


class Deltas(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]


def count_up(state):
    return {"log": [len(state["log"])]}


@pytest.mark.parametrize("steps", [2, 4, 11])
def test_a_delta_channel_survives_copying_and_pruning(db, steps):
    saver = SqlSaver(db)
    graph = one_node(Deltas, count_up, saver, lambda state: len(state["log"]) < steps)
    graph.invoke({"log": []}, CONFIG)
    saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    saver.prune(["copy"])
    copy = {"configurable": {"thread_id": "copy"}}
    assert graph.invoke({"log": ["x"]}, copy)["log"] == [*range(steps), "x", steps + 1]
    assert len(list(saver.list(copy))) <= 8


def test_a_workflow_shows_its_delta_channel():
    flow = Workflow("w", state=Deltas).add_node(count_up).add_edge(START, "count_up")
    flow.add_conditional_edges("count_up", lambda state: END if len(state["log"]) % 2 == 0 else "count_up")
    assert [flow.run({}, thread="t").state["log"] for _ in range(3)] == [list(range(n)) for n in (2, 4, 6)]


def test_create_agent(db):
    def double(number: int) -> int:
        """Doubles."""
        return number * 2

    model = ScriptedModel([call(double, number=2), "4", "Bye"])
    create_agent(model, [double], checkpointer=SqlSaver(db)).invoke({"messages": "Double 2"}, CONFIG)
    state = create_agent(model, [double], checkpointer=SqlSaver(db)).invoke({"messages": "Thanks"}, CONFIG)
    assert texts(state) == ["Double 2", "", "4", "4", "Thanks", "Bye"]


class Colour(enum.StrEnum):
    RED = "red"


class Order(BaseModel):
    total: Decimal
    colour: Colour
    note: str


@dataclasses.dataclass(frozen=True)
class Box:
    orders: tuple

    def __post_init__(self):
        CONSTRUCTED.append(self)


CONSTRUCTED = []


class Anything(TypedDict):
    value: Any


def stored_and_read(db, value, **options):
    one_node(Anything, lambda state: None, SqlSaver(db)).invoke({"value": value}, CONFIG)
    return SqlSaver(db, **options).get(CONFIG)["channel_values"]["value"]


def test_values_come_back_as_they_were(db):
    order = Order.model_construct(total=Decimal("1.10"), colour=Colour.RED, note="\x00\ud800")
    value = [
        Box((order,)),
        {1: {2}, (3,): b"\xff"},
        {"$t": "0" * 20},
        datetime.datetime.now(datetime.UTC),
        10**5000,
        2**70,
        -math.inf,
    ]
    CONSTRUCTED.clear()
    assert (stored_and_read(db, value) == value, CONSTRUCTED) == (True, [])


def test_only_declared_types_are_restored(sqlite_db):
    value = [Box(()), Colour.RED]
    assert stored_and_read(sqlite_db, value, types=[Order]) == [{"orders": ()}, Colour.RED]


def test_nothing_is_imported_for_stored_data(sqlite_db, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(
        "import dataclasses\n@dataclasses.dataclass\nclass Thing:\n    size: int\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    one_node(Anything, lambda state: None, SqlSaver(sqlite_db)).invoke(
        {"value": __import__("planted").Thing(1)}, CONFIG
    )
    del sys.modules["planted"]
    assert SqlSaver(sqlite_db).get(CONFIG)["channel_values"]["value"] == {"size": 1}
    assert "planted" not in sys.modules


def kilobyte(number):
    return base64.b64encode(random.Random(number).randbytes(750)).decode()


def size_of(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path.stat().st_size


def test_a_run_stores_little_more_than_its_results(tmp_path):
    def ratio(rounds):
        async def fetch(number: int):
            return kilobyte(number)

        turns = [[call(fetch, number=4 * turn + n) for n in range(4)] for turn in range(rounds)]
        path = tmp_path / f"{rounds}.db"
        run = flow_of([tool(fetch, readonly=True)], *turns, db=path, max_rounds=rounds + 1).run("go")
        assert run.status == "done"
        return size_of(path) / (rounds * 4000)

    assert ratio(300) <= ratio(100) <= 2.5


def test_a_growing_dict_is_stored_by_its_changes(tmp_path):
    class Index(TypedDict):
        found: Annotated[dict, operator.or_]

    def size(steps):
        def add(state):
            return {"found": {f"key {len(state['found'])}": len(state["found"])}}

        path = tmp_path / f"{steps}.db"
        graph = one_node(Index, add, SqlSaver(path), lambda state: len(state["found"]) < steps)
        assert graph.invoke({"found": {}}, CONFIG) == graph.get_state(CONFIG).values
        return size_of(path)

    assert size(500) < 5 * size(100)


def test_a_plain_graph_grows_linearly(tmp_path):
    def size(steps):
        def add(state):
            return {"messages": [ToolMessage(kilobyte(len(state["messages"])), tool_call_id="c")]}

        path = tmp_path / f"{steps}.db"
        one_node(MessagesState, add, SqlSaver(path), lambda state: len(state["messages"]) < steps).invoke(
            {"messages": []}, CONFIG
        )
        return size_of(path)

    assert size(500) < 5 * size(100)
