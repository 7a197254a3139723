"""Timeouts, retries, and writes whose end nobody saw."""

import asyncio
import subprocess
import sys
import threading
import urllib.error
import urllib.request

import httpx
import pytest
from endpoint import Answer
from langgraph.graph import MessagesState
from postgres import free_port
from pydantic import BaseModel
from support import answers, flow_of, model_of, play, statuses, until

from toolweave import Limits, OutcomeUnknown, RunBusy, Store, ToolContext, ToolError, tool
from toolweave.testing import call


def failing(*errors, **options):
    """A write that raises these errors in turn and then succeeds, and the keys of its attempts."""
    keys = []

    def pay(ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        if len(keys) <= len(errors):
            raise errors[len(keys) - 1]
        return "paid"

    return tool(pay, **options), keys


def wrapped(cause):
    error = RuntimeError("the SDK's own error")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        OutcomeUnknown(),
        TimeoutError(),
        ConnectionResetError(),
        httpx.ReadTimeout(""),
        wrapped(BrokenPipeError()),
    ],
)
def test_an_unseen_end_waits_for_a_person_whatever_retries_says(error):
    pay, keys = failing(error, retries=3)
    flow = flow_of([pay], call(pay))
    run = flow.resume(flow.run("go").id)
    assert ([request.kind for request in run.pending], len(keys), len(model_of(flow).requests)) == (
        ["unknown"],
        1,
        1,
    )


def post_with_httpx(url):
    httpx.post(url, json={"messages": [], "model": "m"}, trust_env=False).raise_for_status()


def post_with_urllib(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        url, b'{"messages": [], "model": "m"}'
    ).read()


@pytest.mark.parametrize("post", [post_with_httpx, post_with_urllib])
@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (Answer(status=502), "unknown"),
        (Answer(status=504), "unknown"),
        (Answer(broken=True), "unknown"),
        (Answer(status=400), "failed"),
        (Answer(status=503), "failed"),
        (None, "failed"),
    ],
)
def test_real_http_failures_are_told_apart(endpoint, post, answer, status):
    endpoint.script = [answer]
    url = endpoint.url if answer else f"http://127.0.0.1:{free_port()}/"
    assert statuses(flow_of([tool(lambda: post(url), name="pay")], call("pay")).run("go")) == [status]


def test_settling_gives_the_result_to_the_calls_behind(db):
    pay, keys = failing(OutcomeUnknown())
    mail = tool(lambda receipt: receipt, name="mail")
    flow = flow_of([pay, mail], [call(pay), call(mail, receipt="{{1.id}}")], db=db)
    run = flow.run("go")
    run.pending[0].settle({"id": "r-1"}, by="ada")
    assert (answers(flow.resume(run.id)), len(keys)) == (['{"id":"r-1"}', "r-1"], 1)


def test_each_retry_by_a_person_allows_one_attempt():
    pay, keys = failing(OutcomeUnknown(), OutcomeUnknown())
    flow = flow_of([pay], call(pay))
    run = flow.run("go")
    for attempts in (2, 3):
        run.pending[0].retry(by="ada")
        run = flow.resume(run.id)
        assert len(keys) == attempts
    assert (answers(run), len(set(keys))) == (["paid"], 1)


@pytest.mark.parametrize(
    ("errors", "options", "status", "attempts"),
    [
        ([OutcomeUnknown()], {"idempotent": True}, "done", 2),
        ([OutcomeUnknown()] * 9, {"idempotent": True}, "unknown", 2),
        ([OutcomeUnknown(), ConnectionRefusedError()], {"idempotent": True}, "unknown", 2),
        ([OutcomeUnknown(), ToolError("declined")], {"idempotent": True}, "failed", 2),
        ([OutcomeUnknown()], {"reconcile": lambda ctx: {"found": ctx.idempotency_key}}, "done", 1),
        ([OutcomeUnknown()], {"reconcile": lambda: None}, "done", 2),
        ([OutcomeUnknown()], {"reconcile": lambda: 1 / 0}, "unknown", 1),
        ([OutcomeUnknown()], {"readonly": True}, "failed", 1),
        ([TimeoutError()], {"readonly": True, "retries": 1}, "done", 2),
        ([ConnectionRefusedError()] * 2, {"retries": 2}, "done", 3),
        ([ValueError()] * 9, {"retries": 1}, "failed", 2),
        ([ToolError("declined")], {"retries": 2}, "failed", 1),
    ],
)
def test_what_runs_again_by_itself(errors, options, status, attempts):
    pay, keys = failing(*errors, **options)
    assert statuses(flow_of([pay], call(pay)).run("go")) == [status]
    assert (len(keys), len(set(keys))) == (attempts, 1)


