"""A node that chooses where the run goes next."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from langgraph.types import Send

from ..common.errors import DeclarationError, RunFailure, did_you_mean, listing
from ..tools.options import several
from ..tools.tool import Tool
from ..tools.toolset import Toolset
from .attempt import evaluate
from .model_turn import Model
from .models.prompt import Offer, Prompt
from .models.protocols import protocol_named
from .models.transcript import exchanges_of
from .node import NO_TOOLS, Departure, Instructions, ModelChoice, Node, Visit

_PREFIX = "route_to_"
_TASK = "Call the one function whose destination should handle what is still open of the user's request."


@lru_cache(maxsize=256)
def _offer(destinations: tuple[tuple[str, str], ...]) -> Offer:
    specs = ({"name": _PREFIX + name, "description": description} for name, description in destinations)
    return Offer(Toolset(Tool.from_schema(spec, dict) for spec in specs))


class Router(Node):
    """`Router(["a", "b"])` lets the model choose by each destination's description.

    `Router(function, ["a", "b"])` asks a function of the state, which may return several destinations to
    run in parallel. When nothing is chosen the run goes to `default`, or else to the first destination.
    """

    kind = "router"

    def __init__(
        self,
        choose: Callable[[Any], Any] | Sequence[str],
        destinations: Sequence[str] | None = None,
        *,
        default: str | None = None,
        description: str = "",
        instructions: Instructions = None,
        model: Any = None,
        protocol: str | None = None,
    ) -> None:
        self.function = choose if callable(choose) else None
        self.destinations: list[str] = list(several(destinations if callable(choose) else choose))
        if not self.destinations:
            raise DeclarationError(
                "A Router needs destinations: Router(['a', 'b']) or Router(function, ['a', 'b'])."
            )
        self.default = default or self.destinations[0]
        self.description, self._instructions = description, instructions
        self.needs_model = self.function is None
        self.model = None if model is None else ModelChoice(model)
        self._protocol = protocol_named(protocol) if protocol else None

    def detours(self, router: str | None) -> Sequence[str]:
        return list(dict.fromkeys([*self.destinations, self.default]))

    async def run(self, visit: Visit) -> Departure:
        chosen = await (
            evaluate(partial(self.function, visit.state)) if self.function else self._ask_model(visit)
        )
        route = list(several(chosen)) or [self.default]
        names = [target.node if isinstance(target, Send) else target for target in route]
        for name in names:
            if name not in self.detours(None):
                raise RunFailure(
                    f"Router {visit.place.name!r} chose {name!r}, which is not one of its destinations "
                    f"({listing(self.destinations)}).{did_you_mean(name, self.destinations)}"
                )
        visit.entry.data |= {"route": names} | ({} if several(chosen) else {"default": True})
        return Departure(goto=route)

    async def _ask_model(self, visit: Visit) -> str | None:
        place = visit.place
        offer = _offer(tuple((name, place.descriptions.get(name, "")) for name in self.destinations))
        turns = [turn for turn in visit.session.journal.children(visit.entry.key) if turn.status == "done"]
        if not turns:
            model = Model(
                (self.model or place.model).adapters, self._protocol or place.protocol, visit.entry.key, set()
            )
            prompt = Prompt(visit.system(self._instructions, _TASK), exchanges_of(visit.messages), offer)
            turns = [(await model.ask(visit.site(NO_TOOLS), prompt, 0)).entry]
        names = (name for name, _ in turns[0].data["calls"])
        picked = (offer.tools.find(name) or offer.tools.find(_PREFIX + name) for name in names)
        return next((tool.name.removeprefix(_PREFIX) for tool in picked if tool), None)
