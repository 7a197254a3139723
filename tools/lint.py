"""Finds what makes tools hard for a model to choose and call, or keeps their calls from overlapping."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from ..common.errors import did_you_mean, listing
from .parameters import SchemaParameters
from .terms import spaced, terms
from .tool import Tool

MOST_OFFERED = 20
_TWIN_OVERLAP = 0.8
_SAYS_NOTHING = frozenset(
    terms(
        "tool function func fn helper util utility handler handle process run execute exec call invoke "
        "perform "
        "action task job work operation thing things stuff data info information item object value "
        "result input "
        "output main misc general generic various useful foo bar baz test temp tmp todo tbd get make "
        "manage use "
        "description something"
    )
)


@dataclass(frozen=True, slots=True)
class Finding:
    rule: str
    subject: str
    """The tool or the group."""
    message: str


def _meaning(text: str) -> set[str]:
    return {term for term in terms(spaced(text)) if not term.isdigit()} - _SAYS_NOTHING


def lint_tool(tool: Tool, *, offered: bool = True) -> list[Finding]:
    """`offered` is False for a tool that only code calls, whose wording no model reads."""
    problems = [*(_wording(tool) if offered else ()), *_keys(tool)]
    if offered and not tool.declared:
        problems.append(
            (
                "undeclared",
                "does not say what it touches, so it never runs beside another call. "
                "Add readonly=True, reads= or writes=.",
            )
        )
    return [Finding(rule, tool.name, f"Tool {tool.name!r} {problem}") for rule, problem in problems]


def _wording(tool: Tool) -> Iterator[tuple[str, str]]:
    if not _meaning(tool.name):
        yield "vague-name", "has a name that says nothing. Name what it does and to what, as in refund_order."
    if not tool.description.strip():
        yield "no-description", "has no description. Give it a docstring that says what it does, and when."
    elif not _meaning(tool.description) - _meaning(tool.name) or len(terms(tool.description)) < 2:
        yield (
            "vague-description",
            f"has a description that adds little to its name ({tool.description[:80]!r}). "
            "Say what it returns or changes, and when to use it.",
        )
    schema = tool.parameters.schema
    properties = schema.get("properties", {})
    if bare := [repr(name) for name, each in properties.items() if not _is_described(each, schema)]:
        where = (
            "in its schema, or on the server that it comes from"
            if isinstance(tool.parameters, SchemaParameters)
            else "under Args: in the docstring"
        )
        yield "undescribed-parameter", f"does not describe {listing(bare)}. Describe each parameter {where}."


def _is_described(parameter: Any, root: dict[str, Any]) -> bool:
    """A list of allowed values, or a model with a docstring, speaks for itself."""
    if not isinstance(parameter, dict):
        return False
    named = root.get("$defs", {}).get(str(parameter.get("$ref", "")).rpartition("/")[2], {})
    if any(each.get(key) for each in (parameter, named) for key in ("description", "enum", "const")):
        return True
    return any(_is_described(choice, root) for choice in parameter.get("anyOf", ()))


def _keys(tool: Tool) -> Iterator[tuple[str, str]]:
    fields = tool.parameters.shape.fields
    for name in dict.fromkeys(name for name in tool.key_parameters if name not in fields):
        hint = did_you_mean(name, fields) or f" Its parameters: {listing(fields)}."
        yield (
            "unknown-key-parameter",
            f"has a key with {{{name}}}, which is not one of its parameters, so the key is cut back and "
            f"conflicts with more than it should.{hint}",
        )


def lint_offer(group: str, tools: Sequence[Tool], *, searched: bool = False) -> list[Finding]:
    """What is wrong with these tools as one choice. `searched` says that only the best few are offered."""
    findings = []
    if len(tools) > MOST_OFFERED and not searched:
        message = (
            f"Group {group!r} offers {len(tools)} tools at once, and models choose worse above "
            f"{MOST_OFFERED}. "
            f"Split it behind a Router, or pass search_above={MOST_OFFERED}."
        )
        findings.append(Finding("too-many-tools", group, message))
    profiles = [(tool, set(terms(spaced(tool.name))), set(terms(tool.description))) for tool in tools]
    for (one, name, words), (other, other_name, other_words) in combinations(profiles, 2):
        same_name = bool(name) and name == other_name and _small_words(one) == _small_words(other)
        if same_name or _overlap(words, other_words) >= _TWIN_OVERLAP:
            message = (
                f"Tools {one.name!r} and {other.name!r} have nearly the same "
                f"{'name' if same_name else 'description'}, "
                "so a model will mix them up. Merge them, or say in each when to use which."
            )
            findings.append(Finding("near-twins", one.name, message))
    return findings


def _small_words(tool: Tool) -> set[str]:
    """Search leaves these out, but they are what tells turn_on from turn_off."""
    return {word for word in re.findall(r"\w+", spaced(tool.name).lower()) if not terms(word)}


def _overlap(one: set[str], other: set[str]) -> float:
    return len(one & other) / len(one | other) if one and other else 0.0
