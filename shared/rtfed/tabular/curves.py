"""Kaplan-Meier curves on a page."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.report.files import Cell
from rtfed.report.page import Table
from rtfed.scores.kaplan_meier import YEAR_DAYS, Curve, median_days

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_STEPS = 20


def grid_days(years: Sequence[float], horizon_years: float, *, noisy: bool) -> FloatArray:
    """Months or, with noise, the stated years and the times half way between them."""
    stated = np.unique([0, *years, horizon_years])
    between = (stated[1:] + stated[:-1]) / 2 if noisy else np.arange(0, horizon_years, 1 / 12)
    return np.unique(np.concatenate([stated, between]).round(12)) * YEAR_DAYS


def points_at(grid: FloatArray, years: Sequence[float]) -> list[int]:
    return [int(np.abs(grid - stated * YEAR_DAYS).argmin()) for stated in years]


def draw_curve(axes: "Axes", grid: FloatArray, curve: Curve, label: str, colour: str, *, band: bool = True) -> None:
    """A coarse curve is known only at its points, so it is not drawn in steps."""
    years, steps = grid / YEAR_DAYS, len(grid) > _FEWEST_STEPS
    style = {"drawstyle": "steps-post"} if steps else {"marker": "."}
    axes.plot(years, curve.survival, "-" if band else "--", color=colour, label=label, **style)  # type: ignore[arg-type]
    if band:
        axes.fill_between(years, curve.low, curve.high, step="post" if steps else None, color=colour, alpha=0.18, lw=0)
    axes.set(xlabel="Years", ylabel="Share without the event", ylim=(0, 1.02))


def curve_table(name: str, grid: FloatArray, curves: Mapping[str, Curve], years: Sequence[float]) -> Table:
    rows: list[list[Cell]] = []
    for label, curve in curves.items():
        for stated, point in zip(years, points_at(grid, years), strict=True):
            at_risk = round(curve.at_risk[point]) if np.isfinite(curve.at_risk[point]) else None
            shares = (100 * float(values[point]) for values in (curve.survival, curve.low, curve.high))
            rows.append([label, f"Without the event at {stated:g} y (%)", *shares, at_risk])
        medians = (median_days(values, grid) * 12 / YEAR_DAYS for values in (curve.survival, curve.low, curve.high))
        rows.append([label, "Median (months)", *medians, None])
    return Table(name, ["Patients", "", "Estimate", "95% from", "to", "At risk just before"], rows, decimals=1)
