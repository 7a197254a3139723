"""Makes spans of a run's journal entries and requests."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ..common.jsontext import as_text, loads
from ..common.masking import MASK
from .doubts import is_doubtful
from .entries import Entry
from .intervals import Interval, clipped, covered
from .redaction import Redactor
from .requests import Request
from .span import Phase, Span

_DETAILS = {
    "node": ("type", "route", "default", "skipped", "checkpoint"),
    "turn": ("thought", "nudge", "truncated", "estimated", "left_out"),
    "call": ("write", "skill", "edited", "reconciled", "untrusted", "errors", "artifact"),
}


class SpanReader:
    """`horizon` is how far open spans reach, and `alive` whether a process drives the run now."""

    def __init__(
        self,
        entries: Sequence[Entry],
        requests: Sequence[Request],
        redact: Redactor,
        horizon: float,
        alive: bool,
    ) -> None:
        self._entries, self._requests, self._redact = entries, requests, redact
        self._horizon, self._alive = horizon, alive
        self._below: dict[str, list[Entry]] = defaultdict(list)
        self._asked: dict[str, list[Request]] = defaultdict(list)
        self._with_secrets = {entry.key for entry in entries if "secrets" in entry.data}
        keys = {entry.key for entry in entries}
        for entry in entries:
            if entry.kind in _DETAILS:
                self._below[entry.parent if entry.parent in keys else ""].append(entry)
        for request in requests:
            owner = request.key if request.key in keys else request.key.rpartition("/")[0]
            self._asked[owner if owner in keys else ""].append(request)
        self.drives = list(self._read_drives())
        self._driven: list[Interval] = [(drive.start, drive.until) for drive in self.drives]

    def _span(self, *, start: float, end: float | None, **fields: Any) -> Span:
        duration = max(0.0, (self._horizon if end is None else end) - start)
        return Span(start=start, end=end, duration=duration, **fields)

    def _read_drives(self) -> Iterator[Span]:
        drives = sorted((entry for entry in self._entries if entry.kind == "drive"), key=lambda e: e.position)
        for entry, following in zip(drives, [*drives[1:], None], strict=False):
            status, end = entry.status, entry.ended
            if end is None and (following or not self._alive):
                status, end = "crashed", self._last_sign_of_life(entry, following)
            yield self._span(
                id=entry.key,
                kind="drive",
                name="recover"
                if entry.data.get("recovered")
                else "resume"
                if entry.position > 1
                else "start",
                position=entry.position,
                status=status,
                start=entry.started,
                end=end,
                error=self._redact(entry.data.get("error")),
            )

    def _last_sign_of_life(self, drive: Entry, following: Entry | None) -> float:
        limit = following.started if following else math.inf
        moments = (
            m for e in self._entries for m in (e.started, e.ended, e.data.get("ready"), e.data.get("began"))
        )
        return max((moment for moment in moments if moment and moment < limit), default=drive.started)

    def tree(self, parent: str = "", depth: int = 0) -> list[Span]:
        """The spans directly under an entry, oldest first, each with its children."""
        spans = [self._of_entry(entry, depth) for entry in self._below[parent]]
        spans += [self._of_request(request, parent, depth) for request in self._asked[parent]]
        return sorted(spans, key=lambda span: span.start)

    def _of_entry(self, entry: Entry, depth: int) -> Span:
        data, status, end = entry.data, entry.status, entry.ended
        if status == "running" and entry.kind == "turn":  # a reply that a crash cut off is not taken up again
            ends = (drive.end for drive in reversed(self.drives) if drive.start <= entry.started)
            end = next(ends, None)
        if status == "running" and (end is not None or not self._alive):
            status = "unknown" if is_doubtful(entry) else "interrupted"
        span = self._span(
            id=entry.key,
            parent=entry.parent,
            depth=depth,
            position=entry.position,
            kind=entry.kind,
            name=self._redact(entry.name),
            status=status,
            start=entry.started,
            end=end,
            error=self._redact(data.get("error")),
            details={name: self._redact(data[name]) for name in _DETAILS[entry.kind] if name in data},
            children=self.tree(entry.key, depth + 1),
        )
        for request in span.requests:
            span.phases += request.phases
            span.on_people += request.duration
        if entry.kind == "call":
            self._describe_call(span, entry)
        else:
            span.running = _add_running(span, clipped(span.start, span.until, self._driven))
        if entry.kind == "turn":
            self._describe_turn(span, data)
        return span

    def _describe_call(self, span: Span, entry: Entry) -> None:
        data = entry.data
        span.arguments, span.attempts = self._redact(data.get("arguments")), data.get("attempts", 0)
        if "text" in data:
            value = self._redact(entry.result)
            span.result, span.error = (value, None) if entry.status == "done" else (None, as_text(value))
        ready = data.get("ready", span.until)
        span.on_predecessors, span.on_limits = max(0.0, ready - span.start), data.get("limited", 0.0)
        span.phases.append(Phase("predecessors", span.start, ready))
        if span.attempts:
            self._describe_attempts(span, data, ready)

    def _describe_attempts(self, span: Span, data: dict[str, Any], ready: float) -> None:
        # A write is committed as started before the time of its start is noted.
        approved = [request.until for request in span.requests if request.name == "approval"]
        parts = clipped(
            data.get("began") or max([ready + span.on_limits, *approved]), span.until, self._driven
        )
        if span.attempts == 1 and "skill" not in data and parts:
            # What follows the one attempt, such as asking what became of it, is not running.
            start, end = parts[0]
            parts = [(start, min(end, start + data.get("running", end - start)))]
        for doubt in (request for request in span.requests if request.name == "unknown"):
            again = doubt.until if doubt.status == "retried" else math.inf
            parts = [*clipped(0, doubt.start, parts), *clipped(again, math.inf, parts)]
        began = span.details["began"] = parts[0][0] if parts else ready
        if span.on_limits:
            span.phases.append(Phase("limits", max(ready, began - span.on_limits), began))
        so_far = _add_running(span, parts)
        span.running = so_far if span.status == "running" else data.get("running", so_far)

    def _describe_turn(self, span: Span, data: dict[str, Any]) -> None:
        span.input_tokens, span.output_tokens = data.get("tokens", (0, 0))
        span.result = self._redact(text_of(data["message"])) or None if "message" in data else None
        origin = data.get("message", {}).get("response_metadata", {}).get("toolweave_origin", "")
        span.details |= {"provider": origin.partition(":")[0]} if origin else {}
        sent = [(self._redact(name), self._redact(_parsed(raw))) for name, raw in data.get("calls", ())]
        if "batches" not in data:  # a router's choice, or a reply of which nothing runs
            span.details |= {"replied": [name for name, _ in sent]} if sent else {}
            return
        span.details["batches"] = data["batches"]
        calls = {call.position: call for call in span.calls}
        for position, (name, arguments) in enumerate(sent):
            if position not in calls:
                calls[position] = self._not_yet_journalled(span, position, name)
            # Which part of broken JSON is the secret cannot be told, so all of it is hidden.
            unreadable = isinstance(arguments, str) and calls[position].id in self._with_secrets
            calls[position].sent = MASK if unreadable else arguments
        for before, after, reason in data["edges"]:
            calls[after].after.append((before, self._redact(reason)))
        for call in calls.values():
            if not call.after:
                call.on_predecessors = 0.0
                call.phases = [phase for phase in call.phases if phase.name != "predecessors"]
        span.children = [calls[position] for position in sorted(calls)]

    def _not_yet_journalled(self, turn: Span, position: int, name: str) -> Span:
        place = {
            "id": f"{turn.id}.{position}",
            "parent": turn.id,
            "depth": turn.depth + 1,
            "position": position,
        }
        call = self._span(kind="call", name=name, status="planned", start=turn.until, end=None, **place)
        call.on_predecessors, call.phases = call.duration, [Phase("predecessors", call.start, call.until)]
        return call

    def _of_request(self, request: Request, parent: str, depth: int) -> Span:
        edited = {"edited": request.decision["arguments"]} if "arguments" in request.decision else {}
        span = self._span(
            id=request.id,
            parent=parent,
            depth=depth,
            kind="request",
            name=request.kind,
            status=request.status,
            start=request.created,
            end=request.decided_at or (request.expires if request.status == "expired" else None),
            arguments=self._redact(request.arguments),
            by=request.by,
            reason=self._redact(request.reason),
            details=self._redact({"question": request.question, "tool": request.tool, **edited}),
        )
        span.on_people, span.phases = span.duration, [Phase("people", span.start, span.until)]
        return span


def _add_running(span: Span, parts: Sequence[Interval]) -> float:
    span.phases += [Phase("running", *part) for part in parts]
    return covered(parts)


def _parsed(raw: str) -> Any:
    try:
        return loads(raw)
    except (ValueError, RecursionError):
        return raw


def text_of(message: Any) -> str:
    """The text of a message as plain data, or of a list of them; anything else as JSON."""
    if isinstance(message, list) and message and all(isinstance(part, dict | list | str) for part in message):
        return "\n".join(filter(None, map(text_of, message)))
    if isinstance(message, dict) and message.keys() == {"messages"}:
        return text_of(message["messages"])
    if isinstance(message, dict) and "content" in message and message.keys() & {"type", "role"}:
        content = message["content"]
        blocks = content if isinstance(content, list) else [content]
        return "".join(str(block.get("text", "") if isinstance(block, dict) else block) for block in blocks)
    return as_text(message)
