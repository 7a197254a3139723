"""What Toolweave's nodes share: each visit is one LangGraph step, with an entry in the journal."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from langgraph.types import Command

from ..common.errors import UsageError, describe
from ..common.jsontext import digest
from ..state.entries import Entry
from ..state.run import LEDGER
from ..tools.limits import Limits
from ..tools.options import several
from ..tools.toolset import Toolset
from .events import NodeStarted
from .models.adapter import Adapter
from .models.protocols import Protocol
from .models.providers import adapters_for, split_name
from .session import Paused, Scope, Stopped
from .site import Site
from .state_shape import StateShape, Update

SCOPE = "__toolweave_scope"
RUN, ANSWER = ":run", ":answer"  # keys of the ledger that no node can be named
NO_TOOLS = Toolset([])
Instructions = str | Callable[[Any], str] | None


def merge_ledger(ledger: dict[str, Any], change: dict[str, Any]) -> dict[str, Any]:
    """A new run starts it afresh; within a run, visits add up."""
    if RUN in change:
        return dict(change)
    return ledger | {
        key: value if key[:1] == ":" else ledger.get(key, 0) + value for key, value in change.items()
    }


class ModelChoice:
    """What the user passed as `model`. It is built on first use, so declaring a workflow needs no key."""

    def __init__(self, model: Any) -> None:
        self.given = model
        for each in several(model):
            if isinstance(each, str):
                split_name(each)

    @cached_property
    def adapters(self) -> list[Adapter]:
        if self.given is None:
            raise UsageError(
                "This workflow needs a model. Pass model=... to Workflow, as in 'openai:gpt-4o-mini'."
            )
        return adapters_for(self.given)


@dataclass(frozen=True, slots=True, kw_only=True)
class Placement:
    """What a node knows of the workflow it stands in."""

    name: str
    shape: StateShape
    model: ModelChoice
    protocol: Protocol
    instructions: Instructions
    max_rounds: int
    limits: Limits
    chaining_hint: bool
    descriptions: Mapping[str, str]
    onward: Sequence[str] = ()
    """Where a node that may turn aside goes when it does not."""
    router: str | None = None
    """Where a group hands a request back to."""


@dataclass(slots=True)
class Departure:
    """How a visit ends: what it changes, and where the run goes."""

    updates: list[Update] = field(default_factory=list)
    goto: Any = None
    """None follows the node's edges."""
    answer: Any = None


class Visit:
    def __init__(
        self, place: Placement, values: Any, config: RunnableConfig, runtime: Runtime[Any], kind: str
    ) -> None:
        self.place = place
        self.scope: Scope = config["configurable"][SCOPE]
        self.session = self.scope.session
        self.values: dict[str, Any] = dict(values)
        ledger = self.values.get(LEDGER) or {}
        self.count: int = ledger.get(place.name, 0)
        info = runtime.execution_info
        assert info
        # Task ids change when a checkpoint is edited or forked, but nothing else tells Sends apart.
        counted = RUN in ledger and not was_sent(config)
        identity = (ledger[RUN], place.name, self.count) if counted else (info.task_id,)
        key = self.scope.extend(digest(*identity)[:16])
        self.entry = self.session.journal.entries.get(key) or Entry(key, "node", place.name, self.scope.key)
        self.entry.status, self.entry.ended = "running", None
        self.entry.data = {"type": kind, "checkpoint": info.checkpoint_id}
        self.callbacks = active_callbacks(config)
        self.session.journal.save(self.entry)

    @cached_property
    def state(self) -> Any:
        return self.place.shape.for_user(self.values)

    @cached_property
    def messages(self) -> list[BaseMessage]:
        return convert_to_messages(self.values.get("messages") or [])

    def system(self, *own: Instructions) -> str:
        parts = (part(self.state) if callable(part) else part for part in (self.place.instructions, *own))
        return "\n\n".join(filter(None, parts))

    def site(self, tools: Toolset, **more: Any) -> Site:
        options = {"state": lambda: self.state, "callbacks": self.callbacks, **more}
        return Site(self.scope, self.place.name, self.place.limits, tools, **options)


def was_sent(config: RunnableConfig) -> bool:
    """Whether the node was reached by a `Send`, of which several may run at once."""
    return tuple(config.get("metadata", {}).get("langgraph_path", ()))[:1] == ("__pregel_push",)


def active_callbacks(config: RunnableConfig) -> Any:
    manager = config.get("callbacks")
    return manager if getattr(manager, "handlers", None) else None


class Node(ABC):
    kind: ClassVar[str]
    description: str = ""
    tools: Toolset = NO_TOOLS
    model: ModelChoice | None = None
    needs_model = False
    state_keys: Sequence[str] = ()
    """The keys of the state that it names."""

    def detours(self, router: str | None) -> Sequence[str]:
        """Where it may send a run, other than along its edges."""
        return ()

    @abstractmethod
    async def run(self, visit: Visit) -> Departure: ...

    def as_step(self, place: Placement) -> Callable[..., Awaitable[Any]]:
        async def step(values: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
            visit = Visit(place, values, config, runtime, self.kind)
            session, entry = visit.session, visit.entry
            if session.listeners:
                session.emit(NodeStarted(session.run_id, place.name))
            try:
                with session.step():
                    done = await self.run(visit)
                updates = place.shape.as_one_step(done.updates)
                entry.end("done")
            except Paused as pause:
                entry.status = "waiting"
                pause.interrupt()
            except BaseException as error:
                if isinstance(error, Exception) and not isinstance(error, Stopped):
                    entry.end("failed", error=session.mask(describe(error)))
                else:
                    entry.status = "interrupted"
                raise
            finally:
                session.journal.save(entry)
            ledger = {place.name: 1} | ({} if done.answer is None else {ANSWER: done.answer})
            return Command(
                update=[*updates, (LEDGER, ledger)], goto=place.onward if done.goto is None else done.goto
            )

        return step
