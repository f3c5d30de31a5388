"""One model of a time to an event. `tabular.endpoints` takes each of a study's models through its course."""

from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release
from rtfed.scores import histograms
from rtfed.tabular.models import Fit
from rtfed.tabular.rows import Row, histogram_release
from rtfed.tasks.survival.features import examples
from rtfed.tasks.survival.methods.hazard import Hazard
from rtfed.tasks.survival.methods.svr import Svr
from rtfed.tasks.survival.methods.validation import TimeValidation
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
        self.adapted, self.predict = self.regression.adapted, self.regression.days
        self.example = examples(settings, self.endpoint)
        self.varied = settings.varied(self.endpoint) if index == 0 else ()
        """The columns of the what-if curves, which only the first model has."""

    def releases(self, problem: Problem[Row], *, findings: bool) -> list[Release[Row]]:
        releases = self.regression.releases(problem, findings)
        if findings and self.varied:
            releases.append(self._ranges(problem))
        return releases

    def fit(self, problem: Problem[Row], federation: Sites, *, findings: bool) -> Fit:
        return self._with_spans(self.regression.fit(problem, federation, findings), problem, federation, findings)

    def alone(self, problem: Problem[Row], local: LocalFederation[Row], *, findings: bool) -> Fit:
        return self._with_spans(self.regression.alone(problem, local, findings), problem, local, findings)

    def validation(self, problem: Problem[Row]) -> TimeValidation:
        return TimeValidation(self.regression, self.settings, problem)

    def _with_spans(self, fit: Fit, problem: Problem[Row], federation: Sites, findings: bool) -> Fit:
        """With the range that training saw of each column that the what-if curves vary."""
        return replace(fit, spans=self._spans(problem, federation)) if findings and self.varied else fit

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
