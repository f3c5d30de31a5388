"""Proportional hazards with a piecewise-constant baseline. Unlike Cox's, its likelihood is a sum over patients.

A problem's label is the days to the event or, negated, to the end of follow-up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtrc

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.protocol import Federation, Total
from rtfed.learners import bounded, linear, newton, scaling
from rtfed.learners.problem import Example, Learner, Problem
from rtfed.privacy.release import Release
from rtfed.scores import kaplan_meier

_CURVE_SHARE = 0.04
_STEEPEST = 12.0
"""A log hazard ratio is held within this, so that no sum overflows."""
_ADAPTING_EVENTS = 3.0


@dataclass(frozen=True, eq=False)
class Design:
    edges_days: FloatArray
    """Of the baseline's intervals, from 0. The last interval goes on past its edge."""
    curve_days: FloatArray
    """The grid of the Kaplan-Meier curve."""
    by_centre: bool = False
    """Each site has its own baseline. With noise there is one for all."""

    def exposure(self, days: float | FloatArray) -> FloatArray:
        """The part of each interval that lies before this time."""
        parts = np.maximum((np.asarray(days)[..., None] - self.edges_days[:-1]) / self.widths_days, 0)
        parts[..., :-1] = np.minimum(parts[..., :-1], 1)
        return np.asarray(parts)

    def interval(self, days: float) -> int:
        return min(int(self.edges_days.searchsorted(days)), self.intervals) - 1

    @property
    def intervals(self) -> int:
        return len(self.edges_days) - 1

    @cached_property
    def widths_days(self) -> FloatArray:
        return np.diff(self.edges_days)

    @cached_property
    def lateness(self) -> FloatArray:
        """Of each interval, from 0 to 1: the time along which a hazard ratio is tested for drift."""
        return np.linspace(0, 1, self.intervals)


@dataclass(frozen=True, eq=False)
class Findings:
    ratios: FloatArray
    """As `linear.per_unit`, without the penalty."""
    curve: Total
    """Counts for `kaplan_meier`."""
    proportional_p: FloatArray = field(default_factory=lambda: np.zeros(0))
    """For each input and then for all, against a ratio that drifts with time. Only without noise."""
    baselines: FloatArray = field(default_factory=lambda: np.zeros((0, 0)))
    """(site, interval), if each has its own."""


@dataclass(frozen=True, eq=False)
class _RiskSets:
    """One stratum's sums."""

    events: FloatArray
    of_events: FloatArray
    """(2, input): the inputs of the patients with an event; and the same, times the event's lateness."""
    moments: FloatArray
    """(interval, 1 + input, 1 + input): of everyone at risk, weighted by exposure and hazard ratio."""

    @cached_property
    def spread(self) -> tuple[FloatArray, FloatArray]:
        """The mean and the covariance of the inputs in each interval."""
        scaled = self.moments / np.maximum(self.moments[:, :1, :1], 1e-7)
        means = scaled[:, 0, 1:]
        return means, scaled[:, 1:, 1:] - means[:, :, None] * means[:, None, :]

    def score(self, weights: FloatArray, row: int) -> FloatArray:
        return np.asarray(self.of_events[row] - (weights * self.events) @ self.spread[0])

    def information(self, weights: FloatArray) -> FloatArray:
        return np.tensordot(weights * self.events, self.spread[1], 1)


def weight_count(design: Design, inputs: int) -> int:
    """The inputs' centres, spreads and coefficients, then the average patient's hazard over each interval."""
    return 3 * inputs + design.intervals


def log_ratio(weights: FloatArray, x: FloatArray) -> FloatArray:
    """The log of the hazard against the average patient's."""
    centre, spread, coefficients = _linear(weights, x.shape[-1])
    return np.asarray(((x - centre) / spread) @ coefficients)


def usual_spread(weights: FloatArray, inputs: int) -> float:
    """Roughly the standard deviation of `log_ratio`, to size a histogram's bins by."""
    coefficients = _linear(weights, inputs)[2]
    return max(math.sqrt(coefficients @ coefficients), 1e-9)


def survival(design: Design, weights: FloatArray, log_ratios: FloatArray, days: FloatArray) -> FloatArray:
    """(patient, time). Of the weights it uses only the baseline, which comes last."""
    cumulative = design.exposure(days) @ weights[-design.intervals :]
    return np.exp(-np.exp(np.minimum(log_ratios, _STEEPEST))[..., None] * cumulative)


