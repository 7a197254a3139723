"""Refuses ids that a model made up for something it had not seen yet."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from ..common.errors import listing
from ..common.jsontext import as_text, leaves, short
from .references import Result, fields_named
from .values import InvalidArguments

_RUNS = re.compile(r"[0-9]+|[^\W0-9_]+")
# A token may be joined by - _ or . inside, so "12" is not found in "ORD-12" or "12.50".
_STARTS = r"(?<![a-z0-9])(?<![a-z0-9][-_.])"
_ENDS = r"(?![-_.]?[a-z0-9])"


def _occurs(value: Any, evidence: Iterable[Any]) -> bool:
    runs = _RUNS.findall(as_text(value).casefold())
    if not runs:
        return False
    pattern = re.escape(runs[0])
    for before, run in pairwise(runs):
        pattern += (r"[\W_]{1,3}" if before.isdigit() and run.isdigit() else r"[\W_]{0,3}") + re.escape(run)
    token = re.compile(_STARTS + pattern + _ENDS)
    return any(token.search(text.casefold()) for item in evidence for text in _texts(item))


def _texts(value: Any) -> Iterable[str]:
    for key, leaf in leaves(value):
        yield as_text(leaf)
        yield key  # results are often keyed by id


def check_ids(
    literal: dict[str, Any], prerequisites: Sequence[Result], evidence: Callable[[], Sequence[Any]]
) -> None:
    """`literal` holds the arguments that the model wrote out; `evidence` is all that it was shown."""
    for name, value in leaves(literal):
        if not (name == "id" or name.endswith("_id")) or value in (None, ""):
            continue
        returned = [
            (result.tool, leaf)
            for result in prerequisites
            for found in fields_named(result.value, name)
            for _, leaf in leaves(found)
            if leaf is not None
        ]
        if returned:
            if any(as_text(value) == as_text(real) for _, real in returned):
                continue
            actual = listing(f"{tool} returned {name}={short(real)}" for tool, real in returned)
        elif _occurs(value, evidence()):
            continue
        elif prerequisites:
            actual = listing(f"{result.tool} returned {short(result.value, 300)}" for result in prerequisites)
        else:
            seen = dict.fromkeys(short(found) for item in evidence() for found in fields_named(item, name))
            actual = "it appears in no result and in nothing the user said"
            actual += f" (results have {name}: {listing(seen, 10)})" if seen else ""
        raise InvalidArguments(
            f"{name}={short(value)} looks invented: {actual}. Call again with the real value."
        )
