"""A call as a model emitted it, and what can be known of it before anything runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..common.errors import UsageError, did_you_mean, listing
from .keys import WRITES_ANYTHING, Footprint
from .limits import Limits
from .parameters import Arguments
from .references import Reference, find_references, without_references
from .tool import Tool
from .toolset import Toolset
from .values import InvalidArguments, parse_arguments, to_json


@dataclass(frozen=True, slots=True)
class RawCall:
    name: str
    arguments: Any
    """The provider's raw text, where there is one."""
    id: str = ""
    extra: Any = None
    """Data that the provider wants back with this call."""


def read_calls(calls: Iterable[Any]) -> list[RawCall]:
    """Calls in OpenAI's, LangChain's or our own form."""
    return unwrap(call if isinstance(call, RawCall) else _read_call(call) for call in calls)


def _read_call(call: Any) -> RawCall:
    call = call.model_dump() if hasattr(call, "model_dump") else call
    body = call.get("function") or call if isinstance(call, Mapping) else None
    if not isinstance(body, Mapping):
        raise UsageError(f'A call must look like {{"name": ..., "arguments": ...}}, not {call!r:.80}.')
    arguments = next((body[key] for key in ("arguments", "args", "input", "parameters") if key in body), None)
    call_id = call.get("call_id") or call.get("id") or ""
    return RawCall(str(body.get("name") or ""), arguments, str(call_id), call.get("extra_content"))


def unwrap(calls: Iterable[RawCall]) -> list[RawCall]:
    """Replace the wrapper that OpenAI's models sometimes leak by the calls inside it."""
    flat: list[RawCall] = []
    for call in calls:
        inner = _wrapped_calls(call) if call.name == "multi_tool_use.parallel" else None
        flat += inner or [call]
    return flat


def _wrapped_calls(call: RawCall) -> list[RawCall] | None:
    try:
        uses = parse_arguments(call.arguments, Limits())["tool_uses"]
        return [RawCall(str(use["recipient_name"]), use.get("parameters")) for use in uses]
    except (InvalidArguments, KeyError, TypeError):
        return None


@dataclass(slots=True)
class Call:
    """A call, read against the tools on offer."""

    name: str
    tool: Tool | None
    arguments: dict[str, Any] = field(default_factory=dict)
    references: list[Reference] = field(default_factory=list)
    literal: dict[str, Any] = field(default_factory=dict)
    """The arguments, with None in place of references."""
    valid: Arguments | None = None
    refusal: str | None = None
    """Why it cannot run, whatever the other calls return."""
    footprint: Footprint = WRITES_ANYTHING

    @property
    def writes(self) -> bool:
        """A call to an unknown tool counts as a write: what it was meant to do is unknown too."""
        return self.tool is None or not self.tool.readonly

    def try_validation(self) -> bool:
        """Validate now, if no reference is open. A failure is reported later, when the call is due."""
        if self.valid is None and self.tool and not self.references and not self.refusal:
            try:
                self.valid = self.tool.validate(self.arguments)
            except InvalidArguments:
                return False
        return self.refusal is None


def secrets_in(raw: RawCall, tools: Toolset, limits: Limits) -> list[Any]:
    """What must be masked in a call, also in one that misspells its tool or breaks its JSON."""
    tool = tools.find(raw.name)
    meant = [each for each in ([tool] if tool else tools) if each.parameters.has_secrets]
    try:
        arguments = without_references(parse_arguments(raw.arguments, limits), tools) if meant else {}
    except InvalidArguments:
        return [raw.arguments]
    return [secret for each in meant for secret in each.parameters.shape.secrets(to_json(arguments))]


def prepare(raw: RawCall, tools: Toolset, limits: Limits, *, literal: bool = False) -> Call:
    """Read a call. With `literal`, braces in its arguments are text."""
    tool = tools.find(raw.name)
    call = Call(tool.name if tool else raw.name, tool)
    try:
        call.arguments = call.literal = parse_arguments(raw.arguments, limits)
    except InvalidArguments as error:
        call.refusal = str(error)
    if tool is None:
        names = [tools.wire_name(name) for name in tools.by_name]
        call.refusal = (
            f"There is no tool {raw.name[:100]!r} here.{did_you_mean(raw.name, names)} "
            f"The tools are: {listing(names, 128)}."
        )
        return call
    if not literal:
        call.references = find_references(call.arguments, tools)
    if call.references:
        call.literal = without_references(call.arguments, tools)
    if not tool.fixed_footprint:
        call.try_validation()
    call.footprint = tool.footprint(call.valid, call.literal)
    return call
