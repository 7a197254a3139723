import asyncio
from collections import Counter

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from pydantic import SecretStr
from support import flow_of

from toolweave import ToolError, Workflow, tool
from toolweave.otel import OpenTelemetry
from toolweave.testing import call


class Collector:
    def __init__(self, **options):
        self.provider, self._exporter = TracerProvider(), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.observer = OpenTelemetry(self.provider, **options)

    def spans(self):
        self.observer.flush()
        return self._exporter.get_finished_spans()


@tool(readonly=True)
def look(text: str, key: SecretStr | None = None) -> str:
    if text == "private-bad":
        raise ToolError("private-error")
    return "private-result"


@tool(writes="account", approval=True)
def pay() -> str:
    return "Paid."


def test_each_turn_and_call_is_sent_once_over_resumes():
    collector = Collector()
    flow = flow_of([look, pay], [call(look, text="a"), call(pay)], observers=[collector.observer])
    run = flow.run("go")
    flow.resume(run.id)
    run.pending[0].approve(by="ada")
    for _ in range(2):
        assert flow.resume(run.id).status == "done"
    assert Counter(span.name for span in collector.spans()) == {
        "invoke_workflow test": 3,
        "invoke_agent agent": 3,
        "chat scripted": 2,
        "execute_tool look": 1,
        "execute_tool pay": 1,
        "request approval": 1,
    }


async def test_what_an_interrupted_process_did_is_sent_by_the_next():
    collector, started, release = Collector(), asyncio.Event(), asyncio.Event()

    @tool(readonly=True)
    async def hold() -> bool:
        started.set()
        return await release.wait()

    flow = flow_of([look, hold], [call(look, text="a")], [call(hold)], observers=[collector.observer])
    task = asyncio.create_task(flow.arun("go", run_id="r"))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    release.set()
    assert (await flow.aresume("r")).status == "done"
    names = Counter(span.name for span in collector.spans())
    assert (names["execute_tool look"], names["execute_tool hold"], names["chat scripted"]) == (1, 1, 3)


def test_spans_follow_the_conventions_under_the_callers_span(endpoint):
    collector = Collector()
    endpoint.script = [[call(look, text="private-bad")], "Sorry."]
    flow = Workflow("test", model=endpoint.model(), tools=[look], observers=[collector.observer])
    with collector.provider.get_tracer("app").start_as_current_span("request") as request:
        flow.run("go")
    spans = {span.attributes.get("gen_ai.operation.name"): span for span in collector.spans()}
    assert spans["invoke_workflow"].parent.span_id == request.context.span_id
    assert spans["chat"].parent == spans["execute_tool"].parent == spans["invoke_agent"].context
    assert spans["chat"].attributes["gen_ai.provider.name"] == "openai"
    assert spans["chat"].attributes["gen_ai.usage.input_tokens"] > 0
    assert spans["execute_tool"].attributes["gen_ai.tool.name"] == "look"
    assert spans["execute_tool"].status.status_code == StatusCode.ERROR


@pytest.mark.parametrize("content", [False, True])
def test_content_is_sent_only_when_asked_and_secrets_never(content):
    collector = Collector(content=content)
    calls = [call(look, text="private-argument", key="hunter2"), call(look, text="private-bad")]
    flow_of([look], calls, "private-reply", observers=[collector.observer]).run("private-input hunter2")
    sent = "".join(span.to_json() for span in collector.spans())
    assert {f"private-{part}" in sent for part in ("input", "argument", "result", "error", "reply")} == {
        content
    }
    assert "hunter2" not in sent
