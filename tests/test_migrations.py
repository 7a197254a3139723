import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect
from stored_runs.sample import build

from toolweave import Store, ToolweaveError
from toolweave.state import schema, tables

SAMPLES = sorted(Path(__file__).parent.glob("stored_runs/*.sql"))


def test_the_migrations_arrive_at_the_declared_tables(db):
    with Store(db).database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
        assert all(name.startswith("toolweave_") for name in inspect(connection).get_table_names())


def test_a_database_from_a_newer_release_is_refused_untouched(tmp_path):
    path = tmp_path / "newer.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            "CREATE TABLE toolweave_version (version_num); INSERT INTO toolweave_version VALUES ('9999')"
        )
    before = path.read_bytes()
    with pytest.raises(ToolweaveError, match="newer release"):
        Store(path)
    assert path.read_bytes() == before


def test_every_stored_format_has_a_sample():
    assert [sample.stem for sample in SAMPLES] == schema.REVISIONS


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_waiting_run_stored_by_an_earlier_release_resumes(sample, tmp_path):
    path, effects = tmp_path / "old.db", []
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sample.read_text())
    flow = build(path, effects)
    (request,) = Store(path).pending()
    assert request.arguments == {"order_id": "o-1", "amount": "120.50"}
    request.approve(by="ada")
    run = flow.resume("waiting")
    assert (run.output, effects, run.user.scopes) == ("done", ["pay o-1 120.50"], ("pay",))
    assert [message.type for message in run.state["messages"]] == [
        "human",
        "ai",
        "human",
        "ai",
        "tool",
        "tool",
        "ai",
    ]
    assert run.state["basket"].day.year == 2027
    assert [entry.name for entry in run.entries() if entry.kind == "call"] == ["pay_order", "create_order"]
