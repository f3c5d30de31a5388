"""Survival for new patients, with its reasons and what-if curves."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.task import PredictionJob
from rtfed.learners.explain import Explanation
from rtfed.report.charts import BLUE, Chart
from rtfed.report.files import Cell, write_csv
from rtfed.report.page import Block, Notice, Plot, Text
from rtfed.schema.patient import Patient
from rtfed.schema.prediction import Survival
from rtfed.scores.kaplan_meier import YEAR_DAYS, grid_days, points_at
from rtfed.tabular.explaining import Explainer, PredictionPage
from rtfed.tabular.models import Model, with_weights
from rtfed.tabular.preparing import Preparation
from rtfed.tabular.ranges import Extrapolation
from rtfed.tabular.rows import Row, decoded
from rtfed.tasks.survival.features import WhatIf, what_if_spans
from rtfed.tasks.survival.limits import in_years, limit_blocks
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
    """`days` end where the follow-up of the model's patients did."""

    mean_until_days: float | None
    """The time up to which `mean_days` counts. None for a model that predicts only a time."""
    incidence: Mapping[str, FloatArray]
    """With a competing event: the absolute risk of the event by each of `days`, and then that of the competing one,
    under their names. `probability` and `mean_days` are then of being free of both."""
    explanations: Mapping[str, Explanation]
    """Of the mean days, by each model's name."""
    what_if: Mapping[str, WhatIfCurve]
    """By column. They show association, not the effect of a change."""
    outside_training: tuple[str, ...] = ()
    """The patient's values that lie outside what the model has seen, in words."""


class _Predictor:
    def __init__(self, model: Model, settings: Settings, *, advises: bool = True) -> None:
        methods = time_models(settings)
        self._settings, self._explain = settings, Explainer(methods, model, settings)
        self._outside = Extrapolation(settings, model)
        self.models = with_weights(methods, model.weights)
        self.main, self._weights = self.models[0]
        self._hazard = self.main.regression if isinstance(self.main.regression, Hazard) else None
        months = grid_days(settings.years, settings.horizon_years, noisy=False)
        self._days = months[self._hazard.is_followed(self._weights, months)] if self._hazard else np.zeros(0)
        self._until_days = self._hazard.mean_until_days(self._weights) if self._hazard else None
        self._stated = points_at(self._days, self._hazard.years_seen(self._weights)) if self._hazard else []
        prepare, spans = Preparation(settings, model.preparation), what_if_spans(settings, model) if advises else {}
        self.what_ifs = {name: WhatIf(settings, name, span, prepare) for name, span in spans.items()}

    def __call__(self, row: Row) -> ExplainedSurvival:
        explanations, values, endpoint = self._explain(row), decoded(row, self._settings), self.main.endpoint
        x, probability, incidence = row.x[endpoint.places], self._days, {}
        if hazard := self._hazard:
            probability = hazard.survival(self._weights, x, self._days)
            if hazard.competes:
                incidence = dict(zip(self.main.causes, hazard.incidence(self._weights, x, self._days), strict=True))
        curves = {}
        for name, what_if in self.what_ifs.items():
            if isinstance(actual := values[name], float) and actual:
                predicted = self.main.predict(self._weights, what_if.inputs(values)[:, endpoint.places])
                curves[name] = WhatIfCurve(actual, what_if.points, predicted)
        return ExplainedSurvival(
            mean_days=explanations[endpoint.name].prediction,
            mean_until_days=self._until_days,
            days=self._days,
            probability=probability,
            incidence=incidence,
            explanations=explanations,
            what_if=curves,
            outside_training=self._outside(row),
        )

    @property
    def label(self) -> str:
        if not (self._hazard and self._until_days):
            return "survival in days"
        what = "time free of both events" if self._hazard.competes else "survival"
        return f"mean {what} in days, up to {in_years(self._until_days / YEAR_DAYS)}"

    @property
    def headers(self) -> list[str]:
        """Of the `cells` after the first."""
        others = [f"prediction_{method.endpoint.name}" for method, _ in self.models[1:]]
        if not self._hazard:
            return others
        kinds = ("survival", "risk", "competing_risk") if self._hazard.competes else ("survival",)
        at_years = [f"{kind}_{stated:g}y" for kind in kinds for stated in self._settings.years]
        return [*at_years, *others, "mean_up_to_years"]

    def cells(self, found: ExplainedSurvival) -> list[Cell]:
        """Those of the years that follow-up has not reached are empty."""
        others = [found.explanations[method.endpoint.name].prediction for method, _ in self.models[1:]]
        if not self._until_days:
            return [found.mean_days, *others]
        later = [None] * (len(self._settings.years) - len(self._stated))
        curves = found.probability, *found.incidence.values()
        at_years = [cell for curve in curves for cell in (*curve[self._stated].tolist(), *later)]
        return [found.mean_days, *at_years, *others, round(self._until_days / YEAR_DAYS, 6)]


def prediction(model: Model, patient: Patient, row: Row, settings: Settings) -> ExplainedSurvival:
    return _Predictor(model, settings)(row)


def predict(job: PredictionJob[Settings, Row, Model]) -> list[Block]:
    predictor = _Predictor(job.model, job.settings, advises=job.advises)
    page = PredictionPage(job.settings, job.model, predictor.headers, predictor.label, decimals=0)
    blocks: list[Block] = [Notice(_ASSOCIATION)] if predictor.what_ifs else []
    changes: list[list[Cell]] = []
    for patient, row in job.patients:
        found = predictor(row)
        if plotted := page.add(patient.id, row, predictor.cells(found), found.explanations):
            blocks += [*plotted, _what_if_plot(found)] if found.what_if else plotted
        for name, curve in found.what_if.items():
            changes += [[patient.id, name, *pair] for pair in zip(curve.values, curve.mean_days, strict=True)]
    write_csv(job.out / "what-if.csv", ["patient_id", "column", "value", "prediction"], changes)
    return [*_about_the_columns(predictor, job.settings), *page.write(job.out), *blocks]


def _about_the_columns(predictor: _Predictor, settings: Settings) -> list[Block]:
    blocks: list[Block] = []
    for method, weights in predictor.models:
        if isinstance(method.regression, Hazard):
            subject = f'The model "{method.endpoint.name}"' if len(predictor.models) > 1 else "The model"
            blocks += limit_blocks(method.regression, weights, settings, subject)
    if len(predictor.main.causes) > 1:
        event, competing = predictor.main.causes
        text = (
            f'Risk is the chance of "{event}" by that year, and competing risk the chance that "{competing}" has come'
            " first. Survival is the chance of neither, so the three add up to 1."
        )
        blocks.append(Text(text))
    return blocks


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
