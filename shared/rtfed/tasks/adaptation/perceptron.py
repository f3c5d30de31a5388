"""A small fully connected net with eLU units, and Adam. At these sizes NumPy is quicker than torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rtfed.arrays import FloatArray


def elu(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The activations and their slopes."""
    slopes = np.exp(np.minimum(values, 0))
    return np.maximum(values, 0) + (slopes - 1), slopes


@dataclass(frozen=True)
class Perceptron:
    """Its weights are one flat array."""

    sizes: Sequence[int]

    @property
    def weight_count(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def start(self, rng: np.random.Generator) -> FloatArray:
        """Weights with which every output is zero."""
        weights = np.zeros(self.weight_count)
        for layer in self._layers(weights)[:-1]:
            layer[:] = rng.normal(0, len(layer) ** -0.5, layer.shape)
        return weights

    def __call__(self, weights: FloatArray, inputs: FloatArray) -> FloatArray:
        return self.forward(weights, inputs)[-1][0]

    def forward(self, weights: FloatArray, inputs: FloatArray) -> list[tuple[FloatArray, FloatArray]]:
        """Each layer's activations and slopes, from the inputs to the outputs."""
        *hidden, last = self._layers(weights)
        trace = [(inputs, np.ones(1, inputs.dtype))]
        for layer in hidden:
            trace.append(elu(trace[-1][0] @ layer[:-1] + layer[-1]))
        return [*trace, (trace[-1][0] @ last[:-1] + last[-1], trace[0][1])]

    def backward(
        self,
        weights: FloatArray,
        trace: Sequence[tuple[FloatArray, FloatArray]],
        errors: FloatArray,
        *,
        clip: float | None = None,
    ) -> tuple[FloatArray, FloatArray]:
        """The gradient of the weights, summed over rows that are each no longer than `clip`, and of the inputs."""
        pairs = []
        for layer, (inputs, slopes) in zip(self._layers(weights)[::-1], trace[-2::-1], strict=True):
            pairs.append((inputs, errors))
            errors = errors @ layer[:-1].T * slopes
        if clip is not None:
            squares = sum(((inputs**2).sum(axis=1) + 1) * (own**2).sum(axis=1) for inputs, own in pairs)
            shrink = clip / np.maximum(np.sqrt(squares), clip)[:, None]
            pairs = [(inputs, own * shrink) for inputs, own in pairs]
        parts = [part for inputs, own in pairs[::-1] for part in ((inputs.T @ own).ravel(), own.sum(axis=0))]
        return np.concatenate(parts), errors

    def _layers(self, weights: FloatArray) -> list[FloatArray]:
        layers, at = [], 0
        for inputs, outputs in pairwise(self.sizes):
            layers.append(weights[at : at + (inputs + 1) * outputs].reshape(inputs + 1, outputs))
            at += layers[-1].size
        return layers


class Adam:
    """Its rate falls to zero over `steps`."""

    def __init__(self, weights: FloatArray, *, rate: float, steps: int, momentum: float = 0.9) -> None:
        self.weights = weights
        self._rate, self._steps, self._momentum = rate, steps, momentum
        self._mean, self._square, self._taken = np.zeros_like(weights), np.zeros_like(weights), 0

    def step(self, gradient: FloatArray) -> None:
        rate = self._rate * (1 - self._taken / self._steps)
        self._taken += 1
        self._mean += (1 - self._momentum) * (gradient - self._mean)
        self._square += 0.01 * (gradient * gradient - self._square)
        rate *= (1 - 0.99**self._taken) ** 0.5 / (1 - self._momentum**self._taken)
        self.weights = self.weights - rate * self._mean / (np.sqrt(self._square) + 1e-8)
