"""Scores a model of a time: a hazard model on all patients, and an SVR on the held-out ones."""

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.learners.leaving_out import LeavingOut
from rtfed.learners.problem import Problem
from rtfed.learners.validation import Validator
from rtfed.schema.scores import Score, Scores
from rtfed.scores.groups import Scored, Scoring, Sums
from rtfed.tabular.rows import Row
from rtfed.tasks.survival.methods.hazard import Hazard, relative_risk
from rtfed.tasks.survival.methods.histogram import METRIC, Histogram, histogram_for
from rtfed.tasks.survival.methods.svr import Svr
from rtfed.tasks.survival.settings import Settings


class TimeValidation(Validator[Row]):
    metric = METRIC

    def __init__(self, regression: Hazard | Svr, settings: Settings, problem: Problem[Row]) -> None:
        self._regression, self._settings = regression, settings
        leaving_out = regression.leaving_out(problem) if isinstance(regression, Hazard) else None
        super().__init__(problem, regression.layout.size, leaving_out, by_site=settings.by_centre)

    def _metric(self, histogram: Total) -> Score | None:
        return self._histogram(noisy=False).main_score(histogram, with_error=False)

    def scores(self, sums: Sums, weights: FloatArray, *, reported: bool) -> Scores:
        histogram = self._histogram(noisy=sums.histogram.noise_sd > 0)
        survival, median_days = self._regression.expected(weights, histogram.risks, histogram.grid_days)
        return histogram.scores(sums, self._settings.years, survival, median_days, reported=reported)

    def _scoring(self, name: str, scored: Scored[Row], *, parameters: int, noisy: bool) -> Scoring[Row]:
        histogram = self._histogram(noisy=noisy)
        release = histogram.release(name, scored, parameters)
        return Scoring(release, histogram.ranks_release(release, scored) if noisy else None)

    def _guide(self, histogram: Total) -> FloatArray:
        return self._histogram(noisy=True).guide(histogram)

    def _risk(self, weights: FloatArray, x: FloatArray) -> float:
        return self._regression.risk(weights, x)

    def _risk_left_out(self, leaving_out: LeavingOut[Row], parameters: FloatArray, x: FloatArray, y: float) -> float:
        return relative_risk(leaving_out.model(parameters), leaving_out.margin(parameters, x, y))

    def _histogram(self, *, noisy: bool) -> Histogram:
        return histogram_for(self._settings.years, self._settings.horizon_years, noisy=noisy)
