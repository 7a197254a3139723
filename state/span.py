"""One thing that happened in a run, as people see it."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

SpanKind = Literal["drive", "node", "turn", "call", "request"]


class Phase(NamedTuple):
    """A part of a span's time: `predecessors`, `people`, `limits` or `running`."""

    name: str
    start: float
    end: float


@dataclass(slots=True, kw_only=True, eq=False)
class Span:
    """Times are seconds since the epoch, and durations are seconds. Secrets are masked.

    A `drive` is one stretch of a process driving the run, a `node` one visit to a graph node, a `turn` one
    reply of a model, a `call` one call of a tool, and a `request` one question for a person.
    """

    id: str
    parent: str = ""
    depth: int = 0
    position: int = 0
    """A call's place in its turn, from 0; a turn's round."""
    kind: SpanKind
    name: str
    status: str
    start: float
    end: float | None
    """None while it is open."""
    duration: float = 0.0
    """From its start to its end; while it is open, to the time of reading."""
    critical: bool = False

    on_predecessors: float = 0.0
    on_people: float = 0.0
    on_limits: float = 0.0
    running: float = 0.0

    sent: Any = None
    """A call's arguments as the model sent them, references and all."""
    arguments: Any = None
    """A call's arguments, filled and validated; or what a request showed."""
    result: Any = None
    """What a call returned, or the text of a turn."""
    error: str | None = None
    attempts: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    by: str | None = None
    """Who decided a request."""
    reason: str | None = None
    """The reason given with the decision."""
    after: list[tuple[int, str]] = field(default_factory=list)
    """The calls of its turn that a call had to wait for: each one's position, and why."""
    details: dict[str, Any] = field(default_factory=dict)
    """What only some spans have, such as a node's `route`, a turn's `batches` or a request's `question`."""
    phases: list[Phase] = field(default_factory=list)
    children: "list[Span]" = field(default_factory=list)

    def __repr__(self) -> str:
        return f"Span(kind={self.kind!r}, name={self.name!r}, status={self.status!r})"

    @property
    def until(self) -> float:
        return self.start + self.duration if self.end is None else self.end

    @property
    def calls(self) -> "list[Span]":
        return [child for child in self.children if child.kind == "call"]

    @property
    def requests(self) -> "list[Span]":
        return [child for child in self.children if child.kind == "request"]

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS}


COLUMNS = tuple(each.name for each in fields(Span) if each.name not in ("phases", "children"))
