"""What the call pipeline knows about the place that a call comes from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..tools.limits import Limits
from ..tools.references import Result
from ..tools.toolset import Toolset
from .session import Scope


@dataclass(frozen=True, slots=True)
class Site:
    scope: Scope
    node: str
    limits: Limits
    tools: Toolset
    """All that the node has, offered or not: what a skill may call by name."""
    state: Callable[[], Any]
    said: Callable[[], Sequence[Any]] = list
    """User text, system text and successful results from before this node's visit."""
    pager: str = ""
    """The tool with which the model can read on in a long result; without one, results stay whole."""
    callbacks: Any = None
    """The LangChain callback manager, if it has handlers."""

    def earlier_results(self, turn_key: str) -> list[Result]:
        """The ended calls of this run and scope, outside the given turn, oldest first."""
        journal = self.scope.session.journal
        ended = [
            entry
            for entry in journal.entries.values()
            if entry.kind == "call"
            and entry.ended
            and entry.parent != turn_key
            and entry.scope == self.scope.key
        ]
        return [
            Result(entry.name, entry.result if entry.status == "done" else None, entry.status == "done")
            for entry in sorted(ended, key=lambda entry: entry.ended or 0)
        ]
