"""The four protocols, tool_choice and strict schemas."""

import json

import pytest
from endpoint import Answer
from model_bench import Bench, both_ways, calls, serving

PAY = '{"name": "pay", "arguments": {"amount": 5}}'
PAY_6 = PAY.replace("5", "6")
PAID, BOTH = [("pay", "5")], [("pay", "5"), ("pay", "6")]


def last_said(endpoint):
    return endpoint.requests[-1]["messages"][-1]["content"]


@both_ways
@pytest.mark.parametrize("client", ["openai", "azure"])
def test_functions_uses_function_call_and_the_function_role(client, streaming):
    made, bench = {"name": "pay", "arguments": '{"amount":5}'}, Bench()
    with serving(client, Answer({"function_call": made}, "function_call"), "Done.") as server:
        bench.run(server.model(streaming=streaming), protocol="functions")
    request = server.requests[1]
    assert (bench.ran, "tools" in request, request["functions"][1]["name"]) == (PAID, False, "pay")
    assert request["messages"][-2]["function_call"] == made
    assert request["messages"][-1] == {"role": "function", "name": "pay", "content": "paid 5"}


WRITTEN = {
    "bare": (PAY, PAID),
    "tags": (f"Sure.\n<tool_call>{PAY}</tool_call>\n<tool_call>\n{PAY_6}\n</tool_call>", BOTH),
    "fenced list": (f"```json\n[{PAY}, {PAY_6}]\n```", BOTH),
    "wrapped list": (f'{{"thought": "easy", "tool_calls": [{PAY}, {PAY_6}]}}', BOTH),
    "openai's form": (f'{{"type": "function", "function": {PAY}}}', PAID),
    "llama's form": ('{"type": "function", "name": "pay", "parameters": {"amount": 5}}', PAID),
    "other keys": ('{"tool": "pay", "args": {"amount": 5}}', PAID),
    "no arguments": ('{"name": "pay"}', [("pay", "1")]),
    "a draft in its thinking": (f"<think>{PAY_6}</think>{PAY}", PAID),
    "thinking opened by the template": (f"{PAY_6}\n</think>\n{PAY}", PAID),
    "tags in an argument": (
        '{"name": "stock", "arguments": {"sku": "<think>a</think>"}}',
        [("stock", "<think>a</think>")],
    ),
    "a made-up result": (f"{PAY}<tool_response>ok</tool_response>{PAY_6}", PAID),
}


@pytest.mark.parametrize(("text", "ran"), WRITTEN.values(), ids=WRITTEN)
def test_json_reads_calls_from_text(endpoint, text, ran):
    bench, endpoint.script = Bench(), [text, "Done."]
    run = bench.run(endpoint.model(streaming=True), protocol="json")
    assert (run.output, bench.ran, last_said(endpoint).count("<tool_response>")) == ("Done.", ran, len(ran))


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "pay", "arguments": {"amount": 12',
        '{"name": "pay", "arguments": {"amount": 12}',
        f'{{"why": "nested", "name": "ship", "arguments": {{"to": {PAY}',
        "<tool_call>pay(amount=12)</tool_call>",
        '<tool_call>{"amount": 12}</tool_call>',
    ],
)
def test_json_answers_a_broken_call_and_runs_nothing(endpoint, text):
    bench, endpoint.script = Bench(), [text, "Done."]
    run = bench.run(endpoint.model(), protocol="json")
    assert (run.output, bench.ran, run.state["messages"][2].status) == ("Done.", [], "error")


@pytest.mark.parametrize(
    "text", ['{"name": "Ada", "age": 36}', '{"name": "pay", "price": 3}', f'{{"example": {PAY}}}']
)
def test_json_that_is_no_call_is_the_answer(endpoint, text):
    endpoint.script = [text]
    assert Bench().run(endpoint.model(), protocol="json").output == text


@both_ways
def test_react_runs_actions_keeps_thoughts_and_ignores_a_made_up_observation(endpoint, streaming):
    acts = 'Action: pay\nAction Input: {"amount": 5}\n'
    acts += '**Action:** `pay`\nAction Input: ```json\n{"amount": 6}\n```'
    bench = Bench()
    endpoint.script = [
        f"Thought: Pay twice.\n{acts}\nObservation: ok\nFinal Answer: No.",
        "Thought: So.\nFinal Answer: Done.",
    ]
    run = bench.run(endpoint.model(streaming=streaming), protocol="react")
    assert (run.output, bench.ran, last_said(endpoint)) == (
        "Done.",
        BOTH,
        "Observation: paid 5\nObservation: paid 6",
    )
    assert [entry.data["thought"] for entry in run.entries() if entry.kind == "turn"] == ["Pay twice.", "So."]


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        ("react", {"content": 'Action: stock\nAction Input: {"limit": 12'}),
        ("react", {"content": "Action: stock\nAction Inp"}),
        ("react", {"content": "Action: stock"}),
        ("functions", {"function_call": {"name": "stock", "arguments": '{"limit": 12'}}),
    ],
)
def test_a_cut_off_call_does_not_run(endpoint, protocol, message):
    bench, endpoint.script = Bench(), [Answer(message, "length"), "Done."]
    assert (bench.run(endpoint.model(streaming=True), protocol=protocol).output, bench.ran) == (
        "Done.",
        [],
    )


@pytest.mark.parametrize("protocol", ["json", "react"])
@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_a_prompted_protocol_sends_no_tool_fields_even_for_a_native_history(client, protocol):
    with serving(client, calls(("pay", "{}")), "Paid.", "Again.") as server:
        Bench().flow(server.model()).run("Go", thread="t")
        Bench().flow(server.model(), protocol=protocol).run("More", thread="t")
    request = json.dumps(server.requests[-1])
    assert [field for field in ('"tools"', '"tool_calls"', '"tool_use"') if field in request] == []
    assert "Units in stock." in request
    assert "paid 1" in request


IGNORED = {"required": "Text.", "none": calls(("stock", "{}")), "pay": calls(("stock", "{}"))}


@pytest.mark.parametrize(("choice", "reply"), IGNORED.items(), ids=IGNORED)
def test_a_server_that_ignores_tool_choice_is_noticed_and_nothing_runs(endpoint, choice, reply):
    bench, endpoint.script = Bench(), [reply, reply]
    run = bench.run_group(endpoint.model(streaming=True), tool_choice=choice)
    assert (f"ignored tool_choice={choice!r}" in run.error, bench.ran) == (True, [])


def test_a_prompted_protocol_states_a_forced_choice(endpoint):
    endpoint.script = [PAY, "Done."]
    Bench().run_group(endpoint.model(), protocol="json", tool_choice="pay")
    assert ["must call pay" in request["messages"][0]["content"] for request in endpoint.requests] == [
        True,
        False,
    ]


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(item)


@pytest.mark.parametrize("client", ["openai", "azure", "responses", "anthropic"])
def test_strict_schemas_follow_the_providers_rules(client):
    with serving(client, "Done.") as server:
        Bench().run_group(server.model(), strict=True)
    tools = [tool.get("function", tool) for tool in server.requests[0]["tools"]]
    assert [tool["strict"] for tool in tools] == [True] * 4
    assert 'Default: \\"any\\".' in json.dumps(tools[0])
    for schema in objects_in(tools):
        assert [key for key in schema if key == "default" or key.startswith("x-")] == []
        assert "$ref" not in schema or len(schema) == 1
        if schema.get("type") == "object":
            assert (schema["additionalProperties"], schema["required"]) == (False, list(schema["properties"]))
