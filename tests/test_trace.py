import asyncio
import csv
import io
import json
import threading
import time
from datetime import timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import SecretStr
from support import flow_of, play, until

from toolweave import (
    END,
    START,
    Gate,
    Router,
    Store,
    ToolContext,
    ToolError,
    ToolweaveError,
    Workflow,
    tool,
    views,
)
from toolweave.common.errors import NotFound
from toolweave.common.masking import MASK
from toolweave.graphs.examples import analyst, shop
from toolweave.nodes import ToolStep
from toolweave.state import store as store_module
from toolweave.state.store import RunList
from toolweave.testing import ScriptedModel, call


@tool(readonly=True)
async def nap(seconds: float) -> float:
    await asyncio.sleep(seconds)
    return seconds


@tool(readonly=True)
def fail(text: str = "No.") -> str:
    raise ToolError(text)


@tool(writes="account", approval=True)
def pay(amount: int) -> str:
    return f"Paid {amount}."


@tool(writes="session:{password}", approval=lambda user: user == "root")
def log_in(user: str, password: SecretStr) -> dict:
    return {password.get_secret_value(): f"{user} has {password.get_secret_value()}"}


def finished_shop(folder, db=None, model=None):
    flow = shop.build(model or ScriptedModel(shop.SCRIPT), folder, db)
    run = flow.run(shop.REQUEST, user="grace")
    run.pending[0].approve(by="ada", reason="Fine")
    return flow.resume(run.id)


def everything_shown(run):
    store, files = Store(run.database), (io.StringIO(), io.StringIO())
    store.audit().write_csv(files[0])
    store.audit().write_jsonl(files[1])
    run = store.get(run.id)
    shown = (
        run,
        run.trace,
        *run.requests,
        store.runs(),
        store.pending(),
        store.stats(),
        run.trace.compare(run),
    )
    tables = (run.trace.to_pandas(), store.runs().to_pandas())
    texts = (run.trace.to_json(), *(file.getvalue() for file in files), *(table.to_csv() for table in tables))
    return "\n".join([*map(views.html, shown), *texts])


def test_a_trace_holds_routes_plans_arguments_and_decisions(tmp_path, db):
    trace = Store(db).get(finished_shop(tmp_path, db).id).trace
    assert [(drive.name, drive.status) for drive in trace.drives] == [
        ("start", "waiting"),
        ("resume", "done"),
    ]
    assert [[node.name for node in step] for step in trace.path] == [["triage"], ["orders"]]
    assert trace.roots[0].details["route"] == ["orders"]
    assert trace.turns[1].details["batches"] == [[0, 1], [3], [2]]
    payment = trace.calls[2]
    assert payment.sent == {"order_id": "{{4.order_id}}", "amount": "{{4.total}}"}
    assert payment.arguments == {"order_id": 1, "amount": "116.00"}
    assert payment.after == [(3, "pay_order uses order_id from create_order")]
    (approval,) = payment.requests
    assert (approval.status, approval.by, approval.reason) == ("approved", "ada", "Fine")
    assert payment.on_people == approval.duration > 0
    assert payment.on_predecessors >= trace.calls[3].running > 0
    assert (trace.summary.turns, trace.summary.calls, trace.summary.resumes) == (3, 4, 1)


def test_tokens_and_model_come_from_the_provider(endpoint):
    endpoint.script = ["Hello."]
    trace = Workflow("test", model=endpoint.model(), tools=[nap]).run("Hi").trace
    (turn,) = trace.turns
    assert (turn.result, turn.details["provider"], trace.summary.estimated) == ("Hello.", "openai", False)
    assert trace.summary.input_tokens == turn.input_tokens > 0


def test_the_critical_path_follows_the_predecessor_that_ended_last():
    last_may_end = asyncio.Event()

    @tool(readonly=True)
    async def step(name: str, needs: str = "") -> str:
        if name == "slow":
            await last_may_end.wait()
            await asyncio.sleep(0.01)
        elif name == "quick":
            last_may_end.set()
        return name

    calls = [call(step, name="sum", needs="{{2}} {{3}}"), call(step, name="slow"), call(step, name="quick")]
    path = play([step], calls).trace.critical_path
    assert [span.result for span in path if span.kind == "call"] == ["slow", "sum"]
    assert [span.kind for span in path] == ["node", "turn", "call", "call", "turn"]


def test_time_saved_is_the_overlap_and_a_limit_is_not_running_time():
    together = play([nap], [call(nap, seconds=0.05)] * 3).trace
    assert together.summary.saved > 0
    assert together.summary.saved + together.summary.in_tools == pytest.approx(
        sum(span.running for span in together.calls), abs=1e-4
    )
    limited = play([nap.with_options(concurrency=1)], [call(nap, seconds=0.05)] * 2).trace
    assert limited.summary.saved == pytest.approx(0, abs=1e-4)
    assert limited.calls[1].on_limits > 0


