"""Proportional hazards, with a baseline that is constant over intervals which grow longer with time."""

import math

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation, Total
from rtfed.learners import hazard
from rtfed.learners.intervals import Intervals
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout, Parts
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.tabular.curves import grid_days
from rtfed.tabular.endpoints import Fit
from rtfed.tabular.rows import Row
from rtfed.tasks.survival.settings import Settings, SurvivalAnalysis


class Hazard:
    def __init__(self, settings: Settings, analysis: SurvivalAnalysis, inputs: int) -> None:
        self.intervals = Intervals(settings.horizon_years * YEAR_DAYS * np.linspace(0, 1, settings.intervals + 1) ** 2)
        curve_days = grid_days(settings.years, settings.horizon_years, noisy=settings.noisy)
        self.design = hazard.Design(inputs, self.intervals, curve_days, by_centre=analysis.baseline == "centre")
        self.layout = self.design.layout
        self._learner, self._last_days = analysis.learner, settings.years[-1] * YEAR_DAYS

    def releases(self, problem: Problem[Row], findings: bool) -> list[Release[Row]]:
        return hazard.releases(self.design, self._learner, problem, findings=findings)

    def fit(self, problem: Problem[Row], federation: Federation, findings: bool) -> Fit:
        weights, found = hazard.fit(self.design, self._learner, problem, federation, findings=findings)
        if found is None:
            return Fit(weights=weights)
        return Fit(
            weights=weights,
            ratios=found.ratios,
            curve=_curve_layout(self.design.curve_days).pack(noise_sd=found.curve.noise_sd, counts=found.curve.value),
            proportional_p=found.proportional_p,
            baselines=found.baselines,
        )

    def adapt(self, weights: FloatArray, problem: Problem[Row], local: Federation) -> FloatArray:
        return hazard.adapt(self.design, weights, problem, local)

    def survival(self, weights: FloatArray, x: FloatArray, days: FloatArray) -> FloatArray:
        model = self.layout.unpack(weights)
        return self.intervals.survival(model.baseline, hazard.log_ratio(model, x), days)

    def days(self, weights: FloatArray, x: FloatArray) -> FloatArray:
        """The restricted mean survival time: the area under the curve, up to the last of the stated years."""
        times = self._last_days * np.linspace(0, 1, 101) ** 2
        return np.asarray(np.trapezoid(self.survival(weights, x, times), times))

    def risk(self, weights: FloatArray, x: FloatArray) -> float:
        """In about its own standard deviations from the average patient's."""
        model = self.layout.unpack(weights)
        return float(hazard.log_ratio(model, x)) / _log_ratio_sd(model)

    def expected(self, weights: FloatArray, risks: FloatArray, days: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For each of `risks`: survival at each of `days`, and the median days."""
        model = self.layout.unpack(weights)
        log_ratios, cumulative = risks * _log_ratio_sd(model), np.append(0, model.baseline.cumsum())
        medians = np.interp(math.log(2) * np.exp(-log_ratios), cumulative, self.intervals.edges_days)
        return self.intervals.survival(model.baseline, log_ratios, days), medians


def curve_counts(stored: FloatArray, curve_days: FloatArray) -> Total | None:
    """From a `Fit.curve`, as `kaplan_meier` takes them. None if the fit had no findings."""
    if not np.isfinite(stored).any():
        return None
    curve = _curve_layout(curve_days).unpack(stored)
    return Total(curve.counts.reshape(2, -1), float(curve.noise_sd))


def _curve_layout(curve_days: FloatArray) -> Layout:
    return Layout(noise_sd=(), counts=2 * len(curve_days))


def _log_ratio_sd(model: Parts) -> float:
    """As it would be if the inputs were uncorrelated."""
    return max(math.sqrt(model.coefficients @ model.coefficients), 1e-9)
