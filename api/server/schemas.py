"""The bodies of the HTTP API. Times are seconds since the epoch."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator
from typing_extensions import TypedDict

Status = Literal["queued", "running", "waiting", "interrupted", "done", "failed", "cancelled"]
Name = Annotated[str, Field(min_length=1, max_length=200)]
_DEEPEST = 50


class _Body(BaseModel):
    """An unknown field is refused, so that nobody believes `user` or `by` can be set here."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _not_too_deep(cls, body: Any) -> Any:
        level = [body]
        for _ in range(_DEEPEST):
            nested = (item for item in level if isinstance(item, dict | list))
            level = [
                inner for item in nested for inner in (item.values() if isinstance(item, dict) else item)
            ]
        if level:
            raise ValueError(f"the JSON is nested more than {_DEEPEST} levels deep")
        return body


class Start(_Body):
    input: str | dict[str, Any] = Field(description="The user's text, or values of the workflow's state.")
    workflow: Name | None = Field(default=None, description="Needed if the service has several.")
    thread: Name | None = Field(default=None, description="A conversation to continue or begin.")


class Decision(_Body):
    reason: str | None = Field(default=None, max_length=10_000)


class Approval(Decision):
    arguments: dict[str, Any] | None = Field(
        default=None,
        description="Replaces all the arguments. Values left as they were shown keep their real value.",
    )


class Settlement(Decision):
    result: Any = Field(default=None, description="What the call would have returned.")


class Problem(TypedDict):
    error: str
    detail: str


class Health(TypedDict):
    status: Literal["ok", "failing"]
    database: bool
    worker: bool | None


class Identity(TypedDict):
    id: str
    may_review: bool
    workflows: list[str]


class RequestView(TypedDict):
    id: str
    run_id: str
    workflow: str
    user: str | None
    kind: Literal["approval", "gate", "unknown"]
    status: str
    tool: str | None
    question: str
    arguments: dict[str, Any]
    editable: list[str]
    approvers: list[str]
    alive: bool
    created: float
    expires: float | None
    by: str | None
    reason: str | None
    decided_at: float | None


class RunSummary(TypedDict):
    id: str
    workflow: str
    thread: str
    user: str | None
    status: Status
    created: float
    updated: float


class RunView(RunSummary):
    input: Any
    output: Any
    error: str | None
    pending: list[RequestView]


class CallView(TypedDict):
    name: str
    arguments: Any


class MessageView(TypedDict):
    role: str
    text: str
    tool: str | None
    calls: list[CallView]
