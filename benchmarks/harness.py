"""What the benchmarks share: the scripted endpoint, and a process for each contender."""

import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))  # for the PostgreSQL cluster and the crash workflow

NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
}
os.environ.update(NO_TELEMETRY)


def scratch():
    """On the checkout's disk, since a temporary folder may be in memory and never sync."""
    return tempfile.TemporaryDirectory(prefix=".scratch-", dir=HERE)


def machine():
    python = f"Python {platform.python_version()}"
    return f"{os.cpu_count()} cores, {platform.machine()}, {platform.system()}, {python}"


@contextlib.contextmanager
def endpoint():
    with subprocess.Popen(
        [sys.executable, HERE / "scripted_server.py"], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield f"http://127.0.0.1:{process.stdout.readline().strip()}/v1"
        finally:
            process.kill()


class Contender:
    """One set-up of one library, in a process of its own."""

    def __init__(self, name, url, db, **options):
        setup = json.dumps({"name": name, "url": url, "db": db, **options})
        self._process = subprocess.Popen(
            [sys.executable, HERE / "contenders.py", setup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def time(self, requests):
        """Run these requests at once. Returns the seconds for all, the seconds for each, and the answers."""
        print(json.dumps(requests), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


def medians(contenders, requests, repeats):
    """The contenders take turns, so that a slow moment of the machine hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, contender in contenders.items():
            seconds, _, answers = contender.time(requests)
            assert set(answers) == {"done"}, (name, answers[0])
            times[name].append(seconds)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def median_time(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


async def timed(work):
    start = time.perf_counter()
    result = await work
    return time.perf_counter() - start, result


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(
            "| "
            + " | ".join(f"{cell:.3f} s" if isinstance(cell, float) else str(cell) for cell in row)
            + " |"
        )
    print(flush=True)
