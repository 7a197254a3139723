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


def unmask(edited: Any, shown: Any, stored: Any) -> Any:
    """Put the stored values back wherever a person left the masked or converted ones as they were shown."""
    if isinstance(edited, dict) and isinstance(shown, dict):
        return {
            key: unmask(item, shown[key], stored[key]) if key in shown and key in stored else item
            for key, item in edited.items()
        }
    if isinstance(edited, list) and isinstance(shown, list) and len(edited) == len(shown):
        return [unmask(*items) for items in zip(edited, shown, stored, strict=True)]
    return stored if edited == shown and isinstance(edited, bool) == isinstance(shown, bool) else edited
