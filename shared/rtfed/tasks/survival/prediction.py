"""Survival for new patients, with its reasons and what-if curves."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.dosimetry.metrics import metric_named
from rtfed.federation.task import PredictionJob
from rtfed.report.files import Cell, write_csv
from rtfed.report.page import Block, Heading, Notice, Plot
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.schema.columns import TableSchema
from rtfed.schema.derived import Completion
from rtfed.schema.patient import Value
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.tabular.endpoints import Model
from rtfed.tabular.explaining import MOST_PLOTTED, Delivery, average_patient, explain
from rtfed.tabular.rows import Row, decoded, encoded
from rtfed.tasks.survival.methods import Hazard, time_models
from rtfed.tasks.survival.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 9
_ASSOCIATION = (
    "What-if curves show association, not the effect of a change: fitter patients are given higher doses and longer"
    " courses. They stop at the range seen in training. A change of dose scales the DVH columns with it, at the same"
    " dose per fraction."
)


def deliver(job: PredictionJob[Settings, Row, Model]) -> list[Block]:
    settings = job.settings
    main, *others = methods = time_models(settings)
    weights = [own[: one.weight_count] for one, own in zip(methods, job.model.weights, strict=True)]
    predictors = [partial(one.days, own) for one, own in zip(methods, weights, strict=True)]
    averages = [average_patient(settings, job.model, one.endpoint.inputs) for one in methods]
    years = settings.years if isinstance(main, Hazard) else ()
    headers = [*(f"survival_{one:g}y" for one in years), *(f"prediction_{one.endpoint.name}" for one in others)]
    label = f"mean survival in days, up to {years[-1]:g} years" if years else "survival in days"
    delivery = Delivery(settings, headers, label, decimals=0)
    spans = dict(zip(settings.varied(main.endpoint), job.model.spans[0], strict=False))
    what_ifs = {name: WhatIf(settings, name, span) for name, span in spans.items() if span[1] > span[0]}
    blocks: list[Block] = [Notice(_ASSOCIATION)] * bool(what_ifs)
    changes: list[list[Cell]] = []
    for patient, row in job.patients:
        xs = [row.x[one.endpoint.places] for one in methods]
        days = [float(predict(x)) for predict, x in zip(predictors, xs, strict=True)]
        shares = main.survival(weights[0], xs[0], np.array(years) * YEAR_DAYS) if isinstance(main, Hazard) else ()
        explanations = {
            one.endpoint.name: explain(predict, x, average, one.endpoint.inputs)
            for one, predict, x, average in zip(methods, predictors, xs, averages, strict=True)
        }
        delivery.add(patient.id, row, [days[0], *map(float, shares), *days[1:]], explanations)
        values = decoded(row, settings)
        curves = {
            name: (what_if.points, predictors[0](what_if.inputs(values)[:, main.endpoint.places]))
            for name, what_if in what_ifs.items()
            if values[name]
        }
        changes += [[patient.id, name, *pair] for name, curve in curves.items() for pair in zip(*curve, strict=True)]
        if len(delivery) <= MOST_PLOTTED:
            blocks += [Heading(patient.id), delivery.plot(row, explanations[main.endpoint.name])]
            blocks += [_what_if_plot(curves, values, days[0])] if curves else []
    write_csv(job.out / "what-if.csv", ["patient_id", "column", "value", "prediction"], changes)
    return [*delivery.write(job.out), *blocks]


class WhatIf:
    """Sets one column to values across its span, and brings along all that follows from it."""

    def __init__(self, settings: Settings, name: str, span: FloatArray) -> None:
        self.points = np.linspace(span[0], span[1], _POINTS)
        self._settings, self._name = settings, name
        given = {"difference": None, "first_of": (), "present": None, "optional": True}
        columns = {
            other: column.model_copy(update=given | ({"log": None} if other == name else {}))
            for other, column in settings.columns.items()
            if other not in settings.outcomes
        }
        self._complete = Completion(TableSchema.model_construct(columns=columns))

    def inputs(self, values: Mapping[str, Value]) -> FloatArray:
        own = values[self._name]
        assert isinstance(own, float)
        rows = []
        for point in map(float, self.points):
            changed = rescaled(values, point / own) if self._settings.is_dose(self._name) else dict(values)
            rows.append(encoded(self._complete(changed | {self._name: point}).values, self._settings).x)
        return np.array(rows)


def rescaled(values: Mapping[str, Value], factor: float) -> dict[str, Value]:
    """With the DVH columns of a dose that is everywhere `factor` times as high.

    A volume at a dose is read from the structure's other volumes, drawn straight between them.
    """
    known = {
        name: (metric, value)
        for name, value in values.items()
        if (metric := metric_named(name)) and isinstance(value, float)
    }
    changed = dict(values)
    for name, (metric, value) in known.items():
        if metric.kind == "gy":
            kin = [
                (other.amount, volume)
                for other, volume in known.values()
                if (other.structure, other.kind, other.scale) == (metric.structure, "gy", metric.scale)
            ]
            doses_gy, volumes = np.transpose(sorted(kin))
            changed[name] = float(np.interp(metric.amount / factor, doses_gy, volumes))
        elif metric.kind != "volume":
            changed[name] = value * factor
    return changed


def _what_if_plot(
    curves: Mapping[str, tuple[FloatArray, FloatArray]], values: Mapping[str, Value], days: float
) -> Plot:
    def draw(figure: "Figure") -> None:
        panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
        for axes, (name, curve) in zip(panels, curves.items(), strict=True):
            axes.plot(*curve, color=ARM_COLOURS["private"])
            axes.plot([values[name]], [days], "ko")
            axes.set(xlabel=name)
        panels[0].set(
            ylabel="Predicted days", ylim=(0, 1.15 * max(days, *(curve[1].max() for curve in curves.values()), 1))
        )

    return plot(draw, "What if? Association only. The dot is the patient's own treatment.", inches=(7.5, 2.2))
