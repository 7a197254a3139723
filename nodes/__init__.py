"""The nodes of a workflow, and the pipeline that every call goes through."""

from typing import TYPE_CHECKING

from ..common.extras import lazy_names

if TYPE_CHECKING:
    from .gate import Gate
    from .group import ToolGroup
    from .models.providers import chat_model
    from .rounds import CHAINING_HINT
    from .router import Router
    from .tool_call import ToolCall
    from .tool_step import ToolStep

__all__ = ["CHAINING_HINT", "Gate", "Router", "ToolCall", "ToolGroup", "ToolStep", "chat_model"]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        __name__,
        {
            "CHAINING_HINT": ".rounds",
            "Gate": ".gate",
            "Router": ".router",
            "ToolCall": ".tool_call",
            "ToolGroup": ".group",
            "ToolStep": ".tool_step",
            "chat_model": ".models.providers",
        },
    )
