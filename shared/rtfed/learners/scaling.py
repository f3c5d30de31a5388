"""Means and spreads of the inputs and the label, from releases, to standardise with."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release

CONSTANT = 1e9
"""The spread given to an input that does not vary, which makes it 0 for everyone."""
NOISY_SHARE = 0.07
_DEVIATIONS_IN_SD = math.sqrt(math.pi / 2)


@dataclass(frozen=True, eq=False)
class Scale:
    patients: float
    centre: FloatArray
    spread: FloatArray
    label_mean: float
    label_spread: float


def releases(problem: Problem[Any]) -> tuple[Release[Any], Release[Any]]:
    width = problem.inputs + 1
    scaled = _scaled(problem)
    power = 1 if problem.noisy else 2  # Absolute deviations stand out of the noise better than their squares.
    means = problem.release(
        "means",
        "The number of patients, and the sum of each predictor and of the outcome.",
        lambda x, y, _: np.concatenate([x, [y, 1.0]]),
        size=width + 1,
        clip=math.sqrt(1.5 + 0.4 * width),
        share=0.7 * NOISY_SHARE,
    )
    spreads = problem.release(
        "spreads",
        "How far each predictor and the outcome lie from their means.",
        lambda x, y, centre: scaled * np.abs(np.append(x, y) - centre) ** power,
        size=width,
        parameters=width,
        clip=0.5 * math.sqrt(scaled.sum()),
        share=0.3 * NOISY_SHARE,
    )
    return means, spreads


def measure(problem: Problem[Any], federation: Federation) -> Scale:
    means, spreads = releases(problem)
    first = federation.sum(means)
    patients = max(float(first.value[-1]), 2 * first.noise_sd, 1.0)
    centre = first.value[:-1] / patients
    if problem.noisy:
        indicator = _scaled(problem) == 0
        centre = np.clip(centre, np.where(indicator, 0, -1), 1)
        second = federation.sum(spreads, centre)
        # A spread that only seems small must not blow its input up, and neither must a rare level.
        spread = _DEVIATIONS_IN_SD * np.hypot(np.maximum(second.value, 0), 2 * second.noise_sd) / patients
        spread = np.where(indicator, 0.5, np.clip(spread, 0.01, 1))
    else:
        variance = federation.sum(spreads, centre).value / patients
        spread = np.where(variance > 1e-10, np.sqrt(np.abs(variance)), CONSTANT)
    return Scale(patients, centre[:-1], spread[:-1], float(centre[-1]), float(min(spread[-1], 1.0)))


def _scaled(problem: Problem[Any]) -> FloatArray:
    """1 for each input, and for the label, whose spread is measured."""
    scaled = np.ones(problem.inputs + 1)
    if problem.noisy:
        scaled[list(problem.indicators)] = 0
    return scaled
