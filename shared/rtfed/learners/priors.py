"""A site's own penalty, chosen by marginal likelihood, and what a shared model adds to it. See docs/learners.md.

A ridge penalty is a normal prior. Each of a grid of them is weighed by how probable it makes the site's outcomes, in
Laplace's approximation. Unlike cross-validation, that needs no folds, and is steady with a handful of events.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from rtfed.arrays import FloatArray
from rtfed.learners import newton, scaling
from rtfed.learners.problem import Footing
from rtfed.schema.layout import Parts

VAGUE = 0.1
"""The precision of an intercept about which nothing is known. It keeps that of a site without events finite."""
_LOG_FACTORS, _LOG_SD = np.linspace(-5, 4, 19), 1.2
"""The grid of precisions about the usual one, and the width of the log-normal prior over it."""
_UNLIKENESS = {0.02: 0.6, 0.2: 0.3}
"""The variance of a coefficient between sites, as a share of its variance beforehand; with the chance of that."""
_UNRELATED = 1 - sum(_UNLIKENESS.values())
"""The chance that the shared model says nothing about this site."""
_UNKNOWN_WORTH = 10.0


class Normal(NamedTuple):
    mean: FloatArray
    precision: FloatArray


class Known(NamedTuple):
    """A shared model's coefficients for the site's own standardised inputs, and their `Footing.worth`."""

    coefficients: FloatArray
    worth: float


NO_INTERCEPT = Normal(np.zeros(0), np.zeros(0))


def usual_precision(summed_variance: float) -> float:
    """That at which independent inputs give the log odds or log hazard a variance of 1/3. Real ones give it more."""
    return 3 * summed_variance


def restated(
    shared: Parts, coefficients: FloatArray, footing: Footing, scale: scaling.Scale
) -> tuple[FloatArray, Known]:
    """The spreads for the site's model, and the shared one on them. An input that is constant here keeps its own."""
    spread = np.where(scale.spread < scaling.CONSTANT, scale.spread, shared.spread)
    worth = footing.worth if math.isfinite(footing.worth) else _UNKNOWN_WORTH
    return spread, Known(coefficients * spread / shared.spread, worth)


def fit(
    loss: newton.Loss,
    terms: int,
    usual: float,
    known: Known | None = None,
    intercept: Normal = NO_INTERCEPT,
) -> FloatArray:
    """The intercept if there is one, and the coefficients of the `terms`: the posterior mode under the mean prior."""

    def whole(mean: FloatArray, precision: float) -> Normal:
        return Normal(np.append(intercept.mean, mean), np.append(intercept.precision, np.full(terms, precision)))

    point = newton.minimise_near(loss, *whole(np.zeros(terms), usual / 2))
    near = loss(point)
    chances, means, precisions = map(np.array, zip(*_candidates(terms, usual, known), strict=True))
    evidence = [_log_evidence(near, point, whole(*prior)) for prior in zip(means, precisions, strict=True)]
    weights = softmax(np.log(chances) + evidence)
    return newton.minimise_near(loss, *whole(weights @ means, math.exp(weights @ np.log(precisions))))


def _candidates(terms: int, usual: float, known: Known | None) -> Iterator[tuple[float, FloatArray, float]]:
    """Each prior's chance beforehand, its mean and its precision."""
    for log_factor in _LOG_FACTORS:
        chance, precision = math.exp(-((log_factor / _LOG_SD) ** 2) / 2), usual * math.exp(log_factor)
        yield chance * _UNRELATED, np.zeros(terms), precision
        if known:
            mean = known.coefficients * known.worth / (known.worth + precision)
            for unlikeness, share in _UNLIKENESS.items():
                yield chance * share, mean, 1 / (1 / (known.worth + precision) + unlikeness / precision)


def _log_evidence(near: newton.Quadratic, point: FloatArray, prior: Normal) -> float:
    """The log of the marginal likelihood, less a constant, if the loss is the quadratic that it is `near` a `point`."""
    offset, hessian = point - prior.mean, near.hessian + np.diag(prior.precision)
    gradient = near.gradient + prior.precision * offset
    least = prior.precision @ offset**2 - gradient @ np.linalg.solve(hessian, gradient)
    return float(np.log(prior.precision).sum() - np.linalg.slogdet(hessian)[1] - least) / 2
