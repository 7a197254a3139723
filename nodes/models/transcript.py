"""The conversation as a model is to see it. Each part is converted for the wire once."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from ...common.jsontext import digest, dumps
from ...tools.toolset import Toolset
from .reply import CALL_EXTRAS, ORIGIN

CHARACTERS_PER_TOKEN = 3  # fewer than prose has, since JSON and ids have fewer
MISTRAL = re.compile(r"(mi|mini|magi|code|dev)stral|mixtral|pixtral", re.I)
_MEDIA_TOKENS = 1500
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")


def estimate_tokens(text: str) -> int:
    return len(text if text.isascii() else text.encode(errors="replace")) // CHARACTERS_PER_TOKEN + 4


class Exchange:
    """A message, or a reply with the answers to its calls. It is sent whole or not at all."""

    __slots__ = ("_tokens", "converted", "messages")

    def __init__(self, messages: list[BaseMessage]) -> None:
        self.messages = messages
        self.converted: dict[object, Any] = {}
        self._tokens = 0

    @property
    def tokens(self) -> int:
        if not self._tokens:
            for message in self.messages:
                blocks = (
                    [b for b in message.content if isinstance(b, dict)]
                    if isinstance(message.content, list)
                    else []
                )
                calls = getattr(message, "tool_calls", None)
                reasoning = message.additional_kwargs.get("reasoning_content") or ""
                thinking = "".join(block.get("thinking", "") for block in blocks)
                self._tokens += estimate_tokens(
                    f"{message.text}{dumps(calls) if calls else ''}{reasoning}{thinking}"
                )
                self._tokens += _MEDIA_TOKENS * sum("image" in block.get("type", "") for block in blocks)
        return self._tokens

    def for_provider(self, origin: str, tools: Toolset) -> list[BaseMessage]:
        """With names and ids that the provider accepts, and without what only another one can read."""
        reply = self.messages[0]
        if not isinstance(reply, AIMessage):
            return self.messages
        made_by = reply.response_metadata.get(ORIGIN)
        rule = _MISTRAL_ID if MISTRAL.search(origin) else _PORTABLE_ID
        calls, answers = [], []
        for call, answer in zip(reply.tool_calls, self.messages[1:], strict=True):
            call_id, name = call["id"] or "", tools.wire_name(call["name"])
            # An id that also stands in the provider's own blocks must stay as it is there.
            kept = made_by == origin and (len(call_id) <= 40 or isinstance(reply.content, list))
            if not (kept or rule.fullmatch(call_id)):
                call_id = digest(reply.id, call_id)[:9]
            same = call_id == call["id"] and name == call["name"]
            calls.append(call if same else {**call, "id": call_id, "name": name})
            answers.append(
                answer if same else answer.model_copy(update={"tool_call_id": call_id, "name": name})
            )
        changes: dict[str, Any] = {} if calls == reply.tool_calls else {"tool_calls": calls}
        if made_by not in (None, origin):
            changes |= {"content": reply.text, "additional_kwargs": {}, "response_metadata": {}}
        elif changes and (extras := reply.additional_kwargs.get(CALL_EXTRAS)):
            ids = {old["id"]: new["id"] for old, new in zip(reply.tool_calls, calls, strict=True)}
            moved = {ids[old]: extra for old, extra in extras.items() if old in ids}
            changes["additional_kwargs"] = reply.additional_kwargs | {CALL_EXTRAS: moved}
        return [reply.model_copy(update=changes) if changes else reply, *answers]


def exchanges_of(messages: Sequence[BaseMessage]) -> list[Exchange]:
    """Every call gets one answer, and an answer to no call is left out: providers reject both."""
    exchanges = []
    for place, message in enumerate(messages):
        if isinstance(message, AIMessage) and (message.tool_calls or message.invalid_tool_calls):
            exchanges.append(Exchange(_with_answers(message, messages, place + 1)))
        elif not isinstance(message, ToolMessage):
            exchanges.append(Exchange([message]))
    return exchanges


def _with_answers(reply: AIMessage, messages: Sequence[BaseMessage], start: int) -> list[BaseMessage]:
    answers: dict[str | None, BaseMessage] = {}
    while start < len(messages) and isinstance(answer := messages[start], ToolMessage):
        answers[answer.tool_call_id] = answer
        start += 1
    if reply.invalid_tool_calls:
        broken: list[Any] = [
            {"name": c["name"] or "_", "args": {}, "id": c["id"]} for c in reply.invalid_tool_calls
        ]
        reply = reply.model_copy(
            update={"tool_calls": [*reply.tool_calls, *broken], "invalid_tool_calls": []}
        )
    missing = "No result was recorded for this call."
    return [
        reply,
        *(
            answers.get(c["id"]) or ToolMessage(missing, tool_call_id=c["id"] or "", status="error")
            for c in reply.tool_calls
        ),
    ]


def within(exchanges: list[Exchange], tokens: int, *, first_turn: bool) -> list[Exchange]:
    """Leave out the oldest exchanges, but never system text, the latest request or the last exchange."""
    excess = sum(exchange.tokens for exchange in exchanges) - tokens
    if excess <= 0:
        return exchanges
    # Cutting in large steps keeps the start of the prompt stable, so providers' caches keep hitting.
    step = max(tokens // 4, 1)
    excess = -(-excess // step) * step
    # After the first turn, a user message at the very end is our own word about a faulty reply.
    asked = exchanges if first_turn else exchanges[:-1]
    request = max(
        (place for place, e in enumerate(asked) if isinstance(e.messages[0], HumanMessage)), default=-1
    )
    kept: list[Exchange] = []
    opened = False
    for place, exchange in enumerate(exchanges):
        first = exchange.messages[0]
        needed = place in (request, len(exchanges) - 1) or isinstance(first, SystemMessage)
        if needed or (excess <= 0 and (opened or request < 0 or isinstance(first, HumanMessage))):
            kept.append(exchange)
            opened = opened or isinstance(first, HumanMessage)
        else:
            excess -= exchange.tokens
    return kept


def ids_in(exchanges: Iterable[Exchange]) -> set[str]:
    return {call["id"] for exchange in exchanges for call in getattr(exchange.messages[0], "tool_calls", ())}
