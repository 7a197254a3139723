"""Runs the calls of one turn. There are no barriers: a call starts when its own predecessors have ended."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ..common.errors import RunFailure
from ..common.jsontext import dumps
from ..state.conversation import call_key
from ..state.entries import Entry
from ..tools import references
from ..tools.calls import Call, RawCall, prepare, secrets_in
from ..tools.ids import check_ids
from ..tools.parameters import Arguments
from ..tools.plan import Dependencies, Plan, plan_calls
from ..tools.references import Result
from ..tools.tool import Tool
from ..tools.toolset import Toolset
from ..tools.values import check_size, raw_text
from . import pipeline
from .answers import finish
from .events import Planned
from .results import Outcome
from .session import Paused
from .site import Site

_CUT_OFF = (
    "The reply was cut off by the token limit, so no call that writes was run. Send fewer or shorter calls."
)
_EDGES_KEPT = 10_000


class Turn:
    """`turn.data["calls"]` holds what the model emitted, once its reply is complete."""

    def __init__(self, site: Site, turn: Entry, offered: Toolset) -> None:
        self._site, self._turn, self._offered = site, turn, offered
        self._session, self._journal = site.scope.session, site.scope.session.journal
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._known: dict[int, Entry] = {}
        self._streamed: list[tuple[RawCall, Call]] = []
        self._waits: list[Paused] = []
        self._fault: BaseException | None = None
        self._halted = False
        self._idle: asyncio.Future[None] | None = None

    def _entry(self, position: int, name: str, call_id: str) -> Entry:
        if position not in self._known:
            key = call_key(self._turn.key, position)
            new = Entry(key, "call", name, self._turn.key, position, "waiting")
            self._known[position] = self._journal.entries.get(key, new)
        entry = self._known[position]
        if entry.ended is None and not entry.data.get("attempts"):
            entry.name = name
        entry.data["id"] = call_id
        return entry

    def start_early(self, raw: RawCall) -> None:
        """Take the next call of a reply that is still streaming, and run it now if it is a free read."""
        position, call = len(self._streamed), prepare(raw, self._offered, self._site.limits)
        tool = call.tool
        free = tool and tool.readonly and not (tool.after or tool.approval or call.references or call.refusal)
        # Calls emitted later can come first only by being its dependencies, and it has none.
        writes = (earlier.footprint for _, earlier in self._streamed if earlier.writes)
        if (
            free
            and position < self._site.limits.calls_per_turn
            and not any(map(call.footprint.conflicts, writes))
        ):
            self._launch(
                position, pipeline.process(self._site, call, self._entry(position, call.name, raw.id))
            )
        self._streamed.append((raw, call))

    async def run(self) -> list[Entry]:
        """Every call's entry, in emitted order. Raises `Paused` once only a person can help it on."""
        try:
            await self._drop_revised()
            while True:
                await self._pass()
                if not self._waits:
                    return self._entries
                asked = [request for wait in self._waits for request in wait.requests]
                await self._journal.durable()
                await self._journal.load_requests()
                now = [
                    known
                    for request in asked
                    for known in self._journal.requests(request.key)
                    if known.id == request.id
                ]
                if all(request.status == "pending" for request in now):
                    raise Paused(asked)
        finally:
            await self.halt()

    async def halt(self) -> None:
        """Start nothing more, drop the reads, and let the writes that have started finish."""
        self._halted = True
        await self._session.wind_down({task: self._known[position] for position, task in self._tasks.items()})

    async def _drop_revised(self) -> None:
        """A read that was started early does not count if the reply went on to change it."""
        final = self._turn.data["calls"]
        for position in list(self._known):
            early = self._streamed[position][0]
            kept = [[name, arguments.strip()] for name, arguments in final[position : position + 1]]
            if kept != [[early.name, early.arguments.strip()]]:
                if task := self._tasks.get(position):
                    task.cancel()
                    await asyncio.wait([task])
                self._fault = None
                self._known[position].reopen()
                self._known[position].data = {}

    def _prepare(self) -> list[Call]:
        site, data = self._site, self._turn.data
        count, most = len(data["calls"]), site.limits.calls_per_turn
        if count > most:
            refusal = f"This turn has {count} calls, and the limit is {most}. Send fewer at a time."
            return [Call(name, None, refusal=refusal) for name, _ in data["calls"]]
        calls = []
        for position, (name, arguments) in enumerate(data["calls"]):
            edit = pipeline.edit_of(self._journal, call_key(self._turn.key, position))
            raw = RawCall(name, raw_text(edit.decision["arguments"]) if edit else arguments)
            call = prepare(raw, self._offered, site.limits, literal=bool(edit))
            if data.get("truncated") and call.writes and not call.refusal:
                call.refusal = _CUT_OFF
            calls.append(call)
        return calls

    def _plan(self) -> Plan:
        data, calls = self._turn.data, self._calls
        self._dependencies = Dependencies(calls, ordered=not data.get("unordered"))
        plan = plan_calls(calls, self._dependencies)
        for position, refusal in plan.refused.items():
            calls[position].refusal = calls[position].refusal or refusal
        if "batches" not in data:
            data["unfit"] = [position for position, call in enumerate(calls) if not call.try_validation()]
        described = {"batches": plan.batches, "edges": [list(edge) for edge in plan.edges[:_EDGES_KEPT]]}
        if plan.order != list(range(len(calls))):
            described["order"] = plan.order
        if any(data.get(name) != value for name, value in described.items()):
            data |= described
            self._journal.save(self._turn)
            if self._session.listeners:
                edges = [edge._replace(reason=self._session.mask(edge.reason)) for edge in plan.edges]
                self._session.emit(Planned(self._session.run_id, self._site.node, replace(plan, edges=edges)))
        return plan

    async def _pass(self) -> None:
        """Plan, then run all that can run."""
        self._waits = []
        calls = self._calls = self._prepare()
        sent = self._turn.data["message"].tool_calls
        self._entries = [self._entry(p, call.name, sent[p]["id"]) for p, call in enumerate(calls)]
        for entry in self._entries if self._offered.has_secrets else ():
            raw = RawCall(*self._turn.data["calls"][entry.position])
            if entry.ended is None and (secrets := secrets_in(raw, self._offered, self._site.limits)):
                pipeline.note_secrets(self._site, secrets, entry)
                self._journal.save(entry)
        plan = self._plan()
        self._rank = {position: rank for rank, position in enumerate(plan.order)}
        self._blockers = [0] * len(calls)
        self._successors: list[list[int]] = [[] for _ in calls]
        self._follows_a_write = [False] * len(calls)
        self._failed_writes: list[int] = []
        for before, after, _ in plan.edges:
            self._blockers[after] += 1
            self._successors[before].append(after)
            self._follows_a_write[after] |= calls[before].writes
        self._idle = asyncio.get_running_loop().create_future()
        in_cycles = [position for position in range(len(calls)) if position not in self._rank]
        self._advance(in_cycles + [position for position in plan.order if not self._blockers[position]])
        if self._tasks:
            await self._idle
        if self._fault:
            raise self._fault
        for entry in self._entries:
            if entry.key not in self._journal.entries:
                self._journal.save(entry)  # it waits behind a call that waits for a person
            if "fault" in entry.data:
                raise RunFailure(entry.data.pop("fault"))

    def _advance(self, ready: Sequence[int]) -> None:
        queue = deque(ready)
        while queue and not self._halted:
            position = queue.popleft()
            call, entry = self._calls[position], self._entries[position]
            if position in self._tasks:
                continue
            if entry.ended is None:
                started = entry.data.get("attempts")
                if call.refusal and not started:
                    finish(self._site, entry, Outcome("refused", {"text": call.refusal}))
                elif not started and (reason := self._reason_to_skip(position)):
                    finish(self._site, entry, Outcome("skipped", {"text": reason}))
                else:
                    self._launch(position, self._process(position))
                    continue
            if entry.status != "done" and call.writes:
                self._failed_writes.append(position)
            for successor in self._successors[position]:
                self._blockers[successor] -= 1
                if not self._blockers[successor]:
                    queue.append(successor)

    def _reason_to_skip(self, position: int) -> str | None:
        call = self._calls[position]
        for other in self._dependencies.reasons[position]:
            if self._entries[other].status != "done":
                return f"Skipped: it depends on {self._describe(other)}."
        for other in self._failed_writes if call.writes else ():
            earlier = self._rank[other] < self._rank[position] if other in self._rank else other < position
            if earlier and self._calls[other].footprint.conflicts(call.footprint):
                return (
                    f"Skipped: it had to follow {self._describe(other)}. Send it again if it is still right."
                )
        return None

    def _describe(self, position: int) -> str:
        status = self._entries[position].status
        fate = status if status == "failed" else f"was {status}"
        return f"call {position + 1} ({self._calls[position].name[:100]}), which {fate}"

    async def _process(self, position: int) -> None:
        call = self._calls[position]
        if self._follows_a_write[position] and not call.writes:
            await self._journal.durable()  # a write waits for this anyway, with its own start
        await pipeline.process(self._site, call, self._entries[position], partial(self._fill, position))

    def _launch(self, position: int, work: Any) -> None:
        self._tasks[position] = task = self._session.spawn(work)
        task.add_done_callback(partial(self._ended, position))

    def _ended(self, position: int, task: "asyncio.Task[None]") -> None:
        del self._tasks[position]
        fault = asyncio.CancelledError() if task.cancelled() else task.exception()
        if isinstance(fault, Paused):
            self._waits.append(fault)
        elif fault:
            self._fault = self._fault or fault
        elif self._idle and not self._fault:
            try:
                self._advance([position])
            except Exception as error:  # in a callback it would leave the turn waiting for ever
                self._fault = error
            if self._calls[position].writes and self._tasks:
                # Its result commits at once, with the starts of its successors.
                self._journal.loop.call_soon(self._journal.commit)
        if self._idle and not self._idle.done() and (self._fault or not self._tasks):
            self._idle.set_result(None)

    def _results(self, positions: Sequence[int]) -> list[Result]:
        entries = (self._entries[position] for position in positions)
        return [Result(entry.name, entry.result) for entry in entries if entry.status == "done"]

    def _fill(self, position: int, call: Call, tool: Tool) -> Arguments:
        earlier = partial(self._site.earlier_results, self._turn.key)
        arguments = call.arguments
        if call.references:

            def resolve(reference: references.Reference) -> Any:
                return references.resolve(
                    reference, self._results(self._dependencies.producers(position, reference)), earlier
                )

            arguments = references.substitute(arguments, self._offered, resolve)
            check_size(dumps(arguments), self._site.limits)
        valid = call.valid or tool.validate(arguments)
        if tool.after:

            @cache
            def evidence() -> list[Any]:
                seen = [*self._results(range(len(self._calls))), *earlier()]
                return [*(result.value for result in seen if result.succeeded), *self._site.said()]

            check_ids(call.literal, self._results(self._dependencies.prerequisites(position)), evidence)
        return valid
