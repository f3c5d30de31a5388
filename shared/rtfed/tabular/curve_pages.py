"""Survival curves, cumulative incidence and follow-up in a report."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Plot, Table, Text
from rtfed.schema.scores import Estimate
from rtfed.scores.incidence import Incidence
from rtfed.scores.kaplan_meier import YEAR_DAYS, Band, is_doubled, median_days, points_at

_FEWEST_STEPS = 20
_MONTH_DAYS = YEAR_DAYS / 12
_ENDS = (
    "with 95% bands. Each ends where too few are left, or are lost in the noise. Without noise, at least five events"
    " lie between two points that differ. With noise, the numbers at risk are rough."
)

TimedCurves = Mapping[str, tuple[FloatArray, Band]]
"""By label, each with its grid of days. They are all of survival, or all of cumulative incidence."""


def curve_plot(curves: TimedCurves, dashed: TimedCurves, remark: str = "", *, name: str = "") -> Plot | Text:
    """Curves in their bands. One that is known only at some points is not drawn in steps."""
    rising = any(isinstance(curve, Incidence) for _, curve in curves.values())
    what = "Cumulative incidence (Aalen-Johansen)" if rising else "Kaplan-Meier curves"
    if not any(np.isfinite(curve.share[grid > 0]).any() for grid, curve in curves.values()):
        return Text(f"{what}: none can be drawn, since the patients are too few or are lost in the noise.")
    with Chart(f"{what} {_ENDS} {remark}".strip(), name=name) as chart:
        for number, (label, (grid, curve)) in enumerate(curves.items()):
            shown, colour = np.isfinite(curve.share), ARM_COLOURS.get(label, f"C{number}")
            years, share, low, high = (part[shown] for part in (grid / YEAR_DAYS, curve.share, curve.low, curve.high))
            if len(grid) > _FEWEST_STEPS and shown[: shown.sum()].all():
                chart.axes.step(years, share, where="post", color=colour, label=label)
                chart.axes.fill_between(years, low, high, step="post", color=colour, alpha=0.18, lw=0)
            else:
                chart.axes.plot(years, share, ".-", color=colour, label=label)
                chart.axes.fill_between(years, low, high, color=colour, alpha=0.18, lw=0)
            if label in dashed:
                days, other = dashed[label]
                known = np.isfinite(other.share)
                chart.axes.plot(days[known] / YEAR_DAYS, other.share[known], "--", color=colour)
        if rising:
            chart.axes.set(xlabel="Years", ylabel="Share who have had the event", ylim=(0, None))
        else:
            chart.axes.set(xlabel="Years", ylabel="Share without the event", ylim=(0, 1.02))
        chart.axes.legend()
    return chart.plot


def curve_table(name: str, curves: TimedCurves, years: Sequence[float]) -> Table:
    """The number at risk is given only where the grid makes it known: see `kaplan_meier`."""
    rows: list[list[Cell]] = []
    for label, (grid, curve) in curves.items():
        what = "With the event by" if isinstance(curve, Incidence) else "Without the event at"
        for stated, point in zip(years, points_at(grid, years), strict=True):
            is_counted = is_doubled(grid, point) and np.isfinite(curve.at_risk[point])
            at_risk = round(curve.at_risk[point]) if is_counted else None
            shares = (100 * float(values[point]) for values in (curve.share, curve.low, curve.high))
            rows.append([label, f"{what} {stated:g} y (%)", *shares, at_risk])
        if not isinstance(curve, Incidence):
            medians = (median_days(values, grid) / _MONTH_DAYS for values in (curve.share, curve.low, curve.high))
            rows.append([label, "Median (months)", *medians, None])
    return Table(name, ["Patients", "", "Estimate", "95% from", "to", "Still at risk"], rows, decimals=1)


def follow_up_blocks(name: str, medians_days: Mapping[str, Estimate]) -> list[Block]:
    """By label, from `kaplan_meier.median_follow_up_days`."""
    rows: list[list[Cell]] = [[label, *(days / _MONTH_DAYS for days in one)] for label, one in medians_days.items()]
    if not any(math.isfinite(median.value) for median in medians_days.values()):
        return [
            Text(
                "The median follow-up cannot be given: it lies past the horizon, or those who were followed that long"
                " are too few or are lost in the noise."
            )
        ]
    return [
        Text("The median follow-up is by reverse Kaplan-Meier: how long it would have been if nobody had an event."),
        Table(name, ["Patients", "Median follow-up (months)", "95% from", "to"], rows, decimals=1),
    ]
