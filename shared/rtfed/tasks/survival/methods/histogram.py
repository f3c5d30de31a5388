"""Every held-out score of a survival model, from one histogram of predicted risk against time and outcome."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtri

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.privacy.release import Release
from rtfed.schema.scores import Metric, Point, Score
from rtfed.scores import binary, kaplan_meier
from rtfed.scores.concordance import c_index
from rtfed.scores.kaplan_meier import YEAR_DAYS, points_at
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
_GROUP_EDGES = (-0.45, 0.45)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Risks are in about their own standard deviations from the average patient's."""

    grid_days: FloatArray
    risk_edges: FloatArray
    risks: FloatArray
    """Those that stand for each bin."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.risks), 2, len(self.grid_days)

    def release(
        self, name: str, scored: Callable[[Row, FloatArray], tuple[float, float] | None], parameters: int
    ) -> Release[Row]:
        """`scored` gives a patient's risk and their signed days."""

        def counts(row: Row, weights: FloatArray) -> FloatArray:
            numbers = np.zeros(self.shape)
            if (pair := scored(row, weights)) and math.isfinite(pair[0]):
                risk, days = pair
                numbers[self.risk_edges.searchsorted(risk)][kaplan_meier.place(abs(days), days > 0, self.grid_days)] = 1
            return numbers

        summary = "A histogram of the predicted risk against the time to the event, or to the end of follow-up."
        size = math.prod(self.shape)
        return Release(name=name, summary=summary, function=counts, size=size, parameters=parameters, clip=1, share=1)

    def main_score(self, total: Total, *, with_error: bool = True) -> Score | None:
        return c_index(total.value.reshape(self.shape), total.noise_sd, with_error=with_error)

    def scores(self, total: Total, years: Sequence[float], survival: FloatArray, days: FloatArray) -> dict[str, Score]:
        """`survival` is (bin, point of the grid) and `days` is by bin, both as the model predicts them.

        The curve of `patients/GROUP` has their Kaplan-Meier against their predicted survival, at each of `years`.
        """
        counts, sd = total.value.reshape(self.shape), total.noise_sd
        found: dict[str, Score] = {}
        if main := self.main_score(total):
            found[METRIC.name] = main
        groups = np.searchsorted(_GROUP_EDGES, self.risks)
        for label, members in {"all": groups >= 0, **{n: groups == i for i, n in enumerate(RISK_GROUPS)}}.items():
            curve = kaplan_meier.curve(counts[members].sum(axis=0), sd * math.sqrt(members.sum()))
            sizes = np.maximum(counts[members].sum(axis=(1, 2)), 1e-9)
            predicted, patients = sizes @ survival[members] / sizes.sum(), float(sizes.sum())
            points: list[Point | None] = []
            for point in points_at(self.grid_days, years):
                # A curve that has reached 0 stays there, though nobody is left at risk.
                known = np.isfinite(curve.survival[point]) or (not sd and (curve.survival[:point] < 1e-9).any())
                x, y, low, high = np.nan_to_num([predicted, curve.survival, curve.low, curve.high])[:, point].tolist()
                points.append(Point(x, y, patients, low, high) if known else None)
            found[f"patients/{label}"] = Score(patients, curve=tuple(points))
        return found | self._time_errors(counts, sd, days) | self._early_and_late(counts, sd)

    def _time_errors(self, counts: FloatArray, noise_sd: float, days: FloatArray) -> dict[str, Score]:
        """The error in days, of those who had the event; and the AUC for having it by the median time."""
        found = {}
        events, middles = counts[:, 1, 1:], (self.grid_days[1:] + self.grid_days[:-1]) / 2
        if (count := float(events.sum())) > max(4 * noise_sd * math.sqrt(events.size), 0.5):
            errors = np.abs(days[:, None] - middles)
            mean = float((events * errors).sum() / count)
            found["error_days"] = Score(max(mean, 0), count, noise_sd * float(np.linalg.norm(errors - mean)) / count)
        whole = kaplan_meier.curve(counts.sum(axis=0), noise_sd * math.sqrt(len(counts))).survival
        if len(past := np.flatnonzero(whole <= 0.5)):
            early = counts[:, 1, 1 : past[0] + 1].sum(axis=1)
            late = counts[:, 0, past[0] :].sum(axis=1) + counts[:, 1, past[0] + 1 :].sum(axis=1)
            cells = max(past[0], 2 * (len(self.grid_days) - past[0]))
            if auc := binary.auc(Total(np.concatenate([late, early]), noise_sd * math.sqrt(cells))):
                found["auc_at_median"] = auc
        return found

    def _early_and_late(self, counts: FloatArray, noise_sd: float) -> dict[str, Score]:
        """The log of the higher-risk group's hazard over the lower's, in the early and the late half of the events."""
        events = counts[:, 1, 1:]
        days = (kaplan_meier.at_risk(counts)[:, 1:] - events / 2) * np.diff(self.grid_days)
        turn = 1 + int(np.abs(events.sum(axis=0).cumsum() - events.sum() / 2).argmin())
        sides, found = (self.risks > _GROUP_EDGES[1], self.risks < _GROUP_EDGES[0]), {}
        for period, times in (("early", slice(turn)), ("late", slice(turn, None))):
            dead, exposed = (np.array([values[side, times].sum() for side in sides]) for values in (events, days))
            noise = noise_sd**2 * events[sides[0], times].size
            if dead.min() > max(2 * math.sqrt(noise), 0.5) and exposed.min() > 0:
                error, weight = math.sqrt((1 / dead + noise / dead**2).sum()), float(1 / (1 / dead).sum())
                found[f"log_ratio_{period}"] = Score(float(-np.diff(np.log(dead / exposed))[0]), weight, error=error)
        return found


@cache
def histogram_for(years: tuple[float, ...], horizon_years: float, *, noisy: bool) -> Histogram:
    """With noise, 5 risks by the stated `years`. Without, 80 risks by about 50 times up to the horizon."""
    stated = np.array([0, years[0] / 2, *years, horizon_years])
    if noisy:
        edges, risks = np.array([-1, -0.3, 0.3, 1]), np.array([-1.5, -0.63, 0, 0.63, 1.5])
        return Histogram(np.unique(stated) * YEAR_DAYS, edges, risks)
    times = np.concatenate([stated, horizon_years * np.linspace(0, 1, 49) ** 2])
    quantiles = 1.5 * ndtri(np.linspace(0, 1, 161)[1:-1])
    return Histogram(np.unique(times.round(12)) * YEAR_DAYS, quantiles[1::2], quantiles[::2])
