import csv
import gc
import getpass
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from toolweave import Store, ToolweaveError
from toolweave.cli import main
from toolweave.graphs.examples import shop
from toolweave.loading import load_workflows

BANK = '''
import json, os
from pydantic import SecretStr
from toolweave import OutcomeUnknown, Workflow, tool
from toolweave.testing import ScriptedModel

print("importing")

@tool(writes="account:{to}", approval=lambda amount: amount > 100)
def pay(to: str, amount: int, pin: SecretStr | None = None) -> str:
    """Send money to somebody's account.

    Args:
        to: Who gets it.
        amount: In euros.
        pin: The payer's code.
    """
    print("paying")
    with open("ledger", "a") as ledger:
        print(amount, file=ledger)
    if os.environ.get("FAULT") == "crash":
        os._exit(9)
    if os.environ.get("FAULT") == "doubt":
        raise OutcomeUnknown("no answer")
    return f"Paid {amount} to {to}."

def reply(messages):
    if messages[-1].type == "tool":
        return messages[-1].text
    return [{"name": "pay", "arguments": arguments} for arguments in json.loads(messages[-1].text)]

flow = Workflow("bank", model=ScriptedModel(reply), tools=[pay])
'''
CALLS = [{"name": "pay", "arguments": {"to": to, "amount": 1}} for to in ("ada", "bob", "ada")]
WIRE = [
    {"id": "c", "type": "function", "function": {"name": "pay", "arguments": json.dumps(each["arguments"])}}
    for each in CALLS
]


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def payments(*amounts, to="bob", **more):
    return json.dumps(
        [{"to": f"{to}{number}", "amount": amount, **more} for number, amount in enumerate(amounts)]
    )


def ledger():
    return sorted(Path("ledger").read_text().split()) if Path("ledger").exists() else []


