"""Proportional hazards, with a baseline that is constant over intervals which grow longer with time."""

import math
from collections.abc import Callable

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites, Total
from rtfed.learners import hazard, hazard_noisy, newton, priors, scaling
from rtfed.learners.leaving_out import LeavingOut, Pull
from rtfed.learners.problem import Footing, Problem
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout, Parts
from rtfed.scores.kaplan_meier import YEAR_DAYS, grid_days, place
from rtfed.tabular.models import Fit
from rtfed.tabular.rows import Row
from rtfed.tasks.survival.settings import Settings, SurvivalAnalysis

_CURVE_SHARE = 0.04
_FIT_SHARE = 1 - scaling.NOISY_SHARE - _CURVE_SHARE
_PRIOR_EVENTS = 3.0
"""Of the gamma prior that holds a site's baseline to the shared one."""


class Hazard:
    def __init__(self, settings: Settings, analysis: SurvivalAnalysis, inputs: int) -> None:
        edges_days = settings.horizon_years * YEAR_DAYS * np.linspace(0, 1, settings.intervals + 1) ** 2
        self.intervals = hazard.Intervals(edges_days)
        self.by_centre = analysis.baseline == "centre"
        """Each site has its own baseline. With noise there is one for all."""
        self.layout = self.intervals.layout(inputs)
        self._curve_days = grid_days(settings.years, settings.horizon_years, noisy=settings.noisy)
        self._learner, self._last_days = analysis.learner, settings.years[-1] * YEAR_DAYS

    def releases(self, problem: Problem[Row], findings: bool) -> list[Release[Row]]:
        fitting = self._gradients(problem, findings) if problem.noisy else [self._risk_sets(problem)]
        return [*scaling.releases(_events(problem)), self._curve(problem), *fitting]

    def fit(self, problem: Problem[Row], federation: Sites, findings: bool) -> Fit:
        """The weights, with the learner's penalty; and with `findings`, what a report shows besides."""
        scale = scaling.measure(_events(problem), federation)
        if problem.noisy:
            return self._fit_noisily(problem, federation, scale, findings)
        zeros, penalty = np.zeros(problem.inputs), self._learner.penalty_on(np.ones(problem.inputs))
        return self._fit_exactly(
            problem, federation, scale, findings, lambda loss: newton.minimise(loss, zeros, penalty)[0]
        )

    def alone(self, problem: Problem[Row], local: Sites, findings: bool) -> Fit:
        """With the penalty that the site's patients bear out best."""
        scale, usual = scaling.measure(_events(problem), local), priors.usual_precision(problem.inputs)
        return self._fit_exactly(problem, local, scale, findings, lambda loss: priors.fit(loss, problem.inputs, usual))

    def adapted(
        self, shared: FloatArray, footing: Footing, alone: FloatArray, problem: Problem[Row], local: Sites, /
    ) -> FloatArray:
        """As `alone`, with the shared model in the prior of the ratios and of the baseline."""
        theirs, scale = self.layout.unpack(shared), scaling.measure(_events(problem), local)
        spread, known = priors.restated(theirs, theirs.coefficients, footing, scale)
        profile = hazard.ProfileLikelihood(self.intervals, self._risk_sets(problem), local, scale.centre, spread)
        adapted = self.layout.pack(
            centre=scale.centre,
            spread=spread,
            coefficients=priors.fit(profile, problem.inputs, priors.usual_precision(problem.inputs), known),
            baseline=theirs.baseline * math.exp(min(float(_log_ratio(theirs, scale.centre)), hazard.LARGEST_LOG_RATIO)),
        )
        model, events, exposure = self.layout.unpack(adapted), profile.events.sum(axis=0), profile.exposure.sum(axis=0)
        # Observed over expected events, shrunk towards 1: first of all intervals together, and then of each.
        model.baseline[:] *= (events.sum() + _PRIOR_EVENTS) / (exposure @ model.baseline + _PRIOR_EVENTS)
        model.baseline[:] *= (events + _PRIOR_EVENTS) / (exposure * model.baseline + _PRIOR_EVENTS)
        return adapted

    def leaving_out(self, problem: Problem[Row]) -> LeavingOut[Row]:
        """As for a Poisson regression whose baseline is known."""

        def pull(model: Parts, x: FloatArray, y: float) -> Pull:
            z = scaling.standardised(x, model)
            margin = float(z @ model.coefficients)
            cumulative = float(self.intervals.exposure(abs(y)) @ model.baseline)
            expected, weight = cumulative * math.exp(min(margin, hazard.LARGEST_LOG_RATIO)), 1.0
            event = y > 0
            if problem.noisy:
                expected, event, weight = min(expected, 1), event and expected < 1, hazard_noisy.weight(z)
            return Pull(z, margin, weight * (expected - event), weight * expected)

        return LeavingOut(problem, self._learner, self.layout, problem.inputs, pull)

    def survival(self, weights: FloatArray, x: FloatArray, days: FloatArray) -> FloatArray:
        model = self.layout.unpack(weights)
        return self.intervals.survival(model.baseline, _log_ratio(model, x), days)

    def days(self, weights: FloatArray, x: FloatArray) -> FloatArray:
        """The restricted mean survival time: the area under the curve, up to the last of the stated years."""
        times = self._last_days * np.linspace(0, 1, 101) ** 2
        return np.asarray(np.trapezoid(self.survival(weights, x, times), times))

    def risk(self, weights: FloatArray, x: FloatArray) -> float:
        """In about its own standard deviations from the average patient's."""
        model = self.layout.unpack(weights)
        return relative_risk(model, float(_log_ratio(model, x)))

    def expected(self, weights: FloatArray, risks: FloatArray, days: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For each of `risks`: survival at each of `days`, and the median days."""
        model = self.layout.unpack(weights)
        log_ratios, cumulative = risks * _log_ratio_sd(model), np.append(0, model.baseline.cumsum())
        medians = np.interp(math.log(2) * np.exp(-log_ratios), cumulative, self.intervals.edges_days)
        return self.intervals.survival(model.baseline, log_ratios, days), medians

    def _fit_exactly(
        self,
        problem: Problem[Row],
        federation: Sites,
        scale: scaling.Scale,
        findings: bool,
        minimise: Callable[[newton.Loss], FloatArray],
    ) -> Fit:
        intervals = self.intervals
        profile = hazard.ProfileLikelihood(intervals, self._risk_sets(problem), federation, scale.centre, scale.spread)
        shrunk = minimise(profile)
        baseline = intervals.baseline(profile.events.sum(axis=0), profile.exposure.sum(axis=0))
        weights = self.layout.pack(centre=scale.centre, spread=scale.spread, coefficients=shrunk, baseline=baseline)
        footing = np.array(Footing(worth=float(profile.events.sum())))
        if not findings:
            return Fit(weights=weights, footing=footing)
        baselines = list(map(intervals.baseline, profile.events, profile.exposure)) if self.by_centre else []
        estimates = newton.maximum_likelihood(profile, shrunk)
        return Fit(
            weights=weights,
            footing=footing,
            ratios=scaling.per_unit(estimates, scale.spread),
            curve=self._stored(federation.sum(self._curve(problem))),
            proportional_p=profile.proportional_hazards_p(np.isfinite(estimates.errors)),
            baselines=np.reshape(baselines, (-1, len(intervals))),
        )

    def _fit_noisily(self, problem: Problem[Row], federation: Sites, scale: scaling.Scale, findings: bool) -> Fit:
        curve, sums = federation.sum(self._curve(problem)), self._gradients(problem, findings)
        shape = hazard_noisy.baseline_shape(self.intervals, self._curve_days, curve)
        fitted = hazard_noisy.fit(self.intervals, self._learner, sums, federation, scale, shape)
        weights, footing, ratios = fitted.weights, fitted.footing, fitted.ratios
        if not findings:
            return Fit(weights=weights, footing=np.array(footing))
        return Fit(weights=weights, footing=np.array(footing), ratios=ratios, curve=self._stored(curve))

    def _gradients(self, problem: Problem[Row], findings: bool) -> list[Release[Row]]:
        return hazard_noisy.releases(self.intervals, self._learner, problem, share=_FIT_SHARE, ratios=findings)

    def _risk_sets(self, problem: Problem[Row]) -> Release[Row]:
        return hazard.release(self.intervals, problem, share=_FIT_SHARE, by_site=self.by_centre)

    def _curve(self, problem: Problem[Row]) -> Release[Row]:
        def counts(x: FloatArray, y: float, _: Parts) -> FloatArray:
            numbers = np.zeros((2, len(self._curve_days)))
            numbers[place(abs(y), y > 0, self._curve_days)] = 1
            return numbers

        summary = "The number of events, and of patients whose follow-up ends, in each interval of time."
        return problem.release("curve", summary, counts, size=2 * len(self._curve_days), clip=1, share=_CURVE_SHARE)

    def _stored(self, curve: Total) -> FloatArray:
        return _curve_layout(self._curve_days).pack(noise_sd=curve.noise_sd, counts=curve.value)


def curve_counts(stored: FloatArray, curve_days: FloatArray) -> Total | None:
    """From a `Fit.curve`, as `kaplan_meier` takes them. None if the fit had no findings."""
    if not np.isfinite(stored).any():
        return None
    curve = _curve_layout(curve_days).unpack(stored)
    return Total(curve.counts.reshape(2, -1), float(curve.noise_sd))


def relative_risk(model: Parts, log_ratio: float) -> float:
    """In about its own standard deviations from the average patient's. `model` is the unpacked weights."""
    return log_ratio / _log_ratio_sd(model)


def _curve_layout(curve_days: FloatArray) -> Layout:
    return Layout(noise_sd=(), counts=2 * len(curve_days))


def _events(problem: Problem[Row]) -> Problem[Row]:
    return problem.changed(lambda x, days: (x, float(days > 0)))


def _log_ratio(model: Parts, x: FloatArray) -> FloatArray:
    """z.b: the log of the hazard against the average patient's. `model` is the unpacked weights."""
    return np.asarray(scaling.standardised(x, model) @ model.coefficients)


def _log_ratio_sd(model: Parts) -> float:
    """As it would be if the inputs were uncorrelated."""
    return max(math.sqrt(model.coefficients @ model.coefficients), 1e-9)
