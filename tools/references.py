"""References pass one call's result to another call of the same turn."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..common.errors import listing
from ..common.jsontext import as_text, digest, leaves, short
from .toolset import Toolset
from .values import InvalidArguments

_BRACES = re.compile(r"\{\{\s*([^{}\s][^{}]{0,500}?)\s*\}\}")
_PATH = re.compile(r"(?:\.[^.\[\]]+|\[-?\d{1,9}\])*")
_STEP = re.compile(r"\.([^.\[\]]+)|\[(-?\d+)\]")
_NUMBER = re.compile(r"[0-9]{1,9}")
_WORD = re.compile(r"[^\W\d][\w-]*")
_MISSING: Any = object()

Path = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Reference:
    """With neither `position` nor `tool` it is bare, and the path's first step may be anywhere."""

    text: str
    path: Path
    position: int | None = None
    tool: str | None = None

    @property
    def bare(self) -> bool:
        return self.position is None and self.tool is None

    @property
    def subject(self) -> str:
        """What it takes, for a plan's reasons."""
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return "".join(steps).lstrip(".") or "the result"


@dataclass(frozen=True, slots=True)
class Result:
    tool: str
    value: Any
    succeeded: bool = True


def _path(text: str) -> Path | None:
    if not _PATH.fullmatch(text):
        return None
    return tuple(name or int(index) for name, index in _STEP.findall(text))


def _parse(match: re.Match[str], tools: Toolset) -> Reference | None:
    text, body = match[0], match[1]
    whole = text == match.string.strip()
    if (number := _NUMBER.match(body)) and (path := _path(body[number.end() :])) is not None:
        return Reference(text, path, position=int(number[0]) - 1)
    # Tool names may hold dots, so the longest prefix that names one wins.
    ends = [len(body), *(mark.start() for mark in reversed(list(re.finditer(r"[.\[]", body))))]
    for end in ends:
        tool, path = tools.find(body[:end]), _path(body[end:])
        if tool and path is not None and (path or whole):
            return Reference(text, path, tool=tool.name)
    if whole and (word := _WORD.match(body)) and (path := _path(body[word.end() :])) is not None:
        return Reference(text, (word[0], *path))
    return None


def find_references(value: Any, tools: Toolset) -> list[Reference]:
    return [
        reference
        for _, leaf in leaves(value)
        if isinstance(leaf, str) and "{{" in leaf
        for match in _BRACES.finditer(leaf)
        if (reference := _parse(match, tools))
    ]


def substitute(value: Any, tools: Toolset, resolve: Callable[[Reference], Any]) -> Any:
    """`value` with each reference filled. What is filled in is not read again."""
    if isinstance(value, dict):
        return {key: substitute(item, tools, resolve) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, tools, resolve) for item in value]
    if not isinstance(value, str) or "{{" not in value:
        return value
    only = _BRACES.search(value)
    if only and only[0] == value.strip() and (reference := _parse(only, tools)):
        return resolve(reference)

    def inside_text(match: re.Match[str]) -> str:
        reference = _parse(match, tools)
        return as_text(resolve(reference)) if reference else match[0]

    return _BRACES.sub(inside_text, value)


def without_references(value: Any, tools: Toolset) -> Any:
    """`value` with None wherever a reference leaves it open."""
    if isinstance(value, dict):
        return {key: without_references(item, tools) for key, item in value.items()}
    if isinstance(value, list):
        return [without_references(item, tools) for item in value]
    return None if find_references(value, tools) else value


def _follow(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(value, dict) and str(step) in value:
            value = value[str(step)]
        elif isinstance(value, list) and re.fullmatch(r"-?[0-9]+", str(step)):
            if not -len(value) <= int(step) < len(value):
                return _MISSING
            value = value[int(step)]
        else:
            return _MISSING
    return value


def fields_named(value: Any, name: str) -> Iterator[Any]:
    """The values of all fields of that name, at any depth."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key == name:
                yield item
            else:
                yield from fields_named(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from fields_named(item, name)


def _values(reference: Reference, result: Result) -> list[Any]:
    if reference.bare:
        found = [_follow(v, reference.path[1:]) for v in fields_named(result.value, str(reference.path[0]))]
    else:
        found = [_follow(result.value, reference.path)]
    return [value for value in found if value is not _MISSING]


def resolve(
    reference: Reference, producers: Sequence[Result], earlier: Callable[[], Sequence[Result]]
) -> Any:
    """The one value that a reference means, among this turn's results or else the run's earlier ones."""
    searched = list(producers)
    found = [(result.tool, value) for result in producers for value in _values(reference, result)]
    if not found and (reference.bare or not producers):
        history = [result for result in earlier() if reference.bare or result.tool == reference.tool]
        searched += [result for result in history if result.succeeded]
        found = [(r.tool, value) for r in history if r.succeeded for value in _values(reference, r)]
        latest = {result.tool: result.succeeded for result in history}
        for tool, _ in found:
            if not latest[tool]:
                raise InvalidArguments(
                    f"{reference.text} was not filled, because the latest call of {tool} did not succeed. "
                    f"Earlier calls gave: {_choices(found)}. Pass the value you mean."
                )
    distinct = list({digest(value): (tool, value) for tool, value in found}.values())
    if len(distinct) == 1:
        return distinct[0][1]
    if distinct:
        raise InvalidArguments(
            f"{reference.text} is ambiguous: it could be {_choices(distinct)}. "
            "Pass the value you mean, or refer to a call of this turn by its number."
        )
    available = listing((f"{result.tool} returned {_outline(result.value)}" for result in searched), 10)
    raise InvalidArguments(f"{reference.text} matches no result. Available: {available}.")


def _choices(found: Iterable[tuple[str, Any]]) -> str:
    return listing((f"{short(value)} (from {tool})" for tool, value in found), 20)


def _outline(value: Any) -> str:
    return f"the fields [{listing(value)}]" if isinstance(value, dict) else short(value, 200)
