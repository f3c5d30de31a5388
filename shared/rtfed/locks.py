"""The locks by which the processes and threads that share a home take turns."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from rtfed.errors import RtfedError
from rtfed.events import say

T = TypeVar("T")

PATIENCE_SECONDS = 20.0


class Busy(RtfedError):
    """Another process holds a lock."""


@contextmanager
def only_process(lock_file: Path, otherwise: str, *, patience_seconds: float = 0.0) -> Iterator[None]:
    """The system lifts the lock when the process ends, in whatever way."""
    import filelock

    lock_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(lock_file, mode=0o600).acquire(timeout=patience_seconds)
    except filelock.Timeout:
        raise Busy(otherwise) from None
    with held:
        yield


@contextmanager
def in_turn(lock_file: Path, holder: str) -> Iterator[None]:
    """For a lock that others hold briefly. `holder` says who that would be, such as "another `rtfed study` command"."""
    with ExitStack() as held:
        patiently(lambda: held.enter_context(only_process(lock_file, str(lock_file), patience_seconds=1)), holder)
        yield


def patiently(attempt: Callable[[], T], holder: str) -> T:
    """Repeats an attempt that waits a moment and then raises `Busy` with the locked file. It is never silent."""
    end, told = time.monotonic() + PATIENCE_SECONDS, False
    while True:
        try:
            return attempt()
        except Busy as locked:
            if time.monotonic() > end:
                raise Busy(
                    f"{locked} is still locked by {holder}, after {PATIENCE_SECONDS:g} s. If that process is"
                    " suspended (Ctrl-Z), resume or end it. Then try again."
                ) from None
            if not told:
                say(f"Waiting for {holder}, which has locked {locked}.")
            told = True


def is_held(lock_file: Path) -> bool:
    try:
        with only_process(lock_file, ""):
            return False
    except Busy:
        return True
