"""Arithmetic on stretches of time."""

from collections.abc import Iterable, Sequence

Interval = tuple[float, float]


def covered(intervals: Iterable[Interval]) -> float:
    """The seconds that lie in at least one of them."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(intervals):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def overlap(intervals: Sequence[Interval]) -> float:
    """How much longer they would take one after another."""
    return max(0.0, round(sum(end - start for start, end in intervals) - covered(intervals), 6))


def clipped(start: float, end: float, windows: Iterable[Interval]) -> list[Interval]:
    """The parts of a stretch that lie in the windows."""
    parts = ((max(start, opens), min(end, closes)) for opens, closes in windows)
    return [(first, last) for first, last in parts if first <= last]
