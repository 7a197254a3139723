"""Takes a compiled workflow from where it stands to its end, or to its next pause."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.types import Command, Interrupt

from ..common.errors import describe
from ..common.jsontext import digest
from ..nodes.events import NodeStarted
from ..nodes.node import ANSWER, RUN, SCOPE
from ..nodes.session import Paused, Scope
from ..state import checkpoints
from ..state.checkpoints import ThreadCheckpoints
from ..state.entries import Entry
from ..state.run import LEDGER, Run
from ..state.runs import get_run
from ..state.saver import BINDING, Binding
from ..tools.values import to_json
from .compiler import Compiled
from .inputs import after_leftovers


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
    if last and last.run_id:
        row = await journal.read(lambda connection: get_run(connection, last.run_id))
        if row["status"] != "done":
            earlier = Run(journal.database, row, compiled.types)
            update = after_leftovers(
                update, compiled.shape, *await journal.read(lambda _: earlier.checkpointed())
            )
    return update | {LEDGER: {RUN: journal.run_id}}


async def drive(
    compiled: Compiled, scope: Scope, update: dict[str, Any], config: RunnableConfig | None, *, empty: bool
) -> Any:
    """The workflow's output. Raises `Paused` if it waits for a person. `empty` says that it never ran."""
    start = await first_update(compiled, scope, update, empty=empty) or _answers(scope)
    config = bind(
        scope,
        {"recursion_limit": compiled.declared.limits.steps, **(config or {})},
        empty=empty,
        eager=compiled.has_functions,
    )
    functions = _FunctionVisits(compiled, scope)
    values: dict[str, Any] = {}
    interrupts: list[Interrupt] = []
    # Started from inside another graph's node or tool, it would otherwise become that graph's subgraph.
    outer = var_child_runnable_config.set(None)
    try:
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
        raise _pause(scope, interrupts)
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


def _pause(scope: Scope, interrupts: list[Interrupt]) -> Paused:
    """A node of the user's that calls `interrupt()` gets a request, as a gate does."""
    journal = scope.session.journal
    for raised in interrupts:
        key, value = scope.extend(f"interrupt-{raised.id}"), raised.value
        if not (isinstance(value, dict) and "toolweave_requests" in value) and not journal.requests(key):
            shown = to_json(value)
            question = shown if isinstance(shown, str) else "The workflow asks for a decision."
            arguments = shown if isinstance(shown, dict) else {"value": shown}
            journal.ask(key, "gate", {"question": question, "arguments": arguments, "interrupt": raised.id})
    mine = (request for request in journal.all_requests() if request.key.startswith(scope.key))
    return Paused([request for request in mine if request.status == "pending"])


def _answers(scope: Scope) -> Command[Any] | None:
    """`interrupt()` returns True or False; or the edited arguments, of which a lone `value` is unwrapped."""
    answers = {}
    for request in scope.session.journal.all_requests():
        if (
            "interrupt" in request.data
            and request.status != "pending"
            and request.run_id == scope.session.run_id
        ):
            edited = request.decision.get("arguments")
            value = edited["value"] if edited and edited.keys() == {"value"} else edited
            answers[request.data["interrupt"]] = request.status == "approved" if edited is None else value
    return Command(resume=answers) if answers else None


class _FunctionVisits:
    """Journals the visits to the user's own nodes, from LangGraph's task events."""

    def __init__(self, compiled: Compiled, scope: Scope) -> None:
        self._names = compiled.declared.nodes.keys() - compiled.declared.own_nodes.keys()
        self._scope, self._journal = scope, scope.session.journal
        self._open: dict[str, Entry] = {}

    def note(self, event: Mapping[str, Any]) -> None:
        if event["name"] not in self._names:
            return
        key = self._scope.extend(digest(event["id"])[:16])
        entry = self._journal.entries.get(key) or Entry(key, "node", event["name"], self._scope.key)
        if "input" in event:
            if entry.status == "done":
                return  # it had finished before its sibling paused the run
            entry.status, entry.ended, entry.data = "running", None, {"type": "function"}
            self._open[key] = entry
            self._scope.session.emit(NodeStarted(self._journal.run_id, entry.name))
        elif self._open.pop(key, None) is None:
            return
        elif event["error"]:
            entry.end("failed", error=self._scope.session.mask(describe(event["error"])))
        elif event["interrupts"]:
            entry.status = "waiting"
        else:
            entry.end("done")
        self._journal.save(entry)

    def abandon(self, error: BaseException) -> None:
        for entry in self._open.values():
            entry.status = "interrupted"
            if isinstance(error, Exception) and len(self._open) == 1:
                entry.end("failed", error=self._scope.session.mask(describe(error)))
            self._journal.save(entry)
