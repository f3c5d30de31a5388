"""Why a patient's prediction differs from an average patient's, column by column."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.events import say
from rtfed.learners.explain import Explanation, explain
from rtfed.report.charts import reasons_plot
from rtfed.report.files import Cell, write_csv
from rtfed.report.page import Block, Heading, Notice, Table, Text
from rtfed.tabular.models import Method, Model, with_weights
from rtfed.tabular.preparing import Preparation
from rtfed.tabular.ranges import Extrapolation
from rtfed.tabular.rows import Row, texts_of
from rtfed.tabular.settings import EndpointSettings
from rtfed.tabular.surveying import means_of
from rtfed.tabular.terms import Terms

_MOST_PLOTTED = 10
_MOST_LISTED = 500
_NAMED = 3
_GUESS = "Outside what it has seen, the model can only guess."


class Explainer:
    """Each model's prediction for a row, against an average patient who is made from released means and shares."""

    def __init__(self, methods: Sequence[Method], model: Model, settings: EndpointSettings) -> None:
        self._models = with_weights(methods, model.weights)
        preparation = Preparation(settings, model.preparation)
        self._terms, self._group_of = preparation.terms, settings.group_of
        self._average = preparation.means if model.preparation.size else means_of(settings, model.total)

    def __call__(self, row: Row) -> dict[str, Explanation]:
        """By model, the main one first. A column's spline and its products go in and out with it."""
        found = {}
        for (method, weights), terms in zip(self._models, self._terms, strict=True):
            columns = [self._group_of(item.column) for item in method.endpoint.predictors]
            places = method.endpoint.predictor_places
            predict, average = partial(_predicted, method, weights, terms), self._average[None, places]
            found[method.endpoint.name] = explain(predict, row.x[places], columns, average, np.ones(1), quickly=True)
        return found


def _predicted(method: Method, weights: FloatArray, terms: Terms, x: FloatArray) -> FloatArray:
    return method.predict(weights, terms.of(x))


class PredictionPage:
    """Gathers each patient's predictions and explanations, for the page, `predictions.csv` and `explanations.csv`."""

    def __init__(
        self, settings: EndpointSettings, model: Model, headers: Sequence[str], label: str, decimals: int
    ) -> None:
        """`headers` follow `patient_id` and `prediction`, which `label` describes."""
        self._declared, self._label, self._decimals = settings, label, decimals
        self._outside = Extrapolation(settings, model)
        self._headers = ["patient_id", "prediction", *headers, "main_reasons", "outside_training"]
        self._rows: list[list[Cell]] = []
        self._reasons: list[list[Cell]] = []

    def add(
        self, patient_id: str, row: Row, cells: Sequence[Cell], explanations: Mapping[str, Explanation]
    ) -> list[Block]:
        """Returns the patient's heading and plot, or nothing once there are enough. `cells` start at `prediction`."""
        texts = defaultdict(str, texts_of(row, self._declared))
        for model, explanation in explanations.items():
            self._reasons.append([patient_id, model, "the average patient", None, explanation.average])
            self._reasons += [[patient_id, model, name, texts[name], part] for name, part in explanation.ranked]
        main = next(iter(explanations.values()))
        largest = main.ranked[:_NAMED]
        reasons = "; ".join(f"{name} {texts[name]} ({part:+z.{self._decimals}f})" for name, part in largest)
        outside = "; ".join(self._outside(row))
        self._rows.append([patient_id, *cells, reasons, outside])
        if len(self._rows) > _MOST_PLOTTED:
            return []
        parts = {f"{name}: {texts[name]}": part for name, part in main.parts.items()}
        start, end = (f"{value:.{self._decimals}f}" for value in (main.average, main.prediction))
        caption = f"From the average patient's {start} to this one's {end}."
        plot = reasons_plot(parts, f"The {self._label}", caption, start=main.average, decimals=self._decimals)
        return [Heading(patient_id), *([Notice(f"{_GUESS} Here {outside}.")] if outside else []), plot]

    def write(self, out: Path) -> list[Block]:
        write_csv(out / "predictions.csv", self._headers, self._rows)
        write_csv(out / "explanations.csv", ["patient_id", "model", "column", "value", "contribution"], self._reasons)
        rows = [[name, f"{value:.{self._decimals}f}", *rest] for name, value, *rest in self._rows[:_MOST_LISTED]]
        more = f" Of {len(self._rows)} patients, this page plots {_MOST_PLOTTED} and lists {len(rows)}."
        return [
            *self._warnings(),
            Text(
                f"The prediction is the {self._label}. The reasons say how far each column moves it from an average"
                " patient's; they describe the model, and not what a change of treatment would do. predictions.csv and"
                f" explanations.csv have every patient.{more if len(self._rows) > _MOST_PLOTTED else ''}"
            ),
            Table("listed", [header.replace("_", " ") for header in self._headers], rows),
        ]

    def _warnings(self) -> list[Block]:
        blocks: list[Block] = []
        if outside := sum(bool(row[-1]) for row in self._rows):
            text = f"{_GUESS} That holds for {outside} of these {len(self._rows)} patients: see outside_training."
            blocks.append(Notice(text))
            say(text)
        if unknown := self._outside.unknown:
            blocks.append(Text(f"The model does not know the range of its training patients in: {', '.join(unknown)}."))
        return blocks
