"""What `Workflow.stream` yields. Secrets are masked."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..state.requests import Request
from ..state.run import Run
from ..tools.plan import Plan


@dataclass(frozen=True, slots=True)
class Event:
    kind: ClassVar[str]
    run_id: str


@dataclass(frozen=True, slots=True)
class NodeStarted(Event):
    kind = "node"
    node: str


@dataclass(frozen=True, slots=True)
class Text(Event):
    """A piece of the model's reply."""

    kind = "text"
    node: str
    text: str


@dataclass(frozen=True, slots=True)
class ModelRetried(Event):
    """The model is asked again, so the text of this reply so far is void."""

    kind = "model_retried"
    node: str
    error: str


@dataclass(frozen=True, slots=True)
class Planned(Event):
    kind = "plan"
    node: str
    plan: Plan


@dataclass(frozen=True, slots=True)
class CallStarted(Event):
    kind = "call_started"
    key: str
    tool: str
    arguments: dict[str, Any]
    attempt: int


@dataclass(frozen=True, slots=True)
class CallEnded(Event):
    """Also sent for a call that never started. `text` is its result or its error."""

    kind = "call_ended"
    key: str
    tool: str
    status: str
    text: str
    seconds: float


@dataclass(frozen=True, slots=True)
class Waiting(Event):
    kind = "waiting"
    requests: list[Request]


@dataclass(frozen=True, slots=True)
class Finished(Event):
    """The last event, whatever the run's status."""

    kind = "finished"
    run: Run
