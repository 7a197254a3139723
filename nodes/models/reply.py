"""A model's reply, and the message that stands for it in the conversation."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage

from ...tools.calls import RawCall, read_calls
from ...tools.limits import Limits
from ...tools.toolset import Toolset
from ...tools.values import InvalidArguments, parse_arguments, raw_text, to_json

ORIGIN = "toolweave_origin"
CALL_EXTRAS = "toolweave_call_extras"
CUT_OFF = ("length", "max_tokens", "MAX_TOKENS", "max_output_tokens", "model_context_window_exceeded")
_CALL_BLOCKS = ("tool_use", "function_call", "tool_call", "invalid_tool_call", "tool_call_chunk")


@dataclass(slots=True)
class Reply:
    text: str = ""
    calls: list[RawCall] = field(default_factory=list)
    truncated: bool = False
    ordered: bool = True
    """False where the client library has lost the order in which the calls were emitted."""
    tokens: tuple[int, int] | None = None
    model: str = ""
    origin: str = ""
    """Who made it. Signatures and reasoning go back only there."""
    blocks: list[Any] | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    thought: str = ""
    rejection: str = ""
    """The server's complaint, if it rejected the model's own call."""

    def message(self, key: str, tools: Toolset, limits: Limits, used_ids: set[str]) -> AIMessage:
        """All calls stand in `tool_calls`, in emitted order, each with an id of its own."""
        calls, extras, intact = [], {}, set()
        for raw in self.calls:
            call_id = raw.id if raw.id and raw.id not in used_ids else secrets.token_hex(5)[:9]
            used_ids.add(call_id)
            try:
                arguments = to_json(parse_arguments(raw.arguments, limits))
                intact.add(call_id)
            except InvalidArguments:
                arguments = {}  # servers reject a history that holds broken JSON
            tool = tools.find(raw.name)
            calls.append(
                {
                    "name": tool.name if tool else raw.name,
                    "args": arguments,
                    "id": call_id,
                    "type": "tool_call",
                }
            )
            if raw.extra:
                extras[call_id] = raw.extra
        blocks = [block for block in self.blocks or () if not is_call_block(block) or _id_of(block) in intact]
        usage = self.tokens and {
            "input_tokens": self.tokens[0],
            "output_tokens": self.tokens[1],
            "total_tokens": sum(self.tokens),
        }
        return AIMessage(
            content=blocks or self.text,
            id=key,
            tool_calls=calls,
            additional_kwargs=self.extras | ({CALL_EXTRAS: extras} if extras else {}),
            response_metadata=self.metadata | {ORIGIN: self.origin},
            usage_metadata=usage,
        )

    def read_calls(self, message: AIMessage) -> None:
        """Take the calls from a LangChain message, from the rawest form that it still has."""
        parsed = len(message.tool_calls) + len(message.invalid_tool_calls)
        blocks = [block for block in message.content if is_call_block(block)]
        forms: list[Any] = [
            getattr(message, "tool_call_chunks", None),
            message.additional_kwargs.get("tool_calls"),
        ]
        forms.append([block for block in blocks if "partial_json" not in block])
        # A parsed list that was edited since must win over the raw one.
        raw = next(
            (form for form in forms if form and len(form) >= parsed and not _edited(message, form)), None
        )
        self.calls = read_calls(raw or [*message.tool_calls, *message.invalid_tool_calls])
        self.ordered = bool(raw) or not (message.tool_calls and message.invalid_tool_calls)
        if not self.calls and (legacy := message.additional_kwargs.get("function_call")):
            self.calls = read_calls([legacy])
        stated = message.response_metadata
        reasons = [stated.get(name) for name in ("finish_reason", "stop_reason", "done_reason")]
        reasons.append((stated.get("incomplete_details") or {}).get("reason"))
        self.truncated = any(reason in CUT_OFF for reason in reasons)

    def journalled_calls(self) -> list[list[str]]:
        return [[call.name, as_raw(call.arguments)] for call in self.calls]


def _edited(message: AIMessage, form: list[Any]) -> bool:
    parsed = {call["id"]: call["args"] for call in message.tool_calls}
    if len(parsed) < len(message.tool_calls):
        return False
    for call in read_calls(form):
        try:
            if (
                call.id in parsed
                and parsed[call.id]
                and parse_arguments(call.arguments, Limits()) != parsed[call.id]
            ):
                return True
        except InvalidArguments:
            continue
    return False


def as_raw(arguments: Any) -> str:
    try:
        return arguments if isinstance(arguments, str) else raw_text(arguments)
    except RecursionError:
        return "[" * 10_000  # stands for the arguments, and is refused as they would be


def is_call_block(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in _CALL_BLOCKS


def _id_of(block: Any) -> Any:
    return block.get("call_id") or block.get("id")


@dataclass(frozen=True, slots=True)
class Watch:
    """Hears a reply while it streams."""

    text: Callable[[str], None]
    call: Callable[[RawCall], None]
    """Gets each call, in order, once its arguments are complete."""
    wanted: bool = False
    """Stream even if the model is not set to."""


class BrokenStream(ConnectionError):
    """The reply stopped before its end."""
