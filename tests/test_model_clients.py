"""Each client library against a scripted server of its provider."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest
from endpoint import Answer
from model_bench import Bench, both_ways, calls, every_client, failure, serving
from provider_endpoints import signature

from toolweave import END, START, Tool, ToolGroup, Workflow, tool
from toolweave.nodes import chat_model

FIVE = '{"amount": 5}'


@every_client
@both_ways
def test_a_chain_runs_and_its_tokens_are_counted(client, streaming):
    bench = Bench()
    chain = calls(("stock", {"sku": "a"}), ("pay", {"amount": "{{stock}}"}), content="On it.")
    with serving(client, chain, "All done.") as server:
        run = bench.run(server.model(streaming=streaming))
    assert (run.output, server.answers(), bench.ran) == (
        "All done.",
        ["7", "paid 7"],
        [("stock", "a"), ("pay", "7")],
    )
    assert run.state["messages"][-1].usage_metadata["total_tokens"] == 110


@every_client
@both_ways
def test_odd_ids_and_names_leave_a_history_that_the_provider_accepts(client, streaming):
    bench = Bench()
    odd = calls(
        ("functions.pay", FIVE, "x"), ("pay", "{}", "x"), ("stock", "{}", "y" * 50), reasoning_content="Hm."
    )
    with serving(client, odd, "Done.") as server:
        run = bench.run(server.model(streaming=streaming))
    assert (run.output, server.answers()) == ("Done.", ["paid 5", "paid 1", "7"])


@pytest.mark.parametrize("client", ["openai", "subclass", "responses", "anthropic"])
@both_ways
@pytest.mark.parametrize("cut", [("stock", '{"limit": 12'), ("stock", "")], ids=str)
def test_a_call_cut_off_by_the_token_limit_never_runs(client, streaming, cut):
    bench = Bench()
    reply = calls(("stock", {"sku": "a"}), ("pay", FIVE), cut, finish="length", reasoning_content="Hm.")
    with serving(client, reply, "Done.") as server:
        run = bench.run(server.model(streaming=streaming))
    assert (run.output, bench.ran, len(server.answers())) == ("Done.", [("stock", "a")], 3)


def test_a_reply_that_used_all_its_tokens_is_cut_off_whatever_the_server_says():
    bench = Bench()
    with serving("responses", calls(("pay", "")), "Done.") as server:
        assert (bench.run(server.model(streaming=True, max_tokens=10)).output, bench.ran) == ("Done.", [])


@both_ways
def test_an_ollama_reply_cut_off_by_the_token_limit_runs_no_write(streaming):
    bench = Bench()
    with serving("ollama", calls(("pay", FIVE), finish="length"), "Done.") as server:
        assert (bench.run(server.model(streaming=streaming)).output, bench.ran) == ("Done.", [])


@pytest.mark.parametrize("client", ["subclass", "responses", "anthropic"])
def test_streamed_json_is_not_completed_whatever_the_finish_reason(client):
    bench = Bench()
    with serving(client, calls(("pay", '{"amount": 12')), "Done.") as server:
        bench.run(server.model(streaming=True))
    assert (bench.ran, "not valid JSON" in server.answers()[0]) == ([], True)


@every_client
@both_ways
def test_a_broken_reply_runs_no_write_and_is_asked_for_again(client, streaming, monkeypatch):
    monkeypatch.setattr("toolweave.nodes.models.retries._FIRST_BACKOFF", 0)
    bench = Bench()
    with serving(client, replace(calls(("pay", "")), broken=True), calls(("pay", FIVE)), "Done.") as server:
        run = bench.run(server.model(streaming=streaming))
    assert (run.output, bench.ran) == ("Done.", [("pay", "5")])


ERROR_EVENTS = {
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    "responses": {"type": "error", "code": "server_error", "message": "Try again"},
    "ollama": {"error": "the model runner stopped"},
}


@pytest.mark.parametrize("client", ERROR_EVENTS)
def test_an_error_inside_a_stream_is_retried(client, monkeypatch):
    monkeypatch.setattr("toolweave.nodes.models.retries._FIRST_BACKOFF", 0)
    with serving(client, Answer({"content": "Hal"}, deltas=[ERROR_EVENTS[client]]), "Whole.") as server:
        assert Bench().run(server.model(streaming=True)).output == "Whole."


@every_client
def test_retries_happen_in_one_layer(client, monkeypatch):
    monkeypatch.setattr("toolweave.nodes.models.retries._FIRST_BACKOFF", 0)
    with serving(client, *[failure(503)] * 20) as server:
        run = Bench().run(server.model(**({} if client == "ollama" else {"max_retries": 3})))
    assert (run.status, len(server.requests)) == ("failed", 4)


@every_client
def test_a_read_starts_while_the_reply_streams_and_a_write_does_not(client):
    read, written, seen = threading.Event(), threading.Event(), []
    tools = [
        tool(name="look", reads="a")(lambda: read.set()),
        tool(name="change", writes="b")(lambda: written.set()),
    ]
    reply = calls(("change", "{}"), ("look", "{}"))
    with serving(client, reply, "Done.") as server:
        before = (
            []
            if hasattr(server, "events")
            else [
                {"tool_calls": [call | {"index": index}]}
                for index, call in enumerate(reply.message["tool_calls"])
            ]
        )
        reply.deltas = [*before, lambda: seen.extend([read.wait(10), written.is_set()])]
        Workflow("early", model=server.model(streaming=True), tools=tools).run("Go")
    assert (seen, written.is_set()) == ([True, False], True)


@pytest.mark.parametrize(
    ("client", "settings", "expected"),
    [
        ("anthropic", {"thinking": {"type": "enabled", "budget_tokens": 1024}}, signature("Think it over.")),
        ("responses", {"store": False}, signature("Think it over.")),
        ("ollama", {"reasoning": True}, "Think it over."),
    ],
)
@both_ways
def test_reasoning_goes_back_to_its_provider_after_a_resume(client, streaming, settings, expected):
    with serving(client, calls(("refund", "{}"), reasoning_content="Think it over."), "Done.") as server:
        run = Bench().run(server.model(streaming=streaming, **settings))
        run.pending[0].approve(by="ada")
        run = Bench().flow(server.model(streaming=streaming, **settings)).resume(run.id)
    assert run.output == "Done."
    assert json.dumps(server.requests[1]).count(json.dumps(expected)) == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("openai", "anthropic"),
        ("openai", "ollama"),
        ("openai", "openai"),
        ("responses", "anthropic"),
        ("anthropic", "openai"),
        ("anthropic", "responses"),
    ],
)
def test_a_fallback_gets_the_calls_but_not_another_providers_reasoning(first, second):
    bench = Bench()
    bench.tools.append(Tool.from_schema({"name": "math.pi"}, lambda: 3.14))
    call_id = "toolu_" + "x" * 40 if first == "anthropic" else "functions.pi:0"
    reply = calls(("math_pi", "{}", call_id), content="One moment.", reasoning_content="Private thoughts")
    with serving(first, reply, failure(400)) as main, serving(second, "Done.") as spare:
        run = bench.run(main.model(streaming=True).with_fallbacks([spare.model()]))
    assert (run.output, spare.answers()) == ("Done.", ["3.14"])
    sent = json.dumps(spare.requests[0])
    assert ("One moment." in sent, "Private" in sent) == (True, False)


@pytest.mark.parametrize(
    ("client", "choice", "sent"),
    [
        ("openai", "required", "required"),
        ("openai", "none", "none"),
        ("openai", "pay", {"type": "function", "function": {"name": "pay"}}),
        ("azure", "required", "required"),
        ("responses", "none", "none"),
        ("responses", "pay", {"type": "function", "name": "pay"}),
        ("anthropic", "required", {"type": "any"}),
        ("anthropic", "none", {"type": "none"}),
        ("anthropic", "pay", {"type": "tool", "name": "pay"}),
        ("ollama", "pay", None),
    ],
)
def test_a_tool_choice_is_sent_in_the_providers_form_and_a_forced_one_only_once(client, choice, sent):
    with serving(client, *([] if choice == "none" else [calls(("pay", FIVE))]), "Done.") as server:
        assert Bench().run_group(server.model(), tool_choice=choice).output == "Done."
    assert [request.get("tool_choice") for request in server.requests] == [
        sent,
        *([None] * (choice != "none")),
    ]


def test_anthropic_is_not_sent_a_conversation_that_ends_with_an_answer():
    with serving("anthropic", "A draft.", "The final text.") as server:
        flow = Workflow("two", model=server.model()).add_node("a", ToolGroup([])).add_node("b", ToolGroup([]))
        run = flow.add_edge(START, "a").add_edge("a", "b").add_edge("b", END).run("Write")
    assert [message.text for message in run.state["messages"]] == ["Write", "A draft.", "The final text."]


@pytest.mark.parametrize("client", ["responses", "anthropic", "ollama"])
def test_the_functions_protocol_is_refused_where_it_does_not_exist(client):
    with serving(client) as server:
        run = Bench().run(server.model(), protocol="functions")
    assert ("Use 'native'" in run.error, server.requests) == (True, [])


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (failure(500, "error parsing tool call: raw='{'"), "error parsing"),
        (calls(("pay", {"amount": "{{1}}"})), "{{tool_name}}"),
    ],
)
def test_the_model_is_told_of_a_call_that_ollama_or_its_client_cannot_read(reply, told):
    with serving("ollama", reply, "Done.") as server:
        assert Bench().run(server.model()).output == "Done."
    assert told in server.requests[1]["messages"][-1]["content"]


BY_NAME = {"openai": "openai", "openai-responses": "responses", "anthropic": "anthropic", "ollama": "ollama"}


@pytest.mark.parametrize(("provider", "client"), BY_NAME.items())
def test_a_named_model_finds_its_server_in_the_environment_streams_and_retries(provider, client, monkeypatch):
    monkeypatch.setattr("toolweave.nodes.models.retries._FIRST_BACKOFF", 0)
    with serving(client, failure(429), calls(("pay", FIVE)), "Done.") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
        monkeypatch.setenv("OLLAMA_HOST", server.url.removesuffix("/v1"))
        assert Bench().run(f"{provider}:small:8b").output == "Done."
    assert [(request["model"], request["stream"]) for request in server.requests] == [("small:8b", True)] * 3


@pytest.mark.parametrize(("provider", "client"), BY_NAME.items())
def test_one_model_serves_several_event_loops(provider, client):
    with serving(client, "One.", "Two.", "Three.", "Four.") as server:
        flow = Bench().flow(
            chat_model(f"{provider}:m", base_url=server.url if "openai" in provider else server.root)
        )
        runs = [flow.run("Go"), asyncio.run(flow.arun("Go")), asyncio.run(flow.arun("Go")), flow.run("Go")]
    assert [run.output or run.error for run in runs] == ["One.", "Two.", "Three.", "Four."]
