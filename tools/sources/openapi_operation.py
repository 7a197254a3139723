"""One operation of an OpenAPI document: the parameters that a model sees, and the request they make."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from jsonschema import Draft202012Validator

from ...common.errors import ToolError, listing
from ...common.jsontext import as_text, dumps
from .openapi_document import Document, Schemas, Unsupported

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_SEPARATORS = {"form": ",", "simple": ",", "spaceDelimited": " ", "pipeDelimited": "|", "deepObject": ","}
_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_BODY_TYPES = (r"application/(.+\+)?json", r"\*/\*", _FORM, _MULTIPART, r"text/.+", r"application/(.+\+)?xml")
_OWN_HEADERS = ("accept", "content-type", "content-length", "host", "authorization", "idempotency-key")
# A body with only these keywords loses nothing when its fields become the tool's own parameters.
_PLAIN_OBJECT = {"type", "properties", "required", "description", "examples", "additionalProperties"}

Place = tuple[str, str]
"""Where a value goes in a request, and under which name: ("header", "x-api-key")."""


def place_of(location: str, name: str) -> Place:
    return location, name.lower() if location == "header" else name


@dataclass(slots=True)
class Request:
    path: str
    query: list[tuple[str, str]] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    body: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the HTTP client."""

    def add(self, location: str, name: str, text: str) -> None:
        if location == "query":
            self.query.append((name, text))
        elif location == "cookie":
            cookie = f"{name}={quote(text, safe='=+/:')}"
            self.headers["cookie"] = "; ".join(filter(None, (self.headers.get("cookie"), cookie)))
        elif text.isascii() and text.isprintable():
            self.headers[name.lower()] = text.strip()
        else:
            raise ToolError(f"{name} goes into a header, so it must be ASCII text on one line.")


