"""Newton's method on exact sums, with ridge and lasso penalties."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.settling import settled
from rtfed.learners.problem import Estimates, Penalty

MOST_STEPS = 60
ADAPTING_PRECISION = 50.0
"""Of the prior that holds a site's coefficients to the shared model's, on standardised inputs."""
WIDEST_ERROR = 10.0
"""Per standard deviation of the input. Beyond it, the data do not fix a coefficient."""
_JITTER = 1e-6
"""A ridge too weak to change an estimate, which keeps one that the data cannot fix from running away."""
_CLOSE_ENOUGH = 1e-8
_LONGEST_STEP = 5.0
_SWEEPS = 500


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A summed loss near one point."""

    loss: float
    gradient: FloatArray
    hessian: FloatArray


Loss = Callable[[FloatArray], Quadratic]


def minimise(loss: Loss, start: FloatArray, penalty: Penalty) -> tuple[FloatArray, FloatArray]:
    """The minimum of `loss` + `penalty`, and the Hessian there. It asks for the loss at most `MOST_STEPS` times."""
    ridge, lasso = penalty.ridge + _JITTER, penalty.lasso
    best, lowest, hessian = start, np.inf, np.diag(ridge)
    trial = start
    for _ in range(MOST_STEPS):
        near = loss(trial)
        objective = float(near.loss + ridge @ trial**2 / 2 + lasso @ np.abs(trial))
        if not settled(objective <= lowest + 1e-5):  # The margin is for the rounding of masked sums.
            trial = best + (trial - best) / 4
            continue
        best, lowest, hessian = trial, objective, near.hessian + np.diag(ridge)
        step = settled(_step(hessian, near.gradient + ridge * best, best, lasso))
        if settled(step @ hessian @ step < _CLOSE_ENOUGH):
            return best + step, hessian
        trial = best + step * min(1, _LONGEST_STEP / np.abs(step).max())
    return best, hessian


def minimise_near(loss: Loss, prior_mean: FloatArray, prior_precision: FloatArray) -> FloatArray:
    """The posterior mode under a normal prior: the minimum of loss(b) + sum(precision (b - mean)^2 / 2)."""
    zeros = np.zeros(len(prior_mean))
    return prior_mean + minimise(lambda change: loss(prior_mean + change), zeros, Penalty(prior_precision, zeros))[0]


def maximum_likelihood(loss: Loss, start: FloatArray) -> Estimates:
    """With Wald's covariance. An input that is constant, repeats others or separates the outcomes is not known."""
    estimates, hessian = minimise(loss, start, Penalty(np.zeros(len(start)), np.zeros(len(start))))
    covariance = inverse(hessian)
    return Estimates(estimates, covariance, np.diag(covariance) < WIDEST_ERROR**2)


def inverse(hessian: FloatArray) -> FloatArray:
    """Rounding cannot make it negative: a direction that the data leave open gets a huge variance."""
    eigenvalues, directions = np.linalg.eigh(hessian)
    return np.asarray((directions / np.maximum(eigenvalues, _JITTER)) @ directions.T)


def _step(hessian: FloatArray, gradient: FloatArray, point: FloatArray, lasso: FloatArray) -> FloatArray:
    """To the minimum of the quadratic. With a lasso, by coordinate descent with soft thresholding."""
    if not lasso.any():
        return -inverse(hessian) @ gradient
    new, slope = point.copy(), gradient.copy()
    for _ in range(_SWEEPS):
        before = new.copy()
        for index, row in enumerate(hessian):
            partial = row[index] * new[index] - slope[index]
            change = np.sign(partial) * max(abs(partial) - lasso[index], 0) / max(row[index], _JITTER) - new[index]
            new[index] += change
            slope += change * row
        if np.abs(new - before).max() < 1e-9:
            break
    return new - point
