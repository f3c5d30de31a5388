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

Game = Callable[[BoolArray], FloatArray]
"""The value function v(S). Each row marks a subset S of features that keep the plan's values."""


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
    """Of `predict` at the row `x`, against the `background` rows, which are weighted by their `shares`."""

    def game(present: BoolArray) -> FloatArray:
        return np.asarray(shares @ [predict(np.where(present, x, row)) for row in background])

    values, pairs = (_exact if len(x) <= MOST_EXACT else _sampled)(game, len(x))
    np.fill_diagonal(pairs, 0)
    return Explanation(float(shares @ predict(background)), values, pairs + np.diag(values - pairs.sum(axis=1)))


def _exact(game: Game, count: int) -> tuple[FloatArray, FloatArray]:
    subsets = _all_subsets(count)
    payoffs, sizes = game(subsets), subsets.sum(axis=1)
    inside, outside = subsets.astype(float), 1.0 - subsets

    def weighted(members: int, players: int) -> FloatArray:
        """By the chance that, in a random order, just the subset's other members precede the features in question."""
        others = np.clip(sizes - members, 0, count - players)
        return np.asarray(payoffs * beta(others + 1, count - players - others + 1))

    values = weighted(1, 1) @ inside - weighted(0, 1) @ outside
    one_of_two = (inside.T * weighted(1, 2)) @ outside
    both, neither = (inside.T * weighted(2, 2)) @ inside, (outside.T * weighted(0, 2)) @ outside
    return values, (both + neither - one_of_two - one_of_two.T) / 2


def _sampled(game: Game, count: int) -> tuple[FloatArray, FloatArray]:
    rng = np.random.default_rng(0)
    places = rng.permuted(np.tile(np.arange(count), (_ORDERS, 1)), axis=1)
    places = np.vstack([places, count - 1 - places])
    growing = places[:, None, :] < np.arange(count + 1)[:, None]
    gains = np.diff(game(growing.reshape(-1, count)).reshape(len(places), -1), axis=1)
    flips = np.eye(count, dtype=bool)
    pairs = np.zeros((count, count))
    for chance in (np.arange(_SUBSETS) + 0.5) / _SUBSETS:
        present = rng.random(count) < chance
        pair_flipped = game((present ^ (flips[:, None] | flips)).reshape(-1, count)).reshape(count, count)
        flipped, signs = np.diag(pair_flipped), np.where(present, -1, 1)
        pairs += (
            np.outer(signs, signs) * (pair_flipped - flipped - flipped[:, None] + game(present[None])) / (2 * _SUBSETS)
        )
    return np.take_along_axis(gains, places, axis=1).mean(axis=0), pairs


@cache
def _all_subsets(count: int) -> BoolArray:
    return np.asarray((np.arange(2**count)[:, None] >> np.arange(count)) & 1, bool)
