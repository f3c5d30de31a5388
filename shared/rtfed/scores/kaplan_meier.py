"""Kaplan-Meier curves and the log-rank test, from counts on a public grid of times.

Counts are (2, point): the censored, then the events. An event moves up to the next point of the grid, and a censoring
to the nearest, so that a coarse grid does not flatter survival. The first point is time 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from rtfed.arrays import BoolArray, FloatArray
from rtfed.report import cells
from rtfed.schema.scores import Z95

YEAR_DAYS = 365.25
_CLEAR_OF_NOISE = 4.0
"""A curve ends where the number at risk is no longer this many times its noise."""


@dataclass(frozen=True, eq=False)
class Curve:
    """At each point of the grid; NaN from where too few patients are left."""

    survival: FloatArray
    low: FloatArray
    high: FloatArray
    at_risk: FloatArray


@dataclass(frozen=True)
class LogRank:
    statistic: float
    freedom: int
    p: float


def grid_days(years: Sequence[float], horizon_years: float, *, noisy: bool) -> FloatArray:
    """Months or, with noise, the stated years and the times half way between them."""
    stated = np.unique([0, *years, horizon_years])
    between = (stated[1:] + stated[:-1]) / 2 if noisy else np.arange(0, horizon_years, 1 / 12)
    return np.unique(np.concatenate([stated, between]).round(12)) * YEAR_DAYS


def points_at(grid: FloatArray, years: Sequence[float]) -> list[int]:
    return [int(np.abs(grid - stated * YEAR_DAYS).argmin()) for stated in years]


def place(days: float, event: bool, grid_days: FloatArray) -> tuple[int, int]:
    """A patient's cell in the counts."""
    if days > grid_days[-1]:
        return 0, len(grid_days) - 1
    after = max(int(grid_days.searchsorted(days)), 1)
    return int(event), after if event or 2 * days >= grid_days[after - 1] + grid_days[after] else after - 1


def at_risk(counts: FloatArray) -> FloatArray:
    return np.asarray(counts.sum(axis=-2)[..., ::-1].cumsum(axis=-1)[..., ::-1])


def curve(counts: FloatArray, noise_sd: float = 0.0) -> Curve:
    """With 95% intervals: Greenwood's on the log-log scale or, if each count has `noise_sd`, plain ones with it."""
    counts = possible(counts)
    risk, events = at_risk(counts), counts[1]
    known = _clear(risk, noise_sd)
    safe = np.where(known, risk, np.inf)
    survival = np.cumprod(1 - events / safe)
    survivors = np.maximum(safe - events, 1e-9)
    greenwood = np.cumsum(events / (safe * survivors))
    variance = np.maximum(greenwood, 0)
    if noise_sd:
        # The delta method: the slopes of log S at each point against the count in each cell.
        point, cell = np.indices((len(risk), len(risk)))
        by_censored = greenwood[np.minimum(point, cell)]
        by_event = by_censored - (cell > 0) * (cell <= point) / survivors
        variance = variance + noise_sd**2 * (by_censored**2 + by_event**2).sum(axis=1)
        centre, half_width = np.clip(survival, 0, 1), Z95 * np.abs(survival) * np.sqrt(variance)
        low, high = centre - half_width, centre + half_width
        survival = np.minimum.accumulate(survival)
    else:
        inside = np.clip(survival, 1e-12, 1 - 1e-12)
        half_width = np.minimum(Z95 * np.sqrt(variance) / -np.log(inside), 50)
        low, high = (np.where(survival > 1e-9, inside ** np.exp(side * half_width), 0) for side in (1, -1))
        # Greenwood's has no width at 1 or 0. There it is the exact binomial interval of those last at risk.
        bound = 0.025 ** (1 / np.maximum(risk, 1))
        low[1:] = np.where(survival > 1 - 1e-6, bound, low)[1:]
        high = np.where(survival < 1e-6, 1 - bound, np.where(survival > 1 - 1e-6, 1, high))
    survival, low, high = (np.where(known, np.clip(values, 0, 1), np.nan) for values in (survival, low, high))
    return Curve(survival, low, high, np.where(known, risk, np.nan))


