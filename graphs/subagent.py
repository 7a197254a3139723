"""A workflow as a tool of another. It runs inside its caller's run, with its user, journal and lease."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables.config import ensure_config
from langgraph.errors import GraphDrained

from ..nodes.session import Paused, Stopped
from ..nodes.skills import Host
from ..tools.context import ToolContext
from ..tools.options import ToolOptions
from ..tools.parameters import Arguments, SchemaParameters
from ..tools.tool import Tool
from .check import tools_of
from .compiler import Compiled, declared_types
from .declaration import Declaration
from .driver import drive
from .inputs import as_update

_REQUEST = {"type": "string", "description": "The task, with all that is needed to do it."}


class _Agent:
    """Stands where a tool has its function. The workflow is compiled late, so it may call itself."""

    def __init__(self, declared: Declaration, compiled: Callable[[], Compiled]) -> None:
        self.declared, self._compiled = declared, compiled
        self._listing = False

    @property
    def declared_types(self) -> list[Any]:
        if self._listing:
            return []
        self._listing = True
        try:
            return [self.declared.state, *declared_types(self.declared, None)]
        finally:
            self._listing = False

    async def __call__(self, arguments: Arguments, ctx: ToolContext) -> Any:
        assert isinstance(ctx.host, Host)
        compiled, scope = self._compiled(), ctx.host.nested_scope()
        update = as_update(arguments.values["request"], compiled.shape)
        try:
            return await drive(
                compiled,
                scope,
                update,
                {"callbacks": ensure_config().get("callbacks")},
                empty=ctx.attempt == 1,
            )
        except (Stopped, GraphDrained):
            raise Paused from None


class _SubAgent(Tool):
    delegates = True


def as_tool(declared: Declaration, compiled: Callable[[], Compiled], options: ToolOptions) -> Tool:
    agent = _Agent(declared, compiled)
    only_own_nodes = bool(declared.nodes) and len(declared.own_nodes) == len(declared.nodes)
    # Its own calls have timeouts, and its model takes as long as it takes.
    defaults: ToolOptions = {"name": declared.name, "description": declared.summary, "timeout": None}
    if (
        only_own_nodes
        and all(tool.readonly for tool in tools_of(declared))
        and not options.keys() & {"reads", "writes"}
    ):
        defaults["readonly"] = True
    parameters = SchemaParameters(
        {"properties": {"request": _REQUEST}, "required": ["request"], "additionalProperties": False}
    )
    return _SubAgent(agent, parameters, defaults | options, function=agent, is_async=True)
