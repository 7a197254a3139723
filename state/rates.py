"""Rate limits that hold across all the processes that share a database."""

from sqlalchemy import Connection, delete, insert, select

from .dialects import lock, now
from .tables import starts

# A call starts a little after its slot, and by varying amounts, so slots are spaced a little wider.
_MARGIN_SECONDS = 0.03


def reserve(
    connection: Connection, bucket: str, count: int, period: float, patience: float
) -> tuple[bool, float]:
    """Book the next free start if it is within `patience` seconds. Returns whether it was, and the wait."""
    lock(connection, f"rate:{bucket}")
    moment = connection.execute(select(now())).scalar_one()
    mine = starts.c.bucket == bucket
    last = (
        connection.scalar(select(starts.c.number).where(mine).order_by(starts.c.number.desc()).limit(1)) or 0
    )
    frees_at = connection.scalar(select(starts.c.frees_at).where(mine, starts.c.number == last + 1 - count))
    wait = max(0.0, (frees_at or 0.0) - moment)
    if wait > patience:
        return False, wait
    connection.execute(delete(starts).where(mine, starts.c.frees_at < moment))
    booked = {"bucket": bucket, "number": last + 1, "frees_at": moment + wait + period + _MARGIN_SECONDS}
    connection.execute(insert(starts), booked)
    return True, wait
