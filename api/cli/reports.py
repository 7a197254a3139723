"""Traces, requests, plans and comparisons, for the terminal."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from toolweave.cli.terminal import COLOURS, command, console, mark, print_figures, say, status, text
from toolweave.state.span import Span
from toolweave.state.span_reader import text_of
from toolweave.state.trace import Trace
from toolweave.views import wording
from toolweave.views.timeline import Timeline, thin_out

if TYPE_CHECKING:
    from toolweave import Plan
    from toolweave.state.comparison import Comparison

_STROKES = {"predecessors": ("·", "dim"), "people": ("░", "yellow"), "limits": ("▒", "magenta")}
_RUNNING = {"node": ("─", "dim"), "turn": ("━", "magenta"), "call": ("━", "blue")}
_TIME_WIDTH = 11


def print_request(request: dict[str, Any], where: Sequence[str] | None) -> None:
    """`where` are the options that lead to its database; with None, no commands are suggested."""
    waited = wording.duration(time.time() - request["created"])
    say(mark(request["status"]), " ", (request["question"], "bold"))
    say("  ", f"{request['tool'] or 'shows'}({wording.signature(request['arguments'], 100_000)})")
    limits = f", for {', '.join(request['approvers'])}" if request["approvers"] else ""
    limits += f", expires {wording.moment(request['expires'])}" if request["expires"] else ""
    say((f"  request {request['id']} of run {request['run_id']}, asked {waited} ago{limits}", "dim"))
    if where is not None:
        by = ["--by", "NAME"] if request["approvers"] else []
        for verb in ("settle", "retry") if request["kind"] == "unknown" else ("approve", "reject"):
            say("  ", command(verb, request["id"], *by, *where))


def print_plan(plan: "Plan", on: Console | None = None, most: int | None = None) -> None:
    def named(position: int) -> str:
        return f"{position + 1} {wording.line(plan.names[position])}"

    def cut(lines: Sequence[str], noun: str) -> Sequence[str]:
        hidden = len(lines) - len(lines[:most])
        return [*lines[:most], f"and {wording.count(hidden, f'more {noun}')}"] if hidden else lines

    batches = [
        f"batch {number}: {', '.join(cut([named(position) for position in batch], 'call'))}"
        for number, batch in enumerate(plan.batches, 1)
    ]
    for line in cut(batches, "batch"):
        say("  ", line, on=on)
    reasons = [
        f"{after + 1} waits for {before + 1}: {wording.line(why, 300)}" for before, after, why in plan.edges
    ]
    for line in cut(reasons, "reason"):
        say(("    " + line, "dim"), on=on)


def _label(span: Span, width: int) -> Text:
    number = f"{span.position + 1} " if span.sent is not None else ""
    name = wording.line(span.name), {"turn": "magenta", "request": "yellow"}.get(span.kind, "bold")
    label = text(
        "  " * span.depth, mark(span.status), " ", (number, "dim"), name, " ", (wording.caption(span), "dim")
    )
    label.truncate(width, overflow="ellipsis", pad=True)
    return label


def _track(span: Span, timeline: Timeline, width: int) -> Text:
    cells = [(" ", "")] * width
    for bar in timeline.bars(span):
        sign, style = _STROKES.get(bar.name) or _RUNNING[span.kind]
        if bar.name == "running" and span.kind != "node":
            sign, style = (
                "█" if span.critical else sign,
                "red" if wording.tone(span.status) == "bad" else style,
            )
        first = min(round(bar.left * width), width - 1)
        last = max(round((bar.left + bar.width) * width), first + 1)
        cells[first:last] = [(sign, style)] * (last - first)
    return text(*cells[:width])


def _notes(span: Span, everything: bool) -> Iterator[tuple[str, str]]:
    """The lines under a span's row."""
    for position, reason in span.after[: None if everything else 3]:
        yield f"after {position + 1}: {wording.line(reason, 300)}", "dim"
    if everything and span.kind == "call":
        spent = (
            f"{wording.duration(seconds)} {wording.PHASES[phase]}" for phase, seconds in wording.waits(span)
        )
        yield f"{wording.count(span.attempts, 'attempt')}: {', '.join(spent)}", "dim"
        if span.sent not in (None, span.arguments):
            yield f"sent: {wording.signature(span.sent, 2000)}", ""
        if span.arguments is not None:
            yield f"arguments: {wording.signature(span.arguments, 2000)}", ""
    if span.result is not None and (everything or span.kind == "call"):
        yield f"→ {wording.line(span.result, 2000 if everything else 70)}", "" if everything else "dim"
    if span.error:
        yield f"{span.status}: {wording.line(span.error, 2000 if everything else 200)}", "red"
    elif span.status in ("unknown", "interrupted", "running") and span.kind == "call":
        yield span.status, COLOURS[wording.tone(span.status)]