def releases(design: Design, learner: Learner, problem: Problem[Any], *, findings: bool) -> list[Release[Any]]:
    common = [*scaling.releases(_events(problem)), _curve_release(design, problem)]
    if not problem.noisy:
        return [*common, _risk_release(design, problem)]
    gradient, information = _gradient_release(design, learner, problem), _information_release(design, problem)
    if findings:
        return [*common, replace(gradient, share=gradient.share - information.share), information]
    return [*common, gradient]


def fit(
    design: Design, learner: Learner, problem: Problem[Any], federation: Federation, *, findings: bool
) -> tuple[FloatArray, Findings | None]:
    scale = scaling.measure(_events(problem), federation)
    if problem.noisy:
        return _fit_noisily(design, learner, problem, federation, scale, findings)
    profile = _Profile(design, problem, federation, np.concatenate([scale.centre, scale.spread]))
    penalty = np.full(problem.inputs, learner.penalty)
    shrunk, _ = newton.minimise(profile, 0 * penalty, penalty * (1 - learner.l1_ratio), penalty * learner.l1_ratio)
    weights = np.concatenate([scale.centre, scale.spread, shrunk, _baseline(design, profile.strata)])
    if not findings:
        return weights, None
    baselines = np.array([_baseline(design, [one]) for one in profile.strata if design.by_centre])
    coefficients, errors = linear.estimable(*newton.minimise(profile, shrunk, 0 * penalty))
    return weights, Findings(
        linear.per_unit(coefficients, errors, scale.spread),
        federation.sum(_curve_release(design, problem)),
        _drift_p(design, profile.strata, np.isfinite(errors)),
        baselines.reshape(-1, design.intervals),
    )


def adapt(design: Design, weights: FloatArray, problem: Problem[Any], local: Federation) -> FloatArray:
    """Both the ratios and the baseline move from the shared model as far as the site's own events carry them."""
    scale, shared, baseline = np.split(weights, [2 * problem.inputs, 3 * problem.inputs])
    profile = _Profile(design, problem, local, scale)
    ridge = np.full(problem.inputs, linear.ADAPTING_RIDGE)
    change, _ = newton.minimise(lambda own: profile(shared + own), 0 * shared, ridge)
    events, exposure = _pooled(profile.strata)
    baseline = baseline * (events.sum() + _ADAPTING_EVENTS) / (exposure @ baseline + _ADAPTING_EVENTS)
    baseline = baseline * (events + _ADAPTING_EVENTS) / (exposure * baseline + _ADAPTING_EVENTS)
    return np.concatenate([scale, shared + change, baseline])


class _Profile:
    """The loss with the best baseline put in. It keeps the sums of the last point that it was asked about."""

    def __init__(self, design: Design, problem: Problem[Any], federation: Federation, scale: FloatArray) -> None:
        self._design, self._federation, self._scale = design, federation, scale
        self._release = _risk_release(design, problem)
        self.strata: list[_RiskSets] = []

    def __call__(self, coefficients: FloatArray) -> newton.Quadratic:
        parameters, intervals = np.concatenate([self._scale, coefficients]), self._design.intervals
        if self._design.by_centre:
            totals = list(self._federation.sum_by_site(self._release, parameters).values())
        else:
            totals = [self._federation.sum(self._release, parameters)]
        self.strata = [
            _RiskSets(events, of_events.reshape(2, -1), bounded.square(moments.reshape(intervals, -1)))
            for total in totals
            for events, of_events, moments in [np.split(total.value, [intervals, intervals + 2 * len(coefficients)])]
        ]
        ones = np.ones(intervals)
        return newton.Quadratic(
            sum(
                float(one.events @ np.log(np.maximum(one.moments[:, 0, 0], 1e-7)) - one.of_events[0] @ coefficients)
                for one in self.strata
            ),
            -np.sum([one.score(ones, 0) for one in self.strata], axis=0),
            np.sum([one.information(ones) for one in self.strata], axis=0),
        )


def _pooled(strata: Sequence[_RiskSets]) -> tuple[FloatArray, FloatArray]:
    return np.sum([one.events for one in strata], axis=0), np.sum([one.moments[:, 0, 0] for one in strata], axis=0)


