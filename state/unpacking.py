"""Stored bytes as values. `packing` describes the format."""

import base64
import json
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import zstandard
from sqlalchemy import Connection, bindparam, select

from ..common.errors import StorageError
from .objects import Types, put_together
from .packing import leaf_serializer
from .tables import blobs

# Quotes inside JSON strings are escaped, so no stored text can look like a reference.
_REFERENCE = re.compile(rb'\{"\$([trl])":"([\w-]{20})"\}')
_PER_QUERY = 5000
_OF_THREAD = blobs.c.thread == bindparam("thread")
_WANTED = blobs.c.hash.in_(bindparam("hashes", expanding=True))
_SOME = select(blobs.c.hash, blobs.c.base, blobs.c.body).where(_OF_THREAD, _WANTED)
_tip = _SOME.cte(recursive=True)
_CHAINS = select(_tip.union(select(*_SOME.selected_columns).where(_OF_THREAD, blobs.c.hash == _tip.c.base)))


@cache
def _message_classes() -> dict[str, Any]:
    from langchain_core import messages

    kinds = (
        getattr(messages, name) for name in messages.__all__ if name.endswith(("Message", "MessageChunk"))
    )
    typed = (kind for kind in kinds if isinstance(kind, type) and hasattr(kind, "model_fields"))
    return {kind.model_fields["type"].default: kind for kind in typed}


def _inflated(body: bytes) -> bytes:
    return zstandard.decompress(body) if body.startswith(zstandard.FRAME_HEADER) else body


def _parse(body: bytes) -> Any:
    return json.loads(body.decode("utf-8", "surrogatepass"))


class Unpacker:
    """Reads the values of one thread. Without `types`, messages and objects come back as plain dicts."""

    def __init__(
        self, thread: str, types: Types | None = None, seen: Callable[[Any, str], None] | None = None
    ) -> None:
        self.thread, self._types, self._seen = thread, types, seen
        self.blobs: dict[str, tuple[str | None, bytes]] = {}
        self._texts: dict[str, str] = {}
        self._scanned: set[str] = set()

    def fetch(self, connection: Connection, bodies: Iterable[bytes | None]) -> None:
        """Load every blob that these packed values lead to."""
        pending = [body for body in bodies if body]
        while references := {found for body in pending for found in _REFERENCE.findall(body)}:
            named = [(kind, name.decode()) for kind, name in references]
            self._load(connection, _CHAINS, [name for kind, name in named if kind == b"l"])
            self._load(connection, _SOME, [name for kind, name in named if kind != b"l"])
            pending = []
            for kind, name in named:
                link = None if kind == b"t" else name
                while link and link not in self._scanned:
                    self._scanned.add(link)
                    link, body = self._blob(link)
                    pending.append(body)

    def _load(self, connection: Connection, query: Any, names: list[str]) -> None:
        names = [name for name in names if name not in self.blobs]
        for start in range(0, len(names), _PER_QUERY):
            rows = connection.execute(
                query, {"thread": self.thread, "hashes": names[start : start + _PER_QUERY]}
            )
            self.blobs.update((name, (base, _inflated(body))) for name, base, body in rows)

    def _blob(self, name: str) -> tuple[str | None, bytes]:
        if name not in self.blobs:
            raise StorageError(
                f"Part of thread {self.thread!r} is missing. Was the thread deleted meanwhile?"
            )
        return self.blobs[name]

    def items(self, name: str) -> list[Any]:
        """The still encoded items of a stored list."""
        changes: list[bytes] = []
        link: str | None = name
        while link:
            link, body = self._blob(link)
            changes.append(body)
        items: list[Any] = []
        for body in reversed(changes):
            parts = _parse(body)
            before, items = items, []
            if parts[0] == [0, len(before)] and all(len(part) == 1 for part in parts[1:]):
                items, parts = before, parts[1:]  # an append, which needs no copy
            for part in parts:
                items += part if len(part) == 1 else before[part[0] : part[1]]
        return items

    def unpack(self, body: bytes) -> Any:
        return self.decode(_parse(body)) if b'{"$' in body else _parse(body)

    def encoded(self, body: bytes) -> Any:
        return _parse(body)

    def decode(self, value: Any) -> Any:
        if type(value) is list:
            return [self.decode(item) for item in value]
        if type(value) is not dict:
            return value
        if len(value) == 1:
            ((tag, content),) = value.items()
            if tag[:1] == "$":
                return self._special(tag, content)
        return {key: self.decode(item) for key, item in value.items()}

    def _special(self, tag: str, content: Any) -> Any:
        if tag == "$t":
            if content not in self._texts:
                self._texts[content] = self._blob(content)[1].decode("utf-8", "surrogatepass")
                if self._seen:
                    self._seen(self._texts[content], content)
            return self._texts[content]
        if tag == "$r":
            value = self.unpack(self._blob(content)[1])
            if self._seen and hasattr(value, "additional_kwargs"):
                self._seen(value, content)
            return value
        if tag == "$l":
            return self.decode(self.items(content))
        label, inner = content[0], self.decode(content[1])
        if tag == "$m":
            kind = _message_classes().get(label) if self._types else None
            return _message(kind, inner) if kind else {"type": label, "content": "", **inner}
        if tag == "$o":
            kind = self._types and self._types.find(label)
            return put_together(kind, inner) if kind else inner
        if tag == "$x" and label in ("msgpack", "bytes", "bytearray"):
            return leaf_serializer().loads_typed((label, base64.b64decode(inner)))
        return self._builtin(label, inner)

    def _builtin(self, label: str, inner: Any) -> Any:
        if label == "int":
            return int(inner, 16)
        if label == "defaultdict":
            return defaultdict(_BUILTINS[inner[0]], inner[1])
        if label == "Send":
            from langgraph.types import Send

            return Send(inner[0], inner[1], timeout=inner[2])
        if label not in _BUILTINS:
            raise StorageError(f"Thread {self.thread!r} holds a value of the unknown kind {label!r}.")
        try:
            return _BUILTINS[label](inner)
        except TypeError:  # members that came back as plain dicts cannot be hashed
            return inner


_BUILTINS: dict[str, Any] = {
    kind.__name__: kind for kind in (dict, tuple, set, frozenset, float, int, list, Counter, OrderedDict)
}


@cache
def _blank(kind: Any) -> dict[str, Any]:
    return {name: field.get_default(call_default_factory=True) for name, field in kind.model_fields.items()}


def _message(kind: Any, fields: dict[str, Any]) -> Any:
    # Validators would parse tool calls again, and complete cut-off ones. The defaults are passed in
    # because pydantic inspects each default factory's signature on every construction.
    blank = {
        name: type(value)() if isinstance(value, dict | list) else value
        for name, value in _blank(kind).items()
    }
    return kind.model_construct(set(fields), **(blank | fields))
