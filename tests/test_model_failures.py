"""Retries, fallbacks, the token budget and the context window."""

import json
import re
import time
from email.utils import formatdate

import pytest
from endpoint import Answer
from langchain_core.messages import SystemMessage
from model_bench import Bench, both_ways, calls, failure, serving

from toolweave import Limits, Workflow, tool
from toolweave.nodes import model_turn


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The waits between tries, which are noted and not taken."""
    noted, real = [], model_turn.wait_before_retry

    def note(*facts):
        if (wait := real(*facts)) is None:
            return None
        noted.append(wait)
        return 0

    monkeypatch.setattr(model_turn, "wait_before_retry", note)
    return noted


@pytest.mark.parametrize("client", ["openai", "responses", "anthropic"])
@pytest.mark.parametrize(("headers", "wait"), [({"Retry-After": "7"}, 7), ({"retry-after-ms": "250"}, 0.25)])
def test_retry_after_is_obeyed(client, headers, wait, waits):
    with serving(client, failure(429, headers=headers), "Done.") as server:
        assert (Bench().run(server.model()).output, waits) == ("Done.", [wait])


def test_retry_after_may_be_a_date(endpoint, waits):
    endpoint.script = [
        lambda _: failure(503, headers={"Retry-After": formatdate(time.time() + 50, usegmt=True)}),
        "Done.",
    ]
    Bench().run(endpoint.model())
    assert waits == [pytest.approx(40, abs=10)]


@both_ways
def test_waits_grow_and_each_retry_is_announced(endpoint, streaming, waits):
    endpoint.script = [*(failure(status, headers={}) for status in (500, 502, 429)), "Done."]
    events = list(Bench().flow(endpoint.model(streaming=streaming)).stream("Go"))
    assert ([event.kind for event in events].count("model_retried"), events[-1].run.output) == (3, "Done.")
    assert 0 < waits[0] < waits[1] < waits[2]


FINAL = {
    "a bad key": (failure(401), "Check the API key"),
    "no credit": (failure(429, code="insufficient_quota"), "Resume"),
    "a long wait": (failure(429, headers={"Retry-After": "3600"}), "Resume"),
    "too long": (failure(400, "This model's maximum context length is 4096"), "Limits(context_tokens="),
    "no tools": (failure(400, "small does not support tools"), "protocol='json'"),
}


@pytest.mark.parametrize(("answer", "remedy"), FINAL.values(), ids=FINAL)
def test_what_another_try_cannot_mend_fails_at_once_with_a_remedy(endpoint, answer, remedy):
    endpoint.script = [answer]
    assert (remedy in Bench().run(endpoint.model()).error, len(endpoint.requests)) == (True, 1)


def test_a_silent_server_times_out_and_is_asked_again(endpoint):
    endpoint.script = [Answer(deltas=[{"content": "Hal"}, lambda: time.sleep(5)]), "Whole."]
    assert Bench().run(endpoint.model(streaming=True, stream_chunk_timeout=0.3)).output == "Whole."


def test_when_every_model_fails_the_run_resumes_without_repeating_a_write():
    bench, down = Bench(), [failure(500)] * 2
    with (
        serving("openai", calls(("pay", "{}")), *down, "Done.") as main,
        serving("anthropic", *down) as spare,
    ):
        flow = bench.flow(
            [main.model(model="main", max_retries=1), spare.model(model="spare", max_retries=1)]
        )
        run = flow.run("Go")
        assert re.search("main: .*500.*spare: .*500", run.error)
        assert (flow.resume(run.id).output, bench.ran) == ("Done.", [("pay", "1")])


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("devstral-small", '"id": "[A-Za-z0-9]{9}"'),
        ("gemini-3-pro", '"thought_signature": "skip_thought_signature_validator"'),
        ("deepseek-reasoner", '"reasoning_content": ""'),
    ],
)
def test_a_model_that_takes_over_after_a_resume_gets_the_form_it_demands(endpoint, name, pattern):
    reply = calls(("refund", "{}", "call_0123456789"), reasoning_content="Private")
    reply.message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "Private"}}
    endpoint.script = [reply, "Done."]
    run = Bench().run(endpoint.model())
    run.pending[0].approve(by="ada")
    run = Bench().flow(endpoint.model(model=name)).resume(run.id)
    sent = json.dumps(endpoint.requests[1]["messages"])
    assert (bool(re.search(pattern, sent)), "Private" in sent) == (True, False)
    assert run.state["messages"][1].tool_calls[0]["id"] == "call_0123456789"


@both_ways
def test_the_token_budget_holds_across_a_resume_until_it_is_raised(endpoint, streaming):
    endpoint.script = [calls(("pay", {"amount": 1})), calls(("pay", {"amount": 2})), "Done."]
    model, bench = endpoint.model(streaming=streaming), Bench()
    flow = bench.flow(model, limits=Limits(tokens=200))
    run = flow.resume(flow.run("Go").id)
    assert ("used 220 tokens" in run.error, len(endpoint.requests)) == (True, 2)
    assert bench.flow(model, limits=Limits(tokens=300)).resume(run.id).output == "Done."
    assert len(bench.ran) == 2


@tool(readonly=True)
def page(number: int) -> str:
    return f"page {number} " * 150


@pytest.mark.parametrize(
    ("client", "settings", "limits"),
    [
        ("openai", {}, Limits(context_tokens=3000)),
        ("anthropic", {"profile": {"max_input_tokens": 3000}}, None),
        ("ollama", {"num_ctx": 3000}, None),
    ],
)
def test_a_long_conversation_is_sent_in_part_and_stored_whole(client, settings, limits):
    rounds = [calls(*(("page", {"number": n}, f"id{n}") for n in (2 * r, 2 * r + 1))) for r in range(6)]
    with serving(client, *rounds, "", "Done.") as server:
        flow = Workflow("reader", model=server.model(**settings), tools=[page], limits=limits)
        run = flow.run([SystemMessage("Be brief."), ("user", "Read the book")])
    assert (run.output, len(run.state["messages"])) == ("Done.", 2 + 6 * 3 + 1)
    for request in server.requests:
        sent = json.dumps([request.get("system"), request["messages"]])
        assert ("Be brief." in sent, "Read the book" in sent, len(sent) < 9000) == (True, True, True)
    assert ("page 0 " in sent, "page 11 " in sent) == (False, True)
