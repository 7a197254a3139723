"""Keeps the values of secret parameters out of everything shown to people."""

import re
from collections.abc import Iterable
from typing import Any

from .jsontext import as_text, dumps

MASK = "********"
# A shorter value occurs in other text by chance, so it is hidden only where it stands alone.
_SHORTEST_SEARCHED = 4


class Masker:
    """Replaces the given secrets wherever they occur in a JSON value."""

    def __init__(self, secrets: Iterable[Any]) -> None:
        self._secrets = {as_text(secret) for secret in secrets} - {""}
        spellings = {
            spelling
            for secret in self._secrets
            if len(secret) >= _SHORTEST_SEARCHED
            for spelling in (secret, dumps(secret)[1:-1])
        }
        self._pattern = re.compile(
            "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"
        )

    def __call__(self, value: Any) -> Any:
        if not self._secrets:
            return value
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, str | int | float) and as_text(value) in self._secrets:
            return MASK
        return self._pattern.sub(MASK, value) if isinstance(value, str) else value


def unmask(edited: Any, original: Any) -> Any:
    """Put the real values back where a person left masked ones untouched."""
    if isinstance(edited, dict) and isinstance(original, dict):
        return {key: unmask(item, original.get(key)) for key, item in edited.items()}
    if isinstance(edited, list) and isinstance(original, list) and len(edited) == len(original):
        return [unmask(item, before) for item, before in zip(edited, original, strict=True)]
    return original if edited == MASK and original is not None else edited
