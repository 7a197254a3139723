"""Workers under load, and under kills. Give it an empty database of its own.

    python benchmarks/workers.py throughput --db postgresql://... --workers 2
    python benchmarks/workers.py chaos --db postgresql://...

A run has three turns of a scripted model and two writes, which are neither idempotent nor reconcilable.
Each write appends a line to a ledger, so a repeated or lost effect can be counted.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import select

from toolweave import Store, ToolContext, Workflow, tool
from toolweave.state.tables import runs
from toolweave.testing import ScriptedModel, call

LEDGER = Path("ledger")


def take_effect(name: str, seconds: float, ctx: ToolContext) -> str:
    time.sleep(seconds / 2)
    with LEDGER.open("a") as ledger:
        ledger.write(f"{ctx.run_id}:{name}\n")
    time.sleep(seconds / 2)
    return "ok"


@tool
def order(seconds: float, ctx: ToolContext) -> str:
    """Order something."""
    return take_effect("order", seconds, ctx)


@tool(approval=lambda large: large)
def pay(seconds: float, large: bool, ctx: ToolContext) -> str:
    """Pay for it."""
    return take_effect("pay", seconds, ctx)


def script(messages: list[Any]) -> Any:
    task = json.loads(next(message for message in messages if message.type == "human").text)
    steps = [call(order, seconds=task["seconds"]), call(pay, **task), "Done."]
    return steps[sum(message.type == "ai" for message in messages)]


flow = Workflow("bench", model=ScriptedModel(script), tools=[order, pay])


class WorkerProcess:
    def __init__(self, options: argparse.Namespace) -> None:
        command = [sys.executable, "-m", "toolweave", "worker", f"{options.script}:flow", "--db", options.db]
        settings = os.environ | {"TOOLWEAVE_LEASE_SECONDS": str(options.lease)}
        with tempfile.NamedTemporaryFile(dir=".", delete=False) as log:
            self._process = subprocess.Popen(command, env=settings, stdout=log, stderr=log)
        self._log = Path(log.name)

    @property
    def is_up(self) -> bool:
        return "Working on" in self._log.read_text()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        for line in self._log.read_text().splitlines():
            if " INFO " not in line and not line.startswith("Working on"):
                print(line, file=sys.stderr)


@contextmanager
def working(options: argparse.Namespace) -> Iterator[list[WorkerProcess]]:
    workers = [WorkerProcess(options) for _ in range(options.workers)]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()


def rows_with(store: Store, *statuses: str) -> list[Any]:
    query = select(runs.c.id, runs.c.fence, runs.c.lease_until).where(runs.c.status.in_(statuses))
    return store.database.read(lambda connection: list(connection.execute(query)))


def unfinished(store: Store) -> int:
    return len(rows_with(store, "queued", "running", "waiting", "interrupted"))


def effects() -> Counter[str]:
    return Counter(LEDGER.read_text().split())


def tally(store: Store, ids: list[str]) -> dict[str, int]:
    made = effects()
    return {
        "runs": len(ids),
        "done": len({row.id for row in rows_with(store, "done")} & set(ids)),
        "missing_effects": sum(f"{run_id}:{name}" not in made for run_id in ids for name in ("order", "pay")),
        "repeated_effects": made.total() - len(made),
    }


def throughput(options: argparse.Namespace, store: Store, bench: Workflow) -> dict[str, Any]:
    """A backlog is worked off. The first tenth is not timed, since the workers are still starting."""
    ids = [bench.submit(json.dumps({"seconds": 0, "large": False})).id for _ in range(options.runs)]
    deadline = time.monotonic() + options.seconds
    with working(options):
        while unfinished(store) and time.monotonic() < deadline:
            time.sleep(0.5)
    ends = sorted(run.updated for run in store.runs(status="done"))[options.runs // 10 :]
    rate = round((len(ends) - 1) / (ends[-1] - ends[0]), 1)
    return tally(store, ids) | {"workers": options.workers, "runs_per_second": rate}


def decide_all(store: Store, decided: Counter[str]) -> None:
    """Approves, and looks an unknown outcome up in the ledger as an operator would."""
    for request in store.pending():
        decided[request.kind] += 1
        if request.kind == "approval":
            request.approve(by="benchmark")
        elif f"{request.run_id}:{request.tool}" in effects():
            request.settle("ok", by="benchmark")
        else:
            request.retry(by="benchmark")


def takeovers(store: Store, renewed: dict[tuple[str, int], float]) -> list[float]:
    """Seconds from a dead owner's last renewal of its lease, which was before the kill, to the next owner."""
    return [
        entry.started - renewed[run_id, entry.position - 1]
        for run_id in {run_id for run_id, _ in renewed}
        for entry in store.get(run_id).entries()
        if entry.data.get("recovered") and (run_id, entry.position - 1) in renewed
    ]


def chaos(options: argparse.Namespace, store: Store, bench: Workflow) -> dict[str, Any]:
    """Kills a random worker with SIGKILL at random points of the work, and starts another in its place."""
    chance = random.Random(options.seed)
    tasks = [json.dumps({"seconds": 0.5, "large": n % 5 == 0}) for n in range(options.runs)]
    kill_at = sorted(chance.randrange(1, options.runs * 3 // 2) for _ in range(options.kills))
    renewed: dict[tuple[str, int], float] = {}
    decided: Counter[str] = Counter()
    began, kills = time.monotonic(), 0
    with working(options) as workers:
        while not all(worker.is_up for worker in workers) and time.monotonic() < began + options.seconds:
            time.sleep(0.1)
        ids: list[str] = []
        while (tasks or unfinished(store)) and time.monotonic() < began + options.seconds:
            ids += [bench.submit(tasks.pop()).id for _ in tasks[:50]]
            decide_all(store, decided)
            renewed |= {(r.id, r.fence): r.lease_until - options.lease for r in rows_with(store, "running")}
            # One that is still starting holds no run, and with none left a takeover would time a start.
            up = [worker for worker in workers if worker.is_up]
            if len(up) > 1 and kills < len(kill_at) and effects().total() >= kill_at[kills]:
                victim = chance.choice(up)
                victim.kill()
                workers[workers.index(victim)] = WorkerProcess(options)
                kills += 1
            time.sleep(0.1)
    seconds, waits = time.monotonic() - began, takeovers(store, renewed)
    return tally(store, ids) | {
        "seconds": round(seconds, 1),
        "kills": kills,
        "approvals": decided["approval"],
        "unknown_outcomes": decided["unknown"],
        "takeovers": len(waits),
        "median_takeover": round(statistics.median(waits or [0]), 1),
        "slowest_takeover": round(max(waits, default=0), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("test", choices=["throughput", "chaos"])
    parser.add_argument("--db", default="sqlite:///runs.db", help="by default SQLite in a temporary folder")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--workers", type=int, help="by default 1, and 3 for chaos")
    parser.add_argument("--kills", type=int, default=15, help="at most")
    parser.add_argument("--lease", type=float, default=10, help="seconds")
    parser.add_argument("--seconds", type=float, default=300, help="give up after this long")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.workers = options.workers or (3 if options.test == "chaos" else 1)
    options.script = Path(__file__).resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        LEDGER.touch()
        test = chaos if options.test == "chaos" else throughput
        print(json.dumps(test(options, Store(options.db), flow.replace(db=options.db)), indent=2))


if __name__ == "__main__":
    main()
