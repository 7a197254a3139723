"""Places a trace's spans on a time axis on which long pauses are folded."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from toolweave.state.intervals import Interval
from toolweave.state.span import Span
from toolweave.state.trace import Trace

_FOLD_WIDTH, _ALL_FOLDS_WIDTH = 0.1, 0.35
_LAYERS = ("predecessors", "people", "limits", "running")
_SIBLINGS_SHOWN, _ROUTINE_SHOWN = 24, 8


class Bar(NamedTuple):
    """`left` and `width` are shares of the axis."""

    name: str
    left: float
    width: float


@dataclass(frozen=True, slots=True)
class Pause:
    """A time in which no process drove the run."""

    left: float
    width: float
    seconds: float
    cause: str
    """`queued`, or the status in which the run was left."""
    folded: bool


class Timeline:
    def __init__(self, trace: Trace) -> None:
        gaps = _gaps(trace)
        active = max(trace.end - trace.start - sum(end - start for (start, end), _ in gaps), 1e-6)
        folded = {gap for gap, _ in gaps if gap[1] - gap[0] > active * _FOLD_WIDTH}
        fold_width = min(_FOLD_WIDTH, _ALL_FOLDS_WIDTH / max(len(folded), 1))
        unfolded = max(trace.end - trace.start - sum(end - start for start, end in folded), 1e-6)
        per_second = (1 - fold_width * len(folded)) / unfolded
        self._times, self._places = [trace.start], [0.0]
        for start, end in sorted(folded):
            left = self._places[-1] + (start - self._times[-1]) * per_second
            self._times += [start, end]
            self._places += [left, left + fold_width]
        self._times.append(trace.end)
        self._places.append(1.0)
        self.pauses = [
            Pause(*self._extent(*gap), gap[1] - gap[0], cause, gap in folded)
            for gap, cause in gaps
            if cause != "queued" or gap in folded
        ]
        self.drives = [
            (drive, Bar(drive.name, *self._extent(drive.start, drive.until))) for drive in trace.drives
        ]

    def place(self, moment: float) -> float:
        index = min(max(bisect_right(self._times, moment), 1), len(self._times) - 1)
        (start, end), (left, right) = self._times[index - 1 : index + 1], self._places[index - 1 : index + 1]
        share = min(max((moment - start) / (end - start), 0.0), 1.0) if end > start else 1.0
        return left + (right - left) * share

    def _extent(self, start: float, end: float) -> tuple[float, float]:
        left = self.place(start)
        return left, max(self.place(end) - left, 0.0)

    def bars(self, span: Span) -> list[Bar]:
        """A span's phases, those to be drawn on top last."""
        phases = sorted(span.phases, key=lambda phase: _LAYERS.index(phase.name))
        bars = [Bar(phase.name, *self._extent(phase.start, phase.end)) for phase in phases]
        return [bar for bar in bars if bar.width > 0.002 or bar.name in ("running", "people")]


def _gaps(trace: Trace) -> list[tuple[Interval, str]]:
    gaps, since, cause = [], trace.start, "queued"
    for drive in trace.drives:
        if drive.start > since and (cause != "queued" or drive.start - since > 0.25):
            gaps.append(((since, drive.start), cause))
        since, cause = drive.until, drive.status
    if trace.run.status in ("queued", "waiting", "interrupted") and trace.end > since:
        gaps.append(((since, trace.end), cause))
    return gaps


def thin_out(siblings: Sequence[Span]) -> list[Span | list[Span]]:
    """The siblings, with each long stretch of routine ones gathered in a list for a view to fold away."""
    if len(siblings) <= _SIBLINGS_SHOWN:
        return list(siblings)
    trouble = [span for span in siblings if any(each.status != "done" for each in (span, *span.calls))]
    trouble.sort(key=lambda span: not span.requests and span.status not in ("failed", "running", "unknown"))
    slowest = sorted((span for span in siblings if span.critical), key=lambda span: -span.running)
    shown = {*siblings[:3], siblings[-1], *trouble[:_ROUTINE_SHOWN], *slowest[:_ROUTINE_SHOWN]}
    rows: list[Span | list[Span]] = []
    for span in siblings:
        if span in shown:
            rows.append(span)
        elif isinstance(rows[-1], list):
            rows[-1].append(span)
        else:
            rows.append([span])
    return [row[0] if isinstance(row, list) and len(row) == 1 else row for row in rows]
