"""Notices a write that repeats the last one on its keys."""

from collections.abc import Iterable
from typing import Any

from ..common.jsontext import digest
from ..state.entries import Entry
from ..tools.keys import Key, overlap


class Writes:
    """The successful calls of a run that declare what they write."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._log: list[tuple[str, list[Key]]] = []
        self._seen: set[str] = set()
        for entry in sorted(entries, key=lambda entry: entry.ended or 0):
            self.note(entry)

    def note(self, entry: Entry) -> None:
        if entry.status == "done" and "keys" in entry.data:
            signature = digest(entry.name, entry.data["arguments"])
            self._log.append((signature, [tuple(key) for key in entry.data["keys"]]))
            self._seen.add(signature)

    def would_repeat(self, tool: str, arguments: dict[str, Any], keys: Iterable[Key]) -> bool:
        signature = digest(tool, arguments)
        if signature not in self._seen:
            return False
        for earlier, touched in reversed(self._log):
            if earlier == signature or any(overlap(mine, theirs) for mine in keys for theirs in touched):
                return earlier == signature
        return False
