"""A run's events, derived from its journal, so that any process can serve them at any time."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NamedTuple

from fastapi.concurrency import run_in_threadpool
from langchain_core.messages import AIMessage

from toolweave import Run, ToolweaveError
from toolweave.common.jsontext import digest
from toolweave.server.shown import Shown
from toolweave.server.wire import to_text
from toolweave.state.entries import Entry
from toolweave.state.runs import FINISHED
from toolweave.state.watching import fingerprint

_BUSY_SECONDS, _IDLE_SECONDS = 0.2, 1.0
# A client that reconnects is authenticated again, so a revoked one does not listen for ever.
_LONGEST_SECONDS = 3600


class _Event(NamedTuple):
    time: float
    kind: str
    key: str
    data: dict[str, Any]


def _of_entry(entry: Entry) -> Iterator[_Event]:
    data = entry.data
    if entry.kind == "node":
        yield _Event(entry.started, "node", entry.key, {"node": entry.name})
    elif entry.kind == "turn" and entry.status == "done":
        content = data["message"]["content"]
        reply = {"text": AIMessage(content).text, "calls": [name for name, _ in data.get("calls", ())]}
        yield _Event(entry.ended or entry.started, "reply", entry.key, reply)
    elif entry.kind == "call":
        if "began" in data:
            started = {"tool": entry.name, "arguments": data.get("arguments")}
            yield _Event(data["began"], "call_started", entry.key, started)
        if entry.ended:
            ended = {"tool": entry.name, "status": entry.status, "text": data.get("text")}
            yield _Event(entry.ended, "call_ended", entry.key, ended)


def _history(run: Run) -> list[_Event]:
    entries, requests, shown = run.entries(), run.requests, Shown(run)
    events = [
        event._replace(data={name: shown.mask(value) for name, value in event.data.items()})
        for entry in entries
        for event in _of_entry(entry)
    ]
    for request in requests:
        view = dict(shown.request(request))
        events.append(_Event(request.created, "request", request.id, view))
        if request.status != "pending":
            events.append(_Event(request.decided_at or request.expires or 0, "decided", request.id, view))
    return sorted(events, key=lambda event: event[:3])


class _Cursor:
    """An event's id says how many events the client has had, and which.

    The journal has no sequence numbers, and a time would lose events whenever two machines' clocks
    disagree. If the client's events are not the first ones of the history, it is sent them all again.
    """

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._sum = 0

    def add(self, event: _Event) -> bool:
        if (event.kind, event.key) in self._seen:
            return False
        self._seen.add((event.kind, event.key))
        self._sum ^= int(digest(event.kind, event.key), 16)
        return True

    @property
    def id(self) -> str:
        return f"{len(self._seen)}-{self._sum:x}"

    @classmethod
    def at(cls, last_id: str, history: list[_Event]) -> "_Cursor":
        cursor = cls()
        for event in history:
            if cursor.id == last_id:
                break
            cursor.add(event)
        return cursor if cursor.id == last_id else cls()


def end_of(run: Run) -> str:
    """The id of a finished run's last event. A failed run that is resumed gets another end."""
    return f"end-{digest(run.updated)}"


async def follow(read: Callable[[], Run], last_id: str) -> AsyncIterator[dict[str, str]]:
    cursor: _Cursor | None = None
    known: tuple[Any, ...] = (None,)

    def news() -> tuple[Run, list[dict[str, str]]]:
        nonlocal cursor, known
        run = read()  # before its journal, so that nothing is missing behind a status
        before, known = known, fingerprint(run)
        if known == before:
            return run, []
        history = _history(run)
        cursor = cursor or _Cursor.at(last_id, history)
        found = [
            {"event": e.kind, "data": to_text({"key": e.key, "time": e.time, **e.data}), "id": cursor.id}
            for e in history
            if cursor.add(e)
        ]
        if run.status in FINISHED:
            found.append({"event": "finished", "data": to_text(Shown(run).view()), "id": end_of(run)})
        elif run.status != before[0]:
            found.append({"event": "status", "data": to_text({"status": run.status}), "id": cursor.id})
        return run, found

    deadline = time.monotonic() + _LONGEST_SECONDS
    while time.monotonic() < deadline:
        try:
            run, found = await run_in_threadpool(news)
        except ToolweaveError:  # the client reconnects, and is then told with a proper status
            return
        for event in found:
            yield event
        if run.status in FINISHED:
            return
        await asyncio.sleep(_IDLE_SECONDS if run.status == "waiting" else _BUSY_SECONDS)
