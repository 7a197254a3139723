"""Times reading runs from a large store: python benchmarks/traces.py [--runs 100000] [--db URL]

One run of the shop example is recorded, approval included. Its rows are then copied under new ids.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from sqlalchemy import insert, select

from toolweave import Store
from toolweave.graphs.examples import shop
from toolweave.state import tables
from toolweave.testing import ScriptedModel

COPIED = (tables.runs, tables.journal, tables.requests, tables.blobs)
RUNS_PER_COMMIT = 2000


def run_id(number: int) -> str:
    """Scattered, as real ids are."""
    return f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}"


def fill(db: str, folder: Path, count: int) -> None:
    flow = shop.build(ScriptedModel(shop.SCRIPT), folder, db)
    run = flow.run(shop.REQUEST)
    run.pending[0].approve(by="ada")
    flow.resume(run.id)
    engine = flow.database.engine
    with engine.connect() as connection:
        originals = {
            table: connection.execute(select(table).filter_by(thread=run.thread)).mappings().all()
            for table in COPIED
        }
    for start in range(1, count, RUNS_PER_COMMIT):
        numbers = range(start, min(start + RUNS_PER_COMMIT, count))
        with engine.begin() as connection:
            for table, rows in originals.items():
                copies = [copy(dict(row), number) for number in numbers for row in rows]
                connection.execute(insert(table), copies)


def copy(row: dict[str, object], number: int) -> dict[str, object]:
    row |= {name: run_id(number) for name in ("id", "thread", "run_id") if name in row}
    if "workflow" in row:
        row["created"] = float(str(row["created"])) - number
    return row


def report(label: str, work: Callable[[], object], repeats: int) -> None:
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    print(
        f"| {label} | {statistics.median(seconds) * 1000:,.1f} ms | {max(seconds) * 1000:,.1f} ms |",
        flush=True,
    )


def measure(db: str, count: int) -> None:
    store, pick = Store(db), random.Random(0)

    def any_run() -> str:
        return run_id(pick.randrange(1, count))

    def command(*words: str) -> Callable[[], object]:
        return lambda: subprocess.run(
            [sys.executable, "-m", "toolweave", *words], check=True, capture_output=True
        )

    store.get(any_run()).trace.to_html()  # compiles the templates
    print(f"| With {count:,} runs | Median | Slowest |\n|---|---|---|")
    report("List the newest 50", lambda: store.runs(limit=50).to_dicts(), 30)
    report(
        "List 50 from anywhere, by workflow and status",
        lambda: store.runs(
            workflow="shop", status="done", before=time.time() - pick.randrange(count), limit=50
        ).to_dicts(),
        30,
    )
    report("Open one trace", lambda: store.get(any_run()).trace, 30)
    report("Open one trace and draw it", lambda: store.get(any_run()).trace.to_html(), 30)
    report("`toolweave runs`", command("runs", "--db", db), 7)
    report("Audit 4,000 calls", lambda: list(islice(store.audit(), 4000)), 1)
    report("Statistics over all runs", store.stats, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--db", help="An empty database to fill. By default a temporary SQLite file.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        db = options.db or f"sqlite:///{folder}/runs.db"
        fill(db, Path(folder), options.runs)
        measure(db, options.runs)


if __name__ == "__main__":
    main()
