"""A run's row: creating it, claiming it, and letting it go."""

import json
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from ..common.errors import NotFound, NotPermitted, RunBusy, UsageError
from ..common.jsontext import digest, printable
from ..common.users import id_of
from .dialects import lock, now
from .objects import Types
from .ownership import LEASE_SECONDS, Lease, Owner
from .packing import Packer
from .requests import void_approvals
from .rows import put_rows
from .tables import blobs, requests, runs

STATUSES = ("queued", "running", "waiting", "interrupted", "done", "failed", "cancelled")
FINISHED = ("done", "failed", "cancelled")
RunRow = Mapping[Any, Any]

WITH_LEASE = select(runs, (runs.c.lease_until - now()).label("seconds_left"))
_BY_ID = WITH_LEASE.where(runs.c.id == bindparam("run_id"))
_LAST_OF_THREAD = (
    WITH_LEASE.where(runs.c.thread == bindparam("thread")).order_by(runs.c.number.desc()).limit(1)
)
_INSERT = insert(runs).values(lease_until=now() + LEASE_SECONDS)
_UPDATE = update(runs).where(runs.c.id == bindparam("run_id"))


def check_name(what: str, name: Any) -> str:
    """Ids go in text columns, URLs and terminals."""
    text = str(name)
    if not 0 < len(text) <= 200 or printable(text) != text:
        raise UsageError(
            f"{what} must be 1 to 200 characters, none of them control characters: {text[:60]!r}."
        )
    return text


@dataclass(frozen=True, slots=True)
class Submission:
    """What a caller asks for when starting a run."""

    run_id: str
    workflow: str
    thread: str
    user_id: str | None
    digest: str
    data: bytes
    blobs: list[dict[str, Any]]
    unique: bool
    """Both ids were made up here, so nothing stored can have them."""

    @classmethod
    def of(cls, workflow: str, input: Any, user: Any, run_id: Any, thread: Any, types: Types) -> "Submission":
        unique = run_id is None and thread is None
        run_id = secrets.token_hex(8) if run_id is None else check_name("run_id", run_id)
        thread = run_id if thread is None else check_name("thread", thread)
        user_id = None if user is None else check_name("The user's id", id_of(user))
        packer = Packer(thread, types)
        data = packer.pack({"input": input, "user": user})
        given = json.loads(data.decode("utf-8", "surrogatepass"))["input"]
        return cls(run_id, workflow, thread, user_id, digest(given), data, packer.take_blobs(), unique)


def find_run(connection: Connection, run_id: str) -> RunRow | None:
    return connection.execute(_BY_ID, {"run_id": printable(str(run_id))}).mappings().first()


def get_run(connection: Connection, run_id: str) -> RunRow:
    row = find_run(connection, run_id)
    if row is None:
        raise NotFound(f"There is no run {run_id!r} in this database. `toolweave runs` lists those it has.")
    return row


def last_of_thread(connection: Connection, thread: str) -> RunRow | None:
    return connection.execute(_LAST_OF_THREAD, {"thread": thread}).mappings().first()


def status_of(row: RunRow, owner: Owner) -> str:
    orphaned = row["status"] == "running" and not owner.is_alive(row["owner"], row["seconds_left"])
    return "interrupted" if orphaned else str(row["status"])


def create(connection: Connection, submission: Submission, lease: Lease | None) -> RunRow:
    """Store a new run, held by `lease` or else queued. If it was submitted before, return that run."""
    last = None
    if not submission.unique:
        lock(connection, f"thread:{submission.thread}")
        lock(connection, f"run:{submission.run_id}")
        if known := find_run(connection, submission.run_id):
            _check_same_submission(known, submission)
            return known
        if last := last_of_thread(connection, submission.thread):
            _check_thread_is_free(connection, last, submission)
            void_approvals(connection, last["id"])
    elif connection.dialect.name != "sqlite" and (known := find_run(connection, submission.run_id)):
        return known  # the connection was lost after this very insert had committed
    moment = time.time()
    row = {
        "id": submission.run_id,
        "workflow": submission.workflow,
        "thread": submission.thread,
        "number": last["number"] + 1 if last else 1,
        "user_id": submission.user_id,
        "status": "running" if lease else "queued",
        "created": moment,
        "updated": moment,
        "input_digest": submission.digest,
        "submission": submission.data,
        "outcome": None,
        "fence": 1 if lease else 0,
        "owner": lease.token if lease else None,
        "deaths": 0,
        "cancelling": False,
        "decided": False,
    }
    put_rows(connection, {blobs: submission.blobs})
    connection.execute(_INSERT, row)
    return row | {"seconds_left": LEASE_SECONDS}


