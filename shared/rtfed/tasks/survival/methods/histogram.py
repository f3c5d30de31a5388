"""Every score of a survival model, from a histogram of predicted risk against time and outcome, and from ranks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.privacy.release import Release
from rtfed.report import cells
from rtfed.schema.layout import Layout
from rtfed.schema.scores import Metric, Point, Score
from rtfed.scores import binary, incidence, kaplan_meier, ranks
from rtfed.scores.at_a_time import Outcomes
from rtfed.scores.concordance import c_index, from_ranks, pairs_of, shares_over_time
from rtfed.scores.groups import Scored, Sums
from rtfed.scores.histograms import cumulative, gap_in
from rtfed.scores.kaplan_meier import CENSORED, COMPETING, EVENT, YEAR_DAYS, points_at
from rtfed.scores.optimism import Pairs
from rtfed.tabular.rows import Row

METRIC = Metric(
    name="c_index",
    label="C-index",
    unit="",
    higher_is_better=True,
    meaning="The C-index is the chance that, of two patients, the one who has the event first was given the higher"
    " risk; 0.5 is a coin's.",
    decimals=3,
    untrained=0.5,
)
RISK_GROUPS = ("lower", "middle", "higher")
_AT_MEDIAN = "auc_at_median"
_NEAR_A_HALF = 0.4
"""With noise the grid is coarse. Its first time past the median stands for that only if survival is still this."""
_GROUP_EDGES = (-0.45, 0.45)
_GUIDE_RISKS = np.linspace(-3.5, 3.5, 29)
_NORMAL_TO_WITHIN = 0.08
"""How far the share of patients in a bin of risk is apt to be from a normal distribution's."""

Competes = Callable[[Row], bool] | None
"""Whether a patient's follow-up ended with a competing event."""


def auc_name(years: float) -> str:
    return f"auc_at_{years:g}y"


