"""Gradient descent: the step that every NumPy fit takes, and the plain loop around it."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from rtfed.arrays import FloatArray

Method = Literal["momentum", "adam", "adam-hat"]
"""Both Adams are Kingma and Ba's (2015). "adam-hat" adds its epsilon before correcting the bias, and "adam" after."""
_SECOND_MOMENTUM, _EPSILON = 0.99, 1e-8


class Optimiser:
    """For Adam, `momentum` is beta_1. A step makes new `weights`, and leaves the last ones as they are."""

    def __init__(self, start: FloatArray, method: Method, *, momentum: float) -> None:
        self.weights, self.steps = start, 0
        self._method, self._momentum = method, momentum
        self._mean, self._square = np.zeros((2, *start.shape), start.dtype)

    def step(self, gradient: FloatArray, rate: float | FloatArray) -> None:
        self.steps += 1
        self._mean += (1 - self._momentum) * (gradient - self._mean)
        if self._method == "momentum":
            change = rate / (1 - self._momentum) * self._mean
        else:
            self._square += (1 - _SECOND_MOMENTUM) * (gradient * gradient - self._square)
            bias = (1 - _SECOND_MOMENTUM**self.steps) ** 0.5
            spread = np.sqrt(self._square) + (_EPSILON if self._method == "adam-hat" else _EPSILON * bias)
            change = rate * (bias / (1 - self._momentum**self.steps)) * self._mean / spread
        self.weights = self.weights - change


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
    optimiser, mean = Optimiser(start, "momentum", momentum=momentum), np.zeros_like(start)
    first_averaged = steps // 2 if first_averaged is None else first_averaged
    for step in range(steps):
        optimiser.step(gradient(optimiser.weights), rate)
        if step >= first_averaged:
            mean += optimiser.weights / (steps - first_averaged)
    return mean
