"""Bounded-influence regression under noise, with intervals that include the noise. See docs/learners.md.

Clipping a patient's gradient shrinks it more when their outcome is the unexpected one, which biases every
coefficient. Here the bound is met by a weight that depends only on the predictors, so the summed score is still zero
on average at the true coefficients. What bias remains, from the penalty and from stopping early, one Newton step on a
released information matrix removes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.descent import descend
from rtfed.federation.protocol import Sites, Total
from rtfed.learners import symmetric
from rtfed.learners.problem import Estimates, Footing, Penalty
from rtfed.privacy.release import F, Release

INFORMATION_SHARE = 0.15
_RATE, _MOMENTUM = 0.5, 0.5
_MOST_LEFT_SHRUNK = 0.15
"""As a share of the information's trace. A coefficient that stays shrunk biases those that are correlated with it."""


class Descent(NamedTuple):
    shrunk: FloatArray
    """The coefficients, shrunk towards zero as is best for predicting."""
    estimates: Estimates
    """One whose error is NaN is the shrunk coefficient."""
    footing: Footing


def radius(inputs: int) -> float:
    """R: the length of a patient's standardised inputs, with the intercept, beyond which they are weighted down."""
    return math.sqrt(1 + 0.2 * inputs)


def weight(squared_length: float, radius: float) -> float:
    """w = min(1, R / |z|). With a residual within -1 to 1, the patient's gradient is then no longer than R."""
    return min(1, radius / math.sqrt(squared_length))


def releases(gradient: Release[F], information: Release[F], *, ratios: bool) -> list[Release[F]]:
    """The gradient; and for `ratios` the information, which is paid for out of the gradient's share of the budget."""
    return [replace(gradient, share=gradient.share - information.share), information] if ratios else [gradient]


def fit(
    federation: Sites,
    sums: Sequence[Release[F]],
    parameters_at: Callable[[FloatArray], FloatArray],
    start: FloatArray,
    penalty: Penalty,
    *,
    information: float,
    variances: FloatArray,
    sureness: float,
) -> Descent:
    """Descends from `start`, with a step for each call of the gradient, and averages the last four fifths.

    `sums` are those of `releases`. `information` is a guess at the summed curvature along one standardised input, and
    so at the gradient's variance. `variances` are those of the penalised terms, and `sureness` is as in `Scale`.
    """
    gradient, *for_intervals = sums
    points: list[FloatArray] = []
    totals: list[Total] = []
    steps = gradient.calls
    burn_in = steps // 5  # Every step that is left out of the mean wastes its share of the budget.
    averaged = steps - burn_in

    def direction(coefficients: FloatArray) -> FloatArray:
        total = federation.sum(gradient, parameters_at(coefficients))
        points.append(coefficients)
        totals.append(total)
        ridge = _ridge_factor(total.noise_sd**2 / averaged, information) * penalty.ridge
        penalised = total.value + ridge * coefficients + penalty.lasso * np.sign(coefficients)
        return np.asarray(penalised / (information + ridge))

    shrunk = descend(direction, start, steps=steps, rate=_RATE, momentum=_MOMENTUM, first_averaged=burn_in)
    noise_variance, typical = totals[0].noise_sd ** 2 / averaged, weight(1 + variances.sum(), gradient.clip)
    curvature = typical * information * float(variances.mean())
    footing = Footing(
        step=1 / (curvature + _ridge_factor(noise_variance, information) * float(penalty.ridge.max())),
        worth=sureness * curvature**2 / (typical * curvature + noise_variance),
    )
    if not for_intervals:
        return Descent(shrunk, Estimates(shrunk, np.full(len(shrunk), np.nan)), footing)
    point = np.mean(points[burn_in:], axis=0)
    mean = Total(np.mean([total.value for total in totals[burn_in:]], axis=0), math.sqrt(noise_variance))
    estimates = _one_step(shrunk, point, mean, federation.sum(for_intervals[0], parameters_at(point)))
    return Descent(shrunk, estimates, footing)


def _ridge_factor(noise_variance: float, information: float) -> float:
    """The ridge is a prior's precision. Noise inflates the gradient's variance, and the prior gains as much."""
    return 1 + noise_variance / information


def _one_step(shrunk: FloatArray, point: FloatArray, gradient: Total, information: Total) -> Estimates:
    """The one-step estimate b + d, where d = -J^-1 g, and its standard errors.

    g is the `gradient` without the penalty and J the packed `information`, both at the `point` b. The covariance is
    w J^-1 + (s_g^2 + s_J^2 |d|^2) J^-2, with w a typical patient's weight and s the noise of each sum.
    """
    matrix = symmetric.unpack(information.value)
    entry_sd = information.noise_sd / math.sqrt(2)
    noise_floor = entry_sd * math.sqrt(len(matrix))
    clear = np.flatnonzero(np.diag(matrix) > 2 * noise_floor + 1e-6)  # Rare levels stay as the descent left them.
    left_shrunk = np.abs(np.delete(np.diag(matrix), clear)).sum()
    matrix = matrix[np.ix_(clear, clear)]
    estimates, errors = shrunk.copy(), np.full(len(point), np.nan)
    enough = 0 in clear and left_shrunk < _MOST_LEFT_SHRUNK * np.trace(matrix)
    if enough and np.linalg.eigvalsh(matrix)[0] > noise_floor + 1e-6:
        inverse = np.linalg.inv(matrix)
        step = -inverse @ gradient.value[clear]
        noise_variance = gradient.noise_sd**2 + entry_sd**2 * step @ step
        estimates[clear] = point[clear] + step
        # The gradient's variance has each patient's weight twice, and the information has it once.
        typical_weight = weight(np.trace(matrix) / matrix[0, 0], 1.1 * radius(len(point) - 1))
        errors[clear] = np.sqrt(np.diag(typical_weight * inverse + noise_variance * inverse @ inverse))
    return Estimates(estimates, errors)
