"""Kaplan-Meier curves, follow-up and the log-rank test, from counts on a public grid of times.

Counts are (kind, point): the censored, the events, and any competing events. An event moves up to the next point of the
grid, and a censoring to the nearest, so that a coarse grid does not flatter survival. The first point is time 0.

A time that the grid has twice parts the censorings before it from those after it, so the number still followed is exact
there. With noise, a count of exactly 0 is one that `possible` has cleared, and carries none.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy.special import chdtrc

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.first_release import replays_first_release
from rtfed.report import cells
from rtfed.schema.scores import Z95, Estimate

YEAR_DAYS = 365.25
CENSORED, EVENT, COMPETING = range(3)
"""The kinds of a patient's last day."""
SHORT_YEAR = 365 / YEAR_DAYS
"""Follow-up that was cut off at 1,825 days has reached five years."""
_CLEAR_OF_NOISE = 4.0
"""A curve ends where the number at risk is no longer this many times its noise."""
_SEEN = 2.0
"""Follow-up has reached a time if the number still followed is this many times its noise."""


@dataclass(frozen=True, eq=False)
class Band:
    """At each point of the grid; NaN from where too few patients are left."""

    share: FloatArray
    low: FloatArray
    high: FloatArray
    at_risk: FloatArray
    """As `followed`."""


class Curve(Band):
    """Of the share without any event."""

    @property
    def survival(self) -> FloatArray:
        return self.share


B = TypeVar("B", bound=Band)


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


def counting_grid(years: Sequence[float], horizon_years: float, *, noisy: bool, points: int = 0) -> FloatArray:
    """`grid_days`, with the stated years and the horizon twice.

    For stored counts, give their number of `points`: those of the first release have each time once.
    """
    grid = grid_days(years, horizon_years, noisy=noisy)
    return grid if points == len(grid) or replays_first_release() else doubled(grid, [*years, horizon_years])


def doubled(grid: FloatArray, years: Sequence[float]) -> FloatArray:
    return np.sort(np.append(grid, grid[np.unique(points_at(grid, years))]))


def points_at(grid: FloatArray, years: Sequence[float]) -> list[int]:
    """Of a time that is there twice, the first."""
    return [int(np.abs(grid - stated * YEAR_DAYS).argmin()) for stated in years]


def is_doubled(grid: FloatArray, point: int) -> bool:
    return point + 1 < len(grid) and bool(grid[point + 1] == grid[point])


def place(days: float, kind: int, grid_days: FloatArray) -> tuple[int, int]:
    """A patient's cell in the counts."""
    if days > grid_days[-1] or (not kind and days == grid_days[-1]):
        return CENSORED, len(grid_days) - 1
    if kind:
        return int(kind), max(int(grid_days.searchsorted(days)), 1)
    after = int(grid_days.searchsorted(days, side="right"))
    if days >= SHORT_YEAR * grid_days[after] - 1e-9 and is_doubled(grid_days, after):
        return CENSORED, after + 1
    return CENSORED, after if 2 * days >= grid_days[after - 1] + grid_days[after] else after - 1


def possible(counts: FloatArray, grid_days: FloatArray | None = None) -> FloatArray:
    """No event lies at time 0, nor between a time of the grid and its repeat, so whatever is there is noise."""
    counts = counts.copy()
    counts[..., EVENT:, 0] = 0
    if grid_days is not None:
        counts[..., EVENT:, 1 + np.flatnonzero(np.diff(grid_days) == 0)] = 0
    return counts


def undoubled(counts: FloatArray, grid_days: FloatArray) -> FloatArray:
    """On the grid that has each time once."""
    return np.asarray(np.add.reduceat(counts, np.unique(grid_days, return_index=True)[1], axis=-1))


def at_risk(counts: FloatArray) -> FloatArray:
    """Those among whom each point's events occurred."""
    return np.asarray(counts.sum(axis=-2)[..., ::-1].cumsum(axis=-1)[..., ::-1])


def followed(counts: FloatArray) -> FloatArray:
    """Those who are still at risk after each point. Unless its time is repeated, the next few censorings are missed."""
    return np.concatenate([at_risk(counts)[..., 1:], counts[..., CENSORED, -1:]], axis=-1)


def noise_variances(counts: FloatArray, noise_sd: float) -> FloatArray:
    """Of each count."""
    return np.where(possible(counts) != 0, noise_sd**2, 0.0)


def is_known(counts: FloatArray, noise_sd: float) -> BoolArray:
    """The points up to which those at risk are clear of the noise."""
    least = np.maximum(_CLEAR_OF_NOISE * np.sqrt(at_risk(noise_variances(counts, noise_sd))), 0.5)
    return np.logical_and.accumulate(at_risk(possible(counts)) > least, axis=-1)


