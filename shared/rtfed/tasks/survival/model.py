"""One model of a time to an event. `tabular.endpoints` takes each of a study's models through its course."""

from dataclasses import replace
from functools import partial

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites, Total
from rtfed.learners.problem import Problem
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.schema.scores import Score, Scores
from rtfed.scores import histograms
from rtfed.tabular.endpoints import Fit
from rtfed.tabular.rows import Row, histogram_release
from rtfed.tasks.survival.features import examples
from rtfed.tasks.survival.methods.hazard import Hazard
from rtfed.tasks.survival.methods.histogram import histogram_for
from rtfed.tasks.survival.methods.svr import Svr
from rtfed.tasks.survival.settings import Settings

_RANGES_SHARE = 0.02
_CLEAR_OF_NOISE = 3.0
_TAIL = 0.01


class TimeModel:
    def __init__(self, settings: Settings, index: int) -> None:
        self.settings, self.endpoint, analysis = settings, settings.endpoints[index], settings.models[index]
        kind = Hazard if analysis.method == "hazard" else Svr
        self.regression: Hazard | Svr = kind(settings, analysis, len(self.endpoint.inputs))
        self.weight_count = self.regression.layout.size
        self.adapt, self.predict = self.regression.adapt, self.regression.days
        self.example = examples(settings, self.endpoint)
        self.varied = settings.varied(self.endpoint) if index == 0 else ()
        """The columns of the what-if curves, which only the first model has."""
        self._histogram = partial(histogram_for, settings.years, settings.horizon_years)

    def releases(self, problem: Problem[Row], *, findings: bool) -> list[Release[Row]]:
        releases = self.regression.releases(problem, findings)
        if findings and self.varied:
            releases.append(self._ranges(problem))
        return releases

    def fit(self, problem: Problem[Row], federation: Sites, *, findings: bool) -> Fit:
        """The regression, and then the range that training saw of each column that the what-if curves vary."""
        fit = self.regression.fit(problem, federation, findings)
        if findings and self.varied:
            return replace(fit, spans=self._spans(problem, federation))
        return fit

    def scoring(self, *, noisy: bool) -> Release[Row]:
        def scored(row: Row, weights: FloatArray) -> tuple[float, float] | None:
            example = self.example(row)
            return example and (self.regression.risk(weights, example[0]), example[1])

        release = self._histogram(noisy=noisy).release(f"{self.endpoint.name}: scores", scored, self.weight_count)
        return replace(release, parts=HELD_OUT)

    def main_score(self, total: Total, *, with_error: bool = True) -> Score | None:
        return self._histogram(noisy=total.noise_sd > 0).main_score(total, with_error=with_error)

    def scores(self, total: Total, weights: FloatArray) -> Scores:
        histogram = self._histogram(noisy=total.noise_sd > 0)
        survival, median_days = self.regression.expected(weights, histogram.risks, histogram.grid_days)
        return histogram.scores(total, self.settings.years, survival, median_days)

    def _ranges(self, problem: Problem[Row]) -> Release[Row]:
        bins = 8 if problem.noisy else 200
        counts = histogram_release(f"{problem.name}: ranges", self.settings, self.varied, bins=bins)
        return replace(counts, share=_RANGES_SHARE * problem.share, parts=problem.parts)

    def _spans(self, problem: Problem[Row], federation: Sites) -> FloatArray:
        """(column, 2): the middle 98%. With noise, between the middles of the outermost bins that are clear of it."""
        total = federation.sum(self._ranges(problem))
        spans = np.full((len(self.varied), 2), np.nan)
        for span, name, counts in zip(spans, self.varied, total.value.reshape(len(spans), -1), strict=True):
            low, high = self.settings.columns[name].range or (0, 1)
            if not problem.noisy:
                span[:] = [histograms.quantile(counts, share)[0] for share in (_TAIL, 1 - _TAIL)]
            elif len(clear := np.flatnonzero(counts > _CLEAR_OF_NOISE * total.noise_sd)):
                span[:] = (clear[[0, -1]] + 0.5) / len(counts)
            span[:] = low + span * (high - low)
        return spans


def time_models(settings: Settings) -> list[TimeModel]:
    return [TimeModel(settings, index) for index in range(len(settings.models))]
