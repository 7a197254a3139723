"""The journal's entries. A run resumes from them, and its trace is read from them."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, select

from ..common.jsontext import digest, loads
from .tables import journal
from .unpacking import Unpacker

Kind = Literal["drive", "node", "turn", "call", "mark"]
ENDED = frozenset({"done", "failed", "refused", "rejected", "skipped", "cancelled"})
"""The other statuses are `running`, `waiting`, `unknown` and `interrupted`."""


@dataclass(eq=False)
class Entry:
    """One thing that happened in a run. What `data` holds depends on the kind:

    drive   One stretch of a process driving the run; `position` is its fencing number.
            `recovered` (the owner before it died), `error`.
    node    One visit to a graph node; `parent` is empty, or the call that runs a sub-agent.
            `type` (group, router, gate, call or function), `checkpoint` (the one it started from),
            `route` (where it sent the run), `default`, `skipped`, `error`.
    turn    One reply of a model, under a node; `position` is its round. `message`, `calls` (name and
            raw arguments, in emitted order), `tokens` (input, output), `estimated`, `thought`,
            `truncated`, `unordered`, `left_out`, `nudge` (why it was asked again), `batches`, `order`,
            `edges` (before, after, reason), `unfit` (calls that were invalid as sent), `error`.
    call    One call, under a turn, a node or a skill's call. `started` is when it was planned, `ready`
            when its predecessors had ended, and `began` when it first ran. `running` and `limited` are
            seconds. `arguments` (filled and validated), `given` (before validation), `write`, `keys`
            (those it writes), `attempts`, `errors`, `text` (the result or the error), `json` (the text
            is JSON), `told` (what the model got, where that differs), `edited` (by whom), `edit` (in
            which request), `updates`, `artifact`, `secrets`, `untrusted`, `skill` (it acts through
            other calls, as a sub-agent does too).
    mark    The thread holds untrusted text; `name` is its source.
    """

    key: str
    kind: Kind
    name: str
    parent: str = ""
    position: int = 0
    status: str = "running"
    run_id: str = ""
    started: float = field(default_factory=time.time)
    ended: float | None = None
    data: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def result(self) -> Any:
        """What a call that is done returned."""
        return loads(self.data["text"]) if self.data.get("json") else self.data["text"]

    @cached_property
    def fingerprint(self) -> str:
        """The same for calls that are done, of one tool with the same arguments."""
        return digest(self.name, self.data["arguments"])

    @property
    def scope(self) -> str:
        """The key of the skill or sub-agent call that it happened in; empty at the top."""
        return self.key.rpartition("/")[0]

    def reopen(self) -> None:
        """Take back how it ended, so that it can run again."""
        self.status, self.ended = "waiting", None
        self.__dict__.pop("result", None)
        self.data = {name: value for name, value in self.data.items() if name not in ("text", "json", "told")}

    def end(self, status: str, **data: Any) -> None:
        self.status, self.ended = status, time.time()
        self.data.update(data)


def read_entries(connection: Connection, unpacker: Unpacker, *conditions: ColumnElement[bool]) -> list[Entry]:
    """Entries of the unpacker's thread, oldest first."""
    query = select(journal).where(journal.c.thread == unpacker.thread, *conditions)
    rows = connection.execute(query.order_by(journal.c.started, journal.c.position)).all()
    unpacker.fetch(connection, [row.data for row in rows])
    return [
        Entry(key, kind, name, parent, position, status, run_id, started, ended, unpacker.unpack(data))
        for _, key, run_id, parent, position, kind, name, status, started, ended, data in rows
    ]
