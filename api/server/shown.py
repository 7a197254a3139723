"""Runs and requests as callers see them. Everything that leaves the service is masked here."""

from functools import cached_property
from typing import Any, cast

from langchain_core.messages import BaseMessage

from toolweave import Request, Run
from toolweave.server.schemas import MessageView, RequestView, RunSummary, RunView, Status
from toolweave.state.redaction import Redactor, redactors

_ROLES = {"human": "user", "ai": "assistant"}


def summary(run: Run) -> RunSummary:
    return {
        "id": run.id,
        "workflow": run.workflow,
        "thread": run.thread,
        "user": run.user_id,
        "status": cast(Status, run.status),
        "created": run.created,
        "updated": run.updated,
    }


class Shown:
    """One run. Its methods block."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def _redactor(self) -> Redactor:
        thread = self.run.thread
        return self.run.database.read(lambda connection: redactors(connection, [thread]))[thread]

    def mask(self, value: Any) -> Any:
        """Read the value first: secrets are read on first use, and must be at least as new."""
        return self._redactor(value)

    def view(self) -> RunView:
        run = self.run
        pending = [self.request(request) for request in run.pending]
        return {
            **summary(run),
            "input": self.mask(run.input),
            "output": self.mask(run.output),
            "error": self.mask(run.error),
            "pending": pending,
        }

    def request(self, request: Request) -> RequestView:
        editable = [] if request.kind == "unknown" else request.data.get("editable", request.arguments)
        return {
            "id": request.id,
            "run_id": request.run_id,
            "workflow": self.run.workflow,
            "user": self.run.user_id,
            "kind": request.kind,
            "status": request.status,
            "tool": request.tool,
            "question": self.mask(request.question),
            "arguments": self.mask(request.arguments),
            "editable": list(editable),
            "approvers": list(request.approvers),
            "alive": request.alive,
            "created": request.created,
            "expires": request.expires,
            "by": request.by,
            "reason": self.mask(request.reason),
            "decided_at": request.decided_at,
        }

    def conversation(self) -> list[MessageView]:
        messages = self.run.state.get("messages") or ()
        return [self._message(message) for message in messages if isinstance(message, BaseMessage)]

    def _message(self, message: BaseMessage) -> MessageView:
        calls = getattr(message, "tool_calls", ())
        return {
            "role": _ROLES.get(message.type, message.type),
            "text": self.mask(str(message.text)),
            "tool": message.name if message.type == "tool" else None,
            "calls": [{"name": call["name"], "arguments": self.mask(call["args"])} for call in calls],
        }
