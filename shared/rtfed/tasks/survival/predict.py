"""Survival for new patients, with its reasons and what-if curves."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.task import PredictionJob
from rtfed.learners.explain import Explanation
from rtfed.report.charts import BLUE, Chart
from rtfed.report.files import Cell, write_csv
from rtfed.report.page import Block, Notice, Plot
from rtfed.schema.patient import Patient
from rtfed.schema.prediction import Survival
from rtfed.scores.kaplan_meier import grid_days, points_at
from rtfed.tabular.explaining import Explainer, PredictionPage
from rtfed.tabular.models import Model, with_weights
from rtfed.tabular.preparing import Preparation
from rtfed.tabular.rows import Row, decoded
from rtfed.tasks.survival.features import WhatIf
from rtfed.tasks.survival.methods.hazard import Hazard
from rtfed.tasks.survival.model import time_models
from rtfed.tasks.survival.settings import Settings

_ASSOCIATION = (
    "What-if curves show association, not the effect of a change: fitter patients are given higher doses and longer"
    " courses. They stop at the range seen in training. A change of dose scales the DVH columns with it, at the same"
    " dose per fraction."
)


@dataclass(frozen=True, eq=False)
class WhatIfCurve:
    actual: float
    """The patient's own value of the column."""
    values: FloatArray
    mean_days: FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class ExplainedSurvival(Survival):
    explanations: Mapping[str, Explanation]
    """Of the mean days, by each model's name."""
    what_if: Mapping[str, WhatIfCurve]
    """By column. They show association, not the effect of a change."""


class _Predictor:
    def __init__(self, model: Model, settings: Settings, *, advises: bool = True) -> None:
        methods = time_models(settings)
        self._settings, self._explain = settings, Explainer(methods, model, settings)
        self.main, self._weights = with_weights(methods, model.weights)[0]
        self.days = grid_days(settings.years, settings.horizon_years, noisy=False)
        spans = zip(self.main.varied, model.spans[0], strict=False)
        prepare = Preparation(settings, model.preparation)
        self.what_ifs = {
            name: WhatIf(settings, name, span, prepare) for name, span in spans if advises and span[1] > span[0]
        }

    def __call__(self, row: Row) -> ExplainedSurvival:
        explanations, values, endpoint = self._explain(row), decoded(row, self._settings), self.main.endpoint
        days: FloatArray = np.zeros(0)
        probability = days
        if isinstance(regression := self.main.regression, Hazard):
            days, probability = self.days, regression.survival(self._weights, row.x[endpoint.places], self.days)
        curves = {}
        for name, what_if in self.what_ifs.items():
            if isinstance(actual := values[name], float) and actual:
                predicted = self.main.predict(self._weights, what_if.inputs(values)[:, endpoint.places])
                curves[name] = WhatIfCurve(actual, what_if.points, predicted)
        mean_days = explanations[endpoint.name].prediction
        return ExplainedSurvival(
            mean_days=mean_days, days=days, probability=probability, explanations=explanations, what_if=curves
        )


def prediction(model: Model, patient: Patient, row: Row, settings: Settings) -> ExplainedSurvival:
    return _Predictor(model, settings)(row)


def predict(job: PredictionJob[Settings, Row, Model]) -> list[Block]:
    predictor = _Predictor(job.model, job.settings, advises=job.advises)
    others = [endpoint.name for endpoint in job.settings.endpoints[1:]]
    years = job.settings.years if isinstance(predictor.main.regression, Hazard) else ()
    headers = [*(f"survival_{stated:g}y" for stated in years), *(f"prediction_{name}" for name in others)]
    label = f"mean survival in days, up to {years[-1]:g} years" if years else "survival in days"
    page, points = PredictionPage(job.settings, job.model, headers, label, decimals=0), points_at(predictor.days, years)
    blocks: list[Block] = [Notice(_ASSOCIATION)] if predictor.what_ifs else []
    changes: list[list[Cell]] = []
    for patient, row in job.patients:
        found = predictor(row)
        other_days = [found.explanations[name].prediction for name in others]
        cells = [found.mean_days, *found.probability[points].tolist(), *other_days]
        if plotted := page.add(patient.id, row, cells, found.explanations):
            blocks += [*plotted, _what_if_plot(found)] if found.what_if else plotted
        for name, curve in found.what_if.items():
            changes += [[patient.id, name, *pair] for pair in zip(curve.values, curve.mean_days, strict=True)]
    write_csv(job.out / "what-if.csv", ["patient_id", "column", "value", "prediction"], changes)
    return [*page.write(job.out), *blocks]


def _what_if_plot(found: ExplainedSurvival) -> Plot:
    with Chart("What if? Association only. The dot is the patient's own treatment.", inches=(7.5, 2.2)) as chart:
        panels = chart.figure.subplots(1, len(found.what_if), sharey=True, squeeze=False)[0]
        for axes, (name, curve) in zip(panels, found.what_if.items(), strict=True):
            axes.plot(curve.values, curve.mean_days, color=BLUE)
            axes.plot([curve.actual], [found.mean_days], "ko")
            axes.set(xlabel=name)
        highest = max(found.mean_days, *(curve.mean_days.max() for curve in found.what_if.values()), 1)
        panels[0].set(ylabel="Predicted days", ylim=(0, 1.15 * highest))
    return chart.plot