def is_seen(counts: FloatArray, noise_sd: float = 0.0) -> BoolArray:
    """The points that follow-up has reached: with five patients or, under noise, with twice its size."""
    return are_enough(followed(possible(counts)), _SEEN * np.sqrt(followed(noise_variances(counts, noise_sd))))


def are_enough(patients: FloatArray, least: FloatArray) -> BoolArray:
    """Until the first time at which they are under five, or under the `least` for that time."""
    return np.logical_and.accumulate(patients > np.maximum(least, cells.FEWEST - 0.5), axis=-1)


def curve(counts: FloatArray, noise_sd: float = 0.0) -> Curve:
    """With 95% intervals: Greenwood's on the log-log scale or, if each count has `noise_sd`, plain ones with it."""
    counts, known = possible(counts), is_known(counts, noise_sd)
    risk, events = at_risk(counts), counts[EVENT:].sum(axis=0)
    safe = np.where(known, risk, np.inf)
    survival = np.cumprod(1 - events / safe)
    survivors = np.maximum(safe - events, 1e-9)
    greenwood = np.cumsum(events / (safe * survivors))
    variance = np.maximum(greenwood, 0)
    if noise_sd:
        # The delta method: the slopes of log S at each point against the count in each cell.
        point, cell = np.indices((len(risk), len(risk)))
        by_censored, noise = greenwood[np.minimum(point, cell)], noise_variances(counts, noise_sd)
        by_event = by_censored - (cell <= point) / survivors
        variance = variance + by_censored**2 @ noise[CENSORED] + by_event**2 @ noise[EVENT:].sum(axis=0)
    errors = np.abs(survival) * np.sqrt(variance)
    low, high = interval(survival, errors, risk, noisy=noise_sd > 0)
    return band(Curve, np.minimum.accumulate(survival), low, high, counts, known)


def interval(shares: FloatArray, errors: FloatArray, risk: FloatArray, *, noisy: bool) -> tuple[FloatArray, FloatArray]:
    """Plain with noise, and otherwise on the log-log scale. At 1 or 0, the exact binomial one of those at `risk`."""
    if noisy:
        return np.clip(shares, 0, 1) - Z95 * errors, np.clip(shares, 0, 1) + Z95 * errors
    inside = np.clip(shares, 1e-12, 1 - 1e-12)
    half_width = np.minimum(Z95 * errors / -(inside * np.log(inside)), 50)
    bound = np.append(1, 0.025 ** (1 / np.maximum(risk[1:], 1)))
    ends = [shares > 1 - 1e-6, shares < 1e-6]
    low, high = inside ** np.exp(half_width), inside ** np.exp(-half_width)
    return np.select(ends, [bound, 0], low), np.select(ends, [1, 1 - bound], high)


def band(
    kind: type[B], shares: FloatArray, low: FloatArray, high: FloatArray, counts: FloatArray, known: BoolArray
) -> B:
    """Within 0 to 1, with a number at risk that noise cannot make rise."""
    bounded = np.clip([shares, np.minimum(low, shares), np.maximum(high, shares)], 0, 1)
    left = np.maximum(np.minimum.accumulate(followed(counts)), 0)
    return kind(*np.where(known, [*bounded, left], np.nan))


def may_show(counts: FloatArray, stated: Sequence[int], noise_sd: float = 0.0, cause: int | None = None) -> BoolArray:
    """The points at which a report may give the curve of one `cause`, or by default of all.

    Follow-up has reached them. Without noise, none or at least five events lie between them, and as many as can be
    are among the `stated` points.
    """
    if noise_sd:
        return is_seen(counts, noise_sd)
    events = counts[EVENT:].sum(axis=0) if cause is None else counts[cause]
    shown, seen = np.zeros(len(events), dtype=bool), is_seen(counts)
    edges = np.unique([0, *(point + 1 for point in stated if seen[point])])
    spans = cells.runs(np.add.reduceat(events[: edges[-1]], edges[:-1])) if edges[-1] else []
    # A few events after the last stated point end the curve there, and do not hide that point.
    ends = [0, *(edges[span.stop] for span in spans), len(events)]
    for first, last in pairwise(ends):
        shown[[first + run.stop - 1 for run in cells.runs(events[first:last])]] = True
    return np.asarray(shown & seen)


