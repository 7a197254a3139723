"""Which waiting requests the webhook has yet to announce."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row, select, update

from .database import Database
from .dialects import lock, now
from .requests import is_pending
from .rows import put_rows
from .tables import announcements, requests, runs

_LONGEST_PAUSE = 3600


def take_unannounced(database: Database, workflows: Collection[str], seconds: float, most: int) -> list[str]:
    """Ids of requests for the caller to announce. Unless confirmed, each comes up again after `seconds`,
    and then after twice as long each time, for as long as it waits."""
    told = (announcements.c.thread == requests.c.thread) & (announcements.c.request_id == requests.c.id)
    query = (
        select(requests.c.id, requests.c.thread, announcements.c.attempts, now().label("seen"))
        .join_from(requests, runs, runs.c.id == requests.c.run_id)
        .outerjoin(announcements, told)
        .where(is_pending(), runs.c.workflow.in_(workflows))
        .where(announcements.c.attempts.is_(None) | (announcements.c.retry_at <= now()))
        .order_by(requests.c.created)
        .limit(most)
    )

    def attempt(row: Row[*tuple[Any, ...]]) -> dict[str, Any]:
        before = row.attempts or 0
        retry_at = row.seen + min(seconds * 2 ** min(before, 30), _LONGEST_PAUSE)
        return {"thread": row.thread, "request_id": row.id, "attempts": before + 1, "retry_at": retry_at}

    def take(connection: Connection) -> list[str]:
        lock(connection, "announcements")
        rows = connection.execute(query).all()
        put_rows(connection, {announcements: [attempt(row) for row in rows]})
        return [row.id for row in rows]

    any_due = database.read(lambda connection: connection.execute(query).first())
    return database.submit(take).result() if any_due else []


def confirm(database: Database, thread: str, request_id: str) -> None:
    change = update(announcements).filter_by(thread=thread, request_id=request_id).values(retry_at=None)
    database.submit(lambda connection: connection.execute(change).close()).result()
