"""Kaplan-Meier curves on a page."""

from collections.abc import Mapping, Sequence

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Plot, Table
from rtfed.scores.kaplan_meier import YEAR_DAYS, Curve, median_days

_FEWEST_STEPS = 20
_CAPTION = "Kaplan-Meier curves with 95% bands. Each ends where too few are left, or are lost in the noise."

TimedCurves = Mapping[str, tuple[FloatArray, Curve]]
"""By label, each with its grid of days."""


def grid_days(years: Sequence[float], horizon_years: float, *, noisy: bool) -> FloatArray:
    """Months or, with noise, the stated years and the times half way between them."""
    stated = np.unique([0, *years, horizon_years])
    between = (stated[1:] + stated[:-1]) / 2 if noisy else np.arange(0, horizon_years, 1 / 12)
    return np.unique(np.concatenate([stated, between]).round(12)) * YEAR_DAYS


def points_at(grid: FloatArray, years: Sequence[float]) -> list[int]:
    return [int(np.abs(grid - stated * YEAR_DAYS).argmin()) for stated in years]


def curve_plot(curves: TimedCurves, dashed: TimedCurves, remark: str = "") -> Plot:
    """Kaplan-Meier curves in their bands. A coarse one is known only at its points, so it is not drawn in steps."""
    with Chart(f"{_CAPTION} {remark}".strip()) as chart:
        for number, (label, (grid, curve)) in enumerate(curves.items()):
            years, colour = grid / YEAR_DAYS, ARM_COLOURS.get(label, f"C{number}")
            if len(grid) > _FEWEST_STEPS:
                chart.axes.step(years, curve.survival, where="post", color=colour, label=label)
                chart.axes.fill_between(years, curve.low, curve.high, step="post", color=colour, alpha=0.18, lw=0)
            else:
                chart.axes.plot(years, curve.survival, ".-", color=colour, label=label)
                chart.axes.fill_between(years, curve.low, curve.high, color=colour, alpha=0.18, lw=0)
            if label in dashed:
                days, other = dashed[label]
                chart.axes.step(days / YEAR_DAYS, other.survival, "--", where="post", color=colour)
        chart.axes.set(xlabel="Years", ylabel="Share without the event", ylim=(0, 1.02))
        chart.axes.legend()
    return chart.plot


def curve_table(name: str, curves: TimedCurves, years: Sequence[float]) -> Table:
    rows: list[list[Cell]] = []
    for label, (grid, curve) in curves.items():
        for stated, point in zip(years, points_at(grid, years), strict=True):
            at_risk = round(curve.at_risk[point]) if np.isfinite(curve.at_risk[point]) else None
            shares = (100 * float(values[point]) for values in (curve.survival, curve.low, curve.high))
            rows.append([label, f"Without the event at {stated:g} y (%)", *shares, at_risk])
        medians = (median_days(values, grid) * 12 / YEAR_DAYS for values in (curve.survival, curve.low, curve.high))
        rows.append([label, "Median (months)", *medians, None])
    return Table(name, ["Patients", "", "Estimate", "95% from", "to", "At risk just before"], rows, decimals=1)
