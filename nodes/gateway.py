"""Whether a call may run: the user's rights, a person's approval, and the limits on rate and concurrency."""

import asyncio
import math
import time
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ..common.errors import ToolError, describe, listing
from ..common.jsontext import digest
from ..common.users import scopes_of
from ..state.rates import reserve
from ..tools.context import ToolContext
from ..tools.keys import Footprint
from ..tools.parameters import Arguments
from ..tools.tool import Tool
from .attempt import Attempt, evaluate
from .session import Session
from .site import Site
from .slots import Slots, shared

_PATIENCE_WITHOUT_TIMEOUT = 30.0
_LATE_SECONDS = 0.05
_tool_slots: WeakKeyDictionary[Tool, Slots] = WeakKeyDictionary()


class Refused(ToolError):
    """The call does not run, and the model is told why."""


def has_scopes(tool: Tool, user: Any) -> bool:
    return not tool.scopes or tool.scopes <= scopes_of(user)


async def check_permission(site: Site, tool: Tool, valid: Arguments, ctx: ToolContext) -> None:
    if not has_scopes(tool, ctx.user):
        missing = listing(sorted(tool.scopes - scopes_of(ctx.user)))
        raise Refused(f"The user may not call {tool.name}: it needs the scopes {missing}.")
    if site.scope.readonly and not tool.readonly:
        raise Refused(f"{tool.name} may write, and its caller is declared read-only.")
    if tool.permit:
        try:
            permitted = await evaluate(partial(tool.permit, valid.values, ctx))
        except Exception as error:
            raise Refused(f"The user may not make this call to {tool.name}: {describe(error)}") from None
        if not permitted:
            raise Refused(f"The user may not call {tool.name} with these arguments.")


async def reasons_to_ask(
    session: Session, tool: Tool, valid: Arguments, footprint: Footprint, ctx: ToolContext
) -> list[str]:
    """Why a person must approve this call; empty if nobody need."""
    reasons = []
    try:
        rule = tool.approval
        if await evaluate(partial(rule, valid.values, ctx)) if callable(rule) else rule:
            reasons.append(f"{tool.name} needs approval.")
    except Exception as error:
        reasons.append(f"The approval rule of {tool.name} failed ({describe(error)}).")
    if tool.readonly:
        return reasons
    may_repeat = tool.idempotent or tool.repeatable or not tool.declares_writes
    if not may_repeat and session.writes.would_repeat(tool.name, valid.final, footprint.writes):
        reasons.append(
            f"This looks like a duplicate: {tool.name} has just succeeded with the same arguments."
        )
    for request in () if tool.idempotent else session.journal.unsettled():
        if (request.tool, request.data["arguments"]) == (tool.name, valid.final):
            reasons.append(f"The same call may already have taken effect: see request {request.id}.")
    if session.untrusted and not tool.delegates and tool.name not in session.exempt:
        reasons.append(
            f"The conversation holds untrusted text from {session.untrusted}, and {tool.name} writes."
        )
    return reasons


class Admission:
    """The slots that one attempt holds."""

    __slots__ = ("_own", "_shared")

    def __init__(self) -> None:
        self._own: Slots | None = None
        self._shared: list[Slots] = []

    async def enter(self, site: Site, tool: Tool) -> None:
        patience = tool.timeout or _PATIENCE_WITHOUT_TIMEOUT
        if tool.concurrency:
            await self._take_own(tool, tool.concurrency, patience)
        if tool.rate:
            await _wait_for_rate(site.scope.session, tool, patience)
        booked = time.monotonic()
        if not tool.is_async:
            await shared.sync_calls.take(site.limits.threads)
            self._shared.append(shared.sync_calls)
        await shared.calls.take(site.limits.concurrent_calls)
        self._shared.append(shared.calls)
        # Calls whose turns passed while they queued for a slot would all start together.
        if tool.rate and time.monotonic() - booked > _LATE_SECONDS:
            await _wait_for_rate(site.scope.session, tool, patience)

    def make_room(self) -> None:
        """Give back the slots that all tools share. A caller that kept them could starve its own calls."""
        while self._shared:
            self._shared.pop().give_back()

    async def _take_own(self, tool: Tool, size: int, patience: float) -> None:
        slots = _tool_slots.setdefault(tool, Slots())
        turn = asyncio.ensure_future(slots.take(size))
        try:
            # Holders end within their timeout, so only hung ones can make this wait endless.
            while not (await asyncio.wait([turn], timeout=patience))[0]:
                if len(slots.overdue) >= size:
                    raise Refused(
                        f"{tool.name} is busy with calls that have timed out. Try again in {patience:g} "
                        "seconds."
                    )
        finally:
            if not turn.cancel():
                self._own = slots

    def leave(self, attempt: Attempt | None) -> None:
        """A timed-out attempt keeps its own tool's slot until it ends, but starves no other tool."""
        self.make_room()
        if own := self._own:
            if attempt and attempt.overdue:
                own.overdue.add(attempt)
                attempt.overdue.add_done_callback(lambda _: own.overdue.discard(attempt))
                attempt.overdue.add_done_callback(lambda _: own.give_back())
            else:
                own.give_back()


async def _wait_for_rate(session: Session, tool: Tool, patience: float) -> None:
    rate = tool.rate
    assert rate
    bucket = digest(tool.name, rate.count, rate.period, session.user_id if rate.per_user else None)
    booking = partial(reserve, bucket=bucket, count=rate.count, period=rate.period, patience=patience)
    booked, wait = await asyncio.wrap_future(session.journal.commit(booking))
    if not booked:
        raise Refused(
            f"{tool.name} is over its rate limit of {rate.text}. Try again in {math.ceil(wait)} seconds."
        )
    await asyncio.sleep(wait)
