"""The coordinator's side of a training: FedAvg, FedProx and FedAdam over rounds that are ordinary sums.

All optimiser state is here, and follows from the totals so far. Replaying a study's journal thus restores it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray
from rtfed.errors import RtfedError
from rtfed.events import progress
from rtfed.federation.descent import Optimiser
from rtfed.federation.protocol import Federation
from rtfed.privacy.training import Schedule, Training, local_steps
from rtfed.wire.messages import Terms

_WARM_UP = 0.05
_WEIGHTS_FOR_PROGRESS = 10_000
_LARGEST_WEIGHT = 1e9


def run_training(
    federation: Federation,
    training: Training[Any],
    start: FloatArray,
    patients: float,
    public: ArrayLike = (),
    terms: Terms | None = None,
) -> FloatArray:
    """`Federation.train`. Without `terms` the patients are in one place, and every step sees all of them."""
    schedule = training.schedule
    batch = patients * schedule.sampling
    stepwise = terms is None or (terms.study.private and terms.study.honest_sites > 1)
    asked = training.stepwise() if stepwise else training

    def ask(weights: FloatArray, step_size: float = 0.0, pull: float = 0.0) -> FloatArray:
        parameters = asked.request.pack(step_size=step_size, pull=pull, public=np.ravel(public), weights=weights)
        return federation.sum(asked, parameters).value

    def mean_gradient(weights: FloatArray, rate: float) -> FloatArray:
        pull = rate * schedule.proximal if schedule.optimiser == "fedprox" else 0.0
        if terms is None or stepwise:
            update = local_steps(ask, weights, steps=schedule.steps, step_size=rate / batch, pull=pull)
        else:
            # A site steps as if it had an equal share of the patients; its own number of them is private.
            update = ask(weights, rate / batch * len(terms.roster), pull)
        return update / (batch * schedule.steps)

    return _optimise(mean_gradient, np.asarray(start, dtype=np.float64), schedule, training.name)


def _optimise(
    mean_gradient: Callable[[FloatArray, float], FloatArray], start: FloatArray, schedule: Schedule, name: str
) -> FloatArray:
    adam = schedule.optimiser == "fedadam"
    optimiser = Optimiser(start, "adam" if adam else "momentum", momentum=schedule.momentum)
    rate, mean = schedule.adam_rate if adam else schedule.local_rate * schedule.steps, np.zeros(len(start))
    averaged = max(round(schedule.averaged * schedule.rounds), 1)
    rounds = range(1, schedule.rounds + 1)
    for number in progress(rounds, f"Rounds of {name}", len(rounds)) if len(start) > _WEIGHTS_FOR_PROGRESS else rounds:
        pace = _pace(number, schedule)
        optimiser.step(mean_gradient(optimiser.weights, pace * schedule.local_rate), pace * rate)
        if schedule.shrinkage:
            optimiser.weights += pace * schedule.shrinkage * (start - optimiser.weights)
        if not np.abs(optimiser.weights).max() < _LARGEST_WEIGHT:
            raise RtfedError(f'The training "{name}" diverged in round {number}. Lower its rates in the study file.')
        if number > schedule.rounds - averaged:
            mean += optimiser.weights / averaged
    return mean


def _pace(number: int, schedule: Schedule) -> float:
    if not schedule.decay:
        return 1.0
    return min(number / (_WARM_UP * schedule.rounds), 1) * (1 + math.cos(math.pi * (number - 1) / schedule.rounds)) / 2
