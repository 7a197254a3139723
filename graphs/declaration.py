"""A workflow as its user declared it, and the shape of its graph."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import networkx as nx
from langgraph.constants import END, START
from langgraph.graph import StateGraph

from ..nodes.models.protocols import Protocol
from ..nodes.node import Instructions, ModelChoice, Node
from ..nodes.router import Router
from ..tools.limits import Limits


@dataclass(frozen=True, slots=True)
class Branch:
    source: str
    path: Any
    path_map: dict[Hashable, str] | list[str] | None


@dataclass(kw_only=True)
class Declaration:
    name: str
    summary: str
    state: Any
    model: ModelChoice
    protocol: Protocol
    instructions: Instructions
    max_rounds: int
    limits: Limits
    chaining_hint: bool
    exempt: Sequence[str]
    nodes: dict[str, Any] = field(default_factory=dict)
    node_options: dict[str, dict[str, Any]] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    edges: list[tuple[tuple[str, ...], str]] = field(default_factory=list)
    """Several sources make a join that waits for all of them."""
    branches: list[Branch] = field(default_factory=list)

    def copy(self, model: ModelChoice) -> "Declaration":
        parts: dict[str, Any] = {k: v.copy() for k, v in vars(self).items() if isinstance(v, dict | list)}
        return replace(self, model=model, **parts)

    @property
    def own_nodes(self) -> dict[str, Node]:
        return {name: node for name, node in self.nodes.items() if isinstance(node, Node)}

    def router_above(self, name: str) -> str | None:
        """The outermost of the model's routers that lead to a node."""
        routers = {
            key: node for key, node in self.nodes.items() if isinstance(node, Router) and node.needs_model
        }
        path = [name]
        for inner in path:
            path += [
                key for key, router in routers.items() if inner in router.destinations and key not in path
            ][:1]
        return path[-1] if len(path) > 1 else None

    def description(self, name: str, above: Sequence[str] = ()) -> str:
        node = self.nodes.get(name)
        stated = self.descriptions.get(name) or (node.description if isinstance(node, Node) else "")
        if stated or name in above:
            return stated
        if isinstance(node, Router):
            return " ".join(self.description(inner, [*above, name]) for inner in node.destinations)
        if isinstance(node, Node):
            return f"Has the tools {', '.join(list(node.tools.by_name)[:20])}." if node.tools else ""
        return (
            "Nothing is left to do."
            if name == END
            else (node.__doc__ or "" if callable(node) else "").strip()
        )

    def outline(self) -> "nx.DiGraph[str]":
        """Every way from one node to another. An edge's `kind` is `always`, `choice`, `reject` or `back`.

        A node has `anywhere` set if a branch without a path map may lead from it to any other.
        """
        # LangGraph reads destinations from the annotations of nodes and branches, so it is asked for them.
        probe = StateGraph(self.state)
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from([START, *self.nodes, END])
        for name, node in self.nodes.items():
            if isinstance(node, Node):
                kind = {"router": "choice", "group": "back"}.get(node.kind, "reject")
                graph.add_edges_from(((name, to) for to in node.detours(self.router_above(name))), kind=kind)
            else:
                probe.add_node(name, node, **self.node_options[name])
                graph.add_edges_from(((name, to) for to in probe.nodes[name].ends or ()), kind="choice")
        for number, branch in enumerate(self.branches):
            probe.add_conditional_edges(str(number), branch.path, branch.path_map)
            (ends,) = (spec.ends for spec in probe.branches[str(number)].values())
            graph.add_node(branch.source, **({"anywhere": True} if ends is None else {}))
            graph.add_edges_from(((branch.source, to) for to in (ends or {}).values()), kind="choice")
        graph.add_edges_from(
            ((source, to) for sources, to in self.edges for source in sources), kind="always"
        )
        return graph
