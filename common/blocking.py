"""Blocking calls forward to the async engine, which runs on one background loop.

The loop outlives each call, so connections stay open, and it is not the caller's, so blocking calls
also work inside a running loop, as in Jupyter.
"""

import asyncio
import contextlib
import os
import queue
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()
_sigterm_handlers: list[Callable[[], object]] = []
_terminated = False


def _forget_parent() -> None:
    _loops.clear()
    _sigterm_handlers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that exits also stops the loop. Its caller is told, and the other runs go on.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def background_loop() -> asyncio.AbstractEventLoop:
    """The engine's loop; for a caller on that very loop, which would deadlock it, the next one."""
    name = threading.current_thread().name
    depth = int(name.rpartition("-")[2]) + 1 if name.startswith("toolweave-loop-") else 0
    with _starting:
        if depth not in _loops:
            _loops[depth] = loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=[loop], name=f"toolweave-loop-{depth}", daemon=True).start()
        return _loops[depth]


@contextlib.contextmanager
def on_sigterm(wind_down: Callable[[], object]) -> Iterator[None]:
    """Postpone SIGTERM to the end of the block, and call `wind_down` when it arrives.

    It does nothing off the main thread, or where the application handles the signal itself.
    """
    on_main = threading.current_thread() is threading.main_thread()
    if not on_main or not (_sigterm_handlers or signal.getsignal(signal.SIGTERM) is signal.SIG_DFL):
        yield
        return
    if not _sigterm_handlers:
        signal.signal(signal.SIGTERM, _handle_sigterm)
    _sigterm_handlers.append(wind_down)
    try:
        if _terminated:
            wind_down()
        yield
    finally:
        _sigterm_handlers.remove(wind_down)
        if not _sigterm_handlers and signal.getsignal(signal.SIGTERM) is _handle_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if _terminated:
                signal.raise_signal(signal.SIGTERM)


def _handle_sigterm(*_: object) -> None:
    global _terminated
    _terminated = True
    for wind_down in list(_sigterm_handlers):
        wind_down()


@contextlib.contextmanager
def _running(
    work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None
) -> Iterator["Future[T]"]:
    """Run `work` in the background. Leaving the block cancels it and waits for it to wind down."""
    loop = loop or background_loop()
    outcome: Future[T] = Future()
    tasks: list[asyncio.Task[T]] = []
    context = copy_context()

    def start() -> None:
        tasks.append(loop.create_task(work, context=context))
        tasks[0].add_done_callback(report)

    def report(task: "asyncio.Task[T]") -> None:
        error = KeyboardInterrupt() if task.cancelled() else task.exception()
        outcome.set_exception(error) if error else outcome.set_result(task.result())

    def cancel() -> None:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())

    loop.call_soon_threadsafe(start)
    with on_sigterm(cancel):
        try:
            yield outcome
        finally:
            if not outcome.done():
                cancel()
                wait([outcome])


def block_on(work: Coroutine[Any, Any, T]) -> T:
    with _running(work) as outcome:
        return outcome.result()


def iterate(source: AsyncIterator[T], loop: asyncio.AbstractEventLoop | None = None) -> Iterator[T]:
    """A blocking iterator over an async one. Closing it early cancels the source."""
    items: queue.SimpleQueue[tuple[T] | None] = queue.SimpleQueue()

    async def pump() -> None:
        async for item in source:
            items.put((item,))

    with _running(pump(), loop) as outcome:
        outcome.add_done_callback(lambda _: items.put(None))
        while item := items.get():
            yield item[0]
        outcome.result()


def blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The blocking form of an async function."""

    @wraps(method)
    def forward(*args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(method(*args, **kwargs))

    return forward


def blocking_iterator(method: Callable[P, AsyncIterator[T]]) -> Callable[P, Iterator[T]]:
    """The blocking form of an async generator."""

    @wraps(method)
    def forward(*args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return iterate(method(*args, **kwargs))

    return forward


async def uninterrupted(work: Awaitable[T]) -> T:
    """See `work` to its end, and only then let a cancellation through."""
    task, cancelled = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        task.cancelled() or task.exception()
        raise cancelled
    return task.result()


def threaded(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The async form of a blocking function."""

    @wraps(method)
    async def forward(*args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, *args, **kwargs)

    return forward
