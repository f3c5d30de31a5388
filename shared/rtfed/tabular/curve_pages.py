"""Survival curves in a report."""

from collections.abc import Mapping, Sequence

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Plot, Table
from rtfed.scores.kaplan_meier import YEAR_DAYS, Curve, median_days, points_at

_FEWEST_STEPS = 20
_CURVES_CAPTION = (
    "Kaplan-Meier curves with 95% bands. Each ends where too few are left, or are lost in the noise. Without noise,"
    " at least five events lie between two points that differ."
)

TimedCurves = Mapping[str, tuple[FloatArray, Curve]]
"""By label, each with its grid of days."""


def curve_plot(curves: TimedCurves, dashed: TimedCurves, remark: str = "") -> Plot:
    """Kaplan-Meier curves in their bands. One that is known only at some points is not drawn in steps."""
    with Chart(f"{_CURVES_CAPTION} {remark}".strip()) as chart:
        for number, (label, (grid, curve)) in enumerate(curves.items()):
            shown, colour = np.isfinite(curve.survival), ARM_COLOURS.get(label, f"C{number}")
            years, survival, low, high = (
                part[shown] for part in (grid / YEAR_DAYS, curve.survival, curve.low, curve.high)
            )
            if len(grid) > _FEWEST_STEPS and shown[: shown.sum()].all():
                chart.axes.step(years, survival, where="post", color=colour, label=label)
                chart.axes.fill_between(years, low, high, step="post", color=colour, alpha=0.18, lw=0)
            else:
                chart.axes.plot(years, survival, ".-", color=colour, label=label)
                chart.axes.fill_between(years, low, high, color=colour, alpha=0.18, lw=0)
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
