"""The dependency analyzer: in which order the calls of one turn may run, and why."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import networkx as nx

from ..common.display import Displayed
from .calls import Call, prepare, read_calls
from .conflicts import Access, Conflicts
from .limits import Limits
from .references import Reference
from .toolset import Toolset


class Edge(NamedTuple):
    before: int
    after: int
    reason: str


@dataclass(frozen=True, slots=True)
class Plan(Displayed):
    """The order of one turn's calls. Positions start at 0."""

    names: list[str]
    batches: list[list[int]]
    """The plan's levels, for people to read. A call starts as soon as its own predecessors have ended."""
    edges: list[Edge]
    order: list[int] = field(default_factory=list)
    """Running the calls one at a time in this order gives the same outcome."""
    refused: dict[int, str] = field(default_factory=dict)
    """Calls that cannot run, and why. Those in or behind a cycle are in no batch."""


class Dependencies:
    """Whose results each call needs, by `after` or by reference."""

    def __init__(self, calls: Sequence[Call], *, ordered: bool = True) -> None:
        self._calls = calls
        self._by_tool: dict[str, list[int]] = {}
        for position, call in enumerate(calls):
            self._by_tool.setdefault(call.name, []).append(position)
        self.refused: dict[int, str] = {}
        self.reasons: list[dict[int, str]] = [self._of(p, call, ordered) for p, call in enumerate(calls)]

    def _others(self, position: int, tool: str) -> list[int]:
        return [other for other in self._by_tool.get(tool, ()) if other != position]

    def _named(self, position: int, reference: Reference) -> list[int]:
        if reference.position is not None:
            return [reference.position] if 0 <= reference.position < len(self._calls) else []
        return self._others(position, reference.tool) if reference.tool else []

    def prerequisites(self, position: int) -> list[int]:
        """The calls it waits for by `after`: of each such tool those it refers to, or else all."""
        call = self._calls[position]
        named = {other for reference in call.references for other in self._named(position, reference)}
        found: list[int] = []
        for tool in call.tool.after if call.tool else ():
            found += [other for other in named if self._calls[other].name == tool] or self._others(
                position, tool
            )
        return sorted(found)

    def producers(self, position: int, reference: Reference) -> list[int]:
        if reference.bare:
            return self.prerequisites(position) or list(range(position))
        return self._named(position, reference)

    def _of(self, position: int, call: Call, ordered: bool) -> dict[int, str]:
        reasons: dict[int, str] = {}
        for reference in call.references:
            producers = self.producers(position, reference)
            if reference.position is not None and not ordered:
                self.refused[position] = (
                    f"{reference.text} cannot be trusted, because the order of this turn's calls was lost. "
                    "Refer to the tool by its name, or pass the value."
                )
                continue
            if reference.position is not None and not producers:
                self.refused[position] = (
                    f"{reference.text} refers to no call: this turn's calls are numbered 1 to "
                    f"{len(self._calls)}."
                )
            verb = "may use" if reference.bare and len(producers) > 1 else "uses"
            subject = f"{call.name} {verb} {reference.subject} from "
            for other in producers:
                reasons.setdefault(other, subject + self._calls[other].name)
        if call.tool and call.tool.after:
            for other in self.prerequisites(position):
                reasons.setdefault(other, f"{call.name} is declared to run after {self._calls[other].name}")
        return reasons

    def order(self) -> list[int]:
        """Emitted order, changed only as far as the dependencies demand. Cycles are refused and left out."""
        if all(not needs or max(needs) < position for position, needs in enumerate(self.reasons)):
            return list(range(len(self._calls)))
        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(range(len(self._calls)))
        graph.add_edges_from(
            (other, position) for position, needs in enumerate(self.reasons) for other in needs
        )
        try:
            return list(nx.lexicographical_topological_sort(graph))
        except nx.NetworkXUnfeasible:
            self._refuse_cycles(graph)
            return list(nx.lexicographical_topological_sort(graph))

    def _refuse_cycles(self, graph: "nx.DiGraph[int]") -> None:
        for members in list(nx.strongly_connected_components(graph)):
            first = min(members)
            if first not in graph or (len(members) == 1 and not graph.has_edge(first, first)):
                continue
            cycle = ", ".join(f"{member + 1} ({self._calls[member].name})" for member in sorted(members)[:10])
            stuck = members | nx.descendants(graph, first)
            for position in stuck:
                place = "part of" if position in members else "waiting behind"
                self.refused[position] = (
                    f"This call is {place} a cycle of dependencies (calls {cycle}), so it cannot run. "
                    "Send the calls again so that one can go first."
                )
            graph.remove_nodes_from(stuck)


def _touches(call: Call, access: Access) -> str:
    if access.key:
        return f"{call.name} {'writes' if access.writes else 'reads'} {access.key}"
    return f"{call.name} may {'write' if access.writes else 'read'} anything"


def _conflict_reason(calls: Sequence[Call], earlier: Access, later: Access) -> str:
    if earlier.writes and later.writes and earlier.key and earlier.key.casefold() == later.key.casefold():
        return f"both write {earlier.key}"
    first, second = _touches(calls[earlier.call], earlier), _touches(calls[later.call], later)
    return first if first == second else f"{first}, and {second}"


def plan_calls(calls: Sequence[Call], dependencies: Dependencies) -> Plan:
    order = dependencies.order()
    conflicts = Conflicts()
    any_write = any(call.writes for call in calls)
    edges: list[Edge] = []
    batches: list[list[int]] = []
    levels = [0] * len(calls)
    for position in order:
        reasons = dict(dependencies.reasons[position])
        for earlier, later in conflicts.add(position, calls[position].footprint) if any_write else ():
            if earlier.call not in reasons:
                reasons[earlier.call] = _conflict_reason(calls, earlier, later)
        if reasons:
            edges += [Edge(before, position, reason) for before, reason in sorted(reasons.items())]
            levels[position] = max(levels[before] for before in reasons) + 1
        if levels[position] == len(batches):
            batches.append([])
        batches[levels[position]].append(position)
    refused = dependencies.refused | {p: call.refusal for p, call in enumerate(calls) if call.refusal}
    return Plan([call.name for call in calls], [sorted(batch) for batch in batches], edges, order, refused)


def analyze(calls: Iterable[Any], tools: Iterable[Any]) -> Plan:
    """Plan one turn's calls without running any.

    `calls` are `{"name", "arguments"}` dicts, or OpenAI or LangChain tool calls.
    """
    toolset = tools if isinstance(tools, Toolset) else Toolset(tools)
    limits = Limits()
    prepared = [prepare(call, toolset, limits) for call in read_calls(calls)]
    return plan_calls(prepared, Dependencies(prepared))
