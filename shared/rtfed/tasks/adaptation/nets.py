"""The transition nets, one for each marker and gEUD, and the two outcome nets.

Each is a linear term plus a layer of eLU units. A dose reaches the gEUD and outcome nets through one bounded linear
weight alone, so neither control nor risk can fall as the dose rises. A net's weights are one row of an array.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from rtfed.arrays import FloatArray
from rtfed.tasks.adaptation import courses
from rtfed.tasks.adaptation.courses import DOSE_CHANGE, DOSING, FINAL, GIVEN, ONE, Course
from rtfed.tasks.adaptation.perceptron import elu
from rtfed.tasks.adaptation.scaling import scaled, three_levels
from rtfed.tasks.adaptation.settings import Settings

MARKERS, GROWTHS, OUTCOMES = slice(0, -4), slice(-4, -2), slice(-2, None)
"""The nets, by what they predict."""
_LARGEST_ERROR = 3.0


@dataclass(frozen=True)
class Nets:
    slots: int
    hidden: int
    three_level: bool

    @classmethod
    def of(cls, settings: Settings) -> "Nets":
        return cls(settings.slots, settings.hidden, settings.state == "three-level")

    @cached_property
    def inputs(self) -> int:
        return DOSING + 2 * self.slots + GIVEN

    @cached_property
    def shape(self) -> tuple[int, int]:
        """For each net: the linear weights, the units' output weights, and the units' input weights."""
        return self.slots + 4, self.inputs + self.hidden * (1 + self.inputs)

    def by_kind(self, markers: float, growths: float, outcomes: float) -> FloatArray:
        return np.repeat([markers, growths, outcomes], [self.slots, 2, 2])

    @cached_property
    def lines(self) -> slice:
        """The inputs that are the markers' levels and changes."""
        return slice(DOSING, self.inputs - GIVEN)

    @cached_property
    def used(self) -> FloatArray:
        """1 for the weights that exist."""
        units = np.zeros((self.shape[0], self.inputs))
        units[:, self.lines] = units[:, ONE] = 1
        units[MARKERS, [courses.DOSE, courses.SECOND_PERIOD, courses.LAST_PERIOD]] = 1
        linear = units.copy()
        linear[GROWTHS, DOSE_CHANGE] = 1
        linear[OUTCOMES, FINAL] = np.eye(2)
        return np.hstack([linear, np.ones((len(units), self.hidden)), np.tile(units, self.hidden)])

    @cached_property
    def least(self) -> FloatArray:
        """Physics makes a gEUD grow at least in proportion to the dose, and a net may take back half of that."""
        least = np.full(self.shape, -np.inf)
        least[OUTCOMES, FINAL] = 0
        least[GROWTHS, self.inputs + DOSE_CHANGE] = -0.5 * courses.DOSE_UNIT / courses.GROWTH_UNIT
        return least

    def seen(self, values: FloatArray) -> FloatArray:
        """The inputs among scaled values."""
        if not self.three_level:
            return values[..., : self.inputs]
        state = self.inputs - GIVEN
        return np.concatenate([three_levels(values[..., :state]), values[..., state : self.inputs]], axis=-1)

    def forward(self, weights: FloatArray, inputs: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """For each net: its output, which is log-odds for an outcome, its units' activations, and their slopes."""
        last = self.inputs + self.hidden
        drive = inputs @ weights[:, last:].reshape(-1, self.inputs).T
        units, slopes = elu(drive.reshape(*inputs.shape[:-1], -1, self.hidden))
        outputs = inputs @ weights[:, : self.inputs].T + (units * weights[:, self.inputs : last]).sum(axis=-1)
        return outputs, units, slopes

    def errors(self, weights: FloatArray, course: Course, recipe: FloatArray) -> tuple[FloatArray, FloatArray]:
        """By period and net, the prediction less the target, and whether there is a target."""
        values, known = scaled(course, recipe)
        outputs = self.forward(weights, self.seen(values))[0]
        return self._errors(outputs, values, known), known[..., self.inputs :]

    def gradient(self, weights: FloatArray, course: Course, recipe: FloatArray) -> FloatArray:
        """Of the Huber loss of the transitions and the cross-entropy of the outcomes, over all periods."""
        values, known = (part.reshape(-1, part.shape[-1]) for part in scaled(course, recipe))
        inputs = self.seen(values)
        outputs, units, slopes = self.forward(weights, inputs)
        errors = self._errors(outputs, values, known)[:, :, None]
        inner = errors * weights[:, self.inputs : self.inputs + self.hidden] * slopes
        into_units = (inner.reshape(len(inputs), -1).T @ inputs).reshape(len(weights), -1)
        parts = [errors[:, :, 0].T @ inputs, (errors * units).sum(axis=0), into_units]
        return np.concatenate(parts, axis=1)

    def _errors(self, outputs: FloatArray, values: FloatArray, known: FloatArray) -> FloatArray:
        outputs[..., OUTCOMES] = expit(outputs[..., OUTCOMES])
        errors = np.minimum(np.maximum(outputs - values[..., self.inputs :], -_LARGEST_ERROR), _LARGEST_ERROR)
        return np.asarray(errors * known[..., self.inputs :])
