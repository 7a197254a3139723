"""Toolweave by itself.

python benchmarks/engine.py [planning] [scheduling] [storage] [memory] [commands]
"""

import asyncio
import gc
import random
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import networkx as nx
from contenders import chat_openai, fetch
from harness import endpoint, machine, median_time, scratch, table

from toolweave import Workflow, analyze, tool
from toolweave.testing import ScriptedModel, call


async def work(key: str, seconds: float = 0, uses: str = "") -> str:
    await asyncio.sleep(seconds)
    return key


TOOLS = [
    tool(work, name="get", reads="item:{key}"),
    tool(work, name="put", writes="item:{key}", repeatable=True),
]


def random_turn(rng, size):
    return [
        call(
            rng.choice(["get", "put"]),
            key=f"k{rng.randrange(size // 2)}",
            seconds=rng.uniform(0.02, 0.2),
            **({"uses": f"{{{{{rng.randrange(position) + 1}}}}}"} if position and rng.random() < 0.3 else {}),
        )
        for position in range(size)
    ]


def planning():
    turns = {
        "10 mixed calls": random_turn(random.Random(1), 10),
        "1,000 mixed calls": random_turn(random.Random(1), 1000),
        "1,000 calls that all conflict": [call("put", key="k")] * 1000,
        "10,000 calls that all conflict": [call("put", key="k")] * 10_000,
    }
    times = {
        name: median_time(lambda turn=turn: analyze(turn, TOOLS), 5 + 5000 // len(turn))
        for name, turn in turns.items()
    }
    table(["Turn", "Planning"], [[name, f"{seconds * 1000:.2f} ms"] for name, seconds in times.items()])


def scheduling():
    """Wall time over the plan's critical path. A turn lasts from the model's reply to its next request."""
    rng, rows = random.Random(1), []
    with scratch() as folder:
        for size in (10, 40):
            of_turns, of_runs = [], []
            for _ in range(21):
                turn = random_turn(rng, size)
                graph = nx.DiGraph()
                edges = [*((-1, p) for p in range(size)), *(edge[:2] for edge in analyze(turn, TOOLS).edges)]
                graph.add_weighted_edges_from((a, b, turn[b]["arguments"]["seconds"]) for a, b in edges)
                critical_path = nx.dag_longest_path_length(graph)
                flow = Workflow(
                    "w", model=ScriptedModel([turn, "done"]), tools=TOOLS, db=Path(folder, "runs.db")
                )
                flow.compile()
                start = time.perf_counter()
                run = flow.run("go")
                of_runs.append((time.perf_counter() - start) / critical_path - 1)
                first, second = (entry for entry in run.entries() if entry.kind == "turn")
                of_turns.append((second.started - first.ended) / critical_path - 1)
            shares = (pick(excess[1:]) for excess in (of_turns, of_runs) for pick in (statistics.median, max))
            rows.append([size, *(f"{share:.1%}" for share in shares)])
    table(["Calls", "The turn, median", "The turn, worst", "Whole run, median", "Whole run, worst"], rows)


def loaded(url, db, **options):
    return Workflow(
        "w", model=chat_openai(url), tools=[tool(fetch, readonly=True, **options)], db=db, max_rounds=2000
    )


def storage():
    """The run waits for an approval in its last round, so that resuming has all the others to load."""
    rows = []
    with endpoint() as url, scratch() as folder:
        for rounds in (100, 1000):
            path = Path(folder, f"{rounds}.db")
            flow = loaded(url, path, approval=lambda number, last=rounds * 4 - 1: number == last)
            start = time.perf_counter()
            run = flow.run(f"load {rounds} 4 0")
            running = time.perf_counter() - start
            run.pending[0].approve(by="ada")
            resuming = median_time(lambda flow=flow, run=run: flow.resume(run.id), 1)
            assert flow.get(run.id).output == "done"
            with closing(sqlite3.connect(path)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            rows.append([rounds, f"{path.stat().st_size / (rounds * 4000):.2f}x", running, resuming])
    table(["Rounds of four 1 kB results", "File size over payload", "Running", "Resuming to the end"], rows)


def resident(field="VmRSS"):
    gc.collect()
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return f"{int(line.split()[1]) / 1024:.0f} MB"


def memory():
    async def measure(flow):
        rows = []
        for number in range(1, 10_001):
            assert (await flow.arun("load 1 4 0")).output == "done"
            if number in (100, 1000, 10_000):
                rows.append([f"After {number:,} runs in a row", resident()])
        start = time.perf_counter()
        runs = await asyncio.gather(*(flow.arun("load 3 4 0.05") for _ in range(1000)))
        assert {run.output for run in runs} == {"done"}
        return [
            *rows,
            [f"Peak with 1,000 runs at once ({time.perf_counter() - start:.1f} s)", resident("VmHWM")],
        ]

    with endpoint() as url, scratch() as folder:
        table(["Process", "Resident memory"], asyncio.run(measure(loaded(url, Path(folder, "runs.db")))))


def commands():
    program = Path(sys.executable).with_name("toolweave")
    with scratch() as folder:
        db = f"sqlite:///{folder}/runs.db"
        flow = Workflow("w", model=ScriptedModel(lambda _: "done"), tools=[], db=db)
        for _ in range(100):
            flow.run("go")
        lines = {"toolweave --help": ["--help"], "toolweave runs": ["runs", "--db", db]}
        rows = [
            [
                f"`{name}`",
                median_time(
                    lambda words=words: subprocess.run([program, *words], check=True, capture_output=True), 11
                ),
            ]
            for name, words in lines.items()
        ]
    table(["Command", "Time"], rows)


if __name__ == "__main__":
    print(machine(), end="\n\n")
    for part in sys.argv[1:] or ["memory", "planning", "scheduling", "storage", "commands"]:
        print(f"## {part}\n", flush=True)
        globals()[part]()
