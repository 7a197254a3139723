"""Finds the tools that a request needs among many."""

from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

from ..common.errors import DeclarationError, ToolError, UsageError
from .terms import spaced
from .text_index import Document, TextIndex
from .tool import Tool, as_tool

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


class ToolIndex:
    """Searches the names, descriptions and parameters of tools, or of plain OpenAI tool definitions.

    It compares words, and with `embeddings` meanings as well.
    """

    def __init__(self, tools: Iterable[Any], embeddings: "Embeddings | None" = None) -> None:
        if callable(tools) or isinstance(tools, str | Mapping):
            raise DeclarationError("ToolIndex takes a list of tools. Write ToolIndex([...]).")
        self.tools = [
            Tool.from_schema(source, _no_handler) if isinstance(source, Mapping) else as_tool(source)
            for source in tools
        ]
        self._index = TextIndex([_document(tool) for tool in self.tools], embeddings)

    def __len__(self) -> int:
        return len(self.tools)

    def search(
        self, query: str, k: int = 10, *, among: Container[str] | None = None, fill: bool = True
    ) -> list[Tool]:
        """The `k` best tools, best first. `among` limits the search to the tools with those names.

        Where fewer match, others follow in the order of their declaration, unless `fill` is False.
        """
        if not isinstance(query, str):
            raise UsageError(f"The query must be text, not a {type(query).__name__}.")
        if k < 0:
            raise UsageError(f"k={k} is not a number of tools. Pass 0 or more.")
        order, matching = self._index.rank(query)
        ranked = (self.tools[position] for position in (order if fill else order[:matching]))
        return list(islice((tool for tool in ranked if among is None or tool.name in among), k))


def _no_handler(**_: Any) -> NoReturn:
    raise ToolError("This tool is only a definition. Give it a handler with Tool.from_schema(spec, handler).")


def _document(tool: Tool) -> Document:
    schemas = list(_schemas(tool.parameters.schema))
    names = [spaced(name) for schema in schemas for name in schema.get("properties", ())]
    choices = [str(choice) for schema in schemas for choice in schema.get("enum", ())]
    return Document(
        title=spaced(tool.name),
        body=" ".join([tool.description, *names, *choices]),
        details=" ".join(str(schema["description"]) for schema in schemas if "description" in schema),
    )


def _schemas(schema: Any) -> Iterator[dict[str, Any]]:
    """A JSON Schema and all those inside it."""
    if isinstance(schema, list):
        for branch in schema:
            yield from _schemas(branch)
    elif isinstance(schema, dict):
        yield schema
        yield from _schemas([schema[keyword] for keyword in _SUBSCHEMAS if keyword in schema])
        for keyword in ("properties", "$defs", "definitions"):
            yield from _schemas(list(schema.get(keyword, {}).values()))
