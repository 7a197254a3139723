"""Skills, sub-agents and graphs inside tools, where replaying could repeat an effect."""

import asyncio

import pytest
from support import answers, flow_of, model_of, play, statuses

from toolweave import END, START, Limits, OutcomeUnknown, ToolCall, ToolContext, ToolError, Workflow, tool
from toolweave.testing import ScriptedModel, call


@pytest.fixture
def pay(paid):
    @tool(writes="account:{account}", approval=lambda amount: amount > 100)
    def pay(account: str = "a", amount: int = 1):
        if amount < 0:
            raise ToolError("The amount is negative.")
        paid.append((account, amount))
        return "paid"

    return pay


@tool(readonly=True)
async def look_up(delay: float = 0):
    await asyncio.sleep(delay)
    return "found"


def approve_all(flow, run):
    for request in run.pending:
        request.approve(by="ada")
    return flow.resume(run.id)


def test_a_write_that_only_looks_things_up_is_doubted_like_any_write():
    effects = []

    @tool(retries=2)
    def transfer(ctx: ToolContext):
        ctx.call(look_up)
        effects.append("sent")
        raise OutcomeUnknown()

    flow = flow_of([transfer], call(transfer))
    run = flow.resume(flow.run("go").id)
    assert ([request.kind for request in run.pending], effects) == (["unknown"], ["sent"])


def test_branches_of_a_skill_may_replay_in_another_order(pay, paid):
    delays = [{"a": 0, "b": 0.05}, {"a": 0.02, "b": 0}]

    @tool
    async def pay_both(ctx: ToolContext):
        pace = delays.pop(0)

        async def branch(account):
            await asyncio.sleep(pace[account])
            await ctx.call(pay, account=account)

        await asyncio.gather(branch("a"), branch("b"))
        return await ctx.call(pay, account="c", amount=500)

    flow = flow_of([pay_both], call(pay_both))
    run = approve_all(flow, flow.run("go"))
    assert (statuses(run), paid) == (["done"], [("a", 1), ("b", 1), ("c", 500)])


def test_a_skills_write_is_skipped_behind_a_conflicting_one_that_failed(pay, paid):
    @tool
    async def both(ctx: ToolContext):
        calls = [ctx.call(pay, amount=-1), ctx.call(pay, amount=2), ctx.call(pay, account="b")]
        return [getattr(end, "status", end) for end in await asyncio.gather(*calls, return_exceptions=True)]

    assert (answers(play([both], call(both))), paid) == (['["failed","skipped","paid"]'], [("b", 1)])


def test_a_skill_in_a_node_goes_on_from_the_step_that_failed(pay, paid):
    outages = [ToolError("down")]

    @tool(writes="mail")
    def send():
        if outages:
            raise outages.pop()
        return "sent"

    @tool
    def pay_and_tell(ctx: ToolContext):
        return [ctx.call(pay), ctx.call(send)]

    flow = Workflow("w").add_node("job", ToolCall(pay_and_tell)).add_edge(START, "job").add_edge("job", END)
    failed = flow.run("go")
    assert (failed.status, flow.resume(failed.id).status, paid) == ("failed", "done", [("a", 1)])


@pytest.mark.parametrize("inside", ["tool", "node"])
def test_a_workflow_run_from_inside_another_is_a_run_of_its_own(inside, pay, paid):
    inner = flow_of([pay], call(pay))

    def delegate(state=None):
        return {"messages": [("ai", inner.compile().invoke({"messages": "go"})["messages"][-1].text)]}

    def by_tool():
        return inner.run("go").output

    if inside == "tool":
        outer = Workflow("outer", model=ScriptedModel([call(by_tool), "done"]), tools=[by_tool])
    else:
        outer = Workflow("outer").add_node(delegate).add_edge(START, "delegate").add_edge("delegate", END)
    run = outer.run("go")
    assert (run.status, run.output, paid) == ("done", "done", [("a", 1)])


def test_the_cap_on_all_calls_holds_inside_a_sub_agent():
    running, most = set(), []

    @tool(readonly=True)
    async def read(number: int):
        running.add(number)
        most.append(len(running))
        await asyncio.sleep(0.01)
        running.remove(number)

    limits = Limits(concurrent_calls=2)
    helper = flow_of([read], [call(read, number=n) for n in range(6)], limits=limits)
    play([helper], call("test", request="read"), limits=limits)
    assert (len(most), max(most)) == (6, 2)


def test_after_a_cancel_the_model_learns_what_a_sub_agent_had_done(pay, paid):
    helper = flow_of([pay], call(pay, amount=7), call(pay, amount=500))
    flow = flow_of([helper], call("test", request="pay twice"))
    flow.cancel(flow.run("go", thread="t").id)
    assert flow.run("what happened?", thread="t").status == "done"
    (told,) = [message.text for message in model_of(flow).requests[-1] if message.type == "tool"]
    assert ('"amount":7' in told, "500" in told, paid) == (True, False, [("a", 7)])


def test_a_thread_remembers_what_a_workflow_inside_its_cancelled_run_did(pay, paid):
    inner = flow_of([pay], call(pay, amount=7), call(pay, amount=500))
    outer = Workflow("outer").add_node("inner", inner).add_edge(START, "inner").add_edge("inner", END)
    outer.cancel(outer.run("go", thread="t").id)
    assert (answers(outer.run("and?", thread="t"))[0], paid) == ("paid", [("a", 7)])