def list_in_pyproject(*targets):
    Path("pyproject.toml").write_text(f"[tool.toolweave]\nworkflows = {json.dumps(targets)}\n")


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    Path("bank.py").write_text(BANK)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    thresholds = gc.get_threshold()

    def invoke(*words):
        monkeypatch.setattr(sys, "argv", ["toolweave", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return Ended(ended.value.code, *capsys.readouterr())

    yield invoke
    gc.set_threshold(*thresholds)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.parametrize("name", ["shop", "errands", "trip", "translate", "analyst"])
def test_a_demo_runs_to_its_end_with_no_key_and_no_terminal(cli, name):
    ended = cli("demo", name)
    assert (ended.code, ended.err) == (0, "")
    assert "The model is scripted" in ended.out
    assert ("approves it by itself" in ended.out) == (name in ("shop", "translate"))
    assert {record.status for record in Store().audit()} == {"done"}


def test_the_demo_uses_the_model_that_is_named(cli, endpoint):
    endpoint.script = [*shop.SCRIPT[:2], "Over HTTP."]
    ended = cli("demo", "--model", "openai:small", "--base-url", endpoint.url)
    assert (ended.code, {request["model"] for request in endpoint.requests}) == (0, {"small"})
    assert "pay_order uses order_id from create_order" in ended.out
    assert "Over HTTP." in ended.out


def test_run_approve_and_resume(cli):
    waiting = cli("run", "bank.py", payments(500, pin="hunter2"), "--json")
    run_id, (request,) = waiting.json["id"], waiting.json["pending"]
    assert (waiting.code, ledger(), cli("pending", "--json").json) == (3, [], [request])
    assert cli("approve", run_id, "--set", "amount=400", "--json").json["by"] == getpass.getuser()
    assert "already approved" in cli("reject", request["id"]).err
    done = cli("resume", "bank.py", run_id)
    assert (done.code, ledger()) == (0, ["400"])
    assert "Paid 400 to bob0." in done.out
    views = [
        waiting,
        done,
        cli("show", "--full"),
        cli("runs"),
        cli("audit"),
        cli("export"),
        cli("show", "--json"),
    ]
    assert all(view.out and "hunter2" not in view.out + view.err for view in views)


@pytest.mark.parametrize("naming", [["bank.py:flow"], ["bank"], ["bank:flow"], ["--workflow", "bank.py"], []])
def test_resume_finds_the_workflow_however_it_is_named(cli, naming):
    cli("run", "bank.py", payments(500), "--run-id", "r")
    cli("reject", "r", "--by", "ada", "--reason", "Too much")
    if not naming:
        list_in_pyproject("bank.py")
    ended = cli("resume", *naming, "r", "--json")
    assert (ended.code, ledger()) == (0, [])
    assert "ada rejected" in ended.json["output"]


def test_a_run_with_several_requests_needs_one_named(cli):
    pending = cli("run", "bank.py", payments(500, 600), "--run-id", "r", "--json").json["pending"]
    ended = cli("approve", "r")
    assert ended.code == 2
    assert all(request["id"] in ended.err for request in pending)


@pytest.mark.parametrize(
    ("decision", "paid"), [(["settle", "r", '"It went out"'], ["5"]), (["retry", "r"], ["5", "5"])]
)
def test_an_unknown_outcome_is_settled_or_retried(cli, monkeypatch, decision, paid):
    monkeypatch.setenv("FAULT", "doubt")
    assert "toolweave settle" in cli("run", "bank.py", payments(5), "--run-id", "r").out
    monkeypatch.delenv("FAULT")
    assert "Use settle or retry" in cli("approve", "r").err
    assert cli(*decision).code == 0
    assert (cli("resume", "bank.py", "r").code, ledger()) == (0, paid)


def test_a_crash_shows_in_the_trace_and_resume_all_takes_it_up(cli):
    command = [sys.executable, "-m", "toolweave", "run", "bank.py", payments(5), "--run-id", "crashed"]
    assert subprocess.run(command, env=os.environ | {"FAULT": "crash"}, capture_output=True).returncode == 9
    for run_id in ("decided", "undecided"):
        cli("run", "bank.py", payments(500), "--run-id", run_id)
    cli("approve", "decided")
    spans = {span["kind"]: span["status"] for span in cli("show", "crashed", "--json").json["spans"]}
    assert spans == {"drive": "crashed", "node": "interrupted", "turn": "done", "call": "unknown"}
    assert [record["run_id"] for record in cli("audit", "--status", "unknown", "--json").json] == ["crashed"]

    ended = cli("resume", "--all", "bank.py", "--json")
    assert [(run["id"], run["status"]) for run in ended.json] == [("crashed", "waiting"), ("decided", "done")]
    assert (ended.code, ledger()) == (3, ["5", "500"])
    assert [(d.name, d.status) for d in Store().get("crashed").trace.drives] == [
        ("start", "crashed"),
        ("recover", "waiting"),
    ]
    assert "1 crash" in cli("show", "crashed").out
    cli("settle", "crashed")
    cli("resume", "bank.py", "crashed")
    trace = Store().get("crashed").trace
    ran = [phase.end for phase in trace.calls[0].phases if phase.name == "running"]
    assert ran == [trace.drives[0].end]


def test_exit_codes_listing_and_housekeeping(cli):
    assert cli("run", "bank.py", payments(1), "--thread", "t", "--run-id", "done").code == 0
    assert cli("run", "bank.py", "not json", "--run-id", "failed").code == 1
    for run_id in ("cancelled", "waiting"):
        assert cli("run", "bank.py", payments(500), "--run-id", run_id, "--user", "ada").code == 3
    assert cli("cancel", "cancelled").code == 0
    assert cli("resume", "bank.py", "cancelled").code == 5

    def listed(*filters):
        return [run["id"] for run in cli("runs", "--json", *filters).json]

    assert listed() == ["waiting", "cancelled", "failed", "done"]
    assert listed("--status", "failed", "--since", "1h", "-w", "bank.py") == ["failed"]
    assert listed("--user", "ada", "-n", "1") == ["waiting"]
    assert listed("--before", "2020-01-01") == []
    assert "unfinished" in cli("delete-thread", "waiting").err
    assert cli("delete-thread", "t").out.startswith("Deleted 1 run from sqlite:")
    assert cli("prune", "--older-than", "30d", "--json").json == {"deleted_runs": 0}
    cli("prune", "--older-than", "0s")
    assert listed() == ["waiting"]


def test_the_database_is_the_option_then_the_variable_then_the_workflows_own(cli, monkeypatch):
    Path("bank.py").write_text(BANK.replace("tools=[pay]", 'tools=[pay], db="sqlite:///own.db"'))
    assert "-w bank.py" in cli("run", "bank.py", payments(500), "--run-id", "own").out
    assert cli("approve", "own", "-w", "bank.py").code == 0
    list_in_pyproject("bank.py")
    assert [run["id"] for run in cli("runs", "--json").json] == ["own"]
    monkeypatch.setenv("TOOLWEAVE_DB", "sqlite:///variable.db")
    cli("run", "bank", payments(1), "--run-id", "variable")
    cli("run", "bank", payments(1), "--run-id", "option", "--db", "option.db")
    for name in ("own", "variable", "option"):
        assert [run["id"] for run in cli("--db", f"{name}.db", "runs", "--json").json] == [name]
    assert not Path(".toolweave").exists()


@pytest.mark.parametrize(
    "words",
    [
        "runs",
        "pending",
        "show r",
        "export r",
        "stats",
        "audit",
        "approve r",
        "cancel r",
        "resume bank.py r",
        "resume --all bank.py",
        "compare a b",
        "prune --older-than 1d",
        "graph bank.py --run r",
        "runs --db x.db",
    ],
)
def test_a_wrong_folder_gets_a_clear_line_and_no_database(cli, words):
    ended = cli(*words.split())
    assert ended.code == 2
    assert "Check the working folder" in ended.err.splitlines()[-1]
    assert {path.name for path in Path().iterdir()} <= {"bank.py", "__pycache__"}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("show nope", "There is no run 'nope'"),
        ("approve nope", "There is no request or run 'nope'"),
        ("runs --db nonsense", "not a URL"),
        ("runs --db mysql://ada:hunter2@host/x", "cannot store runs in 'mysql'"),
        ("runs --db sqlite:///bank.py", "not a database"),
        ("runs --status dnoe", "Did you mean 'done'"),
        ("runs --since 01/02/2026", "not a time"),
        ("prune --older-than 30", "not an age"),
        ("prune --older-than 30ms", "not an age"),
        ("demo --model openai:gpt-4o-mini", "Set OPENAI_API_KEY"),
        ("demo shoop", "Did you mean 'shop'"),
        ("run missing.py go", "no Python file"),
        ("run missing go", "no workflow or module 'missing'"),
        ("run json go", "no Workflow at its top level"),
        ("run bank.py:other go", "It has: bank, flow"),
        ("run broken.py go", "ZeroDivisionError: division by zero (broken.py, line 2)"),
        ("run bank.py", "Say what to do"),
        ("resume r", "No workflow was named"),
        ("plan bank.py bank.py", "not JSON"),
        ("graph bank.py -o missing/graph.svg", "No such file"),
    ],
)
def test_a_mistake_gets_one_clear_line(cli, words, said):
    Store()
    Path("broken.py").write_text("\n1 / 0")
    ended = cli(*words.split())
    (line,) = ended.err.removeprefix("importing\n").splitlines()
    assert (ended.code, ended.out) == (2, "")
    assert said in line and "hunter2" not in line


