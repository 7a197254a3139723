"""Reads for those who follow runs that other processes drive."""

from typing import Any

from sqlalchemy import func, select

from .database import Database
from .requests import Request, is_pending, read_requests
from .run import Run
from .tables import journal, requests, runs


def fingerprint(run: Run) -> tuple[Any, ...]:
    """Differs once the run has moved on, at far less cost than reading its journal."""
    entries = select(func.count(), func.count(journal.c.ended), func.sum(func.length(journal.c.data)))
    queries = [
        entries.where(journal.c.thread == run.thread, journal.c.run_id == run.id),
        select(func.count(), func.count().filter(is_pending())).where(requests.c.thread == run.thread),
    ]
    counts = run.database.read(lambda connection: [tuple(connection.execute(q).one()) for q in queries])
    return run.status, run.updated, *counts


def pending_page(
    database: Database, *, user: str | None, workflow: str | None, after: float | None, limit: int
) -> list[Request]:
    """Waiting requests, oldest first."""
    of_run = select(runs.c.id).where(runs.c.id == requests.c.run_id)
    for column, value in ((runs.c.user_id, user), (runs.c.workflow, workflow)):
        of_run = of_run if value is None else of_run.where(column == value)
    later = [] if after is None else [requests.c.created > after]
    return database.read(
        lambda connection: read_requests(
            database, connection, is_pending(), of_run.exists(), *later, limit=limit
        )
    )


def ping(database: Database) -> None:
    """Raises at once where other reads would wait for the database to come back."""
    with database.engine.connect() as connection:
        connection.execute(select(runs.c.id).limit(1))
