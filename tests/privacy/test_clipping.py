import errno

import numpy as np
import pytest
import torch
from torch import nn

from rtfed.nets.objective import CPU, Objective
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.release import Release, clipped_sum
from rtfed.privacy.training import Schedule, Training, noisy_round

MACHINE_FAULTS = [
    MemoryError(),
    OSError(errno.EIO, "Input/output error"),
    ModuleNotFoundError("No module named 'scipy.special'"),
    torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4096 bytes"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
    RuntimeError("can't start new thread"),
]


def plain_sum(function, patients, parameters=(0.0,)):
    release = Release(name="sum", summary="", function=function, size=1, parameters=len(parameters), clip=1, share=1)
    return clipped_sum(release, patients, np.array(parameters), bound=1)


def one_step(objective, patients, weights, public=()):
    training = Training(name="net", summary="", objective=objective, schedule=Schedule(rounds=1), clip=1, share=1)
    parameters = np.concatenate([[0, 0], public, weights])
    return noisy_round(training, patients, parameters, bound=1, noise_sd=0, secret=Keystream(bytes(32)))


def step_of_example(function, patients, parameters=(0.0,)):
    """The function's value is the patient's gradient."""
    objective = Objective(
        network=lambda: nn.Linear(1, 1, bias=False),
        example=lambda patient, public, rng: [np.array([function(patient, public)], float)],
        loss=lambda net, value: net(value).sum(),
        public=len(parameters),
        device=CPU,
    )
    return one_step(objective, patients, [0], parameters)


both_kinds = pytest.mark.parametrize("summed", [plain_sum, step_of_example])


def failing_with(error, victim):
    def function(patient, parameters):
        if patient == victim:
            raise error
        return patient

    return function


@both_kinds
@pytest.mark.parametrize("fault", MACHINE_FAULTS, ids=lambda fault: repr(fault)[:40])
def test_a_fault_of_the_machine_stops_the_sum(summed, fault):
    with pytest.raises(type(fault)):
        summed(failing_with(fault, 0.5), [0.25, 0.5, 1.0])


@both_kinds
def test_a_fault_of_the_machine_that_passes_stops_the_sum_too(summed):
    faults = [MemoryError()]

    def once(patient, parameters):
        if faults:
            raise faults.pop()
        return patient

    with pytest.raises(MemoryError):
        summed(once, [0.25, 0.5])


@both_kinds
@pytest.mark.parametrize("error", [IndexError(), KeyError("cuda error"), RuntimeError("shapes cannot be multiplied")])
def test_a_patients_own_failure_counts_as_zero(summed, error):
    assert summed(failing_with(error, 0.5), [0.25, 0.5, 1.0]) == [1.25]


@both_kinds
@pytest.mark.parametrize("allocate", [np.zeros, torch.zeros])
def test_parameters_that_exhaust_memory_for_one_chosen_patient_do_not_stop_the_sum(summed, allocate):
    def greedy(patient, parameters):
        allocate(int(parameters[0] * 1000) if patient == 0.5 else 1)
        return patient

    assert summed(greedy, [0.25, 0.5, 1.0], [1e12]) == [1.25]


@both_kinds
def test_no_patient_can_leave_a_trace_in_the_parameters(summed):
    def scribbling(patient, parameters):
        if patient:
            parameters[0] = patient
        return parameters[0]

    assert abs(summed(scribbling, [1, 0, 0, 0]) - summed(scribbling, [0, 0, 0])) <= 1


@pytest.mark.parametrize("value", [1e200, 1e154, np.inf, np.nan, -1e30])
def test_a_number_too_large_to_measure_moves_the_sum_by_at_most_the_clip(value):
    assert abs(plain_sum(lambda patient, _: patient, [0.5, value]) - 0.5) <= 1


def test_an_objective_that_never_clips_is_clipped_by_the_gate():
    class Careless:
        size, public = 2, 0

        def gradient_at(self, weights, public):
            return lambda patient, seed: patient

        def clipped_sum(self, weights, public, patients, **_):
            return sum(patient for patient, _ in patients)

    assert one_step(Careless(), [np.array([300.0, 400.0]), np.array([0.1, 0])], [0, 0]) == pytest.approx([0.7, 0.8])


def test_rounding_in_one_patients_gradient_does_not_depend_on_the_others():
    rng = np.random.default_rng(0)
    objective = Objective(
        network=lambda: nn.Sequential(nn.Linear(7, 15), nn.ELU(), nn.Linear(15, 1)),
        example=lambda row, public, rng: [row],
        loss=lambda net, row: net(row).sin().sum(),
        cpu_chunk=12,
        device=CPU,
    )
    # Against weights this large, a change in the last bit of the network's output gives another gradient altogether.
    weights = np.concatenate([rng.normal(0, 0.3, 8 * 15), rng.normal(0, 1e9, 16)])
    rows = list(rng.normal(size=(60, 7)))
    assert np.linalg.norm(one_step(objective, rows, weights) - one_step(objective, rows[1:], weights)) <= 1 + 1e-9


class Remembering(nn.Linear):
    """It turns its output round once it has seen a negative input, and keeps that fact in the given place."""

    def __init__(self, place):
        super().__init__(1, 1, bias=False)
        self.place, self.attribute, self.seen, self.array = place, 1.0, [], np.ones(1)
        self.register_buffer("written", torch.ones(1))
        self.register_buffer("replaced", torch.ones(1))
        self.frozen = nn.Parameter(torch.ones(1), requires_grad=False)

    def forward(self, value):
        if value < 0:
            match self.place:
                case "attribute":
                    self.attribute = -1.0
                case "list":
                    self.seen.append(value)
                case "array":
                    self.array[0] = -1
                case "replaced":
                    self.replaced = -torch.ones(1)
                case _:
                    getattr(self, self.place).data.fill_(-1)
        sign = self.attribute * (-1) ** len(self.seen) * float(self.array[0]) * self.written * self.replaced
        return super().forward(value) * (sign * self.frozen * self.weight.detach().sign())


@pytest.mark.parametrize("place", ["attribute", "list", "array", "written", "replaced", "frozen", "weight"])
def test_a_network_carries_nothing_from_one_patient_to_the_next(place):
    objective = Objective(
        network=lambda: Remembering(place),
        example=lambda value, public, rng: [[value]],
        loss=lambda net, value: net(value).sum(),
        device=CPU,
    )

    def scored(value, weights):
        with torch.no_grad():
            return objective.loaded(weights)(torch.tensor([value]))[0].item()

    for summed in (lambda some: one_step(objective, some, [1.0]), lambda some: plain_sum(scored, some, [1.0])):
        assert summed([1.0] * 5) == [5]
        assert abs(summed([-1.0, *[1.0] * 5]) - 5) <= 1
