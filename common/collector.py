"""Spaces out garbage collections while many runs are in flight.

Each run holds about 700 objects, which is Python 3.11's whole threshold. With a hundred runs, a round's
objects outlive the young collections and set off full ones, which stall the loop and free almost nothing.
"""

import contextlib
import gc
import threading
from collections.abc import Iterator

ALLOCATIONS_PER_COLLECTION = 50_000
_CROWD = 16


class _Crowd:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._size = 0
        self._before: int | None = None

    def _change(self, by: int) -> None:
        with self._lock:
            self._size += by
            threshold = gc.get_threshold()[0]
            if self._size >= _CROWD and 0 < threshold < ALLOCATIONS_PER_COLLECTION and not self._before:
                self._before = threshold
                gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
            elif self._size < _CROWD // 2 and self._before:
                if threshold == ALLOCATIONS_PER_COLLECTION:  # else the application has set its own since
                    gc.set_threshold(self._before)
                self._before = None

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        self._change(1)
        try:
            yield
        finally:
            self._change(-1)


crowd = _Crowd()
