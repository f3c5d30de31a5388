"""Support-vector regression of the time, as a fraction of the horizon, on the patients who had the event."""

from functools import partial

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.learners import genetic, linear, own
from rtfed.learners.problem import Footing, Problem
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.tabular.models import Fit
from rtfed.tabular.rows import Row
from rtfed.tasks.survival.settings import Settings, SurvivalAnalysis

_FOLDS = 3
_SD_RATIO = 2.5
"""The times vary about this many times more than an SVR's predictions of them."""


class Svr:
    def __init__(self, settings: Settings, analysis: SurvivalAnalysis, inputs: int) -> None:
        self._learner, self._search = analysis.learner, analysis.search
        self._horizon_days = settings.horizon_years * YEAR_DAYS
        self.layout = linear.layout(self._learner, inputs)
        self.choice_layout = Layout(error_days=(), c=(), epsilon=(), gamma=(), kept=inputs)

    def releases(self, problem: Problem[Row], findings: bool) -> list[Release[Row]]:
        problem = self._uncensored(problem)
        search = genetic.releases(self._search, problem) if self._searches(problem) else []
        return [*search, *linear.releases(self._learner, problem)]

    def fit(self, problem: Problem[Row], federation: Sites, findings: bool) -> Fit:
        problem = self._uncensored(problem)
        if not self._searches(problem):
            return Fit(weights=linear.fit(self._learner, problem, federation))
        tuned, kept, error = genetic.find(self._search, self._learner, problem, federation)
        error_days = error * self._horizon_days
        choice = self.choice_layout.pack(
            error_days=error_days, c=1 / tuned.penalty, epsilon=tuned.tube, gamma=tuned.gamma or 0, kept=kept
        )
        return Fit(weights=linear.fit(tuned, problem, federation, kept), choice=choice)

    def alone(self, problem: Problem[Row], local: Sites, findings: bool) -> Fit:
        """The search is its tuning."""
        return self.fit(problem, local, findings)

    def adapted(
        self,
        shared: FloatArray,
        footing: Footing,
        alone: FloatArray,
        problem: Problem[Row],
        local: LocalFederation[Row],
        /,
    ) -> FloatArray:
        """The shared model moved towards the site's patients, if in cross-validation that beats a fit afresh."""
        problem, moved = self._uncensored(problem), partial(linear.adapt, self._learner, shared)
        folds, afresh = own.Folds(problem, local, _FOLDS), partial(linear.fit, self._learner)
        if folds.absolute_error(self._learner, moved) > folds.absolute_error(self._learner, afresh):
            return alone
        return moved(problem, local)

    def days(self, weights: FloatArray, x: FloatArray) -> FloatArray:
        return np.clip(linear.predict(self._learner, weights, x), 0, 1) * self._horizon_days

    def risk(self, weights: FloatArray, x: FloatArray) -> float:
        """In about its own standard deviations from the average patient's."""
        model = self.layout.unpack(weights)
        shortfall = float(model.label_mean) - float(linear.predict(self._learner, weights, x))
        return float(_SD_RATIO * shortfall / model.label_spread)

    def expected(self, weights: FloatArray, risks: FloatArray, days: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For each of `risks`: 1 at those of `days` before its predicted time and 0 after, and that time."""
        model = self.layout.unpack(weights)
        times = np.clip(model.label_mean - model.label_spread * risks / _SD_RATIO, 0, 1) * self._horizon_days
        return (times[:, None] > days).astype(float), times

    def _searches(self, problem: Problem[Row]) -> bool:
        return not problem.noisy and self._search.generations > 0

    def _uncensored(self, problem: Problem[Row]) -> Problem[Row]:
        return problem.changed(lambda x, days: (x, min(days / self._horizon_days, 1)) if days > 0 else None)
