"""A workflow as its user declared it, and the shape of its graph."""

import inspect
from collections.abc import Collection, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any

import networkx as nx
from langgraph.constants import END, START
from langgraph.graph import StateGraph
from langgraph.types import Send

from ..common.errors import DeclarationError, RunFailure, did_you_mean, listing
from ..nodes.models.protocols import Protocol
from ..nodes.node import Instructions, ModelChoice, Node
from ..nodes.router import Router
from ..tools.limits import Limits

only_declaring = ContextVar("only_declaring", default=False)
"""Set while a file is imported for its workflows, when no run may start."""


def end_spelt_as(name: object) -> str | None:
    """START or END, where its name was written as text."""
    return {"START": START, "END": END}.get(str(name).upper())


@dataclass(frozen=True, slots=True)
class Branch:
    source: str
    path: Any
    path_map: dict[Hashable, str] | list[str] | None

    def checked(self, nodes: Collection[str]) -> "Branch":
        """A copy that fails the run on an unknown choice, where LangGraph would end it as done."""
        path, choices = self.path, list(self.path_map or [*nodes, END])
        if not (inspect.isfunction(path) or inspect.ismethod(path)):
            return self

        def check(chosen: Any) -> Any:
            for name in chosen if isinstance(chosen, list | tuple) else [chosen]:
                if not isinstance(name, Send) and name not in choices:
                    shown = ["END" if choice == END else repr(choice) for choice in choices]
                    hint = did_you_mean(name, map(str, choices))
                    if end_spelt_as(name) == END and END in choices:
                        hint = " Import END from toolweave, and return it without quotes."
                    raise RunFailure(
                        f"The conditional edge from {self.source!r} chose {name!r}, "
                        f"which is not one of its destinations ({listing(shown)}).{hint}"
                    )
            return chosen

        # `wraps` keeps the signature and annotations, from which LangGraph learns what to pass.
        @wraps(path)
        def choose(*args: Any, **kwargs: Any) -> Any:
            return check(path(*args, **kwargs))

        @wraps(path)
        async def achoose(*args: Any, **kwargs: Any) -> Any:
            return check(await path(*args, **kwargs))

        return replace(self, path=achoose if inspect.iscoroutinefunction(path) else choose)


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

    def __post_init__(self) -> None:
        model, text = self.model.given, self.instructions
        rules = [
            ("name", self.name, isinstance(self.name, str), "text, as in Workflow('shop', tools=[...])"),
            ("model", model, not isinstance(model, type), "'provider:name' or an instance of a chat model"),
            ("state", self.state, callable(self.state), "a class: a TypedDict, dataclass or pydantic model"),
            ("limits", self.limits, isinstance(self.limits, Limits), "a Limits, as in Limits(steps=100)"),
            ("instructions", text, isinstance(text, str | None) or callable(text), "text or a function"),
            (
                "max_rounds",
                self.max_rounds,
                isinstance(self.max_rounds, int) and self.max_rounds > 0,
                "a whole number above 0",
            ),
        ]
        if problems := [
            f"A workflow's {option} must be {wanted}, not {given!r:.60}."
            for option, given, fits, wanted in rules
            if not fits
        ]:
            raise DeclarationError(problems)

    def with_checked_branches(self) -> "Declaration":
        return replace(self, branches=[branch.checked(self.nodes) for branch in self.branches])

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
