"""Proportional hazards with a piecewise-constant baseline. Unlike Cox's, its likelihood is a sum over patients.

A problem's label is the days to the event or, negated, to the end of follow-up. docs/learners.md has the formulas.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation, Total
from rtfed.learners import bounded, hazard_exact, hazard_noisy, newton, scaling
from rtfed.learners.intervals import Intervals
from rtfed.learners.problem import F, Learner, Problem
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout, Parts
from rtfed.scores import kaplan_meier

_CURVE_SHARE = 0.04
_FIT_SHARE = 1 - scaling.NOISY_SHARE - _CURVE_SHARE
_PRIOR_EVENTS = 3.0
"""Of the gamma prior that holds a site's baseline to the shared one."""


@dataclass(frozen=True, eq=False)
class Design:
    inputs: int
    intervals: Intervals
    curve_days: FloatArray
    """The grid of the Kaplan-Meier curve."""
    by_centre: bool = False
    """Each site has its own baseline. With noise there is one for all."""

    @cached_property
    def layout(self) -> Layout:
        """Of the weights. The baseline is the average patient's."""
        return Layout(centre=self.inputs, spread=self.inputs, coefficients=self.inputs, baseline=len(self.intervals))


@dataclass(frozen=True, eq=False)
class Findings:
    ratios: FloatArray
    """As `scaling.per_unit`, without the penalty."""
    curve: Total
    """Counts for `kaplan_meier`."""
    proportional_p: FloatArray = field(default_factory=lambda: np.zeros(0))
    """For each input and then for all, against a ratio that drifts with time. Only without noise."""
    baselines: FloatArray = field(default_factory=lambda: np.zeros((0, 0)))
    """(site, interval), if each has its own."""


def log_ratio(model: Parts, x: FloatArray) -> FloatArray:
    """z.b: the log of the hazard against the average patient's. `model` is the unpacked weights."""
    return np.asarray(scaling.standardised(x, model) @ model.coefficients)


def releases(design: Design, learner: Learner, problem: Problem[F], *, findings: bool) -> list[Release[F]]:
    common = [*scaling.releases(_events(problem)), _curve_release(design, problem)]
    if not problem.noisy:
        return [*common, _risk_sets(design, problem)]
    gradient, information = hazard_noisy.releases(design.intervals, learner, problem, _FIT_SHARE)
    return [*common, *bounded.with_information(gradient, information)] if findings else [*common, gradient]


def fit(
    design: Design, learner: Learner, problem: Problem[F], federation: Federation, *, findings: bool
) -> tuple[FloatArray, Findings | None]:
    """The weights, with the `learner`'s penalty; and with `findings`, what a report shows besides."""
    scale, intervals = scaling.measure(_events(problem), federation), design.intervals
    if problem.noisy:
        curve = federation.sum(_curve_release(design, problem))
        shape = hazard_noisy.baseline_shape(intervals, design.curve_days, curve)
        sums = hazard_noisy.releases(intervals, learner, problem, _FIT_SHARE)
        shrunk, baseline, ratios = hazard_noisy.fit(intervals, learner, sums, federation, scale, shape, ratios=findings)
        found = None if ratios is None else Findings(ratios, curve)
    else:
        risk_sets = _risk_sets(design, problem)
        profile = hazard_exact.ProfileLikelihood(intervals, risk_sets, federation, scale.centre, scale.spread)
        shrunk, _ = newton.minimise(profile, np.zeros(design.inputs), learner.penalty_on(np.ones(design.inputs)))
        baseline, found = hazard_exact.baseline(intervals, profile.strata), None
        if findings:
            by_centre = [hazard_exact.baseline(intervals, [site]) for site in profile.strata if design.by_centre]
            estimates, errors = newton.maximum_likelihood(profile, shrunk)
            found = Findings(
                scaling.per_unit(estimates, errors, scale.spread),
                federation.sum(_curve_release(design, problem)),
                hazard_exact.proportional_hazards_p(intervals, profile.strata, np.isfinite(errors)),
                np.reshape(by_centre, (-1, len(intervals))),
            )
    return design.layout.pack(centre=scale.centre, spread=scale.spread, coefficients=shrunk, baseline=baseline), found


def adapt(design: Design, weights: FloatArray, problem: Problem[F], local: Federation) -> FloatArray:
    """Both the ratios and the baseline move from the shared model as far as the site's own events carry them."""
    shared, risk_sets = design.layout.unpack(weights), _risk_sets(design, problem)
    profile = hazard_exact.ProfileLikelihood(design.intervals, risk_sets, local, shared.centre, shared.spread)
    coefficients = newton.minimise_near(profile, shared.coefficients, np.full(design.inputs, newton.ADAPTING_PRECISION))
    events, exposure = hazard_exact.pooled(profile.strata)
    # Observed over expected events, shrunk towards 1: first of all intervals together, and then of each.
    baseline = shared.baseline * (events.sum() + _PRIOR_EVENTS) / (exposure @ shared.baseline + _PRIOR_EVENTS)
    baseline = baseline * (events + _PRIOR_EVENTS) / (exposure * baseline + _PRIOR_EVENTS)
    return design.layout.pack(centre=shared.centre, spread=shared.spread, coefficients=coefficients, baseline=baseline)


def _risk_sets(design: Design, problem: Problem[F]) -> Release[F]:
    return hazard_exact.release(design.intervals, problem, share=_FIT_SHARE, by_site=design.by_centre)


def _curve_release(design: Design, problem: Problem[F]) -> Release[F]:
    def counts(x: FloatArray, y: float, _: Parts) -> FloatArray:
        numbers = np.zeros((2, len(design.curve_days)))
        numbers[kaplan_meier.place(abs(y), y > 0, design.curve_days)] = 1
        return numbers

    summary = "The number of events, and of patients whose follow-up ends, in each interval of time."
    return problem.release("curve", summary, counts, size=2 * len(design.curve_days), clip=1, share=_CURVE_SHARE)


def _events(problem: Problem[F]) -> Problem[F]:
    return problem.changed(lambda x, days: (x, float(days > 0)))