def may_show(counts: FloatArray, stated: Sequence[int], noise_sd: float = 0.0) -> BoolArray:
    """The points at which a report may give the curve. Without noise, none or at least five events lie between them.

    As many as can be are among the `stated` points.
    """
    if noise_sd:
        return np.ones(counts.shape[1], dtype=bool)
    events, shown = counts[1], np.zeros(counts.shape[1], dtype=bool)
    edges = np.unique([0, *np.add(stated, 1), len(events)])
    for span in cells.runs(np.add.reduceat(events, edges[:-1])):
        first, last = edges[span.start], edges[span.stop]
        shown[[first + run.stop - 1 for run in cells.runs(events[first:last])]] = True
    return np.asarray(shown & (at_risk(counts) > cells.FEWEST - 0.5))


def reported(counts: FloatArray, stated: Sequence[int], noise_sd: float = 0.0) -> Curve:
    """The `curve`, and NaN except where it `may_show`."""
    shown = may_show(counts, stated, noise_sd)
    return Curve(**{name: np.where(shown, values, np.nan) for name, values in vars(curve(counts, noise_sd)).items()})


def reaches_a_year(patients: float, noise_sd: float, years: Sequence[float], horizon_years: float) -> bool:
    """For a forecast: whether a curve should get to the first of the stated `years`, if a quarter have left by then."""
    cells_left = 2 * (len(grid_days(years, horizon_years, noisy=True)) - 2)
    return 0.75 * patients > max(_CLEAR_OF_NOISE * noise_sd * math.sqrt(cells_left), 4 * cells.FEWEST)


def median_days(survival: FloatArray, grid_days: FloatArray) -> float:
    """Where the curve, drawn straight between its points, falls to a half; NaN if it never does."""
    survival, grid_days = survival[np.isfinite(survival)], grid_days[np.isfinite(survival)]
    below = np.flatnonzero(survival <= 0.5)
    if not len(below) or not below[0]:
        return math.nan
    pair = [below[0], below[0] - 1]
    return float(np.interp(0.5, survival[pair], grid_days[pair]))


def log_rank(counts: FloatArray, noise_sd: float = 0.0) -> LogRank | None:
    """From (group, 2, point). Groups that are empty, or lost in the noise, take no part."""
    counts = possible(counts)
    counts = counts[_clear(at_risk(counts), noise_sd)[:, 0]]
    if len(counts) < 2:
        return None
    risks, all_events = at_risk(counts), counts[:, 1].sum(axis=0)
    known = _clear(risks.sum(axis=0), noise_sd * math.sqrt(len(counts)))
    risk = np.where(known, risks.sum(axis=0), np.inf)
    shares, hazard = risks / risk, all_events / risk
    excess = (counts[:, 1] * known - shares * all_events).sum(axis=1)
    weights = np.where(known, all_events * (1 - hazard) / np.maximum(1 - 1 / risk, 1e-9), 0)
    covariance = np.diag(shares @ weights) - (shares * weights) @ shares.T
    # The noise, by the delta method: the slopes of each group's excess against each count.
    membership = (np.eye(len(counts))[:, :, None] - shares[:, None, :]) * known
    by_censored = -(membership * hazard).cumsum(axis=2)
    for slopes in (by_censored, (by_censored + membership)[:, :, 1:]):
        covariance += noise_sd**2 * np.einsum("ghk,fhk->gf", slopes, slopes)
    freedom = int(np.linalg.matrix_rank(covariance[1:, 1:], tol=1e-6))
    if not freedom:
        return None
    statistic = max(float(excess[1:] @ np.linalg.pinv(covariance[1:, 1:]) @ excess[1:]), 0)
    return LogRank(statistic, freedom, float(chdtrc(freedom, statistic)))


def possible(counts: FloatArray) -> FloatArray:
    """No event lies at time 0, so whatever is there is noise."""
    counts = counts.copy()
    counts[..., 1, 0] = 0
    return counts


def _clear(risk: FloatArray, noise_sd: float) -> BoolArray:
    cells = 2 * np.arange(risk.shape[-1], 0, -1)
    return np.logical_and.accumulate(risk > np.maximum(_CLEAR_OF_NOISE * noise_sd * np.sqrt(cells), 0.5), axis=-1)
