"""A workflow for workers and services to run. Its effects are lines in `ledger`, in the current folder.

The user's text is the JSON of the calls that the scripted model makes.
"""

import json
import os
import time
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from toolweave import OutcomeUnknown, Workflow, tool
from toolweave.testing import ScriptedModel


def note(*words):
    with open("ledger", "a") as file:
        file.write(json.dumps(words) + "\n")


def ledger():
    path = Path("ledger")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def wait_for_file(name):
    while not Path(name).exists():
        time.sleep(0.02)


@tool(writes="account:{to}", approval=lambda amount: amount > 100)
def pay(to: str, amount: int, memo: Any = None) -> str:
    """Pay somebody."""
    note("pay", to, amount, *([] if memo is None else [memo]))
    return f"Paid {amount} to {to}."


@tool(approval=True, expires=0.3)
def hurry() -> str:
    """Needs an approval at once."""
    return "Hurried."


@tool(timeout=60)
def slow_write(name: str) -> str:
    """A write that lasts until the file `name` exists."""
    note("began", name)
    wait_for_file(name)
    note("ended", name)
    return "Written."


@tool(readonly=True, timeout=60)
def slow_read(name: str) -> str:
    """A read that lasts until the file `name` exists."""
    note("reading", name)
    wait_for_file(name)
    return "Read."


@tool(idempotent=True)
def crash() -> None:
    """Ends its own process."""
    note("crash")
    os._exit(9)


@tool
def wire(to: str) -> str:
    """A write that cannot tell, the first time, whether it happened."""
    note("wire", to)
    if ledger().count(["wire", to]) == 1:
        raise OutcomeUnknown("the bank did not answer")
    return "Wired."


@tool(approval=True)
def log_in(password: SecretStr, comment: str) -> str:
    """Log in."""
    note("log_in", password.get_secret_value(), comment)
    return f"Welcome, {password.get_secret_value()}."


@tool(readonly=True)
def oddities() -> Any:
    """Values that JSON and SQL find hard."""
    return {"text": "nul\x00 lone\ud800", "nan": float("nan"), "huge": 10**5000}


def ask(name, /, **arguments):
    return json.dumps([{"name": name, "arguments": arguments}])


def script(messages):
    last = messages[-1]
    if last.type == "tool":
        return f"Finished: {last.text}"
    if last.text == "fail" and not Path("mended").exists():
        note("failing")
        raise ValueError("The scripted model is broken.")
    return json.loads(last.text) if last.text.startswith('[{"name"') else f"You said: {last.text}"


TOOLS = [pay, hurry, slow_write, slow_read, crash, wire, log_in, oddities]
flow = Workflow("bank", model=ScriptedModel(script), tools=TOOLS)
