"""Toolweave beside its peers, over HTTP against one scripted endpoint.

python benchmarks/peers.py [loads] [collector] [interfaces] [postgres] [saver] [tasks]
"""

import contextlib
import json
import os
import re
import statistics
import sys
import uuid
from pathlib import Path

from harness import Contender, endpoint, machine, medians, scratch, table

from toolweave.common.collector import ALLOCATIONS_PER_COLLECTION

LOADS = {
    "10 rounds of 4 calls": (["load 10 4 0"], 31),
    "5 rounds of 64 calls": (["load 5 64 0"], 7),
    "100 rounds of 4 calls": (["load 100 4 0"], 3),
    "100 runs at once, 3 rounds of 4 calls, 50 ms model": (["load 3 4 0.05"] * 100, 5),
}
DURABLE = {
    "LangChain, DeltaChannel": {"name": "langchain", "delta": True},
    "LangChain": {"name": "langchain"},
    "pydantic-ai on DBOS": {"name": "pydantic_ai", "dbos": True},
}
NOT_DURABLE = {"pydantic-ai": {"name": "pydantic_ai"}, "OpenAI Agents": {"name": "openai_agents"}}
OURS = {
    "Toolweave": {"name": "toolweave"},
    "Toolweave, tool is a write": {"name": "toolweave", "writes": True},
}


@contextlib.contextmanager
def started(setups, new_database=None):
    with contextlib.ExitStack() as stack:
        url, folder = stack.enter_context(endpoint()), stack.enter_context(scratch())
        new_database = new_database or (lambda name: f"sqlite:///{folder}/{name}.db")
        yield {
            label: stack.enter_context(Contender(url=url, db=new_database(f"db{number}"), **setup))
            for number, (label, setup) in enumerate(setups.items())
        }


def race(setups, ratios, loads=LOADS, new_database=None):
    """`ratios` maps a heading to the contenders whose fastest is divided by another."""
    with started(setups, new_database) as contenders:
        medians(contenders, ["load 3 4 0"], 3)
        rows = []
        for load, (requests, repeats) in loads.items():
            times = medians(contenders, requests, repeats)
            quotients = (
                min(times[name] for name in above) / times[below] for above, below in ratios.values()
            )
            rows.append([load, *times.values(), *(f"{quotient:.1f}x" for quotient in quotients)])
    table(["Load", *setups, *ratios], rows)


def loads():
    ratios = {
        "Against durable": (DURABLE, "Toolweave"),
        "Against durable, as a write": (DURABLE, "Toolweave, tool is a write"),
        "Against the rest": (NOT_DURABLE, "Toolweave"),
    }
    race(OURS | DURABLE | NOT_DURABLE, ratios)


def collector():
    """Toolweave collects garbage less often under many runs. Here the fastest peers are set to do so too."""
    tuned = {"collect_every": ALLOCATIONS_PER_COLLECTION}
    durable = {"LangChain, DeltaChannel": DURABLE["LangChain, DeltaChannel"] | tuned}
    rest = {label: setup | tuned for label, setup in NOT_DURABLE.items()}
    race(
        {"Toolweave": OURS["Toolweave"]} | durable | rest,
        {"Against durable": (durable, "Toolweave"), "Against the rest": (rest, "Toolweave")},
        {load: timing for load, timing in LOADS.items() if len(timing[0]) > 1},
    )


def interfaces():
    setups = {
        "Async": {"name": "toolweave"},
        "Sync tool": {"name": "toolweave", "sync_tool": True},
        "Blocking API": {"name": "toolweave", "blocking": True},
    }
    ratios = {"Sync / async": (["Sync tool"], "Async"), "Blocking / async": (["Blocking API"], "Async")}
    race(
        setups,
        ratios,
        {load: (requests, 3 * n) for load, (requests, n) in LOADS.items() if len(requests) == 1},
    )


def postgres():
    from postgres import Cluster

    stock = {label: setup for label, setup in DURABLE.items() if setup["name"] == "langchain"}
    with Cluster() as cluster:
        race(
            OURS | stock,
            {"Against the stock saver": (stock, "Toolweave")},
            new_database=cluster.create_database,
        )


