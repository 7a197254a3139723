"""Requests: what a run asks of a person. Each is decided once."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, select, update

from ..common.display import Displayed
from ..common.errors import AlreadyDecided, NotFound, NotPermitted, RunBusy, UsageError, listing
from ..common.jsontext import dumps, loads
from ..common.masking import Masker, unmask
from .database import Database
from .objects import Types
from .packing import Packer
from .rows import put_rows
from .tables import blobs, requests, runs
from .unpacking import Unpacker

RequestKind = Literal["approval", "gate", "unknown"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Request(Displayed):
    """A question for a person, as it stood when it was read. Deciding does not resume the run."""

    id: str
    run_id: str
    kind: RequestKind
    """`approval` of a call, a `gate`, or a write whose outcome is `unknown`."""
    tool: str | None
    arguments: dict[str, Any]
    """The call's final arguments, or what a gate shows. Secrets are masked."""
    question: str
    """The gate's question, or why this call needs a person."""
    status: str
    """`pending`, `approved`, `rejected`, `expired`, `settled`, `retried` or `void`."""
    by: str | None
    reason: str | None
    """The reason given with the decision."""
    approvers: tuple[str, ...] = field(repr=False)
    """Who may decide; anyone, if empty."""
    created: float = field(repr=False)
    expires: float | None = field(repr=False)
    decided_at: float | None = field(repr=False)
    alive: bool = field(repr=False)
    """The attempt that timed out is still running."""
    thread: str = field(repr=False)
    key: str = field(repr=False)
    data: dict[str, Any] = field(repr=False, compare=False)
    """For the engine: as stored, secrets included."""
    decision: dict[str, Any] = field(repr=False, compare=False)
    """For the engine: as stored, secrets included."""
    database: Database = field(repr=False, compare=False)

    @classmethod
    def from_row(
        cls, database: Database, row: Mapping[Any, Any], data: dict[str, Any], decision: dict[str, Any]
    ) -> "Request":
        moment = time.time()
        overdue = row["status"] == "pending" and row["expires"] is not None and row["expires"] <= moment
        mask = Masker(data.get("secrets", ()))
        return cls(
            **{
                name: row[name]
                for name in ("id", "run_id", "kind", "created", "expires", "decided_at", "thread", "key")
            },
            tool=data.get("tool"),
            arguments=mask(data.get("arguments", {})),
            question=mask(data["question"]),
            status="expired" if overdue else row["status"],
            by=decision.get("by"),
            reason=decision.get("reason"),
            approvers=tuple(data.get("approvers", ())),
            alive=row["status"] == "pending"
            and database.owner.is_alive(data.get("holder"), (row["alive_until"] or 0) - moment),
            data=data,
            decision=decision,
            database=database,
        )

    def approve(
        self, *, by: str, arguments: Mapping[str, Any] | None = None, reason: str | None = None
    ) -> None:
        """`arguments` replace all of the call's, or the state values that a gate shows. They are literal."""
        self._expect("approve", "approval", "gate")
        if arguments is not None and not isinstance(arguments, Mapping):
            raise UsageError("`arguments` must map parameter names to values.")
        given = None if arguments is None else _as_json(dict(arguments))
        edited = unmask(given, self.arguments, self.data["arguments"])
        edit = {} if edited is None or edited == self.data.get("arguments") else {"arguments": edited}
        if edit:
            self._check_editable(edit["arguments"])
        self._decide("approved", by, reason=reason, **edit)

    def reject(self, *, by: str, reason: str | None = None) -> None:
        """The model is told the reason."""
        self._expect("reject", "approval", "gate")
        self._decide("rejected", by, reason=reason)

    def settle(self, result: Any = None, *, by: str, reason: str | None = None) -> None:
        """The write did happen, and `result` is what it would have returned."""
        self._expect("settle", "unknown")
        self._decide("settled", by, reason=reason, result=_as_json(result))

    def retry(self, *, by: str, reason: str | None = None) -> None:
        """The write did not happen, so it may run again."""
        self._expect("retry", "unknown")
        self._decide("retried", by, reason=reason)

    def _check_editable(self, edited: dict[str, Any]) -> None:
        shown, editable = self.data["arguments"], self.data.get("editable")
        for name, value in edited.items():
            if editable is not None and name not in editable and value != shown.get(name):
                raise UsageError(f"{name!r} cannot be edited at this gate. What can: {listing(editable)}.")

    def _expect(self, verb: str, *kinds: RequestKind) -> None:
        if self.kind not in kinds:
            verbs = "settle or retry" if self.kind == "unknown" else "approve or reject"
            raise UsageError(f"Cannot {verb} request {self.id}: its kind is {self.kind!r}. Use {verbs}.")

    def _decide(self, status: str, by: str, **decision: Any) -> None:
        if not isinstance(by, str) or not by.strip():
            raise UsageError("`by` must name who decides, as in by='ada'.")
        if self.approvers and by not in self.approvers:
            raise NotPermitted(
                f"{by!r} may not decide request {self.id}. Who may: {listing(self.approvers)}."
            )
        self.record(status, {"by": by, **decision})

    def record(self, status: str, decision: dict[str, Any], types: Types | None = None) -> None:
        """Store a decision without asking who made it. It blocks."""
        packer = Packer(self.thread, types or Types())
        packed, new_blobs, moment = packer.pack(decision), packer.take_blobs(), time.time()

        def decide(connection: Connection) -> None:
            # The run is locked first, as in every other write, so that two writers cannot deadlock.
            connection.execute(select(runs.c.id).where(runs.c.id == self.run_id).with_for_update())
            found = read_requests(self.database, connection, requests.c.id == self.id)
            if not found:
                raise NotFound(f"Request {self.id} no longer exists: its thread was deleted.")
            if (found[0].decided_at, found[0].by) == (moment, decision["by"]):
                return  # this very decision, tried again after a lost connection
            found[0]._check_open(status)
            put_rows(connection, {blobs: new_blobs})
            change = update(requests).values(status=status, decided_at=moment, decision=packed)
            connection.execute(change.where(requests.c.id == self.id))
            connection.execute(update(runs).where(runs.c.id == self.run_id).values(decided=True))

        self.database.submit(decide).result()

    def _check_open(self, wanted: str) -> None:
        if self.status != "pending":
            what = {"expired": "has expired", "void": "is void, because its run was cancelled or has ended"}
            outcome = what.get(self.status, f"was already {self.status} by {self.by}")
            raise AlreadyDecided(f"Request {self.id} {outcome}.", self.status, self.by)
        if wanted == "retried" and self.alive:
            raise RunBusy(
                f"The first attempt of {self.tool} is still running, and its result will settle request "
                f"{self.id}. Wait for it, or stop its process.",
                self.run_id,
            )


