"""Opens a database from a URL or an Engine, and runs reads and writes on it."""

import os
import re
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from ..common.errors import StorageError
from . import schema
from .dialects import is_passing, make_engine, use_write_ahead_log
from .ownership import Owner
from .rows import Rows
from .writer import Job, Origin, Writer

T = TypeVar("T")
DEFAULT_PATH = Path(".toolweave/toolweave.db")
_OUTAGE_SECONDS = 30
_EXAMPLES = "Use sqlite:///runs.db or postgresql://user:password@host/name."
_FILE_NAME = re.compile(r"(?!.*://).+\.(db|sqlite3?)")

_open: "weakref.WeakValueDictionary[object, Database]" = weakref.WeakValueDictionary()
_opening = threading.RLock()


def resolve_url(db: "str | os.PathLike[str] | URL | None") -> URL:
    """The URL that `db` stands for: `$TOOLWEAVE_DB` or the default file when it is None."""
    source = db or os.environ.get("TOOLWEAVE_DB") or DEFAULT_PATH
    try:
        is_path = isinstance(source, os.PathLike) or bool(_FILE_NAME.fullmatch(str(source)))
        url = URL.create("sqlite", database=str(source)) if is_path else make_url(source)  # type: ignore[arg-type]
    except (ArgumentError, ValueError):
        # The text is not repeated: it may hold a password.
        raise StorageError(f"The database setting is not a URL. {_EXAMPLES}") from None
    if url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise StorageError(f"Toolweave cannot store runs in {url.get_backend_name()!r}. {_EXAMPLES}")
    if url.get_backend_name() == "sqlite" and url.host:  # it would be taken for a database in memory
        raise StorageError(f"A SQLite URL has three slashes before its file's name. {_EXAMPLES}")
    if url.get_backend_name() == "sqlite" and not _in_memory(url):
        return url.set(database=os.path.realpath(os.path.expanduser(str(url.database))))
    return url


def _in_memory(url: URL) -> bool:
    return url.get_backend_name() == "sqlite" and (url.database or ":memory:") == ":memory:"


class Database:
    """One for each URL or Engine in a process, so that all its runs share commits."""

    def __init__(self, url: URL, engine: Engine | None) -> None:
        self._passwords = [str(secret) for secret in (url.password, url.query.get("password")) if secret]
        self.name = url.difference_update_query(["password", "sslpassword"]).render_as_string()
        if "@" in f"{url.host}{url.database}" and url.password:  # an unescaped @ split the password
            raise StorageError("The database URL has more than one '@'. Write an @ in the password as %40.")
        if _in_memory(url):
            # Threads cannot share an in-memory database, so a file that goes with this object stands in.
            folder = tempfile.mkdtemp(prefix="toolweave-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            url, engine = URL.create("sqlite", database=f"{folder}/memory.db"), None
        self.path = Path(os.path.realpath(str(url.database))) if url.get_backend_name() == "sqlite" else None
        self._owns_engine = engine is None
        if engine is None:
            engine = make_engine(url)
            weakref.finalize(self, engine.dispose)
        elif self.path is None:
            engine = engine.execution_options(isolation_level="READ COMMITTED")
        self.engine = engine
        self._start()
        self._connected(self._prepare, patience=0)

    def _start(self) -> None:
        self._writer = Writer(self._connected)
        self.owner = Owner(self)

    def _prepare(self, connection: Connection) -> None:
        if not schema.is_current(connection):
            if self._owns_engine:
                use_write_ahead_log(connection)
            schema.upgrade(connection)

    @classmethod
    def open(cls, db: Any = None) -> "Database":
        """`db` is a URL, a path, an Engine, or None for the default."""
        if isinstance(db, Database):
            return db
        engine = db if isinstance(db, Engine) else None
        if engine and engine.dialect.name not in ("sqlite", "postgresql"):
            raise StorageError(f"Toolweave cannot store runs in {engine.dialect.name!r}. {_EXAMPLES}")
        url = engine.url if engine else resolve_url(getattr(db, "url", db))
        with _opening:
            found = _open.get(engine or url)
            if found is None or (found.path and not found.path.exists()):
                found = _open[engine or url] = cls(url, engine)
            return found

    def read(self, query: Callable[[Connection], T]) -> T:
        return self._connected(query)

    def submit(
        self,
        action: Callable[[Connection], T] | None = None,
        *,
        rows: Rows | None = None,
        origin: Origin | None = None,
    ) -> "Future[T]":
        """Queue a write. Writes commit in the order they were queued."""
        return self._writer.submit(Job(origin, rows or {}, action))

    def _connected(self, work: Callable[[Connection], T], patience: float = _OUTAGE_SECONDS) -> T:
        deadline, pause = time.monotonic() + patience, 0.01
        while True:
            try:
                with self.engine.connect() as connection:
                    return work(connection)
            except DBAPIError as error:
                if not is_passing(error) or time.monotonic() >= deadline:
                    raise self._explain(error) from None
            time.sleep(pause)
            pause = min(pause * 2, 1)

    def _explain(self, error: DBAPIError) -> StorageError:
        cause = re.sub(r"\s+", " ", str(error.orig).partition("\nMultiple connection")[0]).strip()
        for password in self._passwords:
            cause = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", cause)
        return StorageError(
            f"Cannot use the database {self.name}: {cause}. Check the URL, and that the database is up "
            "and has room."
        )


def _before_fork() -> None:
    # SQLite forbids carrying an open connection across a fork.
    for database in list(_open.values()):
        if database.path and database._owns_engine:
            database.engine.dispose()


def _after_fork() -> None:
    for database in list(_open.values()):
        database.engine.dispose(close=False)
        database._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