@dataclass(frozen=True, eq=False)
class Histogram:
    """Risks are in about their own standard deviations from the average patient's."""

    grid_days: FloatArray
    """With each stated year twice, as in `kaplan_meier`."""
    risk_edges: FloatArray
    risks: FloatArray
    """Those that stand for each bin."""
    kinds: int = 2

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.risks), self.kinds, len(self.grid_days)

    def release(self, name: str, scored: Scored[Row], parameters: int, competes: Competes = None) -> Release[Row]:
        """`scored` gives a patient's risk and their signed days."""

        def counts(row: Row, weights: FloatArray) -> FloatArray:
            numbers = np.zeros(self.shape)
            if (pair := scored(row, weights)) and math.isfinite(pair[0]):
                numbers[self.cell(*pair, competes=bool(competes and competes(row)))] = 1
            return numbers

        summary = "A histogram of the predicted risk against the time to the event, or to the end of follow-up."
        size = math.prod(self.shape)
        return Release(name=name, summary=summary, function=counts, size=size, parameters=parameters, clip=1, share=1)

    def cell(self, risk: float, signed_days: float, *, competes: bool) -> tuple[int, int, int]:
        kind = EVENT if signed_days > 0 else COMPETING if competes else CENSORED
        return int(self.risk_edges.searchsorted(risk)), *kaplan_meier.place(abs(signed_days), kind, self.grid_days)

    def counts(self, total: Total) -> FloatArray:
        return kaplan_meier.possible(total.value.reshape(self.shape), self.grid_days)

    def ranks_release(self, histogram: Release[Row], scored: Scored[Row], competes: Competes = None) -> Release[Row]:
        """A patient comes first in a pair with those who outlive their event, and second with the earlier events."""
        layout, grid_days = self._guide_layout, self._days

        def ranked(row: Row, weights: FloatArray, guide: FloatArray) -> ranks.Ranked | None:
            if (pair := scored(row, weights)) is None:
                return None
            (risk, days), given = pair, layout.unpack(guide)
            if days > grid_days[-1] or (competes and competes(row)):
                days = -grid_days[-1]
            first, second = (float(np.interp(abs(days), grid_days, part)) for part in (given.first, given.second))
            return ranks.Ranked(float(np.interp(risk, _GUIDE_RISKS, given.below)) - 0.5, first * (days > 0), second)

        return ranks.release(histogram, ranked, layout.size, expects=False)

    def guide(self, total: Total) -> FloatArray:
        """The share of patients below each risk; and for each time, the weights of `ranks.Ranked`."""
        counts = self.counts(total)
        patients, noise_variance = max(counts.sum(), 1), total.noise_sd**2 * np.count_nonzero(counts[0])
        trust = 1 / (1 + noise_variance / (_NORMAL_TO_WITHIN * patients) ** 2)
        normal = np.diff(ndtr([-np.inf, *self.risk_edges, np.inf]))
        shares = np.maximum(trust * counts.sum(axis=(1, 2)) / patients + (1 - trust) * normal, 0.02)
        # Straight between the bins' edges on the probit scale, as a normal distribution would be.
        probits = ndtri(cumulative(shares)[1:-1])
        beyond = _GUIDE_RISKS - np.clip(_GUIDE_RISKS, *self.risk_edges[[0, -1]])
        slope = np.ptp(probits) / np.ptp(self.risk_edges)
        below = ndtr(np.interp(_GUIDE_RISKS, self.risk_edges, probits) + slope * beyond)
        outliving, events = shares_over_time(self._paired(counts).sum(axis=0), total.noise_sd * math.sqrt(len(counts)))
        # The second weight counts only against itself, so it is made as large as the clip allows.
        factor = np.min(np.sqrt(1 - outliving[1:] ** 2) / events[1:])
        return self._guide_layout.pack(below=below, first=outliving, second=factor * events)

    @cached_property
    def _days(self) -> FloatArray:
        return np.unique(self.grid_days)

    @cached_property
    def _guide_layout(self) -> Layout:
        return Layout(below=len(_GUIDE_RISKS), first=len(self._days), second=len(self._days))

    def _paired(self, counts: FloatArray) -> FloatArray:
        """As the C-index takes them: a patient with a competing event outlives every event (Wolbers et al. 2009)."""
        plain = kaplan_meier.undoubled(counts, self.grid_days)
        plain[:, CENSORED, -1] += plain[:, COMPETING:].sum(axis=(1, 2))
        return plain[:, :COMPETING]

    def main_score(self, total: Total, *, with_error: bool = True) -> Score | None:
        counts = self.counts(total)
        joined = np.maximum(self._paired(1.0 * (counts != 0)), 1) if total.noise_sd else 1.0
        return c_index(self._paired(counts), total.noise_sd, joined=joined, with_error=with_error)

    def scores(
        self, sums: Sums, years: Sequence[float], without: FloatArray, days: FloatArray, *, reported: bool = False
    ) -> dict[str, Score]:
        """As the model predicts them, `without` is the share without the event by (bin, year), and `days` the median
        time by bin. What is NaN is not scored, nor are the `years` that `without` does not reach.

        The curve of `patients/GROUP` has their actual against their predicted share, at each of `years`. If they are
        `reported` and have no noise, nothing in them rests on fewer than five patients.
        """
        counts, sd = self.counts(sums.histogram), sums.histogram.noise_sd
        found: dict[str, Score] = {}
        if reported and cells.too_few(counts[:, EVENT].sum(), sd):
            return found
        by_risk, of_a_bin = counts.sum(axis=(1, 2)), sd * math.sqrt(np.count_nonzero(counts[0]))
        gap = gap_in(by_risk, of_a_bin)
        if sums.ranks:
            ties = ranks.ties_in(by_risk, of_a_bin, gap)
            main = from_ranks(sums.ranks, self._paired(counts).sum(axis=0), sd * math.sqrt(len(counts)), ties)
        else:
            main = self.main_score(sums.histogram)
        if main:
            found[METRIC.name] = main
        stated = points_at(self.grid_days, years)
        for year, point in list(zip(years, stated, strict=True))[: without.shape[1]]:
            outcomes = Outcomes(counts, point, sd)
            if outcomes.is_clear and (auc := outcomes.auc(gap)):
                found[auc_name(year)] = auc
        groups = np.searchsorted(_GROUP_EDGES, self.risks)
        hidden = cells.hidden(np.bincount(groups, by_risk), sd) & reported
        shown = {name: groups == number for number, name in enumerate(RISK_GROUPS) if not hidden[number]}
        for label, members in {"all": groups >= 0, **shown}.items():
            found[f"patients/{label}"] = _calibration(counts[members], sd, without[members], stated, reported)
        if reported and not sd:
            events = (np.eye(len(RISK_GROUPS))[:, groups] @ counts[:, EVENT]).cumsum(axis=1)[:, stated]
            found |= _covered(found, events)
        plain = kaplan_meier.undoubled(counts, self.grid_days)
        if np.isfinite(days).all():
            found |= self._time_errors(plain, sd, days, gap)
        return found | self._early_and_late(plain, sd, reported)

    def _time_errors(self, counts: FloatArray, noise_sd: float, days: FloatArray, gap: float) -> dict[str, Score]:
        """The error in days, of those who had the event; and the AUC for having it by the median time."""
        found = {}
        events, middles = counts[:, 1, 1:], (self._days[1:] + self._days[:-1]) / 2
        if (count := float(events.sum())) > max(4 * noise_sd * math.sqrt(events.size), 0.5):
            errors = np.abs(days[:, None] - middles)
            mean = float((events * errors).sum() / count)
            found["error_days"] = Score(max(mean, 0), count, noise_sd * float(np.linalg.norm(errors - mean)) / count)
        if (by_median := self._by_median(counts, noise_sd)) and (auc := binary.auc(by_median, gap)):
            found[_AT_MEDIAN] = auc
        return found

    def _by_median(self, counts: FloatArray, noise_sd: float) -> Total | None:
        """By bin, those without the event by the median time and then those with it. None if it is not reached."""
        whole = kaplan_meier.curve(counts.sum(axis=0), noise_sd * math.sqrt(len(counts))).survival
        if not len(past := np.flatnonzero(whole <= 0.5)) or (noise_sd and whole[past[0]] < _NEAR_A_HALF):
            return None
        early = counts[:, 1, 1 : past[0] + 1].sum(axis=1)
        late = counts[:, 0, past[0] :].sum(axis=1) + counts[:, 1, past[0] + 1 :].sum(axis=1)
        cells = max(past[0], 2 * (len(self._days) - past[0]))
        return Total(np.concatenate([late, early]), noise_sd * math.sqrt(cells))

    def pairs(self, counts: FloatArray, years: Sequence[float]) -> dict[str, Pairs]:
        """Of the C-index and each AUC, from exact counts."""
        found = {METRIC.name: pairs_of(self._paired(counts))}
        for year, point in zip(years, points_at(self.grid_days, years), strict=True):
            if (outcomes := Outcomes(counts, point)).is_clear:
                _, chance_sd = Pairs.of(*outcomes.counted)
                found[auc_name(year)] = Pairs(Pairs.of(outcomes.cases, outcomes.controls).tied, chance_sd)
        if by_median := self._by_median(kaplan_meier.undoubled(counts, self.grid_days), 0.0):
            found[_AT_MEDIAN] = Pairs.of(*by_median.value.reshape(2, -1))
        return found

    def _early_and_late(self, counts: FloatArray, noise_sd: float, reported: bool) -> dict[str, Score]:
        """The log of the higher-risk group's hazard over the lower's, in the early and the late half of the events."""
        events = counts[:, 1, 1:]
        days = (kaplan_meier.at_risk(counts)[:, 1:] - counts[:, EVENT:, 1:].sum(axis=1) / 2) * np.diff(self._days)
        turn = 1 + int(np.abs(events.sum(axis=0).cumsum() - events.sum() / 2).argmin())
        sides, found = (self.risks > _GROUP_EDGES[1], self.risks < _GROUP_EDGES[0]), {}
        for period, times in (("early", slice(turn)), ("late", slice(turn, None))):
            dead, exposed = (np.array([values[side, times].sum() for side in sides]) for values in (events, days))
            noise = noise_sd**2 * events[sides[0], times].size
            if reported and cells.too_few(dead.min(), noise_sd):
                continue
            if dead.min() > max(2 * math.sqrt(noise), 0.5) and exposed.min() > 0:
                error, weight = math.sqrt((1 / dead + noise / dead**2).sum()), float(1 / (1 / dead).sum())
                found[f"log_ratio_{period}"] = Score(float(-np.diff(np.log(dead / exposed))[0]), weight, error=error)
        return found


