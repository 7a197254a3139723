"""A model's reply, and the message that stands for it in the conversation."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage

from ...common.jsontext import dumps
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
        calls: list[Any] = []
        extras = {}
        for raw in self.calls:
            call_id = raw.id if raw.id and raw.id not in used_ids else secrets.token_hex(5)[:9]
            used_ids.add(call_id)
            try:
                arguments = to_json(parse_arguments(raw.arguments, limits))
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
        blocks = _restated(self.blocks or [], calls, tools)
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
        self.truncated = any(reason in CUT_OFF for reason in finish_reasons(message))

    def reopen_last_call(self) -> None:
        """In a reply that was cut off, the last call is whole only if its raw text shows it.

        Arguments that are empty may not have begun, and parsed ones may have been completed.
        """
        if self.truncated and self.calls:
            last = self.calls[-1]
            if not (isinstance(last.arguments, str) and last.arguments.strip()):
                self.calls[-1] = replace(last, arguments=as_raw(last.arguments or {})[:-1] or "{")

    def journalled_calls(self) -> list[list[str]]:
        return [[call.name, as_raw(call.arguments)] for call in self.calls]


def finish_reasons(message: AIMessage) -> list[str]:
    """Why the reply ended, under each name that providers have for that."""
    stated = message.response_metadata
    reasons = [stated.get(name) for name in ("finish_reason", "stop_reason", "done_reason", "status")]
    reasons += [(stated.get("incomplete_details") or {}).get("reason"), stated.get("done") and "done"]
    return [reason for reason in reasons if reason]


def _restated(blocks: list[Any], calls: list[Any], tools: Toolset) -> list[Any]:
    """The provider's own blocks for the calls, made to agree with them.

    They keep their places, since reasoning is accepted back only together with what followed it.
    """
    if sum(map(is_call_block, blocks)) != len(calls):
        return [block for block in blocks if not is_call_block(block)]
    remaining = iter(calls)

    def restate(block: dict[str, Any], call: Any) -> dict[str, Any]:
        block = {k: v for k, v in block.items() if k not in ("partial_json", "error")}
        block["name"] = tools.wire_name(call["name"])
        if block["type"] == "function_call":
            return block | {"call_id": call["id"], "arguments": dumps(call["args"])}
        if block["type"] == "tool_use":
            return block | {"id": call["id"], "input": call["args"]}
        return block | {"type": "tool_call", "id": call["id"], "args": call["args"]}

    return [restate(block, next(remaining)) if is_call_block(block) else block for block in blocks]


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

    def __init__(self, message: str, body: Any = None) -> None:
        super().__init__(message)
        self.body = body
        self.code = body.get("code") if isinstance(body, dict) else None
        """Servers that have already answered 200 put the real status here."""
