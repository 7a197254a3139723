"""Stored values as JSON that every client can read."""

import json
import math
from decimal import Decimal
from typing import Any

from starlette.responses import JSONResponse

from toolweave.tools.values import to_json

# Python's own JSON parser refuses longer integers.
_LARGEST_NUMBER = 10**4000


def plain(value: Any) -> Any:
    """A JSON value in which NaN, the infinities and enormous integers have become text."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, int):
        return value if abs(value) < _LARGEST_NUMBER else str(Decimal(value))
    return value if value is None or isinstance(value, str) else plain(to_json(value))


def to_text(value: Any) -> str:
    """In ASCII, because UTF-8 cannot hold a lone surrogate."""
    return json.dumps(plain(value), separators=(",", ":"))


def restore(edited: Any, shown: Any, stored: Any) -> Any:
    """Put the stored values back wherever a person left the masked or converted ones as they were shown."""
    if isinstance(edited, dict) and isinstance(shown, dict):
        return {
            key: restore(item, shown[key], stored[key]) if key in shown else item
            for key, item in edited.items()
        }
    if isinstance(edited, list) and isinstance(shown, list) and len(edited) == len(shown):
        return [restore(*items) for items in zip(edited, shown, stored, strict=True)]
    return stored if edited == shown and isinstance(edited, bool) == isinstance(shown, bool) else edited


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return to_text(content).encode()
