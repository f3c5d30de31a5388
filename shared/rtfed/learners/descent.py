"""Full-batch gradient descent on a summed gradient."""

from collections.abc import Callable

import numpy as np

from rtfed.arrays import FloatArray


def descend(
    gradient: Callable[[FloatArray], FloatArray],
    start: FloatArray,
    *,
    steps: int,
    rate: float | FloatArray,
    momentum: float = 0.0,
    first_averaged: int | None = None,
) -> FloatArray:
    """The mean of the later iterates, by default the last half, in which most of the noise of single steps cancels."""
    weights = np.array(start, dtype=np.float64)
    velocity = np.zeros_like(weights)
    mean = np.zeros_like(weights)
    first_averaged = steps // 2 if first_averaged is None else first_averaged
    for step in range(steps):
        velocity = momentum * velocity + gradient(weights)
        weights = weights - rate * velocity
        if step >= first_averaged:
            mean += weights / (steps - first_averaged)
    return mean
