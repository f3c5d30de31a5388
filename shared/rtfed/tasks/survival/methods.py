"""The two models of a time to an event: proportional hazards, and support-vector regression."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation, Total
from rtfed.learners import genetic, hazard, linear
from rtfed.learners.intervals import Intervals
from rtfed.learners.problem import Example, Learner, Problem
from rtfed.privacy.release import Release
from rtfed.schema.scores import Score, Scores
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.tabular.curves import grid_days
from rtfed.tabular.endpoints import Fit
from rtfed.tabular.rows import Row, Timed
from rtfed.tabular.settings import Follow
from rtfed.tasks.survival import spans
from rtfed.tasks.survival.scoring import Histogram
from rtfed.tasks.survival.settings import Settings

_RISKS_IN_A_SPREAD = 2.5
"""An SVR's predictions vary about this many times less than the times themselves."""


class TimeModel(ABC):
    def __init__(self, settings: Settings, index: int) -> None:
        self.settings, self.endpoint, self.analysis = settings, settings.endpoints[index], settings.models[index]
        self.inputs = len(self.endpoint.inputs)
        self._timed = Timed(settings, self.endpoint.time or "", self.endpoint.event)

    @property
    @abstractmethod
    def weight_count(self) -> int: ...

    @abstractmethod
    def days(self, weights: FloatArray, x: FloatArray) -> FloatArray:
        """The expected time without the event, counted up to the last of the stated years."""

    @abstractmethod
    def _risk(self, weights: FloatArray, x: FloatArray) -> float:
        """As a `Histogram` takes it."""

    @abstractmethod
    def _expected(self, weights: FloatArray, histogram: Histogram) -> tuple[FloatArray, FloatArray]:
        """For each bin of risk: survival along the grid, and the median days."""

    @abstractmethod
    def _releases(self, problem: Problem[Row], findings: bool) -> list[Release[Row]]: ...

    @abstractmethod
    def _fit(self, problem: Problem[Row], federation: Federation, findings: bool) -> Fit: ...

    def example(self, row: Row) -> Example | None:
        days = self._timed.signed_days(row)
        return None if math.isnan(days) else (row.x[self.endpoint.places], days)

    def releases(self, problem: Problem[Row], *, findings: bool) -> list[Release[Row]]:
        varied = self.settings.varied(self.endpoint) if findings else ()
        return [
            *self._releases(problem, findings),
            *([spans.release(self.settings, varied, problem)] if varied else []),
        ]

    def fit(self, problem: Problem[Row], federation: Federation, *, findings: bool) -> Fit:
        fit = self._fit(problem, federation, findings)
        varied = self.settings.varied(self.endpoint) if findings else ()
        return replace(fit, spans=spans.measure(self.settings, varied, problem, federation)) if varied else fit

    def scoring(self, *, noisy: bool) -> Release[Row]:
        def scored(row: Row, weights: FloatArray) -> tuple[float, float] | None:
            example = self.example(row)
            return example and (self._risk(weights, example[0]), example[1])

        return self._histograms[noisy].release(f"{self.endpoint.name}: scores", scored, self.weight_count)

    def main_score(self, total: Total, *, with_error: bool = True) -> tuple[Score, float] | None:
        return self._histograms[total.noise_sd > 0].main_score(total, with_error=with_error)

    def scores(self, total: Total, weights: FloatArray) -> Scores:
        histogram = self._histograms[total.noise_sd > 0]
        return histogram.scores(total, self.settings, *self._expected(weights, histogram))

    @property
    def _histograms(self) -> tuple[Histogram, Histogram]:
        return _histograms(self.settings.years, self.settings.horizon_years)


