"""The plan of one turn, as a diagram with its reasons."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from toolweave.state.span import Span
from toolweave.views import wording
from toolweave.views.diagram import Arrow, Box, Diagram

if TYPE_CHECKING:
    from toolweave import Plan

_BATCHES_SHOWN, _ROWS_SHOWN, _REASONS_SHOWN = 10, 7, 12


@dataclass(frozen=True, slots=True)
class PlannedCall:
    name: str
    status: str = ""
    note: str = ""
    critical: bool = False
    held_by: int | None = None
    """The call before it on the critical path."""


class PlanPicture:
    """In a batch too large to draw, calls that are alike share a box."""

    def __init__(
        self,
        calls: Sequence[PlannedCall],
        batches: Sequence[Sequence[int]],
        edges: Sequence[tuple[int, int, str]],
    ) -> None:
        self.calls, self.batches = calls, batches
        reasons = _gathered(edges, batches)
        self.reasons, self.more_reasons = reasons[:_REASONS_SHOWN], len(reasons[_REASONS_SHOWN:])
        groups = [
            (column, group)
            for column, batch in enumerate(batches[:_BATCHES_SHOWN])
            for group in self._groups(batch)
        ]
        boxes: dict[Hashable, Box] = {group[0]: self._box(column, group) for column, group in groups}
        if rest := [position for batch in batches[_BATCHES_SHOWN:] for position in batch]:
            groups.append((_BATCHES_SHOWN, rest))
            more = wording.count(len(batches) - _BATCHES_SHOWN, "more batch")
            boxes[rest[0]] = Box(_BATCHES_SHOWN, wording.count(len(rest), "call"), f"in {more}", "quiet")
        home = {position: group[0] for _, group in groups for position in group}
        arrows: dict[tuple[int, int], Arrow] = {}
        for before, after, reason in edges:
            if before in home and after in home and home[before] != home[after]:
                arrow = arrows.setdefault(
                    (home[before], home[after]), Arrow(home[before], home[after], hint=reason)
                )
                arrow.style = "critical" if calls[after].held_by == before else arrow.style
        self.diagram = Diagram(
            boxes, sorted(arrows.values(), key=lambda arrow: arrow.style)
        )  # critical on top

    @classmethod
    def of_plan(cls, plan: "Plan") -> "PlanPicture":
        calls = [
            PlannedCall(name, "refused", "refused") if position in plan.refused else PlannedCall(name)
            for position, name in enumerate(plan.names)
        ]
        return cls(calls, plan.batches, plan.edges)

    @classmethod
    def of_turn(cls, turn: Span) -> "PlanPicture":
        chain = sorted((call for call in turn.calls if call.critical), key=lambda call: call.until)
        held_by = {later: earlier.position for earlier, later in pairwise(chain)}
        calls = [
            PlannedCall(call.name, call.status, _note(call), call.critical, held_by.get(call))
            for call in turn.calls
        ]
        edges = [(before, call.position, reason) for call in turn.calls for before, reason in call.after]
        return cls(calls, turn.details["batches"], edges)

    def _groups(self, batch: Sequence[int]) -> list[list[int]]:
        if len(batch) <= _ROWS_SHOWN:
            return [[position] for position in batch]
        alike: dict[tuple[str, str], list[int]] = {}
        for position in batch:
            alike.setdefault((self.calls[position].name, self.calls[position].status), []).append(position)
        groups = list(alike.values())
        rest = [position for group in groups[_ROWS_SHOWN - 1 :] for position in group]
        return groups[: _ROWS_SHOWN - 1] + ([rest] if rest else [])

    def _box(self, column: int, group: Sequence[int]) -> Box:
        calls = [self.calls[position] for position in group]
        first, critical = calls[0], " critical" * any(call.critical for call in calls)
        name, style = wording.line(first.name, 32), wording.tone(first.status) + critical
        if len(group) == 1:
            return Box(column, f"{group[0] + 1} {name}", first.note.strip(), style, first.name)
        if all((call.name, call.status) == (first.name, first.status) for call in calls):
            return Box(column, f"{name} ×{len(group):,}", first.status, style)
        return Box(column, f"{len(group):,} other calls", "", "quiet" + critical)


def _note(call: Span) -> str:
    return " · ".join(filter(None, (call.status, wording.time_of(call))))


def _gathered(
    edges: Sequence[tuple[int, int, str]], batches: Sequence[Sequence[int]]
) -> list[tuple[str, str]]:
    """Each reason once, in the order of the batches, with the calls that it is about."""
    level = {position: number for number, batch in enumerate(batches) for position in batch}
    about: dict[str, list[str]] = {}
    for before, after, reason in sorted(edges, key=lambda edge: level.get(edge[1], 0)):
        about.setdefault(reason, []).append(f"{before + 1} → {after + 1}")
    return [
        (", ".join(pairs) if len(pairs) <= 2 else f"{pairs[0]} and {len(pairs) - 1:,} more", reason)
        for reason, pairs in about.items()
    ]
