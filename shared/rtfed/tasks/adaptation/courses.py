"""A course of treatment as arrays. Every function here also takes many courses, along leading axes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray, IntArray

ACTIONS_GY = np.arange(10, 51) / 10
FRACTIONS = 10
"""Between two visits."""
FINAL, RATE, FIRST_DOSE = slice(0, 2), slice(2, 4), 4
DOSING = 5
"""A state starts with the logarithms of both final gEUDs, of both rates and of the dose per fraction so far.

A rate is the gEUD so far over what `period_gy` gives. Then come each marker's level and change.
"""
DOSE, DOSE_CHANGE, SECOND_PERIOD, LAST_PERIOD, ONE = range(-5, 0)
GIVEN = 5
"""The inputs after the state, counted from the end. Their scale is public."""
DOSE_UNIT, GROWTH_UNIT = 0.3, 0.15
"""In which the nets see the logarithm of a dose, and of a gEUD's growth beyond what physics says."""
_REFERENCE_GY = 2.5
_ALPHA_BETA_GY = np.array([10.0, 4.0])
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
    """For each period, all that the nets could take in or predict; see `places`."""
    known: FloatArray
    """How far each of `values` can be relied on, from 0 to 1."""
    truth: FloatArray = field(default_factory=partial(np.zeros, 0))
    """Empty, but for a simulated patient who is scored. Only `scoring` reads it."""


def stacked(courses: Sequence[Course]) -> Course:
    return Course(*(np.stack([getattr(course, one.name) for course in courses]) for one in fields(Course)))


def period_gy(dose_gy: ArrayLike) -> FloatArray:
    """The EQD2 of ten fractions, along a new last axis for tumour and lung. A patient's own is this times a rate."""
    dose = np.asarray(dose_gy)[..., None]
    return np.asarray(FRACTIONS * dose * (_DOSE_LEVEL * dose + _ALPHA_BETA_GY) / (2 + _ALPHA_BETA_GY))


def course_of(markers: FloatArray, dose_gy: FloatArray, geud_gy: FloatArray, outcomes: FloatArray) -> Course:
    """Missing gEUDs follow from the doses and from the latest gEUD to week 4, of which there must be one."""
    physics = period_gy(dose_gy)
    expected = physics.cumsum(axis=-2)
    rates = geud_gy[..., 1:3, :] / expected[..., :2, :]
    rates = np.where(np.isnan(rates), rates[..., ::-1, :], rates)
    early, rate = rates * expected[..., :2, :], rates[..., 1, :]
    last = rate * physics[..., 2, :]
    final = np.where(np.isnan(geud_gy[..., 3, :]), early[..., 1, :] + last, geud_gy[..., 3, :])
    blank = np.full((*markers.shape[:-1], 1), np.nan)
    padded = np.concatenate([markers, blank], axis=-1)
    lines, reliability = _lines(padded)
    with np.errstate(divide="ignore", invalid="ignore"):
        growth = np.log((geud_gy[..., 3, :] - geud_gy[..., 2, :]) / last) / GROWTH_UNIT
    first_gy = dose_gy[..., :2].mean(axis=-1, keepdims=True)
    dosing = np.log(np.concatenate([final, rate, first_gy], axis=-1))
    doses = np.log([dose_gy / _REFERENCE_GY, dose_gy / first_gy]) / DOSE_UNIT
    given = np.stack(np.broadcast_arrays(*doses, [0, 1, 0], [0, 0, 1], 1), axis=-1)
    parts = [_in_last_period(dosing), lines, given, np.diff(padded, axis=-2), *map(_in_last_period, (growth, outcomes))]
    values = np.concatenate(parts, axis=-1)
    known = np.isfinite(values).astype(float)
    known[..., DOSING : DOSING + lines.shape[-1]] = reliability
    filled = np.concatenate([np.zeros_like(early[..., :1, :]), early, final[..., None, :]], axis=-2)
    return Course(markers, dose_gy, filled, np.where(known > 0, values, 0), known)


def places(chosen: IntArray, columns: int) -> IntArray:
    """Where in `values` the nets' inputs are, and then their targets. `columns` itself chooses a blank column.

    The inputs are the state and what is given. The targets are each marker's step, both growths and both outcomes.
    """
    given = DOSING + 2 * (columns + 1)
    steps = given + GIVEN
    lines = DOSING + (2 * chosen[:, None] + [0, 1]).ravel()
    return np.concatenate(
        [np.arange(DOSING), lines, given + np.arange(GIVEN), steps + chosen, steps + columns + 1 + np.arange(4)]
    )


def _in_last_period(values: FloatArray) -> FloatArray:
    return np.asarray(values[..., None, :] * np.array([np.nan, np.nan, 1])[:, None])


def _lines(markers: FloatArray) -> tuple[FloatArray, FloatArray]:
    """For each period, the straight line through a marker's visits so far: its level and its change over four weeks.

    One visit gives a level alone, and two neighbouring ones half a change.
    """
    seen = np.isfinite(markers[..., :3, :])
    values = np.where(seen, markers[..., :3, :], 0)
    count = np.maximum(seen.cumsum(axis=-2), 1)
    time, mean = (seen * _TIMES).cumsum(axis=-2) / count, values.cumsum(axis=-2) / count
    spread = (seen * _TIMES**2).cumsum(axis=-2) - count * time**2
    change = ((values * _TIMES).cumsum(axis=-2) - count * time * mean) / np.where(spread, spread, 1)
    shape = (*mean.shape[:-1], -1)
    lines = np.stack([mean - time * change, change], axis=-1).reshape(shape)
    return lines, np.stack([seen.cumsum(axis=-2) > 0, np.sqrt(2 * spread)], axis=-1).reshape(shape)
