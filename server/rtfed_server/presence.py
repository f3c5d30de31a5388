"""Asks the running server which sites are connected."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path

from rtfed.locks import is_held
from rtfed_server.control import ControlClient, Presence
from rtfed_server.home import ServerHome

Asking = Callable[[ServerHome], Presence | None]
"""Gives None if the server does not answer."""

_WAIT_SECONDS, _HOLDS_SECONDS = 0.4, 5.0


def patiently(home: ServerHome) -> Presence | None:
    """For a command. A suspended server keeps it waiting for seconds."""
    with closing(ControlClient(home)) as control:
        return control.presence()


def promptly(home: ServerHome) -> Presence | None:
    """For a page that is drawn again and again. If the answer is late, a recent one stands in for it."""
    return _watch_of(home.folder).latest() if is_held(home.lock_file) else None


class _Watch:
    """Has one question under way at most, which outlasts the page that put it."""

    def __init__(self, folder: Path) -> None:
        self._home, self._starting = ServerHome(folder), threading.Lock()
        self._question: threading.Thread | None = None
        self._asked = self._answered = 0.0
        self._answer: Presence | None = None

    def latest(self) -> Presence | None:
        with self._starting:
            if not (self._question and self._question.is_alive()):
                self._question, self._asked = threading.Thread(target=self._ask, daemon=True), time.monotonic()
                self._question.start()
            question, end = self._question, self._asked + _WAIT_SECONDS
        question.join(max(end - time.monotonic(), 0))
        return self._answer if time.monotonic() - self._answered < _HOLDS_SECONDS else None

    def _ask(self) -> None:
        self._answer, self._answered = patiently(self._home), time.monotonic()


_watch_of = cache(_Watch)
