"""Regression under noise: descent on scores that are bounded by design, and intervals that include the noise.

Clipping a patient's gradient shrinks it more when their outcome is the unexpected one, which biases every
coefficient. Here the bound is met by a weight that depends only on the predictors, so the summed score is still zero
on average at the true coefficients. What bias remains, from the penalty and from stopping early, one Newton step on a
released information matrix removes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Total
from rtfed.learners.descent import descend

INFORMATION_SHARE = 0.15
_RATE, _MOMENTUM = 0.5, 0.5
_LITTLE = 0.15
_CLEAR_OF_NOISE = 1.0
"""The information in every direction must be this many times the reach of its noise, or no interval is given."""


@dataclass(frozen=True, eq=False)
class Descent:
    weights: FloatArray
    """Shrunk towards zero, as is best for predicting."""
    point: FloatArray
    score: Total
    """The mean of the later gradients, which were taken about `point`."""


def radius(inputs: int) -> float:
    """The length of a standardised patient, with the intercept, beyond which they are weighted down."""
    return math.sqrt(1 + 0.2 * inputs)


def descend_noisily(
    gradient: Callable[[FloatArray], Total],
    start: FloatArray,
    *,
    information: float,
    ridge: FloatArray,
    lasso: FloatArray,
    steps: int,
) -> Descent:
    """`information` is a guess at the summed curvature along one standardised input."""
    points: list[FloatArray] = []
    totals: list[Total] = []

    def penalised(weights: FloatArray) -> FloatArray:
        total = gradient(weights)
        points.append(weights)
        totals.append(total)
        # The penalty is a prior. Noise makes the data worth less against it, by the ratio of the variances.
        doubt = 1 + total.noise_sd**2 / (steps - first) / information
        return np.asarray(
            (total.value + doubt * ridge * weights + lasso * np.sign(weights)) / (information + doubt * ridge)
        )

    first = steps // 5  # Every step that is left out of the mean wastes its share of the budget.
    weights = descend(penalised, start, steps=steps, rate=_RATE, momentum=_MOMENTUM, first_averaged=first)
    score = Total(np.mean([one.value for one in totals[first:]], axis=0), totals[0].noise_sd / math.sqrt(steps - first))
    return Descent(weights, np.mean(points[first:], axis=0), score)


def triangle(matrix: FloatArray) -> FloatArray:
    """A symmetric matrix in half the numbers, with the same Euclidean length."""
    rows, columns, factors = _halves(len(matrix))
    return np.asarray(matrix[rows, columns] * factors)


def products(terms: FloatArray) -> FloatArray:
    """The `triangle` of their outer product."""
    rows, columns, factors = _halves(len(terms))
    return np.asarray(terms[rows] * terms[columns] * factors)


def square(numbers: FloatArray) -> FloatArray:
    """Undoes `triangle`, along the last axis."""
    size = math.isqrt(2 * numbers.shape[-1])
    rows, columns, factors = _halves(size)
    matrix = np.zeros((*numbers.shape[:-1], size, size))
    matrix[..., rows, columns] = matrix[..., columns, rows] = numbers / factors
    return matrix


def triangle_size(size: int) -> int:
    return size * (size + 1) // 2


@cache
def _halves(size: int) -> tuple[IntArray, IntArray, FloatArray]:
    rows, columns = np.triu_indices(size)
    return rows, columns, np.where(rows == columns, 1, math.sqrt(2))


def corrected(descent: Descent, information: Total) -> tuple[FloatArray, FloatArray]:
    """Coefficients and standard errors. Where the error is NaN, the coefficient is the shrunk one."""
    matrix = square(information.value)
    entry_sd = information.noise_sd / math.sqrt(2)
    reach = _CLEAR_OF_NOISE * entry_sd * math.sqrt(len(matrix))
    known = np.flatnonzero(np.diag(matrix) > 2 * reach + 1e-6)  # Rare levels stay as the descent left them.
    coefficients, errors = descent.weights.copy(), np.full(len(matrix), np.nan)
    # An input that is left shrunk biases those that go with it, so all such together must count for little.
    unknown = np.abs(np.delete(np.diag(matrix), known)).sum()
    matrix = matrix[np.ix_(known, known)]
    if 0 in known and unknown < _LITTLE * np.trace(matrix) and np.linalg.eigvalsh(matrix)[0] > reach + 1e-6:
        inverse = np.linalg.inv(matrix)
        step = -inverse @ descent.score.value[known]
        noise = descent.score.noise_sd**2 + entry_sd**2 * step @ step
        coefficients[known] = descent.point[known] + step
        # The score's variance has each patient's weight twice, and the information has it once.
        usual_weight = min(1, 1.1 * radius(len(descent.point) - 1) * math.sqrt(matrix[0, 0] / np.trace(matrix)))
        errors[known] = np.sqrt(np.diag(usual_weight * inverse + noise * inverse @ inverse))
    return coefficients, errors
