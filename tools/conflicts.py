"""Finds each call's conflicts with earlier calls, without comparing every pair."""

from collections.abc import Iterator
from typing import NamedTuple

from .keys import Footprint, Key


class Access(NamedTuple):
    rank: int
    call: int
    writes: bool
    key: str


class _Place:
    """One key in the tree of keys: its last write, and the reads since."""

    __slots__ = ("children", "readers", "writer", "written")

    def __init__(self) -> None:
        self.children: dict[str, _Place] = {}
        self.written: dict[str, _Place] = {}  # the children with a write in or under them
        self.readers: list[Access] = []
        self.writer: Access | None = None

    def below(self, *, with_reads: bool) -> Iterator[Access]:
        places = [self]
        for place in places:
            places += (place.children if with_reads else place.written).values()
            if place is not self:
                yield from (with_reads and place.readers) or ([place.writer] if place.writer else [])


class Conflicts:
    """Takes calls in running order. A conflict that a nearer one implies is left out."""

    def __init__(self) -> None:
        self._root = _Place()
        self._rank = 0

    def add(self, call: int, footprint: Footprint) -> list[tuple[Access, Access]]:
        """Each pair is an earlier access, and the access of this call that must wait for it."""
        self._rank += 1
        own = [(key, Access(self._rank, call, False, text)) for key, text in footprint.reads.items()]
        own += [(key, Access(self._rank, call, True, text)) for key, text in footprint.writes.items()]
        found = [(earlier, access) for key, access in own for earlier in self._earlier(key, access.writes)]
        for key, access in own:
            self._record(key, access)
        return found

    def _earlier(self, key: Key, writes: bool) -> list[Access]:
        path = [self._root]
        for segment in key:
            if (child := path[-1].children.get(segment)) is None:
                break
            path.append(child)
        found = list(path[-1].below(with_reads=writes)) if len(path) > len(key) and path[-1].children else []
        covered = 0  # a write of this rank, further down the path, already waits for all before it
        for place in reversed(path):
            direct = len(found)
            if writes:
                for reader in reversed(place.readers):
                    if reader.rank < covered:
                        break
                    found.append(reader)
            if place.writer and place.writer.rank > covered:
                covered = place.writer.rank
                if len(found) == direct:
                    found.append(place.writer)
        return found

    def _record(self, key: Key, access: Access) -> None:
        place = self._root
        for segment in key:
            child = place.children.get(segment) or place.children.setdefault(segment, _Place())
            if access.writes:
                place.written[segment] = child
            place = child
        if access.writes:
            place.children, place.written, place.readers, place.writer = {}, {}, [], access
        else:
            place.readers.append(access)
