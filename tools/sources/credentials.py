"""Keeps the credentials of a source out of its results and errors."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from ...common.errors import DeclarationError

_PUBLIC_HEADER = re.compile(r"accept.*|content-.*|user-agent|.*version", re.I)
_SECRET_NAME = re.compile(r"auth|key|token|secret|passw|credential|cookie", re.I)
# A shorter value under an ordinary name is a setting, and masking it would spoil results.
_SHORTEST_UNNAMED = 16


def header_secrets(headers: Mapping[str, str]) -> Iterator[str]:
    """The values that must not be shown. It refuses those that an HTTP client would quote in an error."""
    for name, value in headers.items():
        if not (isinstance(value, str) and re.fullmatch(r"[!-~]([ -~]*[!-~])?", value)):
            raise DeclarationError(
                f"The value for the header {name!r} must be ASCII text, not empty, with no line break and "
                "no space at either end. If it comes from a file or a variable, check and strip it."
            )
        if _SECRET_NAME.search(name) or (len(value) >= _SHORTEST_UNNAMED and not _PUBLIC_HEADER.match(name)):
            yield from (value, value.rpartition(" ")[2])


def environment_secrets(environment: Mapping[str, str]) -> list[str]:
    return [value for name, value in environment.items() if _SECRET_NAME.search(name) and len(value) > 7]


def origin(url: str) -> str:
    """An address without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
