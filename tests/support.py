"""Short forms that many tests share."""

import json
import os
import time
from pathlib import Path

import pytest

from toolweave import Workflow
from toolweave.testing import ScriptedModel


def flow_of(tools, *turns, **options):
    """A one-group workflow whose scripted model plays these turns and then says "done"."""
    return Workflow("test", model=ScriptedModel([*turns, "done"]), tools=tools, **options)


def model_of(flow):
    return flow.declared.model.given


def answers(run):
    return [str(message.text) for message in run.state["messages"] if message.type == "tool"]


def statuses(run):
    """Of the model's own calls, turn by turn in emitted order."""
    entries = run.entries()
    turns = [entry.key for entry in entries if entry.kind == "turn" and not entry.scope]
    calls = [entry for entry in entries if entry.parent in turns]
    return [call.status for call in sorted(calls, key=lambda call: (turns.index(call.parent), call.position))]


def play(tools, *turns, request="go", **options):
    run = flow_of(tools, *turns, **options).run(request)
    assert run.status == "done", run.error
    return run


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return found


def outside_data(name):
    if not os.environ.get("TOOLWEAVE_DATA"):
        pytest.skip("$TOOLWEAVE_DATA is not set")
    return [json.loads(line) for line in Path(os.environ["TOOLWEAVE_DATA"], name).read_bytes().splitlines()]
