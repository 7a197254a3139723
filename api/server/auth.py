"""Who is calling. There is no way to turn authentication off."""

import hashlib
import os
import secrets
import tempfile
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette.requests import Request

from toolweave import User
from toolweave.common.errors import UsageError

REVIEW = "review"
"""The scope of those who may see every run, and decide requests."""
TOKEN_PATH = Path(".toolweave/token")
_SHORTEST_TOKEN = 16

Authenticate = Callable[[Request], Any]
"""Returns a `User`, an id or a mapping with `id` and `scopes`; or None to refuse. It may be async."""


class Tokens:
    """Authenticates by `Authorization: Bearer <token>`. `users` maps each token to its user."""

    def __init__(self, users: Mapping[str, Any]) -> None:
        for token in users:
            if len(token) < _SHORTEST_TOKEN or not all("!" <= character <= "~" for character in token):
                raise UsageError(
                    f"A token must be at least {_SHORTEST_TOKEN} ASCII characters, without spaces. "
                    "Make one with: openssl rand -hex 24"
                )
        # Looking up a hash takes a time that says nothing about the token.
        self._users = {_hashed(token): user for token, user in users.items()}

    @classmethod
    def from_file(cls, path: Path) -> "Tokens":
        """A TOML file with a table for each person, which holds `token` and optionally `scopes`."""
        try:
            people = tomllib.loads(path.read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read the users in {path}: {error}.") from None
        users: dict[str, User] = {}
        for name, person in people.items():
            match person:
                case {"token": str(token), **rest} if rest.keys() <= {"scopes"} and _are_scopes(rest):
                    if users.setdefault(token, User(name, person.get("scopes", ()))).id != name:
                        raise UsageError(f"In {path}, {name!r} shares a token. Give each person their own.")
                case _:
                    raise UsageError(
                        f'In {path}, [{name}] must hold token = "..." and optionally scopes = ["{REVIEW}"].'
                    )
        if not users:
            raise UsageError(f'{path} names nobody. Add a table such as [ada], with token = "...".')
        return cls(users)

    async def __call__(self, request: Request) -> Any:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return self._users.get(_hashed(token.strip())) if scheme.lower() == "bearer" else None


def _are_scopes(person: Mapping[Any, Any]) -> bool:
    scopes = person.get("scopes", [])
    return isinstance(scopes, list) and all(isinstance(scope, str) for scope in scopes)


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def owner_token() -> str:
    """`$TOOLWEAVE_TOKEN`, or else the token in `.toolweave/token`, which is made on first use."""
    if token := os.environ.get("TOOLWEAVE_TOKEN"):
        return token
    try:
        if not TOKEN_PATH.exists():
            TOKEN_PATH.parent.mkdir(mode=0o700, exist_ok=True)
            # Made owner-only and then linked, so that servers which start together read one whole token.
            with tempfile.NamedTemporaryFile("w", dir=TOKEN_PATH.parent) as draft, suppress(FileExistsError):
                print(secrets.token_urlsafe(32), file=draft, flush=True)
                os.link(draft.name, TOKEN_PATH)
        return TOKEN_PATH.read_text("utf-8").strip()
    except OSError as error:
        raise UsageError(
            f"Cannot keep a token in {TOKEN_PATH.resolve()}: {error.strerror}. Set $TOOLWEAVE_TOKEN instead."
        ) from None


def owner_only() -> Tokens:
    return Tokens({owner_token(): User("owner", [REVIEW])})
