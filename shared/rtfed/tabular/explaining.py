"""Why a patient's prediction differs from an average patient's, column by column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.report.files import Cell, write_csv
from rtfed.report.page import Block, Heading, Plot, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.schema.patient import Value
from rtfed.tabular import summary
from rtfed.tabular.endpoints import Method, Model, with_weights
from rtfed.tabular.rows import Row, decoded
from rtfed.tabular.settings import Columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PLOTTED = 10
_MOST_LISTED = 500
_MOST_BARS = 10
_ORDERS = 4
_NAMED = 3


@dataclass(frozen=True)
class Explanation:
    prediction: float
    average: float
    """The prediction for the average patient."""
    parts: Mapping[str, float]
    """By column, the largest first. They add up to `prediction` less `average`."""


class Explainer:
    """Each model's prediction for a row, against an average patient who is made from released means and shares."""

    def __init__(self, methods: Sequence[Method], model: Model, declared: Columns) -> None:
        self._models = with_weights(methods, model.weights)
        released = {(found.column, found.level): found.value for found in summary.estimates(declared, model.total)}
        means = [(item, released.get((item.column, item.level), np.nan)) for item in declared.inputs]
        self._average = np.nan_to_num([mean / 100 if item.level else item.of(mean) for item, mean in means])

    def __call__(self, row: Row) -> dict[str, Explanation]:
        """By model, the main one first."""
        return {method.endpoint.name: self._shapley(method, weights, row) for method, weights in self._models}

    def _shapley(self, method: Method, weights: FloatArray, row: Row) -> Explanation:
        """Columns take the patient's values one after another, in a few fixed orders and their reverses."""
        inputs, places = method.endpoint.inputs, method.endpoint.places
        names = list(dict.fromkeys(item.column for item in inputs))
        column_of, rng = [names.index(item.column) for item in inputs], np.random.default_rng(0)
        ranks = np.array([rng.permutation(len(names)) for _ in range(_ORDERS)])
        ranks = np.vstack([ranks, len(names) - 1 - ranks])
        switched = ranks[:, None, column_of] < np.arange(len(names) + 1)[:, None]
        steps = np.where(switched, row.x[places], self._average[places])
        predictions = method.predict(weights, steps.reshape(-1, len(inputs))).reshape(len(ranks), -1)
        values = np.take_along_axis(np.diff(predictions), ranks, axis=1).mean(axis=0)
        parts = {names[index]: float(values[index]) for index in np.argsort(-np.abs(values))}
        return Explanation(float(predictions[0, -1]), float(predictions[0, 0]), parts)


def value_text(value: Value, name: str, declared: Columns) -> str:
    column = declared.columns[name]
    if isinstance(value, float):
        return column.choices[int(value)] if column.choices else f"{value:.4g} {column.unit}".strip()
    return summary.MISSING if value is None else str(value)


class PredictionPage:
    """Gathers each patient's predictions and explanations, for the page, `predictions.csv` and `explanations.csv`."""

    def __init__(self, declared: Columns, headers: Sequence[str], label: str, decimals: int) -> None:
        """`headers` follow `patient_id` and `prediction`, which `label` describes."""
        self._declared, self._label, self._decimals = declared, label, decimals
        self._headers = ["patient_id", "prediction", *headers, "main_reasons"]
        self._rows: list[list[Cell]] = []
        self._reasons: list[list[Cell]] = []

    def add(
        self, patient_id: str, row: Row, cells: Sequence[Cell], explanations: Mapping[str, Explanation]
    ) -> list[Block]:
        """Returns the patient's heading and plot, or nothing once there are enough. `cells` start at `prediction`."""
        texts = {name: value_text(value, name, self._declared) for name, value in decoded(row, self._declared).items()}
        for model, explanation in explanations.items():
            self._reasons.append([patient_id, model, "the average patient", None, explanation.average])
            self._reasons += [[patient_id, model, name, texts[name], part] for name, part in explanation.parts.items()]
        main = next(iter(explanations.values()))
        largest = list(main.parts.items())[:_NAMED]
        reasons = "; ".join(f"{name} {texts[name]} ({part:+z.{self._decimals}f})" for name, part in largest)
        self._rows.append([patient_id, *cells, reasons])
        return [Heading(patient_id), self._plot(texts, main)] if len(self._rows) <= _MOST_PLOTTED else []

    def _plot(self, texts: Mapping[str, str], explanation: Explanation) -> Plot:
        parts = list(explanation.parts.items())
        bars = {f"{name}: {texts[name]}": part for name, part in parts[:_MOST_BARS]}
        if rest := parts[_MOST_BARS:]:
            bars[f"{len(rest)} other columns"] = sum(part for _, part in rest)

        def draw(figure: "Figure") -> None:
            axes = figure.subplots()
            colours = [ARM_COLOURS["adapted" if part > 0 else "private"] for part in bars.values()]
            axes.barh(range(len(bars)), list(bars.values()), color=colours, tick_label=list(bars))
            axes.axvline(0, color="black", linewidth=0.8)
            axes.set(xlabel=f"Change in the {self._label}", ylim=(len(bars) - 0.5, -0.5))

        start, end = (f"{value:.{self._decimals}f}" for value in (explanation.average, explanation.prediction))
        caption = f"From the average patient's {start} to this one's {end}."
        return plot(draw, caption, inches=(7.5, 0.8 + 0.24 * len(bars)))

    def write(self, out: Path) -> list[Block]:
        write_csv(out / "predictions.csv", self._headers, self._rows)
        write_csv(out / "explanations.csv", ["patient_id", "model", "column", "value", "contribution"], self._reasons)
        rows = [[name, f"{value:.{self._decimals}f}", *rest] for name, value, *rest in self._rows[:_MOST_LISTED]]
        more = f" Of {len(self._rows)} patients, this page plots {_MOST_PLOTTED} and lists {len(rows)}."
        return [
            Text(
                f"The prediction is the {self._label}. The reasons say how far each column moves it from an average"
                " patient's; they describe the model, and not what a change of treatment would do. predictions.csv and"
                f" explanations.csv have every patient.{more if len(self._rows) > _MOST_PLOTTED else ''}"
            ),
            Table("listed", [header.replace("_", " ") for header in self._headers], rows),
        ]
