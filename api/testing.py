"""Test doubles for workflows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from toolweave.common.errors import ToolweaveError
from toolweave.tools.calls import read_calls
from toolweave.tools.limits import Limits
from toolweave.tools.values import InvalidArguments, parse_arguments, raw_text, to_json

__all__ = ["ScriptError", "ScriptedModel", "call", "route"]


class ScriptError(ToolweaveError):
    """The model was asked more often, or less often, than its script allows."""


def call(tool: Any, /, **arguments: Any) -> dict[str, Any]:
    """A call in a script. `tool` is a tool, a function or a name."""
    return {"name": getattr(tool, "name", None) or getattr(tool, "__name__", tool), "arguments": arguments}


def route(destination: str) -> dict[str, Any]:
    """A router's choice in a script."""
    return call(f"route_to_{destination}")


class ScriptedModel(BaseChatModel):
    """A chat model that plays a script, one item for each time it is asked.

    An item is text, a call, a list of calls for one turn, an `AIMessage`, an exception to raise, or a
    function from the messages to one of these. In place of a list, the whole script may be such a
    function; that keeps no place, so it also serves several runs, or a run resumed in another process.
    """

    script: Any
    requests: list[list[BaseMessage]] = Field(default_factory=list)
    """The messages of each request so far."""
    offered: list[list[str]] = Field(default_factory=list)
    """The names of the tools offered with each."""
    model_name: str = "scripted"

    def __init__(
        self, script: Sequence[Any] | Callable[[list[BaseMessage]], Any] = (), **fields: Any
    ) -> None:
        super().__init__(**{"script": script if callable(script) else list(script), **fields})

    @classmethod
    def from_run(cls, run: Any) -> "ScriptedModel":
        """A model that gives the replies of a recorded run, in the order they were given."""
        turns = [entry for entry in run.entries() if entry.kind == "turn" and entry.status == "done"]
        return cls([_replayed(turn.data) for turn in turns])

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def assert_finished(self) -> None:
        """Raise unless the whole script was played."""
        if not callable(self.script) and len(self.requests) < len(self.script):
            raise ScriptError(
                f"The script has {len(self.script)} replies, but only {len(self.requests)} were asked for."
            )

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **options)

    def _next(self, messages: list[BaseMessage], options: Mapping[str, Any]) -> AIMessage:
        place = len(self.requests)
        self.requests.append(list(messages))
        self.offered.append([tool["function"]["name"] for tool in options.get("tools", ())])
        if not callable(self.script) and place >= len(self.script):
            raise ScriptError(
                f"The scripted model was asked {place + 1} times, but has {len(self.script)} replies. "
                f"The last message was: {messages[-1].text[:200]!r}"
            )
        item = self.script if callable(self.script) else self.script[place]
        item = item(messages) if callable(item) else item
        if isinstance(item, BaseException):
            raise item
        if isinstance(item, AIMessage):
            return item.model_copy()
        return (
            AIMessage(item)
            if isinstance(item, str)
            else _message("", [item] if isinstance(item, Mapping) else item, len(messages))
        )

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._next(messages, options))])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        return self._generate(messages, **options)


def _message(text: str, calls: Sequence[Any], number: int) -> AIMessage:
    """Arguments given as text are sent as they are, so a script can hold broken JSON."""
    raw: list[Any] = [
        {"id": made.id or f"call_{number}_{position}", "type": "function"}
        | {
            "function": {
                "name": made.name,
                "arguments": made.arguments
                if isinstance(made.arguments, str)
                else raw_text(made.arguments or {}),
            }
        }
        for position, made in enumerate(read_calls(calls))
    ]
    reply = AIMessage(text, tool_calls=[])
    reply.additional_kwargs = {"tool_calls": raw} if raw else {}
    for made in raw:  # for graphs of the user's own, which read the parsed lists
        about: Any = {"id": made["id"], "name": made["function"]["name"]}
        try:
            arguments = to_json(parse_arguments(made["function"]["arguments"], Limits()))
            reply.tool_calls.append(tool_call(args=arguments, **about))
        except InvalidArguments as error:
            reply.invalid_tool_calls.append(
                invalid_tool_call(args=made["function"]["arguments"], error=str(error), **about)
            )
    return reply


def _replayed(turn: Mapping[str, Any]) -> AIMessage:
    content = turn["message"]["content"]
    text = content if isinstance(content, str) else AIMessage(content).text
    sent = turn["message"].get("tool_calls", [])
    calls = [
        {"name": name, "arguments": raw, "id": made["id"]}
        for (name, raw), made in zip(turn["calls"], sent, strict=True)
    ]
    reply = _message(text, calls, 0)
    reply.response_metadata = {"finish_reason": "length"} if turn.get("truncated") else {}
    return reply
