"""What a model is asked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.utils.function_calling import convert_to_openai_function

from ...common.jsontext import dumps
from ...tools.toolset import Toolset
from .transcript import Exchange, estimate_tokens

_NAMED = ("properties", "$defs")


class Offer:
    """Tools on offer. The same object serves every round that offers them, so they are converted once."""

    def __init__(self, tools: Toolset, *, strict: bool = False) -> None:
        self.tools, self.strict = tools, strict
        self.converted: WeakKeyDictionary[Any, dict[object, Any]] = WeakKeyDictionary()
        """For each adapter. A router's offer outlives workflows, and must not keep their models alive."""

    @cached_property
    def functions(self) -> list[dict[str, Any]]:
        plain = [self.tools.definition(tool) for tool in self.tools]
        return (
            [convert_to_openai_function(_all_required(f), strict=True) for f in plain]
            if self.strict
            else plain
        )

    @cached_property
    def tokens(self) -> int:
        return estimate_tokens(dumps(self.functions))


def _all_required(schema: Any) -> Any:
    """OpenAI's strict mode wants every field required and every object closed, and takes no defaults."""
    if isinstance(schema, list):
        return [_all_required(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    strict = {key: _all_required(item) for key, item in schema.items() if key not in ("default", *_NAMED)}
    for key in schema.keys() & _NAMED:
        strict[key] = {name: _all_required(item) for name, item in schema[key].items()}
    if "properties" in schema:
        strict |= {"required": list(schema["properties"]), "additionalProperties": False}
    if "default" in schema:  # the model must now send it
        strict["description"] = (
            f"{schema.get('description', '')} Default: {dumps(schema['default'])}.".strip()
        )
    if "$ref" in strict and len(strict) > 1:  # a reference may have nothing beside it
        strict["anyOf"] = [{"$ref": strict.pop("$ref")}]
    return strict


@dataclass(frozen=True, slots=True)
class Prompt:
    system: str
    exchanges: list[Exchange]
    offer: Offer
    choice: str = "auto"
    """`auto`, `none`, `required`, or a tool's wire name."""
    reply_id: str = ""
    callbacks: Any = None