def test_retries_keep_their_errors():
    faults = [OSError("busy")]

    @tool(readonly=True, retries=1)
    def flaky() -> str:
        if faults:
            raise faults.pop()
        return "ok"

    (span,) = play([flaky], [call(flaky)]).trace.calls
    assert (span.attempts, span.details["errors"], span.result) == (2, ["OSError: busy"], "ok")


def test_skills_and_sub_agents_nest(tmp_path):
    run = analyst.build(ScriptedModel(analyst.SCRIPT), tmp_path).run(analyst.REQUEST, user="ada")
    inside = {record.tool: record.inside for record in Store().audit()}
    assert (inside["query_database"], inside["write_file"], inside["researcher"]) == (
        "researcher",
        "draw_chart",
        None,
    )
    depths = {span.name: span.depth for span in run.trace.calls}
    assert (depths["researcher"], depths["query_database"], depths["write_file"]) == (2, 5, 3)


def test_a_running_run_shows_what_is_in_flight_and_what_is_planned():
    release = threading.Event()

    @tool(writes="a")
    def hold(number: int) -> bool:
        return release.wait(30)

    flow = flow_of([hold], [call(hold, number=1), call(hold, number=2)])
    driver = threading.Thread(target=flow.run, args=["go"], kwargs={"run_id": "r"})
    store = Store()
    driver.start()
    try:
        until(lambda: store.runs() and any(span.attempts for span in store.get("r").trace.calls))
        trace = store.get("r").trace
        assert [(span.status, span.end) for span in trace.calls] == [("running", None), ("planned", None)]
        assert "both write a" in trace.to_html()
    finally:
        release.set()
        driver.join()


def test_parallel_nodes_share_a_step_and_a_gate_holds_its_request():
    flow = Workflow("test")
    flow.add_node("split", Router(lambda state: ["a", "b"], ["a", "b"]))
    flow.add_node("a", Gate("A?")).add_node("b", Gate("B?"))
    trace = flow.add_edge(START, "split").add_edge("a", END).add_edge("b", END).run("go").trace
    assert [sorted(node.name for node in step) for step in trace.path] == [["split"], ["a", "b"]]
    assert sorted(node.requests[0].details["question"] for node in trace.path[1]) == ["A?", "B?"]


def test_the_table_has_a_row_for_each_span(tmp_path):
    trace = finished_shop(tmp_path).trace
    table = trace.to_pandas()
    assert list(table["name"]) == [span.name for span in trace.spans]
    assert set(table["kind"]) == {"drive", "node", "turn", "call", "request"}
    assert list((table["end"] - table["start"]).dt.total_seconds()) == pytest.approx(
        list(table["duration"]), abs=1e-5
    )


def test_odd_values_give_strict_json_and_a_page_that_can_be_saved():
    def odd() -> dict:
        return {"text": "\x00\ud800", "nan": float("nan"), "huge": 10**5000}

    trace = play([odd], [call(odd)]).trace
    (result,) = (
        s["result"] for s in json.loads(trace.to_json(), parse_constant=pytest.fail)["spans"] if s["attempts"]
    )
    assert (len(result["huge"]), result["text"]) == (5001, "\x00\ud800")
    assert rb"\ud800" in trace.to_html().encode()


@pytest.mark.parametrize("secret", ["hunter2-long", 'quo"te-é-pass'])
def test_a_secret_is_masked_in_every_view(secret):
    turn = [call(log_in, user="ada", password=secret), call(fail, text=f"Bad {secret}")]
    flow = flow_of(
        [log_in, fail], "Noted.", turn, f"I used {secret}.", [call(pay, amount=1)], RuntimeError(secret)
    )
    runs = [flow.run(f"My password is {secret}", thread="t"), *(flow.run("Go on", thread="t") for _ in "ab")]
    assert [run.status for run in runs] == ["done", "done", "failed"]
    assert secret in runs[1].output
    for run in runs:
        shown = everything_shown(run)
        assert MASK in shown
        assert "hunter2" not in shown and "-pass" not in shown


def test_a_secret_is_masked_in_broken_json_and_in_an_edit():
    broken = {"name": "log_in", "arguments": '{"user": "ada", "password": "hunter2-cut'}
    run = flow_of([log_in], [broken], [call(log_in, user="root", password="hunter2-old")]).run("go")
    run.pending[0].approve(by="ada", arguments={"user": "root", "password": "hunter2-new"})
    assert "hunter2" not in everything_shown(run)


def test_a_recorded_run_replays_as_a_script(tmp_path):
    folders = [tmp_path / name for name in "ab"]
    for folder in folders:
        folder.mkdir()
    recorded = finished_shop(folders[0])
    model = ScriptedModel.from_run(Store().get(recorded.id))
    replayed = finished_shop(folders[1], model=model)
    model.assert_finished()
    assert replayed.output == recorded.output
    assert Store().compare(recorded.id, replayed.id).differences == []


