"""Reads runs and decides requests with the database alone."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Engine, inspect, select, tuple_
from sqlalchemy.exc import DBAPIError

from ..common.blocking import block_on
from ..common.display import Displayed
from ..common.errors import NotFound, UsageError, did_you_mean, listing
from ..common.jsontext import printable
from . import housekeeping, tenure
from .database import Database, resolve_url
from .dialects import make_engine
from .redaction import Redactor, redactors
from .requests import Request, is_pending, read_requests
from .run import Run
from .runs import STATUSES, WITH_LEASE, RunRow, get_run
from .schema import VERSION_TABLE
from .span import Span
from .span_reader import text_of
from .tables import journal, requests, runs
from .trace import Trace, about, data_frame

if TYPE_CHECKING:
    from .audit import Audit
    from .comparison import Comparison
    from .statistics import Statistics

Moment = float | datetime | timedelta
"""Seconds since the epoch, a datetime, or that long ago."""

_THREADS_PER_COMMIT = 200
_RUNS_PER_READ = 500
_LISTED = ("id", "workflow", "status", "user", "thread", "created", "updated", "input", "error")
_ASKED = ("id", "run_id", "kind", "tool", "status", "by", "approvers", "created", "expires")
Stored = TypeVar("Stored", Run, Request)


def _with_redactors(items: Sequence[Stored]) -> Iterator[tuple[Stored, Redactor]]:
    for start in range(0, len(items), _RUNS_PER_READ):
        some = items[start : start + _RUNS_PER_READ]
        found = some[0].database.read(partial(redactors, threads={item.thread for item in some}))
        yield from ((item, found[item.thread]) for item in some)


class RunList(list[Run], Displayed):
    """A list of runs that shows itself as a table in a notebook."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return RunList(found) if isinstance(index, slice) else found

    def to_dicts(self) -> list[dict[str, Any]]:
        """Each run as plain JSON, with its input as text and secrets masked."""
        return [
            about(run) | {"input": text_of(redact(run.input)), "error": redact(run.error)}
            for run, redact in _with_redactors(self)
        ]

    def to_pandas(self) -> Any:
        return data_frame(self.to_dicts(), _LISTED, times=("created", "updated"))


class RequestList(list[Request], Displayed):
    """A list of requests that shows itself in a notebook."""

    def to_dicts(self) -> list[dict[str, Any]]:
        """Each request as plain JSON, with secrets masked."""
        return [
            {name: getattr(request, name) for name in _ASKED}
            | {name: redact(getattr(request, name)) for name in ("question", "arguments", "reason")}
            for request, redact in _with_redactors(self)
        ]


