"""One walk of arguments along their JSON Schema, for the rules that validators do not have."""

import re
from typing import Any

from ..common.errors import did_you_mean, listing
from ..common.jsontext import leaves
from .values import ExactFloat, InvalidArguments, decode_strictly

DECIMAL = "x-decimal"
Schema = dict[str, Any]


class Shape:
    """What a schema allows at one place, with its references, unions and intersections merged."""

    def __init__(self, schemas: list[Any], root: Schema, *, secret: bool = False) -> None:
        self._root = root
        self._branches: list[Schema] = []
        for schema in schemas:
            self._gather(schema)
        branches = self._branches
        self.types = {name for branch in branches for name in _as_list(branch.get("type"))}
        self.decimal = any(branch.get(DECIMAL) for branch in branches)
        self.secret = secret or any(b.get("writeOnly") or b.get("format") == "password" for b in branches)
        self.fields = list(dict.fromkeys(name for b in branches for name in b.get("properties", ())))
        self.patterns = [pattern for b in branches for pattern in b.get("patternProperties", ())]
        self.open = any(b.get("additionalProperties") not in (None, False) for b in branches)
        self._children: dict[str | None, Shape] = {}

    def _gather(self, schema: Any) -> None:
        if not isinstance(schema, dict) or any(schema is seen for seen in self._branches):
            return
        self._branches.append(schema)
        if str(schema.get("$ref", "")).startswith("#"):
            self._gather(resolve_pointer(self._root, schema["$ref"]))
        for keyword in ("anyOf", "oneOf", "allOf", "then", "else"):
            for branch in _as_list(schema.get(keyword)):
                self._gather(branch)

    def child(self, field: str | None) -> "Shape":
        """The shape of a declared field; with None, of list items and undeclared fields."""
        if field not in self._children:
            if field is None:
                keywords = ("items", "prefixItems", "additionalProperties")
                schemas = [s for b in self._branches for k in keywords for s in _as_list(b.get(k))]
            else:
                schemas = [branch.get("properties", {}).get(field) for branch in self._branches]
            self._children[field] = Shape(schemas, self._root, secret=self.secret)
        return self._children[field]

    def _of(self, key: str) -> "Shape":
        return self.child(key if key in self.fields else None)

    def conform(self, value: Any, path: str = "") -> Any:
        """Refuse undeclared fields, decode objects sent as text, and give Decimals their digits."""
        kind = type(value)
        if kind is str and "string" not in self.types and value.lstrip()[:1] in ("{", "["):
            value = self._decoded(value)
            kind = type(value)
        if kind is dict:
            # A nested object that declares no fields at all is free-form.
            if not self.open and (self.fields or not path):
                self._refuse_undeclared(value, path)
            return {key: self._of(key).conform(item, f"{path}{key}.") for key, item in value.items()}
        if kind is list:
            items = self.child(None)
            return [items.conform(item, f"{path}{index}.") for index, item in enumerate(value)]
        if kind is ExactFloat:
            return value.text if self.decimal else float(value)
        if kind is bool and "boolean" not in self.types and self.types & {"integer", "number"}:
            raise InvalidArguments(f"{path[:-1]}: must be a number, not true or false.")
        return value

    def _decoded(self, text: str) -> Any:
        if self.types & {"object", "array"}:
            try:
                return decode_strictly(text)
            except (ValueError, RecursionError):
                pass  # the validator will say what was expected
        return text

    def _refuse_undeclared(self, value: dict[str, Any], path: str) -> None:
        for key in value:
            if key not in self.fields and not any(re.search(pattern, key) for pattern in self.patterns):
                raise InvalidArguments(
                    f"{path}{key[:100]}: there is no such parameter.{did_you_mean(key, self.fields)} "
                    f"Valid here: {listing(self.fields)}."
                )

    def secrets(self, value: Any) -> list[Any]:
        """The values at the places that the schema marks as secret."""
        if self.secret:
            return [leaf for _, leaf in leaves(value) if leaf is not None]
        if isinstance(value, dict):
            return [secret for key, item in value.items() for secret in self._of(key).secrets(item)]
        if isinstance(value, list):
            return [secret for item in value for secret in self.child(None).secrets(item)]
        return []


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def resolve_pointer(root: Any, reference: str) -> Any:
    """What a local `$ref` points at, or None."""
    for part in reference.split("/")[1:]:
        root = root.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(root, dict) else None
    return root
