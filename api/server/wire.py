"""Stored values as JSON that every client can read."""

import json
from typing import Any

from starlette.responses import JSONResponse

from toolweave.state.redaction import Redactor

_plain = Redactor()


def to_text(value: Any) -> str:
    """In ASCII, because UTF-8 cannot hold a lone surrogate."""
    return json.dumps(_plain(value), separators=(",", ":"))


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return to_text(content).encode()
