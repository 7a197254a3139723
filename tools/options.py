"""The options of a tool."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypedDict

from ..common.errors import DeclarationError
from .keys import KeySpec


class ToolOptions(TypedDict, total=False):
    """What `tool(...)` and `Tool.from_schema(...)` accept. `docs/tools.md` explains each."""

    name: str
    description: str
    readonly: bool
    reads: KeySpec
    writes: KeySpec
    after: Any
    idempotent: bool
    repeatable: bool
    reconcile: Callable[..., Any]
    check: Callable[..., Any]
    approval: bool | Callable[..., Any]
    approvers: str | Collection[str]
    expires: float | timedelta
    timeout: float | None
    retries: int
    rate_limit: str
    concurrency: int
    scopes: str | Collection[str]
    permit: Callable[..., Any]
    when: Callable[..., Any]
    untrusted: bool
    uses: Iterable[Any]


def several(value: Any) -> tuple[Any, ...]:
    """An option that takes one thing or many."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)


def seconds(span: float | timedelta | None) -> float | None:
    return span.total_seconds() if isinstance(span, timedelta) else span


_PERIODS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_PERIODS |= {"d": 86400, "day": 86400}
_RATE = re.compile(r"(\d+) *(?:/|per) *(\d+\.?\d*)? *([a-z]+?)s?( *(?:/|per) *user)?")


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `count` starts in any `period` seconds."""

    count: int
    period: float
    per_user: bool
    text: str

    @classmethod
    def parse(cls, text: str) -> "Rate":
        found = _RATE.fullmatch(str(text).strip().lower())
        if not found or found[3] not in _PERIODS or not int(found[1]):
            raise DeclarationError(
                f"rate_limit={text!r} is not a rate. Write it as '60/minute', '5/10 seconds' or "
                "'100/day per user'."
            )
        return cls(int(found[1]), float(found[2] or 1) * _PERIODS[found[3]], bool(found[4]), text)
