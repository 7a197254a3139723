import uuid
from typing import Annotated

import pytest
from endpoint import Answer, wire_call
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from support import answers, flow_of, statuses, until

from toolweave import AlreadyDecided, Store, ToolweaveError, tool
from toolweave.testing import call


@pytest.fixture
def pay(paid):
    @tool(writes="account:{account}", approval=lambda amount: amount > 100)
    def pay(account: str, amount: int = 500):
        paid.append((account, amount))
        return {"paid": amount}

    return pay


def test_calls_behind_a_waiting_one_wait_and_the_rest_go_on(db, pay, paid):
    turn = [call(pay, account="a"), call(pay, account="a", amount=1), call(pay, account="b", amount=2)]
    flow = flow_of([pay], turn, db=db)
    run = flow.run("go")
    assert (run.status, paid) == ("waiting", [("b", 2)])
    assert run.pending[0].arguments == {"account": "a", "amount": 500}
    run.pending[0].approve(by="ada", reason="Fine")
    assert (flow.get(run.id).status, paid) == ("waiting", [("b", 2)])
    run = flow.resume(run.id)
    assert paid == [("b", 2), ("a", 500), ("a", 1)]
    assert [(r.status, r.by, r.reason) for r in run.requests] == [("approved", "ada", "Fine")]


def test_several_are_decided_one_by_one_in_any_order(db, pay, paid):
    flow = flow_of([pay], [call(pay, account=name) for name in "abc"], db=db)
    run = flow.run("go")
    a, b, c = run.pending
    c.approve(by="ada")
    assert (flow.resume(run.id).pending, paid) == ([a, b], [("c", 500)])
    a.reject(by="ada")
    assert flow.resume(run.id).pending == [b]
    b.approve(by="ada")
    assert (statuses(flow.resume(run.id)), paid) == (["rejected", "done", "done"], [("c", 500), ("b", 500)])


def test_a_rejection_skips_what_depends_on_it(pay, paid):
    turn = [
        call(pay, account="a"),
        call(pay, account="b", amount="{{1.paid}}"),
        call(pay, account="a", amount=1),
    ]
    flow = flow_of([pay], turn)
    run = flow.run("go")
    run.pending[0].reject(by="ada", reason="No")
    assert (statuses(flow.resume(run.id)), paid) == (["rejected", "skipped", "skipped"], [])


def test_an_edit_is_literal_is_planned_again_and_is_told(pay, paid):
    flow = flow_of([pay], [call(pay, account="a"), call(pay, account="X", amount=200)])
    run = flow.run("go")
    first, second = run.pending
    second.approve(by="ada")
    first.approve(by="bob", arguments={"account": "x:{{2}}", "amount": 900})
    run = flow.resume(run.id)
    assert paid == [("x:{{2}}", 900), ("X", 200)]
    assert answers(run)[0].startswith(
        '[bob edited the arguments before approving. They became: {"account":"x:{{2}}"'
    )
    assert next(entry for entry in run.entries() if entry.kind == "turn").data["batches"] == [[0], [1]]


def test_an_invalid_edit_does_not_run(pay, paid):
    flow = flow_of([pay], call(pay, account="a"))
    run = flow.run("go")
    run.pending[0].approve(by="ada", arguments={"account": "a", "amount": "lots"})
    assert (statuses(flow.resume(run.id)), paid) == (["refused"], [])


def test_the_call_runs_with_exactly_what_was_shown():
    @tool(approval=True)
    def send(
        euros: Annotated[int, AfterValidator(lambda n: n * 100)],
        tag: uuid.UUID = Field(default_factory=uuid.uuid4),
    ):
        return {"euros": euros, "tag": tag}

    flow = flow_of([send], call(send, euros=2))
    run = flow.run("go")
    (request,) = run.pending
    request.approve(by="ada")
    assert answers(flow.resume(run.id)) == [f'{{"euros":200,"tag":"{request.arguments["tag"]}"}}']


def test_a_rule_that_raises_asks():
    risky = tool(lambda: 1, name="risky", approval=lambda: 1 / 0)
    assert "ZeroDivisionError" in flow_of([risky], call(risky)).run("go").pending[0].question


def test_only_the_named_people_decide(pay):
    (request,) = flow_of([tool(pay, approvers=["ada"])], call(pay, account="a")).run("go").pending
    with pytest.raises(ToolweaveError, match="Who may: ada"):
        request.approve(by="bob")
    with pytest.raises(ToolweaveError, match="approve or reject"):
        request.retry(by="ada")
    request.approve(by="ada")
    assert Store().request(request.id).status == "approved"


