"""Keys name what a call touches. Two calls conflict when one writes and their keys overlap."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

Key = tuple[str, ...]
"""A key's segments. The empty key is the parent of all others."""
EVERYTHING: Key = ()
KeySpec = str | Iterable[str] | Callable[..., str | Iterable[str] | None]

_FIELD = re.compile(r"\{([^{}]*)\}")
_LAST_SEGMENT = re.compile(r"[^:/\\]*\Z")


@lru_cache(maxsize=4096)
def parse_key(text: str) -> Key:
    segments: list[str] = []
    for part in unicodedata.normalize("NFC", text).casefold().replace("\\", "/").split(":"):
        floor = len(segments)
        for segment in part.split("/"):
            if segment == "..":
                if len(segments) == floor:
                    return tuple(segments)  # it leaves its folder, so it may be any path
                segments.pop()
            elif segment.strip() not in ("", "."):
                segments.append(segment.strip())
    return tuple(segments)


def overlap(one: Key, other: Key) -> bool:
    return one[: len(other)] == other[: len(one)]


class Template:
    """A key such as `order:{order_id}` or `account:{transfer.source}`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._parts = _FIELD.split(text)
        self.parameters = [field.partition(".")[0] for field in self._parts[1::2]]

    def fill(self, values: Mapping[str, Any]) -> list[str]:
        """One key, or one for each item of a list. A value not known cuts the key back."""
        keys = [self._parts[0]]
        for field, tail in zip(self._parts[1::2], self._parts[2::2], strict=True):
            items = _pick(values, field.split("."))
            if not items or any(item is None or isinstance(item, dict | list) for item in items):
                return [_LAST_SEGMENT.sub("", key).rstrip(":/") for key in keys]
            keys = [f"{key}{_spell(item)}{tail}" for key in keys for item in items]
        return keys


def _pick(value: Any, path: list[str]) -> list[Any]:
    if isinstance(value, list):
        return [found for item in value for found in _pick(item, path)]
    if not path:
        return [value]
    return _pick(value.get(path[0]), path[1:]) if isinstance(value, Mapping) else [None]


def _spell(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(frozen=True, slots=True)
class Footprint:
    """The keys of one call, each with its spelling for people."""

    reads: Mapping[Key, str]
    writes: Mapping[Key, str]

    def writes_meet(self, other: "Footprint") -> bool:
        return any(overlap(mine, theirs) for mine in self.writes for theirs in other.writes)

    def conflicts(self, other: "Footprint") -> bool:
        return (
            self.writes_meet(other)
            or any(overlap(mine, theirs) for mine in self.writes for theirs in other.reads)
            or any(overlap(mine, theirs) for mine in self.reads for theirs in other.writes)
        )


WRITES_ANYTHING = Footprint({}, {EVERYTHING: ""})
READS_ANYTHING = Footprint({EVERYTHING: ""}, {})
