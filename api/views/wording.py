"""The words and figures that the HTML views and the terminal share."""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Any

from toolweave.common.display import visible
from toolweave.common.jsontext import as_text, dumps

if TYPE_CHECKING:
    from toolweave.state.span import Span
    from toolweave.state.statistics import Statistics
    from toolweave.state.trace import Summary

_TONES = {
    "good": ("done", "approved", "settled"),
    "bad": ("failed", "refused", "rejected", "crashed", "expired"),
    "open": ("waiting", "pending", "unknown", "interrupted"),
    "busy": ("running", "retried"),
}
_UNITS = ((86400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s"))
PHASES = {
    "running": "running",
    "predecessors": "waiting for other calls",
    "people": "waiting for a person",
    "limits": "waiting for a limit",
}


def tone(status: str) -> str:
    """`good`, `bad`, `open`, `busy` or `quiet`."""
    return next((name for name, statuses in _TONES.items() if status in statuses), "quiet")


def mark(status: str) -> str:
    """A sign for a status, so that colour is never the only clue."""
    return {"good": "✓", "bad": "✗", "open": "?", "busy": "▸", "quiet": "·"}[tone(status)]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    for size, unit, part_size, part_unit in _UNITS:
        if seconds >= size:
            whole, part = int(seconds // size), int(seconds % size // part_size)
            return f"{whole} {unit}" + (f" {part} {part_unit}" if part else "")
    if seconds >= 0.9995:
        return f"{seconds:.{2 if seconds < 10 else 1}f} s"
    return f"{seconds * 1000:.{1 if 0.00005 <= seconds < 0.01 else 0}f} ms"


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M:%S")


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("sh", "ch")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def line(value: Any, most: int = 80) -> str:
    """A value on one line, cut to length."""
    text = " ".join(visible(as_text(value)[: most * 4]).split())
    return text if len(text) <= most else text[: most - 1] + "…"


def block(value: Any, most: int = 4000) -> str:
    """A value in full, up to a length that a page can hold."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > 80 and not isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False, indent=2)
    return text if len(text) <= most else f"{text[:most]}\n… and {len(text) - most:,} more characters"


def signature(arguments: Any, most: int = 80) -> str:
    if isinstance(arguments, dict):
        return line(", ".join(f"{name}={dumps(value)}" for name, value in arguments.items()), most)
    return "" if arguments is None else line(arguments, most)


def caption(span: "Span") -> str:
    """What stands beside a span's name."""
    details = span.details
    if span.kind == "call":
        return signature(span.sent if span.arguments is None else span.arguments)
    if span.kind == "request":
        return line(
            span.status + (f" by {span.by}" if span.by else "") + (f": {span.reason}" if span.reason else "")
        )
    if span.kind == "turn":
        asked = count(len(span.calls), "call") if span.calls else ", ".join(details.get("replied", ()))
        return line(asked or span.result or span.error or "")
    if "route" in details:
        return line("→ " + ", ".join(map(node_name, details["route"])))
    return "skipped" if "skipped" in details else str(details.get("type", ""))


def node_name(name: str) -> str:
    return {"__start__": "START", "__end__": "END"}.get(name, name)


def time_of(span: "Span") -> str:
    """The figure at the end of a span's row: the time it worked, or that a person took."""
    if span.kind == "call" and (not span.attempts or span.status in ("unknown", "interrupted")):
        return ""
    return duration(span.duration if span.kind == "request" else span.running)


def waits(span: "Span") -> list[tuple[str, float]]:
    """Where a call's time went, by phase."""
    spent = (span.running, span.on_predecessors, span.on_people, span.on_limits)
    return [(phase, seconds) for phase, seconds in zip(PHASES, spent, strict=True) if seconds >= 0.00005]


def figures(summary: "Summary") -> list[tuple[str, str, str]]:
    """A run's headline figures: a label, a value and a remark."""
    unsuccessful = f", {summary.unsuccessful:,} not done" if summary.unsuccessful else ""
    breaks = [count(n, noun) for n, noun in ((summary.resumes, "resume"), (summary.crashes, "crash")) if n]
    tokens = f"{'~' if summary.estimated else ''}{summary.input_tokens + summary.output_tokens:,}"
    return [
        ("Active", duration(summary.active), ", ".join([f"of {duration(summary.duration)}", *breaks])),
        ("Model", duration(summary.in_models), count(summary.turns, "turn")),
        ("Tools", duration(summary.in_tools), count(summary.calls, "call") + unsuccessful),
        ("People", duration(summary.on_people or None), count(summary.requests, "request")),
        ("Saved", duration(summary.saved), "against one call at a time"),
        ("Tokens", tokens, f"{summary.input_tokens:,} in, {summary.output_tokens:,} out"),
    ]


def totals(stats: "Statistics") -> list[tuple[str, str, str]]:
    """The headline figures of many runs, in the same form."""
    calls, failed = sum(tool.count for tool in stats.tools), sum(tool.failed for tool in stats.tools)
    tokens = stats.input_tokens, stats.output_tokens
    return [
        (
            "Runs",
            f"{sum(stats.runs.values()):,}",
            ", ".join(f"{n:,} {name}" for name, n in stats.runs.items()),
        ),
        ("Calls", f"{calls:,}", f"{failed:,} failed"),
        ("Saved", duration(stats.saved), f"of {duration(stats.serial)} for one call at a time"),
        ("Tokens", f"{sum(tokens):,}", f"{tokens[0]:,} in, {tokens[1]:,} out"),
    ]