def _baseline(design: Design, strata: Sequence[_RiskSets]) -> FloatArray:
    """An interval that nobody was followed into takes the mean hazard of the others."""
    events, exposure = _pooled(strata)
    per_day = events.sum() / max(exposure @ design.widths_days, 1e-9)
    return np.where(exposure > 1e-6, events / np.maximum(exposure, 1e-6), per_day * design.widths_days)


def _drift_p(design: Design, strata: Sequence[_RiskSets], known: BoolArray) -> FloatArray:
    """The score test of Grambsch and Therneau."""
    score = np.sum([one.score(design.lateness, 1) for one in strata], axis=0)[known]
    plain, mixed, late = (np.sum([one.information(design.lateness**n) for one in strata], axis=0) for n in range(3))
    variance = (late - mixed @ newton.inverse(plain) @ mixed)[np.ix_(known, known)]
    p = np.full(len(known) + 1, np.nan)
    if known.any():
        p[:-1][known] = chdtrc(1, score**2 / np.maximum(np.diag(variance), 1e-9))
        p[-1] = chdtrc(len(score), score @ newton.inverse(variance) @ score)
    return p


def _risk_release(design: Design, problem: Problem[Any]) -> Release[Any]:
    count, intervals = problem.inputs, design.intervals
    start = intervals + 2 * count
    size = start + intervals * bounded.triangle_size(count + 1)

    def sums(x: FloatArray, y: float, parameters: FloatArray) -> FloatArray:
        centre, spread, coefficients = _linear(parameters, count)
        terms = np.concatenate(((1.0,), (x - centre) / spread))
        ratio = math.exp(min(float(terms[1:] @ coefficients), _STEEPEST))
        numbers, last = np.zeros(size), design.interval(abs(y))
        moments, rows = bounded.products(terms) * ratio, numbers[start:].reshape(intervals, -1)
        rows[:last] = moments
        rows[last] = moments * ((abs(y) - design.edges_days[last]) / design.widths_days[last])
        if y > 0:
            numbers[last] = 1
            numbers[intervals:start] = np.concatenate([terms[1:], terms[1:] * design.lateness[last]])
        return numbers

    summary = "For each interval of time, the events, and the sums and products of the predictors of those at risk."
    share, calls = 1 - scaling.NOISY_SHARE - _CURVE_SHARE, 2 * newton.MOST_STEPS
    release = problem.release(
        "risk sets", summary, sums, size=size, parameters=3 * count, clip=count, share=share, calls=calls
    )
    return replace(release, by_site=design.by_centre)


def _fit_noisily(
    design: Design,
    learner: Learner,
    problem: Problem[Any],
    federation: Federation,
    scale: scaling.Scale,
    findings: bool,
) -> tuple[FloatArray, Findings | None]:
    """The Kaplan-Meier curve gives the baseline's shape. Its height and its tilt are fitted with the coefficients."""
    curve = federation.sum(_curve_release(design, problem))
    shape = _rough_baseline(design, curve)
    dying = 1 - np.exp(-(shape.cumsum() - shape / 2))
    tilt = np.clip(2 * dying / min(max(1.2 * scale.label_mean, 0.05), 0.65) - 1, -1, 1)
    public = np.concatenate([scale.centre, scale.spread, shape, tilt])
    release = _gradient_release(design, learner, problem)
    penalty = learner.penalty * (np.arange(problem.inputs + 2) >= 2)
    descent = bounded.descend_noisily(
        lambda coefficients: federation.sum(release, np.concatenate([public, coefficients])),
        0 * penalty,
        information=scale.patients * float(np.clip(scale.label_mean, 0.08, 0.6)),
        ridge=penalty * (1 - learner.l1_ratio),
        lasso=penalty * learner.l1_ratio,
        steps=learner.steps,
    )
    baseline = shape * np.exp(np.clip(descent.weights[0] + descent.weights[1] * tilt, -_STEEPEST, _STEEPEST))
    weights = np.concatenate([scale.centre, scale.spread, descent.weights[2:], baseline])
    if not findings:
        return weights, None
    information = federation.sum(_information_release(design, problem), np.concatenate([public, descent.point]))
    coefficients, errors = bounded.corrected(descent, information)
    return weights, Findings(linear.per_unit(coefficients[2:], errors[2:], scale.spread), curve)


