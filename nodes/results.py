"""What a tool returned or raised, as the outcome that the journal keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from ..common.errors import ToolError, describe
from ..common.jsontext import dumps, loads
from ..tools.outcomes import outcome_is_unknown
from ..tools.values import result_to_json


@dataclass(slots=True)
class Outcome:
    status: str
    """`done`, `failed` or `unknown`."""
    data: dict[str, Any] = field(default_factory=dict)
    definite: bool = False
    """The tool itself has judged it a failure."""


def of_error(error: BaseException, *, write: bool) -> Outcome:
    status = "unknown" if write and outcome_is_unknown(error) else "failed"
    return Outcome(status, {"text": describe(error)}, definite=isinstance(error, ToolError))


def of_value(value: Any, updates: Sequence[tuple[str, Any]] = ()) -> Outcome:
    data: dict[str, Any] = {}
    changes = list(updates)
    failed = False
    if type(value) is not str:
        if isinstance(value, Command):
            value = _open_command(value, changes, data)
        if isinstance(value, ToolMessage):
            failed = value.status == "error"
            data |= {} if value.artifact is None else {"artifact": result_to_json(value.artifact)}
            value = _structured(value.content)
        mapping, value = isinstance(value, Mapping), result_to_json(value)
        failed = failed or (mapping and isinstance(value, dict) and bool(value.get("error")))
    data |= {"text": value} if isinstance(value, str) else {"text": dumps(value), "json": True}
    if changes and not failed:
        data["updates"] = [list(change) for change in changes]
    return Outcome("failed" if failed else "done", data, definite=failed)


def _open_command(command: Command[Any], changes: list[tuple[str, Any]], data: dict[str, Any]) -> Any:
    """A LangGraph tool returns its answer among the messages of its update."""
    update = dict(command.update or {})
    messages = update.pop("messages", [])
    answers = [message for message in messages if isinstance(message, ToolMessage)]
    others = [message for message in messages if not isinstance(message, ToolMessage)]
    changes += [*update.items(), *([("messages", others)] if others else [])]
    if command.goto:
        data["goto"] = [command.graph, command.goto]
    return answers[-1] if answers else "Done."


def _structured(content: Any) -> Any:
    """LangChain turns a result into JSON text, and references need it back."""
    try:
        return loads(content) if isinstance(content, str) and content[:1] in "{[" else content
    except ValueError:
        return content
