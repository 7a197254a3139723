import pytest

from toolweave import ToolError
from toolweave.tools import python_tool


@pytest.fixture
def execute():
    return python_tool(max_seconds=1, max_memory=20_000_000)


def test_code_gets_inputs_and_gives_its_value_and_output(execute):
    found = execute("import math\nprint('n', len(rows))\nmath.sqrt(sum(rows))", {"rows": [4, 5]})
    assert found == {"result": 3.0, "output": "n 2\n"}


def test_nothing_is_kept_between_calls(execute):
    execute("x = 1")
    with pytest.raises(ToolError, match="NameError"):
        execute("x")


def test_an_error_names_its_line_and_keeps_the_output(execute):
    with pytest.raises(ToolError, match=r"(?s)ZeroDivisionError.*line 2: 1 / 0.*before"):
        execute("print('before')\n1 / 0")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("while True: pass", "time limit"),
        ("while True:\n  try:\n    while True: pass\n  except BaseException: pass", "time limit|stopped"),
        ("x = []\nwhile True: x.append('a' * 100_000 + str(len(x)))", "Memory"),
        ("while True: print('x' * 10_000)", "Memory"),
        ("def f(): f()\nf()", "Recursion"),
        ("'x' * 2_000_000", "larger than"),
        ("a = [1]\nfor _ in range(40): a = [a, a]\na", "larger than"),
        ("def (", "SyntaxError"),
    ],
)
def test_limits_hold(execute, code, message):
    with pytest.raises(ToolError, match=message):
        execute(code)


def test_sleeping_does_not_outlast_the_limit(execute):
    assert execute("import time\nfor _ in range(100): time.sleep(1000)\n1")["result"] == 1


@pytest.mark.parametrize(
    "code",
    [
        "open('{folder}/secret').read()",
        "from pathlib import Path\nPath('{folder}/made').write_text('x')",
        "import os\nos.environ['SECRET']",
        "import socket",
        "import subprocess",
    ],
)
def test_the_host_is_out_of_reach(execute, tmp_path, monkeypatch, code):
    monkeypatch.setenv("SECRET", "hunter2")
    (tmp_path / "secret").write_text("hunter2")
    with pytest.raises(ToolError) as raised:
        execute(code.format(folder=tmp_path))
    assert "hunter2" not in str(raised.value)
    assert not (tmp_path / "made").exists()


def test_it_is_a_read_that_waits_for_nothing(execute):
    assert execute.readonly
    assert not execute.fixed_footprint.reads
