"""Takes a compiled workflow from where it stands to its end, or to its next pause."""

import asyncio
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.types import Interrupt

from ..nodes.node import ANSWER, RUN, SCOPE
from ..nodes.session import Scope
from ..state import checkpoints
from ..state.checkpoints import ThreadCheckpoints
from ..state.run import LEDGER, Run
from ..state.runs import find_run
from ..state.saver import BINDING, Binding
from .compiler import Compiled
from .function_visits import FunctionVisits
from .inputs import after_leftovers
from .interrupts import answers_to_interrupts, pause_for


def bind(scope: Scope, config: Mapping[str, Any] | None, *, empty: bool = False, eager: bool = True) -> Any:
    """A config under which the graph's nodes and checkpoints belong to the run."""
    journal = scope.session.journal
    binding = Binding(journal, ThreadCheckpoints(journal.packer, journal.lease), scope.key, empty, eager)
    configurable = {**(config or {}).get("configurable", {}), "thread_id": journal.thread}
    return {**(config or {}), "configurable": configurable | {SCOPE: scope, BINDING: binding}}


async def first_update(
    compiled: Compiled, scope: Scope, update: dict[str, Any], *, empty: bool
) -> dict[str, Any] | None:
    """What to start the graph with, or None if this run has started it before."""
    journal = scope.session.journal
    last = (
        None if empty else await journal.read(lambda c: checkpoints.find(c, journal.thread, scope.key, None))
    )
    if last and last.run_id == journal.run_id:
        return None
    row = await journal.read(lambda c: find_run(c, last.run_id)) if last and last.run_id else None
    if row and row["thread"] == journal.thread and row["status"] != "done":
        earlier = Run(journal.database, row, compiled.types)
        update = after_leftovers(update, compiled.shape, *await asyncio.to_thread(earlier.checkpointed))
    if last:
        update = compiled.shape.blank("output") | update  # it belongs to one run
    return update | {LEDGER: {RUN: journal.run_id}}


async def drive(
    compiled: Compiled, scope: Scope, update: dict[str, Any], config: RunnableConfig | None, *, empty: bool
) -> Any:
    """The workflow's output. Raises `Paused` if it waits for a person. `empty` says that it never ran."""
    start: Any = await first_update(compiled, scope, update, empty=empty)
    config = bind(
        scope,
        {"recursion_limit": compiled.declared.limits.steps, **(config or {})},
        empty=empty,
        eager=compiled.has_functions,
    )
    functions = FunctionVisits(compiled, scope)
    values: dict[str, Any] = {}
    interrupts: list[Interrupt] = []
    # Started from inside another graph's node or tool, it would otherwise become that graph's subgraph.
    outer = var_child_runnable_config.set(None)
    try:
        start = start or await answers_to_interrupts(compiled, scope, config)
        async for mode, chunk in compiled.graph.astream(
            start,
            config,
            stream_mode=["values", "tasks"] if compiled.has_functions else ["values"],
            output_keys=[*compiled.shape.keys, LEDGER],
            durability="sync",
            control=scope.session.control,
        ):
            if mode == "tasks":
                functions.note(chunk)  # type: ignore[arg-type]
            else:
                values = chunk  # type: ignore[assignment]
                interrupts += values.get("__interrupt__", ())
    except BaseException as error:
        functions.abandon(error)
        raise
    finally:
        var_child_runnable_config.reset(outer)
    if interrupts:
        raise pause_for(scope, interrupts)
    return output_of(values)


def output_of(values: Mapping[str, Any]) -> Any:
    if values.get("output") is not None:
        return values["output"]
    answer_id, typed = values.get(LEDGER, {}).get(ANSWER, (None, None))
    for message in reversed(values.get("messages") or []):
        if isinstance(message, AIMessage):
            return typed if typed is not None and message.id == answer_id else str(message.text)
        if getattr(message, "type", None) == "human":
            break
    return None
