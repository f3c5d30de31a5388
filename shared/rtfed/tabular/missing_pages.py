"""The missing values of each column, and what a study does about them."""

import math

from rtfed.dosimetry.metrics import metric_named
from rtfed.report import cells
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.schema.columns import Column
from rtfed.tabular import flow, summary
from rtfed.tabular.flow import Count, Stage
from rtfed.tabular.flow_pages import count_cells
from rtfed.tabular.rows import MISSING
from rtfed.tabular.settings import Columns, EndpointSettings


def missing_blocks(declared: Columns, patients: summary.Summary) -> list[Block]:
    missing, counted = _among_those_analysed(declared, patients), summary.total_of(patients.reasons)
    grounds = flow.left_out(declared, counted) if counted else {}
    lost = {ground.column: count for ground, count in grounds.items() if ground.stage != Stage.ELIGIBILITY}
    if not declared.columns or not (lost or missing):
        return []
    analysed = summary.patient_count(declared, patients.total)
    rows: list[list[Cell]] = []
    for name, column in (declared.table.columns | declared.columns).items():
        if not summary.is_listed(declared, name):
            continue
        may_lack = column.fill is not None or (summary.may_lack(column) and not summary.is_always_there(declared, name))
        count = missing.get(name, flow.HIDDEN if may_lack else Count())
        percent = min(100 * count.estimate.value / analysed, 100.0) if analysed > 0.5 else math.nan
        row: list[Cell] = [name, _handling(declared, name, column), _cell(count), percent]
        rows.append([*row, _cell(lost.get(name, flow.HIDDEN))] if lost else row)
    headers = ["Column", "If it is missing", "Missing in those analysed", "%", "Left out for it"][: len(rows[0])]
    text = "A value that the study takes as missing because it is invalid counts too."
    if lost:
        text += " One who is left out and lacks several values counts under the first."
    if patients.noisy:
        text += " Brackets hold the 95% interval of a count; one that is lost in the noise has only that."
    return [Heading("Missing values"), Text(text), Table("missing-values", headers, rows, decimals=1)]


def _among_those_analysed(declared: Columns, patients: summary.Summary) -> dict[str, Count]:
    """By column, those who lack it or had it filled in."""
    (analysed, figures), *_ = summary.reported(declared, patients)
    shown = {(figure.column, figure.level): figure.patients for figure in figures if not math.isnan(figure.value)}
    missing = {}
    for figure in figures:
        if figure.level == MISSING:
            count = Count.of(*summary.level_count(declared, patients.total, figure.column, MISSING))
            is_given = patients.noisy or count.small_cells or (figure.column, figure.level) in shown
            missing[figure.column] = count if is_given else flow.HIDDEN
    if total := summary.total_of(patients.filled):
        for name, filled in zip(summary.filled_columns(declared), total.value.tolist(), strict=True):
            # Those who were filled in are among these, so the rest of them must not follow by subtraction.
            among = shown.get((name, _fill_level(declared.columns[name])), analysed)
            tells = not patients.noisy and (math.isnan(among) or cells.hidden([among - filled]).any())
            missing[name] = flow.HIDDEN if tells else Count.of(filled, total.noise_sd)
    return missing


def _fill_level(column: Column) -> str | None:
    if column.range or column.fill is None:
        return None
    value = column.value_of(column.fill)
    return value if isinstance(value, str) else column.choices[int(value)]


def _handling(declared: Columns, name: str, column: Column) -> str:
    if column.fill is not None:
        return f"filled in with {_fill_level(column) or f'{column.fill:g} {column.unit}'.strip()}"
    if column.optional and metric_named(name):
        return "computed from the dose, or else " + ("left out" if summary.is_always_there(declared, name) else "kept")
    if not summary.may_lack(column):
        return "the patient is left out"
    if isinstance(declared, EndpointSettings) and name in declared.impute:
        return "imputed from the other predictors"
    return "no part in what needs it" if name in declared.outcomes else "kept as missing"


def _cell(count: Count) -> Cell:
    value, low, high = count_cells(count)
    if low == high:
        return value
    if not count.variance:
        return f"{low} to {high}"
    return f"({low} to {high})" if value is None else f"{value} ({low} to {high})"
