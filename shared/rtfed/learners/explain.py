"""Why a model gives a patient their prediction: Shapley values (SHAP), against a few background rows.

A feature that is left out takes the background's value. Whether every subset is tried or orders are sampled, the
values add up to the prediction.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import beta

from rtfed.arrays import BoolArray, FloatArray

MOST_EXACT = 14
_FEW_ORDERS, _ORDERS, _SUBSETS = 4, 200, 24

Game = Callable[[BoolArray], FloatArray]
"""The value function v(S). Each row marks a subset S of features that keep the patient's values."""


@dataclass(frozen=True, eq=False)
class Explanation:
    prediction: float
    average: float
    """The mean prediction for the background."""
    parts: Mapping[str, float]
    """By feature. They add up to `prediction` less `average`."""
    interactions: FloatArray | None = None
    """Symmetric and in the order of `parts`, with each row adding up to that feature's part."""

    @property
    def ranked(self) -> list[tuple[str, float]]:
        """The largest part first."""
        parts = list(self.parts.items())
        return [parts[index] for index in np.argsort([-abs(part) for _, part in parts])]


def explain(
    predict: Callable[[FloatArray], FloatArray],
    x: FloatArray,
    features: Sequence[str],
    background: FloatArray,
    shares: FloatArray,
    *,
    quickly: bool = False,
) -> Explanation:
    """Of `predict` at the row `x`, against the `background` rows, which are weighted by their `shares`.

    `features` names each input; inputs of one name, such as a category's levels, go in and out together.
    `quickly` tries only a few orders, and gives no interactions.
    """
    names = list(dict.fromkeys(features))
    feature_of, count = [names.index(name) for name in features], len(names)

    def game(present: BoolArray) -> FloatArray:
        return np.asarray(shares @ [predict(np.where(present[:, feature_of], x, row)) for row in background])

    rng, pairs = np.random.default_rng(0), None
    if quickly:
        values = _by_orders(game, count, _FEW_ORDERS, rng)
    elif count <= MOST_EXACT:
        values, pairs = _exact(game, count)
    else:
        values, pairs = _by_orders(game, count, _ORDERS, rng), _sampled_pairs(game, count, rng)
    if pairs is not None:
        np.fill_diagonal(pairs, 0)
        np.fill_diagonal(pairs, values - pairs.sum(axis=1))
    prediction, average = float(predict(x[None])[0]), float(shares @ predict(background))
    return Explanation(prediction, average, dict(zip(names, values.tolist(), strict=True)), pairs)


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


def _by_orders(game: Game, count: int, orders: int, rng: np.random.Generator) -> FloatArray:
    """What each feature adds when it joins, over random orders and their reverses."""
    places = rng.permuted(np.tile(np.arange(count), (orders, 1)), axis=1)
    places = np.vstack([places, count - 1 - places])
    growing = places[:, None, :] < np.arange(count + 1)[:, None]
    gains = np.diff(game(growing.reshape(-1, count)).reshape(len(places), -1), axis=1)
    return np.asarray(np.take_along_axis(gains, places, axis=1).mean(axis=0))


def _sampled_pairs(game: Game, count: int, rng: np.random.Generator) -> FloatArray:
    flips = np.eye(count, dtype=bool)
    pairs = np.zeros((count, count))
    for chance in (np.arange(_SUBSETS) + 0.5) / _SUBSETS:
        present = rng.random(count) < chance
        pair_flipped = game((present ^ (flips[:, None] | flips)).reshape(-1, count)).reshape(count, count)
        flipped, signs = np.diag(pair_flipped), np.where(present, -1, 1)
        pairs += (
            np.outer(signs, signs) * (pair_flipped - flipped - flipped[:, None] + game(present[None])) / (2 * _SUBSETS)
        )
    return pairs


@cache
def _all_subsets(count: int) -> BoolArray:
    return np.asarray((np.arange(2**count)[:, None] >> np.arange(count)) & 1, bool)