def _as_json(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    try:
        return loads(dumps(value))
    except TypeError:
        return to_jsonable_python(value, fallback=str)


def read_requests(
    database: Database,
    connection: Connection,
    *conditions: ColumnElement[bool],
    limit: int | None = None,
    types: Types | None = None,
) -> list[Request]:
    query = select(requests).where(*conditions).order_by(requests.c.created, requests.c.key).limit(limit)
    found = []
    for row in connection.execute(query).mappings().all():
        unpacker = Unpacker(row["thread"], types)
        unpacker.fetch(connection, [row["data"], row["decision"]])
        decision = unpacker.unpack(row["decision"]) if row["decision"] else {}
        found.append(Request.from_row(database, row, unpacker.unpack(row["data"]), decision))
    return found


def is_pending() -> ColumnElement[bool]:
    return (requests.c.status == "pending") & (
        requests.c.expires.is_(None) | (requests.c.expires > time.time())
    )


def expire(connection: Connection, thread: str) -> None:
    overdue = (requests.c.status == "pending") & (requests.c.expires <= time.time())
    connection.execute(select(runs.c.id).where(runs.c.thread == thread).with_for_update())
    change = update(requests).values(status="expired", decided_at=requests.c.expires)
    connection.execute(change.where(requests.c.thread == thread, overdue))


def void_approvals(connection: Connection, run_id: str) -> None:
    """Unknown outcomes stay listed: somebody still has to find out what happened."""
    open_ones = (
        (requests.c.status == "pending") & (requests.c.kind != "unknown") & (requests.c.run_id == run_id)
    )
    connection.execute(update(requests).where(open_ones).values(status="void", decided_at=time.time()))
