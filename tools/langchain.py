"""LangChain tools as tools."""

import typing
from collections.abc import Callable
from typing import Any

from langchain_core.runnables.config import ensure_config
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool
from langchain_core.tools import Tool as SingleInputTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.runtime import get_runtime
from pydantic import BaseModel

from .context import ToolContext
from .options import ToolOptions
from .parameters import Arguments, ModelParameters, Parameters, SchemaParameters
from .tool import Tool

_Supplier = Callable[[ToolContext], Any]


def _tool_runtime(ctx: ToolContext) -> ToolRuntime[Any, Any]:
    runtime = get_runtime()
    return ToolRuntime(
        state=ctx.state,
        context=runtime.context,
        config=ensure_config(),
        stream_writer=runtime.stream_writer,
        tool_call_id=ctx.call_id,
        store=runtime.store,
    )


def _state_field(name: str | None) -> _Supplier:
    def supply(ctx: ToolContext) -> Any:
        state = ctx.state
        return state if name is None else state[name] if isinstance(state, dict) else getattr(state, name)

    return supply


def _supplier(annotation: Any, marks: list[Any]) -> _Supplier | None:
    """What ToolNode would inject for this parameter."""
    if (typing.get_origin(annotation) or annotation) is ToolRuntime:
        return _tool_runtime
    for mark in marks:
        kind = mark if isinstance(mark, type) else type(mark)
        if issubclass(kind, InjectedState):
            return _state_field(getattr(mark, "field", None))
        if issubclass(kind, InjectedStore):
            return lambda ctx: get_runtime().store
        if issubclass(kind, InjectedToolCallId):
            return lambda ctx: ctx.call_id
    return None


def _parameters(source: BaseTool) -> Parameters:
    shown, full = source.tool_call_schema, source.args_schema
    if isinstance(source, SingleInputTool) or not (isinstance(shown, type) and issubclass(shown, BaseModel)):
        return SchemaParameters(convert_to_openai_tool(source)["function"]["parameters"])
    # The declared model keeps its rules across fields, which the subset for the model has lost.
    if (
        isinstance(full, type)
        and issubclass(full, BaseModel)
        and len(full.model_fields) == len(shown.model_fields)
    ):
        return ModelParameters(full)
    return ModelParameters(shown)


def from_langchain(source: BaseTool, options: ToolOptions) -> Tool:
    fields = getattr(source.get_input_schema(), "model_fields", {})
    suppliers = {name: s for name, f in fields.items() if (s := _supplier(f.annotation, f.metadata))}
    wraps_function = isinstance(source, StructuredTool | SingleInputTool)
    is_async = (
        getattr(source, "coroutine", None) is not None if wraps_function else "_arun" in vars(type(source))
    )
    # A handled error would come back as text and count as success.
    strict = source.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})

    def handler(arguments: Arguments, ctx: ToolContext) -> Any:
        given = {**arguments.given, **{name: supply(ctx) for name, supply in suppliers.items()}}
        call = {"type": "tool_call", "name": source.name, "args": given, "id": ctx.call_id}
        # Only a whole call carries an id and gets an artifact back, but it turns the result into text.
        whole = suppliers or source.response_format != "content"
        return (strict.ainvoke if is_async else strict.invoke)(call if whole else given)

    return Tool(
        handler,
        _parameters(source),
        {"name": source.name, "description": source.description, **options},
        function=source.invoke,
        is_async=is_async,
    )
