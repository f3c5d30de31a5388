"""Work on all cores, in plain threads: numba's own are not safe in threads or after a fork."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from functools import cache

import joblib
from threadpoolctl import ThreadpoolController


class _SerialBlas:
    """While any thread is inside, BLAS starts no threads of its own: how many it has changes its rounding."""

    def __init__(self) -> None:
        self._libraries = ThreadpoolController().select(user_api="blas")
        self._lock, self._inside, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit.enter_context(self._libraries.limit(limits=1))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


serial_blas = cache(_SerialBlas)
"""To enter it is slow unless a thread is inside already, so a loop over `in_parts` does well to hold it."""


@cache
def _cores() -> int:
    """In a worker of joblib, only its share."""
    return min(int(joblib.cpu_count()), int(os.environ.get("NUMBA_NUM_THREADS", 64)))


def in_parts(work: Callable[[slice], object], count: int, least: int = 1) -> None:
    """Calls `work` on slices that cover `range(count)`, none shorter than `least` unless it is the only one."""
    parts = max(min(_cores(), count // least), 1)
    first, *others = (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts))
    with serial_blas(), ThreadPoolExecutor(parts) as pool:
        running = [pool.submit(copy_context().run, work, part) for part in others]  # With NumPy's errstate.
        work(first)
        for future in running:
            future.result()