class Hazard(TimeModel):
    @cached_property
    def design(self) -> hazard.Design:
        settings = self.settings
        edges = settings.horizon_years * YEAR_DAYS * np.linspace(0, 1, settings.intervals + 1) ** 2
        curve = grid_days(settings.years, settings.horizon_years, noisy=settings.noisy)
        return hazard.Design(self.inputs, Intervals(edges), curve, by_centre=self.analysis.baseline == "centre")

    @property
    def weight_count(self) -> int:
        return self.design.layout.size

    def survival(self, weights: FloatArray, x: FloatArray, days: FloatArray) -> FloatArray:
        model = self.design.layout.unpack(weights)
        return self.design.intervals.survival(model.baseline, hazard.log_ratio(model, x), days)

    def days(self, weights: FloatArray, x: FloatArray) -> FloatArray:
        times = self.settings.years[-1] * YEAR_DAYS * np.linspace(0, 1, 101) ** 2
        return np.asarray(np.trapezoid(self.survival(weights, x, times), times))

    def adapt(self, weights: FloatArray, problem: Problem[Row], local: Federation) -> FloatArray:
        return hazard.adapt(self.design, weights, problem, local)

    def _risk(self, weights: FloatArray, x: FloatArray) -> float:
        model = self.design.layout.unpack(weights)
        return float(hazard.log_ratio(model, x)) / max(math.sqrt(model.coefficients @ model.coefficients), 1e-9)

    def _expected(self, weights: FloatArray, histogram: Histogram) -> tuple[FloatArray, FloatArray]:
        model, intervals = self.design.layout.unpack(weights), self.design.intervals
        log_ratios = histogram.risks * max(math.sqrt(model.coefficients @ model.coefficients), 1e-9)
        cumulative = np.append(0, model.baseline.cumsum())
        medians = np.interp(math.log(2) * np.exp(-log_ratios), cumulative, intervals.edges_days)
        return intervals.survival(model.baseline, log_ratios, histogram.grid_days), medians

    def _releases(self, problem: Problem[Row], findings: bool) -> list[Release[Row]]:
        return hazard.releases(self.design, self.analysis.learner, problem, findings=findings)

    def _fit(self, problem: Problem[Row], federation: Federation, findings: bool) -> Fit:
        weights, found = hazard.fit(self.design, self.analysis.learner, problem, federation, findings=findings)
        if found is None:
            return Fit(weights=weights)
        curve = np.append(found.curve.noise_sd, found.curve.value)
        return Fit(
            weights=weights,
            ratios=found.ratios,
            curve=curve,
            proportional_p=found.proportional_p,
            baselines=found.baselines,
        )


class Regression(TimeModel):
    """Its label is the time as a fraction of the horizon."""

    @property
    def weight_count(self) -> int:
        return linear.weight_count(self._learner, self.inputs)

    @property
    def horizon_days(self) -> float:
        return self.settings.horizon_years * YEAR_DAYS

    def days(self, weights: FloatArray, x: FloatArray) -> FloatArray:
        return np.clip(linear.predict(self._learner, weights, x), 0, 1) * self.horizon_days

    def adapt(self, weights: FloatArray, problem: Problem[Row], local: Federation) -> FloatArray:
        return linear.adapt(self._learner, weights, self._uncensored(problem), local)

    @cached_property
    def _learner(self) -> Learner:
        return self.analysis.learner

    def _risk(self, weights: FloatArray, x: FloatArray) -> float:
        mean, spread = weights[:2]
        return float(_RISKS_IN_A_SPREAD * (mean - linear.predict(self._learner, weights, x)) / spread)

    def _expected(self, weights: FloatArray, histogram: Histogram) -> tuple[FloatArray, FloatArray]:
        days = np.clip(weights[0] - weights[1] * histogram.risks / _RISKS_IN_A_SPREAD, 0, 1) * self.horizon_days
        return (days[:, None] > histogram.grid_days).astype(float), days

    def _releases(self, problem: Problem[Row], findings: bool) -> list[Release[Row]]:
        own = self._uncensored(problem)
        search = genetic.releases(self.analysis.search, own) if self._searches(problem) else []
        return [*search, *linear.releases(self._learner, own)]

    def _fit(self, problem: Problem[Row], federation: Federation, findings: bool) -> Fit:
        own = self._uncensored(problem)
        if not self._searches(problem):
            return Fit(weights=linear.fit(self._learner, own, federation))
        found = genetic.find(self.analysis.search, self._learner, own, federation)
        tuned = found.learner
        choice = [found.error * self.horizon_days, 1 / tuned.penalty, tuned.tube, tuned.gamma or 0, *found.kept]
        return Fit(weights=linear.fit(tuned, own, federation, found.kept), choice=np.array(choice))

    def _searches(self, problem: Problem[Row]) -> bool:
        return not problem.noisy and self.analysis.search.generations > 0

    def _uncensored(self, problem: Problem[Row]) -> Problem[Row]:
        def example(row: Row) -> Example | None:
            timed = problem.example(row)
            return (timed[0], min(timed[1] / self.horizon_days, 1)) if timed and timed[1] > 0 else None

        return replace(problem, example=example)


def time_models(settings: Settings) -> list[Hazard | Regression]:
    kinds = [Hazard if analysis.method == "hazard" else Regression for analysis in settings.models]
    return [kind(settings, index) for index, kind in enumerate(kinds)]


@cache
def _histograms(years: tuple[float, ...], horizon_years: float) -> tuple[Histogram, Histogram]:
    """Without noise, and with."""
    follow = Follow(years=years, horizon_years=horizon_years)
    return Histogram.of(follow, noisy=False), Histogram.of(follow, noisy=True)
