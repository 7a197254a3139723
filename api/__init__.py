"""Toolweave runs a model's tool calls in the right order, and never repeats a side effect."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from toolweave.common.display import Displayed
from toolweave.common.errors import (
    AlreadyDecided,
    CallFailed,
    OutcomeUnknown,
    RunBusy,
    ToolError,
    ToolweaveError,
)
from toolweave.common.extras import lazy_names

if TYPE_CHECKING:
    from toolweave.common.users import User
    from toolweave.graphs.workflow import Workflow
    from toolweave.nodes.gate import Gate
    from toolweave.nodes.group import ToolGroup
    from toolweave.nodes.router import Router
    from toolweave.nodes.tool_call import ToolCall
    from toolweave.state.requests import Request
    from toolweave.state.run import Run
    from toolweave.state.store import Store
    from toolweave.tools.context import ToolContext
    from toolweave.tools.limits import Limits
    from toolweave.tools.plan import Plan, analyze
    from toolweave.tools.tool import Tool, tool

START = "__start__"
END = "__end__"

__all__ = [
    "END",
    "START",
    "AlreadyDecided",
    "CallFailed",
    "Gate",
    "Limits",
    "OutcomeUnknown",
    "Plan",
    "Request",
    "Router",
    "Run",
    "RunBusy",
    "Store",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolGroup",
    "ToolweaveError",
    "User",
    "Workflow",
    "analyze",
    "tool",
]


def _view(name: str) -> Callable[[Any], Any]:
    """The views are imported when something is first drawn."""
    return lambda subject: getattr(import_module("toolweave.views"), name)(subject)


Displayed.render, Displayed.render_page, Displayed.render_chart = map(_view, ("html", "page", "chart"))

if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        __name__,
        {
            "Gate": ".nodes.gate",
            "Limits": ".tools.limits",
            "Plan": ".tools.plan",
            "Request": ".state.requests",
            "Router": ".nodes.router",
            "Run": ".state.run",
            "Store": ".state.store",
            "Tool": ".tools.tool",
            "ToolCall": ".nodes.tool_call",
            "ToolContext": ".tools.context",
            "ToolGroup": ".nodes.group",
            "User": ".common.users",
            "Workflow": ".graphs.workflow",
            "analyze": ".tools.plan",
            "tool": ".tools.tool",
        },
    )
