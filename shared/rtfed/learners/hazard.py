"""Proportional hazards with a piecewise-constant baseline. Unlike Cox's, its likelihood is a sum over patients.

A problem's label is the days to the event or, negated, to the end of follow-up. This is the fit from exact sums, and
`hazard_noisy` has the other. docs/learners.md has the formulas.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic

import numpy as np
from scipy.special import chdtrc

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.protocol import Sites
from rtfed.learners import newton, scaling, symmetric
from rtfed.learners.problem import Problem
from rtfed.privacy.release import F, Release
from rtfed.schema.layout import Layout, Parts

LARGEST_LOG_RATIO = 12.0
"""A log hazard ratio is held below this, so that no sum overflows."""


@dataclass(frozen=True, eq=False)
class Intervals:
    """A baseline is the cumulative hazard over each whole interval."""

    edges_days: FloatArray
    """From 0. The last interval goes on past its edge."""

    def __len__(self) -> int:
        return len(self.edges_days) - 1

    @cached_property
    def widths_days(self) -> FloatArray:
        return np.diff(self.edges_days)

    @cached_property
    def ranks(self) -> FloatArray:
        """g: from 0 to 1. It is the scale of time in the test of proportional hazards."""
        return np.linspace(0, 1, len(self))

    @cached_property
    def _starts_days(self) -> list[float]:
        return list(map(float, self.edges_days[:-1]))

    def layout(self, inputs: int) -> Layout:
        """Of a model's weights. The baseline is the average patient's."""
        return Layout(centre=inputs, spread=inputs, coefficients=inputs, baseline=len(self))

    def index(self, days: float) -> int:
        return bisect_left(self._starts_days, days) - 1

    def exposure(self, days: float | FloatArray) -> FloatArray:
        """e_k(t): the fraction of each interval that lies before this time."""
        fractions = np.maximum((np.asarray(days)[..., None] - self.edges_days[:-1]) / self.widths_days, 0)
        fractions[..., :-1] = np.minimum(fractions[..., :-1], 1)
        return np.asarray(fractions)

    def survival(self, baseline: FloatArray, log_ratios: FloatArray, days: FloatArray) -> FloatArray:
        """(patient, time): S(t) = exp(-exp(log ratio) sum_k baseline_k e_k(t))."""
        return np.exp(-np.exp(np.minimum(log_ratios, LARGEST_LOG_RATIO))[..., None] * (self.exposure(days) @ baseline))

    def incidence(self, hazards: FloatArray, days: FloatArray) -> FloatArray:
        """(cause, ..., time), from each cause's cumulative `hazards` over each whole interval: (cause, ..., interval).

        Of those who have any event within an interval, each cause takes its share of the hazard there.
        """
        together = hazards.sum(axis=0)
        reached = (together[..., None, :] * self.exposure(days)).cumsum(axis=-1)
        ended = -np.diff(np.exp(-reached), prepend=1)
        return np.asarray((ended * (hazards / np.maximum(together, 1e-300))[..., None, :]).sum(axis=-1))

    def baseline(self, events: FloatArray, exposure: FloatArray) -> FloatArray:
        """Events over exposure. An interval that nobody was followed into takes the mean hazard of the others."""
        per_day = events.sum() / max(exposure @ self.widths_days, 1e-9)
        return np.where(exposure > 1e-6, events / np.maximum(exposure, 1e-6), per_day * self.widths_days)


class ProfileLikelihood(Generic[F]):
    """The loss with the best baseline put in. It keeps the sums at the coefficients that it was last given."""

    events: FloatArray
    exposure: FloatArray
    """With `events`, by stratum and interval. Those at risk are weighted by their exposure and their hazard ratio."""

    def __init__(
        self, intervals: Intervals, release: Release[F], federation: Sites, centre: FloatArray, spread: FloatArray
    ) -> None:
        self._release, self._federation, self._centre, self._spread = release, federation, centre, spread
        self._parameters, self._result = _layouts(intervals, len(centre))
        self._ranks = intervals.ranks
        self._of_inputs: FloatArray = np.eye(len(centre))
        """Their covariance within the strata, once a call at coefficients of 0 has weighted all patients alike."""

    def __call__(self, coefficients: FloatArray) -> newton.Quadratic:
        """sum_k d_k log(exposure_k) - sum_events z.b, over the strata."""
        parameters = self._parameters.pack(centre=self._centre, spread=self._spread, coefficients=coefficients)
        if self._release.by_site:
            strata = list(self._federation.sum_by_site(self._release, parameters).values())
        else:
            strata = [self._federation.sum(self._release, parameters)]
        sums = self._result.unpack(np.array([total.value for total in strata]))
        moments, event_inputs = symmetric.unpack(sums.moments), sums.event_inputs.sum(axis=0)
        self.events, self.exposure = sums.events, moments[..., 0, 0]
        self._timed_event_inputs = sums.timed_event_inputs.sum(axis=0)
        at_risk = np.maximum(self.exposure, 1e-7)
        scaled = moments / at_risk[..., None, None]
        self._means = scaled[..., 0, 1:]
        self._covariances = scaled[..., 1:, 1:] - self._means[..., :, None] * self._means[..., None, :]
        if not coefficients.any():
            self._of_inputs = np.average(self._covariances[:, 0], axis=0, weights=at_risk[:, 0])
        return newton.Quadratic(
            float(np.sum(self.events * np.log(at_risk)) - event_inputs @ coefficients),
            np.tensordot(self.events, self._means) - event_inputs,
            np.tensordot(self.events, self._covariances),
        )

    def log_ratio_sd(self, coefficients: FloatArray) -> float:
        """Among the patients."""
        return math.sqrt(max(float(coefficients @ self._of_inputs @ coefficients), 0))

    def proportional_hazards_p(self, tested: BoolArray) -> FloatArray:
        """Grambsch and Therneau's score test of b(t) = b + c g(t), for each `tested` input and then for all together.

        U = sum_events g (z - mean z) has the variance I_2 - I_1 I_0^-1 I_1. I_n = sum_k g_k^n d_k V_k, with d the
        events and V the covariance of the inputs at risk.
        """
        score = (self._timed_event_inputs - np.tensordot(self._ranks * self.events, self._means))[tested]
        i0, i1, i2 = (np.tensordot(self._ranks**power * self.events, self._covariances) for power in range(3))
        variance = (i2 - i1 @ newton.inverse(i0) @ i1)[np.ix_(tested, tested)]
        each, together = np.full(len(tested), np.nan), np.nan
        if tested.any():
            each[tested] = chdtrc(1, score**2 / np.maximum(np.diag(variance), 1e-9))
            together = chdtrc(len(score), score @ newton.inverse(variance) @ score)
        return np.append(each, together)


def release(intervals: Intervals, problem: Problem[F], *, share: float, by_site: bool) -> Release[F]:
    """The sums of `ProfileLikelihood`. With `by_site`, each site is a stratum."""
    parameters, result = _layouts(intervals, problem.inputs)

    def risk_sets(x: FloatArray, y: float, model: Parts) -> FloatArray:
        z, last = scaling.standardised(x, model), intervals.index(abs(y))
        ratio = math.exp(min(float(z @ model.coefficients), LARGEST_LOG_RATIO))
        moments = symmetric.outer(np.concatenate(((1.0,), z))) * ratio
        numbers = np.zeros(result.size)
        sums = result.unpack(numbers)
        sums.moments[:last] = moments
        sums.moments[last] = moments * ((abs(y) - intervals.edges_days[last]) / intervals.widths_days[last])
        if y > 0:
            sums.events[last], sums.event_inputs[:], sums.timed_event_inputs[:] = 1, z, z * intervals.ranks[last]
        return numbers

    pooled_release = problem.release(
        "risk sets",
        "For each interval of time, the events, and the sums and products of the predictors of those at risk.",
        risk_sets,
        size=result.size,
        parameters=parameters,
        clip=problem.inputs,
        share=share,
        calls=2 * newton.MOST_STEPS,
    )
    return replace(pooled_release, by_site=by_site)


def _layouts(intervals: Intervals, inputs: int) -> tuple[Layout, Layout]:
    """Of the release's parameters and of its result. The moments are those of (1, z)."""
    moments = len(intervals), symmetric.size(inputs + 1)
    result = Layout(events=len(intervals), event_inputs=inputs, timed_event_inputs=inputs, moments=moments)
    return Layout(centre=inputs, spread=inputs, coefficients=inputs), result
