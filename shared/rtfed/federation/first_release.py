"""Tells a `fit` that its totals come from a journal of rtfed 0.1, so that it asks for what that release asked for.

Every special case calls `replays_first_release`. The rest of the migration is `rtfed_server.remaking`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_replays: ContextVar[bool] = ContextVar("replays_first_release", default=False)


def replays_first_release() -> bool:
    return _replays.get()


@contextmanager
def as_first_release() -> Iterator[None]:
    token = _replays.set(True)
    try:
        yield
    finally:
        _replays.reset(token)
