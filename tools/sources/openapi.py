"""The operations of an OpenAPI 3 document as tools."""

import re
import uuid
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Unpack

from ...common.errors import DeclarationError, describe, listing
from ..context import ToolContext
from ..parameters import SchemaParameters
from ..tool import Tool
from ..toolkit import Selection, Toolkit, chosen, configured
from .openapi_client import READS, ApiClient, Credential
from .openapi_document import Document, Source, Unsupported
from .openapi_operation import Operation

_IDEMPOTENT = ("PUT", "DELETE")
_METHODS = (*READS, *_IDEMPOTENT, "POST", "PATCH")
_LONGEST_DESCRIPTION = 1024
# What reading a document of the wrong shape raises.
_MALFORMED = (AttributeError, LookupError, TypeError, RecursionError)


class ApiToolkit(Toolkit):
    by_tag: dict[str, list[Tool]]
    """The tools under each tag, for one group a tag. Those without a tag are under "default"."""
    tags: dict[str, str]
    """Each tag's description, for a router to choose by."""
    skipped: dict[str, str]
    """The operations that cannot be offered, each with the reason."""


class _Entry(NamedTuple):
    method: str
    path: str
    spec: dict[str, Any]


def openapi_tools(
    document: Source,
    *,
    base_url: str | None = None,
    credentials: Mapping[str, Credential] | None = None,
    headers: Mapping[str, str] | None = None,
    max_bytes: int = 5_000_000,
    **selection: Unpack[Selection],
) -> ApiToolkit:
    """A tool for each operation of a document, given as a path, a URL or a dict.

    `credentials` maps the document's security schemes to a key, a token or (user, password).
    `max_bytes` bounds an answer. YAML needs the `openapi` extra.
    """
    if base_url is not None and not base_url.startswith(("http://", "https://")):
        raise DeclarationError("base_url must begin with http:// or https://.")
    source = Document(document)
    try:
        entries = _named(source)
        client = ApiClient(source, credentials or {}, headers or {}, max_bytes)
        described = {str(tag["name"]): tag.get("description") for tag in source.content.get("tags") or ()}
    except _MALFORMED as error:
        raise DeclarationError(
            f"The paths, tags or security schemes of the document are not valid OpenAPI ({describe(error)})."
        ) from error

    tools, skipped = {}, {}
    for name in chosen(entries, selection):
        try:
            tools[name] = _tool(name, entries, source, client, base_url, selection)
        except Unsupported as error:
            skipped[name] = str(error)
    if reasons := [f"{name} cannot be a tool: {reason}" for name, reason in skipped.items()]:
        if "only" in selection or not tools:
            raise DeclarationError(reasons, subject="The OpenAPI document")
        warnings.warn(f"{listing(reasons, 3)} See `.skipped`, and choose with only=.", stacklevel=2)

    kit = ApiToolkit(tools.values(), client.close)
    kit.skipped, kit.by_tag = skipped, {}
    for name, tool in tools.items():
        for tag in entries[name].spec.get("tags") or ["default"]:
            kit.by_tag.setdefault(str(tag), []).append(tool)
    kit.tags = {tag: described.get(tag) or listing(t.name for t in kit.by_tag[tag]) for tag in kit.by_tag}
    return kit


def _entries(document: Document) -> Iterator[_Entry]:
    for path, item in document.content["paths"].items():
        if path.startswith("x-"):
            continue
        if not path.startswith("/"):
            raise DeclarationError(f"The path {path!r} in the OpenAPI document must begin with '/'.")
        try:
            shared = document.resolve(item) or {}
        except Unsupported as error:
            raise DeclarationError(f"The path {path} cannot be read: {error}") from None
        for method, spec in shared.items():
            if method.upper() in _METHODS:
                parameters = [*(shared.get("parameters") or ()), *(spec.get("parameters") or ())]
                inherited = {"servers": shared.get("servers"), "security": document.content.get("security")}
                yield _Entry(method.upper(), path, {**inherited, **spec, "parameters": parameters})


def _named(document: Document) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for entry in _entries(document):
        by_route = "_".join(re.findall(r"[^\W_]+", f"{entry.method.lower()} {entry.path}"))
        name = str(entry.spec.get("operationId") or by_route)
        while name in entries:
            name = f"{name}_{by_route}"
        entries[name] = entry
    return entries


def _tool(
    name: str,
    entries: Mapping[str, _Entry],
    document: Document,
    client: ApiClient,
    base_url: str | None,
    selection: Selection,
) -> Tool:
    method, path, spec = entries[name]
    try:
        supplied = client.supplied(spec["security"])
        operation = Operation(document, path, spec, supplied)
        server = base_url or document.server(spec["servers"])
    except _MALFORMED as error:
        raise Unsupported(f"{method} {path} is not valid OpenAPI ({describe(error)}).") from error
    if not server:
        raise DeclarationError("The document gives no whole address for its server. Pass base_url=.")

    def send(arguments: Mapping[str, Any], ctx: ToolContext) -> Any:
        request = operation.request(arguments)
        for (location, key), text in supplied.items():
            request.query = [pair for pair in request.query if ("query", pair[0]) != (location, key)]
            request.add(location, key, text)
        if method not in READS + _IDEMPOTENT:
            request.headers["idempotency-key"] = ctx.idempotency_key or uuid.uuid4().hex
        return client.send(method, server, request, tool.timeout)

    texts = dict.fromkeys(str(spec[key]).strip() for key in ("summary", "description") if spec.get(key))
    plain = Tool(
        lambda arguments, ctx: send(arguments.values, ctx),
        SchemaParameters(operation.schema),
        {
            "name": name,
            "description": "\n".join(texts)[:_LONGEST_DESCRIPTION] or f"{method} {path}",
            "readonly": method in READS,
            "idempotent": method in _IDEMPOTENT,
        },
        function=lambda **arguments: send(arguments, ToolContext()),
        is_async=False,
    )
    tool = configured(plain, entries, selection)
    return tool
