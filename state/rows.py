"""Puts rows into tables, many to a statement.

`executemany` will not do. psycopg sends it as a pipeline, during which PostgreSQL does not time out an idle
transaction, so a process that froze there would keep its run locked for good.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Table

from . import tables

Rows = Mapping[Table, Sequence[Mapping[str, Any]]]
_ROWS_PER_STATEMENT = 64


@cache
def _statement(table: Table, count: int, paramstyle: str) -> str:
    """In the driver's own form, since SQLAlchemy's binding takes longer than SQLite's writing."""
    names, keys = table.columns.keys(), table.primary_key.columns.keys()
    replace = "UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
    on_conflict = {
        tables.blobs: "NOTHING",
        tables.requests: "NOTHING",  # a decision may have come in since
        tables.writes: f"{replace} WHERE excluded.slot < 0",  # LangGraph replaces only its special writes
    }.get(table, replace)
    row = f"({', '.join('?' if paramstyle == 'qmark' else '%s' for _ in names)})"
    return (
        f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {', '.join([row] * count)} "
        f"ON CONFLICT ({', '.join(keys)}) DO {on_conflict}"
    )


@cache
def _getters(table: Table) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    return itemgetter(*table.primary_key.columns.keys()), itemgetter(*table.columns.keys())


def put_rows(connection: Connection, rows: Rows) -> None:
    for table, given in rows.items():
        key_of, values_of = _getters(table)
        # A statement may not touch a row twice, so a row's second version waits for all the first ones.
        seen: Counter[Any] = Counter()
        by_version: dict[int, list[Any]] = defaultdict(list)
        for row in given:
            seen[key := key_of(row)] += 1
            by_version[seen[key]].append(values_of(row))
        for values in by_version.values():
            for start in range(0, len(values), _ROWS_PER_STATEMENT):
                part = values[start : start + _ROWS_PER_STATEMENT]
                statement = _statement(table, len(part), connection.dialect.paramstyle)
                connection.exec_driver_sql(statement, tuple(chain.from_iterable(part)))
