from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from rtfed.nets.objective import CPU, Objective, prepared
from rtfed.nets.weights import flat_weights
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.training import Schedule, Training, noisy_round

NOTHING = np.empty(0)
GPU = pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))
every_device = pytest.mark.parametrize("device", ["cpu", GPU])
every_chunk = pytest.mark.parametrize("chunk", [1, 4])


def network():
    return nn.Sequential(nn.Conv3d(1, 4, 3), nn.GroupNorm(2, 4), nn.Tanh(), nn.Flatten(), nn.Linear(32, 1))


def squared_error(net, patches, index):
    return (net(patches)[:, 0] - torch.arange(3.0, device=patches.device).gather(0, index)).square().sum()


def objective(chunk=1, device="cpu", **changes):
    plain = Objective(network=network, example=lambda patient, public, rng: patient, loss=squared_error)
    return replace(plain, cpu_chunk=chunk, gpu_chunk=chunk, device=torch.device(device), **changes)


def patients(count):
    """Each has two or three patches."""
    rng = np.random.default_rng(0)
    return [(rng.normal(size=(2 + (n == 5), 1, 4, 4, 4)), np.array([n % 3])) for n in range(count)]


def clipped(objective, cohort, bound=8.0):
    """Where nothing leaves."""
    weights = objective.initial(np.random.default_rng(1))
    seeded = [(patient, np.array([n], np.uint64)) for n, patient in enumerate(cohort)]
    return objective.batched_sum(weights, NOTHING, seeded, bound=bound)


def at_a_gate(objective, cohort):
    training = Training(name="net", summary="", objective=objective, schedule=Schedule(rounds=1), clip=8, share=1)
    parameters = np.append([0, 0], objective.initial(np.random.default_rng(1)))
    return noisy_round(training, cohort, parameters, bound=8, noise_sd=0, secret=Keystream())


def by_hand(cohort, bound=8.0):
    net = network()
    nn.utils.vector_to_parameters(torch.tensor(objective().initial(np.random.default_rng(1))).float(), net.parameters())
    total, lengths = 0, []
    for patches, index in cohort:
        net.zero_grad()
        squared_error(net, torch.tensor(patches).float(), torch.tensor(index)).backward()
        lengths.append(float(nn.utils.clip_grad_norm_(net.parameters(), bound)))
        total = total + nn.utils.parameters_to_vector([weight.grad for weight in net.parameters()]).numpy()
    return total, lengths


@every_device
@every_chunk
def test_clipped_gradients_equal_a_patient_by_patient_loop(chunk, device):
    expected, lengths = by_hand(patients(11))
    assert min(lengths) < 8 < max(lengths)
    tolerance = 1e-4 if device == "cpu" else 0.05
    assert clipped(objective(chunk, device), patients(11)) == pytest.approx(expected, abs=tolerance)
    assert at_a_gate(objective(chunk, device), patients(11)) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("device", [GPU])
@every_chunk
def test_mixed_precision_keeps_the_direction_and_the_bound(chunk, device):
    expected, _ = by_hand(patients(11))
    mixed = objective(chunk, device, mixed_precision=True)
    assert np.linalg.norm(clipped(mixed, patients(11)) - expected) < 0.05 * np.linalg.norm(expected)
    assert np.linalg.norm(clipped(mixed, patients(1), bound=0.01)) == pytest.approx(0.01, rel=1e-9)


@every_chunk
@pytest.mark.parametrize(
    "broken",
    [
        (np.full((2, 1, 4, 4, 4), np.nan), np.array([0])),
        (np.ones((2, 1, 4, 4, 4)), np.array([7])),
        (np.ones((2, 1, 9, 4, 4)), np.array([0])),
        None,
    ],
    ids=["not finite", "index out of range", "wrong shape", "cannot be read"],
)
def test_a_patient_who_fails_adds_zero_and_harms_nobody(chunk, broken):
    cohort = patients(5)
    with_broken = at_a_gate(objective(chunk), [*cohort[:2], broken, *cohort[2:]])
    assert with_broken == pytest.approx(at_a_gate(objective(chunk), cohort), abs=1e-12)


def test_a_failure_is_raised_where_nothing_is_private():
    with pytest.raises(RuntimeError):
        clipped(objective(), [(np.ones((2, 1, 9, 4, 4)), np.array([0]))])


def test_dropout_and_augmentation_follow_from_a_patients_own_seed():
    random = objective(
        example=lambda patient, public, rng: (patient[0] * rng.uniform(), patient[1]),
        loss=lambda net, patches, index: squared_error(net, nn.functional.dropout(patches), index),
    )
    weights = random.initial(np.random.default_rng(1))
    first, second = ((patients(1)[0], np.array([seed], np.uint64)) for seed in (1, 2))
    both, *each = (random.batched_sum(weights, NOTHING, some, bound=8) for some in ([first, second], [first], [second]))
    assert both == pytest.approx(sum(each), abs=1e-12)
    assert np.abs(each[0] - each[1]).max() > 0.01


def test_running_out_of_memory_halves_the_chunk_and_loses_nobody(monkeypatch):
    sizes, stack = [], torch.stack

    def short_of_memory(tensors):
        sizes.append(len(tensors))
        if len(tensors) > 2:
            raise torch.OutOfMemoryError
        return stack(tensors)

    expected, _ = by_hand(patients(11))
    monkeypatch.setattr(torch, "stack", short_of_memory)
    assert clipped(objective(8), patients(11)) == pytest.approx(expected, abs=1e-4)
    assert sizes[:2] == [5, 4]  # The sixth patient has another shape.
    assert max(sizes[2:]) == 2


@pytest.mark.parametrize("layer", [nn.BatchNorm3d(4), nn.InstanceNorm3d(4, track_running_stats=True)])
def test_a_layer_that_mixes_patients_is_refused(layer):
    with pytest.raises(ValueError, match="mixes patients"):
        _ = objective(network=lambda: nn.Sequential(nn.Conv3d(1, 4, 3), nn.Sequential(layer))).size


def test_frozen_parameters_are_not_weights_and_are_the_same_at_every_site():
    def frozen():
        net = network()
        net[0].requires_grad_(False)
        return net

    here, there = (objective(network=frozen).loaded(np.arange(41.0)) for _ in range(2))
    assert flat_weights(here).tolist() == list(range(41))
    assert torch.equal(here[0].weight, there[0].weight)


def test_loaded_never_serves_earlier_weights():
    on_cpu = replace(objective(), device=CPU)
    for value in (1.0, 2.0, 3.0):
        weights = np.full(on_cpu.size, value)
        weights.flags.writeable = value == 2
        assert set(flat_weights(on_cpu.loaded(weights))) == {value}


def test_loading_ahead_keeps_the_order_and_holds_only_a_few_patients():
    started = []

    def prepare(number):
        started.append(number)
        return -number

    examples = prepared(prepare, range(50), ahead=4)
    assert next(examples) == 0
    assert len(started) <= 5
    assert list(examples) == [-number for number in range(1, 50)]
