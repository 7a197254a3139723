"""What a tool is, how calls are ordered, and where tools come from."""

from typing import TYPE_CHECKING

from ..common.extras import lazy_names

if TYPE_CHECKING:
    from .context import ToolContext
    from .embeddings import LocalEmbeddings
    from .index import ToolIndex
    from .limits import Limits
    from .plan import Edge, Plan, analyze
    from .sources.mcp import mcp_tools
    from .sources.openapi import openapi_tools
    from .standard.files import file_tools
    from .standard.memory import memory_tools
    from .standard.sandbox import python_tool
    from .standard.sql import sql_tools
    from .standard.web import web_tools
    from .tool import Tool
    from .toolkit import Toolkit
    from .vectors import CachedEmbeddings

__all__ = [
    "CachedEmbeddings",
    "Edge",
    "Limits",
    "LocalEmbeddings",
    "Plan",
    "Tool",
    "ToolContext",
    "ToolIndex",
    "Toolkit",
    "analyze",
    "file_tools",
    "mcp_tools",
    "memory_tools",
    "openapi_tools",
    "python_tool",
    "sql_tools",
    "web_tools",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        __name__,
        {
            "CachedEmbeddings": ".vectors",
            "Edge": ".plan",
            "Limits": ".limits",
            "LocalEmbeddings": ".embeddings",
            "Plan": ".plan",
            "Tool": ".tool",
            "ToolContext": ".context",
            "ToolIndex": ".index",
            "Toolkit": ".toolkit",
            "analyze": ".plan",
            "file_tools": ".standard.files",
            "mcp_tools": ".sources.mcp",
            "memory_tools": ".standard.memory",
            "openapi_tools": ".sources.openapi",
            "python_tool": ".standard.sandbox",
            "sql_tools": ".standard.sql",
            "web_tools": ".standard.web",
        },
    )
