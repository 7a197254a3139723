"""A run's life: ids, threads, cancelling, changed code and housekeeping."""

import asyncio
import gc
import math
import os
import stat
from datetime import timedelta

import pytest
from sqlalchemy import create_engine, func, select
from support import answers, flow_of, model_of, statuses

from toolweave import (
    END,
    START,
    AlreadyDecided,
    Gate,
    OutcomeUnknown,
    RunBusy,
    Store,
    ToolweaveError,
    Workflow,
    tool,
)
from toolweave.state import tables
from toolweave.testing import call


@tool(approval=True)
def pay(amount: int = 1):
    return "paid"


@tool(reads="stock")
def look():
    return "seen"


def test_a_known_run_id_continues_that_run(db):
    flow = flow_of([pay], call(pay), db=db)
    flow.run("go", run_id="r").pending[0].approve(by="ada")
    assert [flow.run("go", run_id="r").output for _ in range(2)] == ["done", "done"]
    assert (len(model_of(flow).requests), len(Store(db).runs())) == (2, 1)
    with pytest.raises(ToolweaveError, match="another input"):
        flow.run("stop", run_id="r")
    with pytest.raises(ToolweaveError, match="another user"):
        flow.run("go", run_id="r", user="eve")


def test_a_thread_continues_a_conversation_of_one_user_and_workflow(db):
    flow = flow_of([], "One.", "Two.", db=db)
    first = flow.run("1", thread="t", user="ada")
    second = flow.run("2", thread="t", user="ada")
    assert [message.text for message in second.state["messages"]] == ["1", "One.", "2", "Two."]
    assert len(flow.get(first.id).state["messages"]) == 2
    with pytest.raises(ToolweaveError, match="another user"):
        flow.run("3", thread="t")
    with pytest.raises(ToolweaveError, match="another workflow"):
        Workflow("other", model=model_of(flow), tools=[], db=db).run("3", thread="t", user="ada")


def test_a_thread_has_one_unfinished_run(db):
    flow = flow_of([pay], call(pay), db=db)
    run = flow.run("go", thread="t")
    with pytest.raises(RunBusy, match=run.id):
        flow.run("again", thread="t")


async def test_a_run_has_one_driver(db):
    began, release = asyncio.Event(), asyncio.Event()

    async def slow():
        began.set()
        await release.wait()

    flow = flow_of([slow], call(slow), db=db)
    task = asyncio.create_task(flow.arun("go", run_id="r"))
    await began.wait()
    assert [run.id for run in Store(db).runs(status="running")] == ["r"]
    with pytest.raises(RunBusy):
        await flow.aresume("r")
    release.set()
    assert (await task).status == "done"


def test_cancel_answers_the_open_calls_and_the_thread_goes_on(db, endpoint):
    doubtful = tool(lambda: (_ for _ in ()).throw(OutcomeUnknown()), name="doubtful", writes="mail")
    endpoint.script = [[call(look), call(doubtful), call("pay")], "Hello again."]
    flow = Workflow("w", model=endpoint.model(), tools=[look, doubtful, tool(pay, writes="x")], db=db)
    waiting = flow.run("go", thread="t")
    run = flow.cancel(waiting.id)
    assert (run.status, statuses(run), len(answers(run))) == (
        "cancelled",
        ["done", "unknown", "cancelled"],
        3,
    )
    assert [request.kind for request in Store(db).pending()] == ["unknown"]
    with pytest.raises(AlreadyDecided, match="cancelled"):
        next(request for request in waiting.pending if request.kind == "approval").approve(by="ada")
    assert flow.resume(run.id).status == "cancelled"
    assert flow.run("hi", thread="t").output == "Hello again."
    told = [message["content"] for message in endpoint.requests[-1]["messages"] if message["role"] == "tool"]
    assert (told[0], "may have taken effect" in told[1], "cancelled" in told[2]) == ("seen", True, True)


@pytest.mark.parametrize(("how", "status"), [("cancel", "cancelled"), ("task", "interrupted")])
async def test_a_started_write_finishes_and_no_other_starts(db, how, status):
    began, effects = asyncio.Event(), []

    async def write(number: int):
        began.set()
        await asyncio.sleep(0.5)
        effects.append(number)

    flow = flow_of([write], [call(write, number=1), call(write, number=2)], db=db)
    task = asyncio.create_task(flow.arun("go", run_id="r"))
    await began.wait()
    await flow.acancel("r") if how == "cancel" else task.cancel()
    await asyncio.wait([task])
    assert (flow.get("r").status, effects, statuses(flow.get("r"))[0]) == (status, [1], "done")
    await flow.aresume("r")
    assert effects == ([1] if how == "cancel" else [1, 2])


def test_a_failed_run_resumes_without_repeating_a_call(db):
    flow = flow_of([look], call(look), RuntimeError("outage"), db=db)
    run = flow.run("go")
    assert (run.status, "outage" in run.error) == ("failed", True)
    run = flow.resume(run.id)
    assert (run.output, run.error, answers(run)) == ("done", None, ["seen"])


def test_a_thread_remembers_what_its_failed_run_did():
    flow = flow_of([look], call(look), RuntimeError("outage"))
    failed = flow.run("go", thread="t")
    assert [m.text for m in flow.run("and?", thread="t").state["messages"]] == [
        "go",
        "",
        "seen",
        "and?",
        "done",
    ]
    with pytest.raises(ToolweaveError, match="has continued"):
        flow.resume(failed.id)


def renamed(amount: int = 1, currency: str = "EUR"):
    return f"paid in {currency}"


