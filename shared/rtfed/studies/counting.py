"""Hears a study's first count of its patients, and tells from it whether the study is hopeless."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation, Total
from rtfed.privacy.release import EVERYONE, Release
from rtfed.privacy.training import Training
from rtfed.schema.study import Study
from rtfed.studies.forecast import Forecaster
from rtfed.studies.forecast_words import rounded_up

_BENEFIT_OF_THE_DOUBT = 1.645
"""In standard deviations of the count's noise. A study that just answers is stopped at most one time in twenty."""


@dataclass(frozen=True)
class Count:
    """Of the patients at all sites, held out or not."""

    patients: float
    noise_sd: float


class Counting:
    """The same federation. It keeps the first total of a release that has a `count_at`, and tells `on_count`."""

    def __init__(self, federation: Federation, study: Study, on_count: Callable[[Count], None] | None = None) -> None:
        self.rng, self.start = federation.rng, federation.start
        self.count: Count | None = None
        self._federation, self._training_share, self._on_count = federation, 1 - study.held_out_share, on_count

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        total = self._federation.sum(release, parameters)
        self._hear(release, [total])
        return total

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        totals = self._federation.sum_by_site(release, parameters)
        self._hear(release, totals.values())
        return totals

    def train(self, training: Training[Any], start: FloatArray, patients: float, public: ArrayLike = ()) -> FloatArray:
        return self._federation.train(training, start, patients, public)

    def _hear(self, release: Release[Any], totals: Collection[Total]) -> None:
        share = 1.0 if release.parts == EVERYONE else self._training_share
        if self.count or release.count_at is None or not share:
            return
        counted = sum(float(total.value[release.count_at]) for total in totals)
        self.count = Count(counted / share, math.hypot(*(total.noise_sd for total in totals)) / share)
        if self._on_count:
            self._on_count(self.count)


def why_hopeless(study: Study, sites: int, count: Count) -> str:
    """Empty unless a private study would fail even with the most patients that the count allows, and the kindest.

    One that asks for no scores, or that starts from a model, has aims that the forecast does not know.
    """
    if not study.private or study.start_from:
        return ""
    hopeful = Forecaster(study, sites, hopeful=True)
    most = max(count.patients + _BENEFIT_OF_THE_DOUBT * count.noise_sd, sites)
    if hopeful.answers(most) or hopeful.patients_needed() is None:
        return ""
    needed = Forecaster(study, sites).patients_needed()
    needs = f" With this noise it needs about {rounded_up(needed):,}." if needed else ""
    return (
        f"The first noisy count finds about {max(count.patients, 0):.0f} patients at the {sites} sites, and hardly more"
        f" than {most:.0f}. That is too few for the study to answer.{needs}"
    )
