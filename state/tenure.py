"""One owner's time with a run, from claiming it to letting it go."""

import asyncio
import contextlib
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

from sqlalchemy import Connection

from ..common.errors import RunBusy, StorageError, UsageError
from ..common.jsontext import dumps
from . import runs
from .database import Database
from .doubts import ask_about_outcome, is_doubtful, request_about
from .entries import ENDED, Entry
from .journal import Journal
from .objects import Types
from .ownership import Lease
from .packing import to_bytes
from .requests import Request
from .runs import RunRow, Submission

_CANCEL_PATIENCE = 5.0


class Tenure:
    """`held` is False where the run needs no driving: it has ended for good, or was submitted before."""

    def __init__(self, database: Database, lease: Lease, row: RunRow, types: Types) -> None:
        self.row = row
        self.held = row["owner"] == lease.token
        self.journal = Journal(database, lease, row["thread"], types)
        if not self.held:
            database.owner.drop(lease)
            return
        lease.fence, lease.cancelling = row["fence"], row["cancelling"]
        self._entry = Entry(
            f"drive-{row['id']}-{lease.fence}", "drive", row["workflow"], position=lease.fence
        )
        self._entry.data = {"recovered": True} if row["deaths"] else {}

    @classmethod
    async def _begin(
        cls,
        database: Database,
        run_id: str,
        types: Types,
        action: Callable[..., RunRow],
        whole_thread: bool,
        before: "Tenure | None" = None,
    ) -> "Tenure":
        lease = database.owner.new_lease(run_id)
        try:
            row = await asyncio.wrap_future(database.submit(partial(action, lease=lease)))
            tenure = cls(database, lease, row, types)
            if tenure.held:
                if row["fence"] > 1 or row["number"] > 1:
                    known = before.journal if before and before._was_last_of(row) else None
                    await tenure.journal.load(whole_thread=whole_thread, known=known)
                tenure.journal.save(tenure._entry)
        except BaseException:
            database.owner.drop(lease)
            raise
        return tenure

    def _was_last_of(self, row: RunRow) -> bool:
        """It ended well, and nobody has driven the run between it and the claim that gave `row`."""
        mine = self.row
        return (mine["status"], mine["created"], mine["fence"] + 1) == ("done", row["created"], row["fence"])

    @classmethod
    async def create(cls, database: Database, submission: Submission, types: Types) -> "Tenure":
        action = partial(runs.create, submission=submission)
        return await cls._begin(database, submission.run_id, types, action, False)

    @classmethod
    async def claim(
        cls,
        database: Database,
        run_id: str,
        types: Types,
        *,
        reopen: bool = False,
        whole_thread: bool = False,
    ) -> "Tenure":
        action = partial(runs.claim, owner=database.owner, reopen=reopen)
        return await cls._begin(database, run_id, types, action, whole_thread)

    @classmethod
    async def take(
        cls,
        database: Database,
        submission: Submission,
        types: Types,
        *,
        whole_thread: bool = False,
        before: "Tenure | None" = None,
    ) -> "Tenure":
        """For a graph that its user drives, and may replay: create the run, or open it again.

        `before` is an earlier tenure of the same run, whose journal may spare reading it again.
        """

        def create_or_claim(connection: Connection, lease: Lease) -> RunRow:
            row = runs.create(connection, submission, lease)
            held = row["owner"] == lease.token
            return row if held else runs.claim(connection, lease, database.owner, reopen=True)

        return await cls._begin(database, submission.run_id, types, create_or_claim, whole_thread, before)

    async def end(self, status: str, *, output: Any = None, error: str | None = None) -> RunRow:
        """Commit what is left and let the run go. A cancel that has come in takes effect here."""
        journal = self.journal
        try:
            if status == "cancelled":
                self._answer_open_calls()
            elif status == "failed" and self._has_hidden_doubt():
                status = "interrupted"  # a failed run frees its thread, and the next could repeat that write
            self._entry.end(status, **({"error": error} if error else {}))
            journal.save(self._entry)
            outcome = journal.packer.pack({"output": output, "error": error})
            void = status in ("done", "cancelled") and any(
                r.status == "pending" for r in journal.all_requests()
            )
            release = partial(runs.release, lease=journal.lease, status=status, outcome=outcome, void=void)
            change = await asyncio.shield(asyncio.wrap_future(journal.commit(release)))
            if change is None:
                return await self.end("cancelled")
            self.row = {**self.row, **change}
            return self.row
        except StorageError as fault:
            return await self._give_up(fault)
        finally:
            journal.database.owner.drop(journal.lease)

    def _has_hidden_doubt(self) -> bool:
        mine = (entry for entry in self.journal.entries.values() if entry.run_id == self.row["id"])
        return any(is_doubtful(entry) and not request_about(self.journal, entry) for entry in mine)

    def replace_user(self, given: Any, user: Any) -> None:
        """Rights that were taken away must stay away at the next resume."""
        data = self.journal.packer.pack({"input": given, "user": user})
        self.journal.commit(partial(runs.set_submission, run_id=self.row["id"], data=data))
        self.row = {**self.row, "submission": data}

    def pending(self) -> list[Request]:
        """The open requests, as far as this owner knows."""
        requests = (
            r for r in self.journal.all_requests() if r.status == "pending" and r.run_id == self.row["id"]
        )
        over = self.row["status"] in ("done", "cancelled")
        return sorted(
            (r for r in requests if r.kind == "unknown" or not over), key=lambda r: (r.created, r.key)
        )

    async def _give_up(self, fault: StorageError) -> RunRow:
        """Record the fault if the database takes that much. Writes may have begun, so it is not `failed`."""
        lease = copy(self.journal.lease)
        lease.failure, lease.cancelling = None, False
        outcome = to_bytes(dumps({"error": str(fault)}))
        release = partial(runs.release, lease=lease, status="interrupted", outcome=outcome)
        change = None
        with contextlib.suppress(StorageError):
            change = await asyncio.wrap_future(self.journal.database.submit(release, origin=lease))
        self.row = {**self.row, **(change or {"status": "interrupted", "outcome": outcome})}
        return self.row

    def _answer_open_calls(self) -> None:
        journal = self.journal
        for entry in list(journal.entries.values()):
            if entry.run_id != journal.run_id or entry.status in ENDED or entry.kind in ("drive", "mark"):
                continue
            if is_doubtful(entry):
                if not request_about(journal, entry):
                    ask_about_outcome(journal, entry, "the run was cancelled before its end was known")
            else:
                text = "The run was cancelled before this call finished."
                entry.end("cancelled", **({"text": text} if entry.kind == "call" else {}))
                journal.save(entry)


async def cancel(database: Database, run_id: str) -> None:
    """Cancel a run. If its owner has writes to finish, this waits a few seconds for them, and no longer."""

    def ask(connection: Connection) -> None:
        runs.ask_to_cancel(connection, run_id)

    await asyncio.wrap_future(database.submit(ask))
    for lease in database.owner.holding(run_id):
        lease.observe(lease.fence, True)
    with contextlib.suppress(TimeoutError, UsageError):  # a failed run whose thread has moved on is over
        async with asyncio.timeout(_CANCEL_PATIENCE):
            while True:
                try:
                    tenure = await Tenure.claim(database, run_id, Types(None))
                    break
                except RunBusy:
                    await asyncio.sleep(0.05)
        if tenure.held:
            await tenure.end("cancelled")
