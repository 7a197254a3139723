"""A workflow's graph, as SVG or Mermaid, with the path that a run took."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import networkx as nx

from toolweave import END, START
from toolweave.views import wording
from toolweave.views.diagram import Arrow, Box, Diagram
from toolweave.views.rendering import macros

if TYPE_CHECKING:
    from toolweave import Run, Workflow

_MERMAID_SHAPES = {"router": "{{%s}}", "gate": "[/%s/]", "call": "[[%s]]", "end": "([%s])"}


@dataclass(frozen=True, slots=True)
class _Outline:
    graph: "nx.DiGraph[str]"
    kinds: dict[str, str]
    visits: dict[str, str]
    """The last status of each node that the run visited."""
    taken: set[tuple[str, str]]

    @classmethod
    def of(cls, flow: "Workflow", run: "Run | None") -> "_Outline":
        graph, own = flow.declared.outline(), flow.declared.own_nodes
        for name in [name for name in graph if graph.nodes[name].get("anywhere")]:
            others = [to for to in graph if to not in (START, name) and not graph.has_edge(name, to)]
            graph.add_edges_from(((name, to) for to in others), kind="choice")
        kinds = {name: own[name].kind if name in own else "function" for name in graph}
        steps: list[dict[str, str]] = []
        if run:
            steps = [{START: "done"}, *({node.name: node.status for node in step} for step in run.trace.path)]
            steps += [{END: "done"}] if run.status == "done" else []
        taken = {(source, to) for before, after in pairwise(steps) for source in before for to in after}
        visits = {name: status for step in steps for name, status in step.items()}
        return cls(graph, kinds | dict.fromkeys((START, END), "end"), visits, taken)

    @property
    def edges(self) -> list[tuple[str, str, str]]:
        return [(source, to, self.graph[source][to]["kind"]) for source, to in self.graph.edges]

    def columns(self) -> dict[str, int]:
        """Each node stands right of all that lead to it, the edges that close a cycle aside."""
        order = [
            name for name in reversed(list(nx.dfs_postorder_nodes(self.graph))) if name not in (START, END)
        ]
        columns = {START: 0}
        for name in order:
            before = (columns[source] for source in self.graph.predecessors(name) if source in columns)
            columns[name] = max(before, default=0) + 1
        return columns | {END: max(columns.values()) + 1}


def workflow_diagram(flow: "Workflow", run: "Run | None" = None) -> Diagram:
    outline, own = _Outline.of(flow, run), flow.declared.own_nodes
    columns = outline.columns()
    boxes: dict[Hashable, Box] = {}
    for name, kind in outline.kinds.items():
        note = f"group of {wording.count(len(own[name].tools), 'tool')}" if kind == "group" else kind
        style = (
            kind
            if run is None
            else wording.tone(outline.visits[name])
            if name in outline.visits
            else "unvisited"
        )
        title, hint = wording.line(wording.node_name(name), 32), flow.declared.descriptions.get(name, "")
        boxes[name] = Box(columns[name], title, "" if kind == "end" else note, style, hint)
    arrows = [
        Arrow(source, to, kind + " taken" * ((source, to) in outline.taken), kind)
        for source, to, kind in outline.edges
    ]
    return Diagram(boxes, arrows)


def graph_svg(flow: "Workflow", run: "Run | None" = None) -> str:
    """The graph as an SVG document. With `run`, its path is marked."""
    return str(macros("diagram.html").standalone(workflow_diagram(flow, run), flow.name))


def graph_mermaid(flow: "Workflow", run: "Run | None" = None) -> str:
    """The graph as a Mermaid flowchart. With `run`, its path has thick arrows."""
    outline = _Outline.of(flow, run)
    ids = {name: f"n{number}" for number, name in enumerate(outline.graph)}
    lines = [
        ids[name] + _MERMAID_SHAPES.get(kind, "[%s]") % _quoted(wording.node_name(name))
        for name, kind in outline.kinds.items()
    ]
    for source, to, kind in outline.edges:
        arrow = "==>" if (source, to) in outline.taken else "-->" if kind == "always" else "-.->"
        label = {"reject": "|rejected|", "back": "|hands back|"}.get(kind, "")
        lines.append(f"{ids[source]} {arrow}{label} {ids[to]}")
    return "\n    ".join(["flowchart LR", *lines]) + "\n"


def _quoted(text: str) -> str:
    """Mermaid reads markup even inside quotes, so all but letters, digits and spaces become entities."""
    return '"' + re.sub(r"[^\w .-]", lambda found: f"#{ord(found[0])};", wording.line(text, 200)) + '"'
