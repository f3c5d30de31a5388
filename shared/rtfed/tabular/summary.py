"""A paper's first table: the number of patients, and each column's mean or shares, in all and by centre."""

import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Federation, Total
from rtfed.privacy.release import EVERYONE, Release
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.schema.columns import Column
from rtfed.scores.kaplan_meier import Z95
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import Columns

MISSING = "missing"


@dataclass(frozen=True, eq=False)
class Summary:
    """A model's first fields."""

    centres: IntArray
    """Their names, as the bytes of a JSON list; empty unless the study is by centre."""
    sums: FloatArray
    """(all and then each centre, number)."""
    sums_noise_sd: FloatArray

    @property
    def centre_names(self) -> list[str]:
        return [str(name) for name in json.loads(self.centres.tobytes())]

    @property
    def noisy(self) -> bool:
        return bool(self.sums_noise_sd[0] > 0)


@dataclass(frozen=True)
class Figure:
    column: str
    level: str | None
    """None for a number's mean. Otherwise the figure is a percentage of all patients."""
    value: float
    reach: float
    """Half the width of its 95% interval."""
    spread: float = math.nan
    """A number's standard deviation, or a level's count."""


def release(layout: Columns, *, share: float, by_site: bool) -> Release[Row]:
    starts = _starts(layout)
    columns = list(layout.columns.values())
    is_number = np.array([column.range is not None for column in columns], dtype=bool)
    low, high = np.array([column.range or (0, 1) for column in columns]).reshape(-1, 2).T

    def numbers(row: Row, _: FloatArray) -> FloatArray:
        """1; then for each column whether it is missing, and a 1 at its level or its value and square."""
        sums, known = np.zeros(starts[-1]), np.isfinite(row.values)
        sums[0], sums[starts[:-1]] = 1, ~known
        levels, measured = known & ~is_number, known & is_number
        sums[starts[:-1][levels] + 1 + row.values[levels].astype(np.intp)] = 1
        scaled = (2 * (row.values - low) / (high - low) - 1)[measured]
        sums[starts[:-1][measured] + 1], sums[starts[:-1][measured] + 2] = scaled, scaled**2 - 0.5
        return sums

    return Release(
        name="summary",
        summary="The number of patients and each column's missing values, and its levels or its sum and squares.",
        function=numbers,
        size=int(starts[-1]),
        clip=math.sqrt(1 + len(columns) + 0.25 * is_number.sum()),
        share=share,
        parts=EVERYONE,
        by_site=by_site,
    )


def measure(federation: Federation, summary: Release[Row]) -> Summary:
    by_site = federation.sum_by_site(summary) if summary.by_site else {}
    totals = [pooled(by_site.values()) if by_site else federation.sum(summary), *by_site.values()]
    names = np.frombuffer(json.dumps(list(by_site)).encode(), dtype=np.uint8)
    return Summary(names, np.array([one.value for one in totals]), np.array([one.noise_sd for one in totals]))


def pooled(totals: Collection[Total]) -> Total:
    return Total(np.sum([one.value for one in totals], axis=0), math.hypot(*(one.noise_sd for one in totals)))


def figures(layout: Columns, sums: FloatArray, noise_sd: float) -> Iterator[Figure]:
    """A figure that rests on no patients, or on too few for the noise, is NaN."""
    for (name, column), start in zip(layout.columns.items(), _starts(layout), strict=False):
        own = sums[start : start + _width(column)]
        can_lack = column.fill is None and (column.optional or column.if_missing == "keep")
        if column.range:
            yield _mean(name, column.range, float(sums[0] - own[0] * can_lack), own[1:], noise_sd)
        counts = [*zip(column.choices, own[1:], strict=False), *[(MISSING, own[0])] * can_lack]
        # A category's counts add up to the patients, which takes out some of their noise.
        spare = 1 / len(counts) if column.choices else 0.0
        shortfall = sums[0] - sum(count for _, count in counts)
        for level, count in counts:
            yield _share(name, level, float(count + spare * shortfall), float(sums[0]), noise_sd, spare)


