"""The messages that journal entries stand for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from .entries import ENDED, Entry
from .tenure import is_doubtful


def call_key(turn_key: str, position: int) -> str:
    return f"{turn_key}.{position}"


def _text_for_model(entry: Entry | None) -> str:
    if entry and is_doubtful(entry):
        return "The outcome of this call is unknown: it may have taken effect. Do not call it again."
    if entry is None or "text" not in entry.data:
        return "This call did not run, because the run ended first."
    return str(entry.data.get("told", entry.data["text"]))


def answer(call: Mapping[str, Any], key: str, entry: Entry | None) -> ToolMessage:
    return ToolMessage(
        content=_text_for_model(entry),
        id=key,
        name=call["name"],
        tool_call_id=call["id"],
        status="success" if entry and entry.status == "done" else "error",
        artifact=entry.data.get("artifact") if entry else None,
    )


def messages_of_turn(turn: Entry, entries: Mapping[str, Entry], *, closed: bool = True) -> list[BaseMessage]:
    """The reply and its answers. Unless `closed`, calls that have not ended get none."""
    if turn.status != "done" or "nudge" in turn.data:
        return []
    reply: AIMessage = turn.data["message"]
    messages: list[BaseMessage] = [reply]
    for position, call in enumerate(reply.tool_calls):
        key = call_key(turn.key, position)
        entry = entries.get(key)
        if closed or (entry and entry.status in ENDED):
            messages.append(answer(call, key, entry))
    return messages


def updates_of(calls: Iterable[Entry]) -> Iterator[tuple[str, Any]]:
    """The state updates of the calls that succeeded."""
    for call in calls:
        if call.status == "done":
            yield from ((key, value) for key, value in call.data.get("updates", ()))


def calls_in_order(turn: Entry, entries: Mapping[str, Entry]) -> list[Entry]:
    """The turn's recorded calls, in the plan's order."""
    order = turn.data.get("order") or range(len(turn.data.get("calls", ())))
    return [entry for position in order if (entry := entries.get(call_key(turn.key, position)))]


def unmerged(entries: Sequence[Entry], checkpoint_id: str, *, closed: bool) -> list[tuple[str, Any]]:
    """What the groups that started from a checkpoint have done so far, as updates to its state."""
    by_key = {entry.key: entry for entry in entries}
    updates: list[tuple[str, Any]] = []
    for visit in entries:
        if visit.data.get("type") == "group" and visit.data.get("checkpoint") == checkpoint_id:
            turns = (entry for entry in entries if entry.parent == visit.key and entry.kind == "turn")
            for turn in sorted(turns, key=lambda entry: entry.position):
                updates.append(("messages", messages_of_turn(turn, by_key, closed=closed)))
                updates += updates_of(calls_in_order(turn, by_key))
    return updates
