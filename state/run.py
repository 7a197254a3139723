"""A run as users see it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, select

from ..common.display import Displayed
from . import tables
from .database import Database
from .entries import Entry, read_entries
from .objects import Types
from .requests import Request, is_pending, read_requests
from .runs import FINISHED, RunRow, status_of
from .unpacking import Unpacker

if TYPE_CHECKING:
    from .trace import Trace

LEDGER = "toolweave"
"""The state channel in which the engine counts each node's visits."""
Reduce = Callable[[Mapping[str, Any], Sequence[tuple[str, Any]]], dict[str, Any]]


def _append_messages(values: Mapping[str, Any], updates: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Without the workflow its reducers are not known, so only messages can be added."""
    added = [message for key, value in updates if key == "messages" for message in value]
    return {**values, "messages": [*values.get("messages", ()), *added]}


class Run(Displayed):
    """A run's status when it was read. `get` reads it again; the larger parts load on first use."""

    def __init__(
        self, database: Database, row: RunRow, types: Types | None = None, reduce: Reduce = _append_messages
    ) -> None:
        self.database, self._row, self._types, self._reduce = database, row, types, reduce
        self.id: str = row["id"]
        self.workflow: str = row["workflow"]
        self.thread: str = row["thread"]
        self.user_id: str | None = row["user_id"]
        self.status = status_of(row, database.owner)
        """`queued`, `running`, `waiting`, `interrupted`, `done`, `failed` or `cancelled`."""
        self.created: float = row["created"]
        self.updated: float = row["updated"]

    def __repr__(self) -> str:
        error = f", error={self.error!r}" if self.status == "failed" else ""
        return f"Run(id={self.id!r}, workflow={self.workflow!r}, status={self.status!r}{error})"

    def _unpack(self, body: bytes | None) -> Any:
        unpacker = Unpacker(self.thread, self._types)
        if body and b'{"$' in body:
            self.database.read(lambda connection: unpacker.fetch(connection, [body]))
        return unpacker.unpack(body) if body else {}

    @cached_property
    def _submission(self) -> Any:
        return self._unpack(self._row["submission"])

    @cached_property
    def _outcome(self) -> Any:
        return self._unpack(self._row["outcome"])

    @property
    def input(self) -> Any:
        return self._submission["input"]

    @property
    def user(self) -> Any:
        return self._submission["user"]

    @property
    def output(self) -> Any:
        """The state's `output` if it has one, else the last group's answer. None until the run is done."""
        return self._outcome.get("output")

    @property
    def error(self) -> str | None:
        return self._outcome.get("error")  # type: ignore[no-any-return]

    def _read_requests(self, *conditions: Any) -> list[Request]:
        mine = (tables.requests.c.thread == self.thread) & (tables.requests.c.run_id == self.id)
        return self.database.read(
            lambda connection: read_requests(self.database, connection, mine, *conditions)
        )

    @cached_property
    def pending(self) -> list[Request]:
        """The requests that wait for a person, oldest first."""
        return self._read_requests(is_pending())

    @cached_property
    def requests(self) -> list[Request]:
        """All its requests, decided or not."""
        return self._read_requests()

    def entries(self, types: Types | None = None) -> list[Entry]:
        """Its journal, unmasked. Without `types`, messages are plain dicts."""
        unpacker, mine = Unpacker(self.thread, types), tables.journal.c.run_id == self.id
        return self.database.read(lambda connection: read_entries(connection, unpacker, mine))

    @cached_property
    def trace(self) -> "Trace":
        from .trace import Trace

        return Trace(self)

    @cached_property
    def state(self) -> dict[str, Any]:
        """The graph's state, including what an unfinished group has done so far."""
        values, updates = self.checkpointed()
        return {key: value for key, value in self._reduce(values, updates).items() if key != LEDGER}

    def checkpointed(self) -> tuple[dict[str, Any], list[tuple[str, Any]]]:
        """The values of its last checkpoint, and the updates that are only in the journal."""
        from . import checkpoints
        from .conversation import apply_findings, unmerged

        types, stored = self._types or Types(), tables.checkpoints
        query = select(stored).filter_by(thread=self.thread, namespace="", run_id=self.id)

        def read(connection: Connection) -> tuple[str, dict[str, Any], list[Any]]:
            row = connection.execute(query.order_by(stored.c.id.desc()).limit(1)).first()
            if row is None:
                return "", {}, []
            return row.id, *checkpoints.state_values(connection, row, Unpacker(self.thread, types))

        checkpoint_id, values, written = self.database.read(read)
        if self.status == "done":
            return values, []
        entries = self.entries(types)
        apply_findings(entries, self.requests)
        # A node that finished beside one that waits has only its pending writes; groups are in the journal.
        others = {entry.name for entry in entries if entry.data.get("type") in ("call", "gate")}
        tasks = {task for task, key, value in written if key == LEDGER and value.keys() & others}
        finished = [(key, value) for task, key, value in written if task in tasks and key != LEDGER]
        return values, finished + unmerged(entries, checkpoint_id, closed=self.status in FINISHED)
