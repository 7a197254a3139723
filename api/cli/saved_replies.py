"""Reads the calls out of a model's reply that was saved as JSON."""

import json
import sys
from pathlib import Path
from typing import Any

from toolweave.common.errors import UsageError
from toolweave.tools.calls import prepare, read_calls
from toolweave.tools.limits import Limits
from toolweave.tools.toolset import Toolset
from toolweave.tools.values import InvalidArguments

_FORMS = 'Save an OpenAI response, a message, or a list of {"name": ..., "arguments": ...}.'
_WRAPPERS = ("message", "messages", "tool_calls", "function_call", "calls", "output", "content", "data")
_CALL_TYPES = (None, "function", "function_call", "tool_call", "tool_use")


def read_saved_calls(file: str) -> list[Any]:
    try:
        saved = json.loads(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}. Check the name and the folder.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not JSON: {error}. {_FORMS}") from None
    if calls := _calls_in(saved):
        return calls
    raise UsageError(f"{file} holds no tool calls. {_FORMS}")


def invalid_arguments(calls: list[Any], tools: Toolset) -> dict[int, str]:
    """A plan leaves validation to the time when a call is due; without references it can be done now."""
    faults = {}
    for position, raw in enumerate(read_calls(calls)):
        call = prepare(raw, tools, Limits())
        try:
            if call.tool and not call.references:
                call.tool.validate(call.arguments)
        except InvalidArguments as error:
            faults[position] = str(error)
    return faults


def _is_call(value: Any) -> bool:
    if not isinstance(value, dict) or "role" in value or value.get("type") not in _CALL_TYPES:
        return False
    return "function" in value or ("name" in value and not value.keys() & {"tool_calls", "calls"})


def _calls_in(value: Any) -> list[Any]:
    if _is_call(value):
        return [value]
    if isinstance(value, dict):
        choices = value.get("choices")
        inner = choices[:1] if isinstance(choices, list) else map(value.get, _WRAPPERS)
        return next(filter(None, map(_calls_in, inner)), [])
    if not isinstance(value, list):
        return []
    if any(map(_is_call, value)):
        # Only text and reasoning blocks are dropped, so that no call's number shifts.
        return [item for item in value if not isinstance(item, dict) or item.get("type") in _CALL_TYPES]
    return next(
        filter(None, map(_calls_in, reversed(value))), []
    )  # of a conversation, the last turn with calls
