"""What a running tool may know and do, beyond its arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..common.errors import UsageError


class Memory(Protocol):
    """One user's notes, kept across runs. Each note is a JSON value under an id."""

    async def put(self, note_id: str, note: Any) -> None: ...

    async def all(self) -> dict[str, Any]: ...

    async def delete(self, note_id: str) -> bool: ...


class Host(Protocol):
    """The run's side of a `ToolContext`."""

    @property
    def state(self) -> Any: ...

    @property
    def memory(self) -> Memory: ...

    @property
    def untrusted(self) -> str | None: ...

    def distrust(self, source: str) -> None: ...

    def call(self, tool: Any, arguments: Mapping[str, Any]) -> Any: ...


@dataclass(slots=True, kw_only=True)
class ToolContext:
    """Annotate a tool's parameter with this type to receive it. The model never sees that parameter."""

    user: Any = None
    """The `user` given to `run`."""
    idempotency_key: str = ""
    """The same for every attempt of this call, also after a crash, and for no other call."""
    run_id: str = ""
    thread: str = ""
    call_id: str = ""
    """The id under which the model knows this call."""
    attempt: int = 1
    updates: list[tuple[str, Any]] = field(default_factory=list)
    host: Host | None = field(default=None, repr=False)

    @property
    def _run(self) -> Host:
        if self.host is None:
            raise UsageError("This ToolContext belongs to no run. Call the tool through a Workflow.")
        return self.host

    @property
    def state(self) -> Any:
        """The graph's state, with the updates of the calls that have ended. Change it with `update`."""
        return self._run.state

    def update(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Update the state through its reducers, if this call succeeds."""
        self.updates += {**(values or {}), **more}.items()

    def call(self, tool: Any, arguments: Mapping[str, Any] | None = None, /, **more: Any) -> Any:
        """Call another tool, given as itself or by name. Await it in an async tool.

        Raises `CallFailed` unless the call succeeds. After a crash or an approval the calling function
        starts again from its top and finished calls return their recorded results, so it must keep its
        side effects in these calls and make them with the same arguments each time.
        """
        return self._run.call(tool, {**(arguments or {}), **more})

    @property
    def memory(self) -> Memory:
        return self._run.memory

    @property
    def untrusted(self) -> str | None:
        """The source of untrusted text in this thread, or None while there is none."""
        return self._run.untrusted

    def distrust(self, source: str) -> None:
        """Note that this call's result holds text from `source`, so later writes need approval."""
        self._run.distrust(source)
