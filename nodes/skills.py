"""The run's side of a `ToolContext`, above all the calls that a skill makes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from ..common.blocking import uninterrupted
from ..common.errors import CallFailed, ToolError, did_you_mean, listing
from ..common.jsontext import digest, short
from ..state.entries import Entry
from ..state.notes import Notes
from ..state.packing import snapshot
from ..state.tenure import is_doubtful
from ..tools.calls import Call, RawCall, prepare
from ..tools.context import Memory
from ..tools.keys import Footprint
from ..tools.tool import Tool, as_tool
from ..tools.toolset import Toolset
from ..tools.values import raw_text, to_json
from .attempt import Attempt
from .session import Paused, Scope
from .site import Site

Process = Callable[[Site, Call, Entry], Awaitable[None]]


class Host:
    """`process` is the pipeline, through which nested calls go like any other."""

    def __init__(self, site: Site, tool: Tool, entry: Entry, process: Process) -> None:
        self.site, self._tool, self._entry, self._process = site, tool, entry, process
        self._session = site.scope.session
        self._attempt: Attempt | None = None
        self._inner: dict[asyncio.Task[Any], tuple[Footprint, Entry]] = {}
        self._claimed: set[str] = set()
        self._escape: BaseException | None = None

    @property
    def state(self) -> Any:
        return self.site.state()

    @property
    def memory(self) -> Memory:
        if self._session.user_id is None:
            raise ToolError("Memory is kept for each user, and this run has none. Pass user=... to run().")
        return Notes(self._session.journal, self._session.user_id)

    @property
    def untrusted(self) -> str | None:
        return self._session.untrusted

    def distrust(self, source: str) -> None:
        self._entry.data["untrusted"] = source
        if _running_loop() is self._loop:
            self._session.distrust(source)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._session.distrust, source)

    async def run(self, attempt: Attempt, function: Callable[[], Any]) -> None:
        """Run the tool, and wait for the calls it has left behind."""
        self._attempt, self._loop = attempt, asyncio.get_running_loop()
        try:
            await attempt.run(function, is_async=self._tool.is_async)
        except asyncio.CancelledError:
            for task, (_, entry) in self._inner.items():
                if not is_doubtful(entry):
                    task.cancel()
            raise
        finally:
            self._attempt = None
            if self._inner:
                await uninterrupted(asyncio.wait(self._inner))
        # Whatever the skill made of it, a pause or a lost lease holds for the skill too.
        if escape := self._escape or (attempt.error if isinstance(attempt.error, Paused) else None):
            raise escape

    def nested_scope(self) -> Scope:
        """Marks the call as one that acts through other calls, so that it is replayed, never doubted."""
        scope = Scope(self._session, self._entry.key, self.site.scope.readonly or self._tool.readonly)
        if scope.depth > self.site.limits.nesting:
            raise ToolError(
                f"Skills and sub-agents are nested more than {self.site.limits.nesting} deep. "
                "Do the work directly, or raise Limits(nesting=...)."
            )
        if not self._entry.data.get("skill"):
            self._entry.data["skill"] = True
            self._session.journal.save(self._entry)
        return scope

    def call(self, tool: Any, arguments: Mapping[str, Any]) -> Any:
        work = self._call(tool, to_json(arguments, reveal=True))
        if _running_loop() is self._loop:
            return work
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _call(self, wanted: Any, arguments: dict[str, Any]) -> Any:
        attempt = self._attempt
        if attempt is None or self._session.stopping:
            self._escape = self._escape or asyncio.CancelledError()
            raise Paused
        tool = self._find(wanted)
        site = replace(self.site, scope=self.nested_scope(), pager="")
        entry = self._entry_for(tool, arguments)
        call = prepare(RawCall(tool.name, raw_text(arguments)), Toolset([tool]), site.limits, literal=True)
        before = [task for task, (footprint, _) in self._inner.items() if footprint.conflicts(call.footprint)]
        task = self._session.spawn(self._process_after(before, site, call, entry))
        self._inner[task] = call.footprint, entry
        task.add_done_callback(self._inner.pop)
        attempt.pause()
        try:
            await asyncio.shield(task)
        finally:
            attempt.unpause()
        if entry.ended is None:
            raise Paused
        if entry.status != "done":
            raise CallFailed(f"{tool.name}: {entry.data['text']}", tool.name, entry.status)
        return snapshot(entry.result)

    async def _process_after(
        self, before: list["asyncio.Task[Any]"], site: Site, call: Call, entry: Entry
    ) -> None:
        try:
            if before:
                await asyncio.wait(before)
            if entry.ended is None and not (before and self._escape):
                await self._process(site, call, entry)
                await self._session.journal.durable()
        except BaseException as escape:
            if isinstance(escape, Paused) and isinstance(self._escape, Paused):
                escape.requests[:0] = self._escape.requests
            self._escape = escape

    def _find(self, wanted: Any) -> Tool:
        if not isinstance(wanted, str):
            # A bare function that the node also has as a tool keeps that tool's rules.
            declared = (tool for tool in (*self._tool.uses, *self.site.tools) if tool.function is wanted)
            return next(declared, None) or as_tool(wanted)
        known = self.site.tools.by_name | {tool.name: tool for tool in self._tool.uses}
        if wanted not in known:
            raise CallFailed(
                f"There is no tool {wanted!r} to call.{did_you_mean(wanted, known)} Known: {listing(known)}.",
                wanted,
                "refused",
            )
        return known[wanted]

    def _entry_for(self, tool: Tool, arguments: dict[str, Any]) -> Entry:
        """The entry that this call had before a replay, or a new one."""
        recorded = [
            entry for entry in self._session.journal.children(self._entry.key) if entry.kind == "call"
        ]
        unclaimed = [
            entry for entry in recorded if entry.name == tool.name and entry.key not in self._claimed
        ]
        signature = digest(arguments)
        entry = next((entry for entry in unclaimed if entry.data["signature"] == signature), None)
        if entry is None:
            if unclaimed and not tool.readonly:
                raise ToolError(
                    f"On resuming, {self._tool.name} called {tool.name} with other arguments than before "
                    f"({short(self._session.mask(arguments))}), so it was stopped to avoid a repeat. A skill "
                    "must get times and random values from a call."
                )
            key = f"{self._entry.key}/{len(recorded)}"
            entry = Entry(key, "call", tool.name, self._entry.key, len(recorded), "waiting")
            entry.data["signature"] = signature
            self._session.journal.save(entry)
        self._claimed.add(entry.key)
        return entry


def nested_calls(site: Site, entry: Entry) -> list[Entry]:
    """The calls made inside a skill's or a sub-agent's call, at any depth."""
    found = [entry]
    for parent in found:
        found += site.scope.session.journal.children(parent.key)
    return [inner for inner in found[1:] if inner.kind == "call"]


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