def reported(counts: FloatArray, stated: Sequence[int], noise_sd: float = 0.0, *, patients: float = math.inf) -> Curve:
    """The `curve`, and NaN except where it `may_show`. `patients` is as in `thinned`."""
    return thinned(curve(counts, noise_sd), may_show(counts, stated, noise_sd), counts, patients)


def thinned(whole: B, shown: BoolArray, counts: FloatArray, patients: float) -> B:
    """If noise makes the `counts` more than the `patients` that a report gives, those at risk are scaled to them."""
    scale = min(1, patients / max(float(possible(counts).sum()), 1e-9))
    scaled = replace(whole, at_risk=np.minimum(scale * whole.at_risk, patients))
    return replace(whole, **{name: np.where(shown, values, np.nan) for name, values in vars(scaled).items()})


def reaches_a_year(
    patients: float, noise_sd: float, years: Sequence[float], horizon_years: float, *, kinds: int = 2
) -> bool:
    """For a forecast: whether a curve should get to the first of the stated `years`, if a quarter have left by then."""
    cells_left = kinds * (len(grid_days(years, horizon_years, noisy=True)) - 2) + len({*years, horizon_years})
    return 0.75 * patients > max(_CLEAR_OF_NOISE * noise_sd * math.sqrt(cells_left), 4 * cells.FEWEST)


def median_days(survival: FloatArray, grid_days: FloatArray) -> float:
    """Where the curve, drawn straight between its points, falls to a half; NaN if it never does."""
    survival, grid_days = survival[np.isfinite(survival)], grid_days[np.isfinite(survival)]
    below = np.flatnonzero(survival <= 0.5)
    if not len(below) or not below[0]:
        return math.nan
    pair = [below[0], below[0] - 1]
    return float(np.interp(0.5, survival[pair], grid_days[pair]))


def median_follow_up_days(counts: FloatArray, grid_days: FloatArray, noise_sd: float = 0.0) -> Estimate:
    """By reverse Kaplan-Meier (Schemper and Smith 1996), in which censoring is the event.

    NaN for what lies past the horizon or in the noise, or rests on fewer than five patients.
    """
    counts = possible(counts, grid_days)
    # A point's censorings reach half way to the next point, and its events came before them.
    ends_days, ended = np.append(0, (grid_days[1:] + grid_days[:-1]) / 2), counts[EVENT:].sum(axis=0)
    reverse = np.array([ended, np.append(0, counts[CENSORED, :-1])])
    reverse[CENSORED, -1] += counts[CENSORED, -1]
    found = curve(reverse, noise_sd)
    rests_on = np.minimum(reverse[EVENT].cumsum(), at_risk(reverse))[np.argmax(found.share <= 0.5)]
    if not (found.share <= 0.5).any() or cells.too_few(rests_on, noise_sd):
        return Estimate(math.nan, math.nan, math.nan)
    return Estimate(*(median_days(shares, ends_days) for shares in (found.share, found.low, found.high)))


def log_rank(counts: FloatArray, noise_sd: float = 0.0) -> LogRank | None:
    """Of the event, from (group, kind, point). Groups that are empty, or lost in the noise, take no part."""
    counts = possible(counts)
    counts = counts[is_known(counts, noise_sd)[:, 0]]
    if len(counts) < 2:
        return None
    risks, all_events = at_risk(counts), counts[:, EVENT].sum(axis=0)
    known = is_known(counts.sum(axis=0), noise_sd * math.sqrt(len(counts)))
    risk = np.where(known, risks.sum(axis=0), np.inf)
    shares, hazard = risks / risk, all_events / risk
    excess = (counts[:, EVENT] * known - shares * all_events).sum(axis=1)
    weights = np.where(known, all_events * (1 - hazard) / np.maximum(1 - 1 / risk, 1e-9), 0)
    covariance = np.diag(shares @ weights) - (shares * weights) @ shares.T
    # The noise, by the delta method: the slopes of each group's excess against each count.
    membership = (np.eye(len(counts))[:, :, None] - shares[:, None, :]) * known
    by_others, noise = -(membership * hazard).cumsum(axis=2), noise_variances(counts, noise_sd)
    for kind in range(counts.shape[1]):
        slopes = by_others + membership if kind == EVENT else by_others
        covariance += np.einsum("ghk,fhk,hk->gf", slopes, slopes, noise[:, kind])
    freedom = int(np.linalg.matrix_rank(covariance[1:, 1:], tol=1e-6))
    if not freedom:
        return None
    statistic = max(float(excess[1:] @ np.linalg.pinv(covariance[1:, 1:]) @ excess[1:]), 0)
    return LogRank(statistic, freedom, float(chdtrc(freedom, statistic)))
