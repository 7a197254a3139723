"""Turns stored values into plain JSON without secrets: the only form in which views get them."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from typing import Any

from sqlalchemy import BindParameter, Connection, bindparam, select

from ..common.jsontext import leaves
from ..common.masking import Masker
from .tables import journal, requests
from .unpacking import Unpacker

_HUGE = 10**1000
_THREADS: BindParameter[Any] = bindparam("threads", expanding=True)
_CALLS = select(journal.c.thread, journal.c.data).where(
    journal.c.thread.in_(_THREADS), journal.c.kind == "call"
)
_DECISIONS = select(requests.c.thread, requests.c.data, requests.c.decision).where(
    requests.c.thread.in_(_THREADS), requests.c.decision.is_not(None)
)


class Redactor:
    def __init__(self, secrets: Iterable[Any] = ()) -> None:
        self._mask = Masker(secrets)

    def __call__(self, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self._mask(str(key)): self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        if isinstance(value, int) and abs(value) > _HUGE:
            return str(Decimal(value))
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        if isinstance(value, str | int | float):
            return self._mask(value)
        from pydantic_core import to_jsonable_python

        return self(to_jsonable_python(value, fallback=str, bytes_mode="base64"))


def redactors(connection: Connection, threads: Collection[str]) -> dict[str, Redactor]:
    """One for each thread, because a secret that one run passes may be said in another."""
    secrets: dict[str, list[Any]] = defaultdict(list)
    unpackers = {thread: Unpacker(thread) for thread in threads}

    def unpack(thread: str, body: bytes) -> Any:
        unpackers[thread].fetch(connection, [body])
        return unpackers[thread].unpack(body)

    for thread, data in connection.execute(_CALLS, {"threads": list(threads)}).all():
        if b'"secrets":' in data:
            secrets[thread] += unpack(thread, data).get("secrets", ())
    for thread, data, decision in connection.execute(_DECISIONS, {"threads": list(threads)}).all():
        if b'"arguments":' in decision:
            secrets[thread] += _edited_secrets(unpack(thread, data), unpack(thread, decision))
    return {thread: Redactor(secrets[thread]) for thread in threads}


def _edited_secrets(asked: dict[str, Any], decision: dict[str, Any]) -> Iterator[Any]:
    """A value put in place of a secret is one too, though the journal learns so only on resuming."""
    known = {str(secret) for secret in asked.get("secrets", ())}
    fields = {name for name, value in leaves(asked.get("arguments")) if known and str(value) in known}
    return (value for name, value in leaves(decision.get("arguments")) if name in fields)
