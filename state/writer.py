"""One thread commits everything that is ready in one transaction, so many writes share one disk sync."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Table, bindparam, select

from ..common.errors import ToolweaveError
from . import tables
from .dialects import begin_write
from .rows import Rows, put_rows

_IDLE_SECONDS = 2.0
_FENCES = (
    select(tables.runs.c.id, tables.runs.c.fence, tables.runs.c.cancelling)
    .where(tables.runs.c.id.in_(bindparam("ids", expanding=True)))
    .order_by(tables.runs.c.id)
    .with_for_update()
)


class Origin:
    """A series of writes in which each builds on those before. After one fails, all later ones do."""

    run_id: str | None = None
    failure: BaseException | None = None

    def observe(self, fence: int | None, cancelling: bool) -> None:
        """Called with the run's row, inside the transaction of each write. Setting `failure` refuses it."""


@dataclass(slots=True)
class Job:
    """Rows to put, then an action. Either may be repeated when a connection is lost during the commit.

    An action may refuse with a `ToolweaveError`, but only before it has written anything.
    """

    origin: Origin | None
    rows: Rows
    action: Callable[[Connection], Any] | None
    future: Future[Any] = field(default_factory=Future)


def check_fences(connection: Connection, origins: Sequence[Origin]) -> None:
    fenced = [origin for origin in origins if origin.run_id is not None]
    if fenced:
        found = connection.execute(_FENCES, {"ids": list({origin.run_id for origin in fenced})})
        state: dict[str | None, tuple[int, bool]] = {row[0]: (row[1], row[2]) for row in found}
        for origin in fenced:
            origin.observe(*state.get(origin.run_id, (None, False)))


class Writer:
    def __init__(self, connected: Callable[[Callable[[Connection], Any]], Any]) -> None:
        self._connected = connected
        self._jobs: list[Job] = []
        self._changed = threading.Condition()
        self._running = False

    def submit(self, job: Job) -> Future[Any]:
        job.future.set_running_or_notify_cancel()  # a caller that stops waiting must not undo the write
        with self._changed:
            self._jobs.append(job)
            if not self._running:
                self._running = True
                threading.Thread(target=self._serve, name="toolweave-writer", daemon=True).start()
            self._changed.notify()
        return job.future

    def _serve(self) -> None:
        while True:
            with self._changed:
                deadline = time.monotonic() + _IDLE_SECONDS
                while not self._jobs:
                    if not self._changed.wait(deadline - time.monotonic()) and not self._jobs:
                        self._running = False
                        return
                jobs, self._jobs = self._jobs, []
            self._commit(jobs)
            del jobs

    def _commit(self, jobs: list[Job]) -> None:
        try:
            outcomes = self._connected(lambda connection: self._transaction(connection, jobs))
        except Exception as error:
            if len(jobs) > 1:  # one bad job must not fail its neighbours
                for job in jobs:
                    self._commit([job])
                return
            if jobs[0].origin and not jobs[0].origin.failure:
                jobs[0].origin.failure = error
            outcomes = [(None, error)]
        for job, (result, failure) in zip(jobs, outcomes, strict=True):
            job.future.set_exception(failure) if failure else job.future.set_result(result)

    @staticmethod
    def _transaction(connection: Connection, jobs: list[Job]) -> list[tuple[Any, BaseException | None]]:
        begin_write(connection)
        check_fences(connection, [job.origin for job in jobs if job.origin])
        refusals = [job.origin.failure if job.origin else None for job in jobs]
        merged: dict[Table, list[Mapping[str, Any]]] = {}
        for job, refusal in zip(jobs, refusals, strict=True):
            for table, values in () if refusal else job.rows.items():
                merged.setdefault(table, []).extend(values)
        put_rows(connection, merged)
        outcomes: list[tuple[Any, BaseException | None]] = []
        for job, refusal in zip(jobs, refusals, strict=True):
            try:
                outcomes.append((job.action(connection) if job.action and not refusal else None, refusal))
            except ToolweaveError as error:
                outcomes.append((None, error))
        connection.commit()
        return outcomes
