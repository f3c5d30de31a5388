"""Centres and scales, as joint M-estimates with a tanh score: a marker's unit can be anything, and a sum is bounded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout
from rtfed.tasks.adaptation.methods.courses import CHANGES, LEVELS, Course, state_index, state_size, variables
from rtfed.tasks.adaptation.settings import Settings

_FARTHEST_SD = 5.0
_TERTILE = 0.43
_MEAN_ABSOLUTE = 0.556
"""Of tanh of a standard normal value."""
_LEAST_SCALE = 0.02
_SLOPE = 0.6
"""About how fast the mean deviations change with the centre, in scales, and with the logarithm of the scale."""
_USUAL_DOUBTS, _LEVEL_DOUBTS = (0.7, 0.3), (1.0, 2.0)
"""The standard deviations of a `usual` centre, in scales, and of the logarithm of a scale. Levels have any unit."""
_MISSTEP = 0.5
"""The equations are not linear, so a step may be wrong by this share of itself."""


@dataclass(frozen=True, eq=False)
class Scaling:
    chosen: IntArray
    """For each slot of the state, a column's number, or `columns` for the blank one."""
    columns: int
    centre: FloatArray
    scale: FloatArray
    """With `centre`, for each number of the state."""

    @cached_property
    def recipe(self) -> FloatArray:
        """For each of the slots' `variables`: where it is in a course's values, its centre and its scale."""
        everything, recipe = variables(self.columns + 1), np.empty(recipe_shape(len(self.chosen)))
        at = everything.unpack(np.arange(everything.size, dtype=float))
        recipe[0] = np.concatenate([state_index(self.chosen), at.given, at.steps[self.chosen], at.growths, at.outcomes])
        recipe[1], recipe[2] = 0, 1
        parts = variables(len(self.chosen)).unpack(recipe[1:])
        parts.state[:], parts.steps[:] = (self.centre, self.scale), (self.centre[CHANGES] / 2, self.scale[CHANGES])
        return recipe


def recipe_shape(slots: int) -> tuple[int, int]:
    return 3, variables(slots).size


def scaled(course: Course, recipe: FloatArray) -> tuple[FloatArray, FloatArray]:
    """By period, the standardised `variables`, in which missing means zero, and how far each is known."""
    index = recipe[0].astype(np.intp)
    known = course.known.take(index, axis=-1)
    values = (course.values.take(index, axis=-1) - recipe[1]) / recipe[2]
    return np.minimum(np.maximum(values, -_FARTHEST_SD), _FARTHEST_SD) * known, known


def three_levels(values: FloatArray) -> FloatArray:
    """Low, middle and high, as -1, 0 and 1: the thirds of a standard normal value."""
    return np.asarray(np.sign(values) * (np.abs(values) > _TERTILE))


def release(settings: Settings) -> Release[Course]:
    size = state_size(settings.examined)
    trials = Layout(centre=size, scale=size)

    def deviations(course: Course, parameters: FloatArray) -> FloatArray:
        trial = trials.unpack(parameters)
        score = np.tanh((course.values[2, :size] - trial.centre) / trial.scale)
        return np.asarray(np.array([score, 2 * (np.abs(score) - _MEAN_ABSOLUTE)]) * course.known[2, :size])

    return Release(
        name="scales",
        summary="How far each marker and dose lies from a trial centre, to find its typical value and spread.",
        function=deviations,
        size=trials.size,
        parameters=trials.size,
        clip=0.9 * np.sqrt(size),
        share=12,
        calls=settings.scaling_steps,
    )


def usual(columns: int) -> Scaling:
    """Before any patient is seen. The doses are those of a usual course, and a marker's unit can be anything."""
    centre = np.concatenate([np.log([75, 18, 1, 0.3, 2.3]), np.tile([4.0, 0.0], columns)])
    scale = np.concatenate([[0.15, 0.2, 0.08, 0.3, 0.12], np.tile([4.0, 0.5], columns)])
    return Scaling(np.arange(columns), columns, centre, scale)


def fit(federation: Federation, settings: Settings, patients: float) -> Scaling:
    """Of every examined column, by fixed-point steps towards the root of the mean `deviations`.

    Noise shortens each step as it does in a Kalman filter, so with few patients the `usual` values stay.
    """
    start, deviations = usual(settings.examined), release(settings)
    centre, scale = start.centre, start.scale
    least, most, widest = centre - 6 * scale, centre + 6 * scale, 3 * scale
    doubts = np.tile(_USUAL_DOUBTS, (len(scale), 1))
    doubts[LEVELS] = _LEVEL_DOUBTS
    centre_variance, log_scale_variance = (doubts[:, 0] * scale) ** 2, doubts[:, 1] ** 2
    for _ in range(settings.scaling_steps):
        total = federation.sum(deviations, [centre, scale])
        of_centre, of_scale = total.value.reshape(2, -1) / patients
        blur = total.noise_sd / patients / _SLOPE
        shift = scale * np.arctanh(of_centre.clip(-0.95, 0.95))
        factor = np.arctanh((of_scale / 2 + _MEAN_ABSOLUTE).clip(0.18, 0.95)) / np.arctanh(_MEAN_ABSOLUTE)
        shift, centre_variance = _filtered(shift, centre_variance, blur * scale)
        log_factor, log_scale_variance = _filtered(np.log(factor), log_scale_variance, blur)
        centre = np.clip(centre + shift, least, most)
        scale = np.clip(scale * np.exp(log_factor), _LEAST_SCALE, widest)
    return Scaling(start.chosen, len(settings.columns), centre, scale)


def _filtered(step: FloatArray, variance: FloatArray, noise_sd: FloatArray | float) -> tuple[FloatArray, FloatArray]:
    """The part of a step to take, and the `variance` of the estimate after it. Without noise it is the whole step."""
    gain = variance / (variance + noise_sd**2) if np.any(noise_sd) else 1.0
    return gain * step, (1 - gain) * variance + (_MISSTEP * gain * step) ** 2
