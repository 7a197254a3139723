"""Values as stored bytes. Each message and each long text is stored once in a thread, under its hash.

The format is JSON in UTF-8, with lone surrogates passed through. An object with one of these keys is special:

    $t, $r   the hash of a blob that holds text, or a packed value
    $l       the hash of a list, stored as slices of an earlier list and new items
    $m       a message: its type, then its fields that are not at their defaults
    $o       an object of a declared class: the class's name, then its fields
    $c       a tuple, set or frozenset; an unusual dict; a huge integer or NaN; or a Send
    $x       a date, Decimal, bytes or the like, in LangGraph's own format, in base64

A larger blob is a Zstandard frame, whose first bytes cannot begin UTF-8.
"""

import base64
import hashlib
import logging
import math
import threading
from collections import Counter, OrderedDict, defaultdict
from functools import cache
from typing import Any

import orjson
import zstandard

from ..common.errors import UsageError
from ..common.jsontext import dumps
from .objects import Types, class_name, is_record, take_apart

LONG_TEXT = 128
_WORTH_COMPRESSING = 512
_HUGE = 10**1000
_log = logging.getLogger("toolweave")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def json_bytes(encoded: Any) -> bytes:
    try:
        return orjson.dumps(encoded)
    except TypeError:  # a lone surrogate, an integer beyond 64 bits, or very deep nesting
        return to_bytes(dumps(encoded))


class _Compressor(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress


_compressor = _Compressor()


@cache
def leaf_serializer() -> Any:
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    return JsonPlusSerializer(allowed_msgpack_modules=[("pydantic.types", "SecretStr")])


@cache
def _message_defaults(kind: type) -> dict[str, Any] | None:
    if not any(class_name(base) == "langchain_core.messages.base:BaseMessage" for base in kind.__mro__):
        return None
    fields = kind.model_fields.items()  # type: ignore[attr-defined]
    return {name: field.get_default(call_default_factory=True) for name, field in fields}


@cache
def _warn_undeclared(name: str) -> None:
    _log.warning(
        "%s is in the state but not in its annotations, so a resumed run gets it as plain data. "
        "Name the class in the state's schema.",
        name,
    )


def snapshot(value: Any) -> Any:
    """A copy deep enough to notice a later change in place."""
    if type(value) is dict:
        copied = value.copy()
        for key, item in value.items():
            if type(item) is dict or type(item) is list:
                copied[key] = snapshot(item) if item else type(item)()
        return copied
    return [snapshot(item) for item in value] if type(value) is list else value


class Packer:
    """Packs the values of one thread, and collects the blobs that they refer to."""

    def __init__(self, thread: str, types: Types) -> None:
        self.thread, self.types = thread, types
        self._blobs: list[dict[str, Any]] = []
        self._texts: dict[str, str] = {}
        self._messages: dict[int, tuple[Any, dict[str, Any], str]] = {}
        self._older_messages = self._messages

    def take_blobs(self) -> list[dict[str, Any]]:
        """The rows to commit with, or before, whatever was packed."""
        blobs, self._blobs = self._blobs, []
        return blobs

    def forget_unused(self) -> None:
        """From now on, take as stored only what was packed since the last call."""
        self._texts = {}
        self._older_messages, self._messages = self._messages, {}

    def note_stored(self, value: Any, name: str) -> None:
        if isinstance(value, str):
            self._texts[value] = name
        else:
            self._messages[id(value)] = (value, snapshot(value.__dict__), name)

    def store(self, body: bytes, base: str | None = None) -> str:
        fingerprint = hashlib.sha256(base.encode() + body if base else body).digest()
        name = base64.urlsafe_b64encode(fingerprint[:15]).decode()
        if len(body) >= _WORTH_COMPRESSING:
            body = _compressor.compress(body)
        self._blobs.append({"thread": self.thread, "hash": name, "base": base, "body": body})
        return name

    def pack(self, value: Any) -> bytes:
        return json_bytes(self.encode(value))

    def encode(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind is str:
            if len(value) < LONG_TEXT:
                return value
            if value not in self._texts:
                self._texts[value] = self.store(to_bytes(value))
            return {"$t": self._texts[value]}
        if kind is dict:
            encoded = {}
            for key, item in value.items():
                if type(key) is not str or key[:1] == "$":
                    return {"$c": ["dict", [[self.encode(k), self.encode(v)] for k, v in value.items()]]}
                short_text = type(item) is str and len(item) < LONG_TEXT
                encoded[key] = item if short_text else self.encode(item)
            return encoded
        if kind is list:
            return [self.encode(item) for item in value]
        if kind is float:
            return value if math.isfinite(value) else {"$c": ["float", str(value)]}
        if value is None or kind is bool or (kind is int and -_HUGE < value < _HUGE):
            return value
        if (defaults := _message_defaults(kind)) is not None:
            return {"$r": self._message(value, defaults)}
        return self._encode_rare(value, kind)

    def _message(self, message: Any, defaults: dict[str, Any]) -> str:
        known = self._messages.get(id(message)) or self._older_messages.get(id(message))
        if known and known[1] == message.__dict__ and not message.model_extra:
            self._messages[id(message)] = known
            return known[2]
        fields = {name: item for name, item in message.__dict__.items() if item != defaults.get(name)}
        name = self.store(json_bytes({"$m": [message.type, self.encode(fields | message.model_extra)]}))
        self.note_stored(message, name)
        return name

    def _encode_rare(self, value: Any, kind: type) -> Any:
        if is_record(kind):
            if not self.types.admits(kind):
                _warn_undeclared(class_name(kind))
            return {"$o": [class_name(kind), self.encode(take_apart(value))]}
        if kind is int:
            return {"$c": ["int", hex(value)]}
        if kind in (tuple, set, frozenset):
            items = [self.encode(item) for item in value]
            return {"$c": [kind.__name__, items if kind is tuple else sorted(items, key=dumps)]}
        if kind in (Counter, OrderedDict):
            return {"$c": [kind.__name__, self.encode(dict(value))]}
        if kind is defaultdict and value.default_factory in (int, float, list, set, dict):
            return {"$c": ["defaultdict", [value.default_factory.__name__, self.encode(dict(value))]]}
        if class_name(kind) == "langgraph.types:Send":
            return {"$c": ["Send", self.encode([value.node, value.arg, value.timeout])]}
        plain: Any
        for plain in (str, float, int, dict, list):
            if isinstance(value, plain):
                return self.encode(plain(value))
        if isinstance(value, BaseException):
            return self.encode(repr(value))
        try:
            label, data = leaf_serializer().dumps_typed(value)
        except TypeError:
            raise UsageError(
                f"A {kind.__name__} cannot be stored. Keep JSON values, messages, pydantic models or "
                "dataclasses in the state."
            ) from None
        return {"$x": [label, self.encode(base64.b64encode(data).decode())]}
