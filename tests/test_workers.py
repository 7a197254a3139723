import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import served_bank
import standardwebhooks
from fastapi import FastAPI, Request, Response
from served_bank import ask, ledger
from serving import command, hosted, reaches
from sqlalchemy import create_engine, text, update
from support import until

from toolweave import ToolweaveError, Workflow
from toolweave.server import Webhook, Worker
from toolweave.server.worker import MOST_DEATHS
from toolweave.state import tables
from toolweave.state.announcements import confirm, take_unannounced
from toolweave.state.due import Agenda, hand_to_workers
from toolweave.testing import ScriptedModel

SECRET = "whsec_" + "c2VjcmV0" * 4


@pytest.fixture
def flow(db):
    return served_bank.flow.replace(db=db)


@pytest.fixture
def local(sqlite_db):
    return served_bank.flow.replace(db=sqlite_db)


def offered(flow, seconds=0, **options):
    return [due.run_id for due in Agenda(flow.database, [flow.name], **options).offer(seconds)]


def change_row(flow, run_id, **values):
    change = update(tables.runs).filter_by(id=run_id).values(values)
    flow.database.submit(lambda connection: connection.execute(change).close()).result()


def queue_of(flow):
    return create_engine(f"sqlite:///{flow.database.path}-queue")


def drives(flow, run_id):
    return sum(entry.kind == "drive" for entry in flow.get(run_id).entries())


def test_only_runs_that_can_go_on_are_offered(flow):
    queued = flow.submit("hello")
    flow.run("hello")
    failed = flow.run("fail")
    flow.run(ask("pay", to="undecided", amount=500))
    decided = flow.run(ask("pay", to="decided", amount=500))
    decided.pending[0].approve(by="ada")
    flow.cancel(flow.submit("cancelled").id)
    Workflow("other", model=ScriptedModel(), tools=served_bank.TOOLS, db=flow.database).submit("hello")

    assert offered(flow) == [decided.id, queued.id]
    assert offered(flow, 60) == [decided.id, queued.id]
    assert offered(flow) == []
    flow.database.submit(lambda connection: hand_to_workers(connection, failed.id)).result()
    assert offered(flow) == [failed.id]


@pytest.mark.parametrize("left", [{"status": "interrupted"}, {"status": "running", "lease_until": 1.0}])
def test_a_run_that_a_script_left_is_taken_only_when_adopted(flow, left):
    run = flow.run(ask("pay", to="bob", amount=500))
    change_row(flow, run.id, **left)
    assert offered(flow) == []
    assert offered(flow, adopt=True) == [run.id]
    assert offered(flow) == [run.id]


def test_a_worker_drives_what_is_queued_decided_or_expired(flow):
    of_a_script = flow.run(ask("pay", to="bob", amount=500))
    of_a_script.pending[0].approve(by="ada")
    with Worker(flow):
        small, large, late, failing = (
            flow.submit(given)
            for given in (
                ask("pay", to="cy", amount=5),
                ask("pay", to="dee", amount=700),
                ask("hurry"),
                "fail",
            )
        )
        reaches(flow, failing.id, "failed")
        reaches(flow, large.id, "waiting").pending[0].approve(by="ada")
        for run in (of_a_script, small, large):
            reaches(flow, run.id, "done")
        assert "Nobody approved this call in time" in reaches(flow, late.id, "done").output
    assert sorted(ledger()) == [["failing"], ["pay", "bob", 500], ["pay", "cy", 5], ["pay", "dee", 700]]
    assert offered(flow) == []


def test_waiting_runs_hold_no_worker_and_are_not_queued_again(local):
    woken = local.run(ask("pay", to="bob", amount=500))
    change_row(local, woken.id, decided=True)
    waiting = [local.submit(ask("pay", to="bob", amount=500)) for _ in range(3)]
    with Worker(local, concurrency=1):
        reaches(local, local.submit("hello").id, "done")
    assert [drives(local, run.id) for run in (woken, *waiting)] == [2, 1, 1, 1]
    assert offered(local) == []


def test_a_run_that_the_code_cannot_continue_waits_for_the_next_deploy(local, caplog):
    run = local.run(ask("pay", to="bob", amount=500))
    run.pending[0].approve(by="ada")
    changed = Workflow(
        "bank", model=ScriptedModel(served_bank.script), tools=[served_bank.wire], db=local.database
    )
    with Worker(changed):
        until(lambda: "'pay', which is gone" in caplog.text)
        reaches(local, local.submit("hello").id, "done")
    assert (caplog.text.count("which is gone"), offered(local), drives(local, run.id)) == (1, [], 1)
    with Worker(local):
        reaches(local, run.id, "done")


def test_a_ticket_holds_json_ids_and_one_lost_with_its_worker_is_issued_again(local):
    with Worker(local):
        run = local.submit("a private text")
        reaches(local, run.id, "done")
    lost = local.submit("hello")
    with queue_of(local).begin() as queue:
        stored = "\n".join(queue.connection.driver_connection.iterdump())
        assert queue.scalars(text("SELECT serialization FROM workflow_status")).all() == ["portable_json"]
        assert f'["{run.id}",0]' in stored.replace(" ", "") and "private" not in stored
        # As a worker leaves it that dies between taking the ticket and claiming the run.
        copied = "\n".join(line for line in stored.splitlines() if run.id in line).replace(run.id, lost.id)
        queue.connection.driver_connection.executescript(copied)
        queue.execute(text("UPDATE workflow_status SET status = 'PENDING', started_at_epoch_ms = 1"))
    with Worker(local):
        reaches(local, lost.id, "done")