def test_an_expired_request_counts_as_rejected(db, pay, paid):
    flow = flow_of([tool(pay, expires=1)], call(pay, account="a"), db=db)
    run = flow.run("go")
    until(lambda: not Store(db).pending())
    with pytest.raises(AlreadyDecided, match="expired"):
        run.requests[0].approve(by="ada")
    assert (statuses(flow.resume(run.id)), paid) == (["rejected"], [])


def test_a_decision_made_while_other_calls_run_is_taken_up(pay, paid):
    @tool(reads="elsewhere")
    def approve_meanwhile():
        until(Store().pending)[0].approve(by="ada")

    run = flow_of([pay, approve_meanwhile], [call(pay, account="a"), call(approve_meanwhile)]).run("go")
    assert (run.status, paid) == ("done", [("a", 500)])


@pytest.mark.parametrize(
    ("options", "amounts", "status"),
    [
        ({}, [1, 1], "waiting"),
        ({}, [1, 2, 1], "done"),
        ({"idempotent": True}, [1, 1], "done"),
        ({"repeatable": True}, [1, 1], "done"),
    ],
)
@pytest.mark.parametrize("one_turn", [False, True])
def test_a_likely_duplicate_needs_approval(pay, options, amounts, status, one_turn):
    calls = [call(pay, account="a", amount=amount) for amount in amounts]
    run = flow_of([tool(pay, **options)], *([calls] if one_turn else calls)).run("go")
    assert run.status == status
    assert all("duplicate" in request.question for request in run.pending)


def test_a_secret_is_masked_and_survives_an_edit_of_other_arguments():
    got = []

    @tool(approval=True)
    def login(name: str, password: SecretStr):
        got.append((name, password.get_secret_value()))
        return f"Welcome, {password.get_secret_value()}"

    flow = flow_of([login], call(login, name="a", password="hunter2"))
    run = flow.run("go")
    (request,) = Store().pending()
    assert "hunter2" not in repr(request)
    request.approve(by="ada", arguments=request.arguments | {"name": "b"})
    assert "hunter2" not in repr(list(flow.stream(run_id=run.id)))
    assert got == [("b", "hunter2")]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("login", '{"password": "hunter2"}'),
        ("logn", '{"password": "hunter2"}'),
        ("login", '{"password": "hunter2'),
    ],
)
def test_a_secret_is_masked_in_a_faulty_call_and_in_the_text_before_a_sound_one(endpoint, name, arguments):
    def login(password: SecretStr):
        return "Welcome"

    text = "Using hunter2" if arguments.endswith("}") else "Logging in"
    endpoint.script = [Answer({"content": text, "tool_calls": [wire_call(name, arguments, "c")]}), "done"]
    events = list(flow_of([login]).replace(model=endpoint.model()).stream("go"))
    assert "".join(event.text for event in events if event.kind == "text").startswith(text[:6])
    assert "hunter2" not in repr(events) + events[-1].run.trace.to_html()


def test_a_partly_masked_argument_keeps_its_secret_through_an_edit():
    seen = []

    @tool(approval=True)
    def connect(password: SecretStr, url: str, port: int):
        seen.append((url, port))

    flow = flow_of([connect], call(connect, password="hunter-2", url="db://me:hunter-2@host", port=1))
    run = flow.run("go")
    (request,) = run.pending
    assert "hunter-2" not in request.arguments["url"]
    request.approve(by="ada", arguments=request.arguments | {"port": 2})
    flow.resume(run.id)
    assert seen == [("db://me:hunter-2@host", 2)]


def test_a_nested_default_is_the_one_that_was_shown():
    seen = []

    class Transfer(BaseModel):
        reference: str = Field(default_factory=lambda: uuid.uuid4().hex)

    @tool(approval=True)
    def send(transfer: Transfer):
        seen.append(transfer.reference)

    flow = flow_of([send], call(send, transfer={}))
    run = flow.run("go")
    run.pending[0].approve(by="ada")
    assert (flow.resume(run.id).status, seen) == ("done", [run.pending[0].arguments["transfer"]["reference"]])


def test_rights_that_were_taken_away_stay_away(paid):
    @tool(approval=True)
    def prepare():
        return "ready"

    @tool(scopes="pay")
    def pay():
        paid.append(1)

    flow = flow_of([prepare, pay], call(prepare), call(pay))
    run = flow.run("go", user={"id": "ada", "scopes": ["pay"]})
    flow.resume(run.id, user={"id": "ada", "scopes": []})
    run.pending[0].approve(by="bob")
    assert (statuses(flow.resume(run.id)), paid) == (["done", "refused"], [])


def test_a_rejected_call_needs_no_tool_on_resuming(pay):
    run = flow_of([pay], call(pay, account="a")).run("go")
    run.pending[0].reject(by="ada")
    resumed = flow_of([]).resume(run.id)
    assert (resumed.status, statuses(resumed)) == ("done", ["refused"])
