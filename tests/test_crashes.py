"""Real processes, real signals and an outside ledger."""

import asyncio
import contextlib
import os
import resource
import signal
import threading
import time
from pathlib import Path

import pytest
from crashes import EFFECTS, Ledger, build, faults, finish, live, operate, processes, shorten_leases, spawn
from sqlalchemy import Pool, event
from support import statuses, until

from toolweave import AlreadyDecided, RunBusy, Store, Workflow, tool
from toolweave.testing import ScriptedModel, call


def killed_and_resumed(db, folder, point):
    """The doubts that a person was shown; None if the run ended before it reached that point."""
    exit_code = finish(spawn(live, db, folder, point, kill_at=point))
    assert exit_code in (0, -signal.SIGKILL)
    ledger, doubts = Ledger(folder / f"{point}.effects"), Ledger(folder / f"{point}.doubts")
    operate(build(db, ledger), ledger, doubts, point)
    assert faults(db, folder, point) == [], f"killed {point}"
    return doubts.lines() if exit_code else None


@pytest.mark.timeout(300)
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_at_every_commit_repeats_and_loses_nothing(db, tmp_path, when):
    commits = 0
    while killed_and_resumed(db, tmp_path, f"{when} commit {commits}") is not None:
        commits += 1
    assert commits > 15


@pytest.mark.parametrize(("when", "decision"), [("before", "retried"), ("after", "settled")])
def test_a_kill_at_every_effect_surfaces_as_unknown(db, tmp_path, when, decision):
    for effect in EFFECTS:
        assert f"{effect}: {decision}" in killed_and_resumed(db, tmp_path, f"{when} {effect}")


def test_a_kill_between_a_skills_calls_repeats_neither(db, tmp_path):
    doubts = killed_and_resumed(db, tmp_path, "inside the skill")
    assert not [doubt for doubt in doubts if doubt.startswith(("pack", "label"))]


def writing(db, ledger, *numbers, during=lambda number: None, **options):
    def write(number: int):
        during(number)
        ledger.add(f"write {number}")

    model = ScriptedModel(
        lambda messages: "done" if messages[-1].type == "tool" else [call(write, number=n) for n in numbers]
    )
    return Workflow("w", model=model, tools=[tool(write, **options)], db=db)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


def die_in_a_write(db, ledger):
    writing(db, ledger, 1, during=lambda _: os.kill(os.getpid(), signal.SIGKILL)).run("go", run_id="r")


def test_on_sqlite_a_dead_owner_is_noticed_at_once(sqlite_db, ledger):
    finish(spawn(die_in_a_write, sqlite_db, ledger))
    assert [run.id for run in Store(sqlite_db).runs(status="interrupted")] == ["r"]
    assert [request.kind for request in Store(sqlite_db).cancel("r").pending] == ["unknown"]


@pytest.mark.parametrize("options", [{"idempotent": True}, {"reconcile": lambda: None}])
def test_after_a_crash_a_write_that_can_be_repeated_safely_needs_nobody(sqlite_db, ledger, options):
    finish(spawn(die_in_a_write, sqlite_db, ledger))
    assert (writing(sqlite_db, ledger, 1, **options).resume("r").status, ledger.lines()) == (
        "done",
        ["write 1"],
    )


def decide_and_resume(db, ledger, start, name):
    flow = writing(db, ledger, 1, approval=True, during=lambda _: time.sleep(0.2))
    (request,) = flow.get("r").pending
    start.wait()
    with contextlib.suppress(AlreadyDecided):
        request.approve(by=name)
        ledger.add("decided")
    with contextlib.suppress(RunBusy):
        flow.resume("r")


def test_eight_processes_make_one_decision_and_one_payment(db, ledger):
    writing(db, ledger, 1, approval=True).run("go", run_id="r")
    start = processes.Barrier(8)
    racers = [spawn(decide_and_resume, db, ledger, start, f"clerk {n}") for n in range(8)]
    assert [finish(racer) for racer in racers] == [0] * 8
    assert (sorted(ledger.lines()), Store(db).get("r").status) == (["decided", "write 1"], "done")


