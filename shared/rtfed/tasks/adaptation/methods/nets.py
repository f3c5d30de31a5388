"""The task's nets, all with eLU units. They are so small that torch takes two to six times as long for a step.

`Nets` are the transition nets, one for each marker and gEUD, and the two outcome nets. Each is
f(x) = a . x + b . elu(W x). A dose reaches the gEUD and outcome nets through one bounded weight of `a` alone, so
neither control nor risk can fall as the dose rises. The DQN and the GAN are made of `Perceptron`s.
"""

from functools import cache
from itertools import pairwise

import numpy as np
from scipy.special import expit

from rtfed.arrays import FloatArray
from rtfed.schema.layout import Layout, Parts
from rtfed.tasks.adaptation.methods import courses
from rtfed.tasks.adaptation.methods.courses import DOSE_CHANGE, DOSING, FINAL, GIVEN, INTERCEPT, Course
from rtfed.tasks.adaptation.methods.scaling import scaled, three_levels
from rtfed.tasks.adaptation.settings import Settings

MARKERS, GROWTHS, OUTCOMES = slice(0, -4), slice(-4, -2), slice(-2, None)
"""The nets, by what they predict."""
_HUBER_DELTA = 3.0
Trace = list[tuple[FloatArray, FloatArray]]
"""Each layer's activations and their slopes, from the inputs to the last hidden layer."""


class Nets:
    """What the nets of a study look like. Their weights are passed in, as an array with a row for each."""

    def __init__(self, slots: int, hidden: int, three_level: bool) -> None:
        self.slots, self.hidden, self.three_level = slots, hidden, three_level
        self.state, self.lines = slice(courses.state_size(slots)), slice(DOSING, courses.state_size(slots))
        self.inputs = courses.state_size(slots) + len(GIVEN)
        self.row = Layout(linear=self.inputs, from_units=hidden, into_units=(hidden, self.inputs))
        self.shape = slots + 4, self.row.size

        self.used = np.zeros(self.shape)
        """1 for the weights that exist."""
        used = self.row.unpack(self.used)
        used.linear[:, self.lines] = used.linear[:, INTERCEPT] = used.from_units[:] = 1
        used.linear[MARKERS, [courses.DOSE, courses.SECOND_PERIOD, courses.LAST_PERIOD]] = 1
        used.into_units[:] = used.linear[:, None]
        used.linear[GROWTHS, DOSE_CHANGE], used.linear[OUTCOMES, FINAL] = 1, np.eye(2)

        self.least = np.full(self.shape, -np.inf)
        """A gEUD grows at least in proportion to the dose, and a net may take back half of that."""
        least = self.row.unpack(self.least).linear
        least[OUTCOMES, FINAL], least[GROWTHS, DOSE_CHANGE] = 0, -0.5 * courses.DOSE_UNIT / courses.GROWTH_UNIT

    @staticmethod
    def of(settings: Settings) -> "Nets":
        return _shared(settings.slots, settings.hidden, settings.state == "three-level")

    def by_kind(self, markers: float, growths: float, outcomes: float) -> FloatArray:
        return np.repeat([markers, growths, outcomes], [self.slots, 2, 2])

    def rounded(self, state: FloatArray) -> FloatArray:
        """Scaled values of the state, as the nets see them."""
        return three_levels(state) if self.three_level else state

    def data(self, course: Course, recipe: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """By period: the inputs, each net's target, and whether there is one."""
        values, known = scaled(course, recipe)
        if self.three_level:
            values[..., self.state] = three_levels(values[..., self.state])
        return values[..., : self.inputs], values[..., self.inputs :], known[..., self.inputs :]

    def forward(self, weights: Parts, inputs: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """For each net: its output, which is log-odds for an outcome, its units' activations, and their slopes."""
        drive = inputs @ weights.into_units.reshape(-1, self.inputs).T
        units, slopes = _elu(drive.reshape(*inputs.shape[:-1], -1, self.hidden))
        return inputs @ weights.linear.T + (units * weights.from_units).sum(axis=-1), units, slopes

    def outcome_terms(self, inputs: FloatArray, units: FloatArray) -> FloatArray:
        """For each outcome net, what its weights a and b multiply. `units` are those of `forward`."""
        return np.concatenate([inputs[..., None, :].repeat(2, axis=-2), units[..., OUTCOMES, :]], axis=-1)

    def errors(self, weights: FloatArray, course: Course, recipe: FloatArray) -> tuple[FloatArray, FloatArray]:
        """By period and net, the prediction less the target, and whether there is a target."""
        inputs, targets, known = self.data(course, recipe)
        return _errors(self.forward(self.row.unpack(weights), inputs)[0], targets) * known, known

    def gradient(self, weights: FloatArray, inputs: FloatArray, targets: FloatArray, known: FloatArray) -> FloatArray:
        """Of the transitions' Huber loss and the outcomes' cross-entropy, summed over the rows of `data`.

        With e the error, a's is e x, b's is e elu(W x), and W's is e (b * elu'(W x)) x'.
        """
        parts = self.row.unpack(weights)
        outputs, units, slopes = self.forward(parts, inputs)
        errors = (_errors(outputs, targets) * known)[:, :, None]
        into_units = (errors * parts.from_units * slopes).reshape(len(inputs), -1).T @ inputs
        linear, from_units = errors[:, :, 0].T @ inputs, (errors * units).sum(axis=0)
        return np.concatenate([linear, from_units, into_units.reshape(len(weights), -1)], axis=1)


_shared = cache(Nets)


class Perceptron:
    """Fully connected. Its weights are one flat array: for each layer a matrix, whose last row holds the biases."""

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
            trace.append(_elu(trace[-1][0] @ layer[:-1] + layer[-1]))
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


def _elu(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The activations and their slopes."""
    slopes = np.exp(np.minimum(values, 0))
    return np.maximum(values, 0) + (slopes - 1), slopes


def _errors(outputs: FloatArray, targets: FloatArray) -> FloatArray:
    """The derivative of each net's loss by its output."""
    outputs[..., OUTCOMES] = expit(outputs[..., OUTCOMES])
    return np.asarray(np.minimum(np.maximum(outputs - targets, -_HUBER_DELTA), _HUBER_DELTA))
