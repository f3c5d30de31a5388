"""Proportional hazards, with a baseline that is constant over intervals which grow longer with time.

With a competing event there are two cause-specific hazards, each fitted with the other event as a censoring.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.first_release import replays_first_release
from rtfed.federation.protocol import Sites, Total
from rtfed.learners import hazard, hazard_noisy, newton, priors, scaling
from rtfed.learners.hazard import LARGEST_LOG_RATIO
from rtfed.learners.leaving_out import LeavingOut, Pull
from rtfed.learners.problem import Example, Fitted, Footing, Problem
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout, Parts
from rtfed.scores import kaplan_meier
from rtfed.scores.kaplan_meier import COMPETING, EVENT, YEAR_DAYS
from rtfed.tabular.models import Fit
from rtfed.tabular.rows import Row
from rtfed.tabular.times import Counting, Ending
from rtfed.tasks.survival.methods import follow_up
from rtfed.tasks.survival.settings import Settings, SurvivalAnalysis

_CURVE_SHARE = 0.04
_FIT_SHARE = 1 - scaling.NOISY_SHARE - _CURVE_SHARE - follow_up.SHARE
_COMPETING_SHARE = 0.35
"""Of the fit's budget."""
_PRIOR_EVENTS = 3.0
"""Of the gamma prior that holds a site's baseline to the shared one."""
_ROUNDING_DAYS = 1e-6


class _Cause(NamedTuple):
    """One cause's fit."""

    fitted: Fitted
    log_ratio_sd: float = 0.0
    proportional_p: FloatArray = np.zeros(0)
    baselines: FloatArray = np.zeros((0, 0))


