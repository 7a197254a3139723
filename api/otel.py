"""Sends runs to OpenTelemetry, as spans under the GenAI conventions."""

import json
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from toolweave.common.display import visible
from toolweave.common.extras import require
from toolweave.common.jsontext import as_text
from toolweave.nodes.events import Event, Finished, Waiting
from toolweave.state.run import Run
from toolweave.state.span import Span
from toolweave.state.span_reader import text_of
from toolweave.state.store import Store
from toolweave.state.trace import Trace

__all__ = ["OpenTelemetry"]

_REPORTED = ("done", "failed", "waiting", "cancelled")
_ERRORS = ("failed", "refused")
_log = logging.getLogger("toolweave")


@dataclass(frozen=True, slots=True)
class _Stretch:
    """What one report covers: all that ended after the last report, up to this pause or end."""

    since: float
    start: float
    end: float
    status: str

    @classmethod
    def of(cls, trace: Trace, released: float) -> "_Stretch":
        *earlier, last = (drive for drive in trace.drives if drive.start <= released)
        since = max((drive.until for drive in earlier if drive.status in _REPORTED), default=0.0)
        start = min(drive.start for drive in (*earlier, last) if drive.start >= since)
        return cls(since, start, last.until, last.status)

    def saw_end(self, span: Span) -> bool:
        return span.end is not None and self.since < span.end <= self.end


class OpenTelemetry:
    """An observer: `Workflow(..., observers=[OpenTelemetry()])`.

    Spans are read from the journal whenever a run pauses or ends, so each turn and call is sent once. What
    an interrupted process did is sent by the one that takes the run further.

    Args:
        tracer_provider: By default the global one.
        content: Also send inputs, replies, arguments, results and error texts. Secrets stay masked.
    """

    def __init__(self, tracer_provider: Any = None, *, content: bool = False) -> None:
        self._api = require("opentelemetry.trace", "otel")
        self._context = require("opentelemetry.context", "otel")
        self._tracer, self._content = (
            self._api.get_tracer("toolweave", tracer_provider=tracer_provider),
            content,
        )
        self._driven: set[str] = set()
        # Reading a trace would block the loop that all runs share. Python joins this thread before it exits.
        self._reader = ThreadPoolExecutor(1, "toolweave-otel")

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Finished | Waiting):
            self._driven.add(event.run_id)
        elif isinstance(event, Finished) and event.run_id in self._driven:  # else it had ended before
            self._driven.remove(event.run_id)
            if event.run.status in _REPORTED:
                self._reader.submit(self._report, event.run, self._context.get_current())

    def flush(self) -> None:
        """Wait until the provider has the spans of every run so far. Call it before shutting that down."""
        self._reader.submit(lambda: None).result()

    def _report(self, run: Run, caller: Any) -> None:
        try:
            trace = Store(run.database).get(run.id).trace  # the caller's own `run` would cache this reading
            stretch = _Stretch.of(trace, run.updated)
            about: dict[str, Any] = {
                "gen_ai.operation.name": "invoke_workflow",
                "gen_ai.workflow.name": run.workflow,
                "gen_ai.conversation.id": run.thread,
                "toolweave.run.id": run.id,
            }
            if self._content:
                about["gen_ai.input.messages"] = _messages("user", text_of(trace.input))
                about["gen_ai.output.messages"] = _messages(
                    "assistant", run.status == "done" and trace.output
                )
            name, times = f"invoke_workflow {run.workflow}", (stretch.start, stretch.end)
            root = self._send(name, about, caller, times, stretch.status, trace.error)
            self._send_all(trace.roots, root, stretch)
        except Exception:
            _log.exception("Run %s could not be sent to OpenTelemetry", run.id)

    def _send_all(self, spans: Iterable[Span], parent: Any, stretch: _Stretch) -> None:
        for span in spans:
            inner, ended = parent, stretch.saw_end(span)
            if span.kind == "node" and span.start <= stretch.end and span.until > stretch.since:
                # A visit that outlasts a pause gets a span in each stretch, to hold what it did there.
                times = max(span.start, stretch.start), min(span.until, stretch.end)
                status = span.status if ended else stretch.status
                inner = self._send(*self._describe(span), parent, times, status, span.error)
            elif ended and span.kind != "node":
                times = span.details.get("began", span.start), span.until
                sent = self._send(*self._describe(span), parent, times, span.status, span.error)
                inner = parent if span.kind == "turn" else sent
            self._send_all(span.children, inner, stretch)

    def _describe(self, span: Span) -> tuple[str, dict[str, Any]]:
        about: dict[str, Any]
        content: dict[str, Any] = {}
        if span.kind == "turn":
            operation = "chat"
            about = {"gen_ai.request.model": span.name, "gen_ai.provider.name": span.details.get("provider")}
            if span.status == "done" and "estimated" not in span.details:
                about["gen_ai.usage.input_tokens"] = span.input_tokens
                about["gen_ai.usage.output_tokens"] = span.output_tokens
            content = {"gen_ai.output.messages": _messages("assistant", span.result)}
        elif span.kind == "call":
            operation = "execute_tool"
            about = {
                "gen_ai.tool.name": span.name,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": span.id,
                "toolweave.attempts": span.attempts,
                "toolweave.seconds_on.predecessors": span.on_predecessors,
                "toolweave.seconds_on.people": span.on_people,
                "toolweave.seconds_on.limits": span.on_limits,
            }
            values = {"gen_ai.tool.call.arguments": span.arguments, "gen_ai.tool.call.result": span.result}
            content = {name: as_text(value) for name, value in values.items() if value is not None}
        elif span.details.get("type") == "group":
            operation, about = "invoke_agent", {"gen_ai.agent.name": span.name}
        else:
            return f"{span.kind} {span.name}", {"toolweave.route": span.details.get("route")}
        about |= {"gen_ai.operation.name": operation} | (content if self._content else {})
        return f"{operation} {span.name}", about

    def _send(
        self,
        name: str,
        about: dict[str, Any],
        parent: Any,
        times: tuple[float, float],
        status: str,
        error: str | None,
    ) -> Any:
        """Returns the context for its children."""
        about = about | {"toolweave.status": status, "error.type": status if status in _ERRORS else None}
        attributes = {k: visible(v) if isinstance(v, str) else v for k, v in about.items() if v is not None}
        kind = (
            self._api.SpanKind.CLIENT
            if about.get("gen_ai.operation.name") == "chat"
            else self._api.SpanKind.INTERNAL
        )
        span = self._tracer.start_span(
            visible(name), parent, kind, attributes, start_time=int(times[0] * 1e9)
        )
        if status in _ERRORS:
            span.set_status(self._api.StatusCode.ERROR, visible(error) if error and self._content else None)
        span.end(int(times[1] * 1e9))
        return self._api.set_span_in_context(span, parent)


def _messages(role: str, value: Any) -> str | None:
    ending = {"finish_reason": "stop"} if role == "assistant" else {}
    parts = [{"type": "text", "content": as_text(value)}]
    return json.dumps([{"role": role, "parts": parts, **ending}]) if value else None
