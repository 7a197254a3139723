"""A tool's parameters: their JSON Schema, and validation by pydantic or by the schema itself."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from ..common.errors import DeclarationError
from ..common.jsontext import dumps, leaves, short
from .conform import DECIMAL, Schema, Shape
from .values import InvalidArguments, to_json

_PROBLEMS_SHOWN = 10


@dataclass(slots=True)
class Arguments:
    """Arguments that passed validation."""

    given: dict[str, Any]
    """As JSON, before the validator converted them or added defaults."""
    values: dict[str, Any]
    """As the function receives them."""
    final: dict[str, Any]
    """`values` as JSON: what an approver sees and the journal keeps."""


class Parameters(ABC):
    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    @cached_property
    def shape(self) -> Shape:
        return Shape([self._schema], self._schema)

    @cached_property
    def has_secrets(self) -> bool:
        marks = (("writeOnly", True), ("format", "password"))
        return any(leaf in marks for leaf in leaves(self._schema))

    @cached_property
    def schema(self) -> Schema:
        """The schema that the model sees."""
        return dict(_without_marks(self._schema))

    def validate(self, arguments: dict[str, Any]) -> Arguments:
        given = self.shape.conform(arguments)
        values = self._convert(given)
        return Arguments(given, values, to_json(values, reveal=True))

    def known(self, name: str, arguments: dict[str, Any]) -> Any:
        """One parameter's value as validation would give it, while the others cannot be checked yet."""
        return arguments.get(name, self._schema.get("properties", {}).get(name, {}).get("default"))

    @abstractmethod
    def _convert(self, given: dict[str, Any]) -> dict[str, Any]: ...


def _without_marks(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {key: _without_marks(item) for key, item in schema.items() if key != DECIMAL}
    return [_without_marks(item) for item in schema] if isinstance(schema, list) else schema


def _invalid(problems: list[tuple[Any, str]]) -> InvalidArguments:
    lines = [f"{'.'.join(map(str, path))}: {text}" if path else text for path, text in problems]
    return InvalidArguments("; ".join(lines[:_PROBLEMS_SHOWN]) + ".")


class _LeanSchema(GenerateJsonSchema):
    """Leaves out titles, which cost tokens and say nothing, and closes every object with fields."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        number = super().decimal_schema(schema).get("anyOf", [{"type": "number"}])[0]
        return {**number, DECIMAL: True}

    def generator_schema(self, schema: core_schema.GeneratorSchema) -> JsonSchemaValue:
        raise DeclarationError(
            "A tool's parameter is an Iterable, which can be read only once. Make it a list."
        )

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return _closed(super().typed_dict_schema(schema))


def _closed(schema: JsonSchemaValue) -> JsonSchemaValue:
    schema.pop("title", None)
    return (
        {**schema, "additionalProperties": False}
        if "properties" in schema and "additionalProperties" not in schema
        else schema
    )


class ModelParameters(Parameters):
    """Parameters that are the fields of a pydantic model."""

    def __init__(self, model: type[BaseModel]) -> None:
        schema = model.model_json_schema(schema_generator=_LeanSchema)
        schema.pop("description", None)
        super().__init__(schema)
        self.model = model
        self._names = {name: field.alias or name for name, field in model.model_fields.items()}
        self._adapters: dict[str, Callable[[Any], Any]] = {}

    def instance(self, given: dict[str, Any]) -> BaseModel:
        try:
            # In JSON mode a strict model still takes a date or an enum from text.
            with contextlib.suppress(UnicodeEncodeError):
                return self.model.model_validate_json(dumps(given).encode())
            return self.model.model_validate(given)  # it holds a lone surrogate, which JSON mode cannot take
        except ValidationError as error:
            raise _invalid([(e["loc"], e["msg"]) for e in error.errors(include_input=False)]) from None

    def _convert(self, given: dict[str, Any]) -> dict[str, Any]:
        instance = self.instance(given)
        values = {alias: getattr(instance, name) for name, alias in self._names.items()}
        return values | (instance.model_extra or {})

    def known(self, name: str, arguments: dict[str, Any]) -> Any:
        if name not in self._adapters:
            field = next(f for key, f in self.model.model_fields.items() if self._names[key] == name)
            annotation: Any = Annotated[field.annotation, *field.metadata, None]
            self._adapters[name] = TypeAdapter(annotation).validate_python
        try:
            return to_json(self._adapters[name](super().known(name, arguments)), reveal=True)
        except Exception:
            return None


class SchemaParameters(Parameters):
    """Parameters described by a JSON Schema. They reach the handler unchanged."""

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        kind = validators.validator_for(self._schema, default=Draft202012Validator)
        # The empty registry has no way to retrieve anything, so no remote $ref is ever fetched.
        return kind(self._schema, registry=Registry())

    def __init__(self, schema: Schema) -> None:
        super().__init__({"type": "object", "properties": {}, **schema})
        for key, value in leaves(schema):
            if key == "$ref" and isinstance(value, str) and not value.startswith("#"):
                raise DeclarationError(
                    f"The schema refers to {value!r}, and remote references are never fetched. "
                    "Copy that schema into '$defs' and refer to it there."
                )

    def _convert(self, given: dict[str, Any]) -> dict[str, Any]:
        problems = [
            (error.absolute_path, error.message.replace(repr(error.instance), short(error.instance))[:500])
            for error in self._validator.iter_errors(given)
        ]
        if problems:
            raise _invalid(problems)
        return given
