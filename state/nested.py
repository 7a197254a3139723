"""What happened inside a skill's or a sub-agent's call."""

from collections.abc import Callable, Sequence

from ..common.errors import listing
from ..common.jsontext import short
from ..common.masking import Masker
from .entries import Entry


def nested_calls(entry: Entry, children: Callable[[str], Sequence[Entry]]) -> list[Entry]:
    """At any depth."""
    found = [entry]
    for parent in found:
        found += children(parent.key)
    return [inner for inner in found[1:] if inner.kind == "call"]


def what_was_done(nested: Sequence[Entry]) -> str:
    """For the model, when the outer call did not succeed."""
    mask = Masker(secret for inner in nested for secret in inner.data.get("secrets", ()))
    done = (
        f"{inner.name}({short(mask(inner.data['arguments']), 200)}) → {short(inner.result, 200)}"
        for inner in nested
        if inner.status == "done"
    )
    return f"\nSteps that were done, and must not be repeated: {listing(done)}."
