"""SQL queries that the database itself holds to reading."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

import sqlalchemy as sa

from ...common.errors import DeclarationError, ToolError
from ...common.extras import require
from ...common.jsontext import dumps
from ..tool import tool
from ..toolkit import Selection, Toolkit, select
from ..values import to_json

_MOST_CHARACTERS = 1_000_000
_LARGEST_SQLITE_VALUE = 10_000_000
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_ONLY_SELECT = "Only one SELECT statement can be run here, and nothing can be changed."


class _Sqlite:
    dialect = "SQLite"

    def __init__(self, url: sa.URL) -> None:
        if url.database in (None, "", ":memory:"):
            raise DeclarationError("sql_tools opens its own connections, so SQLite must be in a file.")
        self._file = Path(str(url.database)).expanduser().resolve()
        self.engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.NullPool)

    def _connect(self) -> sqlite3.Connection:
        if not self._file.is_file():
            raise ToolError(f"The database file {self._file.name!r} does not exist.")
        return sqlite3.connect(f"{self._file.as_uri()}?mode=ro", uri=True)

    @staticmethod
    def _authorize(action: int, subject: str | None, *_: str | None) -> int:
        # A read-only file still allows ATTACH, VACUUM INTO and temporary tables; this does not.
        # Opening a virtual table (json_each, FTS) asks for the other two, which the file mode keeps harmless.
        internal = (action, subject) in (
            (sqlite3.SQLITE_UPDATE, "sqlite_master"),
            (sqlite3.SQLITE_PRAGMA, "data_version"),
        )
        return sqlite3.SQLITE_OK if action in _READING or internal else sqlite3.SQLITE_DENY

    @contextlib.contextmanager
    def query(self, sql: str, rows: int, seconds: float) -> Iterator[tuple[Any, Any]]:
        deadline = time.monotonic() + seconds
        try:
            with contextlib.closing(self._connect()) as connection:
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LARGEST_SQLITE_VALUE)
                connection.set_authorizer(self._authorize)
                connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
                cursor = connection.execute(sql)
                yield cursor.description, cursor
        except sqlite3.Error as error:
            if time.monotonic() > deadline:
                raise _too_slow(seconds) from None
            refused = "authoriz" in str(error) or isinstance(error, sqlite3.ProgrammingError)
            raise ToolError(f"{error}. {_ONLY_SELECT}" if refused else str(error)) from None


class _Postgres:
    dialect = "PostgreSQL"

    def __init__(self, url: sa.URL, allow_superuser: bool) -> None:
        self._psycopg = require("psycopg", "postgres")
        self._allow_superuser = allow_superuser
        # With no pool, no lock or setting that a query takes can outlive it.
        self.engine = sa.create_engine(url.set(drivername="postgresql+psycopg"), poolclass=sa.NullPool)

    @contextlib.contextmanager
    def query(self, sql: str, rows: int, seconds: float) -> Iterator[tuple[Any, Any]]:
        try:
            with contextlib.closing(self.engine.raw_connection()) as pooled:
                connection: Any = pooled.driver_connection
                connection.rollback()
                connection.read_only = True
                # Once a transaction has run a query, it cannot be made writable again.
                superuser, _ = connection.execute(
                    "SELECT current_setting('is_superuser'), set_config('statement_timeout', %s, true)",
                    [str(max(1, round(seconds * 1000)))],
                ).fetchone()
                if superuser == "on" and not self._allow_superuser:
                    raise ToolError(
                        "This tool is connected as a superuser, whose queries can reach the server's files. "
                        "Give sql_tools a role that may only SELECT, or pass allow_superuser=True."
                    )
                # The server declares a cursor only for a single query, and sends only the rows fetched.
                with connection.cursor(name="toolweave_query") as cursor:
                    cursor.execute(sql)
                    yield cursor.description, cursor.fetchmany(rows)
        except self._psycopg.errors.QueryCanceled:
            raise _too_slow(seconds) from None
        except self._psycopg.Error as error:
            if not error.sqlstate:
                raise
            hint = error.diag.message_hint or (_ONLY_SELECT if error.sqlstate in ("42601", "25006") else "")
            raise ToolError(f"{error.diag.message_primary}. {hint}".strip()) from None


def _too_slow(seconds: float) -> ToolError:
    return ToolError(f"The query was stopped at the limit of {seconds:g} s. Make it simpler or narrower.")


def _open(db: Any, allow_superuser: bool) -> _Sqlite | _Postgres:
    if isinstance(db, os.PathLike) or (isinstance(db, str) and "://" not in db):
        return _Sqlite(sa.URL.create("sqlite", database=os.fspath(db)))
    try:
        url = sa.make_url(getattr(db, "url", db))
    except (sa.exc.ArgumentError, ValueError):
        raise DeclarationError(
            "sql_tools takes a database URL, an Engine, or a SQLite file's path."
        ) from None
    backend = url.get_backend_name()
    if backend not in ("sqlite", "postgresql", "postgres"):
        raise DeclarationError(f"sql_tools can hold SQLite and PostgreSQL to reading, but not {backend}.")
    return _Sqlite(url) if backend == "sqlite" else _Postgres(url, allow_superuser)


def sql_tools(
    db: str | os.PathLike[str] | sa.URL | sa.Engine,
    *,
    max_rows: int = 200,
    max_seconds: float = 10,
    allow_superuser: bool = False,
    **selection: Unpack[Selection],
) -> Toolkit:
    """`query_database` and `describe_database`, for SQLite or PostgreSQL.

    Of an `Engine` only the URL is used. Nothing connects before the first call.
    """
    if max_rows < 1 or max_seconds <= 0:
        raise DeclarationError("max_rows and max_seconds must be positive.")
    database = _open(db, allow_superuser)

    @tool(
        readonly=True,
        timeout=max_seconds + 20,
        description=f"Run one SELECT statement on the {database.dialect} database. "
        f"Returns columns, at most {max_rows} rows, and whether rows were left out (truncated).",
    )
    def query_database(sql: str) -> dict[str, Any]:
        with database.query(sql, max_rows + 1, max_seconds) as (description, found):
            if description is None:
                raise ToolError(_ONLY_SELECT)
            result: dict[str, Any] = {"columns": [c[0] for c in description], "rows": [], "truncated": False}
            size = 0
            for row in found:
                cells = [
                    f"<{len(cell):,} bytes>" if isinstance(cell, bytes) else to_json(cell) for cell in row
                ]
                size += len(dumps(cells))
                if len(result["rows"]) == max_rows or size > _MOST_CHARACTERS:
                    return result | {"truncated": True}
                result["rows"].append(cells)
            return result

    @tool(readonly=True)
    def describe_database(schema: str | None = None) -> list[str]:
        """List the tables and views of the database, with their columns and foreign keys."""
        with database.engine.connect() as connection:
            inspector = sa.inspect(connection)
            if schema and schema not in (schemas := inspector.get_schema_names()):
                raise ToolError(f"There is no schema {schema!r:.80}. The schemas: {', '.join(schemas)}.")
            names = sorted([*inspector.get_table_names(schema), *inspector.get_view_names(schema)])
            return [_definition(inspector, name, schema) for name in names]

    return select([query_database, describe_database], selection)


def _definition(inspector: sa.Inspector, table: str, schema: str | None) -> str:
    quote = inspector.dialect.identifier_preparer.quote
    targets = {
        column: f" REFERENCES {quote(key['referred_table'])}({quote(target)})"
        for key in inspector.get_foreign_keys(table, schema)
        for column, target in zip(key["constrained_columns"], key["referred_columns"], strict=False)
    }
    columns = [
        quote(column["name"])
        + (
            ""
            if isinstance(column["type"], sa.types.NullType)
            else f" {column['type'].compile(inspector.dialect)}"
        )
        + targets.get(column["name"], "")
        for column in inspector.get_columns(table, schema)
    ]
    return f"{quote(table)}({', '.join(columns)})"
