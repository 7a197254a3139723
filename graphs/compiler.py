"""From a declaration to a LangGraph graph."""

from dataclasses import dataclass
from typing import Annotated, Any, TypedDict, get_type_hints

from langgraph.graph import StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph

from ..common.errors import DeclarationError
from ..nodes.group import ToolGroup
from ..nodes.node import Node, Placement, merge_ledger
from ..nodes.router import Router
from ..nodes.state_shape import StateShape
from ..state.objects import Types
from ..state.run import LEDGER
from ..state.saver import SqlSaver
from .check import problems_of, tools_of
from .declaration import Declaration
from .joins import add_join

_MESSAGES: dict[str, Any] = {"messages": Annotated[list[Any], add_messages]}
Graph = CompiledStateGraph[Any, Any, Any, Any]


@dataclass(frozen=True, slots=True)
class Compiled:
    declared: Declaration
    graph: Graph
    shape: StateShape
    types: Types
    has_functions: bool
    """Some nodes are the user's own, so they may have effects, and their visits are traced from outside."""

    def build_models(self) -> None:
        """A missing key is the caller's mistake, so it is raised before a run is touched."""
        for node in self.declared.own_nodes.values():
            if node.needs_model:
                _ = (node.model or self.declared.model).adapters


def _schema(name: str, fields: dict[str, Any]) -> Any:
    return TypedDict(name, fields, total=False)  # type: ignore[operator]


def _with_messages(state: Any, keys: list[str]) -> Any:
    if "messages" in keys or not (isinstance(state, type) and issubclass(state, dict)):
        return state
    return _schema(state.__name__, get_type_hints(state, include_extras=True) | _MESSAGES)


def compile_workflow(declared: Declaration, db: Any) -> Compiled:
    """Raises `DeclarationError` with every problem that the workflow has."""
    keys = list(StateGraph(declared.state).channels)
    # A key declared as Any keeps the channel that the user's schema gave it.
    visible = _MESSAGES | dict.fromkeys(keys, Any)
    full = _schema("Input", visible | {LEDGER: Annotated[dict[str, Any], merge_ledger]})
    builder = StateGraph(
        _with_messages(declared.state, keys), input_schema=full, output_schema=_schema("Output", visible)
    )
    shape = StateShape(declared.state, dict(builder.channels), keys)
    if problems := problems_of(declared, shape):
        raise DeclarationError(problems, subject=f"Workflow {declared.name!r}")

    exits = {
        name: _add_own(builder, declared, shape, full, name, node)
        for name, node in declared.own_nodes.items()
    }
    for name, node in declared.nodes.items():
        if name not in exits:
            builder.add_node(name, node, **declared.node_options[name])
    for sources, target in declared.edges:
        starts = [exits.get(source, source) for source in sources]
        if len(starts) > 1 and starts != list(sources):
            add_join(builder, full, dict(zip(sources, starts, strict=True)), target)
        elif all(starts):
            builder.add_edge(starts if len(starts) > 1 else starts[0], target)
    for branch in declared.branches:
        builder.add_conditional_edges(exits.get(branch.source, branch.source), branch.path, branch.path_map)

    for specs in (builder.branches[name] for name in exits if name in builder.branches):
        # A branch is handed what its source was, and our nodes take the state as a plain dict.
        specs |= {
            key: spec._replace(input_schema=spec.input_schema or builder.state_schema)
            for key, spec in specs.items()
        }

    saver = SqlSaver(db, types=declared_types(declared, builder))
    graph = builder.compile(checkpointer=saver, name=declared.name)
    return Compiled(declared, graph, shape, saver.types, len(exits) < len(declared.nodes))


def _add_own(
    builder: Any, declared: Declaration, shape: StateShape, schema: Any, name: str, node: Node
) -> str:
    """Returns the node that its edges start from; empty if it follows them by itself.

    A static edge is taken even when a node turns aside, so a node that can has none.
    """
    router = declared.router_above(name)
    detours, exit_node, onward = node.detours(router), name, []
    if detours:
        leaving = [(sources, target) for sources, target in declared.edges if name in sources]
        if any(len(sources) > 1 for sources, _ in leaving) or any(
            b.source == name for b in declared.branches
        ):
            exit_node = f"{name}.passed"
            builder.add_node(exit_node, _pass_through)
        else:
            exit_node = ""
        onward = [exit_node] if exit_node else [target for _, target in leaving]
    place = Placement(
        name=name,
        shape=shape,
        model=declared.model,
        protocol=declared.protocol,
        instructions=declared.instructions,
        max_rounds=declared.max_rounds,
        limits=declared.limits,
        chaining_hint=declared.chaining_hint,
        descriptions={to: declared.description(to) for to in detours} if isinstance(node, Router) else {},
        onward=onward,
        router=router,
    )
    destinations = tuple(dict.fromkeys([*onward, *detours])) or None
    builder.add_node(
        name,
        node.as_step(place),
        input_schema=schema,
        destinations=destinations,
        **declared.node_options[name],
    )
    return exit_node


async def _pass_through(_: Any) -> None:
    return None


def declared_types(declared: Declaration, builder: Any) -> list[Any]:
    """The schemas of the graph and its subgraphs, and the types of its groups' answers."""
    builders = [builder] if builder else []
    found = [node.output for node in declared.nodes.values() if isinstance(node, ToolGroup)]
    for each in builders:
        found += each.schemas
        builders += [
            spec.runnable.builder for spec in each.nodes.values() if hasattr(spec.runnable, "builder")
        ]
    for tool in tools_of(declared):
        found += getattr(tool.function, "declared_types", ())
    return found
