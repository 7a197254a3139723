"""What only a database server can do to a run."""

import socket
import subprocess
import threading
from pathlib import Path

import pytest
from crashes import Ledger, build, faults, operate
from postgres import SERVER_USER, find_program, free_port
from sqlalchemy import create_engine, event
from support import flow_of, statuses, until

from toolweave import tool
from toolweave.testing import call


@pytest.mark.parametrize("mishap", ["restart", "dropped connections"])
def test_a_run_survives(cluster, postgres_db, mishap):
    effects, restarting = [], threading.Timer(1, cluster.start)

    @tool
    def write(number: int):
        effects.append(number)
        if number == 1 and mishap == "restart":
            cluster.stop()
            restarting.start()
        elif number == 1:
            cluster.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'test%'"
            )

    flow = flow_of([write], [call(write, number=1), call(write, number=2)], db=postgres_db)
    run = flow.run("go")
    if mishap == "restart":
        restarting.join()
    assert (run.status, statuses(run), effects) == ("done", ["done", "done"], [1, 2])


@pytest.fixture
def bouncer(cluster, postgres_db):
    port, folder = free_port(), Path(cluster.folder)
    settings = f"""
[databases]
* = host=127.0.0.1 port={cluster.port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
server_reset_query = DISCARD ALL
server_reset_query_always = 1
"""
    (folder / "bouncer.ini").write_text(settings)
    command = [find_program("pgbouncer"), "-q", "bouncer.ini"]
    with subprocess.Popen(command, cwd=folder, user=SERVER_USER) as process:

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            until(listening)
            yield postgres_db.replace(f":{cluster.port}/", f":{port}/")
        finally:
            process.kill()


def test_it_works_behind_pgbouncer_in_transaction_mode(bouncer, tmp_path):
    for run_id in ("a", "b", "c"):
        ledger = Ledger(tmp_path / f"{run_id}.effects")
        operate(build(bouncer, ledger), ledger, Ledger(tmp_path / "doubts"), run_id)
        assert faults(bouncer, tmp_path, run_id) == []


def test_no_write_is_pipelined_since_a_frozen_pipeline_keeps_its_locks(postgres_db):
    engine, pipelined = create_engine(postgres_db), set()
    event.listen(engine, "before_cursor_execute", lambda *arguments: pipelined.add(arguments[-1]))

    @tool(writes="row:{number}")
    def write(number: int):
        return str(number) * 200

    run = flow_of([write], [call(write, number=number) for number in range(100)], db=engine).run("go")
    assert (statuses(run), pipelined) == (["done"] * 100, {False})
    engine.dispose()
