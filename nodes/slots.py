"""Bounds how many calls run at once, across the event loops and threads of a process."""

import asyncio
import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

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
    """Daemon threads, reused while idle. A standard pool would keep a process with a hung tool alive.

    Only one thread is being woken at a time, and it wakes the next if work is left. So blocking tools all
    get a thread, while quick ones are drained by a few, which do not fight over the interpreter's lock.
    """

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._work: deque[Callable[[], None]] = deque()
        self._idle: list[threading.Lock] = []
        self._waking = False

    def submit(self, work: Callable[[], None]) -> None:
        """`work` must not raise."""
        with self._guard:
            self._work.append(work)
            self._wake_one()

    def _wake_one(self) -> None:
        if self._work and not self._waking:
            if self._idle:
                self._idle.pop().release()
            else:
                threading.Thread(target=self._serve, name="toolweave-tool", daemon=True).start()
            self._waking = True

    def _serve(self) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            with self._guard:
                self._waking = False
            while work := self._next(alarm):
                work()
            if not alarm.acquire(timeout=_IDLE_SECONDS):
                with self._guard:
                    if alarm in self._idle:
                        return self._idle.remove(alarm)
                alarm.acquire()

    def _next(self, alarm: threading.Lock) -> Callable[[], None] | None:
        with self._guard:
            if not self._work:
                self._idle.append(alarm)
                return None
            work = self._work.popleft()
            self._wake_one()
            return work


class Mailbox:
    """Hands callbacks from threads to a loop, and wakes the loop once for all that have gathered."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._callbacks: deque[Callable[[], None]] = deque()
        self._announced = False

    def post(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        if not self._announced:
            self._announced = True
            with contextlib.suppress(RuntimeError):  # the loop has closed while a tool hung
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._announced = False
        while self._callbacks:
            self._callbacks.popleft()()


class _Shared:
    """What all runs of a process share."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.calls, self.sync_calls, self.threads = Slots(), Slots(), Threads()


shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared.reset)
