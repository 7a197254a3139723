"""Notices a write that repeats the last one on its keys."""

from collections.abc import Iterable
from typing import Any

from ..common.jsontext import digest
from ..state.entries import Entry
from ..tools.keys import Key, overlap


class Writes:
    """The successful calls of a run that declare what they write."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._log: list[Entry] = []
        self._seen: set[str] = set()
        for entry in sorted(entries, key=lambda entry: entry.ended or 0):
            self.note(entry)

    def note(self, entry: Entry) -> None:
        if entry.status == "done" and "keys" in entry.data:
            self._log.append(entry)
            self._seen.add(entry.fingerprint)

    def would_repeat(self, tool: str, arguments: dict[str, Any], keys: Iterable[Key]) -> bool:
        fingerprint = digest(tool, arguments)
        if fingerprint not in self._seen:
            return False
        for earlier in reversed(self._log):
            touched = (overlap(mine, tuple(theirs)) for mine in keys for theirs in earlier.data["keys"])
            if earlier.fingerprint == fingerprint or any(touched):
                return earlier.fingerprint == fingerprint
        return False
