"""A task, declared as a graph."""

import asyncio
import copy
from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from langchain_core.callbacks import Callbacks
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END, START
from langgraph.graph import MessagesState

from ..common.blocking import blocking, blocking_iterator, threaded, uninterrupted
from ..common.display import Displayed
from ..common.errors import DeclarationError, UsageError
from ..nodes.events import Event
from ..nodes.group import ToolGroup
from ..nodes.models.protocols import protocol_named
from ..nodes.node import Instructions, ModelChoice, Node
from ..nodes.session import Listener
from ..nodes.tool_call import ToolCall
from ..state import runs, tenure
from ..state.database import Database
from ..state.run import Run
from ..tools.functions import name_of
from ..tools.limits import Limits
from ..tools.options import ToolOptions, several
from ..tools.tool import Tool
from . import subagent
from .compiler import Compiled, Graph, compile_workflow
from .declaration import Branch, Declaration, only_declaring
from .durable import durable
from .lifecycle import Lifecycle

_GRAPH_KEYS = ("__pregel_", "checkpoint_ns", "checkpoint_id", "checkpoint_map")
_IN_PLACE_OF = {
    "invoke": "run(input)",
    "ainvoke": "arun(input)",
    "set_entry_point": "add_edge(START, name)",
    "set_finish_point": "add_edge(name, END)",
}


def _require_id(run_id: str | None) -> None:
    if isinstance(run_id, Run):
        raise UsageError("This takes a run's id, not the run. Pass run.id.")


def _check_start(thread: str | None = None, config: RunnableConfig | None = None) -> None:
    if only_declaring.get():
        raise UsageError(
            "The file runs its workflow when it is imported, so every command would run it again. "
            'Move that code under `if __name__ == "__main__":`.'
        )
    given = (config or {}).get("configurable", {})
    # A config that a graph's node passes on has a namespace, and its thread is that graph's own.
    if thread is None and "thread_id" in given and "checkpoint_ns" not in given:
        raise UsageError(f"A thread_id in config is not used. Pass thread={given['thread_id']!r}.")


def _detached(config: RunnableConfig) -> RunnableConfig:
    """Under the config of another graph's node, the run's state would go to that graph's checkpoints."""
    given = config.get("configurable", {})
    own = {key: value for key, value in given.items() if not key.startswith(_GRAPH_KEYS)}
    return {**config, "configurable": own}


