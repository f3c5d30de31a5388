"""Centres and scales, found in a few bounded steps, because a marker's unit can be anything."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import Release
from rtfed.tasks.adaptation.courses import DOSING, GIVEN, Course, places
from rtfed.tasks.adaptation.settings import Settings

FARTHEST = 5.0
"""In standard deviations. The nets see no value beyond it."""
_TERTILE = 0.43
_MEAN_SIZE = 0.556
"""Of tanh of a standard normal value."""
_LEAST_SCALE = 0.02


@dataclass(frozen=True, eq=False)
class Scaling:
    chosen: IntArray
    """For each slot of the state, a column's number, or `columns` for none."""
    columns: int
    centre: FloatArray
    scale: FloatArray
    """With `centre`, for each number of the state."""

    @cached_property
    def recipe(self) -> FloatArray:
        """The place, centre and scale of each input and target."""
        changes = slice(DOSING + 1, None, 2)
        centre = np.concatenate([self.centre, np.zeros(GIVEN), self.centre[changes] / 2, np.zeros(4)])
        scale = np.concatenate([self.scale, np.ones(GIVEN), self.scale[changes], np.ones(4)])
        return np.array([places(self.chosen, self.columns), centre, scale])

    def of(self, chosen: IntArray) -> "Scaling":
        """Only for these columns, out of a scaling of the first few."""
        kept = places(np.minimum(chosen, len(self.chosen)), len(self.chosen))[: DOSING + 2 * len(chosen)]
        return Scaling(chosen, self.columns, np.append(self.centre, [0, 0])[kept], np.append(self.scale, [1, 1])[kept])

    def for_generated(self) -> "Scaling":
        """Generated courses have one column for each slot."""
        return Scaling(np.arange(len(self.chosen)), len(self.chosen), self.centre, self.scale)


def recipe_size(slots: int) -> int:
    return 3 * (DOSING + GIVEN + 3 * slots + 4)


def scaled(course: Course, recipe: FloatArray) -> tuple[FloatArray, FloatArray]:
    """By period, the inputs and targets, in which missing means zero, and how far each is known."""
    where, centre, scale = recipe.reshape(3, -1)
    index = where.astype(np.intp)
    known = course.known.take(index, axis=-1)
    values = (course.values.take(index, axis=-1) - centre) / scale
    return np.minimum(np.maximum(values, -FARTHEST), FARTHEST) * known, known


def three_levels(values: FloatArray) -> FloatArray:
    """Low, middle and high, as -1, 0 and 1: the thirds of a standard normal value."""
    return np.asarray(np.sign(values) * (np.abs(values) > _TERTILE))


def examined(settings: Settings) -> int:
    """How many columns, from the first, a study looks at."""
    return len(settings.columns if settings.all_moments else settings.markers)


def release(settings: Settings) -> Release[Course]:
    size = DOSING + 2 * examined(settings)

    def deviations(course: Course, parameters: FloatArray) -> FloatArray:
        bounded = np.tanh((course.values[2, :size] - parameters[:size]) / parameters[size:])
        return np.asarray(np.array([bounded, 2 * (np.abs(bounded) - _MEAN_SIZE)]) * course.known[2, :size])

    return Release(
        name="scales",
        summary="How far each marker and dose lies from a trial centre, to find its typical value and spread.",
        function=deviations,
        size=2 * size,
        parameters=2 * size,
        clip=0.9 * np.sqrt(size),
        share=12,
        calls=settings.scaling_steps,
    )


def fit(federation: Federation, settings: Settings, patients: float) -> Scaling:
    count, deviations = examined(settings), release(settings)
    centre = np.concatenate([np.log([75, 18, 1, 0.3, 2.3]), np.tile([4.0, 0.0], count)])
    scale = np.concatenate([[0.15, 0.3, 0.08, 0.3, 0.12], np.tile([4.0, 0.5], count)])
    # Noise on few patients must not carry the search to doses that nobody could have.
    least, most, widest = centre - 6 * scale, centre + 6 * scale, 3 * scale
    for _ in range(settings.scaling_steps):
        side, size = federation.sum(deviations, [centre, scale]).value.reshape(2, -1) / patients
        centre = np.clip(centre + scale * np.arctanh(side.clip(-0.95, 0.95)), least, most)
        factor = np.arctanh((size / 2 + _MEAN_SIZE).clip(0.18, 0.95)) / np.arctanh(_MEAN_SIZE)
        scale = np.clip(scale * factor, _LEAST_SCALE, widest)
    return Scaling(np.arange(count), len(settings.columns), centre, scale)
