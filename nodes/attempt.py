"""One attempt to run a function of the user's, against a clock that counts only its own running time."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextvars import copy_context
from functools import partial
from typing import Any

from .slots import Mailbox, shared

# How long a cancelled coroutine may take to clean up before it counts as still running.
_GRACE_SECONDS = 0.25


class Attempt:
    """After `run`, either `timed_out` is set, or `error`, or `value` holds the result."""

    def __init__(self, timeout: float | None, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._loop = asyncio.get_running_loop()
        self._left = timeout
        self._timer: asyncio.TimerHandle | None = None
        self._pauses = 1
        self._woken: asyncio.Future[None] = self._loop.create_future()
        self._task: asyncio.Task[None] | None = None
        self.timed_out = False
        self.value: Any = None
        self.error: BaseException | None = None
        self.ended = False
        self.overdue: Future[None] | None = None
        """Set if it still runs after its timeout; it completes when the attempt does end."""
        self._returned = False

    def pause(self) -> None:
        self._pauses += 1
        if self._timer:
            self._left = self._timer.when() - self._loop.time()
            self._timer.cancel()
            self._timer = None

    def unpause(self) -> None:
        self._pauses -= 1
        if not self._pauses and self._left is not None and not self._woken.done():
            self._timer = self._loop.call_later(self._left, self._wake)

    def _wake(self) -> None:
        if not self._woken.done():
            self._woken.set_result(None)

    async def _await(self, function: Callable[[], Any]) -> None:
        try:
            self.value = function()
            if inspect.isawaitable(self.value):
                self.value = await self.value
        except BaseException as error:
            self.error = error
        self.ended = True
        self._wake()
        self._end_overdue()

    def _call(self, function: Callable[[], Any]) -> None:
        try:
            self.value = function()
        except BaseException as error:
            self.error = error
        # A plain function may return a coroutine, as a lambda around an async one does.
        self.ended = not inspect.isawaitable(self.value)
        self._returned = True
        self._mailbox.post(self._wake if self.ended else self._await_returned)
        if self.ended or self.timed_out:
            self._end_overdue()

    def _end_overdue(self) -> None:
        if self.overdue:
            with contextlib.suppress(InvalidStateError):  # the loop and the thread may both notice the end
                self.overdue.set_result(None)

    def _await_returned(self) -> None:
        if not self._woken.done():
            returned = self.value
            self._task = self._loop.create_task(self._await(lambda: returned))

    async def run(self, function: Callable[[], Any], *, is_async: bool) -> None:
        self.unpause()
        if is_async:
            self._task = self._loop.create_task(self._await(function))
        else:
            shared.threads.submit(partial(copy_context().run, self._call, function))
        try:
            await self._woken
        except asyncio.CancelledError:
            if self._task:
                self._task.cancel()
            raise
        finally:
            self.pause()
        if not self.ended:
            await self._time_out()

    async def _time_out(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task], timeout=_GRACE_SECONDS)
        if self.ended:
            self.timed_out = self.error is not None
            return
        self.timed_out = True
        self.overdue = Future()
        if self.ended or (self._returned and not self._task):
            self._end_overdue()


async def evaluate(function: Callable[[], Any]) -> Any:
    """Call a quick function of the user's, which may be async."""
    value = function()
    return await value if inspect.isawaitable(value) else value
