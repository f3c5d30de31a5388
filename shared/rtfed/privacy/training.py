"""A training: a release whose value is a few local steps of noisy gradient descent on a network."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from rtfed.arrays import FloatArray, Words
from rtfed.privacy.clipping import sum_of_clipped
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.release import F, Release
from rtfed.schema.documents import Document
from rtfed.schema.layout import Layout

F_contra = TypeVar("F_contra", contravariant=True)

_SEED_WORDS = 4


class Schedule(Document):
    """How a network is trained. A task's settings can hold one as it is."""

    rounds: int = Field(ge=1, le=100_000, strict=True)
    steps: int = Field(1, ge=1, le=1000, strict=True)
    """That a site takes in each round."""
    sampling: float = Field(1.0, ge=0.001, le=1)
    """The chance that a step uses a patient."""
    optimiser: Literal["fedavg", "fedprox", "fedadam"] = "fedadam"
    local_rate: float = Field(0.01, gt=0, le=1000)
    """Of the sites' steps. With fedadam and one step a round it plays no part."""
    adam_rate: float = Field(0.001, gt=0, le=10)
    momentum: float = Field(0.9, ge=0, lt=1)
    """At the coordinator. With 0, fedavg and fedprox take the plain mean of the sites' weights."""
    proximal: float = Field(0.1, ge=0)
    """With fedprox, how hard the local steps are pulled back to the round's weights."""
    shrinkage: float = Field(0.0, ge=0, lt=1)
    """The share of the way back to the starting weights that each round takes."""
    decay: bool = False
    """Whether the rates fall to zero along a cosine, after a warm-up over the first twentieth of the rounds."""
    averaged: float = Field(0.0, ge=0, le=1)
    """The result is the mean of the weights over this last share of the rounds, in which much noise cancels."""

    @model_validator(mode="after")
    def _pull_is_stable(self) -> Self:
        if self.optimiser == "fedprox" and self.proximal * self.local_rate > 1:
            raise ValueError("proximal times local_rate is above 1, so the local steps would overshoot")
        return self


class Gradients(Protocol[F_contra]):
    """What a training needs of a network; `rtfed.nets.objective.Objective` provides it."""

    @property
    def size(self) -> int: ...

    @property
    def public(self) -> int: ...

    def gradient_at(self, weights: FloatArray, public: FloatArray) -> Callable[[F_contra, Words], ArrayLike]:
        """The function from one patient's features and their own seed to their gradient. A gate uses nothing else."""

    def batched_sum(
        self, weights: FloatArray, public: FloatArray, patients: Iterable[tuple[F_contra, Words]], *, bound: float
    ) -> FloatArray:
        """Of gradients cut to `bound`, by the fastest way. It guarantees nothing, so it is for sums that stay."""


@dataclass(frozen=True, kw_only=True)
class Training(Release[F]):
    """A call is one round."""

    objective: Gradients[F]
    schedule: Schedule
    function: Callable[[F, FloatArray], ArrayLike] = field(init=False, repr=False, compare=False)
    size: int = field(init=False)
    parameters: int = field(init=False)
    calls: int = field(init=False)
    request: Layout = field(init=False, repr=False, compare=False)
    """The parameters: the size of a step, FedProx's pull, the objective's public numbers, and the weights."""

    def __post_init__(self) -> None:
        size = self.objective.size
        request = Layout(step_size=(), pull=(), public=self.objective.public, weights=size)
        vars(self).update(
            function=self._gradient, size=size, request=request, parameters=request.size, calls=self.schedule.rounds
        )

    @property
    def steps(self) -> int:
        return self.schedule.steps

    @property
    def sampling(self) -> float:
        return self.schedule.sampling

    def stepwise(self) -> Self:
        """The same steps with a call for each, so that no site moves the weights on its own noise alone."""
        return replace(self, schedule=self.schedule.model_copy(update={"rounds": self.calls * self.steps, "steps": 1}))

    def unpack(self, parameters: FloatArray) -> tuple[float, float, FloatArray, FloatArray]:
        parts = self.request.unpack(parameters)
        return float(parts.step_size), float(parts.pull), parts.public, parts.weights

    def _gradient(self, features: F, parameters: FloatArray) -> ArrayLike:
        *_, public, weights = self.unpack(parameters)
        return self.objective.gradient_at(weights, public)(features, np.zeros(_SEED_WORDS, np.uint64))


def noisy_round(
    training: Training[F],
    patients: Sequence[F],
    parameters: FloatArray,
    *,
    bound: float,
    noise_sd: float,
    secret: Keystream,
) -> FloatArray:
    """A site's update. Each step samples, clips and adds noise, and nothing else in a round touches a patient.

    The objective is shown one patient at a time, and is not trusted to clip. A fault of the machine is raised.
    """
    step_size, pull, public, weights = training.unpack(parameters)
    step = Layout(public=len(public), weights=len(weights))

    def gradients(numbers: FloatArray) -> Callable[[tuple[F, Words]], ArrayLike]:
        parts = step.unpack(numbers)
        gradient = training.objective.gradient_at(parts.weights, parts.public)
        return lambda patient: gradient(*patient)

    def noisy_gradient(at: FloatArray) -> FloatArray:
        sample, numbers = _sample(patients, training.sampling, secret), step.pack(public=public, weights=at)
        numbers.flags.writeable = False  # It saves a copy.
        total = sum_of_clipped(gradients, sample, numbers, size=training.size, bound=bound, warn=True)
        return secret.add_noise(total, noise_sd)

    return local_steps(noisy_gradient, weights, steps=training.steps, step_size=step_size, pull=pull)


def exact_round(training: Training[F], patients: Sequence[F], parameters: FloatArray, draws: Keystream) -> FloatArray:
    """The same steps with no noise, for patients whose sums never leave. A patient's failure is raised."""
    step_size, pull, public, weights = training.unpack(parameters)

    def gradient(at: FloatArray) -> FloatArray:
        sample = _sample(patients, training.sampling, draws)
        return training.objective.batched_sum(at, public, sample, bound=training.exact_bound)

    return local_steps(gradient, weights, steps=training.steps, step_size=step_size, pull=pull)


def _sample(patients: Sequence[F], chance: float, secret: Keystream) -> list[tuple[F, Words]]:
    """Every patient has their own draws, so nobody's presence bears on another's sampling or augmentation."""
    chosen = secret.chances(len(patients), chance)
    seeds = secret.words(_SEED_WORDS * len(patients)).reshape(-1, _SEED_WORDS)
    return [(patients[index], seeds[index].copy()) for index in np.flatnonzero(chosen).tolist()]


def local_steps(
    gradient: Callable[[FloatArray], FloatArray], weights: FloatArray, *, steps: int, step_size: float, pull: float
) -> FloatArray:
    """The update, where the steps end at `weights - step_size * update`.

    It adds up the gradients with factors from 0 to 1, so it stays inside the fixed point whatever the request holds.
    """
    update = gradient(weights)
    for _ in range(steps - 1):
        latest = gradient(weights - step_size * update)
        update *= 1 - min(max(pull, 0), 1)
        update += latest
    return update
