"""Reads runs and decides requests with the database alone."""

import time
from datetime import timedelta
from functools import partial
from typing import Any

from ..common.blocking import block_on
from ..common.display import Displayed
from ..common.errors import NotFound, UsageError, did_you_mean, listing
from ..common.jsontext import printable
from . import housekeeping, tenure
from .database import Database
from .requests import Request, is_pending, read_requests
from .run import Run
from .runs import STATUSES, WITH_LEASE, get_run
from .tables import requests, runs

_THREADS_PER_COMMIT = 200


class RunList(list[Run], Displayed):
    """A list of runs that shows itself as a table in a notebook."""


class Store:
    """`db` is a SQLAlchemy URL or Engine; by default `$TOOLWEAVE_DB`, else the file in `.toolweave/`."""

    def __init__(self, db: Any = None) -> None:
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
        since: float | None = None,
        before: float | None = None,
        limit: int | None = None,
    ) -> RunList:
        """Runs, newest first. For the next page, pass the last run's `created` as `before`."""
        if status is not None and status not in STATUSES:
            raise UsageError(
                f"There is no status {status!r}.{did_you_mean(status, STATUSES)} Use one of: "
                f"{listing(STATUSES)}."
            )
        query = WITH_LEASE.order_by(runs.c.created.desc())
        for column, value in ((runs.c.workflow, workflow), (runs.c.user_id, user), (runs.c.thread, thread)):
            query = query if value is None else query.where(column == printable(value))
        query = query if since is None else query.where(runs.c.created >= since)
        query = query if before is None else query.where(runs.c.created < before)
        queries = [
            query.limit(limit) if status is None else query.where(runs.c.status == status).limit(limit)
        ]
        if status in ("running", "interrupted"):
            # A row says `running` until someone takes it over, so only its owner's life tells these apart.
            queries = [query.where(runs.c.status == "running"), *queries[: status == "interrupted"]]
        rows = self.database.read(lambda c: [row for each in queries for row in c.execute(each).mappings()])
        found = (Run(self.database, row) for row in sorted(rows, key=lambda row: -row["created"]))
        return RunList([run for run in found if status in (None, run.status)][:limit])

    def pending(self, *, workflow: str | None = None, limit: int | None = None) -> list[Request]:
        """The requests that wait for a person, oldest first."""
        conditions = [is_pending()]
        if workflow is not None:
            of_workflow = runs.select().where(runs.c.id == requests.c.run_id, runs.c.workflow == workflow)
            conditions.append(of_workflow.exists())
        return self.database.read(lambda c: read_requests(self.database, c, *conditions, limit=limit))

    def request(self, request_id: str) -> Request:
        named = requests.c.id == printable(request_id)
        for found in self.database.read(lambda connection: read_requests(self.database, connection, named)):
            return found
        raise NotFound(f"There is no request {request_id!r}. `toolweave pending` lists the open ones.")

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
