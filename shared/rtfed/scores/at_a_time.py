"""Who has had the event by a chosen time, weighted for censoring: the AUC at that time, and the decision curve.

From `kaplan_meier`'s counts, for each bin of rising risk. A case has the event by the time. A control has not: they are
still followed, or have had a competing event. Each weighs 1 / G, where G is the chance of having been followed that
long, by reverse Kaplan-Meier on all patients (Uno et al. 2007; Blanche et al. 2013). Errors are by the delta method on
every count, so they allow for G being estimated.
"""

import math
from dataclasses import replace

import numpy as np

from rtfed.arrays import BoolArray, FloatArray
from rtfed.report import cells
from rtfed.schema.scores import Point, Score, around
from rtfed.scores import decision, kaplan_meier
from rtfed.scores.histograms import concordance, tied_share
from rtfed.scores.kaplan_meier import CENSORED, COMPETING, EVENT

_MOST_NOISE_IN_AUC = 0.1
_MOST_NOISE_IN_BENEFIT = 0.15
"""Against the share with the event, which is the most that it could be."""


class Outcomes:
    """At a `point` of the grid, whose time must be repeated. `counts` are (bin, kind, point), and `possible`."""

    def __init__(self, counts: FloatArray, point: int, noise_sd: float = 0.0) -> None:
        self._counts, self._noise_sd = counts, noise_sd
        self._noise = kaplan_meier.noise_variances(counts, noise_sd)
        pooled, pooled_sd = counts.sum(axis=0), noise_sd * math.sqrt(len(counts))
        kinds, places = np.indices(pooled.shape)
        self._is_case = (kinds == EVENT) & (places <= point)
        self._is_control = (places > point) | (kinds == COMPETING)
        risk = np.maximum(kaplan_meier.at_risk(pooled), 1e-9)
        # 1 / G grows at each point by those left after its events, over those left after its censorings too.
        followed, earlier = np.append(risk[1:], 1), np.arange(len(risk)) <= point
        before, after = np.where(earlier, [np.maximum(followed + pooled[CENSORED], 1e-9), followed], 1)
        self._weights, self._before, self._after = np.append(1, np.cumprod(before / after)[:-1]), before, after
        self._earlier = earlier
        self.cases, self.controls = (
            np.tensordot(counts, role * self._weights) for role in (self._is_case, self._is_control)
        )
        self.counted = np.array([np.tensordot(counts, role) for role in (self._is_case, self._is_control)])
        """(cases and controls, bin), without weights."""
        least = np.sqrt([np.tensordot(self._noise, role).sum() for role in (self._is_case, self._is_control)])
        self.is_clear = bool(
            kaplan_meier.is_known(pooled, pooled_sd)[point]
            and kaplan_meier.is_seen(pooled, pooled_sd)[point]
            and kaplan_meier.are_enough(self.counted.sum(axis=1), 2 * least).all()
        )
        """Whether the cases, the controls and those still followed are five or more, and stand out of any noise."""

    def auc(self, gap: float = 0.0) -> Score | None:
        """The cumulative/dynamic AUC. None if it is lost in the noise. `gap` is that of `histograms.gap_in`."""
        cases, controls = float(self.cases.sum()), float(self.controls.sum())
        below = (self.controls.cumsum() - self.controls / 2) / controls
        above = 1 - (self.cases.cumsum() - self.cases / 2) / cases
        area = float(self.cases @ below / cases)
        slopes = self._slopes((below - area) / cases, (above - area) / controls) * (self._counts != 0)
        pairs, tied = float(self.counted.sum(axis=1).prod()), tied_share(self._counts.sum(axis=(1, 2)))
        found = concordance(area, pairs, self._counts, slopes, self._noise_sd, [(1 - gap) * tied])
        return found if found.noise_sd < _MOST_NOISE_IN_AUC else None

    def decision_curves(self, thresholds: FloatArray, *, reported: bool) -> dict[str, Score]:
        """As `decision` has them. The `thresholds` are the predicted risks that part the bins."""
        bins, shown = np.arange(len(self.cases)), self._may_part(reported)
        share = self._mean(np.ones(len(bins)), np.zeros(len(bins)))
        over_none: list[Point | None] = []
        over_all: list[Point | None] = []
        for place, threshold in enumerate(thresholds.tolist()):
            odds, treated, spared = threshold / max(1 - threshold, 1e-9), 1.0 * (bins > place), 1.0 * (bins <= place)
            benefit, gain = self._mean(treated, -odds * treated), self._mean(-spared, odds * spared)
            is_given = shown[place] and benefit.noise_sd <= _MOST_NOISE_IN_BENEFIT * share.value
            for points, found in ((over_none, benefit), (over_all, gain)):
                value, low, high = around(found.value, found.error or 0)
                points.append(Point(threshold, value, found.weight, low, high) if is_given else None)
        if not any(over_none):
            return {}
        return {
            decision.OVER_NONE: replace(share, curve=tuple(over_none)),
            decision.OVER_ALL: Score(0.0, share.weight, curve=tuple(over_all)),
        }

    def _may_part(self, reported: bool) -> BoolArray:
        """The bins after which a threshold leaves no handful of cases or controls between it and the next."""
        if not reported:
            return np.ones(len(self.cases), dtype=bool)
        return np.isin(np.arange(len(self.cases)), [run.stop - 1 for run in cells.runs(self.counted, self._noise_sd)])

    def _mean(self, of_case: FloatArray, of_control: FloatArray) -> Score:
        """Of a number that each bin gives its cases and its controls."""
        patients = float(self.cases.sum() + self.controls.sum())
        value = float(of_case @ self.cases + of_control @ self.controls) / patients
        slopes = self._slopes((of_case - value) / patients, (of_control - value) / patients)
        noise, sampling = float((self._noise * slopes**2).sum()), max(float((self._counts * slopes**2).sum()), 0)
        return Score(value, patients, math.sqrt(noise), math.sqrt(sampling + noise))

    def _slopes(self, by_case: FloatArray, by_control: FloatArray) -> FloatArray:
        """Against each count, from those against each bin's weighted cases and controls."""
        direct = (by_case[:, None, None] * self._is_case + by_control[:, None, None] * self._is_control) * self._weights
        # A point's step in log G reaches the weights at all later points.
        later = kaplan_meier.followed((direct * self._counts).sum(axis=0)) * self._earlier
        if_followed = later / self._before - later / self._after
        slopes = direct + (if_followed.cumsum() - if_followed)
        slopes[:, CENSORED] += later / self._before
        return np.asarray(slopes)
