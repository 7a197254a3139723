"""Which runs need a worker. It is derived from the runs themselves, so no wake-up can be lost."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func, or_, select, true, update

from ..common.errors import UsageError
from .database import Database
from .dialects import lock, now
from .runs import get_run, last_of_thread, status_of
from .tables import requests, runs

# Only the head of a backlog is looked at, so that its length costs nothing.
_BACKLOG_HEAD = 200
# Few, so that a takeover does not wait while a backlog is handed over.
_OFFERED_AT_ONCE = 20
_FACTS = select(
    *runs.c["id", "workflow", "status", "fence", "owner", "deaths", "cancelling", "created"],
    (runs.c.lease_until - now()).label("seconds_left"),
    now().label("seen"),
)


@dataclass(frozen=True, slots=True)
class Due:
    run_id: str
    workflow: str
    fence: int
    deaths: int
    """Owners that died in a row, the last one included."""
    cancelling: bool
    seen: float
    """When it was found due, by the database's clock."""


@dataclass(frozen=True, slots=True)
class Agenda:
    """The due runs of some workflows. Its methods block.

    A run is due if it is queued, or if one of its requests was decided or has expired. An interrupted run
    is due if workers have had it before, since one that a script started may have been stopped on purpose;
    with `adopt`, that one is due too. A failed run never is.
    """

    database: Database
    workflows: Collection[str]
    adopt: bool = False

    def _reasons(self) -> list[ColumnElement[bool]]:
        overdue = select(requests.c.run_id).where(
            requests.c.status == "pending", requests.c.expires <= time.time()
        )
        ours = true() if self.adopt else runs.c.offered_fence.is_not(None)
        waiting = runs.c.status == "waiting"
        return [
            runs.c.status.in_(("running", "interrupted")) & (ours | runs.c.decided | runs.c.cancelling),
            waiting & runs.c.decided,
            waiting & runs.c.id.in_(overdue),
        ]

    def _read(self, connection: Connection, query: Select[*tuple[Any, ...]]) -> list[Due]:
        found = []
        for row in connection.execute(query.where(runs.c.workflow.in_(self.workflows))).mappings().all():
            if status_of(row, self.database.owner) != "running":
                deaths = row["deaths"] + 1 if row["status"] == "running" else 0
                found.append(
                    Due(row["id"], row["workflow"], row["fence"], deaths, row["cancelling"], row["seen"])
                )
        return found

    def _among(self, run_ids: Collection[str]) -> Select[*tuple[Any, ...]]:
        return _FACTS.where(runs.c.id.in_(run_ids), or_(runs.c.status == "queued", *self._reasons()))

    def find(self, run_id: str) -> Due | None:
        found = self.database.read(lambda connection: self._read(connection, self._among([run_id])))
        return found[0] if found else None

    def offer(self, seconds: float) -> list[Due]:
        """Due runs that are not on offer yet, begun ones first. They are on offer for that long."""
        unoffered = runs.c.offered_fence.is_distinct_from(runs.c.fence) | (runs.c.offered_until <= now())
        queued = select(runs.c.id).filter_by(status="queued").order_by(runs.c.created).limit(_BACKLOG_HEAD)
        heads = [runs.c.id.in_(queued.filter_by(workflow=name).correlate(None)) for name in self.workflows]
        queries = [
            _FACTS.where(why, unoffered).order_by(runs.c.created) for why in (*self._reasons(), *heads)
        ]

        def look(connection: Connection) -> list[str]:
            return [due.run_id for query in queries for due in self._read(connection, query)]

        def mark(connection: Connection) -> list[Due]:
            query = self._among(chosen).where(unoffered).order_by(runs.c.created)
            found = self._read(connection, query.with_for_update(skip_locked=True, of=runs))
            _put_on_offer(connection, [due.run_id for due in found], seconds)
            return sorted(found, key=lambda due: not due.fence)

        # An idle worker only reads, and so takes no write lock.
        chosen = self.database.read(look)[:_OFFERED_AT_ONCE]
        return self.database.submit(mark).result() if chosen else []

    def postpone(self, run_id: str, seconds: float) -> None:
        """Offer the run again after that long, and not before."""
        self.database.submit(lambda connection: _put_on_offer(connection, [run_id], seconds)).result()

    def withdraw_postponements(self) -> None:
        """A worker that has just started may have the code that the others lacked."""
        postponed = select(runs.c.id).where(
            runs.c.status.in_(("queued", "running", "waiting", "interrupted")),
            runs.c.workflow.in_(self.workflows),
            runs.c.offered_fence == runs.c.fence,
            runs.c.offered_until > now(),
        )
        free = runs.c.id.in_(postponed.with_for_update(skip_locked=True).correlate(None))
        change = update(runs).where(free).values(offered_until=0)
        self.database.submit(lambda connection: connection.execute(change).close()).result()

    def fences(self, run_ids: Collection[str]) -> dict[str, int]:
        """The fencing numbers of those of the runs whose rows say `running`."""
        query = select(runs.c.id, runs.c.fence).where(runs.c.id.in_(run_ids), runs.c.status == "running")
        return self.database.read(lambda connection: dict(connection.execute(query).all()))


def _put_on_offer(connection: Connection, run_ids: Collection[str], seconds: float) -> None:
    change = update(runs).values(offered_fence=runs.c.fence, offered_until=now() + seconds)
    connection.execute(change.where(runs.c.id.in_(run_ids)))


def hand_to_workers(connection: Connection, run_id: str) -> None:
    """Make a failed or interrupted run due. Any other is left as it is."""
    lock(connection, f"thread:{get_run(connection, run_id)['thread']}")
    row = get_run(connection, run_id)
    last = last_of_thread(connection, row["thread"])
    if row["status"] == "failed" and last and last["id"] != run_id:
        raise UsageError(f"Run {run_id!r} cannot go on: its thread has continued with run {last['id']!r}.")
    mine = update(runs).where(runs.c.id == run_id)
    reopened = {"status": "interrupted", "outcome": None, "updated": time.time()}
    connection.execute(mine.where(runs.c.status == "failed").values(reopened))
    connection.execute(
        mine.where(runs.c.status.in_(("running", "interrupted"))).values(
            offered_fence=func.coalesce(runs.c.offered_fence, runs.c.fence), offered_until=0
        )
    )
