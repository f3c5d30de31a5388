"""SHAP values and interactions of any model, against a few background rows.

A feature that is left out takes the background's value. Up to `MOST_EXACT` features every subset is tried; beyond,
orders and subsets are sampled. Either way the values add up to the prediction.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import beta

from rtfed.arrays import BoolArray, FloatArray

MOST_EXACT = 14
_ORDERS, _SUBSETS = 200, 24

Worth = Callable[[BoolArray], FloatArray]
"""From rows that say which features are the plan's own, to the mean prediction for each."""


@dataclass(frozen=True, eq=False)
class Explanation:
    base: float
    """The mean prediction for the background."""
    values: FloatArray
    interactions: FloatArray
    """Symmetric, with each row adding up to that feature's value."""


def explain(
    predict: Callable[[FloatArray], FloatArray], x: FloatArray, background: FloatArray, shares: FloatArray
) -> Explanation:
    def worth(own: BoolArray) -> FloatArray:
        return np.asarray(shares @ [predict(np.where(own, x, row)) for row in background])

    values, pairs = (_exact if len(x) <= MOST_EXACT else _sampled)(worth, len(x))
    np.fill_diagonal(pairs, 0)
    return Explanation(float(shares @ predict(background)), values, pairs + np.diag(values - pairs.sum(axis=1)))


def _exact(worth: Worth, count: int) -> tuple[FloatArray, FloatArray]:
    subsets = _all_subsets(count)
    worths, sizes = worth(subsets), subsets.sum(axis=1)
    inside, outside = subsets.astype(float), 1.0 - subsets

    def weighted(own: int, players: int) -> FloatArray:
        """By the chance that, in a random order, just the subset's other members precede the features in question."""
        others = np.clip(sizes - own, 0, count - players)
        return np.asarray(worths * beta(others + 1, count - players - others + 1))

    values = weighted(1, 1) @ inside - weighted(0, 1) @ outside
    one_of_two = (inside.T * weighted(1, 2)) @ outside
    both, neither = (inside.T * weighted(2, 2)) @ inside, (outside.T * weighted(0, 2)) @ outside
    return values, (both + neither - one_of_two - one_of_two.T) / 2


def _sampled(worth: Worth, count: int) -> tuple[FloatArray, FloatArray]:
    rng = np.random.default_rng(0)
    places = rng.permuted(np.tile(np.arange(count), (_ORDERS, 1)), axis=1)
    places = np.vstack([places, count - 1 - places])
    growing = places[:, None, :] < np.arange(count + 1)[:, None]
    gains = np.diff(worth(growing.reshape(-1, count)).reshape(len(places), -1), axis=1)
    flips = np.eye(count, dtype=bool)
    pairs = np.zeros((count, count))
    for chance in (np.arange(_SUBSETS) + 0.5) / _SUBSETS:
        own = rng.random(count) < chance
        two = worth((own ^ (flips[:, None] | flips)).reshape(-1, count)).reshape(count, count)
        one, signs = np.diag(two), np.where(own, -1, 1)
        pairs += np.outer(signs, signs) * (two - one - one[:, None] + worth(own[None])) / (2 * _SUBSETS)
    return np.take_along_axis(gains, places, axis=1).mean(axis=0), pairs


@cache
def _all_subsets(count: int) -> BoolArray:
    return np.asarray((np.arange(2**count)[:, None] >> np.arange(count)) & 1, bool)
