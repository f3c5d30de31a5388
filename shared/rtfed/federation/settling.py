"""Lets a resumed study make the choices that it made the first time.

A study is resumed by running its `fit` again on the totals so far, perhaps on a machine that rounds differently.
Mostly that changes the last digits. But it can flip an eigenvector, a tie or a test of convergence, after which the
old totals would answer other questions than `fit` now asks.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Settle = Callable[[NDArray[Any], bool], NDArray[Any]]

_settle: ContextVar[Settle | None] = ContextVar("settle", default=None)


def settled(value: ArrayLike, *, arbitrary: bool = False) -> NDArray[Any]:
    """`value`, or in a resumed study what it was the first time. Call it from `fit`, and never behind a cache.

    `arbitrary` says that rounding could change it outright and yet leave the order of the releases as it is.
    """
    settle = _settle.get()
    return settle(np.asarray(value), arbitrary) if settle else np.asarray(value)


@contextmanager
def settled_by(settle: Settle) -> Iterator[None]:
    token = _settle.set(settle)
    try:
        yield
    finally:
        _settle.reset(token)
