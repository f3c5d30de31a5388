"""One model of a time to an event. `tabular.endpoints` takes each of a study's models through its course."""

from dataclasses import replace

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation, Total
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release
from rtfed.schema.scores import Score, Scores
from rtfed.tabular.endpoints import Fit
from rtfed.tabular.rows import Row
from rtfed.tasks.survival.features import examples
from rtfed.tasks.survival.methods import spans
from rtfed.tasks.survival.methods.hazard import Hazard
from rtfed.tasks.survival.methods.histogram import Histogram, histogram_for
from rtfed.tasks.survival.methods.svr import Svr
from rtfed.tasks.survival.settings import Settings


class TimeModel:
    def __init__(self, settings: Settings, index: int) -> None:
        self.settings, self.endpoint, analysis = settings, settings.endpoints[index], settings.models[index]
        kind = Hazard if analysis.method == "hazard" else Svr
        self.regression: Hazard | Svr = kind(settings, analysis, len(self.endpoint.inputs))
        self.weight_count = self.regression.layout.size
        self.example = examples(settings, self.endpoint)

    def releases(self, problem: Problem[Row], *, findings: bool) -> list[Release[Row]]:
        releases = self.regression.releases(problem, findings)
        if findings and (varied := self.settings.varied(self.endpoint)):
            releases.append(spans.release(self.settings, varied, problem))
        return releases

    def fit(self, problem: Problem[Row], federation: Federation, *, findings: bool) -> Fit:
        """The regression, and then the range that training saw of each column that the what-if curves vary."""
        fit = self.regression.fit(problem, federation, findings)
        if findings and (varied := self.settings.varied(self.endpoint)):
            return replace(fit, spans=spans.measure(self.settings, varied, problem, federation))
        return fit

    def adapt(self, weights: FloatArray, problem: Problem[Row], local: Federation) -> FloatArray:
        return self.regression.adapt(weights, problem, local)

    def predict(self, weights: FloatArray, x: FloatArray) -> FloatArray:
        """The expected days without the event."""
        return self.regression.days(weights, x)

    def scoring(self, *, noisy: bool) -> Release[Row]:
        def scored(row: Row, weights: FloatArray) -> tuple[float, float] | None:
            example = self.example(row)
            return example and (self.regression.risk(weights, example[0]), example[1])

        return self._histogram(noisy).release(f"{self.endpoint.name}: scores", scored, self.weight_count)

    def main_score(self, total: Total, *, with_error: bool = True) -> Score | None:
        return self._histogram(total.noise_sd > 0).main_score(total, with_error=with_error)

    def scores(self, total: Total, weights: FloatArray) -> Scores:
        histogram = self._histogram(total.noise_sd > 0)
        survival, median_days = self.regression.expected(weights, histogram.risks, histogram.grid_days)
        return histogram.scores(total, self.settings.years, survival, median_days)

    def _histogram(self, noisy: bool) -> Histogram:
        return histogram_for(self.settings.years, self.settings.horizon_years, noisy=noisy)


def time_models(settings: Settings) -> list[TimeModel]:
    return [TimeModel(settings, index) for index in range(len(settings.models))]
