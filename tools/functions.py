"""Reads a Python callable: its name, description, parameters and result fields."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated, Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo

from ..common.errors import DeclarationError, did_you_mean, listing
from .context import ToolContext
from .parameters import ModelParameters

Parameter = inspect.Parameter


def innermost(function: Callable[..., Any]) -> Any:
    """The function that holds the annotations of a partial, a wrapper or a callable object."""
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    return function if inspect.isroutine(function) or inspect.isclass(function) else type(function).__call__


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(innermost(function))


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _is_context(annotation: Any) -> bool:
    return annotation is ToolContext or ToolContext in typing.get_args(annotation)


class Signature:
    """A function as a tool."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        source = innermost(function)
        owner = function.func if isinstance(function, partial) else function
        own_doc = source.__doc__ if source is not type(owner).__call__ else source.__doc__ or owner.__doc__
        self._doc = docstring_parser.parse(inspect.cleandoc(own_doc or ""))
        self.description = (self._doc.description or "").strip()
        self._hints = self._read_hints(source, name)
        # What a partial has bound is the program's choice, which the model must not override.
        bound = function.keywords if isinstance(function, partial) else {}
        declared = [p for p in inspect.signature(function).parameters.values() if p.name not in bound]
        self._positional = [p.name for p in declared if p.kind is Parameter.POSITIONAL_ONLY]
        self._contexts = [p.name for p in declared if _is_context(self._hints.get(p.name))]
        try:
            self.parameters = ModelParameters(self._model(name, declared))
        except PydanticUserError as error:
            raise DeclarationError(
                f"Tool {name!r} has a parameter whose type has no JSON form "
                f"({str(error).splitlines()[0].partition('. Set')[0]}). "
                "Use a type that pydantic knows, or bind that value with functools.partial."
            ) from None

    @staticmethod
    def _read_hints(source: Any, name: str) -> dict[str, Any]:
        # With postponed annotations, a class local to the declaring function is only in its frame.
        names: dict[str, Any] = {}
        frame = inspect.currentframe()
        while True:
            try:
                return typing.get_type_hints(source, localns=names or None, include_extras=True)
            except NameError as error:
                while frame and error.name not in frame.f_locals:
                    frame = frame.f_back
                if not frame or not error.name or error.name in names:
                    raise DeclarationError(
                        f"Tool {name!r} has an annotation that cannot be read: {error}. "
                        "Import that name at run time, above the tool."
                    ) from None
                names[error.name] = frame.f_locals[error.name]

    def _model(self, name: str, declared: list[Parameter]) -> type[BaseModel]:
        described = {parameter.arg_name: parameter.description for parameter in self._doc.params}
        fields: dict[str, Any] = {}
        for parameter in declared:
            if parameter.name in self._contexts or parameter.kind in (
                Parameter.VAR_POSITIONAL,
                Parameter.VAR_KEYWORD,
            ):
                continue
            annotation = self._hints.get(parameter.name, Any)
            default = ... if parameter.default is Parameter.empty else parameter.default
            stated = [default, *typing.get_args(annotation)]
            texts = [
                *(item.description for item in stated if isinstance(item, FieldInfo)),
                *(item for item in getattr(annotation, "__metadata__", ()) if isinstance(item, str)),
                described.get(parameter.name),
            ]
            info = Field(alias=parameter.name, description=next(filter(None, texts), None))
            reserved = parameter.name.startswith(("_", "model_")) or hasattr(BaseModel, parameter.name)
            fields[f"field_{parameter.name}" if reserved else parameter.name] = (
                Annotated[annotation, info],
                default,
            )
        takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in declared)
        config = ConfigDict(extra="allow" if takes_any else "forbid", allow_inf_nan=False)
        return create_model(name, __config__=config, **fields)

    @property
    def result_fields(self) -> list[str]:
        """The fields of the declared result, which a model needs to refer to them."""
        kind = self._hints.get("return")
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return list(kind.model_fields)
        if dataclasses.is_dataclass(kind):
            return [field.name for field in dataclasses.fields(kind)]
        return list(kind.__annotations__) if typing.is_typeddict(kind) else []

    def call(self, values: Mapping[str, Any], ctx: ToolContext) -> Any:
        named = {**values, **dict.fromkeys(self._contexts, ctx)}
        return self._function(*[named.pop(name) for name in self._positional], **named)


class Rule:
    """A function given as a tool's option. It takes, by name, whichever arguments it needs.

    It may also take `ctx`, `user`, `state`, or `arguments` for all of them as a dict.
    """

    _PROVIDED = ("ctx", "user", "state", "arguments")

    def __init__(self, function: Callable[..., Any], parameters: Iterable[str], label: str) -> None:
        self.function = function
        self.is_async = is_async(function)
        self._parameters = list(parameters)
        declared = inspect.signature(function).parameters.values()
        self._takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in declared)
        named = [p for p in declared if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self._sources: dict[str, str] = {}
        for parameter in named:
            if parameter.name in (*self._parameters, *self._PROVIDED):
                self._sources[parameter.name] = parameter.name
            elif parameter.annotation in (ToolContext, "ToolContext"):
                self._sources[parameter.name] = "ctx"
            elif parameter.name == "args":
                self._sources[parameter.name] = "arguments"
            elif parameter.default is Parameter.empty:
                raise DeclarationError(
                    f"{label} takes {parameter.name!r}, which is not a parameter of the tool."
                    f"{did_you_mean(parameter.name, self._parameters)} "
                    f"It may take: {listing([*self._parameters, *self._PROVIDED])}."
                )
        self._optional = {p.name for p in named if p.default is not Parameter.empty}

    def __call__(self, values: Mapping[str, Any], ctx: Any = None) -> Any:
        named = dict(values) if self._takes_any else {}
        for name, source in self._sources.items():
            if source in self._parameters:
                if source in values or name not in self._optional:
                    named[name] = values.get(source)
            elif source == "arguments":
                named[name] = dict(values)
            else:
                named[name] = ctx if source == "ctx" else getattr(ctx, source)
        return self.function(**named)
