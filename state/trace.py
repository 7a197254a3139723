"""What a run did, read from its journal."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from ..common.display import Displayed
from ..common.extras import require
from .critical_path import mark_critical_path
from .intervals import Interval, covered, overlap
from .redaction import redactors
from .runs import FINISHED
from .span import COLUMNS, Span
from .span_reader import SpanReader

if TYPE_CHECKING:
    from .comparison import Comparison
    from .run import Run

_FORMAT = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """A run in figures. Durations are seconds on the clock, so what overlapped is counted once."""

    duration: float
    active: float
    """A process was driving the run."""
    in_models: float
    in_tools: float
    on_people: float
    saved: float
    """How much longer the calls would have taken one at a time."""
    turns: int
    calls: int
    requests: int
    unsuccessful: int
    """Calls that ended other than `done`."""
    input_tokens: int
    output_tokens: int
    estimated: bool
    """A provider reported no token counts, so some are estimates."""
    resumes: int
    crashes: int


class Trace(Displayed):
    """A run's spans as they stood when it was read. Everything in it is plain JSON, with secrets masked."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        entries, requests = run.entries(), run.requests
        # Secrets are read last, so that none can belong to an entry that a running run adds meanwhile.
        redact = run.database.read(partial(redactors, threads=[run.thread]))[run.thread]
        self.input: Any = redact(run.input)
        self.output: Any = redact(run.output)
        self.error: str | None = redact(run.error)
        self.start = run.created
        self.end = run.updated if run.status in FINISHED else time.time()
        """When the run ended; for an unfinished one, when it was read."""
        reader = SpanReader(entries, requests, redact, self.end, alive=run.status == "running")
        self.drives = reader.drives
        self.roots = reader.tree()
        """The top-level spans; the others are their `children`."""
        mark_critical_path(self.roots)
        self.spans = [*self.drives, *walk(self.roots)]

    def __repr__(self) -> str:
        return f"Trace(run={self.run.id!r}, status={self.run.status!r}, spans={len(self.spans)})"

    def __iter__(self) -> Iterator[Span]:
        return iter(self.spans)

    def _of_kind(self, kind: str) -> list[Span]:
        return [span for span in self.spans if span.kind == kind]

    @property
    def calls(self) -> list[Span]:
        """Every call, those inside skills and sub-agents included."""
        return self._of_kind("call")

    @property
    def turns(self) -> list[Span]:
        return self._of_kind("turn")

    @property
    def requests(self) -> list[Span]:
        return self._of_kind("request")

    @property
    def critical_path(self) -> list[Span]:
        return sorted((span for span in self.spans if span.critical), key=_began)

    @cached_property
    def path(self) -> list[list[Span]]:
        """The graph nodes that it visited, step by step. Nodes that ran side by side share a step."""
        steps: list[list[Span]] = []
        for node in (span for span in self.roots if span.kind == "node"):
            if steps and any(_side_by_side(other, node) for other in steps[-1]):
                steps[-1].append(node)
            else:
                steps.append([node])
        return steps

    @cached_property
    def summary(self) -> Summary:
        turns, calls = self.turns, self.calls
        work = [(_began(call), _began(call) + call.running) for call in calls if "skill" not in call.details]
        return Summary(
            duration=self.end - self.start,
            active=covered(_intervals(self.drives)),
            in_models=covered(_intervals(turns)),
            in_tools=covered(work),
            on_people=covered(_intervals(self.requests)),
            saved=overlap(work),
            turns=len(turns),
            calls=len(calls),
            requests=len(self.requests),
            unsuccessful=sum(call.end is not None and call.status != "done" for call in calls),
            input_tokens=sum(turn.input_tokens for turn in turns),
            output_tokens=sum(turn.output_tokens for turn in turns),
            estimated=any("estimated" in turn.details for turn in turns),
            resumes=sum(drive.name != "start" for drive in self.drives),
            crashes=max(
                sum(drive.status == "crashed" for drive in self.drives),
                sum(drive.name == "recover" for drive in self.drives),
            ),
        )

    def compare(self, other: "Trace | Run") -> "Comparison":
        """This run and another, side by side."""
        from .comparison import Comparison

        return Comparison(self, other if isinstance(other, Trace) else other.trace)

    def outcome(self) -> dict[str, Any]:
        """The run without its spans."""
        return about(self.run) | {"input": self.input, "output": self.output, "error": self.error}

    def to_dict(self) -> dict[str, Any]:
        spans = [span.to_dict() for span in self.spans]
        return {"format": _FORMAT, **self.outcome(), "summary": asdict(self.summary), "spans": spans}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def to_html(self) -> str:
        """One HTML document that needs no script and no network."""
        return Displayed.render_page(self)

    def to_pandas(self) -> Any:
        """A DataFrame with one row for each span; `start` and `end` are UTC timestamps."""
        return data_frame([span.to_dict() for span in self.spans], COLUMNS, times=("start", "end"))


def about(run: "Run") -> dict[str, Any]:
    named = {
        name: getattr(run, name) for name in ("id", "workflow", "status", "thread", "created", "updated")
    }
    return named | {"user": run.user_id}


def data_frame(rows: list[dict[str, Any]], columns: Iterable[str], times: Iterable[str] = ()) -> Any:
    pandas = require("pandas", "notebook")
    frame = pandas.DataFrame(rows, columns=list(columns))
    for column in times:
        frame[column] = pandas.to_datetime(frame[column].astype(float), unit="s", utc=True)
    return frame


def walk(spans: Iterable[Span]) -> Iterator[Span]:
    """The spans and all below them, each before its children."""
    for span in spans:
        yield span
        yield from walk(span.children)


def _began(span: Span) -> float:
    return float(span.details.get("began", span.start))


def _intervals(spans: Iterable[Span]) -> list[Interval]:
    return [(span.start, span.until) for span in spans]


def _side_by_side(earlier: Span, later: Span) -> bool:
    if "checkpoint" in earlier.details and "checkpoint" in later.details:
        return bool(earlier.details["checkpoint"] == later.details["checkpoint"])
    return later.start < earlier.until
