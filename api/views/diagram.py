"""Lays out boxes and arrows in columns, from left to right."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

_BOX_HEIGHT, _LANE_HEIGHT, _ROW_GAP, _COLUMN_GAP, _MARGIN = 46, 4, 14, 56, 6
_TITLE_CHARACTER, _NOTE_CHARACTER, _PADDING = 7.6, 6.1, 26


@dataclass(slots=True, eq=False)
class Box:
    column: int
    title: str = ""
    """Empty for the place where a long arrow crosses a column."""
    note: str = ""
    style: str = ""
    hint: str = ""
    x: float = 0
    y: float = 0
    """Of its middle."""
    width: float = 0

    @property
    def height(self) -> int:
        return _LANE_HEIGHT if not self.title else _BOX_HEIGHT if self.note else 28


@dataclass(slots=True)
class Arrow:
    source: Hashable
    target: Hashable
    style: str = ""
    hint: str = ""
    path: str = ""
    head: str = ""


class Diagram:
    def __init__(self, boxes: dict[Hashable, Box], arrows: Sequence[Arrow]) -> None:
        self.boxes, self.arrows = list(boxes.values()), arrows
        columns: list[list[Box]] = [[] for _ in range(max((box.column for box in self.boxes), default=0) + 1)]
        for box in self.boxes:
            columns[box.column].append(box)
        routes = [self._route(boxes[arrow.source], boxes[arrow.target], columns) for arrow in arrows]
        self.height: float = max(map(_height, columns)) + 2 * _MARGIN
        self.width = self._place(columns, routes)
        for arrow, route in zip(arrows, routes, strict=True):
            if route[0].column < route[-1].column:
                _draw_forward(arrow, route)
            else:
                self.height += 14
                _draw_back(arrow, route[0], route[-1], self.height - _MARGIN)

    @staticmethod
    def _route(source: Box, target: Box, columns: list[list[Box]]) -> list[Box]:
        lanes = [Box(column) for column in range(source.column + 1, target.column)]
        for lane in lanes:
            columns[lane.column].append(lane)
        return [source, *lanes, target]

    def _place(self, columns: list[list[Box]], routes: list[list[Box]]) -> float:
        feeders: dict[Box, list[Box]] = {}
        for before, after in (pair for route in routes for pair in pairwise(route)):
            if before.column < after.column:
                feeders.setdefault(after, []).append(before)
        x: float = _MARGIN + 14 * any(route[-1].column == 0 for route in routes)
        for column in filter(None, columns):
            # Each box goes as near as it can to the middle of those that lead to it, so few arrows cross.
            wanted = {box: fmean([f.y for f in feeders.get(box, ())] or [self.height / 2]) for box in column}
            column.sort(key=wanted.__getitem__)
            width = _PADDING + max(
                max(len(box.title) * _TITLE_CHARACTER, len(box.note) * _NOTE_CHARACTER) for box in column
            )
            room = self.height - _MARGIN - _height(column)
            top = max(_MARGIN, min(fmean(wanted.values()) - _height(column) / 2, room))
            for box in column:
                box.x, box.y, box.width = round(x), round(top + box.height / 2), round(width)
                top += box.height + _ROW_GAP
            x += width + _COLUMN_GAP
        return round(x - _COLUMN_GAP + _MARGIN + 18)


def _height(column: Sequence[Box]) -> int:
    return sum(box.height + _ROW_GAP for box in column) - _ROW_GAP


def _point_at(arrow: Arrow, target: Box, y: float) -> None:
    arrow.head = f"M{target.x - 1},{y} l-7,-4 v8 z"


def _draw_forward(arrow: Arrow, route: Sequence[Box]) -> None:
    for before, after in pairwise(route):
        start, end = before.x + before.width, after.x - (7 if after.title else 0)
        middle = (start + end) / 2
        arrow.path += f"{'L' if arrow.path else 'M'}{start},{before.y} "
        arrow.path += f"C{middle},{before.y} {middle},{after.y} {end},{after.y} "
    _point_at(arrow, route[-1], route[-1].y)


def _draw_back(arrow: Arrow, source: Box, target: Box, floor: float) -> None:
    """Round the bottom of the diagram, through the gaps between columns."""
    leaves, enters = source.y + 10, target.y + 10
    arrow.path = (
        f"M{source.x + source.width},{leaves} h8 q8,0 8,8 V{floor - 8} q0,8 -8,8 "
        f"H{target.x - 10} q-8,0 -8,-8 V{enters + 8} q0,-8 8,-8 h3"
    )
    _point_at(arrow, target, enters)
