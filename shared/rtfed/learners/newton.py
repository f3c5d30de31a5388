"""Newton's method on exact sums, with ridge and lasso penalties."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.settling import settled

MOST_STEPS = 60
FAINT = 1e-6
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


def minimise(
    at: Callable[[FloatArray], Quadratic], start: FloatArray, ridge: FloatArray, lasso: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """The minimum of the loss + sum(ridge w^2 / 2 + lasso |w|), and the Hessian there. At most `MOST_STEPS` sums."""
    ridge, lasso = ridge + FAINT, np.zeros(len(start)) if lasso is None else lasso
    best, lowest, hessian = start, np.inf, np.diag(ridge)
    trial = start
    for _ in range(MOST_STEPS):
        near = at(trial)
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


def inverse(hessian: FloatArray) -> FloatArray:
    """Rounding cannot make it negative: a direction that the data leave open gets a huge variance."""
    sizes, directions = np.linalg.eigh(hessian)
    return np.asarray((directions / np.maximum(sizes, FAINT)) @ directions.T)


def _step(hessian: FloatArray, gradient: FloatArray, weights: FloatArray, lasso: FloatArray) -> FloatArray:
    if not lasso.any():
        return -inverse(hessian) @ gradient
    new, slope = weights.copy(), gradient.copy()
    for _ in range(_SWEEPS):
        before = new.copy()
        for index, row in enumerate(hessian):
            pull = row[index] * new[index] - slope[index]
            change = np.sign(pull) * max(abs(pull) - lasso[index], 0) / max(row[index], FAINT) - new[index]
            new[index] += change
            slope += change * row
        if np.abs(new - before).max() < 1e-9:
            break
    return new - weights