def _rows(siblings: Sequence[Span], everything: bool) -> Iterator[Span | list[Span]]:
    for row in siblings if everything else thin_out(siblings):
        yield row
        if isinstance(row, Span):
            yield from _rows(row.children, everything)


def print_trace(trace: Trace, *, everything: bool = False) -> None:
    out, run, timeline = console(), trace.run, Timeline(trace)
    user = f", for {run.user_id}" if run.user_id else ""
    say(
        (run.workflow, "bold"),
        " ",
        status(run.status),
        (f"  run {run.id}, {wording.moment(run.created)}{user}", "dim"),
    )
    given = None if trace.input is None else text_of(trace.input)
    for label, value in (("Input", given), ("Output", trace.output), ("Error", trace.error)):
        if value is not None:
            say(
                (f"{label:<8}", "dim"),
                wording.block(value, 10**9 if everything else 2000).replace("\n", "\n" + " " * 8),
            )
    say()
    names = min(max(out.width // 2, 24), 60)
    track = max(min(out.width - names - _TIME_WIDTH - 1, 70), 10)
    for row in _rows(trace.roots, everything):
        if isinstance(row, list):
            more = wording.count(len(row), f"more {row[0].kind}")
            say((f"{'  ' * row[0].depth}⋯ {more}; --full shows them", "dim"), on=out)
            continue
        figure = wording.time_of(row) or row.status
        say(
            _label(row, names), " ", _track(row, timeline, track), (f"{figure:>{_TIME_WIDTH}}", "dim"), on=out
        )
        for note in _notes(row, everything):
            say("  " * (row.depth + 2), note, on=out)
    if trace.roots:
        say(("█ critical path  ━ running  waiting for: · a call  ░ a person  ▒ a limit", "dim"))
    for pause in timeline.pauses:
        folded = ", folded above" if pause.folded else ""
        say((f"Paused for {wording.duration(pause.seconds)}{folded}: ", "dim"), status(pause.cause))
    say()
    print_figures(wording.figures(trace.summary))


def print_comparison(compared: "Comparison") -> None:
    half = max(console().width - 4, 60) // 2

    def side_by_side(left: Text, right: Text, sign: str = " ") -> None:
        left.truncate(half, overflow="ellipsis", pad=True)
        right.truncate(half, overflow="ellipsis")
        say(left, (f" {sign} ", "yellow"), right)

    def cell(span: Span | None) -> Text:
        return (
            text(_label(span, half - _TIME_WIDTH), f"{wording.time_of(span):>{_TIME_WIDTH}}")
            if span
            else text()
        )

    traces = compared.left, compared.right
    left, right = (text((trace.run.id, "bold"), " ", status(trace.run.status)) for trace in traces)
    side_by_side(left, right)
    for both in zip(*(wording.figures(trace.summary) for trace in traces), strict=True):
        left, right = (text((f"{label:<8}", "dim"), value) for label, value, _ in both)
        side_by_side(left, right)
    say()
    for pair in compared.pairs:
        sign = " " if pair.same else "≠" if pair.changes else "<" if pair.left else ">"
        side_by_side(cell(pair.left), cell(pair.right), sign)
        for name, values in pair.changes.items():
            indent = "  " * (pair.span.depth + 2)
            left, right = (
                text(indent, (f"{name}: {wording.line(value, half)}", "yellow")) for value in values
            )
            side_by_side(left, right)
    say()
    say(wording.count(len(compared.differences), "difference"))