def freeze_in_a_write(db, ledger):
    shorten_leases(3)
    writing_began, thawed = threading.Event(), threading.Event()

    # Between two renewals of the lease, since a freeze inside a commit would lock SQLite for everyone.
    @event.listens_for(Pool, "checkin")
    def freeze(*_):
        on_writer = threading.current_thread().name == "toolweave-writer"
        if on_writer and writing_began.is_set() and not thawed.is_set():
            signal.raise_signal(signal.SIGSTOP)
            thawed.set()

    flow = writing(db, ledger, 1, 2, during=lambda _: writing_began.set() or thawed.wait())
    try:
        flow.run("go", run_id="r")
    except RunBusy:
        ledger.add("fenced")


def test_an_owner_that_was_frozen_and_replaced_starts_nothing(db, ledger):
    frozen = spawn(freeze_in_a_write, db, ledger)
    until(lambda: Store(db).runs(status="interrupted"))
    flow = writing(db, ledger, 1, 2)
    flow.resume("r").pending[0].settle(by="ada")
    assert flow.resume("r").status == "done"
    os.kill(frozen.pid, signal.SIGCONT)
    assert finish(frozen) == 0
    assert (ledger.lines(), flow.get("r").status) == (["write 2", "write 1", "fenced"], "done")


def be_signalled(db, ledger, number, blocking):
    def during(_):
        os.kill(os.getpid(), number)
        time.sleep(0.3)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    flow = writing(db, ledger, 1, 2, during=during)
    with contextlib.suppress(KeyboardInterrupt):
        flow.run("go", run_id="r") if blocking else asyncio.run(flow.arun("go", run_id="r"))
        ledger.add("went on")


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGINT, 0), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_lets_the_started_write_finish(sqlite_db, ledger, number, exit_code, blocking):
    assert finish(spawn(be_signalled, sqlite_db, ledger, number, blocking)) == exit_code
    flow = writing(sqlite_db, ledger, 1, 2)
    assert (flow.get("r").status, ledger.lines()) == ("interrupted", ["write 1"])
    assert (flow.resume("r").status, ledger.lines()) == ("done", ["write 1", "write 2"])


def wait_to_be_cancelled(db, ledger):
    def during(_):
        ledger.add("began")
        until(lambda: "cancel sent" in ledger.lines())

    ledger.add(writing(db, ledger, 1, 2, during=during).run("go", run_id="r").status)


def test_a_cancel_from_another_process_stops_the_next_write(db, ledger, monkeypatch):
    monkeypatch.setattr("toolweave.state.tenure._CANCEL_PATIENCE", 0.1)
    owner = spawn(wait_to_be_cancelled, db, ledger)
    until(ledger.lines)
    assert Store(db).cancel("r").status == "running"
    ledger.add("cancel sent")
    assert (finish(owner), ledger.lines()[2:]) == (0, ["write 1", "cancelled"])


def run_fifty(db, ledger, start):
    start.wait()
    flow = writing(db, ledger, 1, 2)
    assert [flow.run("go").error for _ in range(50)] == [None] * 50


def test_eight_processes_start_on_one_new_database_and_share_it(db, ledger):
    start = processes.Barrier(8)
    assert [finish(process) for process in [spawn(run_fifty, db, ledger, start) for _ in range(8)]] == [0] * 8
    assert (len(Store(db).runs(status="done")), ledger.counts()) == (400, {"write 1": 400, "write 2": 400})


def fill_the_disk(db, ledger):
    def during(_):
        size = Path(db.removeprefix("sqlite:///") + "-wal").stat().st_size
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    run = writing(db, ledger, 1, 2, during=during).run("go", run_id="r")
    ledger.add(f"{run.status}: {run.error.partition(' sqlite')[0]}")


def test_when_a_commit_fails_no_further_write_starts_and_the_run_resumes_later(sqlite_db, ledger):
    assert finish(spawn(fill_the_disk, sqlite_db, ledger)) == 0
    assert ledger.lines() == ["write 1", "interrupted: Cannot use the database"]
    flow = writing(sqlite_db, ledger, 1, 2)
    flow.resume("r").pending[0].settle(by="ada")
    assert (statuses(flow.resume("r")), ledger.lines()[2:]) == (["done", "done"], ["write 2"])


def call_at_a_limited_rate(db, ledger, start):
    start.wait()
    writing(db, ledger, *range(4), rate_limit="5/hour", readonly=True).run("go")


def test_two_processes_together_stay_within_one_rate_limit(db, ledger):
    start = processes.Barrier(2)
    assert [finish(p) for p in [spawn(call_at_a_limited_rate, db, ledger, start) for _ in range(2)]] == [0, 0]
    assert len(ledger.lines()) == 5
