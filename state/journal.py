"""A run's journal while its owner drives it: held in memory, and written through in shared commits."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Table

from ..common.errors import StorageError, describe
from ..common.jsontext import digest, printable
from . import tables
from .database import Database
from .entries import Entry, read_entries
from .objects import Types
from .ownership import LEASE_SECONDS, Lease
from .packing import Packer
from .requests import Request, RequestKind, expire, read_requests
from .rows import Rows
from .unpacking import Unpacker

T = TypeVar("T")
UNTRUSTED = "untrusted"
# What nothing waits for rides along with the next commit, or goes by itself after this long.
_LINGER_SECONDS = 0.005


class Journal:
    def __init__(self, database: Database, lease: Lease, thread: str, types: Types) -> None:
        self.database, self.lease, self.thread, self.run_id = database, lease, thread, lease.run_id
        self.packer = Packer(thread, types)
        self.entries: dict[str, Entry] = {}
        self._children: dict[str, list[Entry]] = {}
        self._requests: dict[str, dict[str, Request]] = {}
        self._changed: dict[str, Entry] = {}
        self._rows: dict[Table, list[Mapping[str, Any]]] = {}
        self.loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._latest: Future[Any] | None = None

    async def load(self, *, whole_thread: bool = False, known: "Journal | None" = None) -> None:
        """Read what earlier owners recorded. `known` holds the run's own entries already."""
        column = tables.journal.c
        mark = column.key == UNTRUSTED  # any run of the thread may have set it
        wanted = (mark,) if known else () if whole_thread else ((column.run_id == self.run_id) | mark,)
        for entry in known.entries.values() if known else ():
            self._index(entry)
        for entry in await self._read_entries(*wanted):
            if entry.key not in self.entries:
                self._index(entry)
        await self.load_requests()

    async def _read_entries(self, *conditions: ColumnElement[bool]) -> list[Entry]:
        unpacker = Unpacker(self.thread, self.packer.types, self.packer.note_stored)
        return await self.read(lambda connection: read_entries(connection, unpacker, *conditions))

    async def read(self, query: Callable[[Connection], T]) -> T:
        return await asyncio.to_thread(self.database.read, query)

    async def load_requests(self) -> None:
        """Read the decisions made so far, and mark overdue requests as expired."""
        of_thread = tables.requests.c.thread == self.thread
        found = await self.read(lambda c: read_requests(self.database, c, of_thread, types=self.packer.types))
        if any(request.status == "expired" and request.decided_at is None for request in found):
            await asyncio.wrap_future(self.commit(lambda connection: expire(connection, self.thread)))
            await self.load_requests()
            return
        for request in found:
            self._requests.setdefault(request.key, {})[request.id] = request

    async def find(self, key: str) -> Entry | None:
        """An entry of any run in the thread."""
        found = (
            [self.entries[key]]
            if key in self.entries
            else await self._read_entries(tables.journal.c.key == key)
        )
        return found[0] if found else None

    def _index(self, entry: Entry) -> None:
        self.entries[entry.key] = entry
        self._children.setdefault(entry.parent, []).append(entry)

    def children(self, key: str) -> list[Entry]:
        return self._children.get(key, [])

    def save(self, entry: Entry) -> None:
        """Record an entry, or a change to it. Await `durable` before building on it."""
        if entry.key not in self.entries:
            entry.run_id = self.run_id
            self._index(entry)
        self._changed[entry.key] = entry
        self._linger()

    def add(self, rows: Rows) -> None:
        for table, values in rows.items():
            self._rows.setdefault(table, []).extend(values)
        self._linger()

    def _linger(self) -> None:
        if self._timer is None:
            self._timer = self.loop.call_later(_LINGER_SECONDS, self.commit)

    def commit(self, action: Callable[[Connection], T] | None = None) -> "Future[T]":
        """Queue all that is unwritten, then `action`, in one fenced transaction."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._latest and not (self._changed or self._rows or action):
            return self._latest
        try:
            entries = [self._row(entry) for entry in self._changed.values()]
        except Exception as error:  # it may be a timer that commits, and whoever waits must hear of it
            entries, self.lease.failure = [], StorageError(f"The journal cannot be stored: {describe(error)}")
        rows, self._rows, self._changed = self._rows, {}, {}
        rows[tables.journal] = list(entries)
        rows.setdefault(tables.blobs, []).extend(self.packer.take_blobs())
        self._latest = self.database.submit(action, rows=rows, origin=self.lease)
        return self._latest

    async def durable(self) -> None:
        """Wait until all that was saved is on disk. Raises if it cannot be, or if the lease is lost."""
        if not self._waiters:
            self.loop.call_soon(self._commit_for_waiters)  # calls that start together share one commit
        self._waiters.append(waiter := self.loop.create_future())
        await waiter

    def _commit_for_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        loop = self.loop
        committed: Future[None] = self.commit()

        def wake(error: BaseException | None) -> None:
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(error) if error else waiter.set_result(None)

        if committed.done():
            wake(committed.exception())
        else:
            committed.add_done_callback(
                lambda done: loop.is_closed() or loop.call_soon_threadsafe(wake, done.exception())
            )

    async def confirm_ownership(self) -> None:
        """A process that was frozen since its last commit may have been replaced meanwhile."""
        while time.monotonic() > self.lease.valid_until and not self.lease.failure:
            await asyncio.wrap_future(self.database.owner.renew())
        if self.lease.failure:
            raise self.lease.failure

    def _row(self, entry: Entry) -> dict[str, Any]:
        return {
            "thread": self.thread,
            "key": entry.key,
            "run_id": entry.run_id,
            "parent": entry.parent,
            "position": entry.position,
            "kind": entry.kind,
            "name": printable(entry.name[:200]),
            "status": entry.status,
            "started": entry.started,
            "ended": entry.ended,
            "data": self.packer.pack(entry.data),
        }

    def requests(self, key: str, kind: RequestKind | None = None) -> list[Request]:
        """The requests made for an entry, oldest first."""
        return [request for request in self._requests.get(key, {}).values() if kind in (None, request.kind)]

    def all_requests(self) -> list[Request]:
        return [request for group in self._requests.values() for request in group.values()]

    def unsettled(self) -> list[Request]:
        """The thread's writes whose outcome is still unknown."""
        return [r for r in self.all_requests() if r.kind == "unknown" and r.status == "pending"]

    def ask(
        self,
        key: str,
        kind: RequestKind,
        data: dict[str, Any],
        *,
        expires: float | None = None,
    ) -> Request:
        """Open a request. `expires` is in seconds from now."""
        created = time.time()
        row = {
            "id": digest(self.thread, key, len(self.requests(key)))[:16],
            "run_id": self.run_id,
            "thread": self.thread,
            "key": key,
            "kind": kind,
            "status": "pending",
            "created": created,
            "expires": None if expires is None else created + expires,
            "alive_until": created + LEASE_SECONDS if "holder" in data else None,
            "decided_at": None,
            "decision": None,
        }
        self.add({tables.requests: [row | {"data": self.packer.pack(data)}]})
        request = Request.from_row(self.database, row, data, {})
        self._requests.setdefault(key, {})[request.id] = request
        return request
