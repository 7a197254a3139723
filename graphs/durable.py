"""The graph that `Workflow.compile` hands out: LangGraph's own, with each invocation kept as a run."""

import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from ..common.blocking import iterate, running_loop, threaded
from ..common.errors import NotPermitted, UsageError
from ..common.jsontext import digest
from ..common.users import id_of, storable
from ..nodes.node import SCOPE
from ..nodes.session import Scope, Session, driving
from ..state.database import Database
from ..state.run import Run
from ..state.runs import Submission, check_name, last_of_thread
from ..state.tenure import Tenure
from .compiler import Compiled, Graph
from .driver import bind, first_update, output_of
from .inputs import as_update


class DurableGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """Checkpoints are always synchronous, whatever `durability` says: a resume depends on them."""

    workflow: Compiled
    database: Callable[[], Database]

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        scope = ensure_config(config).get("configurable", {}).get(SCOPE)
        loop = scope.session.journal.loop if scope else None  # as part of a run, it stays on that run's loop
        if loop and loop is running_loop():
            raise UsageError(
                "This would block the run that it is part of. In async code, use ainvoke or astream."
            )
        return iterate(self.astream(input, config, **options), loop)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        options["durability"] = "sync"
        given = ensure_config(config).get("configurable", {})
        if SCOPE in given and given.get("checkpoint_ns"):  # a node of another workflow, and part of its run
            async for chunk in super().astream(input, config, **options):
                yield chunk
            return
        nested = bool(given.get("checkpoint_ns"))
        resuming = input is None or isinstance(input, Command)
        if not resuming:
            # As a subgraph it is handed all of its parent's state.
            known = (
                {k: v for k, v in input.items() if k in self.workflow.shape.keys}
                if nested and isinstance(input, dict)
                else input
            )
            input = as_update(known, self.workflow.shape)
        tenure = await self._take(given, None if resuming or nested else input, nested)
        user = given.get("user") or Run(tenure.journal.database, tenure.row, self.workflow.types).user
        async with driving(tenure, storable(user), exempt=self.workflow.declared.exempt) as session:
            scope = Scope(session)
            if nested:
                config = {**(config or {}), "configurable": {**given, SCOPE: scope}}
            else:
                config = bind(scope, {**(config or {}), "configurable": given})
                options["control"] = options.get("control") or session.control
                input = input if resuming else await first_update(self.workflow, scope, input, empty=False)
            chunks: Any = super().astream(input, config, **options)
            async with aclosing(chunks):  # its steps must end before the run is let go
                async for chunk in chunks:
                    yield chunk
            if not nested:
                await self._conclude(session)

    async def _take(self, given: dict[str, Any], update: dict[str, Any] | None, nested: bool) -> Tenure:
        compiled, database = self.workflow, type(self).database()
        thread, run_id = check_name("thread_id", given.get("thread_id") or secrets.token_hex(8)), None
        if nested:
            thread = run_id = digest(thread, given["checkpoint_ns"])[:16]
        elif update is None and (last := await threaded(database.read)(lambda c: last_of_thread(c, thread))):
            if last["workflow"] != compiled.declared.name:
                raise UsageError(f"Thread {thread!r} belongs to the workflow {last['workflow']!r}.")
            if given.get("user") is not None and id_of(given["user"]) != last["user_id"]:
                raise NotPermitted(f"Thread {thread!r} belongs to another user.")
            return await Tenure.claim(database, last["id"], compiled.types, reopen=True, whole_thread=True)
        submission = Submission.of(
            compiled.declared.name, update, storable(given.get("user")), run_id, thread, compiled.types
        )
        return await Tenure.take(database, submission, compiled.types, whole_thread=update is None)

    async def _conclude(self, session: Session) -> None:
        snapshot = await self.aget_state({"configurable": {"thread_id": session.journal.thread}})
        if snapshot.next or snapshot.interrupts:
            session.status = "waiting"
        else:
            session.output = output_of(snapshot.values)


def durable(compiled: Compiled, database: Callable[[], Database]) -> Graph:
    graph = compiled.graph.copy()
    # LangGraph copies a graph by calling its class, so what must survive a copy lives on a class.
    graph.__class__ = type(
        "DurableGraph", (DurableGraph,), {"workflow": compiled, "database": staticmethod(database)}
    )
    return graph
