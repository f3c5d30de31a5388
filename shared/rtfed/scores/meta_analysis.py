"""A random-effects meta-analysis of the sites' scores. See docs/validation.md."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from rtfed.arrays import FloatArray
from rtfed.schema.scores import Estimate

_HALVINGS = 60


@dataclass(frozen=True)
class Pooled:
    estimate: Estimate
    tau: float
    """The standard deviation of the sites' true values."""
    i_squared: float
    """The share of the estimates' variance that is not their own error."""
    prediction: tuple[float, float]
    """The 95% interval for the true value at a new site. NaN with two sites."""


def random_effects(values: FloatArray, errors: FloatArray) -> Pooled:
    """Of two or more estimates with their standard errors.

    Tau is Paule and Mandel's, and the interval Hartung and Knapp's. Their factor on the variance is 1 at that tau,
    unless tau is 0. Then it would be less, and narrow the interval below that of a common effect, so it is kept at 1.
    """
    freedom = len(values) - 1

    def cochran_q(between: float) -> float:
        weights = 1 / (errors**2 + between)
        return float(weights @ (values - np.average(values, weights=weights)) ** 2)

    between, too_much = 0.0, float(values.var(ddof=1))
    for _ in range(_HALVINGS):
        middle = (between + too_much) / 2
        between, too_much = (middle, too_much) if cochran_q(middle) > freedom else (between, middle)
    weights = 1 / (errors**2 + between)
    mean, variance = float(np.average(values, weights=weights)), 1 / float(weights.sum())
    half_width = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    reach = float(stdtrit(freedom - 1, 0.975)) * math.sqrt(variance + between) if freedom > 1 else math.nan
    return Pooled(
        Estimate(mean, mean - half_width, mean + half_width),
        math.sqrt(between),
        1 - freedom / max(cochran_q(0), freedom),
        (mean - reach, mean + reach),
    )
