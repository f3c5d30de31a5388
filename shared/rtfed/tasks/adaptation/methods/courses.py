"""A course of treatment as arrays. Every function here also takes many courses, along leading axes.

A course has four visits, and between them three periods of ten fractions. Its state starts with the dosing: the
logarithms of both final gEUDs, of both rates and of the dose per fraction so far. A rate is the gEUD so far over what
`period_gy` gives. Then come each marker's level and change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray, IntArray
from rtfed.schema.layout import Layout

ACTIONS_GY = np.arange(10, 51) / 10
FRACTIONS = 10
TUMOUR, LUNG = 0, 1
FINAL, RATE, FIRST_DOSE, DOSING = slice(0, 2), slice(2, 4), 4, 5
LEVELS, CHANGES = slice(DOSING, None, 2), slice(DOSING + 1, None, 2)
DOSE, DOSE_CHANGE, SECOND_PERIOD, LAST_PERIOD, INTERCEPT = GIVEN = range(-5, 0)
"""The nets' inputs after the state, counted from the end. Their scale is public."""
DOSE_UNIT, GROWTH_UNIT = 0.3, 0.15
"""In which the nets see the logarithm of a dose, and of a gEUD's growth beyond the linear-quadratic model's."""
ALPHA_BETA_GY = np.array([10.0, 4.0])
_REFERENCE_GY = 2.5
_DOSE_LEVEL = np.array([1.0, 0.6])
"""Where the tissue's dose lies, against the prescribed one. The gEUD nets learn what this misses."""
_TIMES = np.array([-0.5, 0.0, 0.5])[:, None]


@dataclass(frozen=True, eq=False)
class Course:
    markers: FloatArray
    """By visit and column, as arcsinh, which is a logarithm that allows zero. NaN is missing."""
    dose_gy: FloatArray
    """Per fraction, in each of the three periods. Only the last can be missing."""
    geud_gy: FloatArray
    """By visit, of tumour and lung. Only week 6 can be missing."""
    values: FloatArray
    """For each period, the `variables` of all columns and of a blank one."""
    known: FloatArray
    """How far each of `values` can be relied on, from 0 to 1."""
    truth: FloatArray = field(default_factory=partial(np.zeros, 0))
    """Empty, but for a simulated patient who is scored. Only `scoring` reads it."""

    @property
    def columns(self) -> int:
        return int(self.markers.shape[-1])


def state_size(markers: int) -> int:
    return DOSING + 2 * markers


def state_index(columns: IntArray) -> IntArray:
    """Where in a state the dosing is, and the level and change of each of these columns."""
    return np.concatenate([np.arange(DOSING), DOSING + (2 * columns[:, None] + [0, 1]).ravel()])


@cache
def variables(markers: int) -> Layout:
    """Of one period: the nets' two kinds of inputs, and their three kinds of targets."""
    return Layout(state=state_size(markers), given=len(GIVEN), steps=markers, growths=2, outcomes=2)


def stacked(courses: Sequence[Course]) -> Course:
    return Course(*(np.stack([getattr(course, part.name) for course in courses]) for part in fields(Course)))


def period_gy(dose_gy: ArrayLike) -> FloatArray:
    """The EQD2 of ten fractions, along a new last axis for tumour and lung. A patient's is this times a rate."""
    dose = np.asarray(dose_gy)[..., None]
    return np.asarray(FRACTIONS * dose * (_DOSE_LEVEL * dose + ALPHA_BETA_GY) / (2 + ALPHA_BETA_GY))


def course_of(markers: FloatArray, dose_gy: FloatArray, geud_gy: FloatArray, outcomes: ArrayLike = np.nan) -> Course:
    """The arrays are as in `Course`. Missing gEUDs follow from the doses and from the latest gEUD to week 4."""
    periods_gy = period_gy(dose_gy)
    expected_gy = periods_gy.cumsum(axis=-2)[..., :2, :]
    rates = geud_gy[..., 1:3, :] / expected_gy
    rates = np.where(np.isnan(rates), rates[..., ::-1, :], rates)
    early_gy, rate = rates * expected_gy, rates[..., 1, :]
    last_gy = rate * periods_gy[..., 2, :]
    final_gy = np.where(np.isnan(geud_gy[..., 3, :]), early_gy[..., 1, :] + last_gy, geud_gy[..., 3, :])
    first_gy = dose_gy[..., :2].mean(axis=-1, keepdims=True)
    padded = np.concatenate([markers, np.full((*markers.shape[:-1], 1), np.nan)], axis=-1)

    layout = variables(padded.shape[-1])
    values = np.full((*dose_gy.shape, layout.size), np.nan)
    periods, last = layout.unpack(values), layout.unpack(values[..., 2, :])
    doses = np.log([dose_gy / _REFERENCE_GY, dose_gy / first_gy]) / DOSE_UNIT
    periods.given[:] = np.stack(np.broadcast_arrays(*doses, [0, 1, 0], [0, 0, 1], 1), axis=-1)
    periods.steps[:] = np.diff(padded, axis=-2)
    periods.state[..., LEVELS], periods.state[..., CHANGES], reliability = _lines(padded[..., :3, :])
    last.state[..., :DOSING] = np.log(np.concatenate([final_gy, rate, first_gy], axis=-1))
    last.outcomes[:] = outcomes
    with np.errstate(divide="ignore", invalid="ignore"):
        last.growths[:] = np.log((geud_gy[..., 3, :] - geud_gy[..., 2, :]) / last_gy) / GROWTH_UNIT
    known = np.isfinite(values).astype(float)
    layout.unpack(known).state[..., CHANGES] = reliability
    filled_gy = np.concatenate([np.zeros_like(early_gy[..., :1, :]), early_gy, final_gy[..., None, :]], axis=-2)
    return Course(markers, dose_gy, filled_gy, np.where(known > 0, values, 0), known)


def _lines(markers: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """For each period, the least-squares line through a marker's visits so far.

    That is its level in week 2, its change over four weeks, and the change's reliability: 0 from one visit, and a half
    from two neighbouring ones.
    """
    seen = np.isfinite(markers)
    values, count = np.where(seen, markers, 0), np.maximum(seen.cumsum(axis=-2), 1)
    time, mean = (seen * _TIMES).cumsum(axis=-2) / count, values.cumsum(axis=-2) / count
    squares = (seen * _TIMES**2).cumsum(axis=-2) - count * time**2
    change = ((values * _TIMES).cumsum(axis=-2) - count * time * mean) / np.where(squares, squares, 1)
    return np.where(seen.cumsum(axis=-2), mean - time * change, np.nan), change, np.sqrt(2 * squares)
