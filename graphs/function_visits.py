"""Journals the visits to the user's own nodes, from LangGraph's task events."""

from collections.abc import Mapping
from typing import Any

from ..common.errors import ToolweaveError, describe
from ..common.jsontext import digest
from ..nodes.events import NodeStarted
from ..nodes.session import Scope
from ..state.entries import Entry
from .compiler import Compiled


class FunctionVisits:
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
            self._fail(entry, event["error"])
        elif event["interrupts"]:
            entry.status = "waiting"
        else:
            entry.end("done")
        self._journal.save(entry)

    def abandon(self, error: BaseException) -> None:
        for entry in self._open.values():
            entry.status = "interrupted"
            if isinstance(error, Exception) and len(self._open) == 1:
                self._fail(entry, error)
            self._journal.save(entry)

    def _fail(self, entry: Entry, error: BaseException) -> None:
        session = self._scope.session
        entry.end("failed", error=session.mask(describe(error)))
        if not (self._scope.key or isinstance(error, ToolweaveError)):
            session.failed_node = entry.name
