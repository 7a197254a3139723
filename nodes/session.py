"""A run while this process drives it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.errors import GraphDrained, GraphInterrupt, GraphRecursionError
from langgraph.runtime import RunControl
from langgraph.types import interrupt

from ..common.blocking import on_sigterm, uninterrupted
from ..common.collector import crowd
from ..common.errors import ToolweaveError, describe
from ..common.masking import Masker
from ..state.doubts import is_doubtful
from ..state.entries import Entry
from ..state.journal import UNTRUSTED
from ..state.requests import Request
from ..state.tenure import Tenure
from .duplicates import Writes
from .events import Event
from .slots import Mailbox

Listener = Callable[[Event], object]
_log = logging.getLogger("toolweave")


class Paused(BaseException):
    """Nothing more can run until a person decides. A skill's `except Exception` must not swallow it."""

    def __init__(self, requests: Sequence[Request] = ()) -> None:
        self.requests = list(requests)

    def interrupt(self) -> None:
        """Stop the graph. Decisions live in the database, so a value passed on resuming is ignored."""
        shown = [
            {"id": r.id, "kind": r.kind, "tool": r.tool, "arguments": r.arguments, "question": r.question}
            for r in self.requests
        ]
        while True:
            interrupt({"toolweave_requests": shown})


class Stopped(ToolweaveError):
    """The run was cancelled, or its process is shutting down."""


class Session:
    def __init__(
        self, tenure: Tenure, user: Any, *, exempt: Collection[str] = (), listeners: Sequence[Listener] = ()
    ) -> None:
        self.journal, self.run_id = tenure.journal, tenure.journal.run_id
        self.user, self.user_id = user, tenure.row["user_id"]
        self.exempt, self.listeners = exempt, listeners
        self.streaming = False
        """Somebody wants the model's text as it comes."""
        self.status = "done"
        self.output: Any = None
        self.failed_node: str | None = None
        """The user's own node whose exception ends the run."""
        self.control = RunControl()
        self.mailbox = Mailbox(self.journal.loop)
        self.steps: set[asyncio.Task[Any]] = set()
        self.halted: set[str] = set()
        self._calls: set[asyncio.Task[Any]] = set()
        mine = [entry for entry in self.journal.entries.values() if entry.run_id == self.run_id]
        self.writes = Writes(mine)
        self.tokens = sum(sum(entry.data.get("tokens", ())) for entry in mine)
        self._secrets = {secret for entry in mine for secret in entry.data.get("secrets", ())}
        self.mask = Masker(self._secrets)

    @property
    def secrets(self) -> list[Any]:
        return sorted(self._secrets, key=str)

    def keep_secret(self, secrets: Collection[Any]) -> None:
        if not self._secrets.issuperset(secrets):
            self._secrets.update(secrets)
            self.mask = Masker(self._secrets)

    def emit(self, event: Event) -> None:
        notify(self.listeners, event)

    @property
    def untrusted(self) -> str | None:
        mark = self.journal.entries.get(UNTRUSTED)
        return mark.name if mark else None

    def distrust(self, source: str) -> None:
        if self.untrusted is None:
            self.journal.save(Entry(UNTRUSTED, "mark", source, status="done"))

    def spawn(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Run a call in a task that outlives a cancelled graph step, so that a started write finishes."""
        task = asyncio.create_task(work)
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        return task

    async def wind_down(self, calls: Mapping["asyncio.Task[Any]", Entry]) -> None:
        """End these calls. A write that has started finishes its attempt, and begins no other."""
        keys = {entry.key for entry in calls.values()}
        self.halted |= keys
        for task, entry in calls.items():
            if not is_doubtful(entry):
                task.cancel()
        try:
            if calls:
                await uninterrupted(asyncio.gather(*calls, return_exceptions=True))
        finally:
            self.halted -= keys

    @property
    def stopping(self) -> bool:
        lease = self.journal.lease
        return self.control.drain_requested or lease.cancelling or lease.failure is not None

    def stop(self) -> None:
        """Start nothing more."""
        if not self.control.drain_requested:
            self.control.request_drain()
            for step in self.steps:
                step.cancel()

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """Marks the current task as one that `stop` ends, with `Stopped`."""
        task = asyncio.current_task()
        assert task
        self.steps.add(task)
        try:
            if self.stopping:
                raise asyncio.CancelledError
            yield
        except asyncio.CancelledError:
            if not self.stopping:
                raise
            task.uncancel()
            raise Stopped(f"Run {self.run_id!r} was stopped.") from None
        finally:
            self.steps.discard(task)

    async def _close(self, tenure: Tenure, error: BaseException | None) -> None:
        self.control.request_drain()
        while self._calls:
            await asyncio.wait(self._calls)
        status, message = self.status, None
        if isinstance(error, GraphInterrupt):
            status = "waiting"
        elif isinstance(error, Stopped | GraphDrained) or (
            error and not isinstance(error, Exception | SystemExit)
        ):
            status = "interrupted"
        elif isinstance(error, GraphRecursionError):
            status, message = (
                "failed",
                "The graph took too many steps. End its cycle, or raise Limits(steps=...).",
            )
        elif error:
            status, message = "failed", self.mask(describe(error))
            message = f"Node {self.failed_node!r} failed: {message}" if self.failed_node else message
            _log.debug("Run %s failed", self.run_id, exc_info=error)
        await tenure.end(status, output=self.output, error=message)


def notify(listeners: Sequence[Listener], event: Event) -> None:
    for listener in listeners:
        try:
            listener(event)
        except Exception:
            _log.exception("An observer failed on a %s event", event.kind)


@contextlib.asynccontextmanager
async def driving(tenure: Tenure, user: Any, **options: Any) -> AsyncIterator[Session]:
    """Drive a run inside the block. However the block ends, started writes finish and the run is let go."""
    session, loop = Session(tenure, user, **options), asyncio.get_running_loop()

    def stop() -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(session.stop)

    tenure.journal.lease.on_stop = stop
    failure: BaseException | None = None
    with on_sigterm(stop), crowd.joined():
        try:
            yield session
        except BaseException as error:
            failure = error
            raise
        finally:
            await uninterrupted(session._close(tenure, failure))
            tenure.journal.lease.on_stop = lambda: None  # a cycle would keep the whole journal in memory


@dataclass(frozen=True, slots=True)
class Scope:
    """Where in a run something happens: at the top, or inside a skill's or a sub-agent's call."""

    session: Session
    key: str = ""
    readonly: bool = False

    @property
    def depth(self) -> int:
        return self.key.count("/") + 1 if self.key else 0

    def extend(self, name: str) -> str:
        return f"{self.key}/{name}" if self.key else name
