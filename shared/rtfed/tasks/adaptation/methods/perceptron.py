"""A small fully connected net with eLU units. At these sizes torch takes two to four times as long."""

from itertools import pairwise

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.schema.layout import Layout

Trace = list[tuple[FloatArray, FloatArray]]
"""Each layer's activations and their slopes, from the inputs to the last hidden layer."""


def elu(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The activations and their slopes."""
    slopes = np.exp(np.minimum(values, 0))
    return np.maximum(values, 0) + (slopes - 1), slopes


class Perceptron:
    """Its weights are one flat array: for each layer a matrix, whose last row holds the biases."""

    def __init__(self, *widths: int) -> None:
        self.layout = Layout(**{f"layer_{n}": (rows + 1, units) for n, (rows, units) in enumerate(pairwise(widths))})

    def start(self, rng: np.random.Generator) -> FloatArray:
        """Weights with which every output is zero."""
        weights = np.zeros(self.layout.size)
        for layer in self._layers(weights)[:-1]:
            layer[:] = rng.normal(0, len(layer) ** -0.5, layer.shape)
        return weights

    def __call__(self, weights: FloatArray, inputs: FloatArray) -> FloatArray:
        return self.forward(weights, inputs)[0]

    def forward(self, weights: FloatArray, inputs: FloatArray) -> tuple[FloatArray, Trace]:
        *hidden, last = self._layers(weights)
        trace = [(inputs, np.ones(1, inputs.dtype))]
        for layer in hidden:
            trace.append(elu(trace[-1][0] @ layer[:-1] + layer[-1]))
        return trace[-1][0] @ last[:-1] + last[-1], trace

    def backward(
        self, weights: FloatArray, trace: Trace, errors: FloatArray, *, clip: float | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """From the loss's gradient by the outputs, `errors`: its gradient by the weights, and by the inputs.

        The first is a sum over the rows, of which each is cut to the length `clip`.
        """
        layers = []
        for layer, (inputs, slopes) in zip(self._layers(weights)[::-1], trace[::-1], strict=True):
            layers.append((inputs, errors))
            errors = errors @ layer[:-1].T * slopes
        if clip is not None:
            squares = sum(((inputs**2).sum(axis=1) + 1) * (deltas**2).sum(axis=1) for inputs, deltas in layers)
            factors = clip / np.maximum(np.sqrt(squares), clip)[:, None]
            layers = [(inputs, deltas * factors) for inputs, deltas in layers]
        parts = [part for inputs, deltas in layers[::-1] for part in ((inputs.T @ deltas).ravel(), deltas.sum(axis=0))]
        return np.concatenate(parts), errors

    def _layers(self, weights: FloatArray) -> list[FloatArray]:
        return list(vars(self.layout.unpack(weights)).values())
