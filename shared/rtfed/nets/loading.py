"""Prepares patients in a background thread, so that a GPU need not wait for the disk."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

P = TypeVar("P")
E = TypeVar("E")


def prepared(prepare: Callable[[P], E], patients: Iterable[P], *, ahead: int, strict: bool) -> Iterator[E]:
    """In order, with at most `ahead` waiting. Unless `strict`, a patient who fails is passed over."""
    for result in _ahead(prepare, patients, ahead) if ahead else (partial(prepare, one) for one in patients):
        try:
            example = result()
        except Exception as error:
            pass_over(error, strict=strict)
        else:
            yield example


def pass_over(error: Exception, *, strict: bool) -> None:
    """Whether a patient fails is as private as their gradient, so only the site's own console hears of it."""
    if strict:
        raise error
    logging.getLogger("rtfed").warning("A patient's gradient failed (%s), and counts as zero.", type(error).__name__)


def _ahead(prepare: Callable[[P], E], patients: Iterable[P], count: int) -> Iterator[Callable[[], E]]:
    waiting: deque[Future[E]] = deque()
    with ThreadPoolExecutor(2) as workers:
        for patient in patients:
            waiting.append(workers.submit(prepare, patient))
            if len(waiting) > count:
                yield waiting.popleft().result
        while waiting:
            yield waiting.popleft().result
