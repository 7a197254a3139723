"""Puts streamed pieces of calls together. Servers number, name and split them in many ways."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...tools.calls import RawCall, unwrap
from .reply import as_raw


@dataclass(slots=True)
class _Partial:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: Any = None
    next_name: str = ""
    """A name that came after the arguments had closed: a repeat, or the start of another call."""

    @property
    def complete(self) -> bool:
        if not (self.pieces and self.pieces[-1].rstrip().endswith("}")):
            return False
        self.pieces = ["".join(self.pieces)]
        try:
            return isinstance(json.loads(self.pieces[0]), dict)
        except (ValueError, RecursionError):
            return False

    def call(self) -> RawCall:
        return RawCall(self.name, "".join(self.pieces), self.id, self.extra)


class CallAssembler:
    def __init__(self, on_complete: Callable[[RawCall], None]) -> None:
        self._on_complete = on_complete
        self._partials: list[_Partial] = []
        self._by_index: dict[int | None, _Partial] = {}
        self._by_id: dict[str, _Partial] = {}
        self._announced = 0

    def add(
        self, index: int | None, call_id: str | None, name: str | None, arguments: Any, extra: Any = None
    ) -> None:
        text = "" if arguments is None else as_raw(arguments)
        if (current := self._by_index.get(index)) and text.lstrip().startswith("{"):
            name = name or current.next_name
            if not name and current.complete and any(text == "".join(p.pieces) for p in self._partials):
                return  # a call's arguments once more, whole, at the end of the stream
        partial = self._continued(index, call_id or "", name or "", text)
        if partial is None:
            self._partials.append(partial := _Partial())
        elif name and partial.complete:
            partial.next_name = name
        self._by_index[index] = partial
        if call_id and not partial.id:
            partial.id, self._by_id[call_id] = call_id, partial
        if name:  # the next part of the name, or all of it so far once more
            partial.name = name if name.startswith(partial.name) else partial.name + name
        if text:
            partial.pieces.append(text)
        partial.extra = extra or partial.extra
        while (
            self._announced < len(self._partials)
            and (due := self._partials[self._announced]).name
            and due.complete
        ):
            self._announced += 1
            self._on_complete(due.call())

    def _continued(self, index: int | None, call_id: str, name: str, text: str) -> _Partial | None:
        """The call that this piece belongs to, or None if it begins one."""
        current = self._by_index.get(index)
        if current is None:
            return None
        if call_id and current.id and call_id != current.id:
            earlier = self._by_id.get(call_id)
            if earlier and not earlier.complete:
                return earlier
            return None if name or current.complete else current
        begins_again = name and (text.lstrip().startswith("{") or (not text.strip() and name != current.name))
        return None if begins_again and current.complete else current

    def calls(self) -> list[RawCall]:
        return unwrap(partial.call() for partial in self._partials)