def test_markup_and_escape_codes_stay_text(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "240")  # so that no view cuts the text short
    hostile = "[red]x[/bad]:smile:\x1b[2J\x9b\r"
    shown = [cli("run", "bank.py", payments(1, 500, to=hostile), "--run-id", "r")]
    shown += [cli(*words.split()) for words in ("show r --full", "pending", "runs", "audit", "compare r r")]
    for ended in shown:
        assert "[red]x[/bad]" in ended.out
        assert not set("\x1b\x9b\r") & set(ended.out + ended.err)
    assert "\\x1b[2J" in shown[1].out


def test_a_narrow_encoding_does_not_end_a_command(cli):
    cli("run", "bank.py", payments(1, to="größe"))
    for words, spelled in (("show", rb"gr\xf6\xdfe"), ("export", "größe".encode())):
        command, narrow = (
            [sys.executable, "-m", "toolweave", words],
            os.environ | {"PYTHONIOENCODING": "ascii"},
        )
        assert spelled in subprocess.run(command, env=narrow, capture_output=True, check=True).stdout


def test_exports(cli):
    for amount in (1, 2):
        cli("run", "bank.py", payments(amount), "--run-id", f"r{amount}")
    for words in (
        "export r1 t.html",
        "export r1 -o t.json",
        "audit -o a.csv",
        "graph bank.py -o g.svg --run r1",
    ):
        assert cli(*words.split()).code == 0
    assert Path("t.html").read_text(encoding="utf-8").startswith("<!doctype html>")
    assert json.loads(Path("t.json").read_text())["output"] == "Paid 1 to bob0."
    assert [row["run_id"] for row in csv.DictReader(io.StringIO(Path("a.csv").read_text("utf-8-sig")))] == [
        "r1",
        "r2",
    ]
    assert "tw-always tw-taken" in Path("g.svg").read_text()
    assert [json.loads(line)["tool"] for line in cli("audit", "--format", "jsonl").out.splitlines()] == [
        "pay"
    ] * 2
    assert cli("graph", "bank.py").out.startswith("flowchart LR")
    assert "2 differences" in cli("compare", "r1", "r2").out
    assert cli("stats", "--json").json["tools"][0]["count"] == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "saved",
    [
        CALLS,
        {"role": "assistant", "name": "clerk", "content": None, "tool_calls": WIRE},
        {"object": "chat.completion", "choices": [{"message": {"role": "assistant", "tool_calls": WIRE}}]},
        {
            "output": [
                {"type": "reasoning"},
                *({"type": "function_call", **each["function"]} for each in WIRE),
            ]
        },
        {
            "content": [
                {"type": "text"},
                *({"type": "tool_use", "name": "pay", "input": c["arguments"]} for c in CALLS),
            ]
        },
        [
            {"role": "user", "content": "Pay"},
            {"role": "assistant", "tool_calls": WIRE},
            {"role": "tool", "name": "pay"},
        ],
    ],
)
def test_plan_reads_each_form_of_a_saved_reply(cli, saved, encoding):
    Path("calls.json").write_text(json.dumps(saved), encoding=encoding)
    planned = cli("plan", "bank.py", "calls.json", "--json").json
    assert (planned["batches"], planned["edges"]) == ([[0, 1], [2]], [[0, 2, "both write account:ada"]])
    assert ledger() == []