def saver():
    from postgres import Cluster

    setups = {"SqlSaver": {"name": "langchain", "our_saver": True}, "Stock saver": {"name": "langchain"}}
    ratios = {"Stock / SqlSaver": (["Stock saver"], "SqlSaver")}
    print("SQLite")
    race(setups, ratios)
    print("PostgreSQL")
    with Cluster() as cluster:
        race(setups, ratios, new_database=cluster.create_database)


# A task is a list of calls: the record that each writes, if any, and the calls whose results it needs.
SLOW = False  # in place of a record: a slow read
TASKS = {
    "Order and pay": [[("order", []), ("payment", [0])]],
    "Trip planner": [[(None, []), (None, []), (None, []), (None, [0, 1, 2])]],
    "Updates to three accounts, two each": [[(account, []) for account in "aabbcc"]],
    "Eight independent reads": [[(None, [])] * 8],
    "A slow search, then seven reads": [[(SLOW, []), *[(None, [])] * 7]],
}
PACE = {"first": 0.5, "each": 0.1}


def chains():
    """Every tenth of the outside cases, reduced to which call needs which."""
    lines = Path(os.environ["TOOLWEAVE_DATA"], "chains.jsonl").read_bytes().splitlines()[::10]
    return [
        [
            (None, sorted({int(n) - 1 for n in re.findall(r"\{\{(\d+)", json.dumps(call))}))
            for call in case["calls"]
        ]
        for case in map(json.loads, lines)
    ]


def script(task, way):
    """The turns of a model that is always right, and makes as many calls at once as the set-up allows."""
    turns, levels, prefix = {}, [], uuid.uuid4().hex[:6]
    for position, (key, needs) in enumerate(task):
        clashes = [other for other in range(position) if key and task[other][0] == key and way == "rounds"]
        levels.append(0 if way == "references" else max((levels[n] + 1 for n in needs + clashes), default=0))
        inputs = [f"{{{{{n + 1}}}}}" if way == "references" else f"result of {n}" for n in needs]
        name = {None: "read", SLOW: "search"}.get(key, "write_with_lock" if way == "locks" else "write")
        arguments = {"label": str(position), "inputs": inputs} | ({"key": prefix + key} if key else {})
        turns.setdefault(levels[-1], []).append((name, arguments))
    return "task " + json.dumps({"turns": list(turns.values()), **PACE}).encode().hex(), len(turns) + 1


def attempt(contender, cases, way):
    """Mean seconds and model rounds, or None if an answer was wrong."""
    requests, rounds = zip(*(script(case, way) for case in cases), strict=True)
    each = [contender.time(requests[start : start + 4])[1:] for start in range(0, len(requests), 4)]
    right = all(answer == "done" for _, answers in each for answer in answers)
    return (
        (statistics.mean(s for seconds, _ in each for s in seconds), statistics.mean(rounds))
        if right
        else None
    )


def tasks():
    ours = {"Toolweave": {"name": "toolweave", "streaming": True}}
    peers = {"LangChain": DURABLE["LangChain, DeltaChannel"], **NOT_DURABLE}
    every = TASKS | ({"NESTFUL chains": chains()} if os.environ.get("TOOLWEAVE_DATA") else {})
    with started({label: setup | {"tools": "task"} for label, setup in (ours | peers).items()}) as contenders:
        for contender in contenders.values():
            attempt(contender, [[(None, [])]], "rounds")
        rows = []
        for name, cases in every.items():
            ways = ["rounds", "locks"] if any(key for case in cases for key, _ in case) else ["rounds"]
            best = {
                label: min(
                    filter(
                        None,
                        (
                            attempt(contender, cases, way)
                            for way in (["references"] if label in ours else ways)
                        ),
                    )
                )
                for label, contender in contenders.items()
            }
            ratio = min(best[label][0] for label in peers) / best["Toolweave"][0]
            rows.append([name, *(f"{s:.2f} s, {n:.2g} rounds" for s, n in best.values()), f"{ratio:.2f}x"])
    table(["Task", *contenders, "Against the fastest"], rows)


if __name__ == "__main__":
    print(machine(), end="\n\n")
    for part in sys.argv[1:] or ["loads", "collector", "interfaces", "postgres", "saver", "tasks"]:
        print(f"## {part}\n", flush=True)
        globals()[part]()
