"""On whose behalf a run acts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .errors import UsageError


@dataclass(frozen=True, slots=True)
class User:
    """A user with rights. A plain id, or a mapping with `id` and `scopes`, serves as well."""

    id: str
    scopes: Collection[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "scopes", tuple(sorted(scopes_of(self))))


def _field(user: Any, name: str) -> Any:
    return user.get(name) if isinstance(user, Mapping) else getattr(user, name, None)


def id_of(user: Any) -> str | None:
    if user is None:
        return None
    found = user if isinstance(user, str | int) else _field(user, "id")
    if found is None:
        raise UsageError("`user` has no id. Pass a string, User(id, scopes), or a mapping with an 'id'.")
    return str(found)


def scopes_of(user: Any) -> frozenset[str]:
    scopes = _field(user, "scopes") or ()
    return frozenset(scopes.split() if isinstance(scopes, str) else scopes)


def storable(user: Any) -> Any:
    """The user as tools will see it, before a resume and after."""
    user_id = id_of(user)
    if user_id is None or isinstance(user, str | int | User):
        return user
    return dict(user) if isinstance(user, Mapping) else User(user_id, scopes_of(user))
