"""A workflow whose effects go to an outside ledger, and real processes that run it and get killed."""

import collections
import itertools
import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

from sqlalchemy import Engine, event
from sqlalchemy.pool import Pool

from toolweave import END, START, Gate, RunBusy, Store, ToolCall, ToolContext, ToolGroup, Workflow, tool
from toolweave.state import ownership
from toolweave.testing import ScriptedModel, call

EFFECTS = ["reserve a", "reserve b", "order", "pay o-1", "pack", "label", "book", "mail"]

# A fork server imports LangChain once, where each fresh process would take seconds.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["crashes", "alembic.operations", "alembic.script", "filelock", "psycopg"])
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)


def spawn(function, *arguments, **options):
    process = processes.Process(target=function, args=arguments, kwargs=options, daemon=True)
    process.start()
    return process


def finish(process):
    process.join(100)
    return process.exitcode


def shorten_leases(seconds=0.5):
    ownership.LEASE_SECONDS, ownership._RENEW_SECONDS = seconds, seconds / 5
    from toolweave.state import runs

    runs.LEASE_SECONDS = seconds
    runs._INSERT = runs._INSERT.values(lease_until=runs.now() + seconds)


class Ledger:
    """What really happened, whatever the journal says."""

    def __init__(self, path):
        self.path = Path(path)

    def add(self, line):
        with self.path.open("a") as file:
            file.write(line + "\n")

    def lines(self):
        return self.path.read_text().splitlines() if self.path.exists() else []

    def counts(self):
        return collections.Counter(self.lines())


def build(db, ledger, at_point=lambda name: None):
    """Parallel calls, a dependency, an approval, a skill, a sub-agent, a gate and a call from a node."""

    def act(effect: str):
        at_point(f"before {effect}")
        ledger.add(effect)
        at_point(f"after {effect}")
        return {"order_id": "o-1"}

    @tool(writes="payment", approval=True)
    def pay(effect: str):
        return act(effect)

    @tool(writes="parcel", uses=[act])
    def ship(ctx: ToolContext):
        ctx.call(act, effect="pack")
        at_point("inside the skill")
        ctx.call(act, effect="label")

    def playing(*calls):
        return ScriptedModel(lambda messages: "done" if messages[-1].type == "tool" else list(calls))

    keyed = tool(act, writes="{effect}")
    clerk = Workflow("clerk", model=playing(call(keyed, effect="book")), tools=[keyed])
    model = playing(
        call(keyed, effect="reserve a"),
        call(keyed, effect="reserve b"),
        call(pay, effect="pay {{4.order_id}}"),
        call(keyed, effect="order"),
        call(ship),
        call("clerk", request="Book it"),
    )
    flow = Workflow("shop", model=model, db=db)
    flow.add_node("work", ToolGroup([keyed, pay, ship, clerk])).add_node("review", Gate("Mail?"))
    flow.add_node("mail", ToolCall(keyed, lambda state: {"effect": "mail"}))
    for source, target in itertools.pairwise([START, "work", "review", "mail", END]):
        flow.add_edge(source, target)
    return flow


def operate(flow, ledger, doubts, run_id="run"):
    """Do what a careful person would, until the run is done."""
    while True:
        try:
            run = flow.run("go", run_id=run_id)
        except RunBusy:  # on PostgreSQL, until the dead owner's lease runs out
            time.sleep(0.02)
            continue
        if run.status != "waiting":
            assert run.status == "done", run.error
            return
        for request in run.pending:
            if request.kind != "unknown":
                request.approve(by="ada")
                continue
            happened = request.arguments["effect"] in ledger.lines()
            doubts.add(f"{request.arguments['effect']}: {'settled' if happened else 'retried'}")
            request.settle({"order_id": "o-1"}, by="ada") if happened else request.retry(by="ada")


def live(db, folder, run_id, kill_at=None, kill_after=None):
    """Operate a run, and die at the named point or after some seconds."""
    shorten_leases(0.2 if db.startswith("postgres") else 10)
    commits = itertools.count()

    def at_point(name):
        if name == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def before_commit(connection):
        connection.info["commit"] = number = next(commits)
        at_point(f"before commit {number}")

    event.listen(Engine, "commit", before_commit)
    event.listen(
        Pool, "checkin", lambda _, record: at_point(f"after commit {record.info.pop('commit', None)}")
    )
    ledger = Ledger(Path(folder, f"{run_id}.effects"))
    flow = build(db, ledger, at_point)
    flow.compile()
    if kill_after is not None:
        threading.Timer(kill_after, os.kill, [os.getpid(), signal.SIGKILL]).start()
    operate(flow, ledger, Ledger(Path(folder, f"{run_id}.doubts")), run_id)
    os._exit(0)


def faults(db, folder, run_id):
    """What went wrong with a finished run: an effect repeated or lost, or a doubt that nobody was shown."""
    counts = Ledger(Path(folder, f"{run_id}.effects")).counts()
    run = Store(db).get(run_id)
    found = [f"{effect} happened {counts[effect]} times" for effect in EFFECTS if counts[effect] != 1]
    asked = collections.Counter(request.key for request in run.requests if request.status == "retried")
    for entry in run.entries():
        if entry.kind == "call" and entry.status != "done":
            found.append(f"{entry.name} ended as {entry.status}")
        if (
            entry.kind == "call"
            and not entry.data.get("skill")
            and entry.data["attempts"] != 1 + asked[entry.key]
        ):
            found.append(f"{entry.name} was tried again unasked")
    return found