def test_used_tickets_are_deleted(local, monkeypatch):
    monkeypatch.setattr("toolweave.server.worker._TIDY_SECONDS", 0)
    with Worker(local), queue_of(local).connect() as queue:
        reaches(local, local.submit("hello").id, "done")
        until(lambda: queue.scalar(text("SELECT count(*) FROM workflow_status")) == 0)


def test_a_worker_on_sqlite_neither_connects_nor_listens(local):
    sockets, watching = [], threading.Event()
    events = ("socket.connect", "socket.bind", "socket.getaddrinfo", "socket.sendto", "pickle.find_class")
    sys.addaudithook(lambda event, facts: event in events and watching.is_set() and sockets.append(facts))
    watching.set()
    try:
        with Worker(local):
            reaches(local, local.submit("hello").id, "done")
    finally:
        watching.clear()
    assert sockets == []


def test_sigterm_lets_a_started_write_finish_and_another_worker_goes_on(local, sqlite_db):
    run = local.submit(ask("slow_write", name="go"))
    with command("worker", "served_bank", "--db", sqlite_db) as process:
        until(ledger)
        process.send_signal(signal.SIGTERM)
        assert any(line.startswith("Stopping") for line in process.stdout)
        Path("go").touch()
        assert process.wait() == 0
    with Worker(local):
        assert reaches(local, run.id, "done").output == "Finished: Written."
    assert ledger() == [["began", "go"], ["ended", "go"]]


def test_a_frozen_worker_that_was_replaced_repeats_nothing(postgres_db):
    flow = served_bank.flow.replace(db=postgres_db)
    calls = json.loads(ask("slow_read", name="go")) + json.loads(ask("pay", to="bob", amount=5))
    run = flow.submit(json.dumps(calls))
    with command("worker", "served_bank", "--db", postgres_db) as frozen:
        until(ledger)
        frozen.send_signal(signal.SIGSTOP)
        Path("go").touch()
        with Worker(flow):
            reaches(flow, run.id, "done")
        frozen.send_signal(signal.SIGCONT)
        reaches(flow, flow.submit("Are you back?").id, "done")
    assert ledger().count(["pay", "bob", 5]) == 1


def test_a_run_that_keeps_killing_its_worker_fails(local, sqlite_db):
    run = local.submit(ask("crash"))
    for deaths in (0, MOST_DEATHS - 2):
        change_row(local, run.id, deaths=deaths)  # the deaths in between would only take time
        with command("worker", "served_bank", "--db", sqlite_db) as process:
            assert process.wait() == 9
    with command("worker", "served_bank", "--db", sqlite_db):
        run = reaches(local, run.id, "failed")
    assert f"died {MOST_DEATHS} times in a row" in run.error
    assert ledger() == [["crash"]] * 2
    assert [(request.kind, request.tool) for request in run.pending] == [("unknown", "crash")]


def test_no_run_is_lost_or_repeated_while_workers_are_killed(postgres_db):
    script = Path(__file__).parents[1] / "benchmarks/workers.py"
    options = ["--db", postgres_db, "--runs", "50", "--kills", "2", "--lease", "3", "--seconds", "100"]
    result = json.loads(subprocess.check_output([sys.executable, script, "chaos", *options]))
    assert (result["done"], result["missing_effects"], result["repeated_effects"]) == (50, 0, 0)
    assert result["takeovers"] > 0


def test_the_webhook_is_signed_and_sent_until_it_is_taken(local):
    receiver, got = FastAPI(), []

    @receiver.post("/hook")
    async def hook(request: Request):
        got.append((await request.body(), dict(request.headers)))
        return Response(status_code=500 if len(got) == 1 else 204)

    request = local.run(ask("pay", to="a private name", amount=500)).pending[0]
    with hosted(receiver) as url, Worker(local, webhook=Webhook(f"{url}/hook", SECRET, timeout=1)):
        until(lambda: len(got) >= 2)
    first, second = (standardwebhooks.Webhook(SECRET).verify(*each) for each in got[:2])
    assert first == second and got[0][1]["webhook-id"] == got[1][1]["webhook-id"]
    assert (first["type"], first["data"]["id"], first["data"]["tool"]) == (
        "request.waiting",
        request.id,
        "pay",
    )
    assert b"private" not in got[0][0]


def test_a_request_is_announced_until_it_is_confirmed_or_decided(flow):
    told, decided, open_one = (flow.run(ask("pay", to="bob", amount=500)).pending[0] for _ in range(3))
    assert take_unannounced(flow.database, ["bank"], 0, 9) == [told.id, decided.id, open_one.id]
    confirm(flow.database, told.thread, told.id)
    decided.reject(by="ada")
    assert take_unannounced(flow.database, ["bank"], 60, 9) == [open_one.id]
    assert take_unannounced(flow.database, ["bank"], 60, 9) == []


def test_mistakes_in_setting_up_are_explained(local):
    elsewhere = Workflow("other", model=ScriptedModel(), tools=served_bank.TOOLS)
    keyless = local.replace(model="openai:gpt-4o-mini")
    for mistake, told in [
        (lambda: Worker([]), "no workflow"),
        (lambda: Worker([local, elsewhere]), "several databases"),
        (lambda: Worker(local, concurrency=0), "at least 1"),
        (Worker(keyless).start, "OPENAI_API_KEY"),
        (lambda: Webhook("http://127.0.0.1/", "short"), "openssl rand"),
        (lambda: Webhook("127.0.0.1", SECRET), "must start with"),
    ]:
        with pytest.raises(ToolweaveError, match=told):
            mistake()
    with Worker(local), pytest.raises(ToolweaveError, match="has a worker already"):
        Worker(local).start()


def test_without_the_extra_the_command_names_it():
    program = "import sys; sys.modules['dbos'] = None; from toolweave.cli import main; main(['worker', 'x'])"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, "needs the 'server' extra" in ended.stderr) == (2, True)
