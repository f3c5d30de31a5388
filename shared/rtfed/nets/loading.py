"""Prepares patients in a background thread, so that a GPU need not wait for the disk."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

P = TypeVar("P")
E = TypeVar("E")


def prepared(prepare: Callable[[P], E], patients: Iterable[P], *, ahead: int) -> Iterator[E]:
    """In order, with at most `ahead` waiting."""
    if not ahead:
        yield from map(prepare, patients)
        return
    waiting: deque[Future[E]] = deque()
    with ThreadPoolExecutor(2) as workers:
        for patient in patients:
            waiting.append(workers.submit(prepare, patient))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
