"""Replies that are of no use, and conversations that go in circles."""

from collections.abc import Sequence

from ..common.jsontext import digest
from ..state.entries import Entry
from .models.prompt import Prompt
from .models.protocols import Protocol, calls_in_text
from .models.reply import Reply

EMPTY = "Your reply was empty. Answer, or call a tool."
CALL_AS_TEXT = "You wrote a call as text, so nothing ran. Make it a real tool call."
CHOICE_IGNORED = "Your reply was not used."
REJECTED = "The server rejected your tool call, so nothing ran:"
LOOP_WARNING = (
    "\n[Warning: you are repeating the same calls and getting the same results. "
    "Do something else, or answer. One more repeat ends the run.]"
)


def fault_in(reply: Reply, prompt: Prompt, protocol: Protocol) -> str | None:
    """What to tell the model, if its reply cannot be used."""
    tools, choice = prompt.offer.tools, prompt.choice
    if reply.rejection:
        return f"{REJECTED} {reply.rejection[:500]}"
    if not reply.calls:
        if not reply.text.strip():
            return EMPTY
        if protocol.name in ("native", "functions") and tools:
            prose, written = calls_in_text(reply.text, tools)
            if "<tool_call>" in reply.text or (written and not prose and tools.find(written[0].name)):
                return CALL_AS_TEXT
    if choice == "none" and reply.calls:
        return f"{CHOICE_IGNORED} You must answer without calling a tool."
    if choice == "required" and not reply.calls:
        return f"{CHOICE_IGNORED} You must call a tool."
    if choice not in ("auto", "none", "required") and not any(
        tools.find(c.name) is tools.find(choice) for c in reply.calls
    ):
        return f"{CHOICE_IGNORED} You must call {choice}."
    return None


def explain(fault: str, prompt: Prompt) -> str:
    """Why the run fails when the model, told once, does it again."""
    if fault == EMPTY:
        return "The model twice gave an empty reply, with no text and no calls. Resume the run to ask again."
    if fault == CALL_AS_TEXT:
        return (
            "The model twice wrote a tool call as text, which is never run. "
            "If it has no native tool calling, use protocol='json'."
        )
    if fault.startswith(CHOICE_IGNORED):
        return (
            f"The model or its server twice ignored tool_choice={prompt.choice!r}. Use one that honours it."
        )
    return f"The model twice gave no valid final answer. It was told: {fault}"


class Repeats:
    """Polling is no loop as long as its result changes."""

    def __init__(self) -> None:
        self._rounds: list[list[tuple[str, str, str]]] = []

    def note(self, turn: Entry, calls: Sequence[Entry]) -> int:
        """How many times running this round has now occurred, alone or alternating with one other."""
        sent = turn.data["message"].tool_calls
        this = sorted(
            (c.name, c.data["text"], digest(made["args"])) for c, made in zip(calls, sent, strict=True)
        )
        rounds = self._rounds = [*self._rounds[-4:], this]
        if rounds[-3:] == [this] * 3 or (rounds[::2] == [this] * 3 and rounds[1] == rounds[3]):
            return 3
        return 2 if rounds[-2:-1] == [this] or (len(rounds) >= 4 and rounds[-4:-2] == rounds[-2:]) else 1
