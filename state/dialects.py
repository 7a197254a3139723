"""All that differs between SQLite and PostgreSQL. The rest of the SQL is written once."""

import os
import time
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Double, Engine, create_engine, func, select
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from ..common.errors import StorageError
from ..common.extras import require

_BUSY_SECONDS = 60
# Without these, a server that vanishes from the network is waited for for hours.
_POSTGRES_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 20_000}
# A process frozen inside a transaction must lose its row locks before it loses its lease.
_POSTGRES_BEGIN = (
    "SELECT set_config('synchronous_commit', 'on', true), "
    "set_config('idle_in_transaction_session_timeout', '8s', true)"
)


class now(FunctionElement[float]):
    """The database's clock, so that machines need not agree on the time."""

    type = Double()
    inherit_cache = True


@compiles(now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS DOUBLE PRECISION)"


def make_engine(url: URL) -> Engine:
    if url.get_backend_name() == "sqlite":
        _create_private(Path(str(url.database)))
        options = {"check_same_thread": False, "timeout": _BUSY_SECONDS}
        return create_engine(url.set(drivername="sqlite"), connect_args=options, hide_parameters=True)
    require("psycopg", "postgres")
    timeouts = {name: url.query.get(name, value) for name, value in _POSTGRES_TIMEOUTS.items()}
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        # Prepared statements belong to a session, which PgBouncer's transaction mode does not keep.
        connect_args={"prepare_threshold": None, **timeouts},
        isolation_level="READ COMMITTED",
        hide_parameters=True,
    )


def _create_private(path: Path) -> None:
    try:
        if path.parent.name == ".toolweave":
            path.parent.mkdir(mode=0o700, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        pass
    except OSError as error:
        raise StorageError(
            f"Cannot create the database {path}: {error.strerror}. Check that its folder exists and is "
            "writable."
        ) from None


def use_write_ahead_log(connection: Connection) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while connection.dialect.name == "sqlite":
        try:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            return connection.rollback()
        except OperationalError as error:
            # SQLite does not wait for the lock that this change needs.
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            connection.rollback()
            time.sleep(0.01)
    return None


def begin_write(connection: Connection) -> None:
    """Start a transaction whose commit reaches the disk."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(_POSTGRES_BEGIN)
        return
    driver: Any = connection.connection.driver_connection
    connection.begin()
    if driver.in_transaction:  # the application's engine begins by itself, without the write lock
        driver.execute("ROLLBACK")
    if "toolweave" not in connection.info:
        connection.exec_driver_sql("PRAGMA synchronous=FULL")
        connection.exec_driver_sql("PRAGMA secure_delete=ON")
        connection.exec_driver_sql(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")
        connection.info["toolweave"] = True
    connection.exec_driver_sql("BEGIN IMMEDIATE")


def lock(connection: Connection, name: str) -> None:
    """Exclude other writers of `name` until the transaction ends. SQLite has only one writer anyway."""
    if connection.dialect.name != "sqlite":
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(f"toolweave:{name}", 0))))


def is_passing(error: DBAPIError) -> bool:
    """Whether trying again may help: a lost connection, a restart or a deadlock."""
    if not hasattr(error.orig, "sqlstate"):
        return False
    state = getattr(error.orig, "sqlstate", None)
    lost = state is None and isinstance(error, OperationalError)
    return (
        error.connection_invalidated or lost or str(state).startswith(("08", "40", "57P", "25P03", "53300"))
    )