class Workflow(Displayed):
    """A graph of routers, tool groups, gates and plain LangGraph nodes, whose runs are kept in SQL.

    Args:
        model: A LangChain chat model or `"provider:name"`; or a list of them, the later ones as fallbacks.
        tools: Short for a graph of one `ToolGroup`.
        state: A TypedDict, dataclass or pydantic model. It gets `messages` if it has none.
        db: A SQLAlchemy URL or Engine; by default `$TOOLWEAVE_DB`, else SQLite in `.toolweave/`.
        instructions: The system text, or a function of the state that returns it.
        max_rounds: Model turns in one visit to a group; past it the run fails.
        protocol: `native`, `functions`, `json` or `react`.
        description: What another workflow's model is told when this one is its tool.
        chaining_hint: Tell the model how to pass one call's result to another.
        exempt: Tools that may write without approval although the thread holds untrusted text.
        observers: Functions that get every event of every run. They must not block.
    """

    def __init__(
        self,
        name: str,
        *,
        model: Any = None,
        tools: Iterable[Any] | None = None,
        state: Any = None,
        db: Any = None,
        instructions: Instructions = None,
        max_rounds: int = 10,
        protocol: str = "native",
        description: str = "",
        limits: Limits | None = None,
        chaining_hint: bool = True,
        exempt: Iterable[Any] = (),
        observers: Sequence[Listener] = (),
    ) -> None:
        self.name, self.db = runs.check_name("A workflow's name", name), db
        self.observers = [observers] if callable(observers) else list(observers)
        self.declared = Declaration(
            name=name,
            summary=description or f"Hands a task to the {name} workflow, and returns its answer.",
            state=state or MessagesState,
            model=ModelChoice(model),
            protocol=protocol_named(protocol),
            instructions=instructions,
            max_rounds=max_rounds,
            limits=limits or Limits(),
            chaining_hint=chaining_hint,
            exempt=[getattr(tool, "name", tool) for tool in several(exempt)],
        )
        self._shorthand = False
        if tools is not None:
            self.add_node("agent", ToolGroup(tools)).add_edge(START, "agent").add_edge("agent", END)
            self._shorthand = True

    def __repr__(self) -> str:
        return f"Workflow({self.name!r})"

    if not TYPE_CHECKING:  # a type checker would take any attribute for granted

        def __getattr__(self, name: str) -> Any:
            if name in _IN_PLACE_OF:
                raise AttributeError(f"A Workflow has no {name}. Use flow.{_IN_PLACE_OF[name]}.")
            return super().__getattribute__(name)

    def _changing(self) -> Declaration:
        if self._shorthand:
            raise DeclarationError(
                f"Workflow {self.name!r} was given tools=, which is a whole graph. "
                "Leave that out, and add ToolGroup([...]) as a node."
            )
        self.__dict__.pop("compiled", None)
        return self.declared

    def add_node(self, name: Any, node: Any = None, *, description: str = "", **options: Any) -> Self:
        """Add a Router, ToolGroup, Gate, ToolCall, tool, workflow or any LangGraph node.

        `description` is what a router's model chooses it by. `options` go to LangGraph's `add_node`.
        """
        if isinstance(name, Node) or not (node is None or isinstance(name, str)):
            raise DeclarationError("add_node takes the name first, as in flow.add_node('billing', node).")
        if isinstance(node, type) and issubclass(node, Node):
            raise DeclarationError(f"Node {name!r} is the class {node.__name__}. Write {node.__name__}(...).")
        if isinstance(name, str) and node is None:
            raise DeclarationError(f"Node {name!r} has nothing to run. Write flow.add_node({name!r}, node).")
        if node is None:
            name, node = name_of(name), name
        declared = self._changing()
        if name in (START, END, *declared.nodes):
            raise DeclarationError(f"There is already a node {name!r}. Choose another name.")
        if set(name) & set(":|"):
            raise DeclarationError(f"{name!r} cannot name a node: it holds ':' or '|'. Choose another name.")
        if isinstance(node, Tool | Workflow):
            node = ToolCall(node) if isinstance(node, Tool) else node.compile()
        if not (callable(node) or hasattr(node, "invoke") or hasattr(node, "as_step")):
            remedy = (
                "Wrap a list of tools in ToolGroup([...])." if isinstance(node, list) else "Pass a function."
            )
            raise DeclarationError(f"Node {name!r} is a {type(node).__name__}, which cannot be run. {remedy}")
        declared.nodes[name], declared.node_options[name], declared.descriptions[name] = (
            node,
            options,
            description,
        )
        return self

    def add_edge(self, source: str | Sequence[str], target: str) -> Self:
        """With several sources, `target` waits for all of them."""
        if target is None or isinstance(target, list | tuple | set | dict):
            raise DeclarationError(
                f"An edge leads to one node's name or to END, not to {target!r:.60}. "
                "For parallel branches, add an edge to each."
            )
        self._changing().edges.append((several(source), target))
        return self

    def add_conditional_edges(
        self, source: str, path: Any, path_map: dict[Hashable, str] | list[str] | None = None
    ) -> Self:
        if not (callable(path) or hasattr(path, "invoke")):
            raise DeclarationError(
                "add_conditional_edges takes a function of the state, then its destinations, "
                f"as in flow.add_conditional_edges({source!r}, choose, ['a', 'b'])."
            )
        self._changing().branches.append(Branch(source, path, path_map))
        return self

    @cached_property
    def compiled(self) -> Compiled:
        return compile_workflow(self.declared.with_checked_branches(), self.db)

    @cached_property
    def database(self) -> Database:
        return Database.open(self.db)

    def compile(self) -> Graph:
        """The workflow as a LangGraph graph. Raises `DeclarationError` with every problem it has."""
        return durable(self.compiled, lambda: self.database)

    def replace(self, *, model: Any = None, db: Any = None) -> "Workflow":
        """A copy that uses another model, wherever a node names none, or another database."""
        other = copy.copy(self)
        other.__dict__.pop("compiled", None)
        other.declared = self.declared.copy(self.declared.model if model is None else ModelChoice(model))
        if db is not None:
            other.db = db
            other.__dict__.pop("database", None)
        return other

    def as_tool(self, **options: Unpack[ToolOptions]) -> Tool:
        """This workflow as a sub-agent. A workflow given among `tools` is taken like this."""
        return subagent.as_tool(self.declared, lambda: self.compiled, options)

    def _lifecycle(
        self, config: RunnableConfig | None = None, callbacks: Callbacks = None, *listeners: Listener
    ) -> Lifecycle:
        config = config if callbacks is None else {**(config or {}), "callbacks": callbacks}
        config = config and _detached(config)
        return Lifecycle(self.compiled, self.database, config, [*self.observers, *listeners], bool(listeners))

    async def arun(
        self,
        input: Any,
        *,
        run_id: str | None = None,
        thread: str | None = None,
        user: Any = None,
        config: RunnableConfig | None = None,
        callbacks: Callbacks = None,
    ) -> Run:
        """Run until the end or until a person is needed. A run that fails is returned, not raised.

        `input` is text, messages, or state values. A known `run_id` with the same input continues that
        run. `thread` continues a conversation. `config` and `callbacks` are LangChain's.
        """
        _check_start(thread, config)
        return await self._lifecycle(config, callbacks).start(input, run_id, thread, user)

    async def aresume(
        self,
        run_id: str,
        *,
        user: Any = None,
        config: RunnableConfig | None = None,
        callbacks: Callbacks = None,
    ) -> Run:
        """Continue a waiting, interrupted or failed run. Finished calls do not run again.

        `user` gives the run's user as they are now, if their scopes may have changed.
        """
        _check_start()
        _require_id(run_id)
        return await self._lifecycle(config, callbacks).resume(run_id, user)

    async def astream(
        self,
        input: Any = None,
        *,
        run_id: str | None = None,
        thread: str | None = None,
        user: Any = None,
        config: RunnableConfig | None = None,
        callbacks: Callbacks = None,
    ) -> AsyncIterator[Event]:
        """Run, or with only a `run_id` resume, and yield events. Closing it early interrupts the run."""
        _check_start(thread, None if input is None else config)
        _require_id(run_id)
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        life = self._lifecycle(config, callbacks, events.put_nowait)
        if input is None and run_id is None:
            raise UsageError("Pass an input to start a run, or a run_id to resume one.")
        resuming = input is None and run_id
        task = asyncio.create_task(
            life.resume(resuming, user) if resuming else life.start(input, run_id, thread, user)
        )
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            task.result()
        finally:
            if task.cancel():
                await uninterrupted(asyncio.wait([task]))

    async def acancel(self, run_id: str) -> Run:
        """Started writes finish first. If they take more than a few seconds, the run is still `running`."""
        await self.aget(run_id)
        await tenure.cancel(self.database, run_id)
        return await self.aget(run_id)

    def get(self, run_id: str) -> Run:
        _require_id(run_id)
        return self._lifecycle().get(run_id)

    def submit(
        self, input: Any, *, run_id: str | None = None, thread: str | None = None, user: Any = None
    ) -> Run:
        """Store a run as `queued`, for `toolweave worker` to run. A known `run_id` is not queued twice."""
        _check_start()
        submission = self._lifecycle().submission(input, run_id, thread, user)
        self.database.submit(partial(runs.create, submission=submission, lease=None)).result()
        return self.get(submission.run_id)

    run = blocking(arun)
    resume = blocking(aresume)
    stream = blocking_iterator(astream)
    cancel = blocking(acancel)
    aget = threaded(get)
    asubmit = threaded(submit)
