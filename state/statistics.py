"""Figures across many runs."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Select, func, select

from ..common.display import Displayed
from .intervals import Interval, overlap
from .tables import journal
from .trace import data_frame
from .unpacking import Unpacker

_ROWS_AT_ONCE = 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """The ended calls of one tool, or the turns of one model. Times are seconds spent running."""

    name: str
    count: int
    failed: int
    """It ran and failed."""
    not_run: int
    """It was refused, rejected, skipped or cancelled."""
    failure_rate: float
    """`failed` as a share of those that ran."""
    p50: float | None
    p95: float | None
    total: float
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Statistics(Displayed):
    runs: dict[str, int]
    """The number of runs by their stored status, in which a crashed run is still `running`."""
    tools: list[Usage]
    """The tool that took most time comes first."""
    models: list[Usage]
    serial: float
    """The seconds that the calls would have taken one at a time."""
    saved: float
    """How many of those were saved by running calls at once."""

    @property
    def input_tokens(self) -> int:
        return sum(model.input_tokens for model in self.models)

    @property
    def output_tokens(self) -> int:
        return sum(model.output_tokens for model in self.models)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}

    def to_pandas(self) -> Any:
        """A DataFrame with one row for each tool and each model; `kind` tells which."""
        kinds = (("tool", self.tools), ("model", self.models))
        rows = [{"kind": kind, **asdict(usage)} for kind, usages in kinds for usage in usages]
        return data_frame(rows, ["kind", *(each.name for each in fields(Usage))])

    def plot(self) -> Any:
        """A matplotlib Figure of latency, failures, time saved and tokens."""
        return Displayed.render_chart(self)


@dataclass(slots=True)
class _Tally:
    seconds: list[float] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)
    input_tokens: int = 0
    output_tokens: int = 0

    def usage(self, name: str) -> Usage:
        count, failed, seconds = self.statuses.total(), self.statuses["failed"], sorted(self.seconds)
        ran = failed + self.statuses["done"]
        return Usage(
            name=name,
            count=count,
            failed=failed,
            not_run=count - ran,
            failure_rate=failed / ran if ran else 0.0,
            p50=_percentile(seconds, 0.5),
            p95=_percentile(seconds, 0.95),
            total=sum(seconds),
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
        )


def _percentile(ordered: Sequence[float], share: float) -> float | None:
    """By nearest rank, so it is a time that was really measured."""
    return ordered[math.ceil(share * len(ordered)) - 1] if ordered else None


def _ranked(tallies: dict[str, _Tally]) -> list[Usage]:
    return sorted((tally.usage(name) for name, tally in tallies.items()), key=lambda u: (-u.total, u.name))


def read_statistics(connection: Connection, chosen: Select[*tuple[Any, ...]]) -> Statistics:
    """`chosen` selects rows of the runs table. No result or message is loaded."""
    runs, column = chosen.subquery(), journal.c
    query = (
        select(
            column.run_id, column.kind, column.name, column.status, column.ended - column.started, column.data
        )
        .join(runs, (runs.c.thread == column.thread) & (runs.c.id == column.run_id))
        .where(column.kind.in_(("turn", "call")), column.ended.is_not(None))
        .order_by(column.thread, column.run_id)
    )
    tools: dict[str, _Tally] = defaultdict(_Tally)
    models: dict[str, _Tally] = defaultdict(_Tally)
    serial, saved, parse = 0.0, 0.0, Unpacker("").encoded
    rows = connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE))
    for _, of_run in groupby(rows, key=lambda row: row[0]):
        work: list[Interval] = []
        for _, kind, name, status, seconds, body in of_run:
            data, tally = parse(body), (tools if kind == "call" else models)[name]
            tally.statuses[status] += 1
            if "tokens" in data:
                tally.seconds.append(seconds)
                tally.input_tokens += data["tokens"][0]
                tally.output_tokens += data["tokens"][1]
            elif "running" in data:
                tally.seconds.append(data["running"])
                if not data.get("skill"):  # a skill's time is that of its own calls
                    work.append((data["began"], data["began"] + data["running"]))
                    serial += data["running"]
        saved += overlap(work)
    counts = connection.execute(select(runs.c.status, func.count()).group_by(runs.c.status)).all()
    return Statistics(
        runs=dict(sorted(counts)),
        tools=_ranked(tools),
        models=_ranked(models),
        serial=serial,
        saved=saved,
    )
