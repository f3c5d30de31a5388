"""The privacy of Gaussian noise on Poisson samples, by Opacus's accountants. They import torch, so they load on use."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from rtfed.privacy.accounting import gaussian_epsilon, renyi_cost

_TOLERANCE = 0.002
"""Of the numerical accountant, relative to epsilon. It is added to the answer, which is thus an upper bound."""
_LARGEST_EPSILON = 100.0
"""Past about this, the numerical accountant overflows, and sampling earns less credit."""
_LARGEST_FACTOR = 64
_BISECTIONS = 8


@dataclass(frozen=True, kw_only=True)
class Steps:
    """A number of like Gaussian releases, each on a fresh sample."""

    mu: float
    """Of one of them, for a patient who is in its sample."""
    sampling: float
    count: int


def unsampled_mu(history: Sequence[Steps]) -> float:
    """Of all the steps together, with no credit for sampling."""
    return math.sqrt(sum(steps.count * steps.mu**2 for steps in history))


def cost_of(history: Sequence[Steps], *, order: float) -> float:
    """The Rényi cost (Mironov, Talwar and Zhang 2019)."""
    sampled = _sampled(history)
    cost = renyi_cost(mu=unsampled_mu([steps for steps in history if steps not in sampled]), order=order)
    for steps in sampled:
        from opacus.accountants.analysis.rdp import compute_rdp

        cost += compute_rdp(q=steps.sampling, noise_multiplier=1 / steps.mu, steps=steps.count, orders=[order])[0]
    return float(cost)


@cache
def epsilon_of(history: tuple[Steps, ...], *, delta: float) -> float:
    """Exact without sampling; with it, by numerical composition (Gopi, Lee and Wutschitz 2021)."""
    mu = unsampled_mu(history)
    if not math.isfinite(mu):
        return math.inf
    unsampled = gaussian_epsilon(mu=mu, delta=delta)
    sampled = _sampled(history)
    if not sampled:
        return unsampled
    from opacus.accountants import PRVAccountant, RDPAccountant

    entries = [(1 / steps.mu, steps.sampling, steps.count) for steps in sampled]
    if others := unsampled_mu([steps for steps in history if steps not in sampled]):
        entries.append((1 / others, 1.0, 1))
    renyi, numerical = RDPAccountant(), PRVAccountant()
    renyi.history = numerical.history = entries
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        rough = renyi.get_epsilon(delta, alphas=[2, 3, 4, 6, 8, 12, 16, 32, 64])
        if rough > _LARGEST_EPSILON:
            return float(min(rough, unsampled))
        tight = numerical.get_epsilon(delta, eps_error=_TOLERANCE * max(rough, 1))
    return float(max(np.fmin(tight, unsampled), 0))


@cache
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
    return [steps for steps in history if steps.sampling < 1 and steps.count and math.isfinite(steps.mu)]
