"""A federation of patients who are all in one place: exact sums, which never leave it."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Generic, Self

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total, as_parameters
from rtfed.federation.training import run_training
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.release import ALL_PARTS, LEFT_OUT, AnyPart, F, Part, Release, contribution
from rtfed.privacy.training import Training, exact_round

Patients = Mapping[AnyPart, Sequence[F]]
"""One site's features, by part."""


class LocalFederation(Generic[F]):
    def __init__(self, sites: Mapping[str, Patients[F]], seed: int = 0, start: Any = None) -> None:
        self.rng = np.random.default_rng(seed)
        self.start = start
        self._sites = sites
        self._samples = Keystream(np.random.default_rng([seed, 1]).bytes(32))

    @classmethod
    def of(cls, training: Sequence[F] = (), held_out: Sequence[F] = (), seed: int = 0) -> "LocalFederation[F]":
        return cls({"here": {Part.TRAINING: training, Part.HELD_OUT: held_out}}, seed)

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        if isinstance(release, Training):
            flat = as_parameters(release, parameters)
            return Total(exact_round(release, self.patients(release.parts), flat, self._samples))
        return Total(np.sum([total.value for total in self.sum_by_site(release, parameters).values()], axis=0))

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        flat = as_parameters(release, parameters)
        totals = {}
        for name, patients in self._sites.items():
            total = np.zeros(release.size)
            for features in in_parts(patients, release.parts):
                total += contribution(release, features, flat)
            totals[name] = Total(total)
        return totals

    def train(self, training: Training[Any], start: FloatArray, patients: float, public: ArrayLike = ()) -> FloatArray:
        return run_training(self, training, start, patients, public)

    def mapped(self, change: Callable[[F], F]) -> Self:
        """With each patient's features changed, but no `Reason`. The two share their randomness."""
        other = copy(self)
        other._sites = {
            name: {part: group if part in LEFT_OUT else list(map(change, group)) for part, group in patients.items()}
            for name, patients in self._sites.items()
        }
        return other

    def patients(self, parts: frozenset[AnyPart]) -> list[F]:
        """For methods that need rows, which therefore exist only where the patients are."""
        return [features for patients in self._sites.values() for features in in_parts(patients, parts)]


def in_parts(patients: Patients[F], parts: frozenset[AnyPart]) -> list[F]:
    return [features for part in ALL_PARTS if part in parts for features in patients.get(part, ())]
