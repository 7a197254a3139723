"""Stored values as JSON that every client can read."""

import json
from typing import Any

from starlette.responses import JSONResponse

from toolweave.state.redaction import Redactor

_plain = Redactor()


def to_text(value: Any) -> str:
    """In ASCII, because UTF-8 cannot hold a lone surrogate."""
    return json.dumps(_plain(value), separators=(",", ":"))


def restore(edited: Any, shown: Any, stored: Any) -> Any:
    """Put the stored values back wherever a person left the masked or converted ones as they were shown."""
    if isinstance(edited, dict) and isinstance(shown, dict):
        return {
            key: restore(item, shown[key], stored[key]) if key in shown and key in stored else item
            for key, item in edited.items()
        }
    if isinstance(edited, list) and isinstance(shown, list) and len(edited) == len(shown):
        return [restore(*items) for items in zip(edited, shown, stored, strict=True)]
    return stored if edited == shown and isinstance(edited, bool) == isinstance(shown, bool) else edited


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return to_text(content).encode()
