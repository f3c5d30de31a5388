import copy
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest
import torch
from torch import nn

from rtfed.errors import RtfedError
from rtfed.federation.local import LocalFederation
from rtfed.learners.counting import count_release
from rtfed.nets.objective import CPU, Objective
from rtfed.nets.weights import flat_weights
from rtfed.privacy.budget import allocate_budget
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.release import Part
from rtfed.privacy.training import Schedule, Training, noisy_round
from rtfed.schema.study import Study
from rtfed.studies.extraction import Case, Traits
from rtfed_sim.consortium import run_consortium

ROWS = np.random.default_rng(0).normal(size=(12, 4))
ROWS[:, 3] = np.tanh(ROWS[:, 0] - ROWS[:, 1])


def network():
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))


def loss(net, rows):
    return (net(rows[..., :3])[..., 0] - rows[..., 3]).square().mean()


OBJECTIVE = Objective(network=network, example=lambda row, public, rng: [row], loss=loss, device=CPU)
START = OBJECTIVE.initial(np.random.default_rng(0))
COUNTER = Objective(
    network=lambda: nn.Linear(2000, 1, bias=False),
    example=lambda number, public, rng: [np.eye(1, 2000, number)],
    loss=lambda net, marker: net(marker).sum(),
    device=CPU,
)
"""Patient n's gradient is 1 at weight n, whatever the weights."""


def training(objective=OBJECTIVE, **schedule):
    return Training(name="net", summary="", objective=objective, schedule=Schedule(**schedule), clip=1.0, share=9)


def together(release, sites, conduct, **study):
    study = Study(task="kbp", **study)
    epsilon = study.epsilon if study.private else None
    budget = allocate_budget([release], epsilon=epsilon, delta=1e-5, honest_sites=study.honest_sites)
    traits = Traits(marks=frozenset(), target_cc=None)
    cases = [[Case(str(n), row, traits) for n, row in enumerate(site)] for site in sites]
    by_site = {str(n): {Part.TRAINING: patients} for n, patients in enumerate(cases)}
    return run_consortium(study, budget, by_site, conduct, seed=0)


def federated(release, sites, **study):
    return together(release, sites, lambda federation: federation.train(release, START, len(ROWS)), **study)


def in_pytorch(rows, optimiser, steps, proximal=0.0):
    net = network()
    nn.utils.vector_to_parameters(torch.tensor(START).float(), net.parameters())
    anchor = copy.deepcopy(net)
    descent = optimiser(net.parameters())
    for _ in range(steps):
        descent.zero_grad()
        distance = sum((a - b).square().sum() for a, b in zip(net.parameters(), anchor.parameters(), strict=True))
        (loss(net, torch.tensor(rows).float()) + proximal / 2 * distance).backward()
        descent.step()
    return flat_weights(net)


@pytest.mark.parametrize(("optimiser", "proximal"), [("fedavg", 0.0), ("fedprox", 2.0)])
def test_one_round_without_noise_equals_the_same_steps_in_plain_pytorch(optimiser, proximal):
    release = training(rounds=1, steps=4, optimiser=optimiser, local_rate=0.2, proximal=2.0)
    sites = np.split(ROWS, 3)
    each = [in_pytorch(rows, lambda weights: torch.optim.SGD(weights, 0.2), 4, proximal) for rows in sites]
    assert federated(release, sites, privacy="none") == pytest.approx(np.mean(each, axis=0), abs=1e-6)


def test_fedadam_over_unequal_sites_equals_adam_on_the_pooled_rows():
    release = training(rounds=8, adam_rate=0.05)
    expected = in_pytorch(ROWS, lambda weights: torch.optim.Adam(weights, 0.05, betas=(0.9, 0.99)), 8)
    assert federated(release, np.split(ROWS, [1, 4]), privacy="none") == pytest.approx(expected, abs=1e-4)
    assert LocalFederation.of(list(ROWS)).train(release, START, len(ROWS)) == pytest.approx(expected, abs=1e-4)


def test_with_shared_noise_every_step_is_a_round_of_all_sites():
    release = replace(training(rounds=2, steps=3, optimiser="fedavg", local_rate=0.2, momentum=0), clip=6.0)
    (allowance,) = allocate_budget([release], epsilon=4, delta=1e-5, honest_sites=2).allowances.values()
    assert (allowance.release.calls, allowance.release.steps) == (6, 1)
    expected = in_pytorch(ROWS, lambda weights: torch.optim.SGD(weights, 0.2), 6)
    assert federated(release, np.split(ROWS, [1, 4]), epsilon=1000, honest_sites=3) == pytest.approx(expected, abs=0.05)


def test_an_empty_batch_still_gets_noise_at_every_step():
    release = training(COUNTER, rounds=1, steps=9)
    total = together(release, [[]], lambda federation: federation.sum(release, np.zeros(release.parameters)))
    # One Gaussian release at epsilon 4 and delta 1e-5 needs 1.081; each of 9 needs 3 times that, and they add up.
    assert total.value.std() == pytest.approx(1.081 * 3 * 3, rel=0.05)


def test_each_step_draws_its_own_poisson_sample():
    release = training(COUNTER, rounds=1, steps=2, sampling=0.2)
    secret = Keystream(bytes(32))
    used = noisy_round(release, range(1000), np.zeros(release.parameters), bound=1, noise_sd=0, secret=secret)
    assert np.bincount(used[:1000].round().astype(int)) == pytest.approx([640, 320, 40], abs=35)


@pytest.mark.parametrize("hostile", [1e12, -1e12, 1e5])
def test_hostile_weights_and_rates_cannot_overflow_the_fixed_point(hostile):
    release = training(rounds=1, steps=5)
    parameters = hostile * np.random.default_rng(0).uniform(0, 1, release.parameters)
    total = together(release, [ROWS], lambda federation: federation.sum(release, parameters), epsilon=1000)
    assert np.linalg.norm(total.value) <= 5 * (len(ROWS) + 1)


def test_a_training_that_diverges_says_which_setting_to_change():
    release = replace(training(rounds=50, optimiser="fedavg", local_rate=1000), exact_bound=1e9)
    with pytest.raises(RtfedError, match="Lower its rates"):
        LocalFederation.of(list(ROWS)).train(release, START, len(ROWS))


def test_a_sampled_plan_spends_its_epsilon_by_an_independent_accountant():
    budget = allocate_budget(
        [count_release(share=1), training(rounds=10, steps=3, sampling=0.1)], epsilon=4, delta=1e-5
    )
    count, net = (dp_accounting.GaussianDpEvent(item.noise_sd) for item in budget.allowances.values())
    steps = dp_accounting.SelfComposedDpEvent(dp_accounting.PoissonSampledDpEvent(0.1, net), 30)
    whole = dp_accounting.ComposedDpEvent([count, steps])
    numerical = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3).compose(whole)
    assert 3.95 < numerical.get_epsilon(1e-5) <= budget.epsilon() <= 4
    renyi = dp_accounting.rdp.RdpAccountant([3]).compose(whole)
    assert budget.cost(Part.TRAINING, order=3) == pytest.approx(renyi.rdp[0])
    assert budget.cost(Part.TRAINING, order=3, calls={"count": 1, "net": 5}) < 0.7 * renyi.rdp[0]
    tightest = min(0.01 * np.exp(epsilon) + numerical.get_delta(epsilon) for epsilon in np.linspace(0, 4, 40))
    assert tightest - 0.001 <= budget.most_found(0.01) < tightest + 0.01
