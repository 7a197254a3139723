"""Reads an OpenAPI 3 document, and turns its schemas into JSON Schema that stands alone."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx2
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

from ...common.errors import DeclarationError, describe
from ...common.extras import require
from .credentials import origin

Source = str | os.PathLike[str] | Mapping[str, Any]

_HOLDS_SCHEMAS = {"items", "prefixItems", "additionalProperties", "propertyNames", "contains", "not"}
_HOLDS_SCHEMAS |= {"allOf", "anyOf", "oneOf", "if", "then", "else", "unevaluatedProperties"}
_NAMES_SCHEMAS = {"properties", "patternProperties", "dependentSchemas"}
_NOT_FOR_A_MODEL = {"title", "xml", "externalDocs", "discriminator", "nullable", "$schema", "$id", "$defs"}


class Unsupported(DeclarationError):
    """An operation cannot be offered as a tool."""


class Document:
    def __init__(self, source: Source) -> None:
        self.url = source if isinstance(source, str) and source.startswith(("http://", "https://")) else ""
        content = source if isinstance(source, Mapping) else self._read(os.fspath(source))
        if not isinstance(content, Mapping) or not str(content.get("openapi")).startswith("3"):
            old = isinstance(content, Mapping) and "swagger" in content
            raise DeclarationError(
                "This is a Swagger 2 document. Convert it to OpenAPI 3."
                if old
                else "This is not an OpenAPI 3 document: it has no line such as 'openapi: 3.1.0' at its top."
            )
        if not isinstance(content.get("paths"), Mapping):
            raise DeclarationError("The OpenAPI document has no 'paths', so it describes no tools.")
        self.content = content
        self._resolver = Registry[Any]().with_resource("", Resource.opaque(content)).resolver()

    def _read(self, place: str) -> Any:
        is_json = (urlsplit(place).path if self.url else place).lower().endswith(".json")
        yaml = None if is_json else _yaml_reader()
        try:
            data = _download(place) if self.url else Path(place).expanduser().read_bytes()
            return yaml.load(data) if yaml else json.loads(data)
        except Exception as error:
            raise DeclarationError(
                f"Could not read the OpenAPI document at {origin(place) if self.url else place!r:.200} as "
                f"{'JSON' if is_json else 'YAML'} ({describe(error)}). "
                "Pass the path or URL of a valid document in UTF-8, or the document as a dict."
            ) from None

    def server(self, servers: Any) -> str:
        """The address of the first server, or "" where the document does not give a whole one."""
        first = (servers or self.content.get("servers") or [{"url": "/"}])[0]
        url = str(first["url"])
        for name, variable in first.get("variables", {}).items():
            url = url.replace(f"{{{name}}}", str(variable["default"]))
        url = urljoin(self.url, url)
        return url if url.startswith(("http://", "https://")) else ""

    def lookup(self, reference: str) -> Any:
        if not reference.startswith("#"):
            raise Unsupported(f"it refers to {reference!r}, outside the document. Bundle it into one file.")
        try:
            return self._resolver.lookup(reference).contents
        except Unresolvable:
            raise Unsupported(f"it refers to {reference!r}, which the document does not define.") from None

    def resolve(self, item: Any) -> Any:
        """What an item stands for, if it is a reference."""
        seen = []
        while isinstance(item, Mapping) and "$ref" in item:
            if item["$ref"] in seen:
                raise Unsupported(f"the reference {item['$ref']!r} leads back to itself.")
            seen.append(item["$ref"])
            item = {**self.lookup(item["$ref"]), **{key: item[key] for key in item if key != "$ref"}}
        return item


def _download(url: str) -> bytes:
    response = httpx2.get(url, follow_redirects=True, timeout=30)
    if not response.is_success:
        raise DeclarationError(f"HTTP {response.status_code}")
    return response.content


def _yaml_reader() -> Any:
    # OpenAPI asks for YAML 1.2, in which `NO` and `on` are text, and for no types beyond JSON's.
    ruamel = require("ruamel.yaml", "openapi")
    reader = ruamel.YAML(typ="safe", pure=True)
    reader.Constructor = type("JsonTypes", (ruamel.SafeConstructor,), {})
    for tag in ("timestamp", "value"):
        reader.Constructor.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: node.value)
    return reader


class Schemas:
    """Converts the schemas of one operation, and gathers in `definitions` those that they refer to."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[str, str] = {}
        self.definitions: dict[str, Any] = {}

    def convert(self, schema: Any) -> Any:
        if isinstance(schema, list):
            return [self.convert(branch) for branch in schema]
        if not isinstance(schema, Mapping):
            return schema
        result = {
            keyword: self._converted(keyword, value)
            for keyword, value in schema.items()
            if keyword not in _NOT_FOR_A_MODEL and not keyword.startswith("x-")
        }
        self._drop_read_only(schema, result)
        # The rest is what OpenAPI 3.0 spells in its own way.
        for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(result.get(exclusive), bool) and result.pop(exclusive) and bound in result:
                result[exclusive] = result.pop(bound)
        if "example" in result:
            result["examples"] = [result.pop("example")]
        return {"anyOf": [result, {"type": "null"}]} if schema.get("nullable") is True else result

    def _converted(self, keyword: str, value: Any) -> Any:
        if keyword == "$ref":
            return f"#/$defs/{self._define(value)}"
        if keyword in _NAMES_SCHEMAS:
            return {str(name): self.convert(inner) for name, inner in value.items()}
        return self.convert(value) if keyword in _HOLDS_SCHEMAS else value

    def _drop_read_only(self, schema: Mapping[str, Any], result: dict[str, Any]) -> None:
        """The server sets such fields, so a request neither needs nor sends them."""
        if not isinstance(result.get("required", []), list):
            del result["required"]  # `required: true` on a property is a common slip, and means nothing
        for name, field in schema.get("properties", {}).items():
            if isinstance(field, Mapping) and self._document.resolve(field).get("readOnly"):
                del result["properties"][str(name)]
                result["required"] = [other for other in result.get("required", ()) if other != name]

    def _define(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
            self.definitions[name] = self.convert(self._document.lookup(reference))
        return self._names[reference]
