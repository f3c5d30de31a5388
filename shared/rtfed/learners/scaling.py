"""Means and spreads of the inputs and the label, from releases, to standardise with."""

import math
from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites
from rtfed.learners.newton import WIDEST_ERROR
from rtfed.learners.problem import Estimates, Problem
from rtfed.privacy.release import F, Release
from rtfed.schema.layout import Layout, Parts

CONSTANT = 1e9
"""The spread given to an input that does not vary, which makes it 0 for everyone."""
NOISY_SHARE = 0.07


@dataclass(frozen=True, eq=False)
class Scale:
    patients: float
    centre: FloatArray
    spread: FloatArray
    label_mean: float
    label_spread: float
    sureness: float
    """From 1, if `patients` is far above its noise, down to 0 if it may be nothing else."""
    variances: FloatArray
    """Of each z. With noise an indicator keeps the spread 0.5, so a rare one varies less than the other inputs."""

    @property
    def tails(self) -> FloatArray:
        """From 0 to 1: how surely each input has a long tail.

        One whose mean lies within two spreads of an end of its range is skewed, if it has room on the other side.
        """
        near, far = (1 - np.abs(self.centre)) / self.spread, (1 + np.abs(self.centre)) / self.spread
        return np.asarray(np.interp(near, [1.4, 2], [1, 0]) * np.interp(far, [4, 10], [0, 1]))


def standardised(x: FloatArray, model: Parts) -> FloatArray:
    """z, for any `model` that has a `centre` and a `spread` among its parts."""
    return (x - model.centre) / model.spread


def per_unit(estimates: Estimates, spread: FloatArray) -> FloatArray:
    """(input, 2): z's coefficients, which come last, and their standard errors, both for a unit of the input."""
    return np.column_stack([part[-len(spread) :] / spread for part in (estimates.values, estimates.errors)])


def for_inputs(estimates: Estimates, scale: Scale, *, intercept: bool) -> Estimates:
    """As `Fitted` has them, from those of z, which come last. Only with an `intercept` is the first one that."""
    inputs = len(scale.spread)
    change = np.zeros((1 + inputs, len(estimates.point)))
    change[1:, -inputs:] = np.diag(1 / scale.spread)
    if intercept:
        change[0] = np.append(1, -scale.centre / scale.spread)
    covariance = change @ estimates.covariance @ change.T
    has_intercept = intercept and estimates.known.any() and covariance[0, 0] < WIDEST_ERROR**2
    return Estimates(change @ estimates.point, covariance, np.append(has_intercept, estimates.known[-inputs:]))


def releases(problem: Problem[F]) -> tuple[Release[F], Release[F]]:
    """The sums, and the deviations from the means. The label counts as one more column after the inputs."""
    width, scaled = problem.inputs + 1, _scaled(problem)
    power = 1 if problem.noisy else 2  # Absolute deviations stand out of the noise better than their squares.
    result = _sums(problem)
    means = problem.release(
        "means",
        "The number of patients, and the sum of each predictor and of the outcome.",
        lambda x, y, _: result.pack(columns=np.concatenate((x, (y,))), patients=1.0),
        size=result.size,
        clip=math.sqrt(1.5 + 0.4 * width),
        share=0.7 * NOISY_SHARE,
        count_at=width,
    )
    spreads = problem.release(
        "spreads",
        "How far each predictor and the outcome lie from their means.",
        lambda x, y, given: scaled * np.abs(np.concatenate((x, (y,))) - given.centre) ** power,
        size=width,
        parameters=Layout(centre=width),
        clip=0.5 * math.sqrt(scaled.sum()),
        share=0.3 * NOISY_SHARE,
    )
    return means, spreads


def measure(problem: Problem[F], federation: Sites) -> Scale:
    """Means and standard deviations; with noise, sqrt(pi / 2) times the mean absolute deviation stands for the last."""
    means, spreads = releases(problem)
    first = federation.sum(means)
    sums = _sums(problem).unpack(first.value)
    patients = max(float(sums.patients), 2 * first.noise_sd, 1.0)
    centre = sums.columns / patients
    if problem.noisy:
        indicator = _scaled(problem) == 0
        centre = np.clip(centre, np.where(indicator, 0, -1), 1)
        second = federation.sum(spreads, centre)
        # A spread that only seems small must not blow its input up, and neither must a rare level.
        spread = math.sqrt(math.pi / 2) * np.hypot(np.maximum(second.value, 0), 2 * second.noise_sd) / patients
        spread = np.where(indicator, 0.5, np.clip(spread, 0.01, 1))
    else:
        variance = federation.sum(spreads, centre).value / patients
        spread = np.where(variance > 1e-10, np.sqrt(np.abs(variance)), CONSTANT)
    variances = np.where(_scaled(problem), 1, np.maximum(4 * centre * (1 - centre), 0.2))
    sureness, label_spread = 1 - (2 * first.noise_sd / patients) ** 2, float(min(spread[-1], 1.0))
    return Scale(patients, centre[:-1], spread[:-1], float(centre[-1]), label_spread, sureness, variances[:-1])


def _sums(problem: Problem[F]) -> Layout:
    return Layout(columns=problem.inputs + 1, patients=())


def _scaled(problem: Problem[F]) -> FloatArray:
    """1 for each input, and for the label, whose spread is measured."""
    scaled = np.ones(problem.inputs + 1)
    if problem.noisy:
        scaled[list(problem.indicators)] = 0
    return scaled
