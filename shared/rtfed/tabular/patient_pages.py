"""What a report says of the patients."""

import math
from collections.abc import Sequence

from rtfed.report import cells
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.schema.scores import Z95, around
from rtfed.tabular import summary
from rtfed.tabular.settings import Columns


def patient_blocks(declared: Columns, patients: summary.Summary) -> list[Block]:
    """A paper's first table, and the same by centre if the study has that."""
    (count, estimates), *by_centre = summary.reported(declared, patients)
    noise_sd = patients.total.noise_sd
    low, high = map(round, around(max(count, 0), noise_sd, 0)[1:]) if noise_sd else (None, None)
    rows: list[list[Cell]] = [["Patients", None if math.isnan(count) else round(max(count, 0)), low, high, None]]
    for estimate in estimates:
        column, last = declared.columns[estimate.column], estimate.sd_or_count
        if estimate.level:
            label, bounds = f"{estimate.column}: {estimate.level} (%)", (0.0, 100.0)
            last = round(last) if math.isfinite(last) else last
        else:
            unit, bounds = f" ({column.unit})" if column.unit else "", column.range or (0, 1)
            label = f"{estimate.column}, mean{unit}"
        rows.append([label, estimate.value, *around(estimate.value, estimate.error, *bounds)[1:], last])
    text = "All eligible patients, held out or not."
    if fills := {name: column.fill for name, column in declared.columns.items() if column.fill is not None}:
        filled = ", ".join(f"{name} = {fill}".removesuffix(".0") for name, fill in fills.items())
        text += f" The study fills in missing values before they are counted: {filled}."
    if patients.noisy:
        text += " Every figure carries noise, which the intervals include; a dash marks one that is lost in it."
    else:
        text += f" {cells.NOTE}"
    table = Table("patients", ["", "Value", "95% from", "to", "SD or count"], rows, decimals=1)
    blocks: list[Block] = [Heading("The patients"), Text(text), table]
    if len(patients.centre_names) > 1:
        columns = [[row[0] for row in rows]]
        columns += [
            _centre_cells(*own, total.noise_sd) for own, total in zip(by_centre, patients.by_centre, strict=True)
        ]
        blocks += [
            Heading("By centre"),
            Text("Means and percentages, with their 95% intervals." if patients.noisy else "Means and percentages."),
            Table("centres", ["", *patients.centre_names], list(zip(*columns, strict=True))),
        ]
    return blocks


def _centre_cells(count: float, estimates: Sequence[summary.Statistic], noise_sd: float) -> list[Cell]:
    def text(value: float, error: float, decimals: int) -> Cell:
        interval = f" ± {Z95 * error:.{decimals}f}" if noise_sd else ""
        return None if math.isnan(value) else f"{value:z.{decimals}f}{interval}"

    return [text(max(count, 0), noise_sd, 0), *(text(found.value, found.error, 1) for found in estimates)]
