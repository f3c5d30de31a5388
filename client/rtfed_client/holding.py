"""Holds a site's replies to their timetable, so that their time tells nothing of the patients."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rtfed_client.timetable import rounded_up
from rtfed_client.trial import even_pace


@contextmanager
def held(seconds: float, missed: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Ends `seconds` after it began, also if the work fails. Work that takes longer gets twice that, or four times."""
    began = time.monotonic()
    try:
        yield
    finally:
        if seconds:
            doublings = math.ceil(math.log2(max((time.monotonic() - began) / seconds, 1)))
            if doublings:
                missed()
            time.sleep(max(began + seconds * 2**doublings - time.monotonic(), 0))


class Pacer:
    """For one study. After a miss that kind of work gets twice the time, so that few misses can be brought about."""

    def __init__(self, seconds: dict[str, float], missed: Callable[[str], None]) -> None:
        self._seconds = dict(seconds)
        self._missed = missed

    @contextmanager
    def hold(self, work: str, *, step: float) -> Iterator[None]:
        seconds = rounded_up(self._seconds[work], step)

        def missed() -> None:
            self._seconds[work] = 2 * seconds
            self._missed(work)

        with even_pace(), held(seconds, missed):
            yield
