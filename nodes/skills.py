"""The run's side of a `ToolContext`, above all the calls that a skill makes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from ..common.blocking import running_loop
from ..common.errors import CallFailed, ToolError, UsageError, did_you_mean, listing
from ..common.jsontext import digest, short
from ..state.entries import Entry
from ..state.notes import Notes
from ..state.packing import snapshot
from ..tools.calls import Call, RawCall, prepare
from ..tools.context import Memory
from ..tools.keys import Footprint
from ..tools.tool import Tool, as_tool
from ..tools.toolset import Toolset
from ..tools.values import raw_text, to_json
from .answers import finish
from .attempt import Attempt
from .gateway import Admission
from .results import Outcome
from .session import Paused, Scope
from .site import Site

# How long a replayed skill's other branches get to reach their next recorded call.
_CATCH_UP_SECONDS = 0.05
Process = Callable[[Site, Call, Entry], Awaitable[None]]


class Host:
    """`process` is the pipeline, through which nested calls go like any other."""

    def __init__(self, site: Site, tool: Tool, entry: Entry, process: Process) -> None:
        self.site, self._tool, self._entry, self._process = site, tool, entry, process
        self._session, self._loop = site.scope.session, site.scope.session.journal.loop
        self._attempt: Attempt | None = None
        self._inner: dict[asyncio.Task[Any], tuple[Footprint, Entry]] = {}
        self._recorded: dict[str, dict[str, list[Entry]]] = {}
        """By tool and arguments, the calls that a replay has not come to yet."""
        self._made = 0
        self._writers: set[str] = set()
        self._wrapped: dict[int, tuple[Any, Tool]] = {}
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
        if running_loop() is self._loop:
            self._session.distrust(source)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._session.distrust, source)

    async def run(self, attempt: Attempt, function: Callable[[], Any], admission: Admission) -> None:
        """Run the tool, and wait for the calls it has left behind."""
        self._attempt, self._admission = attempt, admission
        retrying, self._recorded = self._made > 0, {}
        for entry in self._session.journal.children(self._entry.key):
            # A retry gets the results of the attempt before, but makes its failed reads again.
            if entry.kind == "call" and not (
                retrying and entry.status != "done" and not entry.data.get("write")
            ):
                self._recorded.setdefault(entry.name, {}).setdefault(entry.data["signature"], []).append(
                    entry
                )
        try:
            await attempt.run(function, is_async=self._tool.is_async)
            self._attempt = None
            if self._inner:
                await asyncio.wait(self._inner)
        finally:
            self._attempt = None
            if self._inner:
                await self._session.wind_down({task: entry for task, (_, entry) in self._inner.items()})
        # Whatever the skill made of it, a pause or a lost lease holds for the skill too.
        if escape := self._escape or (attempt.error if isinstance(attempt.error, Paused) else None):
            if isinstance(escape, Paused):
                self._mark_as_skill()
            raise escape

    def nested_scope(self) -> Scope:
        scope = Scope(self._session, self._entry.key, self.site.scope.readonly or self._tool.readonly)
        if scope.depth > self.site.limits.nesting:
            raise ToolError(
                f"Skills and sub-agents are nested more than {self.site.limits.nesting} deep. "
                "Do the work directly, or raise Limits(nesting=...)."
            )
        self._admission.make_room()
        return scope

    def _mark_as_skill(self) -> None:
        """It acts through other calls, so after a crash it is replayed, not doubted."""
        if not self._entry.data.get("skill"):
            self._entry.data["skill"] = True
            self._session.journal.save(self._entry)

    def call(self, tool: Any, arguments: Mapping[str, Any]) -> Any:
        work = self._call(tool, to_json(arguments, reveal=True))
        if running_loop() is self._loop:
            return work
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _call(self, wanted: Any, arguments: dict[str, Any]) -> Any:
        attempt = self._attempt
        if attempt is None:
            raise UsageError(
                "ctx.call works only while the tool's own function runs. Call the function directly."
            )
        if self._session.stopping:
            self._escape = self._escape or asyncio.CancelledError()
            raise Paused
        tool = self._find(wanted)
        site = replace(self.site, scope=self.nested_scope(), pager="")
        if self._tool.readonly or not tool.readonly:  # a write that only looks things up acts by itself
            self._mark_as_skill()
        self._writers |= set() if tool.readonly else {tool.name}
        entry = await self._entry_for(tool, arguments)
        call = prepare(RawCall(tool.name, raw_text(arguments)), Toolset([tool]), site.limits, literal=True)
        before = {
            task: entry for task, (keys, entry) in self._inner.items() if keys.conflicts(call.footprint)
        }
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
        self, before: dict["asyncio.Task[Any]", Entry], site: Site, call: Call, entry: Entry
    ) -> None:
        try:
            if before:
                await asyncio.wait(before)
            if entry.ended is None and not (before and self._escape):
                failed = [e for e in before.values() if e.status != "done" and e.name in self._writers]
                if failed and call.writes and not entry.data.get("attempts"):
                    text = f"Skipped: it had to follow {failed[0].name}, which did not succeed."
                    finish(site, entry, Outcome("skipped", {"text": text}))
                else:
                    await self._process(site, call, entry)
                await self._session.journal.durable()
        except BaseException as escape:
            if isinstance(escape, Paused) and isinstance(self._escape, Paused):
                escape.requests[:0] = self._escape.requests
            self._escape = escape

    def _tool_of(self, function: Any) -> Tool:
        if id(function) not in self._wrapped:
            self._wrapped[id(function)] = function, as_tool(function)
        return self._wrapped[id(function)][1]

    def _find(self, wanted: Any) -> Tool:
        if not isinstance(wanted, str):
            # A bare function that the node also has as a tool keeps that tool's rules.
            declared = (tool for tool in (*self._tool.uses, *self.site.tools) if tool.function is wanted)
            return next(declared, None) or (wanted if isinstance(wanted, Tool) else self._tool_of(wanted))
        known = self.site.tools.by_name | {tool.name: tool for tool in self._tool.uses}
        if wanted not in known:
            raise CallFailed(
                f"There is no tool {wanted!r} to call.{did_you_mean(wanted, known)} Known: {listing(known)}.",
                wanted,
                "refused",
            )
        return known[wanted]

    async def _entry_for(self, tool: Tool, arguments: dict[str, Any]) -> Entry:
        """The entry that this call had before a replay, or a new one."""
        journal, signature = self._session.journal, digest(arguments)
        self._made += 1
        if same := self._recorded.get(tool.name, {}).get(signature):
            return same.pop(0)
        if not tool.readonly:
            await self._rule_out_a_repeat(tool, arguments)
        position = len(journal.children(self._entry.key))
        entry = Entry(
            f"{self._entry.key}/{position}", "call", tool.name, self._entry.key, position, "waiting"
        )
        entry.data["signature"] = signature
        journal.save(entry)
        return entry

    async def _rule_out_a_repeat(self, tool: Tool, arguments: dict[str, Any]) -> None:
        """A recorded write that the replay has not made again may be this very one, with other arguments."""
        made, recorded = -1, self._recorded.get(tool.name, {})
        while any(entry.data.get("attempts") for same in recorded.values() for entry in same):
            if made == self._made and not self._inner:
                raise ToolError(
                    f"On resuming, {self._tool.name} called {tool.name} with other arguments than before "
                    f"({short(self._session.mask(arguments))}), so it was stopped to avoid a repeat. A skill "
                    "must get times and random values from a call."
                )
            made = self._made
            await asyncio.sleep(_CATCH_UP_SECONDS)
