"""A node that calls one tool, with no model."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langgraph.constants import END

from ..common.errors import RunFailure
from ..state.conversation import call_key, updates_of
from ..state.entries import Entry
from ..state.journal import Journal
from ..tools.calls import RawCall, prepare
from ..tools.options import several
from ..tools.toolset import Toolset
from ..tools.values import raw_text, to_json
from . import pipeline
from .attempt import evaluate
from .node import Departure, Node, Visit


class ToolCall(Node):
    """Calls `tool` through the same pipeline and journal as a model's calls.

    `arguments` is a function of the state, or maps parameters to state keys; by default each parameter
    takes the state key of its name. The result goes to the state key `into`. A rejected call sends the
    run to `on_reject`. A failed one fails the run, and resuming calls the tool anew.
    """

    kind = "call"

    def __init__(
        self,
        tool: Any,
        arguments: Callable[[Any], Mapping[str, Any]] | Mapping[str, str] | None = None,
        *,
        into: str | None = None,
        on_reject: str = END,
        description: str = "",
    ) -> None:
        self.tools = Toolset([tool])
        (self.tool,) = self.tools
        self.description = description or self.tool.description
        self._arguments, self._into, self._on_reject = arguments, into, on_reject
        self.state_keys = [*(arguments.values() if isinstance(arguments, Mapping) else ()), *several(into)]
        if arguments is None:
            self.state_keys += self.tool.parameters.schema.get("required", ())

    def detours(self, router: str | None) -> Sequence[str]:
        return [self._on_reject]

    async def _take_arguments(self, visit: Visit) -> Any:
        if callable(self._arguments):
            return await evaluate(partial(self._arguments, visit.state))
        sources = {name: name for name in self.tool.parameters.shape.fields} | dict(self._arguments or {})
        values = visit.place.shape.with_updates(visit.values, [])
        return {name: values[key] for name, key in sources.items() if key in values}

    async def run(self, visit: Visit) -> Departure:
        journal, site = visit.session.journal, visit.site(self.tools)
        earlier = journal.children(visit.entry.key)
        entry = earlier[-1] if earlier else None
        if entry and entry.status == "failed" and journal.children(entry.key):
            _reopen(journal, entry)
        elif entry is None or entry.status in ("failed", "refused"):
            key = call_key(visit.entry.key, len(earlier))
            entry = Entry(key, "call", self.tool.name, visit.entry.key, len(earlier), "waiting")
        if entry.ended is None:
            raw = RawCall(self.tool.name, raw_text(to_json(await self._take_arguments(visit), reveal=True)))
            call = prepare(raw, self.tools, site.limits, literal=True)
            task = visit.session.spawn(pipeline.process(site, call, entry))
            try:
                await asyncio.shield(task)
            finally:
                await visit.session.wind_down({task: entry})
            await journal.durable()
        if entry.status == "rejected":
            visit.entry.data["route"] = [self._on_reject]
            return Departure(goto=self._on_reject)
        if entry.status != "done" or "fault" in entry.data:
            raise RunFailure(
                entry.data.pop("fault", None) or f"Node {visit.place.name!r} failed: {entry.data['text']}"
            )
        return Departure([*updates_of([entry]), *([(self._into, entry.result)] if self._into else [])])


def _reopen(journal: Journal, entry: Entry) -> None:
    """A skill goes on from the step that failed it, since a new call would repeat the steps before."""
    entry.reopen()
    journal.save(entry)
    steps = [step for step in journal.children(entry.key) if step.kind == "call" and step.ended]
    last = max(steps, key=lambda step: step.ended or 0, default=None)
    if last and last.status in ("failed", "refused"):
        _reopen(journal, last)
