"""Why a patient's prediction differs from an average patient's, column by column."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.learners.encoding import Input
from rtfed.report.files import Cell, write_csv
from rtfed.report.page import Block, Plot, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.schema.patient import Value
from rtfed.tabular import summary
from rtfed.tabular.rows import Row, decoded
from rtfed.tabular.settings import Columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PLOTTED = 10
_MOST_LISTED = 500
_MOST_BARS = 10
_ORDERS = 4
_NAMED = 3


@dataclass(frozen=True)
class Explanation:
    usual: float
    """The prediction for the average patient."""
    parts: Mapping[str, float]
    """By column, the largest first. They add up to the patient's prediction less `usual`."""


def average_patient(layout: Columns, patients: summary.Summary, inputs: Sequence[Input]) -> FloatArray:
    """From the released means and shares, never from rows."""
    figures = summary.figures(layout, patients.sums[0], float(patients.sums_noise_sd[0]))
    values = {(one.column, one.level): one.value for one in figures}
    means = [values.get((one.column, one.level), np.nan) for one in inputs]
    return np.nan_to_num(
        [mean / 100 if one.level else one.of(float(mean)) for one, mean in zip(inputs, means, strict=True)]
    )


def explain(
    predict: Callable[[FloatArray], FloatArray], x: FloatArray, average: FloatArray, inputs: Sequence[Input]
) -> Explanation:
    """Shapley values of whole columns, from a few fixed orders and their reverses."""
    names = list(dict.fromkeys(one.column for one in inputs))
    owners, rng = [names.index(one.column) for one in inputs], np.random.default_rng(0)
    turns = np.array([rng.permutation(len(names)) for _ in range(_ORDERS)])
    turns = np.vstack([turns, len(names) - 1 - turns])
    steps = np.where(turns[:, None, owners] < np.arange(len(names) + 1)[:, None], x, average)
    predictions = predict(steps.reshape(-1, len(x))).reshape(len(turns), -1)
    parts = np.take_along_axis(np.diff(predictions), turns, axis=1).mean(axis=0)
    return Explanation(float(predictions[0, 0]), {names[i]: float(parts[i]) for i in np.argsort(-np.abs(parts))})


def value_text(value: Value, name: str, layout: Columns) -> str:
    column = layout.columns[name]
    if isinstance(value, float):
        return column.choices[int(value)] if column.choices else f"{value:.4g} {column.unit}".strip()
    return summary.MISSING if value is None else str(value)


class Delivery:
    """Gathers each patient's predictions and explanations, and writes `predictions.csv` and `explanations.csv`."""

    def __init__(self, layout: Columns, headers: Sequence[str], label: str, decimals: int) -> None:
        """`headers` follow `patient_id` and `prediction`, which `label` describes."""
        self._layout, self._label, self._decimals = layout, label, decimals
        self._headers = ["patient_id", "prediction", *headers, "main_reasons"]
        self._rows: list[list[Cell]] = []
        self._reasons: list[list[Cell]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, patient_id: str, row: Row, cells: Sequence[Cell], explanations: Mapping[str, Explanation]) -> None:
        """`explanations` is by model, the main one first."""
        values = decoded(row, self._layout)
        texts = {name: value_text(value, name, self._layout) for name, value in values.items()}
        for model, one in explanations.items():
            self._reasons.append([patient_id, model, "the average patient", None, one.usual])
            self._reasons += [[patient_id, model, name, texts[name], part] for name, part in one.parts.items()]
        main = list(next(iter(explanations.values())).parts.items())[:_NAMED]
        reasons = "; ".join(f"{name} {texts[name]} ({part:+z.{self._decimals}f})" for name, part in main)
        self._rows.append([patient_id, *cells, reasons])

    def plot(self, row: Row, explanation: Explanation) -> Plot:
        values, parts = decoded(row, self._layout), list(explanation.parts.items())
        bars = {f"{name}: {value_text(values[name], name, self._layout)}": part for name, part in parts[:_MOST_BARS]}
        if rest := parts[_MOST_BARS:]:
            bars[f"{len(rest)} other columns"] = sum(part for _, part in rest)

        def draw(figure: "Figure") -> None:
            axes = figure.subplots()
            colours = [ARM_COLOURS["adapted" if part > 0 else "private"] for part in bars.values()]
            axes.barh(range(len(bars)), list(bars.values()), color=colours, tick_label=list(bars))
            axes.axvline(0, color="black", linewidth=0.8)
            axes.set(xlabel=f"Change in the {self._label}", ylim=(len(bars) - 0.5, -0.5))

        usual, own = explanation.usual, explanation.usual + sum(explanation.parts.values())
        caption = f"From the average patient's {usual:.{self._decimals}f} to this one's {own:.{self._decimals}f}."
        return plot(draw, caption, inches=(7.5, 0.8 + 0.24 * len(bars)))

    def write(self, out: Path) -> list[Block]:
        write_csv(out / "predictions.csv", self._headers, self._rows)
        write_csv(out / "explanations.csv", ["patient_id", "model", "column", "value", "contribution"], self._reasons)
        more = f" Of {len(self)} patients, this page plots {MOST_PLOTTED} and lists {min(len(self), _MOST_LISTED)}."
        rows = [[row[0], f"{row[1]:.{self._decimals}f}", *row[2:]] for row in self._rows[:_MOST_LISTED]]
        return [
            Text(
                f"The prediction is the {self._label}. The reasons say how far each column moves it from an average"
                " patient's; they describe the model, and not what a change of treatment would do. predictions.csv and"
                f" explanations.csv have every patient.{more * (len(self) > MOST_PLOTTED)}"
            ),
            Table("listed", [header.replace("_", " ") for header in self._headers], rows),
        ]
