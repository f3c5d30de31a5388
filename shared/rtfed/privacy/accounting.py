"""The privacy of Gaussian noise.

Gaussian mechanisms, even adaptively chosen ones, compose to one whose `mu` (sensitivity over standard deviation)
is the root of the sum of their squares (Dong, Roth and Su 2022). Its delta at each epsilon has a closed form
(Balle and Wang 2018), so nothing here is a loose bound.
"""

import math
from functools import cache

from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr


def gaussian_delta(*, mu: float, epsilon: float) -> float:
    return float(ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)))


@cache
def gaussian_mu(*, epsilon: float, delta: float) -> float:
    """The largest `mu` that is (epsilon, delta)-private."""
    return float(brentq(lambda mu: gaussian_delta(mu=mu, epsilon=epsilon) - delta, 1e-9, 1e3, xtol=1e-14))


def gaussian_epsilon(*, mu: float, delta: float) -> float:
    if mu == 0 or gaussian_delta(mu=mu, epsilon=0) <= delta:
        return 0.0
    return float(brentq(lambda epsilon: gaussian_delta(mu=mu, epsilon=epsilon) - delta, 0, mu * (mu + 40)))


def renyi_cost(*, mu: float, order: float) -> float:
    return order * mu**2 / 2


def renyi_budget(*, epsilon: float, delta: float, order: float) -> float:
    """The largest Rényi cost that implies (epsilon, delta)-privacy (Canonne, Kamath and Steinke 2020)."""
    return epsilon - math.log1p(-1 / order) + math.log(delta * order) / (order - 1)


def renyi_epsilon(*, cost: float, delta: float, order: float) -> float:
    """The epsilon that a Rényi cost implies: the inverse of `renyi_budget`."""
    return cost - renyi_budget(epsilon=0.0, delta=delta, order=order)
