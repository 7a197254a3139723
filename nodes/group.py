"""A node in which a model works with a set of tools until it can answer."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from ..common.errors import DeclarationError, did_you_mean
from ..tools.options import several
from ..tools.toolset import Toolset
from .builtins import FinalAnswer
from .models.protocols import protocol_named
from .node import Departure, Instructions, ModelChoice, Node, Visit
from .offering import Catalog
from .rounds import GroupOptions, Rounds


class ToolGroup(Node):
    """The model-and-tools loop, over these tools only. Unset options are taken from the workflow.

    Args:
        description: What the group is for; a router's model chooses by it.
        instructions: Added to the workflow's. Text, or a function of the state.
        output: The type of the final answer, which becomes `run.output`.
        into: A state key that receives the answer.
        tool_choice: `auto`, `none`, `required` or a tool's name. A forced choice holds for the first turn.
        strict: Ask the provider to hold arguments to their schemas. References then fit only text.
        hand_back: Let the model return what is left of a request to the router above the group.
        search_above: A group with more tools offers only the `top_k` that fit the request, and a search.
        embeddings: A LangChain `Embeddings` that makes this search hybrid.
    """

    kind = "group"
    needs_model = True

    def __init__(
        self,
        tools: Iterable[Any],
        *,
        description: str = "",
        instructions: Instructions = None,
        model: Any = None,
        output: Any = None,
        into: str | None = None,
        max_rounds: int | None = None,
        protocol: str | None = None,
        tool_choice: Any = "auto",
        strict: bool = False,
        hand_back: bool = False,
        search_above: int = 30,
        top_k: int = 15,
        embeddings: Any = None,
    ) -> None:
        self.tools, self.description = Toolset(tools), description
        self.model = None if model is None else ModelChoice(model)
        self.state_keys = several(into)
        choice = getattr(tool_choice, "name", None) or getattr(tool_choice, "__name__", tool_choice)
        valid = ["auto", "none", "required", *self.tools.by_name]
        if choice not in valid:
            raise DeclarationError(
                f"tool_choice={choice!r} is not 'auto', 'none', 'required' or one of the group's tools."
                f"{did_you_mean(choice, valid)}"
            )
        self.options = GroupOptions(
            instructions=instructions,
            final=None if output is None else FinalAnswer(output),
            into=into,
            max_rounds=max_rounds,
            protocol=protocol_named(protocol) if protocol else None,
            choice=choice,
            hand_back=hand_back,
        )
        self.output = output
        self._search = {
            "search_above": search_above,
            "top_k": top_k,
            "embeddings": embeddings,
            "strict": strict,
        }

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(
            self.tools, final=self.options.final.tool if self.options.final else None, **self._search
        )

    def detours(self, router: str | None) -> Sequence[str]:
        return [router] if self.options.hand_back and router else []

    async def run(self, visit: Visit) -> Departure:
        return await Rounds(
            visit, self.options, self.catalog, (self.model or visit.place.model).adapters
        ).run()
