import math

import dp_accounting
import pytest
from dp_accounting.pld import PLDAccountant
from hypothesis import given
from hypothesis import strategies as st

from rtfed.errors import InputError
from rtfed.privacy.accounting import gaussian_epsilon, gaussian_mu, renyi_budget
from rtfed.privacy.budget import allocate_budget
from rtfed.privacy.release import EVERYONE, HELD_OUT, TRAINING, Part, Release
from rtfed.studies.registry import budget_of, changed, load_study


def release(name, **options):
    plain = {"summary": "", "function": lambda features, _: features, "size": 1, "clip": 2.0, "share": 1}
    return Release(name=name, **plain | options)


def second_opinion(budget, part):
    """Google's accountant, which convolves privacy loss distributions, from the noise and the clip alone."""
    accountant = PLDAccountant(value_discretization_interval=1e-3)
    for item in budget.allowances.values():
        if part in item.release.parts:
            accountant.compose(dp_accounting.GaussianDpEvent(item.noise_sd / item.bound), item.release.calls)
    return accountant.get_epsilon(budget.delta)


@pytest.mark.parametrize("epsilon", [0.5, 4, 8])
@pytest.mark.parametrize("part", Part)
def test_the_plans_epsilon_agrees_with_a_second_accountant(epsilon, part):
    budget = budget_of(changed(load_study("kbp"), epsilon=epsilon))
    assert second_opinion(budget, part) == pytest.approx(epsilon, rel=2e-3)


@pytest.mark.parametrize("part", Part)
def test_a_release_over_both_parts_counts_in_both(part):
    releases = [release("a", parts=EVERYONE, calls=3), release("b", share=5), release("c", parts=HELD_OUT, calls=2)]
    assert second_opinion(allocate_budget(releases, epsilon=2, delta=1e-6), part) == pytest.approx(2, rel=2e-3)


@given(st.lists(st.tuples(st.sampled_from([TRAINING, HELD_OUT, EVERYONE]), st.floats(0.01, 100)), min_size=1))
def test_no_mix_of_shares_spends_more_than_epsilon(mix):
    releases = [release(str(n), parts=parts, share=share) for n, (parts, share) in enumerate(mix)]
    assert allocate_budget(releases, epsilon=4, delta=1e-5).epsilon() == pytest.approx(4)


def test_epsilon_one_needs_the_published_noise():
    assert 1 / gaussian_mu(epsilon=1, delta=1e-5) == pytest.approx(3.7306, abs=1e-4)


def test_shared_noise_is_smaller_except_where_a_sites_own_sum_is_seen():
    releases = [release("masked"), release("seen", by_site=True)]
    alone, shared = (allocate_budget(releases, epsilon=4, delta=1e-5, honest_sites=t) for t in (1, 4))
    assert shared.allowances["masked"].noise_sd == pytest.approx(alone.allowances["masked"].noise_sd / 2)
    assert shared.allowances["seen"].noise_sd == alone.allowances["seen"].noise_sd
    assert shared.epsilon_if_peers_collude() == pytest.approx(second_opinion(shared, Part.TRAINING), rel=2e-3)


def test_the_lifetime_budget_never_allows_more_than_its_epsilon():
    largest_mu = math.sqrt(2 * renyi_budget(epsilon=16, delta=1e-5, order=2.5) / 2.5)
    assert 14 < gaussian_epsilon(mu=largest_mu, delta=1e-5) < 16


def test_a_release_past_the_limits_is_refused():
    with pytest.raises(InputError, match="past the limits"):
        allocate_budget([release("huge", size=2**30)], epsilon=1, delta=1e-5)


@pytest.mark.parametrize(("own", "peers"), [(1e-5, 1e-3), (1e-9, 1e-5), (1e-9, 1e-3), (1e-3, 1e-3), (1e-4, 1e-9)])
@pytest.mark.parametrize(
    ("task", "settings"), [("outcome", {"by_centre": True}), ("kbp", {"model": "net"})], ids=["by site", "sampled"]
)
def test_shared_noise_gives_what_the_ledger_records_whatever_the_peers_deltas(own, peers, task, settings):
    study = changed(load_study(task), honest_sites=5, settings=settings)
    mine, theirs = budget_of(study, delta=own), budget_of(study, delta=peers)
    events = []
    for name, item in mine.allowances.items():
        if Part.TRAINING in item.release.parts:
            helping = 0 if item.release.by_site else 4
            variance = item.noise_sd**2 + helping * theirs.allowances[name].noise_sd ** 2
            step = dp_accounting.GaussianDpEvent(math.sqrt(variance) / item.bound)
            if item.release.sampling < 1:
                step = dp_accounting.PoissonSampledDpEvent(item.release.sampling, step)
            events.append(dp_accounting.SelfComposedDpEvent(step, item.release.calls))
    whole = dp_accounting.ComposedDpEvent(events)
    true_epsilon = PLDAccountant(value_discretization_interval=1e-3).compose(whole).get_epsilon(own)
    assert true_epsilon / 1.001 <= mine.epsilon() <= 4 + 1e-9
    true_cost = dp_accounting.rdp.RdpAccountant([3]).compose(whole).rdp[0]
    assert true_cost <= mine.cost(Part.TRAINING, order=3) * (1 + 1e-9)
    if peers >= 1e-5:
        assert true_cost == pytest.approx(mine.cost(Part.TRAINING, order=3))
