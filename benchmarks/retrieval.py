"""How often ToolIndex finds every tool that a query needs, and how fast.

    TOOLWEAVE_DATA=folder python benchmarks/retrieval.py [--hybrid]

The folder holds catalog.jsonl (OpenAI tool definitions) and queries.jsonl (`query` and `needs`).
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from toolweave.tools import LocalEmbeddings, ToolIndex


def read(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def measure(catalog: list[Any], queries: list[Any], k: int, embeddings: LocalEmbeddings | None) -> None:
    started = time.perf_counter()
    index = ToolIndex(catalog, embeddings)
    built = time.perf_counter() - started
    hits, times = [], []
    for query in queries:
        started = time.perf_counter()
        found = index.search(query["query"], k)
        times.append((time.perf_counter() - started) * 1000)
        hits.append(set(query["needs"]) <= {tool.name for tool in found})
    shares = {
        "all queries": hits,
        "odd lines (the settings were chosen on these)": hits[0::2],
        "even lines (held out)": hits[1::2],
        "queries that need several tools": [
            hit for hit, query in zip(hits, queries, strict=True) if len(query["needs"]) > 1
        ],
    }
    print(f"{'Hybrid' if embeddings else 'Default'} index of {len(index):,} tools, top {k}")
    for label, share in shares.items():
        print(f"  {label:<48}{statistics.mean(share):6.1%} of {len(share):,}")
    p99 = statistics.quantiles(times, n=100)[98]
    print(f"  build {built:.2f} s; search median {statistics.median(times):.2f} ms, p99 {p99:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--hybrid", action="store_true", help="also measure with all-MiniLM-L6-v2")
    parser.add_argument("-k", type=int, default=10)
    options = parser.parse_args()
    if "TOOLWEAVE_DATA" not in os.environ:
        print(
            "Skipped: set TOOLWEAVE_DATA to a folder with catalog.jsonl and queries.jsonl.", file=sys.stderr
        )
        return
    data = Path(os.environ["TOOLWEAVE_DATA"])
    catalog, queries = read(data / "catalog.jsonl"), read(data / "queries.jsonl")
    measure(catalog, queries, options.k, None)
    if options.hybrid:
        measure(catalog, queries, options.k, LocalEmbeddings())


if __name__ == "__main__":
    main()
