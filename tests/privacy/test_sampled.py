import math

import dp_accounting
import pytest
from opacus.accountants.analysis.rdp import compute_rdp

from rtfed.privacy.accounting import gaussian_epsilon
from rtfed.privacy.loss_distribution import Steps, tight_epsilon
from rtfed.privacy.sampled import cost_of, epsilon_of


def second_opinion(history, delta, spacing):
    """Google's accountant."""
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=spacing)
    for steps in history:
        event = dp_accounting.PoissonSampledDpEvent(steps.sampling, dp_accounting.GaussianDpEvent(1 / steps.mu))
        accountant.compose(event, steps.count)
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize(
    ("history", "delta", "spacing"),
    [
        ([(0.5, 0.15, 120)], 1e-5, 2e-4),
        ([(0.006, 0.5, 100_000)], 1e-5, 5e-5),
        ([(1.4, 0.001, 100_000)], 1e-5, 1e-4),
        ([(2.0, 0.01, 1)], 1e-5, 3e-4),
        ([(0.013, 0.01, 1000)], 1e-5, 2e-6),
        ([(2.0, 0.03, 2000)], 1e-3, 1e-3),
        ([(0.3, 1.0, 2), (0.4, 0.05, 1000), (0.1, 0.9, 30)], 1e-9, 2e-4),
    ],
)
def test_the_sampled_epsilon_is_tight_by_an_independent_accountant(history, delta, spacing):
    history = [Steps(mu=mu, sampling=sampling, count=count) for mu, sampling, count in history]
    # Both are upper bounds, and the other has the finer grid.
    assert 1 - 1e-5 <= epsilon_of(history, delta=delta) / second_opinion(history, delta, spacing) < 1.003


@pytest.mark.parametrize("count", [1, 100, 100_000])
@pytest.mark.parametrize("delta", [0.1, 1e-5, 1e-9])
@pytest.mark.parametrize(("mu", "spread"), [(0.3, 0.3), (6, 6), (1, 30), (1, 0.01)])
def test_the_numerical_epsilon_is_never_below_the_exact_gaussian_one(count, delta, mu, spread):
    exact = gaussian_epsilon(mu=mu, delta=delta)
    found = tight_epsilon([Steps(mu=mu / math.sqrt(count), sampling=1, count=count)], delta=delta, spread=spread)
    assert exact <= found
    if spread == mu:
        assert found <= 1.006 * exact + 1e-3


@pytest.mark.parametrize("order", [2.5, 8])
@pytest.mark.parametrize(("mu", "sampling"), [(0.02, 0.5), (0.5, 0.15), (1.5, 0.001), (6, 0.01), (19, 0.9)])
def test_the_renyi_cost_equals_that_of_opacus(order, mu, sampling):
    (expected,) = compute_rdp(q=sampling, noise_multiplier=1 / mu, steps=1000, orders=[order])
    assert cost_of([Steps(mu=mu, sampling=sampling, count=1000)], order=order) == pytest.approx(expected, rel=1e-6)