def test_plan_says_which_calls_cannot_run(cli):
    Path("calls.json").write_text(json.dumps([{"name": "pey"}, {"name": "pay", "arguments": {"to": "ada"}}]))
    ended = cli("plan", "bank.py", "calls.json")
    assert ended.code == 1
    assert "1 cannot run: There is no tool 'pey' here. Did you mean 'pay'?" in ended.out
    assert "2 cannot run: Invalid arguments for pay: amount" in ended.out


def test_check_tells_errors_from_warnings(cli):
    assert cli("check", "bank.py", "--strict").out == "bank: 0 errors, 0 warnings\n"
    Path("vague.py").write_text(BANK.replace("to: Who gets it.", ""))
    assert (cli("check", "vague.py").code, cli("check", "vague.py", "--strict").code) == (0, 1)
    Path("wrong.py").write_text(BANK.replace("@tool(", '@tool(after="open_account", '))
    ended = cli("check", "wrong.py", "--json")
    assert (ended.code, [finding["level"] for finding in ended.json]) == (1, ["error"])


def test_workflows_load_from_packages_and_from_a_project_above(cli, monkeypatch):
    Path("app").mkdir()
    Path("app/__init__.py").touch()
    Path("bank.py").rename("app/parts.py")
    Path("app/flows.py").write_text("from .parts import *\nother = Workflow('other', tools=[pay])")
    list_in_pyproject("app/flows.py")
    monkeypatch.chdir("app")
    assert list(load_workflows([])) == ["bank", "other"]
    assert list(load_workflows(["other"])) == list(load_workflows(["flows.py:other"])) == ["other"]
    assert "Pick one, as in flows.py:bank" in cli("run", "flows.py", "go").err
    with pytest.raises(ToolweaveError, match="Did you mean 'other'"):
        load_workflows(["othr"])


def test_a_name_in_the_database_is_never_imported(cli):
    load_workflows(["bank.py"])["bank"].run(payments(500), run_id="r")
    Path("bank.py").write_text("open('imported', 'w')")
    del sys.modules["bank"]
    assert [cli(*words.split()).code for words in ("show r", "runs -w bank", "approve r", "resume r")] == [
        0,
        0,
        0,
        2,
    ]
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("words", "unwanted"), [("--help", "sqlalchemy"), ("runs", "langchain_core"), ("show", "langchain_core")]
)
def test_quick_commands_import_nothing_heavy(cli, words, unwanted):
    cli("run", "bank.py", payments(1))
    command = [sys.executable, "-X", "importtime", "-m", "toolweave", words]
    imported = {
        line.rpartition("|")[2].strip()
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "typer" in imported
    assert not imported & {unwanted, "langgraph", "networkx", "jinja2"}


@pytest.mark.parametrize(
    ("last_line", "words"),
    [
        (f"flow.run({payments(5)!r})", "__main__"),
        (f"list(flow.stream({payments(5)!r}))", "__main__"),
        ("flow.submit('[]')", "__main__"),
        ("flow.resume('r')", "__main__"),
        ("raise SystemExit(0)", "it exits with 0"),
        ("tool(pay, read_only=True)", "Did you mean 'readonly'?"),
    ],
)
def test_a_file_that_does_more_than_declare_is_stopped_at_its_line(cli, last_line, words):
    Path("bank.py").write_text(BANK + last_line)
    ended = cli("check", "bank.py")
    assert (ended.code > 0, ledger()) == (True, [])
    assert words in ended.out + ended.err
    assert f"(bank.py, line {len(BANK.splitlines()) + 1})" in ended.out + ended.err


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["pending"], "-w flow.py"),
        (["resume", "bank.py"], "Name the run"),
        (["check", "bank.ipynb"], "ends in .py"),
        (["run", "bank.py", "Pay", "--model", "openai:small"], ".env is not read"),
    ],
)
def test_a_first_mistake_gets_its_remedy(cli, monkeypatch, words, hint):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE", "TOOLWEAVE_DB"):
        monkeypatch.delenv(name, raising=False)
    Path("bank.ipynb").touch()
    Path(".env").touch()
    assert hint in cli(*words).err


def test_the_suggested_decision_asks_who_decides_where_not_everybody_may(cli):
    Path("bank.py").write_text(BANK.replace("approval=", "approvers=['ada'], approval="))
    assert "--by NAME" in cli("run", "bank.py", payments(500)).out
