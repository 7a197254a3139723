"""A run's life: started or claimed, driven, and handed back to the caller."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig

from ..common.errors import NotPermitted, RunBusy, UsageError
from ..common.users import id_of, storable
from ..nodes.events import Finished, Waiting
from ..nodes.session import Listener, Paused, Scope, driving, notify
from ..state.database import Database
from ..state.run import Run
from ..state.runs import RunRow, Submission, get_run
from ..state.tenure import Tenure
from .compatibility import check_compatible
from .compiler import Compiled
from .driver import drive
from .inputs import as_update, validate


@dataclass(frozen=True, slots=True)
class Lifecycle:
    compiled: Compiled
    database: Database
    config: RunnableConfig | None = None
    listeners: Sequence[Listener] = ()
    streaming: bool = False

    def _run(self, row: RunRow) -> Run:
        return Run(self.database, row, self.compiled.types, self.compiled.shape.with_updates)

    def get(self, run_id: str) -> Run:
        """It blocks."""
        run, name = self._run(self.database.read(lambda c: get_run(c, run_id))), self.compiled.declared.name
        if run.workflow != name:
            raise UsageError(f"Run {run_id!r} belongs to the workflow {run.workflow!r}, not to {name!r}.")
        return run

    def submission(self, given: Any, run_id: Any, thread: Any, user: Any) -> Submission:
        compiled = self.compiled
        validate(as_update(given, compiled.shape), compiled.shape, partial=thread is not None)
        return Submission.of(compiled.declared.name, given, storable(user), run_id, thread, compiled.types)

    async def start(self, given: Any, run_id: Any, thread: Any, user: Any) -> Run:
        submission = self.submission(given, run_id, thread, user)
        self.compiled.build_models()
        tenure = await Tenure.create(self.database, submission, self.compiled.types)
        if not tenure.held:
            return await self.resume(submission.run_id, user)
        return await self._drive(tenure, given, storable(user), empty=submission.unique)

    async def resume(self, run_id: str, user: Any = None) -> Run:
        def inspect() -> Run:
            run = self.get(run_id)
            if user is not None and id_of(user) != run.user_id:
                raise NotPermitted(f"Run {run_id!r} belongs to another user.")
            if run.status in ("waiting", "interrupted", "failed"):
                check_compatible(self.compiled, run)
            _ = run.input
            return run

        run = await asyncio.to_thread(inspect)
        if run.status in ("done", "cancelled"):
            return self._announce(run)
        self.compiled.build_models()
        tenure = await Tenure.claim(self.database, run_id, self.compiled.types)
        if not tenure.held:
            return self._announce(self._run(tenure.row))
        user = run.user if user is None else storable(user)
        if user != run.user:
            tenure.replace_user(run.input, user)
        return await self._drive(tenure, run.input, user)

    async def _drive(self, tenure: Tenure, given: Any, user: Any, *, empty: bool = False) -> Run:
        compiled, lease = self.compiled, tenure.journal.lease
        try:
            async with driving(
                tenure, user, exempt=compiled.declared.exempt, listeners=self.listeners
            ) as session:
                session.streaming = self.streaming
                try:
                    if not lease.cancelling:
                        update = as_update(given, compiled.shape)
                        session.output = await drive(
                            compiled, Scope(session), update, self.config, empty=empty
                        )
                    else:
                        session.status = "cancelled"
                except Paused:
                    session.status = "waiting"
        except (Exception, SystemExit):  # it is the run's error, and has been stored with it
            if isinstance(lease.failure, RunBusy):
                raise lease.failure from None
            if tenure.row["status"] == "running":
                raise
        run = self._run(tenure.row)
        if not lease.failure:
            run.pending = tenure.pending()
        return self._announce(run)

    def _announce(self, run: Run) -> Run:
        if self.listeners:
            if run.status == "waiting":
                notify(self.listeners, Waiting(run.id, run.pending))
            notify(self.listeners, Finished(run.id, run))
        return run
