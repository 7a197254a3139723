"""Bounds how many calls run at once, across the event loops and threads of a process."""

import asyncio
import os
import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any

_IDLE_SECONDS = 10


class Slots:
    """A first-come, first-served semaphore whose size each taker names."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._waiting: deque[tuple[int, Future[None]]] = deque()
        self.taken = 0
        self.overdue: set[object] = set()
        """The holders that have timed out and still run."""

    async def take(self, size: int) -> None:
        with self._guard:
            if self.taken < size and not self._waiting:
                self.taken += 1
                return
            turn: Future[None] = Future()
            self._waiting.append((size, turn))
        try:
            await asyncio.wrap_future(turn)
        except asyncio.CancelledError:
            self._pass_on(0 if turn.cancel() else 1)
            raise

    def give_back(self) -> None:
        self._pass_on(1)

    def _pass_on(self, freed: int) -> None:
        with self._guard:
            self.taken -= freed
            while self._waiting and (self.taken < self._waiting[0][0] or self._waiting[0][1].cancelled()):
                turn = self._waiting.popleft()[1]
                if turn.set_running_or_notify_cancel():
                    self.taken += 1
                    turn.set_result(None)


class Threads:
    """Daemon threads, reused while idle. A standard pool would keep a process with a hung tool alive."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._idle = 0
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def submit(self, function: Callable[[], Any]) -> "Future[Any]":
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        context = copy_context()

        def work() -> None:
            try:
                future.set_result(context.run(function))
            except BaseException as error:
                future.set_exception(error)

        with self._guard:
            self._work.put(work)
            if self._idle:
                self._idle -= 1
                return future
        threading.Thread(target=self._serve, name="toolweave-tool", daemon=True).start()
        return future

    def _serve(self) -> None:
        while True:
            try:
                self._work.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                with self._guard:
                    if self._idle:
                        self._idle -= 1
                        return
                continue
            with self._guard:
                self._idle += 1


class _Process:
    """What all runs of a process share."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.calls, self.sync_calls, self.threads = Slots(), Slots(), Threads()


process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=process.reset)
