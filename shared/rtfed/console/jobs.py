"""Long work. It runs in a thread of the console, so it goes on whatever the browser does."""

import gc
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal, NamedTuple, TypeVar

from rtfed.errors import RtfedError, as_mistake
from rtfed.events import reporting_to

T = TypeVar("T")

UNEXPECTED = "This is a fault in rtfed. The window in which the console was started shows the details."
_MOST_NOTES, _MOST_KEPT = 200, 50
_WINDING_UP_SECONDS = 5
_RARELY = 1000
"""The collections of younger objects between two full ones."""


class Step(NamedTuple):
    description: str
    done: int
    total: int


class _Cancelled(BaseException):
    """It passes every handler of errors, as Ctrl-C does."""


class Job:
    """The sink of its work, which is given to the service that does it."""

    def __init__(self, key: str, title: str, url: str, *, queued: bool) -> None:
        self.key, self.title, self.url, self.queued = key, title, url, queued
        self.state: Literal["waiting", "running", "done", "failed", "cancelled"] = "waiting"
        self.result: Any = None
        """What the work returns. Until then, the work may keep here what is ready to be shown."""
        self.error: RtfedError | None = None
        self.step: Step | None = None
        self.is_cancelled = False
        self._notes = deque[str](maxlen=_MOST_NOTES)

    @property
    def is_busy(self) -> bool:
        return self.state in ("waiting", "running")

    @property
    def notes(self) -> list[str]:
        return list(self._notes.copy())

    def note(self, text: str) -> None:
        self._notes.append(text)

    def progress(self, items: Iterable[T], description: str, total: int) -> Iterator[T]:
        self.step = Step(description, 0, total)
        for done, item in enumerate(items, 1):
            self._check()
            yield item
            self.step = Step(description, done, total)
        self.step = None

    def wait(self, seconds: float) -> None:
        """For its end, at most that long. So work that turns out to be short needs no page of its own."""
        end = time.monotonic() + seconds
        while self.is_busy and time.monotonic() < end:
            time.sleep(0.005)

    def cancel(self) -> None:
        """The work ends at its next step."""
        self.is_cancelled = True
        if self.state == "waiting":
            self.state = "cancelled"

    def run(self, work: Callable[["Job"], object]) -> None:
        try:
            self._check()
            self.state = "running"
            with reporting_to(self):
                self.result = work(self)
            self.state = "done"
        except (_Cancelled, KeyboardInterrupt):  # Ctrl-C reaches the work through its processes.
            self.state = "cancelled"
        except Exception as error:
            self.error, self.state = explained(error), "failed"

    def _check(self) -> None:
        if self.is_cancelled:
            raise _Cancelled


def explained(error: Exception) -> RtfedError:
    """As a page shows it. What nobody has foreseen is printed in full."""
    if isinstance(error, RtfedError):
        return error
    if isinstance(error, OSError):
        return as_mistake(error)
    traceback.print_exception(error, file=sys.stderr)
    return RtfedError(UNEXPECTED)


class Jobs:
    """The latest job of each key. A key says what the work is about, such as one study's approval."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._changing, self._turn = threading.Lock(), threading.Lock()

    def start(self, key: str, title: str, url: str, work: Callable[[Job], object], *, queued: bool = True) -> Job:
        """Starts nothing while that key's job is busy, so a second click does no harm.

        Args:
            key: By which `find` gives the job.
            title: What every page says while it is busy.
            url: Of the page that shows it.
            work: It returns the job's result.
            queued: Such jobs take turns, since each may use all cores, and can be cancelled. One that mostly waits
                for another party is not queued.
        """
        with self._changing:
            if (job := self._jobs.get(key)) and job.is_busy:
                return job
            for old in [one for one in self._jobs.values() if not one.is_busy][:-_MOST_KEPT]:
                del self._jobs[old.key]
            self._jobs.pop(key, None)
            started = self._jobs[key] = Job(key, title, url, queued=queued)

        def in_turn() -> None:
            with self._its_turn() if queued else nullcontext():
                started.run(work)

        threading.Thread(target=in_turn, daemon=True).start()
        return started

    @contextmanager
    def _its_turn(self) -> Iterator[None]:
        """A full collection of garbage stops every page, for half a second with thousands of patients in memory."""
        with self._turn:
            usual = gc.get_threshold()
            gc.set_threshold(*usual[:2], _RARELY)
            try:
                yield
            finally:
                gc.set_threshold(*usual)

    def find(self, key: str) -> Job | None:
        return self._jobs.get(key)

    def all(self) -> list[Job]:
        with self._changing:
            return [*self._jobs.values()]

    def busy(self) -> list[Job]:
        return [job for job in self.all() if job.is_busy]

    def wind_up(self) -> None:
        """Cancels the queued jobs and gives them a moment, so that their processes do not end with a traceback."""
        for job in (queued := [job for job in self.busy() if job.queued]):
            job.cancel()
        for job in queued:
            job.wait(_WINDING_UP_SECONDS)

    def forget(self, start: str) -> None:
        """Drops the jobs whose keys begin so, since their results no longer hold. Those that are busy are cancelled."""
        with self._changing:
            for key in [key for key in self._jobs if key.startswith(start)]:
                self._jobs.pop(key).cancel()
