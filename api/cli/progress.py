"""Shows a run while it goes on."""

import signal
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from itertools import islice

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from toolweave.cli.reports import print_plan
from toolweave.cli.terminal import mark, say, text
from toolweave.nodes import events
from toolweave.state.run import Run
from toolweave.views import wording

_PLAN_LINES = 8


class Progress:
    """A line for each thing that ends and, at a terminal, a spinner with what is in flight."""

    def __init__(self, out: Console) -> None:
        self._out, self._spinner = out, Spinner("dots", style="blue")
        self._in_flight: dict[str, events.CallStarted] = {}
        self.run_id: str | None = None

    def follow(self, stream: Iterable[events.Event]) -> Run:
        live = Live(self._spinner, console=self._out, transient=True)
        # What tools print must stay out of a command's JSON.
        with redirect_stdout(sys.stderr):
            before = signal.getsignal(signal.SIGINT)
            try:
                if self._out.is_terminal:
                    live.start()
                    signal.signal(signal.SIGINT, self._interrupt)
                for event in stream:
                    self.run_id = event.run_id
                    self._show(event)
            finally:
                if live.is_started:
                    signal.signal(signal.SIGINT, before)
                live.stop()
        assert isinstance(event, events.Finished)
        return event.run

    def _interrupt(self, *_: object) -> None:
        self._spinner.update(text=text(("stopping: writes that have started finish first", "yellow")))
        raise KeyboardInterrupt

    def _show(self, event: events.Event) -> None:
        match event:
            case events.NodeStarted():
                say(("▸ ", "dim"), (wording.line(event.node), "bold"), on=self._out)
            case events.Planned() if len(event.plan.names) > 1:
                print_plan(event.plan, self._out, _PLAN_LINES)
            case events.ModelRetried():
                say((f"  The model failed: {wording.line(event.error, 200)}", "yellow"), on=self._out)
            case events.CallStarted():
                self._in_flight[event.key] = event
            case events.CallEnded():
                self._show_end(event)
        names = [call.tool for call in islice(self._in_flight.values(), 5)]
        more = f" and {len(self._in_flight) - len(names)} more" if len(self._in_flight) > len(names) else ""
        self._spinner.update(text=text((wording.line(", ".join(names) + more) or "working", "dim")))

    def _show_end(self, event: events.CallEnded) -> None:
        started = self._in_flight.pop(event.key, None)
        call = wording.line(event.tool) + (f"({wording.signature(started.arguments, 60)})" if started else "")
        outcome = "→" if event.status == "done" else f"{event.status}:"
        took = f"  {wording.duration(event.seconds)}" if started else ""
        indent = "  " * (event.key.count("/") + 1)
        told = wording.line(event.text, 60 if event.status == "done" else 200)
        say(indent, mark(event.status), f" {call} ", (f"{outcome} {told}{took}", "dim"), on=self._out)
