"""Several tools from one source, with the options that the user declares for each."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Self, TypedDict

from ..common.errors import DeclarationError, did_you_mean, listing
from .options import ToolOptions, several
from .tool import Tool

EVERY_TOOL = "*"


class Selection(TypedDict, total=False):
    """What every source of tools accepts. Tools are named here as the source names them."""

    only: Collection[str]
    """The tools to take; by default all."""
    prefix: str
    """Put before each name, to keep two sources apart."""
    options: Mapping[str, ToolOptions]
    """Tool options by name. Those under "*" go to every tool."""


class Toolkit:
    """Pass it as `tools=kit`, or among others as `tools=[kit, other]`. `kit["name"]` is one tool."""

    def __init__(self, tools: Iterable[Tool], close: Callable[[], object] | None = None) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._close = close

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: object) -> bool:
        return name in self._tools or name in self._tools.values()

    def __getitem__(self, name: str) -> Tool:
        _require_known([name], self._tools)
        return self._tools[name]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({listing(self._tools)})"

    def close(self) -> None:
        """Let go of the source's connections or process."""
        if self._close:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _require_known(names: Iterable[str], known: Collection[str]) -> None:
    if problems := [
        f"There is no tool {name!r} here.{did_you_mean(name, known)} The tools: {listing(known)}."
        for name in names
        if name not in known
    ]:
        raise DeclarationError(problems)


def chosen(names: Collection[str], selection: Selection) -> list[str]:
    """The names that the selection takes. A misspelt one is an error, or its guards would be lost."""
    for keyword in selection.keys() - Selection.__annotations__.keys():
        raise DeclarationError(
            f"There is no keyword {keyword!r} here. "
            f"For a tool option, write options={{'*': {{{keyword!r}: ...}}}}, or a tool's name for '*'."
        )
    for name, options in selection.get("options", {}).items():
        if not isinstance(options, Mapping):
            raise DeclarationError(
                f"options= maps tools' names to their options. Write options={{'*': {{{name!r}: ...}}}}."
            )
    only = several(selection.get("only", list(names)))
    _require_known([*only, *selection.get("options", {}).keys() - {EVERY_TOOL}], names)
    return [name for name in names if name in only]


def configured(tool: Tool, names: Collection[str], selection: Selection) -> Tool:
    """The tool with its prefix and the user's options. `names` are all those of its source."""
    prefix, declared = selection.get("prefix", ""), selection.get("options", {})
    options: Any = {"name": prefix + tool.name, **declared.get(EVERY_TOOL, {}), **declared.get(tool.name, {})}
    if "after" in options:
        options["after"] = [
            declared.get(other, {}).get("name", prefix + other) if other in list(names) else other
            for other in several(options["after"])
        ]
    return tool.with_options(**options)


def select(tools: Iterable[Tool], selection: Selection) -> Toolkit:
    by_name = {tool.name: tool for tool in tools}
    return Toolkit(configured(by_name[name], by_name, selection) for name in chosen(by_name, selection))
