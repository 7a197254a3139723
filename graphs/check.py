"""Finds all that is wrong with a workflow before it runs."""

from collections.abc import Iterator
from typing import Any

import networkx as nx
from langgraph.constants import END, START

from ..common.errors import did_you_mean, listing
from ..nodes.group import ToolGroup
from ..nodes.router import Router
from ..nodes.state_shape import StateShape
from ..nodes.tool_call import ToolCall
from ..tools.tool import Tool
from .declaration import Declaration, end_spelt_as


def problems_of(declared: Declaration, shape: StateShape) -> list[str]:
    if not declared.nodes:
        return ["It has no nodes. Pass tools=[...], or call add_node."]
    return [*_graph_problems(declared), *_node_problems(declared, shape), *_tool_problems(declared)]


def _label(name: str) -> str:
    return {START: "START", END: "END"}.get(name, repr(name))


def _node_given_as(value: Any, declared: Declaration) -> str | None:
    """The name of the node whose object, function or tool stands where its name belongs."""
    for name, node in declared.nodes.items():
        if value == node or (isinstance(node, ToolCall) and any(value is tool for tool in node.tools)):
            return name
    return None


def _graph_problems(declared: Declaration) -> Iterator[str]:
    graph, names = declared.outline(), list(declared.nodes)
    for unknown in [name for name in graph if name not in (START, END, *names)]:
        source = next(iter(graph.predecessors(unknown)), None)
        where = f"{_label(source)} leads to" if source else "An edge starts at"
        if meant := end_spelt_as(unknown):
            yield f"{where} the text {unknown!r}. Import {_label(meant)} from toolweave, and drop the quotes."
        elif meant := _node_given_as(unknown, declared):
            yield f"{where} a node's object. Write its name, {meant!r}."
        else:
            hint = did_you_mean(unknown, names) or f" The nodes: {listing(names)}."
            yield f"{where} {unknown!r}, which is not a node.{hint}"
        if meant:  # so that what follows from this mistake is not reported too
            graph = nx.relabel_nodes(graph, {unknown: meant})
    if graph.in_degree(START) or graph.out_degree(END):
        yield "An edge leads into START or out of END. Turn it round."
    for name in [name for name in graph if graph.nodes[name].get("anywhere")]:
        graph.add_edges_from(((name, to) for to in (*names, END)), kind="choice")
    if not graph.out_degree(START):
        yield f"Nothing follows START. Add flow.add_edge(START, {names[0]!r})."
    else:
        reached = nx.descendants(graph, START)
        for name in (name for name in names if name not in reached):
            yield f"Node {name!r} cannot be reached from START. Add an edge to it, or remove it."
    dead_ends = [
        n for n in names if not any(edge["kind"] in ("always", "choice") for edge in graph[n].values())
    ]
    for name in dead_ends:
        yield f"Node {name!r} is a dead end. Add flow.add_edge({name!r}, END), or an edge to the next node."
    exits = [END, *dead_ends, *(name for name in graph if name not in (START, *names))]
    leaving = {name for end in exits for name in (end, *nx.ancestors(graph, end))}
    if trapped := [name for name in names if name not in leaving]:
        yield f"No path leads from {listing(map(repr, trapped))} to END. Give the cycle a way out."


def _node_problems(declared: Declaration, shape: StateShape) -> Iterator[str]:
    for name, node in declared.own_nodes.items():
        if node.needs_model and node.model is None and declared.model.given is None:
            yield f"Node {name!r} needs a model. Pass model=... to Workflow, or to the node."
        for key in (key for key in node.state_keys if key not in shape.keys):
            hint = did_you_mean(key, shape.keys) or f" Its keys: {listing(shape.keys)}."
            yield f"Node {name!r} uses {key!r}, which is not in the state.{hint}"
        if isinstance(node, Router) and any(name in sources for sources, _ in declared.edges):
            yield f"Router {name!r} has an edge, which would be taken whatever it chose. Remove the edge."
        if isinstance(node, ToolGroup) and node.options.hand_back and not declared.router_above(name):
            yield f"Group {name!r} has hand_back=True, but no Router with a model leads to it."
    if any(isinstance(node, ToolGroup) for node in declared.nodes.values()) and not shape.has_reducer(
        "messages"
    ):
        yield "The state's 'messages' has no reducer. Declare it as Annotated[list, add_messages]."


def tools_of(declared: Declaration) -> list[Tool]:
    found = [tool for node in declared.own_nodes.values() for tool in node.tools]
    return list(dict.fromkeys([*found, *(base for tool in found for base in tool.uses)]))


def _tool_problems(declared: Declaration) -> Iterator[str]:
    tools = tools_of(declared)
    by_name: dict[str, Tool] = {}
    clashes = {name for node in declared.own_nodes.values() for name in node.tools.duplicates}
    clashes |= {tool.name for tool in tools if by_name.setdefault(tool.name, tool).function != tool.function}
    for name in sorted(clashes):
        yield f"Two different tools are named {name!r}. Rename one with name=..."
    for tool in tools:
        for other in (other for other in tool.after if other not in by_name):
            hint = did_you_mean(other, by_name) or " Add that tool, or remove it from after=."
            yield f"Tool {tool.name!r} runs after {other!r}, which is not a tool of this workflow.{hint}"
