"""Deleting and copying what a thread has stored."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, literal, select, tuple_

from ..common.errors import RunBusy, UsageError
from . import tables
from .dialects import lock
from .runs import FINISHED
from .tables import blobs, checkpoints, requests, runs, writes
from .unpacking import Unpacker

_PER_STATEMENT = 500


def _unfinished(connection: Connection, threads: Sequence[str]) -> dict[str, str]:
    """A run counts as unfinished while it has an unknown outcome that nobody has settled."""
    open_runs = select(runs.c.thread, runs.c.id).where(
        runs.c.thread.in_(threads), runs.c.status.not_in(FINISHED)
    )
    unsettled = select(requests.c.thread, requests.c.run_id).where(
        requests.c.thread.in_(threads), requests.c.status == "pending", requests.c.kind == "unknown"
    )
    return dict(connection.execute(open_runs.union(unsettled)).all())


def erase(connection: Connection, threads: Sequence[str]) -> None:
    for table in tables.OF_A_THREAD:
        connection.execute(delete(table).where(table.c.thread.in_(threads)))


def refuse_unfinished(connection: Connection, threads: Sequence[str]) -> None:
    for thread in sorted(threads):
        lock(connection, f"thread:{thread}")
    for thread, run_id in _unfinished(connection, threads).items():
        raise RunBusy(
            f"Thread {thread!r} has the unfinished run {run_id!r}. Finish or cancel it, and settle its "
            "unknown outcomes, first.",
            run_id,
        )


def delete_threads(connection: Connection, threads: Sequence[str]) -> None:
    refuse_unfinished(connection, threads)
    erase(connection, threads)


def idle_threads(connection: Connection, before: float, among: Sequence[str] | None = None) -> list[str]:
    """The threads in which no run has changed since `before`."""
    query = select(runs.c.thread).group_by(runs.c.thread).having(func.max(runs.c.updated) < before)
    return list(connection.scalars(query if among is None else query.where(runs.c.thread.in_(among))))


def prune_threads(connection: Connection, threads: Sequence[str], before: float) -> int:
    """Delete those of the threads that are still idle and finished. Returns how many runs went."""
    for thread in sorted(threads):
        lock(connection, f"thread:{thread}")
    doomed = list(set(idle_threads(connection, before, threads)) - _unfinished(connection, threads).keys())
    count = connection.scalar(select(func.count()).where(runs.c.thread.in_(doomed)))
    erase(connection, doomed)
    connection.execute(delete(tables.starts).where(tables.starts.c.frees_at < before))
    return count or 0


def copy_checkpoints(connection: Connection, source: str, target: str) -> None:
    if connection.scalar(select(checkpoints.c.id).where(checkpoints.c.thread == target).limit(1)):
        raise UsageError(f"Thread {target!r} exists already. Copy to a new thread, or delete that one first.")
    for table in (blobs, checkpoints, writes):
        columns = [literal(target) if column.name == "thread" else column for column in table.columns]
        connection.execute(
            insert(table).from_select(list(table.columns), select(*columns).where(table.c.thread == source))
        )


def _with_ancestors_needed(kept: Collection[Row[Any]], rows: Sequence[Row[Any]]) -> set[tuple[str, str]]:
    """A DeltaChannel is rebuilt from its ancestors' writes, back to its last snapshot."""
    by_place = {(row.namespace, row.id): row for row in rows}
    needed: set[tuple[str, str]] = set()
    for start in kept:
        row: Row[Any] | None = start
        channels = set(Unpacker(start.thread).encoded(start.meta).get("counters_since_delta_snapshot", ()))
        while row:
            needed.add((row.namespace, row.id))
            channels -= {channel for channel, _ in Unpacker(row.thread).encoded(row.body)[1]}
            row = by_place.get((row.namespace, row.parent)) if channels else None
    return needed


def thin_out(connection: Connection, thread: str, run_ids: Collection[str] | None) -> None:
    """Delete the checkpoints of those runs or, with None, all but each namespace's latest.

    Checkpoints that the remaining ones cannot be read without are kept.
    """
    rows = connection.execute(
        select(checkpoints).where(checkpoints.c.thread == thread).order_by(checkpoints.c.id)
    ).all()
    if run_ids is None:
        kept = list({row.namespace: row for row in rows}.values())
    else:
        kept = [row for row in rows if row.run_id not in run_ids]
    doomed = list({(row.namespace, row.id) for row in rows} - _with_ancestors_needed(kept, rows))
    for start in range(0, len(doomed), _PER_STATEMENT):
        some = doomed[start : start + _PER_STATEMENT]
        for table, id_column in ((checkpoints, checkpoints.c.id), (writes, writes.c.checkpoint)):
            places = tuple_(table.c.namespace, id_column)
            connection.execute(delete(table).where(table.c.thread == thread, places.in_(some)))
    _sweep_blobs(connection, thread)


def _sweep_blobs(connection: Connection, thread: str) -> None:
    unpacker = Unpacker(thread)
    for table in tables.OF_A_THREAD:
        for column in table.columns:
            if table is not blobs and column.type.python_type is bytes:
                unpacker.fetch(
                    connection, connection.scalars(select(column).where(table.c.thread == thread)).all()
                )
    stored = connection.scalars(select(blobs.c.hash).where(blobs.c.thread == thread))
    unused = [name for name in stored if name not in unpacker.blobs]
    for start in range(0, len(unused), _PER_STATEMENT):
        some = blobs.c.hash.in_(unused[start : start + _PER_STATEMENT])
        connection.execute(delete(blobs).where(blobs.c.thread == thread, some))
