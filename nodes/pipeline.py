"""The one way a call takes, whoever makes it:

known and offered → references filled → arguments valid → user permitted → approved → within limits →
journalled → run → result recorded.
"""

import contextlib
import hashlib
import time
from collections.abc import Callable
from typing import Any

from ..common.jsontext import digest
from ..state.doubts import ask_about_outcome, is_doubtful
from ..state.entries import Entry
from ..state.journal import Journal
from ..state.requests import Request
from ..tools.calls import Call
from ..tools.context import ToolContext
from ..tools.parameters import Arguments
from ..tools.tool import Tool
from ..tools.values import InvalidArguments
from .answers import finish
from .execution import Execution, decided_outcome
from .gateway import Refused, check_permission, reasons_to_ask
from .results import Outcome
from .session import Paused
from .site import Site
from .skills import Host

Fill = Callable[[Call, Tool], Arguments]


class _Rejected(Exception):
    pass


def _validate_as_sent(call: Call, tool: Tool) -> Arguments:
    return call.valid or tool.validate(call.arguments)


async def process(site: Site, call: Call, entry: Entry, fill: Fill = _validate_as_sent) -> None:
    """Take a call to its end, which `entry` then holds. Raises `Paused` if it needs a person first."""
    journal = site.scope.session.journal
    entry.data.setdefault("ready", time.time())
    try:
        outcome = decided_outcome(site, entry) if is_doubtful(entry) else None
        outcome = outcome or await _check_and_run(site, call, entry, fill)
    except (InvalidArguments, Refused) as refusal:
        if is_doubtful(entry):  # an earlier attempt may have happened, so "refused" could be untrue
            cause = f"it was interrupted, and cannot run again ({refusal})"
            raise Paused([ask_about_outcome(journal, entry, cause)]) from None
        outcome = Outcome("refused", {"text": str(refusal)})
    except _Rejected as rejection:
        outcome = Outcome("rejected", {"text": str(rejection)})
    except Paused:
        entry.status = "unknown" if is_doubtful(entry) else "waiting"
        journal.save(entry)
        raise
    finish(site, entry, outcome)


async def _check_and_run(site: Site, call: Call, entry: Entry, fill: Fill) -> Outcome:
    session, tool = site.scope.session, call.tool
    approvals = session.journal.requests(entry.key, "approval")
    request = approvals[-1] if approvals else None
    if request and request.status != "approved":
        raise Paused([request]) if request.status == "pending" else _Rejected(_rejection(request))
    if tool is None or call.refusal:
        raise Refused(call.refusal)

    if request and "arguments" in request.decision and entry.data.get("edit") != request.id:
        edit = request.decision["arguments"]
        entry.data |= {"edit": request.id, "edited": request.by, "arguments": edit, "given": edit}
        entry.data["arguments"] = tool.validate(edit).final
    pinned = entry.data.get("arguments")
    valid = fill(call, tool) if pinned is None else validate_again(tool, entry)
    footprint = call.footprint if valid is call.valid else tool.footprint(valid, {})
    _record_arguments(site, tool, valid, entry)
    if tool.declares_writes:
        entry.data["keys"] = [list(key) for key in footprint.writes]
    host = Host(site, tool, entry, process)
    ctx = ToolContext(
        user=session.user,
        idempotency_key=_idempotency_key(session.journal, entry),
        run_id=session.run_id,
        thread=session.journal.thread,
        call_id=entry.data.get("id", entry.key),
        host=host,
    )
    await check_permission(site, tool, valid, ctx)

    if not (request or entry.data.get("attempts")):
        reasons = await reasons_to_ask(session, tool, valid, footprint, ctx)
    elif pinned is None or _agree(pinned, valid.final):
        reasons = []
    else:
        reasons = ["The code has changed, and gives this call other arguments than it had."]
    if reasons:
        data = {"tool": tool.name, "arguments": valid.final, "question": " ".join(reasons)}
        data |= {"approvers": list(tool.approvers), "secrets": entry.data.get("secrets", [])}
        raise Paused([session.journal.ask(entry.key, "approval", data, expires=tool.expires)])
    return await Execution(site, tool, valid, entry, ctx, host).run()


def _idempotency_key(journal: Journal, entry: Entry) -> str:
    # A reply's id is random, but a node's key recurs when a run id is used again in a new database.
    under_a_reply = journal.entries.get(entry.parent, entry).kind == "turn"
    name = f"{journal.thread}\n{entry.key}\n{'' if under_a_reply else entry.started}"
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def edit_of(journal: Journal, key: str) -> Request | None:
    """The approval that changed this call's arguments, if one did."""
    return next((r for r in reversed(journal.requests(key, "approval")) if "arguments" in r.decision), None)


def validate_again(tool: Tool, entry: Entry) -> Arguments:
    """The arguments that the call had before a pause, with the same defaults."""
    final = entry.data["arguments"]
    given = entry.data.get("given", final)
    # A validator that converts a value must see the original, or it converts twice.
    for candidate in (_with_defaults(given, final), final):
        with contextlib.suppress(InvalidArguments):
            if _agree(final, (valid := tool.validate(candidate)).final):
                return valid
    return tool.validate(given)


def _with_defaults(given: Any, final: Any) -> Any:
    if isinstance(given, dict) and isinstance(final, dict):
        return final | {name: _with_defaults(value, final.get(name)) for name, value in given.items()}
    if isinstance(given, list) and isinstance(final, list) and len(given) == len(final):
        return list(map(_with_defaults, given, final))
    return given


def _agree(before: dict[str, Any], now: dict[str, Any]) -> bool:
    return all(digest(before[name]) == digest(value) for name, value in now.items() if name in before)


def _record_arguments(site: Site, tool: Tool, valid: Arguments, entry: Entry) -> None:
    data = entry.data
    data["arguments"] = valid.final
    if valid.given != valid.final:
        data.setdefault("given", valid.given)
    if not tool.readonly:
        data["write"] = True
    if tool.parameters.has_secrets:
        note_secrets(site, tool.parameters.shape.secrets(valid.final), entry)


def note_secrets(site: Site, secrets: list[Any], entry: Entry) -> None:
    entry.data["secrets"] = list(dict.fromkeys([*entry.data.get("secrets", ()), *secrets]))
    site.scope.session.keep_secret(secrets)


def _rejection(request: Request) -> str:
    if request.status != "rejected":
        return "Nobody approved this call in time, so it counts as rejected and did not run."
    reason = f" Reason: {request.reason}" if request.reason else ""
    return f"{request.by} rejected this call, so it did not run. Do not try it again unasked.{reason}"
