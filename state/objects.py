"""Which classes may be restored from stored data, and how their objects come apart and together.

A stored class name is only ever looked up: nothing is imported for it and no constructor runs.
"""

import dataclasses
import enum
import sys
import typing
from collections.abc import Iterable, Iterator
from typing import Any

_ALWAYS = ("langgraph.types", "langgraph.checkpoint.serde.types", "langchain_core.documents.base")
_ALWAYS += ("toolweave.common.users",)  # type: ignore[assignment]


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _is_model(kind: type) -> bool:
    return hasattr(kind, "model_construct")


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def is_record(kind: Any) -> bool:
    """A pydantic model, dataclass, named tuple or enum."""
    return isinstance(kind, type) and (
        _is_model(kind)
        or dataclasses.is_dataclass(kind)
        or _is_named_tuple(kind)
        or issubclass(kind, enum.Enum)
    )


def take_apart(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if _is_model(type(value)):
        return {name: getattr(value, name) for name in type(value).model_fields} | (value.model_extra or {})
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def put_together(kind: Any, fields: Any) -> Any:
    """Fields that the class has gained since get their defaults; those it has lost are dropped."""
    if issubclass(kind, enum.Enum):
        return kind(fields)
    if _is_model(kind):
        return kind.model_construct(**fields)
    if issubclass(kind, tuple):
        return tuple.__new__(
            kind, [fields.get(name, kind._field_defaults.get(name)) for name in kind._fields]
        )
    value = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in fields or field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, fields.get(field.name, field.default))
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
    return value


def _mentioned(annotations: Iterable[Any]) -> Iterator[type]:
    waiting, seen = list(annotations), set()
    while waiting:
        annotation = waiting.pop()
        waiting += typing.get_args(annotation)
        waiting += [annotation.__value__] if hasattr(annotation, "__value__") else []
        kind = typing.get_origin(annotation) or annotation
        if not isinstance(kind, type) or kind in seen or kind.__module__ in ("builtins", "typing"):
            continue
        seen.add(kind)
        if is_record(kind):
            yield kind
            waiting += kind.__subclasses__() if kind.__module__ not in ("pydantic.main", "enum") else []
        if _is_model(kind):
            waiting += [field.annotation for field in kind.model_fields.values()]  # type: ignore[attr-defined]
        elif getattr(kind, "__annotations__", None):
            try:
                waiting += typing.get_type_hints(kind).values()
            except NameError:
                waiting += kind.__annotations__.values()


class Types:
    """The classes in `declared` and in their annotations. With None, any that the program has loaded."""

    def __init__(self, declared: Iterable[Any] | None = ()) -> None:
        self._open = declared is None
        self._known = {class_name(kind): kind for kind in _mentioned(declared or ())}

    def admits(self, kind: type) -> bool:
        if self._open:
            self._known[class_name(kind)] = kind
        return self.find(class_name(kind)) is not None

    def find(self, name: str) -> type | None:
        module, _, qualified = name.partition(":")
        found: Any = self._known.get(name)
        if found is None and (self._open or module in _ALWAYS):
            found = sys.modules.get(module)
            for part in qualified.split("."):
                found = getattr(found, "__dict__", {}).get(part)
        if found is None and not self._open:
            # The same file is __main__ as a script and has its own name when imported.
            namesakes = [kind for kind in self._known.values() if kind.__qualname__ == qualified]
            found = namesakes[0] if len(namesakes) == 1 else None
        return found if is_record(found) and not hasattr(found, "__del__") else None
