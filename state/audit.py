"""Who called what, and what came of it."""

import csv
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, TextIO

from ..common.display import visible
from ..common.jsontext import as_text
from .span import Span
from .trace import Trace, data_frame

CALL_STATUSES = (
    *("done", "failed", "refused", "rejected", "skipped", "cancelled"),
    *("running", "waiting", "unknown", "interrupted"),
)
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_CELL_SIZE = 32_000  # a spreadsheet spills a longer cell into the next rows


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditRecord:
    """One call. Secrets are masked."""

    time: str
    """When it was planned, in ISO 8601 and UTC."""
    user: str | None
    tool: str
    status: str
    arguments: Any
    """As validated; for a call that never got that far, as sent."""
    result: Any
    error: str | None
    duration: float
    """Seconds spent running."""
    attempts: int
    decision: str | None
    """The status of its last request, if it needed a person."""
    decided_by: str | None
    reason: str | None
    decisions: list[dict[str, Any]]
    """All its requests, oldest first: a write may be approved by one person and settled by another."""
    inside: str | None
    """The skill or sub-agent that made the call."""
    workflow: str
    run_id: str
    thread: str
    call_id: str

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS}


COLUMNS = tuple(each.name for each in fields(AuditRecord))


class Audit:
    """Calls, run by run from the oldest. Each pass reads the database anew, one run at a time."""

    def __init__(self, traces: Callable[[], Iterator[Trace]], wanted: Callable[[Span], bool]) -> None:
        self._traces, self._wanted = traces, wanted

    def __iter__(self) -> Iterator[AuditRecord]:
        for trace in self._traces():
            names = {call.id: call.name for call in trace.calls}
            for call in trace.calls:
                if call.status != "planned" and self._wanted(call):
                    yield _record(trace, call, names.get(call.id.rpartition("/")[0]))

    def write_jsonl(self, file: TextIO) -> None:
        for record in self:
            file.write(json.dumps(record.to_dict()) + "\n")

    def write_json(self, file: TextIO) -> None:
        """One JSON array."""
        file.write("[")
        for number, record in enumerate(self):
            file.write(f"{',' if number else ''}\n{json.dumps(record.to_dict())}")
        file.write("\n]\n")

    def write_csv(self, file: TextIO) -> None:
        """No cell can act as a formula. Open `file` with `newline=""`."""
        # Every cell is quoted, so that a spreadsheet that splits at semicolons finds none outside quotes.
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(COLUMNS)
        writer.writerows(map(_cell, record.to_dict().values()) for record in self)

    def to_pandas(self) -> Any:
        return data_frame([record.to_dict() for record in self], COLUMNS)


def _timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")


def _record(trace: Trace, call: Span, inside: str | None) -> AuditRecord:
    decisions = [
        {"kind": asked.name, "status": asked.status, "by": asked.by, "reason": asked.reason}
        | {"time": None if asked.end is None else _timestamp(asked.end)}
        for asked in call.requests
    ]
    last: dict[str, Any] = decisions[-1] if decisions else {}
    return AuditRecord(
        time=_timestamp(call.start),
        user=trace.run.user_id,
        tool=call.name,
        status=call.status,
        arguments=call.sent if call.arguments is None else call.arguments,
        result=call.result,
        error=call.error,
        duration=round(call.running, 6),
        attempts=call.attempts,
        decision=last.get("status"),
        decided_by=last.get("by"),
        reason=last.get("reason"),
        decisions=decisions,
        inside=inside,
        workflow=trace.run.workflow,
        run_id=trace.run.id,
        thread=trace.run.thread,
        call_id=call.id,
    )


def _cell(value: Any) -> str:
    text = "" if value is None else visible(as_text(value))
    text = text if len(text) <= _CELL_SIZE else text[:_CELL_SIZE] + "…"
    acts = isinstance(value, str) and (text.lstrip().startswith(_FORMULA_STARTS) or text[:1] in ("\t", "\n"))
    return f"'{text}" if acts else text
