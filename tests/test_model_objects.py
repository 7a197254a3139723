"""What users pass as `model`: their own ChatOpenAI, wrappers, their own classes, and names."""

import sys

import openai
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.rate_limiters import BaseRateLimiter
from model_bench import Bench, both_ways, calls, failure, serving

from toolweave import ToolweaveError, Workflow
from toolweave.nodes import chat_model


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.heard, self.tokens = [], []

    def on_chat_model_start(self, serialized, messages, *, tags, **_):
        self.heard.append(("start", messages[0][-1].text, "mine" in tags))

    def on_llm_new_token(self, token, *, chunk, **_):
        self.tokens.append(chunk.text)

    def on_llm_end(self, response, **_):
        message = response.generations[0][0].message
        self.heard.append(("end", len(message.tool_calls), message.usage_metadata["total_tokens"]))

    def on_llm_error(self, error, **_):
        self.heard.append(("error",))


@both_ways
def test_a_chat_openai_sends_the_same_settings_and_headers_as_by_itself(endpoint, streaming):
    endpoint.script = ["One.", "Two."]
    model = endpoint.model(
        streaming=streaming, stream_usage=True, temperature=0.3, max_tokens=50, seed=1, stop=["END"],
        reasoning_effort="low", extra_body={"top_k": 5}, organization="acme", api_key=lambda: "fresh",
        model_kwargs={"user": "ada", "extra_headers": {"X-Call": "b"}},
        default_headers={"X-Team": "a"}, default_query={"tenant": "t"},
    )  # fmt: skip
    model.invoke("Go")
    Workflow("plain", model=model, tools=[]).run("Go")
    stock, ours = endpoint.requests
    names = ("authorization", "x-team", "x-call", "openai-organization")
    for request in (stock, ours):
        request["headers"] = {k.lower(): v for k, v in request["headers"].items() if k.lower() in names}
    assert (ours, len(ours["headers"])) == (stock, 4)


@pytest.mark.parametrize("client", ["openai", "responses", "anthropic"])
def test_the_users_http_client_and_rate_limiter_see_every_request(client):
    seen = []

    class Limiter(BaseRateLimiter):
        acquire = None

        async def aacquire(self, *, blocking=True):
            seen.append("limiter")

    async def note(request):
        seen.append("client")

    http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [note]})
    with serving(client, failure(429), "Done.") as server:
        Bench().run(server.model(http_async_client=http, rate_limiter=Limiter()))
    assert seen == ["limiter", "client"] * 2


@pytest.mark.parametrize("client", ["openai", "anthropic"])
@pytest.mark.parametrize("place", ["model", "with_config", "run"])
def test_callbacks_hear_each_request_once(client, place):
    recorder = Recorder()
    given = {"callbacks": [recorder]}
    with serving(client, failure(500), calls(("pay", "{}")), "It is all done.") as server:
        model = server.model(streaming=True, tags=["mine"], **(given if place == "model" else {}))
        model = model.with_config(**given) if place == "with_config" else model
        Bench().flow(model).run("Go", **(given if place == "run" else {}))
    start = ("start", "Go", True)
    assert recorder.heard == [
        start,
        ("error",),
        start,
        ("end", 1, 110),
        ("start", "paid 1", True),
        ("end", 0, 110),
    ]
    assert "".join(recorder.tokens) == "It is all done."


def test_a_models_cache_is_used(endpoint):
    endpoint.script = ["Done."]
    flow = Bench().flow(endpoint.model(cache=InMemoryCache()))
    assert ([flow.run("Go").output for _ in range(2)], len(endpoint.requests)) == (["Done."] * 2, 1)


@pytest.mark.parametrize("client", ["openai", "azure"])
def test_bound_settings_are_kept_and_bound_functions_give_way(client):
    other = {"name": "other", "parameters": {"type": "object", "properties": {}}}
    with serving(client, "Done.") as server:
        Bench().run(
            server.model().bind_tools([other], tool_choice="other", parallel_tool_calls=False).bind(seed=4)
        )
    (request,) = server.requests
    assert (request["seed"], request["parallel_tool_calls"], request.get("tool_choice")) == (4, False, None)
    assert [tool["function"]["name"] for tool in request["tools"]] == ["stock", "pay", "ship", "refund"]