def _covered(found: Mapping[str, Score], events: FloatArray) -> dict[str, Score]:
    """The groups' scores, where no hidden figure follows from that of all. `events` are by (group, stated time)."""
    names = [f"patients/{label}" for label in RISK_GROUPS]
    curves = [list(found[name].curve) if name in found else [None] * events.shape[1] for name in names]
    for time, so_far in enumerate(events.T):
        hidden = [count for count, curve in zip(so_far, curves, strict=True) if count and not curve[time]]
        shown = [group for group in so_far.argsort() if so_far[group] and curves[group][time]]
        if hidden and shown and (len(hidden) == 1 or cells.too_few(sum(hidden))):
            curves[shown[0]][time] = None
    pairs = zip(names, curves, strict=True)
    return {name: replace(found[name], curve=tuple(curve)) for name, curve in pairs if name in found}


def _calibration(
    counts: FloatArray, noise_sd: float, without: FloatArray, stated: Sequence[int], reported: bool
) -> Score:
    """Of these bins together: by Kaplan-Meier or, with a competing event, by one less the cumulative incidence."""
    sizes, pooled, sd = np.maximum(counts.sum(axis=(1, 2)), 1e-9), counts.sum(axis=0), noise_sd * math.sqrt(len(counts))
    if len(pooled) > COMPETING:
        risk = incidence.curve(pooled, EVENT, sd)
        actual = 1 - np.array([risk.share, risk.high, risk.low])
    else:
        curve = kaplan_meier.curve(pooled, sd)
        actual = np.array([curve.share, curve.low, curve.high])
    is_followed = kaplan_meier.followed(pooled) > 0.5
    may_show = kaplan_meier.may_show(pooled, stated, sd, EVENT) if reported else is_followed
    predicted, patients = sizes @ without / sizes.sum(), float(sizes.sum())
    points: list[Point | None] = []
    for point, x in zip(stated, np.append(predicted, [np.nan] * len(stated)).tolist(), strict=False):
        # A curve that has reached 0 stays there, though nobody is left at risk.
        has_ended = not reported and not sd and (actual[0, : point + 1] < 1e-9).any()
        is_known = math.isfinite(x) and (has_ended or (np.isfinite(actual[0, point]) and may_show[point]))
        y, low, high = np.nan_to_num(actual[:, point]).tolist()
        points.append(Point(x, y, patients, low, high) if is_known else None)
    return Score(patients, curve=tuple(points))


@cache
def histogram_for(years: tuple[float, ...], horizon_years: float, *, noisy: bool, kinds: int = 2) -> Histogram:
    """With noise, 5 risks by the stated `years`. Without, 80 risks by about 50 times up to the horizon."""
    times = np.array([0, years[0] / 2, *years, horizon_years])
    if noisy:
        edges, risks = np.array([-1, -0.3, 0.3, 1]), np.array([-1.5, -0.63, 0, 0.63, 1.5])
    else:
        times = np.concatenate([times, horizon_years * np.linspace(0, 1, 49) ** 2])
        quantiles = 1.5 * ndtri(np.linspace(0, 1, 161)[1:-1])
        edges, risks = quantiles[1::2], quantiles[::2]
    return Histogram(kaplan_meier.doubled(np.unique(times.round(12)) * YEAR_DAYS, years), edges, risks, kinds)
