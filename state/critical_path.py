"""The chain of spans that set a run's length: make one of them faster, and the run ends sooner."""

from collections.abc import Iterator, Sequence

from .span import Span


def mark_critical_path(siblings: Sequence[Span]) -> None:
    for span in _chain(siblings):
        span.critical = True
        mark_critical_path(span.children)


def reach(span: Span) -> float:
    """When it was over. A turn ends with the model's reply, but its calls go on."""
    return max([span.until, *(child.until for child in span.children)]) if span.kind == "turn" else span.until


def _chain(siblings: Sequence[Span]) -> Iterator[Span]:
    """From the one that ended last, back through whatever each had waited for longest."""
    waiting = sorted(siblings, key=lambda span: (reach(span), bool(span.after)))
    by_position = {span.position: span for span in siblings}
    current = waiting.pop() if waiting else None
    while current:
        yield current
        if current.sent is not None:  # a model's call waits only for what the plan says
            current = max((by_position[position] for position, _ in current.after), key=reach, default=None)
        else:
            free = current.start + current.on_predecessors
            while waiting and reach(waiting[-1]) > free:
                waiting.pop()
            current = waiting.pop() if waiting else None