def blocks(layout: Columns, summary: Summary) -> list[Block]:
    noise_sd, patients = float(summary.sums_noise_sd[0]), float(summary.sums[0, 0])
    found = list(figures(layout, summary.sums[0], noise_sd))
    low, high = (round(max(patients + side * Z95 * noise_sd, 0)) if noise_sd else None for side in (-1, 1))
    rows: list[list[Cell]] = [["Patients", round(max(patients, 0)), low, high, None]]
    for one in found:
        bounds = (0, 100) if one.level else layout.columns[one.column].range or (0, 1)
        spread = round(one.spread) if one.level and math.isfinite(one.spread) else one.spread
        rows.append([_label(layout, one), *_ends(one, *bounds), spread])
    noise = " Every figure carries noise, which the intervals include; a dash marks one that is lost in it."
    filled = [
        f"{name} = {column.fill}".removesuffix(".0")
        for name, column in layout.columns.items()
        if column.fill is not None
    ]
    fills = f" The study fills in missing values before they are counted: {', '.join(filled)}." * bool(filled)
    result: list[Block] = [
        Heading("The patients"),
        Text(f"All eligible patients, held out or not.{fills}{noise * summary.noisy}"),
        Table("patients", ["", "Value", "95% from", "to", "SD or count"], rows, decimals=1),
    ]
    if len(summary.centre_names) > 1:
        result += [Heading("By centre"), *_by_centre(layout, summary, ["Patients", *(row[0] for row in rows[1:])])]
    return result


def _by_centre(layout: Columns, summary: Summary, labels: list[Cell]) -> list[Block]:
    def text(value: float, reach: float, decimals: int) -> Cell:
        plain = f"{value:z.{decimals}f}"
        return None if math.isnan(value) else f"{plain} ± {reach:.{decimals}f}" if summary.noisy else plain

    columns = [
        [text(max(sums[0], 0), Z95 * sd, 0), *(text(one.value, one.reach, 1) for one in figures(layout, sums, sd))]
        for sums, sd in zip(summary.sums[1:], summary.sums_noise_sd[1:], strict=True)
    ]
    table = Table("centres", ["", *summary.centre_names], [list(row) for row in zip(labels, *columns, strict=True)])
    return [Text("Means and percentages" + ", with the reach of their 95% intervals" * summary.noisy + "."), table]


def _label(layout: Columns, one: Figure) -> str:
    unit = layout.columns[one.column].unit
    return f"{one.column}: {one.level} (%)" if one.level else f"{one.column}, mean" + f" ({unit})" * bool(unit)


def _ends(one: Figure, least: float, greatest: float) -> list[Cell]:
    return [float(np.clip(one.value + side * one.reach, least, greatest)) for side in (0, -1, 1)]


def _share(name: str, level: str, count: float, patients: float, noise_sd: float, spare: float) -> Figure:
    if patients < max(3 * noise_sd, 0.5):
        return Figure(name, level, math.nan, math.nan)
    share = min(max(count / patients, 0), 1)
    guarded = (share * patients + 2) / (patients + 4)  # Agresti and Coull: a share of 0 is not certain.
    variance = guarded * (1 - guarded) / patients + noise_sd**2 * (1 - spare + (share - spare) ** 2) / patients**2
    return Figure(name, level, 100 * share, 100 * Z95 * math.sqrt(variance), share * patients)


def _mean(name: str, bounds: tuple[float, float], patients: float, sums: FloatArray, noise_sd: float) -> Figure:
    if patients < max(4 * noise_sd, 0.5):
        return Figure(name, None, math.nan, math.nan)
    mean, noise = float(np.clip(sums[0] / patients, -1, 1)), noise_sd / patients
    variance = float(sums[1] / patients + 0.5 - mean**2) * patients / max(patients - 1, 1)
    error = math.sqrt(max(variance, noise, 0) / patients + noise**2 * (1 + 2 * mean**2))
    half = (bounds[1] - bounds[0]) / 2
    # A variance is shown only when it is clear of its own noise.
    spread = half * math.sqrt(max(variance, 0)) if variance >= 4 * noise * math.hypot(1, 2 * mean) - 1e-7 else math.nan
    return Figure(name, None, bounds[0] + half * (1 + mean), half * Z95 * error, spread)


def _width(column: Column) -> int:
    return 1 + (len(column.choices) or 2)


def _starts(layout: Columns) -> IntArray:
    return np.cumsum([1, *map(_width, layout.columns.values())])
