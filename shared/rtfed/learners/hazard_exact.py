"""The piecewise-constant hazard from exact sums: its profile likelihood, baseline and test of proportional hazards."""

import math
from dataclasses import replace
from typing import Generic

import numpy as np
from scipy.special import chdtrc

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.protocol import Federation
from rtfed.learners import newton, scaling, symmetric
from rtfed.learners.intervals import LARGEST_LOG_RATIO, Intervals
from rtfed.learners.problem import F, Problem
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout, Parts


class RiskSets:
    """One stratum's sums. Those at risk in an interval are weighted by their exposure and their hazard ratio."""

    def __init__(self, sums: Parts) -> None:
        moments = symmetric.unpack(sums.moments)
        self.events, self.exposure = sums.events, moments[:, 0, 0]
        self.event_inputs, self.timed_event_inputs = sums.event_inputs, sums.timed_event_inputs
        scaled = moments / np.maximum(self.exposure, 1e-7)[:, None, None]
        self.means = scaled[:, 0, 1:]
        self.covariances = scaled[:, 1:, 1:] - self.means[:, :, None] * self.means[:, None, :]

    def information(self, times: FloatArray | float = 1.0) -> FloatArray:
        """sum_k times_k d_k V_k, with d the events and V the covariance of the inputs at risk."""
        return np.tensordot(times * self.events, self.covariances, 1)


class ProfileLikelihood(Generic[F]):
    """The loss with the best baseline put in. `strata` has the sums at the coefficients that it was last given."""

    def __init__(
        self, intervals: Intervals, release: Release[F], federation: Federation, centre: FloatArray, spread: FloatArray
    ) -> None:
        self._release, self._federation, self._centre, self._spread = release, federation, centre, spread
        self._parameters, self._result = _layouts(intervals, len(centre))
        self.strata: list[RiskSets] = []

    def __call__(self, coefficients: FloatArray) -> newton.Quadratic:
        """sum_k d_k log(exposure_k) - sum_events z.b, over the strata."""
        parameters = self._parameters.pack(centre=self._centre, spread=self._spread, coefficients=coefficients)
        if self._release.by_site:
            totals = list(self._federation.sum_by_site(self._release, parameters).values())
        else:
            totals = [self._federation.sum(self._release, parameters)]
        strata = self.strata = [RiskSets(self._result.unpack(total.value)) for total in totals]
        return newton.Quadratic(
            sum(float(s.events @ np.log(np.maximum(s.exposure, 1e-7)) - s.event_inputs @ coefficients) for s in strata),
            np.sum([s.events @ s.means - s.event_inputs for s in strata], axis=0),
            np.sum([s.information() for s in strata], axis=0),
        )


def pooled(strata: list[RiskSets]) -> tuple[FloatArray, FloatArray]:
    """The events and the exposure of each interval."""
    return np.sum([s.events for s in strata], axis=0), np.sum([s.exposure for s in strata], axis=0)


def baseline(intervals: Intervals, strata: list[RiskSets]) -> FloatArray:
    """Events over exposure. An interval that nobody was followed into takes the mean hazard of the others."""
    events, exposure = pooled(strata)
    per_day = events.sum() / max(exposure @ intervals.widths_days, 1e-9)
    return np.where(exposure > 1e-6, events / np.maximum(exposure, 1e-6), per_day * intervals.widths_days)


def proportional_hazards_p(intervals: Intervals, strata: list[RiskSets], tested: BoolArray) -> FloatArray:
    """Grambsch and Therneau's score test of b(t) = b + c g(t), for each `tested` input and then for all together.

    U = sum_events g (z - mean z) has the variance I_2 - I_1 I_0^-1 I_1, where I_n = sum_k g_k^n d_k V_k.
    """
    g = _time_scale(intervals)
    score = np.sum([s.timed_event_inputs - (g * s.events) @ s.means for s in strata], axis=0)[tested]
    i0, i1, i2 = (np.sum([s.information(g**power) for s in strata], axis=0) for power in range(3))
    variance = (i2 - i1 @ newton.inverse(i0) @ i1)[np.ix_(tested, tested)]
    each, together = np.full(len(tested), np.nan), np.nan
    if tested.any():
        each[tested] = chdtrc(1, score**2 / np.maximum(np.diag(variance), 1e-9))
        together = chdtrc(len(score), score @ newton.inverse(variance) @ score)
    return np.append(each, together)


def release(intervals: Intervals, problem: Problem[F], *, share: float, by_site: bool) -> Release[F]:
    """The sums of `RiskSets`. With `by_site`, each site is a stratum."""
    parameters, result = _layouts(intervals, problem.inputs)
    g = _time_scale(intervals)

    def risk_sets(x: FloatArray, y: float, model: Parts) -> FloatArray:
        z, last = scaling.standardised(x, model), intervals.index(abs(y))
        ratio = math.exp(min(float(z @ model.coefficients), LARGEST_LOG_RATIO))
        moments = symmetric.outer(np.concatenate(((1.0,), z))) * ratio
        numbers = np.zeros(result.size)
        sums = result.unpack(numbers)
        sums.moments[:last] = moments
        sums.moments[last] = moments * ((abs(y) - intervals.edges_days[last]) / intervals.widths_days[last])
        if y > 0:
            sums.events[last], sums.event_inputs[:], sums.timed_event_inputs[:] = 1, z, z * g[last]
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


def _time_scale(intervals: Intervals) -> FloatArray:
    """g: each interval's rank, from 0 to 1."""
    return np.linspace(0, 1, len(intervals))
