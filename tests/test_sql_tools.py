import uuid

import pytest
import sqlalchemy as sa

from toolweave import ToolError
from toolweave.common.errors import DeclarationError
from toolweave.tools import sql_tools

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


def execute(url, *statements):
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        results = [connection.exec_driver_sql(statement) for statement in statements]
        return results[-1].all() if results[-1].returns_rows else None


def fill(url):
    execute(
        url,
        "CREATE TABLE shops (id INTEGER PRIMARY KEY, name TEXT)",
        'CREATE TABLE "sales 2024" (shop INTEGER REFERENCES shops (id), amount INTEGER)',
        "INSERT INTO shops VALUES (1, 'Oslo'), (2, '北京'), (3, NULL)",
    )
    return url


@pytest.fixture
def kit(db):
    # A role that may do anything shows that the tool alone holds queries to reading.
    return sql_tools(fill(db), max_rows=3, max_seconds=0.5, allow_superuser=True)


def test_a_query_gives_columns_and_rows(kit):
    found = kit["query_database"](
        "SELECT id, name, ':a %s;' AS odd FROM shops WHERE name LIKE '%京'; -- done"
    )
    assert found == {"columns": ["id", "name", "odd"], "rows": [[2, "北京", ":a %s;"]], "truncated": False}


def test_rows_stop_at_the_limit(kit):
    assert not kit["query_database"]("SELECT * FROM shops")["truncated"]
    found = kit["query_database"](ENDLESS + "SELECT i FROM n")
    assert (found["rows"], found["truncated"]) == ([[1], [2], [3]], True)


def test_a_query_stops_at_the_time_limit(kit):
    with pytest.raises(ToolError, match=r"limit of 0\.5 s"):
        kit["query_database"](ENDLESS + "SELECT count(*) FROM n")


def test_the_database_refuses_every_change(kit, db, tmp_path):
    for sql in [
        "DELETE FROM shops",
        "UPDATE shops SET name = 'x' RETURNING id",
        "WITH gone AS (DELETE FROM shops RETURNING id) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM shops",
        "SELECT 1; DELETE FROM shops",
        "SELECT 1; COMMIT; DELETE FROM shops",
        "SELECT set_config('transaction_read_only', 'off', true)",
        "SELECT * INTO copied FROM shops",
        "CREATE TEMP TABLE t (a INTEGER)",
        "DROP TABLE shops",
        f"ATTACH '{tmp_path}/other.db' AS other",
        f"VACUUM INTO '{tmp_path}/other.db'",
        "PRAGMA writable_schema = ON",
        "UPDATE sqlite_master SET sql = ''",
        "",
    ]:
        with pytest.raises(ToolError):
            kit["query_database"](sql)
    assert execute(db, "SELECT name FROM shops ORDER BY id") == [("Oslo",), ("北京",), (None,)]
    assert not (tmp_path / "other.db").exists()


def test_a_mistake_reaches_the_model_in_the_databases_words(kit):
    with pytest.raises(ToolError, match="nmae"):
        kit["query_database"]("SELECT nmae FROM shops")


def test_tables_are_described(kit):
    assert kit["describe_database"]() == [
        '"sales 2024"(shop INTEGER REFERENCES shops(id), amount INTEGER)',
        "shops(id INTEGER, name TEXT)",
    ]


def test_sqlite_virtual_tables_can_be_read(tmp_path):
    file = tmp_path / "a b#1.db"
    execute(f"sqlite:///{file}", "CREATE VIRTUAL TABLE t USING fts5(a)", "INSERT INTO t VALUES ('red fox')")
    query = sql_tools(file)["query_database"]
    assert query("SELECT a, x'0102' FROM t WHERE t MATCH 'fox'")["rows"] == [["red fox", "<2 bytes>"]]
    assert query("SELECT value FROM json_each('[7]')")["rows"] == [[7]]


def test_a_postgres_function_cannot_write(postgres_db):
    execute(fill(postgres_db), "CREATE FUNCTION wipe() RETURNS void AS 'DELETE FROM shops' LANGUAGE sql")
    with pytest.raises(ToolError, match="read-only transaction"):
        sql_tools(postgres_db, allow_superuser=True)["query_database"]("SELECT wipe()")


def test_a_postgres_query_cannot_lift_its_time_limit(postgres_db):
    query = sql_tools(postgres_db, max_seconds=0.2, allow_superuser=True)["query_database"]
    with pytest.raises(ToolError, match="limit"):
        query("SELECT set_config('statement_timeout', '0', false), pg_sleep(60)")


def test_a_postgres_superuser_is_refused_and_a_plain_role_is_not(postgres_db):
    with pytest.raises(ToolError, match="superuser"):
        sql_tools(postgres_db)["query_database"]("SELECT 1")
    role = f"reader_{uuid.uuid4().hex}"
    execute(fill(postgres_db), f"CREATE ROLE {role} LOGIN PASSWORD 'pw'", f"GRANT SELECT ON shops TO {role}")
    query = sql_tools(sa.make_url(postgres_db).set(username=role, password="pw"))["query_database"]
    assert query("SELECT count(*), 1.50, DATE '2024-01-31' FROM shops")["rows"] == [[3, "1.50", "2024-01-31"]]


def test_a_missing_file_is_not_created(tmp_path):
    for name, arguments in (("query_database", ["SELECT 1"]), ("describe_database", [])):
        with pytest.raises(ToolError, match="does not exist"):
            sql_tools("typo.db")[name](*arguments)
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize(("url", "message"), [("mysql://u@h/d", "not mysql"), ("sqlite://", "in a file")])
def test_a_database_that_cannot_be_held_to_reading_is_refused(url, message):
    with pytest.raises(DeclarationError, match=message):
        sql_tools(url)
