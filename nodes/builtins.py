"""The tools that a group adds to the user's when they are needed."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model

from ..common.errors import ToolError
from ..tools.context import ToolContext
from ..tools.parameters import ModelParameters
from ..tools.tool import Tool, as_tool
from .answers import page
from .site import Site
from .skills import Host


async def read_result(result: str, offset: Annotated[int, Field(ge=0)], ctx: ToolContext) -> str:
    """Read on in a result that was cut short.

    Args:
        result: The name given where the result was cut.
        offset: The character to go on from.
    """
    assert isinstance(ctx.host, Host)
    site = ctx.host.site
    entry = await site.scope.session.journal.find(result) if result.isprintable() else None
    if entry is None or "told" not in entry.data or entry.scope != site.scope.key:
        raise ToolError(f"No result is named {result!r}. Use the name given where the result was cut.")
    return page(entry.data["text"], result, offset, site.limits.result_size, site.pager)


async def hand_back(remaining: str) -> str:
    """Hand the conversation back to be routed again, once what is left needs tools that you do not have.

    Args:
        remaining: What is still to be done.
    """
    return f"Handed back. Still to be done: {remaining}"


def search_tools(search: Callable[[Site, str], Awaitable[list[Tool]]]) -> Tool:
    async def search_tools(query: str, ctx: ToolContext) -> list[dict[str, str]]:
        """Find more tools, when none of those offered fits. The tools found can be called in the next turn.

        Args:
            query: What the tool should do, in a few words.
        """
        assert isinstance(ctx.host, Host)
        found = await search(ctx.host.site, query)
        return [{"name": tool.name, "description": tool.description[:200]} for tool in found]

    return as_tool(search_tools)


class FinalAnswer:
    """A typed answer arrives as a call, so that the model is told what is wrong with it as with any other."""

    def __init__(self, kind: Any) -> None:
        self._wrapped = not (isinstance(kind, type) and issubclass(kind, BaseModel))
        self._parameters = ModelParameters(
            create_model("Answer", value=(kind, ...)) if self._wrapped else kind
        )

        async def accept(*_: object) -> str:
            return "Accepted."

        description = "Give the final answer. Call it last, and alone."
        self.tool = Tool(
            accept,
            self._parameters,
            {"name": "final_answer", "description": description},
            function=accept,
            is_async=True,
        )

    def value(self, arguments: dict[str, Any]) -> Any:
        instance: Any = self._parameters.instance(self._parameters.shape.conform(arguments))
        return instance.value if self._wrapped else instance