class Store:
    """`db` is a SQLAlchemy URL or Engine; by default `$TOOLWEAVE_DB`, else the file in `.toolweave/`.

    With `create=False`, a database that Toolweave has never used raises `NotFound` and is left as it is.
    """

    def __init__(self, db: Any = None, *, create: bool = True) -> None:
        if not create and not isinstance(db, Database):
            _require_existing(db)
        self.database = Database.open(db)

    def get(self, run_id: str) -> Run:
        return Run(self.database, self.database.read(partial(get_run, run_id=run_id)))

    def runs(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        user: str | None = None,
        thread: str | None = None,
        since: Moment | None = None,
        before: Moment | None = None,
        limit: int | None = None,
    ) -> RunList:
        """Runs, newest first. For the next page, pass the last run's `created` as `before`."""
        _check_status(status, STATUSES)
        chosen = _matching(workflow=workflow, user=user, thread=thread, since=since, before=before)
        query = WITH_LEASE.where(*chosen).order_by(runs.c.created.desc())
        queries = [
            query.limit(limit) if status is None else query.where(runs.c.status == status).limit(limit)
        ]
        if status in ("running", "interrupted"):
            # A row says `running` until someone takes it over, so only its owner's life tells these apart.
            queries = [query.where(runs.c.status == "running"), *queries[: status == "interrupted"]]
        rows = self.database.read(lambda c: [row for each in queries for row in c.execute(each).mappings()])
        found = (Run(self.database, row) for row in sorted(rows, key=lambda row: -row["created"]))
        return RunList([run for run in found if status in (None, run.status)][:limit])

    def pending(self, *, workflow: str | None = None, limit: int | None = None) -> RequestList:
        """The requests that wait for a person, oldest first."""
        conditions = [is_pending()]
        if workflow is not None:
            of_workflow = runs.select().where(runs.c.id == requests.c.run_id, runs.c.workflow == workflow)
            conditions.append(of_workflow.exists())
        return RequestList(
            self.database.read(lambda c: read_requests(self.database, c, *conditions, limit=limit))
        )

    def request(self, request_id: str) -> Request:
        named = requests.c.id == printable(request_id)
        for found in self.database.read(lambda connection: read_requests(self.database, connection, named)):
            return found
        raise NotFound(f"There is no request {request_id!r}. `toolweave pending` lists the open ones.")

    def compare(self, run_id: str, other_id: str) -> "Comparison":
        return self.get(run_id).trace.compare(self.get(other_id))

    def stats(
        self,
        *,
        workflow: str | None = None,
        user: str | None = None,
        since: Moment | None = None,
        before: Moment | None = None,
    ) -> "Statistics":
        """Counts, failure rates, latency, tokens and time saved, over the runs started in that time."""
        from .statistics import read_statistics

        conditions = _matching(workflow=workflow, user=user, since=since, before=before)
        chosen = select(runs.c.id, runs.c.thread, runs.c.status).where(*conditions)
        return self.database.read(partial(read_statistics, chosen=chosen))

    def audit(
        self,
        *,
        tool: str | None = None,
        status: str | None = None,
        user: str | None = None,
        workflow: str | None = None,
        run_id: str | None = None,
        thread: str | None = None,
        since: Moment | None = None,
        before: Moment | None = None,
    ) -> "Audit":
        """Every call planned in that time, refused ones included. Iterate over it, or write it to a file."""
        from .audit import CALL_STATUSES, Audit

        _check_status(status, CALL_STATUSES)
        first = 0.0 if since is None else _epoch(since)
        last = float("inf") if before is None else _epoch(before)
        conditions = _matching(workflow=workflow, user=user, thread=thread, before=before)
        conditions += [] if run_id is None else [runs.c.id == self.get(run_id).id]
        calls = select(journal.c.key).where(
            journal.c.thread == runs.c.thread,
            journal.c.run_id == runs.c.id,
            journal.c.kind == "call",
            journal.c.started >= first,
            *([] if tool is None else [journal.c.name == printable(tool)]),
            # A call that a crash cut off is stored as running, and shown as unknown or interrupted.
            *([] if status is None else [journal.c.status.in_([status, "running"])]),
        )

        def wanted(call: Span) -> bool:
            return tool in (None, call.name) and status in (None, call.status) and first <= call.start < last

        return Audit(partial(self._traces, [*conditions, calls.exists()]), wanted)

    def _traces(self, conditions: list[ColumnElement[bool]]) -> Iterator[Trace]:
        """Oldest first, a page at a time, so that no connection is held while the caller works."""
        query = WITH_LEASE.where(*conditions).order_by(runs.c.created, runs.c.id).limit(_RUNS_PER_READ)
        page = query

        def read(connection: Connection) -> list[RunRow]:
            return list(connection.execute(page).mappings())

        while rows := self.database.read(read):
            yield from (Trace(Run(self.database, row)) for row in rows)
            page = query.where(tuple_(runs.c.created, runs.c.id) > (rows[-1]["created"], rows[-1]["id"]))

    def cancel(self, run_id: str) -> Run:
        """Started writes finish first. If they take more than a few seconds, the run is still `running`."""
        block_on(tenure.cancel(self.database, run_id))
        return self.get(run_id)

    def delete_thread(self, thread: str) -> None:
        """Delete all that is stored for a thread. Raises `RunBusy` if it has an unfinished run."""
        self.database.submit(partial(housekeeping.delete_threads, threads=[printable(thread)])).result()

    def prune(self, *, older_than: timedelta) -> int:
        """Delete the threads whose runs all ended that long ago. Returns the number of runs deleted."""
        before = time.time() - older_than.total_seconds()
        threads = self.database.read(partial(housekeeping.idle_threads, before=before))
        deleted = 0
        for start in range(0, len(threads), _THREADS_PER_COMMIT):
            some = threads[start : start + _THREADS_PER_COMMIT]
            deleted += self.database.submit(
                partial(housekeeping.prune_threads, threads=some, before=before)
            ).result()
        return deleted


def _check_status(status: str | None, valid: tuple[str, ...]) -> None:
    if status is not None and status not in valid:
        raise UsageError(
            f"There is no status {status!r}.{did_you_mean(status, valid)} Use one of: {listing(valid)}."
        )


def _epoch(moment: Moment) -> float:
    if isinstance(moment, timedelta):
        return time.time() - moment.total_seconds()
    return moment.timestamp() if isinstance(moment, datetime) else moment


def _matching(
    *,
    workflow: str | None,
    user: str | None,
    thread: str | None = None,
    since: Moment | None = None,
    before: Moment | None,
) -> list[ColumnElement[bool]]:
    named = ((runs.c.workflow, workflow), (runs.c.user_id, user), (runs.c.thread, thread))
    conditions = [column == printable(str(value)) for column, value in named if value is not None]
    conditions += [] if since is None else [runs.c.created >= _epoch(since)]
    return conditions + ([] if before is None else [runs.c.created < _epoch(before)])


def _require_existing(db: Any) -> None:
    url = db.url if isinstance(db, Engine) else resolve_url(db)
    is_file = url.get_backend_name() == "sqlite"
    if not is_file or Path(str(url.database)).exists():
        engine = db if isinstance(db, Engine) else make_engine(url)
        try:
            if inspect(engine).has_table(VERSION_TABLE):
                return
        except DBAPIError:
            return  # opening it fails in the same way, and explains why
        finally:
            if engine is not db:
                engine.dispose()
    raise NotFound(
        f"There is no Toolweave database {'at' if is_file else 'named'} {url.database}. Check the working "
        "folder, or name the database with --db or TOOLWEAVE_DB."
    )
