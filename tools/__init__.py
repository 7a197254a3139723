"""What a tool is, how calls are ordered, and where tools come from."""

from typing import TYPE_CHECKING

from ..common.extras import lazy_names

if TYPE_CHECKING:
    from .context import ToolContext
    from .limits import Limits
    from .plan import Edge, Plan, analyze
    from .tool import Tool

__all__ = ["Edge", "Limits", "Plan", "Tool", "ToolContext", "analyze"]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        __name__,
        {
            "Edge": ".plan",
            "Limits": ".limits",
            "Plan": ".plan",
            "Tool": ".tool",
            "ToolContext": ".context",
            "analyze": ".plan",
        },
    )
