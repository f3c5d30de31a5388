"""Mends an AUC or a C-index of patients who were each left out of the fit. See docs/learners.md.

Leaving out lowers the risk of a patient with the event, and raises that of one without. That is meant to reverse the
pairs whose order the fit had only learnt by heart. But it also reverses every pair of equal risk, which no fit parts.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

from rtfed.arrays import FloatArray
from rtfed.schema.scores import Score

_NEGLIGIBLE = 0.005
_LEAST_VARIANCE = 0.05


class Pairs(NamedTuple):
    """Those that a score compares."""

    tied: float
    """The share whose two patients fall in one bin of risk."""
    chance_sd: float
    """Of the score, if the risks were drawn at random."""

    @classmethod
    def of(cls, cases: FloatArray, controls: FloatArray) -> Self:
        """For an AUC, from the patients by bin."""
        first, second = max(float(cases.sum()), 0.5), max(float(controls.sum()), 0.5)
        return cls(float(cases @ controls) / (first * second), math.sqrt((1 / first + 1 / second) / 12))


def mended(left_out: Score, as_fitted: Score, pairs: tuple[Pairs, Pairs], terms: int) -> Score:
    """`pairs` are those of the two scores, in that order, and `terms` those of the model.

    Tied pairs get their half back. And no fit gains much more than sqrt(terms) times `chance_sd` from its own patients,
    though leaving out reverses nearly all pairs if the coefficients happen to be close to 0.
    """
    parted = max(pairs[1].tied - pairs[0].tied, 0)
    least = as_fitted.value - math.sqrt(terms + 1) * max(of_one.chance_sd for of_one in pairs)
    value = min(max(left_out.value + parted / 2, least), as_fitted.value)
    if value - left_out.value < _NEGLIGIBLE:
        return left_out
    variances = [max(area * (1 - area), _LEAST_VARIANCE) for area in (value, as_fitted.value)]
    return replace(as_fitted, value=value, error=(as_fitted.error or 0) * math.sqrt(variances[0] / variances[1]))


def widened(score: Score, main: Score, terms: int) -> Score:
    """For a `score` of how well a model tells patients apart, whose AUC or C-index is `main`.

    The patients are not independent, since each is in the others' fits. For a linear model of p `terms` whose signal is
    z standard errors, that adds p / (z^2 + p) to the variance from the chance in the patients.
    """
    sampling = max((main.error or 0) ** 2 - main.noise_sd**2, 1e-12)
    factor = 1 + terms / (max(main.value - 0.5, 0) ** 2 / sampling + terms)
    noise = score.noise_sd**2
    return replace(score, error=math.sqrt(noise + factor * max((score.error or 0) ** 2 - noise, 0)))