@pytest.mark.parametrize(
    ("tools", "named"),
    [
        ([look], "'pay', which is gone"),
        ([tool(lambda amount, payee: 1, name="pay"), look], "payee: Field required"),
        ([pay], "'look', which is gone"),
    ],
)
def test_changed_code_is_named_and_the_run_is_left_as_it_was(tools, named):
    run = flow_of([pay, look], [call(pay), call(look)]).run("go")
    run.pending[0].approve(by="ada")
    with pytest.raises(ToolweaveError, match=named):
        flow_of(tools).resume(run.id)
    assert (Store().get(run.id).status, Store().get(run.id).updated) == ("waiting", run.updated)
    assert answers(flow_of([tool(renamed, name="pay"), look]).resume(run.id)) == ["paid in EUR", "seen"]


def test_a_removed_node_is_named():
    def build(name):
        return Workflow("w").add_node(name, Gate("Sure?")).add_edge(START, name).add_edge(name, END)

    run = build("review").run("go")
    with pytest.raises(ToolweaveError, match="'review', which no longer exists"):
        build("check").resume(run.id)


def test_odd_values_are_stored_and_read_back(db):
    odd = {"text": "a\x00b\ud800", "huge": 10**5000, "nan": math.nan, "large": "雪" * 20_000_000, "$t": "x"}
    seen = []
    give, take = (
        tool(lambda: odd, name="give"),
        tool(lambda **given: seen.append(given), name="take", approval=True),
    )
    flow = flow_of([give, take], [call(give), call(take, note="\x00"), call("no\x00tool")], db=db)
    run = flow.run("a\x00\udfff")
    run.pending[0].approve(by="\x00\ud800", reason="\x00")
    run = flow.resume(run.id)
    result = next(entry for entry in Store(db).get(run.id).entries() if entry.name == "give").result
    assert math.isnan(result.pop("nan"))
    assert (result == {key: value for key, value in odd.items() if key != "nan"}) is True
    assert (run.state["messages"][0].text, seen, run.requests[0].by) == (
        "a\x00\udfff",
        [{"note": "\x00"}],
        "\x00\ud800",
    )


def threads_stored(db):
    def count(connection):
        return [set(connection.scalars(select(table.c.thread))) for table in tables.OF_A_THREAD]

    return Store(db).database.read(count)


def test_pruning_removes_all_of_a_finished_thread_and_nothing_of_an_unfinished_one(db):
    for thread in ("finished", "waiting"):
        flow = flow_of([pay], call(pay), db=db)
        run = flow.run("go " * 99, thread=thread)
        if thread == "finished":
            run.pending[0].approve(by="ada")
            flow.resume(run.id)
    store = Store(db)
    assert store.prune(older_than=timedelta(days=1)) == 0
    before = threads_stored(db)
    assert before.count({"finished", "waiting"}) >= 6
    assert store.prune(older_than=timedelta(0)) == 1
    with pytest.raises(RunBusy):
        store.delete_thread("waiting")
    assert threads_stored(db) == [threads - {"finished"} for threads in before]
    store.cancel(run.id)
    store.delete_thread("waiting")
    assert threads_stored(db) == [set()] * len(tables.OF_A_THREAD)


def test_the_default_file_is_private_and_nothing_is_left_beside_it():
    flow = flow_of([])
    flow.run("go")
    modes = {name: stat.S_IMODE(os.stat(f".toolweave/{name}").st_mode) for name in os.listdir(".toolweave")}
    assert modes == dict.fromkeys(["toolweave.db", "toolweave.db-wal", "toolweave.db-shm"], 0o600)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ada:hunter2@127.0.0.1:1/x",
        "postgresql://127.0.0.1:1/x?password=hunter2",
        "postgresql://ada:a@hunter2@127.0.0.1:1/x",
        "postgresql://ada:hunter2@127.0.0.1:port/x",
        "mysql://ada:hunter2@127.0.0.1:1/x",
        "ada:hunter2",
        "sqlite:////no/such/folder/x.db",
        "sqlite://x.db",
    ],
)
def test_a_wrong_url_gets_one_line_without_its_password(url):
    with pytest.raises(ToolweaveError) as raised:
        Store(url)
    assert "hunter2" not in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_files_name_stands_for_the_database_in_it():
    run = flow_of([], db="runs.db").run("go")
    assert Store("sqlite:///runs.db").get(run.id).status == "done"


def test_the_applications_own_engine_serves(db):
    engine = create_engine(db, isolation_level="AUTOCOMMIT")
    assert flow_of([look], call(look), db=engine).run("go").status == "done"
    with engine.connect() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.runs)) == 1
    engine.dispose()


@pytest.mark.parametrize("threshold", [700, 0, 200_000])
async def test_a_crowd_of_runs_leaves_the_garbage_collector_as_it_was(threshold, endpoint):
    everyone, during = asyncio.Barrier(20), set()

    @tool(readonly=True)
    async def meet():
        await everyone.wait()
        during.add(gc.get_threshold()[0])
        await everyone.wait()

    endpoint.script = lambda body: [call(meet)] if len(body["messages"]) == 1 else "done"
    flow, original = Workflow("w", model=endpoint.model(), tools=[meet]), gc.get_threshold()
    gc.set_threshold(threshold)
    try:
        runs = await asyncio.gather(*(flow.arun("go") for _ in range(20)))
        assert gc.get_threshold()[0] == threshold
    finally:
        gc.set_threshold(*original)
    assert ({run.output for run in runs}, during) == ({"done"}, {threshold and max(threshold, 50_000)})


def test_a_lone_surrogate_reaches_its_tool_unchanged():
    seen = []

    def note(text: str):
        seen.append(text)

    flow_of([note], call(note, text="a\ud800b")).run("go")
    assert seen == ["a\ud800b"]
