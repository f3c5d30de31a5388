"""Scores a model on groups of patients, such as the held-out and the training ones, and pools their sums."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites, Total
from rtfed.privacy.release import F, Part, Release
from rtfed.scores import ranks

TRAINING_SHARE = 0.27
"""Of a model's budget, to score it on its training patients too."""
_HISTOGRAM_SHARE, _CALIBRATION_SHARE = 0.17, 0.12
"""Of a group's budget. The ranks have the rest."""
_NOISE_IN_PATIENTS = 100.0
"""A unit of the noise's variance blurs a sum of ranks about as much as the chance in this many patients does."""


@dataclass(frozen=True)
class Scoring(Generic[F]):
    """The sums that score a model on one group. Without noise a fine histogram is enough."""

    histogram: Release[F]
    ranks: Release[F] | None = None
    calibration: Release[F] | None = None
    """With noise, further sums that take the histogram's parameters."""

    @property
    def releases(self) -> list[Release[F]]:
        return list(filter(None, (self.histogram, self.ranks, self.calibration)))

    def planned(self, *, share: float, parts: frozenset[Part], by_site: bool = False) -> "Scoring[F]":
        """For the patients of these `parts`, with this `share` of their budget."""

        def given(release: Release[F], fraction: float) -> Release[F]:
            return replace(release, share=fraction * share, parts=parts, by_site=by_site)

        if self.ranks is None:
            return Scoring(given(self.histogram, 1))
        further = _CALIBRATION_SHARE if self.calibration else 0
        return Scoring(
            given(self.histogram, _HISTOGRAM_SHARE),
            given(self.ranks, 1 - _HISTOGRAM_SHARE - further),
            self.calibration and given(self.calibration, further),
        )


Scored = Callable[[F, FloatArray], tuple[float, float] | None]
"""From a patient's features and a model's parameters to their predicted risk and their label. None leaves them out."""
Group = tuple[Scoring[F], FloatArray | Callable[[], FloatArray]]
"""With the model's parameters, or with what finds them once the earlier groups are counted."""


@dataclass(frozen=True, eq=False)
class Sums:
    """Of all the groups. With noise each is weighted by how clear of it it is, and the counts are effective ones."""

    histogram: Total
    ranks: Total | None = None
    unweighted_ranks: Total | None = None
    by_site: Mapping[str, "Sums"] = field(default_factory=dict)
    """Of the first group, if its sums are by site."""
    guide: FloatArray = field(default_factory=lambda: np.zeros(0))
    """By which the patients found their ranks."""
    calibration: Total | None = None
    of_groups: Sequence[Total] = ()
    """Without noise, each group's own histogram."""


def pooled(totals: Collection[Total], weights: FloatArray | float = 1.0) -> Total:
    factors = np.broadcast_to(weights, len(totals))
    noise_sd = math.hypot(*(factors * [total.noise_sd for total in totals]))
    return Total(factors @ np.array([total.value for total in totals]), noise_sd)


def summed(federation: Sites, groups: Sequence[Group[F]], guide_of: Callable[[Total], FloatArray]) -> Sums:
    """Every group's histogram; and then with noise their ranks, by the guide that the pooled histogram gives."""
    models, counted = [], []
    for scoring, parameters in groups:
        models.append(parameters() if callable(parameters) else parameters)
        counted.append(_by_site(federation, scoring.histogram, models[-1]))
    histograms = [pooled(totals.values()) for totals in counted]
    if groups[0][0].ranks is None:
        by_site = {site: Sums(total) for site, total in counted[0].items() if site}
        return Sums(pooled(histograms), by_site=by_site, of_groups=histograms)
    cells = histograms[0].value.size
    patients = [float(total.value.sum()) - total.noise_sd * math.sqrt(cells) for total in histograms]
    guide = guide_of(pooled(histograms, _weights(histograms, patients, cells)))
    ranked = [
        _by_site(federation, scoring.ranks, np.append(model, guide))
        for (scoring, _), model in zip(groups, models, strict=True)
        if scoring.ranks
    ]
    totals = [pooled(of_group.values()) for of_group in ranked]
    patients = [count.value - count.noise_sd for count, _ in map(ranks.counts, totals)]
    weights = _weights(totals, patients, _NOISE_IN_PATIENTS)
    further = [
        _by_site(federation, scoring.calibration, model)
        for (scoring, _), model in zip(groups, models, strict=True)
        if scoring.calibration
    ]
    by_site = {
        site: Sums(total, ranked[0][site], guide=guide, calibration=further[0][site] if further else None)
        for site, total in counted[0].items()
        if site
    }
    calibration = pooled([pooled(of_group.values()) for of_group in further], weights) if further else None
    return Sums(pooled(histograms, weights), pooled(totals, weights), pooled(totals), by_site, guide, calibration)


def _by_site(federation: Sites, release: Release[F], parameters: FloatArray) -> dict[str, Total]:
    """A masked sum has no site's name."""
    if release.by_site:
        return federation.sum_by_site(release, parameters)
    return {"": federation.sum(release, parameters)}


def _weights(totals: Sequence[Total], patients: Sequence[float], noise_in_patients: float) -> FloatArray:
    """The inverse of each group's variance for a patient, scaled so that the counts are Kish's effective ones."""
    sizes = np.maximum(patients, 1e-3)
    weights = sizes / (sizes + noise_in_patients * np.array([total.noise_sd for total in totals]) ** 2)
    return np.asarray(weights * (weights @ sizes) / (weights**2 @ sizes))