def _check_same_submission(known: RunRow, submission: Submission) -> None:
    if known["user_id"] != submission.user_id:
        raise NotPermitted(f"Run {submission.run_id!r} belongs to another user. Choose another run_id.")
    differs = {
        "workflow": known["workflow"] != submission.workflow,
        "input": known["input_digest"] != submission.digest,
        "thread": submission.thread not in (known["thread"], submission.run_id),
    }
    for part in (part for part, different in differs.items() if different):
        raise UsageError(
            f"Run {submission.run_id!r} exists with another {part}. Choose another run_id for a new run."
        )


def _check_thread_is_free(connection: Connection, last: RunRow, submission: Submission) -> None:
    if last["user_id"] != submission.user_id:
        raise NotPermitted(f"Thread {submission.thread!r} belongs to another user. Choose another thread.")
    if last["workflow"] != submission.workflow:
        raise UsageError(f"Thread {submission.thread!r} belongs to another workflow. Choose another thread.")
    unsettled = select(requests.c.id).filter_by(
        run_id=last["id"], thread=submission.thread, status="pending", kind="unknown"
    )
    if last["status"] not in FINISHED or (
        last["status"] == "failed" and connection.scalar(unsettled.limit(1))
    ):
        raise RunBusy(
            f"Thread {submission.thread!r} has the unfinished run {last['id']!r}. Resume or cancel that run "
            "first.",
            last["id"],
        )


def claim(connection: Connection, lease: Lease, owner: Owner, *, reopen: bool = False) -> RunRow:
    """Take a run over, under a new fencing number. One that has ended for good is returned as it is."""
    thread = get_run(connection, lease.run_id)["thread"]
    lock(connection, f"thread:{thread}")
    connection.execute(select(runs.c.id).where(runs.c.id == lease.run_id).with_for_update())
    row = get_run(connection, lease.run_id)
    if row["owner"] == lease.token or (row["status"] in ("done", "cancelled") and not reopen):
        return row
    if status_of(row, owner) == "running":
        raise RunBusy(
            f"Run {lease.run_id!r} is being driven by another caller. Wait for it, or cancel it.",
            lease.run_id,
        )
    last = last_of_thread(connection, thread)
    if last and last["id"] != row["id"] and not reopen:
        raise UsageError(
            f"Run {lease.run_id!r} cannot go on: its thread has continued with run {last['id']!r}."
        )
    change = {
        "status": "running",
        "updated": time.time(),
        "fence": row["fence"] + 1,
        "owner": lease.token,
        "deaths": row["deaths"] + 1 if row["status"] == "running" else 0,
        "decided": False,
        "outcome": None,
        "cancelling": row["cancelling"] and row["status"] != "cancelled",
    }
    connection.execute(_UPDATE.values(lease_until=now() + LEASE_SECONDS), {"run_id": lease.run_id, **change})
    return {**row, **change}


def release(
    connection: Connection, lease: Lease, status: str, outcome: bytes | None, void: bool = False
) -> dict[str, Any] | None:
    """Returns the changed columns; or None, changing nothing, if a cancel came in that must go first."""
    if lease.cancelling and status not in ("cancelled", "done"):
        return None
    if void:
        void_approvals(connection, lease.run_id)
    change = {
        "status": status,
        "outcome": outcome,
        "updated": time.time(),
        "owner": None,
        "lease_until": None,
    }
    connection.execute(_UPDATE, {"run_id": lease.run_id, **change})
    return change


def set_submission(connection: Connection, run_id: str, data: bytes) -> None:
    connection.execute(_UPDATE, {"run_id": run_id, "submission": data})


def ask_to_cancel(connection: Connection, run_id: str) -> None:
    get_run(connection, run_id)
    open_run = _UPDATE.where(runs.c.status.not_in(("done", "cancelled")))
    if connection.execute(open_run, {"run_id": run_id, "cancelling": True}).rowcount:
        void_approvals(connection, run_id)
