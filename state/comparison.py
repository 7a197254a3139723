"""Two runs side by side."""

from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from ..common.display import Displayed
from .span import Span
from .trace import Trace, walk


@dataclass(frozen=True, slots=True)
class Pair:
    """A span and its counterpart. One side is None where only one run has it."""

    left: Span | None
    right: Span | None

    @property
    def span(self) -> Span:
        either = self.left or self.right
        assert either
        return either

    @property
    def changes(self) -> dict[str, tuple[Any, Any]]:
        """What differs, times aside, with the value on each side."""
        if not (self.left and self.right):
            return {}
        left, right = _compared(self.left), _compared(self.right)
        return {name: (left[name], right[name]) for name in left if left[name] != right[name]}

    @property
    def same(self) -> bool:
        return bool(self.left and self.right) and not self.changes


class Comparison(Displayed):
    def __init__(self, left: Trace, right: Trace) -> None:
        self.left, self.right = left, right
        ours, theirs = list(walk(left.roots)), list(walk(right.roots))
        matcher = SequenceMatcher(
            None, list(map(_identity, ours)), list(map(_identity, theirs)), autojunk=False
        )
        self.pairs: list[Pair] = []
        for tag, start, end, other_start, other_end in matcher.get_opcodes():
            one, other = ours[start:end], theirs[other_start:other_end]
            if tag == "equal":
                self.pairs += [Pair(*both) for both in zip_longest(one, other)]
            else:
                self.pairs += [*(Pair(span, None) for span in one), *(Pair(None, span) for span in other)]

    def __repr__(self) -> str:
        return f"Comparison({self.left.run.id!r}, {self.right.run.id!r}, differences={len(self.differences)})"

    @property
    def differences(self) -> list[Pair]:
        return [pair for pair in self.pairs if not pair.same]

    def to_dict(self) -> dict[str, Any]:
        sides = {"left": self.left, "right": self.right}
        runs = {side: trace.outcome() | {"summary": asdict(trace.summary)} for side, trace in sides.items()}
        pairs = [
            {"left": pair.left and pair.left.to_dict(), "right": pair.right and pair.right.to_dict()}
            | {"same": pair.same, "changes": list(pair.changes)}
            for pair in self.pairs
        ]
        return {**runs, "pairs": pairs}

    def to_html(self) -> str:
        return Displayed.render_page(self)


def _identity(span: Span) -> tuple[int, str, str]:
    # Turns pair up whatever their model, since trying another model is a common reason to compare.
    return span.depth, span.kind, "" if span.kind == "turn" else span.name


def _compared(span: Span) -> dict[str, Any]:
    return {
        "model": span.name,
        "status": span.status,
        "arguments": span.sent if span.arguments is None else span.arguments,
        "result": span.result,
        "error": span.error,
        "route": span.details.get("route"),
    }
