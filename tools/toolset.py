"""The tools that one model is offered, and the names under which it knows them."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import networkx as nx

from ..common.errors import DeclarationError
from ..common.jsontext import digest
from .tool import Tool, as_tool
from .toolkit import Toolkit

_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def safe_name(name: str) -> str:
    """A name that every provider accepts."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"


class Toolset:
    def __init__(self, tools: Iterable[Any]) -> None:
        if callable(tools) or isinstance(tools, str):
            raise DeclarationError("`tools` takes a list. Write tools=[...], also for a single tool.")
        self.by_name: dict[str, Tool] = {}
        self.duplicates: list[str] = []
        sources = (item for given in tools for item in (given if isinstance(given, Toolkit) else [given]))
        for tool in map(as_tool, sources):
            if self.by_name.setdefault(tool.name, tool) is not tool:
                self.duplicates.append(tool.name)
        self._refuse_cycles()

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    def _refuse_cycles(self) -> None:
        place = {name: index for index, name in enumerate(self.by_name)}
        edges = [(tool.name, other) for tool in self for other in tool.after if other in place]
        if all(place[later] > place[earlier] for later, earlier in edges):
            return
        for cycle in nx.simple_cycles(nx.DiGraph(edges)):
            raise DeclarationError(
                f"`after` forms a cycle, so none of these tools could run first: "
                f"{' after '.join([*cycle, cycle[0]])}. Remove one of those declarations."
            )

    @cached_property
    def _wire_names(self) -> dict[str, str]:
        names = {name: name for name in self.by_name if _VALID_NAME.fullmatch(name)}
        taken = set(names)
        for name in sorted(self.by_name.keys() - taken):
            wire = safe_name(name)
            while wire in taken:
                wire = f"{wire[:55]}_{digest(name, wire)[:8]}"
            names[name] = wire
            taken.add(wire)
        return names

    @cached_property
    def _by_wire_name(self) -> dict[str, Tool]:
        return {self._wire_names[name]: tool for name, tool in self.by_name.items()}

    @cached_property
    def has_secrets(self) -> bool:
        return any(tool.parameters.has_secrets for tool in self)

    def only(self, names: Iterable[str]) -> "Toolset":
        """Some of the tools, in the given order, under the wire names they have here."""
        subset = Toolset(self.by_name[name] for name in names)
        subset._wire_names = self._wire_names
        return subset

    def wire_name(self, name: str) -> str:
        return self._wire_names.get(name) or safe_name(name)

    def find(self, name: str) -> Tool | None:
        """The tool that a model means by this name."""
        found = self.by_name.get(name) or self._by_wire_name.get(name)
        if found is None and name.startswith("functions."):
            return self.find(name.removeprefix("functions."))
        return found

    def definition(self, tool: Tool) -> dict[str, Any]:
        """The tool as an OpenAI function definition."""
        sentences = [tool.description]
        if tool.after:
            sentences.append(f"Runs after {', '.join(map(self.wire_name, tool.after))}.")
        if tool.result_fields:
            sentences.append(f"Returns: {', '.join(tool.result_fields)}.")
        return {
            "name": self.wire_name(tool.name),
            "description": " ".join(filter(None, sentences)),
            "parameters": tool.parameters.schema,
        }
