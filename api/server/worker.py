"""Drives the runs that are due."""

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

from toolweave import Workflow
from toolweave.common.blocking import background_loop
from toolweave.common.errors import RunBusy, StorageError, ToolweaveError, UsageError, describe
from toolweave.server.served import Served, Workflows
from toolweave.server.tickets import OFFER_SECONDS, Tickets
from toolweave.server.webhook import Webhook
from toolweave.state.doubts import ask_about_outcome, is_doubtful
from toolweave.state.due import Agenda, Due
from toolweave.state.objects import Types
from toolweave.state.tenure import Tenure

MOST_DEATHS = 5
_LOOK_SECONDS = 0.25
_TIDY_SECONDS = 15
_POSTPONE_SECONDS = 60
_log = logging.getLogger("toolweave.server")


class Worker:
    """Drives due runs in the background, from `start` to `stop` or inside a `with` block.

    Any number of workers may share a database, one to a process.

    Args:
        concurrency: Runs of each workflow that a worker drives at once. All of a workflow's workers use
            the value of the one that started last.
        adopt: Also continue interrupted runs that were started outside a worker.
        webhook: Where to announce waiting requests.
    """

    def __init__(
        self,
        workflows: Workflows,
        *,
        concurrency: int = 16,
        adopt: bool = False,
        webhook: Webhook | None = None,
    ) -> None:
        if concurrency < 1:
            raise UsageError(f"concurrency must be at least 1, not {concurrency}.")
        self._flows, self._concurrency, self._webhook = Served(workflows), concurrency, webhook
        self._agenda = Agenda(self._flows.database, list(self._flows), adopt)
        self._stopping, self._woken = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []
        self._driving: set[asyncio.Task[Any]] = set()
        self._tickets: Tickets | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def alive(self) -> bool:
        return bool(self._threads) and all(thread.is_alive() for thread in self._threads)

    def start(self) -> None:
        if self._threads:
            raise UsageError("This worker has been started already.")
        for flow in self._flows.values():
            flow.compiled.build_models()  # without a key it must fail to start, not take runs
        self._stopping.clear()
        opened: Future[None] = Future()
        # On a thread with a running loop, DBOS would take that loop over.
        self._spawn("worker", lambda: self._work(opened))
        try:
            opened.result()
        except BaseException:
            self.stop()
            raise
        if webhook := self._webhook:
            self._spawn("webhook", lambda: self._announce(webhook))

    def stop(self) -> None:
        """Drain: started writes finish, and their runs are left for another worker. It blocks until then."""
        self._stopping.set()
        self.wake()
        while self._threads:
            self._threads.pop(0).join()

    def wake(self) -> None:
        """Look for due runs now. It saves a fraction of a second, and nothing depends on it."""
        self._woken.set()

    def _spawn(self, name: str, target: Callable[[], None]) -> None:
        self._threads.append(thread := threading.Thread(target=target, name=f"toolweave-{name}", daemon=True))
        thread.start()

    def _work(self, opened: Future[None]) -> None:
        try:
            self._agenda.withdraw_postponements()
            self._tickets = tickets = Tickets(self._agenda, self._redeem, self._concurrency)
        except Exception as error:
            explained = StorageError(
                f"Cannot open the queue in {self._flows.database.name}: {describe(error)}"
            )
            return opened.set_exception(error if isinstance(error, ToolweaveError) else explained)
        opened.set_result(None)
        tidy_at = time.monotonic() + _TIDY_SECONDS
        while not self._stopping.is_set():
            self._woken.clear()
            try:
                if offered := self._agenda.offer(OFFER_SECONDS):
                    tickets.issue(offered)
                    self.wake()  # there may be more
                if time.monotonic() > tidy_at and not tickets.tidy():
                    tidy_at = time.monotonic() + _TIDY_SECONDS
            except Exception as error:  # whatever was due stays due
                _log.warning("Cannot look for due runs, and will try again: %s", describe(error))
                self._stopping.wait(1)
            self._woken.wait(_LOOK_SECONDS)
        background_loop().call_soon_threadsafe(self._interrupt)
        return tickets.close(wait=True)

    def _interrupt(self) -> None:
        for task in self._driving:
            task.cancel()

    def _announce(self, webhook: Webhook) -> None:
        while not self._stopping.wait(_LOOK_SECONDS * 2):
            try:
                while (
                    webhook.announce(self._flows.database, list(self._flows)) and not self._stopping.is_set()
                ):
                    pass
            except Exception as error:
                _log.warning("Cannot announce waiting requests, and will try again: %s", describe(error))

    def _redeem(self, run_id: str, fence: int) -> None:
        due = self._agenda.find(run_id)
        if due is None or due.fence != fence:
            return
        # In an empty context, or a tool that uses DBOS would find itself inside our ticket.
        driven = contextvars.Context().run(
            asyncio.run_coroutine_threadsafe, self._drive(due), background_loop()
        )
        problem = driven.result()
        if self._stopping.is_set():
            self._agenda.postpone(run_id, 0)
        elif problem:
            _log.error("Run %s cannot go on, and is tried again in a minute: %s", run_id, problem)
            self._agenda.postpone(run_id, _POSTPONE_SECONDS)
        elif self._tickets:
            self._tickets.look_now([due])

    async def _drive(self, due: Due) -> str | None:
        """Returns what keeps the run from going on, if anything does."""
        if self._stopping.is_set():
            return None
        flow, task = self._flows[due.workflow], asyncio.current_task()
        assert task
        self._driving.add(task)
        try:
            if due.cancelling:
                run = await flow.acancel(due.run_id)
            elif due.deaths >= MOST_DEATHS:
                await _give_up(flow, due)
                return None
            else:
                run = await flow.aresume(due.run_id)
        except RunBusy:
            return None
        except BaseException as error:  # a drain's cancellation too
            return describe(error)
        finally:
            self._driving.discard(task)
        _log.info("Run %s of %s is %s", run.id, flow.name, run.status)
        return "It was interrupted from within." if run.status == "interrupted" else None


async def _give_up(flow: Workflow, due: Due) -> None:
    tenure = await Tenure.claim(flow.database, due.run_id, Types(None))
    if not tenure.held:
        return
    for entry in list(tenure.journal.entries.values()):
        if entry.status == "running" and is_doubtful(entry):
            ask_about_outcome(tenure.journal, entry, "its worker died while it was running")
    error = (
        f"The process driving this run died {due.deaths} times in a row. Look in its trace for the step "
        "that never ended, fix the cause, and resume the run."
    )
    await tenure.end("failed", error=error)
    _log.error("Run %s of %s is failed: %s", due.run_id, flow.name, error)