class Operation:
    """`supplied` are the places that the program fills, which the model neither sees nor sets."""

    def __init__(self, document: Document, path: str, spec: Mapping[str, Any], supplied: Collection[Place]):
        self._document, self._path = document, path
        self._schemas = Schemas(document)
        self._parameters: dict[str, Mapping[str, Any]] = {}
        self._body_type = ""
        self._body_fields: list[str] | None = None
        self._body_name, self._body_required = "body", False
        self.schema: dict[str, Any] = {"type": "object", "properties": {}, "required": []}

        declared = {place_of(p["in"], str(p["name"])): p for p in map(document.resolve, spec["parameters"])}
        for name in _PLACEHOLDER.findall(path):
            declared.setdefault(("path", name), {"in": "path", "name": name, "schema": {"type": "string"}})
        hidden = {*supplied, *(("header", name) for name in _OWN_HEADERS)}
        for place, parameter in declared.items():
            if place not in hidden:
                self._add_parameter(parameter)
        if spec.get("requestBody"):
            self._add_body(document.resolve(spec["requestBody"]))
        if self._schemas.definitions:
            self.schema["$defs"] = self._schemas.definitions
        self._check_schema()

    def _check_schema(self) -> None:
        checker = Draft202012Validator(
            Draft202012Validator.META_SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER
        )
        for error in checker.iter_errors(self.schema):
            raise Unsupported(
                f"its schema is invalid at {'.'.join(map(str, error.path))}: {error.message:.200}."
            )

    def _offer(self, name: str, schema: Any, spec: Mapping[str, Any]) -> None:
        described = {"description": spec["description"]} if spec.get("description") else {}
        self.schema["properties"][name] = {**schema, **described} if isinstance(schema, dict) else schema
        if spec.get("required") or spec.get("in") == "path":
            self.schema["required"].append(name)

    def _add_parameter(self, parameter: Mapping[str, Any]) -> None:
        name, location, style = str(parameter["name"]), parameter["in"], parameter.get("style", "form")
        if location not in ("path", "query", "header", "cookie") or style not in _SEPARATORS:
            raise Unsupported(f"its parameter {name!r} (in: {location}, style: {style}) cannot be sent.")
        holder = next(iter(parameter.get("content", {}).values()), parameter)
        argument = f"{name}_{location}" if name in self._parameters else name
        self._parameters[argument] = parameter
        self._offer(argument, self._schemas.convert(holder.get("schema", {})), parameter)

    def _add_body(self, body: Mapping[str, Any]) -> None:
        offered = body.get("content", {})
        usable = [
            kind for pattern in _BODY_TYPES for kind in offered if re.fullmatch(f"{pattern}(;.*)?", kind)
        ]
        self._body_required = bool(body.get("required"))
        if not usable:
            raise Unsupported(f"its body is {listing(offered)}; only JSON, forms and text can be sent.")
        self._body_type = "application/json" if usable[0] == "*/*" else usable[0]
        schema = self._schemas.convert(self._document.resolve((offered[usable[0]] or {}).get("schema", {})))
        fields = schema.get("properties", {})
        if self._body_type.startswith(_MULTIPART) and any(map(_is_file, fields.values())):
            raise Unsupported("it uploads a file; only JSON, forms and text can be sent.")
        plain = fields and schema.keys() <= _PLAIN_OBJECT and not schema.get("additionalProperties")
        needed = schema.get("required", ())
        if plain and not fields.keys() & self._parameters.keys() and (self._body_required or not needed):
            self._body_fields = list(fields)
            for name, inner in fields.items():
                self._offer(name, inner, {"required": name in needed})
        else:
            self._body_name = "request_body" if "body" in self._parameters else "body"
            self._offer(self._body_name, schema, body)

    def request(self, arguments: Mapping[str, Any]) -> Request:
        request = Request("")
        in_path = {}
        for argument, parameter in self._parameters.items():
            if arguments.get(argument) is not None:
                for name, text in _pairs(parameter, arguments[argument]):
                    if parameter["in"] == "path":
                        in_path[name] = text
                    else:
                        request.add(parameter["in"], name, text)
        request.path = self._filled_path(in_path)
        if self._body_fields is not None:
            fields = {name: arguments[name] for name in self._body_fields if name in arguments}
            if fields or self._body_required:
                self._set_body(request, fields)
        elif self._body_type and self._body_name in arguments:
            self._set_body(request, arguments[self._body_name])
        return request

    def _filled_path(self, values: Mapping[str, str]) -> str:
        for name in _PLACEHOLDER.findall(self._path):
            if not values.get(name) or {".", ".."} & set(re.split(r"[/\\]", values[name])):
                raise ToolError(f"{name} is part of the path, so it cannot be empty or hold '.' or '..'.")
        # Many servers undo the escape of a slash before they route.
        decoded = _PLACEHOLDER.sub(lambda found: values[found[1]], self._path)
        if decoded.count("/") > self._path.count("/"):
            for other in self._document.content["paths"]:
                pattern = "[^/]+".join(map(re.escape, _PLACEHOLDER.split(other.rstrip("/"))[::2]))
                if other != self._path and re.fullmatch(pattern, decoded.rstrip("/")):
                    raise ToolError(
                        f"With that '/' in a value, the path would be that of {other}. Remove it."
                    )
        return _PLACEHOLDER.sub(lambda found: quote(values[found[1]], safe=""), self._path)

    def _set_body(self, request: Request, value: Any) -> None:
        if self._body_type.startswith((_FORM, _MULTIPART)):
            if not isinstance(value, dict):
                raise ToolError("The body is a form, so it must be an object of fields.")
            pairs = [pair for name, item in value.items() for pair in _nested_pairs(name, item)]
            if self._body_type.startswith(_MULTIPART):
                request.body = {"files": [(name, (None, text)) for name, text in pairs]}
                return
            text = "&".join(f"{quote(name, safe='')}={quote(item, safe='')}" for name, item in pairs)
        else:
            text = dumps(value) if "json" in self._body_type else as_text(value)
        request.headers["content-type"] = self._body_type
        request.body = {"content": text.encode()}


def _is_file(schema: Any) -> bool:
    return isinstance(schema, dict) and (
        schema.get("format") == "binary"
        or "contentMediaType" in schema
        or any(map(_is_file, [schema.get("items"), *schema.get("anyOf", ())]))
    )


def _pairs(parameter: Mapping[str, Any], value: Any) -> list[tuple[str, str]]:
    """A parameter's value as names and texts, in the style that the document declares."""
    name = str(parameter["name"])
    if "content" in parameter:
        return [(name, dumps(value))]
    style = parameter.get("style", "form" if parameter["in"] in ("query", "cookie") else "simple")
    if style == "deepObject":
        return _nested_pairs(name, value)
    if not isinstance(value, dict | list):
        return [(name, as_text(value))]
    explode = parameter.get("explode", style == "form")
    if isinstance(value, list):
        pairs = [(name, as_text(item)) for item in value]
        words = [text for _, text in pairs]
    else:
        pairs = [(key, as_text(item)) for key, item in value.items() if item is not None]
        words = [("=" if explode else ",").join(pair) for pair in pairs]
    return pairs if explode and style != "simple" else [(name, _SEPARATORS[style].join(words))]


def _nested_pairs(name: str, value: Any) -> list[tuple[str, str]]:
    if isinstance(value, dict):
        return [pair for key, item in value.items() for pair in _nested_pairs(f"{name}[{key}]", item)]
    if isinstance(value, list):
        return [
            pair
            for index, item in enumerate(value)
            for pair in _nested_pairs(f"{name}[{index}]" if isinstance(item, dict | list) else name, item)
        ]
    return [] if value is None else [(name, as_text(value))]
