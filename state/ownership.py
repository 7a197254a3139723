"""One process drives a run at a time: it holds a lease, whose fencing number every write checks."""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, update

from ..common.errors import RunBusy, StorageError
from . import tables
from .dialects import now
from .writer import Origin, check_fences

if TYPE_CHECKING:
    from .database import Database

LEASE_SECONDS = float(os.environ.get("TOOLWEAVE_LEASE_SECONDS", 10))
_RENEW_SECONDS = LEASE_SECONDS / 10


class Lease(Origin):
    run_id: str

    def __init__(self, run_id: str, process: str) -> None:
        self.run_id = run_id
        self.token = f"{process}.{secrets.token_hex(4)}"
        self.fence = 0
        """0 until the run is claimed."""
        self.cancelling = False
        self.valid_until = time.monotonic() + LEASE_SECONDS
        self.on_stop: Callable[[], object] = lambda: None
        """Called, from any thread, when the run is being cancelled or has gone to another owner."""

    def observe(self, fence: int | None, cancelling: bool) -> None:
        if fence != self.fence and not self.failure:
            self.failure = RunBusy(f"Another process has taken over run {self.run_id!r}.", self.run_id)
            self.on_stop()
        elif cancelling and not self.cancelling:
            self.cancelling = True
            self.on_stop()


class Owner:
    """This process as an owner of runs in one database. It renews its leases from its own thread."""

    def __init__(self, database: "Database") -> None:
        self._database = database
        self._leases: dict[str, Lease] = {}
        self._overdue: set[str] = set()
        self._guard = threading.Lock()
        self._process = ""
        self._file_lock: Any = None
        self._renewing = False

    def _lock_path(self, process: str) -> Path | None:
        path = self._database.path
        return path and path.with_name(f"{path.name}-owner-{process}")

    def new_lease(self, run_id: str) -> Lease:
        with self._guard:
            if not self._leases:
                self._process = secrets.token_hex(6)
                if path := self._lock_path(self._process):
                    self._file_lock = _take(path)
            lease = Lease(run_id, self._process)
            self._leases[lease.token] = lease
            self._keep_renewing()
            return lease

    def drop(self, lease: Lease) -> None:
        with self._guard:
            if self._leases.pop(lease.token, None) and not self._leases and self._file_lock:
                _discard(self._file_lock)
                self._file_lock = None

    def holding(self, run_id: str) -> list[Lease]:
        return [lease for lease in list(self._leases.values()) if lease.run_id == run_id and lease.fence]

    def is_alive(self, token: str | None, seconds_left: float | None) -> bool:
        """Whether the holder of that lease may still be driving its run."""
        if token in self._leases:
            return True
        process = (token or "").partition(".")[0]
        if not process.isalnum() or process == self._process or (seconds_left or 0) <= 0:
            return False
        path = self._lock_path(process)
        if path is None:
            return True
        if not path.exists():
            return False
        try:
            # The system frees a dead process's lock, so its death is noticed without waiting.
            _discard(_take(path))
        except (TimeoutError, StorageError):
            return True
        return False

    def watch_overdue(self, request_id: str, holder: Lease, attempt: "Future[Any]") -> None:
        """Keep `holder` alive, for other processes to see, for as long as a timed-out attempt runs."""
        self._overdue.add(request_id)

        def let_go(_: object) -> None:
            self._overdue.discard(request_id)
            self.drop(holder)

        attempt.add_done_callback(let_go)

    def _keep_renewing(self) -> None:
        if not self._renewing:
            self._renewing = True
            threading.Thread(target=self._renew_while_needed, name="toolweave-leases", daemon=True).start()

    def _renew_while_needed(self) -> None:
        while True:
            time.sleep(_RENEW_SECONDS)
            with self._guard:
                self._renewing = bool(self._leases)
                if not self._renewing:
                    return
            with contextlib.suppress(StorageError):  # the runs meet the same fault, and report it
                self.renew().result()

    def renew(self) -> "Future[None]":
        leases = [lease for lease in list(self._leases.values()) if lease.fence]
        overdue = list(self._overdue)
        asked = time.monotonic()

        def extend(connection: Connection) -> None:
            check_fences(connection, leases)
            runs, requests, until = tables.runs, tables.requests, now() + LEASE_SECONDS
            if leases:
                ids, tokens = [lease.run_id for lease in leases], [lease.token for lease in leases]
                held = runs.c.id.in_(ids) & runs.c.owner.in_(tokens)
                connection.execute(update(runs).where(held).values(lease_until=until))
            if overdue:
                connection.execute(
                    update(requests).where(requests.c.id.in_(overdue)).values(alive_until=until)
                )

        def confirm(done: "Future[None]") -> None:
            for lease in () if done.exception() else leases:
                lease.valid_until = asked + LEASE_SECONDS

        future = self._database.submit(extend)
        future.add_done_callback(confirm)
        return future


def _take(path: Path) -> Any:
    from filelock import FileLock, Timeout

    file_lock = FileLock(path, blocking=False, thread_local=False, mode=0o600)
    try:
        file_lock.acquire()
    except Timeout:
        raise
    except OSError as error:
        raise StorageError(f"Cannot lock {path}: {error.strerror}. Its folder must be writable.") from None
    return file_lock


def _discard(file_lock: Any) -> None:
    file_lock.release()
    with contextlib.suppress(OSError):
        os.unlink(file_lock.lock_file)