def _rough_baseline(design: Design, curve: Total) -> FloatArray:
    """Where the counts are lost in the noise, it is the mean hazard."""
    counts = curve.value.reshape(2, -1)
    events = np.maximum(counts[1, 1:], 0)
    days = np.maximum(kaplan_meier.at_risk(counts)[1:] - events / 2, 0) * np.diff(design.curve_days)
    doubt = 2 * curve.noise_sd + 1
    mean = max(counts[1, 1:].sum(), doubt) / max(days.sum(), doubt * design.curve_days[1])
    per_day = (events + doubt) / (days + doubt / mean)
    cumulative = np.append(0, np.cumsum(per_day * np.diff(design.curve_days)))
    return np.asarray(np.diff(np.interp(design.edges_days, design.curve_days, cumulative)))


def _followed(
    design: Design, x: FloatArray, y: float, parameters: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray, float]:
    """The standardised inputs, the tilt, the events expected in each interval, and the weight.

    Follow-up stops once one event is expected, which bounds the residual by 1. That time depends on the predictors
    alone, so it is one more independent censoring, and biases nothing.
    """
    count, intervals = len(x), design.intervals
    standard = (x - parameters[:count]) / parameters[count : 2 * count]
    shape, tilt = parameters[2 * count : 2 * (count + intervals)].reshape(2, -1)
    coefficients = parameters[2 * (count + intervals) :]
    rates = shape * np.exp(coefficients[0] + standard @ coefficients[2:] + coefficients[1] * tilt)
    expected = np.minimum((rates * design.exposure(abs(y))).cumsum(), 1)
    expected[1:] -= expected[:-1].copy()
    return standard, tilt, expected, min(1, bounded.radius(count + 1) / math.sqrt(1.5 + standard @ standard))


def _gradient_release(design: Design, learner: Learner, problem: Problem[Any]) -> Release[Any]:
    def gradient(x: FloatArray, y: float, parameters: FloatArray) -> FloatArray:
        standard, tilt, residuals, weight = _followed(design, x, y, parameters)
        residual = residuals.sum()
        if y > 0 and residual < 1 - 1e-9:
            residuals[design.interval(y)] -= 1
            residual -= 1
        return np.asarray(weight * np.concatenate(((residual, residuals @ tilt), residual * standard)))

    return problem.release(
        "gradient",
        "The direction in which the model's coefficients should move to fit the times better.",
        gradient,
        size=problem.inputs + 2,
        parameters=3 * problem.inputs + 2 * design.intervals + 2,
        clip=bounded.radius(problem.inputs + 1),
        share=1 - scaling.NOISY_SHARE - _CURVE_SHARE,
        calls=learner.steps,
    )


def _information_release(design: Design, problem: Problem[Any]) -> Release[Any]:
    def information(x: FloatArray, y: float, parameters: FloatArray) -> FloatArray:
        standard, tilt, expected, weight = _followed(design, x, y, parameters)
        terms = np.column_stack([np.ones(len(tilt)), tilt, np.tile(standard, (len(tilt), 1))])
        return bounded.triangle(terms.T * (weight * expected) @ terms)

    return problem.release(
        "information",
        "Products of the predictors, from which the intervals of the hazard ratios come.",
        information,
        size=bounded.triangle_size(problem.inputs + 2),
        parameters=3 * problem.inputs + 2 * design.intervals + 2,
        clip=0.9 * bounded.radius(problem.inputs + 1) * math.sqrt(1.5 + problem.inputs),
        share=bounded.INFORMATION_SHARE,
    )


def _curve_release(design: Design, problem: Problem[Any]) -> Release[Any]:
    def counts(x: FloatArray, y: float, _: FloatArray) -> FloatArray:
        numbers = np.zeros((2, len(design.curve_days)))
        numbers[kaplan_meier.place(abs(y), y > 0, design.curve_days)] = 1
        return numbers

    summary = "The number of events, and of patients whose follow-up ends, in each interval of time."
    return problem.release("curve", summary, counts, size=2 * len(design.curve_days), clip=1, share=_CURVE_SHARE)


def _events(problem: Problem[Any]) -> Problem[Any]:
    def example(features: Any) -> Example | None:
        timed = problem.example(features)
        return timed and (timed[0], float(timed[1] > 0))

    return replace(problem, example=example)


def _linear(weights: FloatArray, inputs: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    return weights[:inputs], weights[inputs : 2 * inputs], weights[2 * inputs : 3 * inputs]
