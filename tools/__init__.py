"""What a tool is, how calls are ordered, and where tools come from."""

from typing import TYPE_CHECKING

from ..common.extras import lazy_names

if TYPE_CHECKING:
    from .context import ToolContext
    from .embeddings import LocalEmbeddings
    from .index import ToolIndex
    from .limits import Limits
    from .plan import Edge, Plan, analyze
    from .tool import Tool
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
    "analyze",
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
            "analyze": ".plan",
        },
    )