def test_a_bound_tool_that_the_provider_hosts_is_kept():
    with serving("responses", "Done.") as server:
        Bench().run(server.model().bind_tools([{"type": "web_search"}]))
    assert [tool["type"] for tool in server.requests[0]["tools"]] == ["function"] * 4 + ["web_search"]


def test_with_retry_sets_the_number_of_tries_and_adds_no_layer(endpoint):
    endpoint.script = [failure(500)] * 9
    Bench().run(endpoint.model().with_retry(stop_after_attempt=2))
    assert len(endpoint.requests) == 2


class TextOnly(BaseChatModel):
    """A scripted model with the least that LangChain asks for."""

    replies: list
    _llm_type = property(lambda self: "scripted")

    def _generate(self, messages, stop=None, run_manager=None):
        return ChatResult(generations=[ChatGeneration(message=self.replies.pop(0))])


class BindsNothing(TextOnly):
    def bind_tools(self, tools, **_):
        return self


class StreamsInside(BindsNothing):
    streaming: bool = True

    def _stream(self, messages, stop=None, run_manager=None):
        yield ChatGenerationChunk(message=self.replies.pop(0))

    def _generate(self, messages, stop=None, run_manager=None):
        return generate_from_stream(self._stream(messages))


PAY = {"name": "pay", "args": {"amount": 5}, "id": None}


@pytest.mark.parametrize(
    ("kind", "protocol", "reply"),
    [
        (TextOnly, "json", AIMessage('{"name": "pay", "arguments": {"amount": 5}}')),
        (BindsNothing, "native", AIMessage("", tool_calls=[PAY])),
        (StreamsInside, "native", AIMessageChunk("", tool_calls=[PAY])),
    ],
)
@both_ways
def test_a_minimal_model_works(kind, protocol, reply, streaming):
    bench = Bench()
    flow = bench.flow(kind(replies=[reply, type(reply)("Done.")]), protocol=protocol)
    run = list(flow.stream("Go"))[-1].run if streaming else flow.run("Go")
    assert (run.output, bench.ran) == ("Done.", [("pay", "5")])


def test_a_model_without_tool_calling_is_pointed_to_the_json_protocol():
    assert "protocol='json'" in Bench().run(TextOnly(replies=[])).error


CUT = {"name": "pay", "args": '{"amount": 12', "id": "a"}
RAW = {"id": "a", "function": {"name": "pay", "arguments": CUT["args"]}}
COMPLETED = {"name": "stock", "args": {"limit": 12}, "id": "a"}


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (StreamsInside, AIMessageChunk("", tool_call_chunks=[CUT])),
        (BindsNothing, AIMessageChunk("", tool_call_chunks=[CUT])),
        (BindsNothing, AIMessage("", invalid_tool_calls=[CUT])),
        (
            BindsNothing,
            AIMessage(
                "", tool_calls=[CUT | {"args": {"amount": 12}}], additional_kwargs={"tool_calls": [RAW]}
            ),
        ),
        (BindsNothing, AIMessage("", tool_calls=[COMPLETED], response_metadata={"finish_reason": "length"})),
    ],
)
def test_json_that_langchain_completes_does_not_run(kind, reply):
    bench = Bench()
    assert (bench.run(kind(replies=[reply, AIMessageChunk("Done.")])).output, bench.ran) == ("Done.", [])


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("openai:gpt-4o-mini", "Set OPENAI_API_KEY"),
        ("anthropic:claude", "Set ANTHROPIC_API_KEY"),
        ("gpt-4o-mini", "'provider:name'"),
        ("opnai:gpt-4o-mini", "Did you mean 'openai'"),
    ],
)
def test_a_bad_name_or_a_missing_key_is_explained(name, said):
    with pytest.raises(ToolweaveError, match=said):
        chat_model(name)


@pytest.mark.parametrize("provider", ["anthropic", "ollama"])
def test_a_missing_extra_is_named(provider, monkeypatch):
    monkeypatch.setitem(sys.modules, f"langchain_{provider}", None)
    with pytest.raises(ToolweaveError, match=f"the '{provider}' extra"):
        chat_model(f"{provider}:m")


@pytest.mark.parametrize(
    ("model", "said"), [("openai:m", "OPENAI_API_KEY"), ([], "empty list"), (3, "not a int")]
)
def test_running_with_an_unusable_model_raises(model, said):
    with pytest.raises(ToolweaveError, match=said):
        Bench().run(model)
