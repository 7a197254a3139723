"""SIGKILL at random moments, checked against an outside ledger.

python benchmarks/kills.py [KILLS]
"""

import collections
import random
import signal
import sys
import time
from pathlib import Path

from harness import machine, scratch, table

# isort: split
from crashes import Ledger, faults, finish, live, spawn
from postgres import Cluster


def kill_often(db, folder, wanted, rng):
    """A run is killed again and again, also while it recovers, until one of its processes gets through."""
    finish(spawn(live, db, folder, "first"))
    start = time.perf_counter()
    finish(spawn(live, db, folder, "timed"))
    lifetime = time.perf_counter() - start
    kills, runs, found, doubts = 0, 0, [], collections.Counter()
    while kills < wanted:
        runs += 1
        run_id = f"run-{runs}"
        while code := finish(
            spawn(live, db, folder, run_id, kill_after=rng.uniform(0, lifetime) if kills < wanted else None)
        ):
            assert code == -signal.SIGKILL, f"{run_id} ended with {code}"
            kills += 1
        found += faults(db, folder, run_id)
        doubts.update(line.rpartition(" ")[2] for line in Ledger(Path(folder, f"{run_id}.doubts")).lines())
    return [kills, runs, doubts["settled"], doubts["retried"], len(found)], found


if __name__ == "__main__":
    each, rng = int(sys.argv[1] if sys.argv[1:] else 1000) // 2, random.Random(1)
    with scratch() as one, scratch() as other, Cluster() as cluster:
        results = {
            "SQLite": kill_often(f"sqlite:///{one}/runs.db", one, each, rng),
            "PostgreSQL": kill_often(cluster.create_database("kills"), other, each, rng),
        }
    print(machine(), end="\n\n")
    header = ["Database", "Kills", "Runs", "Unknown, had happened", "Unknown, had not", "Faults"]
    table(header, [[name, *row] for name, (row, _) in results.items()])
    sys.exit("\n".join(fault for _, found in results.values() for fault in found) or None)