@pytest.mark.parametrize(("readonly", "status"), [(True, "failed"), (False, "unknown")])
def test_an_async_tool_times_out(readonly, status):
    async def hang():
        await asyncio.sleep(60)

    assert statuses(flow_of([tool(hang, timeout=0.05, readonly=readonly)], call(hang)).run("go")) == [status]


def test_an_attempt_that_is_still_alive_is_not_repeated_and_its_late_result_settles(db):
    release, attempts = threading.Event(), []

    @tool(timeout=0.05, idempotent=True, reconcile=lambda: attempts.append("asked"))
    def pay():
        attempts.append("ran")
        release.wait(30)
        return "paid late"

    flow = flow_of([pay], call(pay), db=db)
    run = flow.resume(flow.run("go").id)
    with pytest.raises(RunBusy, match="still running"):
        run.pending[0].retry(by="ada")
    release.set()
    until(lambda: not Store(db).pending())
    assert (answers(flow.resume(run.id)), attempts) == (["paid late"], ["ran"])


def test_hung_tools_do_not_starve_the_pool():
    release = threading.Event()
    hang = tool(lambda: release.wait(30), name="hang", readonly=True, timeout=0.05)
    quick = tool(lambda: 1, name="quick", readonly=True)
    run = play([hang, quick], [*[call(hang)] * 6, call(quick)], limits=Limits(threads=2))
    release.set()
    assert statuses(run) == ["failed"] * 6 + ["done"]


def test_a_hung_tool_does_not_keep_the_process_alive_nor_its_request_closed():
    program = """
import time
from toolweave import Workflow, tool
from toolweave.testing import ScriptedModel, call
hang = tool(lambda: time.sleep(600), name="hang", timeout=0.05)
print(Workflow("w", model=ScriptedModel([call(hang)]), tools=[hang]).run("go").status)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=100) == "waiting\n"
    Store().pending()[0].retry(by="ada")


@pytest.mark.parametrize(
    ("found", "status"), [([], "waiting"), ({}, "waiting"), (0, "done"), ("yes", "done")]
)
def test_an_empty_answer_from_reconcile_settles_nothing(found, status):
    pay, keys = failing(OutcomeUnknown(), reconcile=lambda: found)
    assert (flow_of([pay], call(pay)).run("go").status, len(keys)) == (status, 1)


def test_a_retry_gets_the_arguments_that_the_first_attempt_got():
    seen = []

    @tool(readonly=True, retries=1)
    def send(names: list[str]):
        seen.append(list(names))
        names.pop()
        if len(seen) == 1:
            raise RuntimeError("try again")

    play([send], call(send, names=["a", "b"]))
    assert seen == [["a", "b"]] * 2


def test_a_retry_by_a_person_keeps_the_edit_that_was_approved():
    seen = []

    @tool(approval=True)
    def pay(amount: int):
        seen.append(amount)
        if len(seen) == 1:
            raise OutcomeUnknown()

    flow = flow_of([pay], call(pay, amount=500))
    run = flow.run("go")
    run.pending[0].approve(by="ada", arguments={"amount": 5})
    flow.resume(run.id).pending[0].retry(by="ada")
    assert (flow.resume(run.id).status, seen) == ("done", [5, 5])


def test_an_outcome_settled_after_a_cancel_reaches_the_threads_next_run():
    pay, keys = failing(OutcomeUnknown())
    flow = flow_of([pay], call(pay))
    (request,) = flow.cancel(flow.run("go", thread="t").id).pending
    request.settle("receipt 7", by="ada")
    assert (answers(flow.run("and?", thread="t")), len(keys)) == (["receipt 7"], 1)


async def test_a_stopped_run_begins_no_further_attempt():
    began, attempts = asyncio.Event(), []

    @tool(retries=5, idempotent=True)
    async def pay():
        attempts.append(1)
        began.set()
        await asyncio.sleep(0.05)
        raise OutcomeUnknown()

    flow = flow_of([pay], call(pay))
    driving = asyncio.create_task(flow.arun("go", run_id="r"))
    await began.wait()
    driving.cancel()
    await asyncio.wait([driving])
    run = await flow.acancel("r")
    assert (attempts, [request.kind for request in run.pending]) == ([1], ["unknown"])


class Receipt(BaseModel):
    number: int


class WithReceipt(MessagesState):
    receipt: Receipt


def test_a_late_results_update_keeps_its_type():
    release = threading.Event()

    @tool(timeout=0.05)
    def pay(ctx: ToolContext):
        release.wait()
        ctx.update(receipt=Receipt(number=7))

    flow = flow_of([pay], call(pay), state=WithReceipt)
    run = flow.run("go")
    release.set()
    until(lambda: not flow.get(run.id).pending)
    assert flow.resume(run.id).state["receipt"] == Receipt(number=7)
