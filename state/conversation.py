"""The messages that journal entries stand for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ..common.jsontext import as_text
from .doubts import is_doubtful
from .entries import ENDED, Entry
from .nested import nested_calls, what_was_done
from .requests import Request

UNTRUSTED_SOURCE = "toolweave_untrusted"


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
        additional_kwargs={UNTRUSTED_SOURCE: entry.data["untrusted"]}
        if entry and "untrusted" in entry.data
        else {},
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


def apply_findings(entries: Sequence[Entry], requests: Sequence[Request]) -> None:
    """What people found out about unknown outcomes after their run had ended."""
    latest = {request.key: request for request in requests if request.kind == "unknown"}
    for entry in filter(is_doubtful, entries):
        request = latest.get(entry.key)
        if request and request.status == "settled":
            status, data = request.decision.get("outcome") or (
                "done",
                {"text": as_text(request.decision["result"])},
            )
            entry.end(status, **data)
        elif request and request.status == "retried" and request.data["attempt"] == entry.data["attempts"]:
            entry.end("cancelled", text="This call did not take effect.")


def unmerged(entries: Sequence[Entry], checkpoint_id: str, *, closed: bool) -> list[tuple[str, Any]]:
    """What the groups have done since a checkpoint, as updates to its state."""
    by_key = {entry.key: entry for entry in entries}
    children: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        children[entry.parent].append(entry)
    for call in entries if closed else ():
        cut_short = call.kind == "call" and (call.ended is None or call.status == "cancelled")
        if cut_short and (nested := nested_calls(call, children.__getitem__)):
            call.data["text"] = f"The run ended before this call had finished.{what_was_done(nested)}"
    updates: list[tuple[str, Any]] = []
    for visit in entries:
        # Checkpoint ids rise with time, and a subgraph's checkpoints are later than its parent's.
        if visit.data.get("type") != "group" or visit.scope:
            continue
        if visit.status != "done" or visit.data["checkpoint"] >= checkpoint_id:
            for turn in sorted(children[visit.key], key=lambda entry: entry.position):
                updates.append(("messages", messages_of_turn(turn, by_key, closed=closed)))
                updates += updates_of(calls_in_order(turn, by_key))
    return updates