def test_a_comparison_pairs_calls_and_names_what_changed():
    left = play([nap, fail], [call(nap, seconds=0), call(fail)])
    right = play([nap, fail], [call(nap, seconds=0.001)])
    changed, missing = left.trace.compare(right).differences
    assert changed.changes == {"arguments": ({"seconds": 0}, {"seconds": 0.001}), "result": (0, 0.001)}
    assert (missing.left.name, missing.right) == ("fail", None)


def test_statistics_agree_with_the_traces(db):
    turn = [call(nap, seconds=0.01), call(nap, seconds=0.02), call(fail), call(nap, seconds="x")]
    traces = [play([nap, fail], turn, db=db).trace for _ in range(3)]
    Workflow("other", model=ScriptedModel([[call(fail)], "ok"]), tools=[fail], db=db).run("go")
    stats = Store(db).stats(workflow="test", since=timedelta(hours=1))
    tools = {usage.name: usage for usage in stats.tools}
    assert stats.runs == {"done": 3}
    assert (tools["nap"].count, tools["nap"].not_run, tools["nap"].failure_rate) == (9, 3, 0)
    assert (tools["fail"].failed, tools["fail"].failure_rate) == (3, 1)
    seconds = sorted(s.running for trace in traces for s in trace.calls if s.name == "nap" and s.attempts)
    assert (tools["nap"].p50, tools["nap"].p95) == (seconds[2], seconds[5])
    assert stats.saved == pytest.approx(sum(trace.summary.saved for trace in traces))
    assert stats.input_tokens == sum(trace.summary.input_tokens for trace in traces)
    assert sorted(stats.to_pandas()["name"]) == ["fail", "nap", "scripted"]
    assert Store(db).stats(since=time.time()).tools == []


def test_the_audit_has_refusals_and_decisions_and_pages_through_runs(db, monkeypatch):
    monkeypatch.setattr(store_module, "_RUNS_PER_READ", 2)
    for user in ("ada", "bob", "eve"):
        flow = flow_of([pay, nap], [call(pay, amount=5), call(nap, seconds="x")], db=db)
        run = flow.run("go", user=user)
        run.pending[0].reject(by="boss", reason="No")
        flow.resume(run.id)
    store = Store(db)
    assert [record.user for record in store.audit()] == ["ada", "ada", "bob", "bob", "eve", "eve"]
    rejected, refused = store.audit(user="bob")
    assert (rejected.status, rejected.decision, rejected.decided_by, rejected.reason) == (
        "rejected",
        "rejected",
        "boss",
        "No",
    )
    assert (refused.status, refused.arguments) == ("refused", {"seconds": "x"})
    assert [record.tool for record in store.audit(status="refused", run_id=run.id)] == ["nap"]
    assert list(store.audit(tool="pay", since=time.time())) == []
    with pytest.raises(ToolweaveError, match="Did you mean 'refused'"):
        store.audit(status="refusd")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", " =1"])
def test_no_cell_of_the_csv_is_a_formula(text):
    def echo(ctx: ToolContext) -> str:
        return text

    play([echo], [call(echo)])
    Store().audit().write_csv(file := io.StringIO(newline=""))
    (row,) = csv.DictReader(io.StringIO(file.getvalue(), newline=""))
    assert row["result"] == f"'{text}"


def test_reading_creates_no_database_and_no_table(db, tmp_path):
    for _ in range(2):
        with pytest.raises(NotFound, match="no Toolweave database"):
            Store(db, create=False)
    assert list(tmp_path.iterdir()) == []
    Store(db)
    assert Store(db, create=False).runs() == []


def test_a_tool_step_and_a_plain_interrupt_have_traces(sqlite_db):
    graph = (
        StateGraph(MessagesState).add_node("tools", ToolStep([nap], db=sqlite_db)).add_edge(START, "tools")
    )
    reply = AIMessage("", tool_calls=[{"name": "nap", "args": {"seconds": 0}, "id": "c"}])
    graph.compile(InMemorySaver()).invoke(
        {"messages": [("user", "go"), reply]}, {"configurable": {"thread_id": "t"}}
    )
    (stepped,) = Store(sqlite_db).runs()
    assert [(span.name, span.status) for span in stepped.trace.calls] == [("nap", "done")]

    flow = Workflow("test", db=sqlite_db).add_node("ask", lambda state: interrupt("Sure?"))
    asking = flow.add_edge(START, "ask").add_edge("ask", END).run([HumanMessage("Hello")])
    assert [span.details["question"] for span in asking.trace.requests] == ["Sure?"]
    assert [row["input"] for row in RunList([asking, Store(sqlite_db).get(asking.id)]).to_dicts()] == [
        "Hello"
    ] * 2
    assert "nap" in everything_shown(stepped) and "Sure?" in everything_shown(asking)
