"""The privacy of a history of Gaussian releases, of which some use Poisson samples."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import logsumexp

from rtfed.privacy.accounting import gaussian_epsilon, renyi_cost, renyi_epsilon
from rtfed.privacy.loss_distribution import Steps, tight_epsilon

_LARGEST_EPSILON = 100.0
"""Past about this, the numerical accountant would overflow, and sampling earns less credit."""
_LARGEST_MU = 20.0
"""Past this, sampling takes next to nothing off a step's Rényi cost."""
_ORDERS = (2, 3, 4, 6, 8, 12, 16, 32, 64)
_HALF_WIDTH, _SPACING = 12.0, 0.05
"""Of the integral over a step's output, in units of the noise."""
_LARGEST_FACTOR = 64
_BISECTIONS = 8


def unsampled_mu(history: Sequence[Steps]) -> float:
    """Of all the steps together, with no credit for sampling."""
    return math.sqrt(sum(steps.count * steps.mu**2 for steps in history))


def cost_of(history: Sequence[Steps], *, order: float) -> float:
    """The Rényi cost."""
    sampled = sum(steps.count * _sampled_cost(steps, order) for steps in _sampled(history))
    return renyi_cost(mu=_mu_of_the_rest(history), order=order) + sampled


def epsilon_of(history: Sequence[Steps], *, delta: float) -> float:
    """Exact without sampling. With it, the least of three upper bounds, of which the numerical one is tight."""
    mu = unsampled_mu(history)
    if not math.isfinite(mu):
        return math.inf
    unsampled = gaussian_epsilon(mu=mu, delta=delta)
    sampled = _sampled(history)
    if not sampled:
        return unsampled
    if rest := _mu_of_the_rest(history):
        sampled.append(Steps(mu=rest, sampling=1.0, count=1))
    return min(_sampled_epsilon(tuple(sampled), delta), unsampled)


@lru_cache(maxsize=1024)
def _sampled_epsilon(history: tuple[Steps, ...], delta: float) -> float:
    costs = {order: cost_of(history, order=order) for order in _ORDERS}
    rough = max(min(renyi_epsilon(cost=cost, delta=delta, order=order) for order, cost in costs.items()), 0.0)
    if rough > _LARGEST_EPSILON:
        return rough
    # For a Gaussian, the cost at order 2 is the variance of the loss.
    return min(tight_epsilon(history, delta=delta, spread=math.sqrt(costs[2])), rough)


def _sampled_cost(steps: Steps, order: float) -> float:
    """Of one step: log E[exp(order * loss)] / (order - 1), with the patient absent (Mironov, Talwar and Zhang 2019).

    The integrand is smooth and falls off like a Gaussian, so a plain sum gives it to the precision of float64.
    """
    if steps.mu > _LARGEST_MU:
        return renyi_cost(mu=steps.mu, order=order)
    outputs = np.arange(-_HALF_WIDTH, order * steps.mu + _HALF_WIDTH, _SPACING)
    log_density = -(outputs**2) / 2
    return max(float(logsumexp(log_density + order * steps.loss(outputs)) - logsumexp(log_density)), 0.0) / (order - 1)


@lru_cache(maxsize=64)
def credited(history: tuple[Steps, ...], *, epsilon: float, delta: float) -> tuple[Steps, ...]:
    """Takes steps that spend `epsilon` with no credit for sampling, and lowers the noise of those that sample."""
    if not _sampled(history):
        return history

    def relaxed(factor: float) -> tuple[Steps, ...]:
        def mu(steps: Steps) -> float:
            # The central limit keeps the shares of several trainings in proportion. The guarantee does not rest on it.
            limit = math.sqrt(math.log1p((factor * steps.mu / steps.sampling) ** 2))
            return max(float(f"{limit:.4g}"), steps.mu)

        return tuple(replace(steps, mu=mu(steps)) if steps.sampling < 1 else steps for steps in history)

    # Bisection lands on the same round numbers on every machine, as the plan of an approved study must.
    low, high = 0.0, 1.0
    while epsilon_of(relaxed(high), delta=delta) <= epsilon and high < _LARGEST_FACTOR:
        low, high = high, 2 * high
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if epsilon_of(relaxed(middle), delta=delta) <= epsilon else (low, middle)
    return relaxed(low)


def _sampled(history: Sequence[Steps]) -> list[Steps]:
    return [steps for steps in history if _earns_credit(steps)]


def _mu_of_the_rest(history: Sequence[Steps]) -> float:
    return unsampled_mu([steps for steps in history if not _earns_credit(steps)])


def _earns_credit(steps: Steps) -> bool:
    return steps.sampling < 1 and steps.count > 0 and math.isfinite(steps.mu)