class Hazard:
    def __init__(self, settings: Settings, analysis: SurvivalAnalysis, ending: Ending, inputs: int) -> None:
        edges_days = settings.horizon_years * YEAR_DAYS * np.linspace(0, 1, settings.intervals + 1) ** 2
        self.is_published = bool(analysis.equation) and not analysis.recalibrate
        """Then its intervals end at the published times, and nothing is fitted."""
        if analysis.equation and self.is_published:
            edges_days = YEAR_DAYS * np.array([0, *(years for years, _ in analysis.equation.baseline_survival)])
        self.intervals = hazard.Intervals(edges_days)
        self.by_centre = analysis.baseline == "centre"
        """Each site has its own baseline. With noise there is one for all."""
        self.ending, self.competes = ending, ending.kinds > COMPETING
        self.counts = Counting(settings, ending, noisy=settings.noisy)
        self._of_cause = self.intervals.layout(inputs)
        self.layout = Layout(
            centre=inputs,
            spread=inputs,
            coefficients=inputs,
            baseline=len(self.intervals),
            competing=self._of_cause if self.competes else 0,
            followed_days=(),
            risk_sd=(),
        )
        """The event's hazard, and the competing one's. `risk_sd` is that of the first's log ratio among the patients.
        It and `followed_days` are 0 if they are not known."""
        self._learner, self._years, self._at_years = analysis.learner, settings.years, settings.at_years

    def releases(self, problem: Problem[Row], findings: bool) -> list[Release[Row]]:
        releases = [*self.observed_releases(problem), *follow_up.releases(problem, self._years)]
        for cause in self._problems(problem):
            releases += self._gradients(cause, findings) if problem.noisy else [self._risk_sets(cause)]
        return releases

    def observed_releases(self, problem: Problem[Row]) -> list[Release[Row]]:
        """Those of `observed`."""
        return [*scaling.releases(_events(problem)), self._curve(problem)]

    def observed(self, problem: Problem[Row], federation: Sites) -> tuple[scaling.Scale, Total]:
        """What needs no fit: the means and spreads, and the counts of the curves."""
        return scaling.measure(_events(problem), federation), self.counts.found(federation.sum(self._curve(problem)))

    def fit(self, problem: Problem[Row], federation: Sites, findings: bool) -> Fit:
        """The weights, with the learner's penalty; and with `findings`, what a report shows besides."""
        if problem.noisy:
            return self._fit(problem, federation, findings, None)
        zeros, penalty = np.zeros(problem.inputs), self._learner.penalty_on(np.ones(problem.inputs))
        return self._fit(problem, federation, findings, lambda loss: newton.minimise(loss, zeros, penalty)[0])

    def alone(self, problem: Problem[Row], local: Sites, findings: bool) -> Fit:
        """With the penalty that the site's patients bear out best."""
        usual = priors.usual_precision(problem.inputs)
        return self._fit(problem, local, findings, lambda loss: priors.fit(loss, problem.inputs, usual))

    def adapted(
        self, shared: FloatArray, footing: Footing, alone: FloatArray, problem: Problem[Row], local: Sites, /
    ) -> FloatArray:
        """As `alone`, with the shared model in the prior of the ratios and of the baseline."""
        scale = scaling.measure(_events(problem), local)
        # Only the event's footing is kept, so the competing hazard is taken as little known.
        each = zip(self.causes(shared), (footing, Footing()), self._problems(problem), strict=False)
        causes = [self._adapted(theirs, known, scale, cause, local) for theirs, known, cause in each]
        followed_days = max(self.followed_days(shared), self.followed_days(alone))
        return self.packed([cause.fitted.weights for cause in causes], followed_days, causes[0].log_ratio_sd)

    def leaving_out(self, problem: Problem[Row]) -> LeavingOut[Row]:
        """Of the event's hazard, as for a Poisson regression whose baseline is known."""

        def pull(model: Parts, x: FloatArray, y: float, radius: float) -> Pull:
            z = scaling.standardised(x, model)
            margin = float(z @ model.coefficients)
            expected, event, weight = self.expected_events(model, margin, abs(y)), y > 0, 1.0
            if problem.noisy:
                expected, event, weight = hazard_noisy.counted(z, expected, event, radius)
            return Pull(z, margin, weight * (expected - event), weight * expected)

        return LeavingOut(problem, self._learner, self.layout, problem.inputs, pull)

    def packed(self, causes: Sequence[FloatArray], followed_days: float, risk_sd: float = 0.0) -> FloatArray:
        """The weights, from each cause's as `Intervals.layout` has them."""
        main, *competing = causes
        return self.layout.pack(
            **vars(self._of_cause.unpack(main)),
            competing=np.ravel(competing),
            followed_days=followed_days if math.isfinite(followed_days) else 0,
            risk_sd=risk_sd,
        )

    def causes(self, weights: FloatArray) -> list[Parts]:
        """Each has a `centre`, `spread`, `coefficients` and `baseline`. The first has the rest of `layout` too."""
        model = self.layout.unpack(weights)
        return [model, self._of_cause.unpack(model.competing)] if self.competes else [model]

    def followed_days(self, weights: FloatArray) -> float:
        """Nothing is predicted past it. A model of the first release has no such limit."""
        return float(self.layout.unpack(weights).followed_days) or math.inf

    def is_followed(self, weights: FloatArray, days: FloatArray | float) -> BoolArray:
        return np.asarray(days <= self.followed_days(weights) + _ROUNDING_DAYS)

    def years_seen(self, weights: FloatArray) -> list[float]:
        return [stated for stated in self._years if self.is_followed(weights, stated * YEAR_DAYS)]

    def mean_until_days(self, weights: FloatArray) -> float:
        """The last of the stated years that follow-up has reached, or else its end."""
        return max(self.years_seen(weights), default=0) * YEAR_DAYS or self.followed_days(weights)

    def at_days(self, weights: FloatArray) -> float:
        """The time of the setting `at_years`, but no later than `mean_until_days`."""
        return min(self.mean_until_days(weights), (self._at_years or math.inf) * YEAR_DAYS)

    def survival(self, weights: FloatArray, x: FloatArray, days: FloatArray) -> FloatArray:
        """(..., time): the chance of being free of every cause. NaN past the follow-up."""
        of_each = [self.intervals.survival(cause.baseline, log_ratio(cause, x), days) for cause in self.causes(weights)]
        return np.where(self.is_followed(weights, days), np.prod(of_each, axis=0), np.nan)

    def incidence(self, weights: FloatArray, x: FloatArray, days: FloatArray) -> FloatArray:
        """(cause, ..., time): the absolute risks. NaN past the follow-up."""
        causes = self.causes(weights)
        risks = self.incidence_of(causes, [log_ratio(cause, x) for cause in causes], days)
        return np.where(self.is_followed(weights, days), risks, np.nan)

    def incidence_of(
        self, causes: Sequence[Parts], log_ratios: Sequence[FloatArray | float], days: FloatArray
    ) -> FloatArray:
        ratios = np.exp(np.minimum(np.array(log_ratios), LARGEST_LOG_RATIO))
        hazards = [ratio[..., None] * cause.baseline for cause, ratio in zip(causes, ratios, strict=True)]
        return self.intervals.incidence(np.array(hazards), days)

    def days(self, weights: FloatArray, x: FloatArray) -> FloatArray:
        """The restricted mean survival time: the area under the curve, up to `mean_until_days`."""
        times = self.mean_until_days(weights) * np.linspace(0, 1, 101) ** 2
        return np.asarray(np.trapezoid(self.survival(weights, x, times), times))

    def expected_events(self, model: Parts, log_ratio: float, days: float) -> float:
        """The cumulative hazard. `model` is one of `causes`."""
        return float(self.intervals.exposure(days) @ model.baseline) * math.exp(min(log_ratio, LARGEST_LOG_RATIO))

    def _problems(self, problem: Problem[Row]) -> list[Problem[Row]]:
        """Each cause's, with its part of the budget."""
        if not self.competes:
            return [problem]

        def example(row: Row) -> Example | None:
            given = problem.example(row)
            return given and (given[0], abs(given[1]) * (1 if self.ending.kind(row) == COMPETING else -1))

        share = _COMPETING_SHARE * problem.share
        competing = replace(problem, name=f"{problem.name}, competing event", example=example, share=share)
        return [replace(problem, share=problem.share - share), competing]

    def _fit(
        self,
        problem: Problem[Row],
        federation: Sites,
        findings: bool,
        minimise: Callable[[newton.Loss], FloatArray] | None,
    ) -> Fit:
        """Without `minimise`, by descent under noise."""
        (scale, curve), causes = self.observed(problem, federation), []
        followed_days = follow_up.followed_days(problem, federation, self._years, self.counts.grid, curve)
        for kind, cause in enumerate(self._problems(problem), EVENT):
            if minimise:
                causes.append(self._fit_exactly(cause, federation, scale, findings, minimise))
            else:
                causes.append(self._fit_noisily(cause, federation, scale, findings, curve, kind))
        main, *competing = causes
        weights = self.packed([cause.fitted.weights for cause in causes], followed_days, main.log_ratio_sd)
        fit = Fit(weights=weights, footing=np.array(main.fitted.footing))
        if not findings:
            return fit
        return replace(
            fit,
            ratios=main.fitted.ratios,
            covariance=main.fitted.covariance,
            competing_ratios=competing[0].fitted.ratios if competing else fit.competing_ratios,
            competing_covariance=competing[0].fitted.covariance if competing else fit.competing_covariance,
            curve=self.counts.packed(curve),
            proportional_p=main.proportional_p,
            baselines=main.baselines,
        )

    def _fit_exactly(
        self,
        problem: Problem[Row],
        federation: Sites,
        scale: scaling.Scale,
        findings: bool,
        minimise: Callable[[newton.Loss], FloatArray],
    ) -> _Cause:
        intervals = self.intervals
        profile = hazard.ProfileLikelihood(intervals, self._risk_sets(problem), federation, scale.centre, scale.spread)
        shrunk = minimise(profile)
        baseline = intervals.baseline(profile.events.sum(axis=0), profile.exposure.sum(axis=0))
        weights = self._of_cause.pack(centre=scale.centre, spread=scale.spread, coefficients=shrunk, baseline=baseline)
        fitted, log_ratio_sd = Fitted(weights, Footing(worth=float(profile.events.sum()))), profile.log_ratio_sd(shrunk)
        if not findings:
            return _Cause(fitted, log_ratio_sd)
        baselines = list(map(intervals.baseline, profile.events, profile.exposure)) if self.by_centre else []
        estimates = newton.maximum_likelihood(profile, shrunk)
        return _Cause(
            fitted._replace(estimates=scaling.for_inputs(estimates, scale, intercept=False)),
            log_ratio_sd,
            profile.proportional_hazards_p(np.isfinite(estimates.errors)),
            np.reshape(baselines, (-1, len(intervals))),
        )

    def _fit_noisily(
        self, problem: Problem[Row], federation: Sites, scale: scaling.Scale, findings: bool, curve: Total, kind: int
    ) -> _Cause:
        counts = kaplan_meier.undoubled(curve.value, self.counts.grid)
        own = Total(np.ravel([counts.sum(axis=0) - counts[kind], counts[kind]]), curve.noise_sd)
        shape = hazard_noisy.baseline_shape(self.intervals, np.unique(self.counts.grid), own)
        if kind == COMPETING:
            scale = replace(scale, label_mean=float(np.clip(counts[kind].sum() / scale.patients, 0, 1)))
        sums = self._gradients(problem, findings)
        return _Cause(hazard_noisy.fit(self.intervals, self._learner, sums, federation, scale, shape))

    def _adapted(
        self, theirs: Parts, footing: Footing, scale: scaling.Scale, problem: Problem[Row], local: Sites
    ) -> _Cause:
        spread, known = priors.restated(theirs, theirs.coefficients, footing, scale)
        profile = hazard.ProfileLikelihood(self.intervals, self._risk_sets(problem), local, scale.centre, spread)
        coefficients = priors.fit(profile, problem.inputs, priors.usual_precision(problem.inputs), known)
        baseline = theirs.baseline * math.exp(min(float(log_ratio(theirs, scale.centre)), LARGEST_LOG_RATIO))
        events, exposure = profile.events.sum(axis=0), profile.exposure.sum(axis=0)
        # Observed over expected events, shrunk towards 1: first of all intervals together, and then of each.
        baseline *= (events.sum() + _PRIOR_EVENTS) / (exposure @ baseline + _PRIOR_EVENTS)
        baseline *= (events + _PRIOR_EVENTS) / (exposure * baseline + _PRIOR_EVENTS)
        weights = self._of_cause.pack(centre=scale.centre, spread=spread, coefficients=coefficients, baseline=baseline)
        return _Cause(Fitted(weights), profile.log_ratio_sd(coefficients))

    def _curve(self, problem: Problem[Row]) -> Release[Row]:
        curve = self.counts.release(f"{problem.name}: curve", share=_CURVE_SHARE * problem.share)
        if replays_first_release():  # It sets the unit of an exact total.
            curve = replace(curve, exact_bound=2.0**18)
        return replace(curve, parts=problem.parts)

    def _gradients(self, problem: Problem[Row], findings: bool) -> list[Release[Row]]:
        return hazard_noisy.releases(self.intervals, self._learner, problem, share=_FIT_SHARE, ratios=findings)

    def _risk_sets(self, problem: Problem[Row]) -> Release[Row]:
        return hazard.release(self.intervals, problem, share=_FIT_SHARE, by_site=self.by_centre)


def log_ratio(model: Parts, x: FloatArray) -> FloatArray:
    """z.b: the log of the hazard against the average patient's. `model` is one of `Hazard.causes`."""
    return np.asarray(scaling.standardised(x, model) @ model.coefficients)


def _events(problem: Problem[Row]) -> Problem[Row]:
    return problem.changed(lambda x, days: (x, float(days > 0)))
