"""What a report says of the patients."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rtfed.federation.task import Results
from rtfed.report import cells
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.schema.scores import Z95, around
from rtfed.tabular import cohort_curves, summary
from rtfed.tabular.describing import event_of
from rtfed.tabular.flow_pages import flow_blocks
from rtfed.tabular.missing_pages import missing_blocks
from rtfed.tabular.rows import MISSING
from rtfed.tabular.settings import Columns
from rtfed.tabular.summary import Event, Statistic, Summary

_ALL = "All patients who were analysed, held out or not."
_NOISE = "Every figure carries noise, which the intervals include; a dash marks one that is lost in it."

_Described = tuple[float, Sequence[Statistic], float]
"""Some patients: their number, their figures, and the noise in their sums."""


def study_blocks(results: Results[Any, Any, Any]) -> list[Block]:
    """All that the report of a study of endpoints says of its patients."""
    _, model, settings = results.shown()
    event = event_of(settings)
    if not results.evaluation:
        held_out_share = results.study.held_out_share if results.study and not settings.endpoints[0].is_fixed else 0.0
        whose = f"{_ALL} They are those of all sites together." if results.at_site else _ALL
        return [*flow_blocks(settings, model, event, held_out_share), *patient_blocks(settings, model, event, whose)]
    blocks: list[Block] = []
    if (cohort := results.cohort) is not None:
        where = f"at {results.at_site}" if results.at_site else "in this study"
        whose = f"The validation cohort: all patients {where} on whom the model was scored."
        blocks += [*flow_blocks(settings, cohort, event, 1.0), *patient_blocks(settings, cohort, event, whose)]
    cohorts = ({} if cohort is None else {"validation": cohort}) | ({"development": model} if model.sums.any() else {})
    return [*blocks, *_development(settings, model, cohort), *cohort_curves.blocks(settings, cohorts)]


def patient_blocks(declared: Columns, patients: Summary, event: Event | None = None, whose: str = _ALL) -> list[Block]:
    """A paper's first table; the same by `event` and by centre if the study has that; and the missing values."""
    (count, estimates), *by_centre = summary.reported(declared, patients)
    noise_sd, labels = patients.total.noise_sd, _labels(declared, estimates)
    rows = [[label, *row] for label, row in zip(labels, _cells(declared, (count, estimates, noise_sd)), strict=True)]
    text = whose
    if fills := {name: column.fill for name, column in declared.columns.items() if column.fill is not None}:
        filled = ", ".join(f"{name} = {fill}".removesuffix(".0") for name, fill in fills.items())
        text += f" The study fills in missing values before they are counted: {filled}."
    table = Table("patients", ["", "Value", "95% from", "to", "SD or count"], rows, decimals=1)
    blocks: list[Block] = [Heading("The patients"), Text(f"{text} {_NOISE if patients.noisy else cells.NOTE}"), table]
    if event:
        blocks += _by_outcome(declared, patients, event)
    if len(patients.centre_names) > 1:
        columns = [_centre_cells(*own, one.noise_sd) for own, one in zip(by_centre, patients.by_centre, strict=True)]
        blocks += [
            Heading("By centre"),
            Text("Means and percentages, with their 95% intervals." if patients.noisy else "Means and percentages."),
            Table("centres", ["", *patients.centre_names], list(zip(labels, *columns, strict=True))),
        ]
    return [*blocks, *missing_blocks(declared, patients)]


def _by_outcome(declared: Columns, patients: Summary, event: Event) -> list[Block]:
    if not (totals := patients.by_outcome):
        return []
    _, *found = summary.reported_among(declared, patients.total, totals)
    column = declared.columns[event.column]
    rest = [level for level in column.choices if level != event.level] + ([MISSING] if summary.may_lack(column) else [])
    groups: dict[str, _Described] = {}
    for level, total, (count, figures) in zip((event.level, " or ".join(rest)), totals, found, strict=True):
        others = [figure for figure in figures if figure.column != event.column]
        groups[f"{event.column}: {level}"] = count, others, total.noise_sd
    heading = Heading("By outcome")
    if all(math.isnan(figure.value) for _, figures, _ in groups.values() for figure in figures):
        why = "The noise hides" if patients.noisy else "There are too few in one group to show"
        return [heading, Text(f"{why} how the patients with {event} differ from the others.")]
    text = f"The same patients, parted by {event.column}."
    if patients.noisy:
        text += f" {_NOISE} The size of a group has noise of its own here, so it differs from the count above."
    return [heading, Text(text), _side_by_side("patients-by-outcome", declared, groups)]


def _development(declared: Columns, developed: Summary, validated: Summary | None) -> list[Block]:
    heading = Heading("The development cohort")
    if not developed.sums.any():
        return [heading, Text("The model file does not describe the patients on whom the model was developed.")]
    cohorts = {"Development": developed} | ({} if validated is None else {"Validation": validated})
    groups = {label: (*summary.reported(declared, one)[0], one.total.noise_sd) for label, one in cohorts.items()}
    text = (
        "The patients on whom the model was developed, as its file describes them. Where the two cohorts differ, the"
        " model's scores may too."
    )
    if noisy := [label.lower() for label, one in cohorts.items() if one.noisy]:
        text += f" The figures of {' and of '.join(noisy)} carry noise, which their intervals include."
    return [heading, Text(text), _side_by_side("development-and-validation", declared, groups)]


def _side_by_side(name: str, declared: Columns, groups: Mapping[str, _Described]) -> Table:
    """With noise each group has its intervals, and without it the standard deviations and counts."""
    headers = [""]
    rows: list[list[Cell]] = [[label] for label in _labels(declared, next(iter(groups.values()))[1])]
    for label, group in groups.items():
        noisy = group[2] > 0
        headers += [label, "95% from", "to"] if noisy else [label, "SD or count"]
        for row, (value, low, high, last) in zip(rows, _cells(declared, group), strict=True):
            row += [value, low, high] if noisy else [value, last]
    return Table(name, headers, rows, decimals=1)


def _labels(declared: Columns, estimates: Sequence[Statistic]) -> list[str]:
    def label(estimate: Statistic) -> str:
        if estimate.level:
            return f"{estimate.column}: {estimate.level} (%)"
        unit = declared.columns[estimate.column].unit
        return f"{estimate.column}, mean ({unit})" if unit else f"{estimate.column}, mean"

    return ["Patients", *map(label, estimates)]


def _cells(declared: Columns, group: _Described) -> list[list[Cell]]:
    """For each of the `_labels`: the value, the ends of its interval, and the standard deviation or the count."""
    count, estimates, noise_sd = group
    low, high = map(round, around(max(count, 0), noise_sd, 0)[1:]) if noise_sd else (None, None)
    rows: list[list[Cell]] = [[None if math.isnan(count) else round(max(count, 0)), low, high, None]]
    for estimate in estimates:
        last, bounds = estimate.sd_or_count, declared.columns[estimate.column].range or (0, 1)
        if estimate.level:
            last, bounds = round(last) if math.isfinite(last) else last, (0.0, 100.0)
        rows.append([estimate.value, *around(estimate.value, estimate.error, *bounds)[1:], last])
    return rows


def _centre_cells(count: float, estimates: Sequence[Statistic], noise_sd: float) -> list[Cell]:
    def text(value: float, error: float, decimals: int) -> Cell:
        interval = f" ± {Z95 * error:.{decimals}f}" if noise_sd else ""
        return None if math.isnan(value) else f"{value:z.{decimals}f}{interval}"

    return [text(max(count, 0), noise_sd, 0), *(text(found.value, found.error, 1) for found in estimates)]
