"""Brings a database to this release's stored format."""

import threading
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, inspect, text

from ..common.errors import StorageError
from .dialects import begin_write, lock

VERSION_TABLE = "toolweave_version"
_FOLDER = Path(__file__).parent / "migrations"
REVISIONS = sorted(path.name[:4] for path in _FOLDER.glob("[0-9]*.py"))
_alembic_in_use = threading.Lock()  # Alembic keeps its context in module globals


def is_current(connection: Connection) -> bool:
    """Reads only, so that a database from a newer release is left untouched."""
    version = None
    if inspect(connection).has_table(VERSION_TABLE):
        version = connection.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar()
    connection.rollback()
    if version is not None and version not in REVISIONS:
        raise StorageError(
            f"The database has stored format {version}, from a newer release of Toolweave; this one reads "
            f"up to {REVISIONS[-1]}. Upgrade Toolweave. The database was not changed."
        )
    return version == REVISIONS[-1]


def upgrade(connection: Connection) -> None:
    """One transaction under one lock, so processes that start together take turns."""
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext, MigrationStep
    from alembic.script import ScriptDirectory

    with _alembic_in_use:
        scripts = ScriptDirectory(_FOLDER, version_locations=[_FOLDER])

        def steps(heads: tuple[str, ...], _: MigrationContext) -> list[Any]:
            missing = scripts.iterate_revisions("head", heads[0] if heads else "base")
            return [
                MigrationStep.upgrade_from_script(scripts.revision_map, s) for s in reversed(list(missing))
            ]

        begin_write(connection)
        lock(connection, "schema")
        context = MigrationContext.configure(connection, opts={"fn": steps, "version_table": VERSION_TABLE})
        with Operations.context(context):
            context.run_migrations()
        connection.commit()
