"""JSON that holds any Unicode text, NaN and integers of any size."""

import hashlib
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_encode_sorted = json.JSONEncoder(separators=(",", ":"), sort_keys=True, default=str).encode


def dumps(value: Any) -> str:
    try:
        return _encode(value)
    except ValueError:
        # Python refuses to print an int of over 4,300 digits; Decimal does not.
        if isinstance(value, dict):
            return "{" + ",".join(f"{_encode(key)}:{dumps(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(dumps, value)) + "]"
        return str(Decimal(value))


def loads(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return json.loads(text, parse_int=lambda digits: int(Decimal(digits)))


def as_text(value: Any) -> str:
    """Text as it is, and any other JSON value as JSON."""
    return value if isinstance(value, str) else dumps(value)


def short(value: Any, most: int = 80) -> str:
    """A JSON value for use in a message."""
    text = dumps(value)
    return text if len(text) <= most else text[: most - 1] + "…"


def digest(*values: Any) -> str:
    """A short name for JSON values that does not depend on the order of keys."""
    try:
        text = _encode_sorted(values)
    except ValueError:
        text = ascii(dumps(list(values)))
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every scalar in a JSON value, with the name of the field that holds it."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, key)
    else:
        yield key, value


_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that a SQL column and a terminal can both hold."""
    return _UNPRINTABLE.sub("\ufffd", text)
