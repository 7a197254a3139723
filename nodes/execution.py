"""Runs a call that has passed every check: journal it, attempt it, and deal with an end that nobody saw."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable, Sized
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from langgraph.errors import GraphInterrupt

from ..common.errors import ModelUnavailable, ToolweaveError, describe
from ..common.jsontext import dumps
from ..state.doubts import ask_about_outcome, is_doubtful, request_about
from ..state.entries import Entry
from ..state.requests import Request
from ..tools.context import ToolContext
from ..tools.outcomes import outcome_is_unknown
from ..tools.parameters import Arguments
from ..tools.tool import Tool
from . import results
from .attempt import Attempt
from .events import CallStarted
from .gateway import Admission
from .results import Outcome
from .session import Paused
from .site import Site
from .skills import Host

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 10.0
_CRASHED = "the process ended while it was running"


def decided_outcome(site: Site, entry: Entry) -> Outcome | None:
    """What a person, or a late result, has said of a doubtful write. Raises `Paused` while that is open."""
    request = request_about(site.scope.session.journal, entry)
    if request is None:
        return None
    if request.status == "pending":
        raise Paused([request])
    if request.status == "settled":
        late = request.decision.get("outcome")
        return Outcome(*late) if late else results.of_value(request.decision["result"])
    entry.status = "waiting"  # it did not happen, so it is no longer doubtful
    return None


class Execution:
    def __init__(
        self, site: Site, tool: Tool, valid: Arguments, entry: Entry, ctx: ToolContext, host: Host
    ) -> None:
        self._site, self._tool, self._valid, self._entry = site, tool, valid, entry
        self._ctx, self._host = ctx, host
        self._session, self._journal = site.scope.session, site.scope.session.journal

    async def run(self) -> Outcome:
        """Raises `Paused` if a person is needed, and `Refused` if a limit is in the way."""
        tool, entry = self._tool, self._entry
        doubt = _CRASHED if is_doubtful(entry) else None
        tries = 0
        while True:
            if doubt and (found := await self._investigate(doubt, may_retry=tries <= max(tool.retries, 1))):
                return found
            if tries:
                await asyncio.sleep(
                    min(_FIRST_BACKOFF * 2 ** (tries - 1), _LONGEST_BACKOFF) * random.uniform(1, 1.5)
                )
            doubt = doubt if is_doubtful(entry) else None
            outcome = await self._attempt()
            tries += 1
            # A retry that cannot get through says nothing about the attempt before it.
            if outcome.status == "unknown" or (doubt and outcome.status == "failed" and not outcome.definite):
                doubt, entry.status = outcome.data["text"], "unknown"
            elif (
                outcome.status == "done"
                or outcome.definite
                or tries > tool.retries
                or entry.data.get("skill")
            ):
                return outcome
            else:
                doubt, entry.status = None, "waiting"
            entry.data.setdefault("errors", []).append(outcome.data["text"])
            self._journal.save(entry)

    def _arguments(self) -> Arguments:
        """An attempt that changes its arguments in place must not change those of the next."""
        tool = self._tool
        return deepcopy(self._valid) if tool.retries or tool.idempotent or tool.reconcile else self._valid

    async def _investigate(self, cause: str, *, may_retry: bool) -> Outcome | None:
        """The outcome if the write turns out to have happened, or None if it may run again."""
        tool, entry = self._tool, self._entry
        if tool.idempotent and may_retry:
            return None
        if tool.reconcile:
            asking = Attempt(tool.timeout, self._session.mailbox)
            await asking.run(
                partial(tool.reconcile, self._arguments().values, self._ctx), is_async=tool.reconcile.is_async
            )
            if asking.timed_out or asking.error:
                cause += f", and reconcile {'timed out' if asking.timed_out else 'failed'}"
                cause += f" ({describe(asking.error)})" if asking.error and not asking.timed_out else ""
            elif isinstance(asking.value, Sized) and not len(asking.value):
                cause += ", and reconcile returned something empty, which could mean either"
            elif asking.value is not None and asking.value is not False:
                entry.data["reconciled"] = True
                return results.of_value(asking.value)
            elif may_retry:
                entry.status = "waiting"
                return None
            else:
                return Outcome("failed", {"text": f"{tool.name} did not take effect: {cause}"})
        raise Paused([ask_about_outcome(self._journal, entry, cause)])

    async def _attempt(self) -> Outcome:
        tool, data = self._tool, self._entry.data
        admission, attempt = Admission(), None
        queued = time.time()
        try:
            await admission.enter(self._site, tool)
            if (waited := time.time() - queued) > 0.001:
                data["limited"] = round(data.get("limited", 0) + waited, 6)
            await self._mark_started()
            attempt = Attempt(tool.timeout, self._session.mailbox)
            ctx = (
                self._ctx
                if data["attempts"] == 1
                else replace(self._ctx, attempt=data["attempts"], updates=[])
            )
            report = await self._report_start() if self._site.callbacks else None
            began = time.time()
            data.setdefault("began", began)
            try:
                await self._host.run(attempt, partial(tool.handler, self._arguments(), ctx), admission)
            finally:
                data["running"] = round(data.get("running", 0) + time.time() - began, 6)
                if tool.untrusted:
                    self._host.distrust(tool.name)
        finally:
            admission.leave(attempt)
        outcome = await self._judge(attempt, ctx)
        if report:
            await report(outcome)
        return outcome

    async def _mark_started(self) -> None:
        entry, session = self._entry, self._session
        before = entry.status
        entry.status = "running"
        if self._tool.delegates:
            entry.data["skill"] = True
        entry.data["attempts"] = entry.data.get("attempts", 0) + 1
        self._journal.save(entry)
        if not self._tool.readonly:
            await self._journal.durable()
            await self._journal.confirm_ownership()
        if session.stopping or entry.key in session.halted:
            entry.status = "unknown" if before in ("running", "unknown") else "interrupted"
            entry.data["attempts"] -= 1
            self._journal.save(entry)
            raise asyncio.CancelledError
        if session.listeners:
            arguments = session.mask(self._valid.final)
            session.emit(
                CallStarted(session.run_id, entry.key, entry.name, arguments, entry.data["attempts"])
            )

    async def _judge(self, attempt: Attempt, ctx: ToolContext) -> Outcome:
        data = self._entry.data
        if isinstance(attempt.error, ModelUnavailable) and data.get("skill"):
            raise attempt.error  # the caller's run fails too, and resumes inside the sub-agent
        write = not self._tool.readonly
        if write and (attempt.timed_out or (attempt.error and outcome_is_unknown(attempt.error))):
            data.pop("skill", None)  # inner calls never end like this, so it had an effect of its own
        if attempt.timed_out:
            cause = f"{self._tool.name} timed out after {self._tool.timeout:g} seconds"
            if write and attempt.overdue:
                raise Paused([await self._await_late_result(attempt, ctx, cause)])
            return Outcome("unknown" if write else "failed", {"text": cause})
        if isinstance(attempt.error, GraphInterrupt):
            return Outcome("failed", {"text": _NO_INTERRUPT}, definite=True)
        return _outcome_of(attempt, ctx, write=write)

    async def _await_late_result(self, attempt: Attempt, ctx: ToolContext, cause: str) -> Request:
        owner = self._journal.database.owner
        holder = owner.new_lease("")
        request = ask_about_outcome(self._journal, self._entry, cause, holder=holder.token)
        overdue = attempt.overdue
        assert overdue

        def settle(_: object) -> None:
            outcome = _outcome_of(attempt, ctx, write=True)
            if attempt.ended and outcome.status != "unknown":
                with contextlib.suppress(ToolweaveError):  # a person was quicker, or the request stays open
                    decision = {"by": "its late result", "outcome": [outcome.status, outcome.data]}
                    request.record("settled", decision, self._journal.packer.types)

        try:
            await self._journal.durable()
            overdue.add_done_callback(settle)
        finally:
            owner.watch_overdue(request.id, holder, overdue)
        return request

    async def _report_start(self) -> Callable[[Outcome], Any] | None:
        """Tell the user's LangChain callbacks, unless the tool is LangChain's and does so itself."""
        tool, mask = self._tool, self._session.mask
        if hasattr(getattr(tool.function, "__self__", None), "tool_call_schema"):
            return None
        shown = mask(self._valid.final)
        about = {"name": tool.name, "description": tool.description}
        run = await self._site.callbacks.on_tool_start(about, dumps(shown), name=tool.name, inputs=shown)

        def report(outcome: Outcome) -> Any:
            text = mask(outcome.data["text"])
            return (
                run.on_tool_end(text) if outcome.status == "done" else run.on_tool_error(ToolweaveError(text))
            )

        return report


_NO_INTERRUPT = (
    "This tool calls interrupt(), which a journalled call cannot replay. Declare it with approval=True."
)


def _outcome_of(attempt: Attempt, ctx: ToolContext, *, write: bool) -> Outcome:
    if attempt.error:
        return results.of_error(attempt.error, write=write)
    return results.of_value(attempt.value, ctx.updates)
