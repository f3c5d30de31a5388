"""The paper's dosiomic baselines: univariate screening, principal components, and classifiers on those."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from rtfed.arrays import FloatArray
from rtfed.dosimetry import radiomics
from rtfed.federation.protocol import Federation, Total
from rtfed.federation.settling import settled
from rtfed.learners import neighbours, symmetric, table
from rtfed.learners.problem import Example, Learner, Problem
from rtfed.privacy.release import Release
from rtfed.privacy.training import Training
from rtfed.tasks.pneumonitis.features import Features
from rtfed.tasks.pneumonitis.form import Form

COMPONENTS = 12
"""At most. A plan is fixed before the number is known, so those that are not needed are zero."""
NEIGHBOURS = 30
_EXPLAINED, _P_TO_ENTER = 0.9, 0.05
_LINEAR_BELOW = 0.01
_LOG_UNIT = 10.0
_REDUCTION_SHARE = 0.3
_CLASSIFIERS = {
    "SVM": Learner(kind="svm", penalty=1 / 0.8),
    "tree": Learner(kind="tree"),
    "forest": Learner(kind="forest"),
    "boosting": Learner(kind="boosting"),
}


@dataclass(frozen=True)
class Dosiomic(Form):
    """Its weights are the reduction, a matrix with an offset row, and then each classifier's."""

    @property
    def variants(self) -> dict[str, str]:
        return {f"{self.name} {kind}": f"{self.label}: {kind}" for kind in _CLASSIFIERS}

    @property
    def size(self) -> int:
        return self._ends[-1]

    def releases(self, share: float) -> list[Release[Features]]:
        each = share * (1 - _REDUCTION_SHARE) / len(_CLASSIFIERS)
        own = [
            one for kind, learner in _CLASSIFIERS.items() for one in table.releases(learner, self._problem(kind, each))
        ]
        return [*self._moment_releases(share * _REDUCTION_SHARE), *map(self.on_features, own)]

    def fit(self, federation: Federation) -> FloatArray:
        """Empty if no patient has dosiomic features."""
        means, products = self._moment_releases(1.0)
        first = federation.sum(means)
        if (patients := float(first.value[0])) < 2:
            return np.empty(0)
        centre = first.value[1:] / patients
        second = federation.sum(products, centre)
        covariance = (symmetric.unpack(second.value) + 3 * second.noise_sd * np.eye(len(centre))) / patients
        matrix = settled(screened_components(covariance, patients), arbitrary=True)
        reduction = np.vstack([matrix, -centre[:-1] @ matrix]).ravel()
        reduced = _Reduced(federation, self, reduction)
        fitted = [table.fit(learner, self._problem(kind), reduced) for kind, learner in _CLASSIFIERS.items()]
        return np.concatenate([reduction, *fitted])

    def adapt(self, weights: FloatArray, local: Federation) -> FloatArray:
        reduction, *shared = np.split(weights, self._ends[:-1])
        reduced = _Reduced(local, self, reduction)
        pairs = zip(_CLASSIFIERS.items(), shared, strict=True)
        own = [table.adapt(learner, start, self._problem(kind), reduced) for (kind, learner), start in pairs]
        return np.concatenate([reduction, *own])

    def risk(self, variant: str) -> Callable[[Features, FloatArray], float]:
        number = list(self.variants).index(variant)
        learner, own = list(_CLASSIFIERS.values())[number], slice(*self._ends[number : number + 2])

        def risk(features: Features, weights: FloatArray) -> float:
            example = self.reduced(features, weights)
            return float(table.predict(learner, weights[own], example[0])) if example else math.nan

        return risk

    def vote_of(self, patients: Sequence[Features], weights: FloatArray) -> Callable[[Features, FloatArray], float]:
        """The fifth classifier, which keeps these patients' rows."""
        examples = [example for features in patients if (example := self.reduced(features, weights))]
        rows, labels = np.array([row for row, _ in examples]), np.array([label for _, label in examples])

        def risk(features: Features, _: FloatArray) -> float:
            example = self.reduced(features, weights)
            return float(neighbours.vote(rows, labels, example[0], NEIGHBOURS)[0]) if example else math.nan

        return risk

    def reduced(self, features: Features, weights: FloatArray) -> Example | None:
        if not len(features.dosiomic):
            return None
        reduction = weights[: self._ends[0]].reshape(-1, COMPONENTS)
        return self._row(features)[:-1] @ reduction[:-1] + reduction[-1], float(features.event)

    def on_features(self, release: Release[Any]) -> Release[Features]:
        """A release on components as one on features, with the reduction as its first parameters."""
        count = self._ends[0]
        return replace(
            release,
            function=lambda features, values: release.function(self.reduced(features, values), values[count:]),
            parameters=count + release.parameters,
        )

    @property
    def _width(self) -> int:
        """With the outcome."""
        return len(radiomics.NAMES) + self.clinical * len(self.settings.inputs) + 1

    @cached_property
    def _ends(self) -> list[int]:
        counts = [table.weight_count(learner, COMPONENTS) for learner in _CLASSIFIERS.values()]
        return [int(end) for end in np.cumsum([self._width * COMPONENTS, *counts])]

    def _row(self, features: Features) -> FloatArray:
        # The features span twelve orders of magnitude, and no cohort may set their scale.
        logs = np.arcsinh(features.dosiomic / _LINEAR_BELOW) / _LOG_UNIT
        return np.concatenate([logs, features.clinical if self.clinical else (), features.event[None]])

    def _problem(self, kind: str, share: float = 1.0) -> Problem[Example | None]:
        name = f"{self.name} {kind}"
        return Problem(name=name, inputs=COMPONENTS, example=lambda row: row, noisy=self.settings.noisy, share=share)

    def _moment_releases(self, share: float) -> tuple[Release[Features], Release[Features]]:
        def means(features: Features, _: FloatArray) -> FloatArray:
            return np.append(1, self._row(features)) if len(features.dosiomic) else np.zeros(1 + self._width)

        def products(features: Features, centre: FloatArray) -> FloatArray:
            row = self._row(features) - centre if len(features.dosiomic) else np.zeros(self._width)
            return symmetric.outer(row)

        first = Release(
            name=f"{self.name}: means",
            summary="The number of patients, and the sum of each dosiomic feature, predictor and outcome.",
            function=means,
            size=1 + self._width,
            clip=16.0,
            share=share / 2,
            exact_bound=2.0**8,
        )
        return first, replace(
            first,
            name=f"{self.name}: products",
            summary="Products of the same, to screen them and find their principal components.",
            function=products,
            size=symmetric.size(self._width),
            parameters=self._width,
            clip=8.0,
        )


def screened_components(covariance: FloatArray, patients: float) -> FloatArray:
    """(input, component), from the covariance of the inputs and, last, the outcome.

    An input is kept if it passes the score test of a logistic regression on it alone; if none does, the best one is.
    """
    variances = np.diag(covariance)
    spread = np.sqrt(np.where(variances > 1e-10, variances, np.inf))
    correlation = covariance / np.outer(spread, spread)
    evidence = patients * correlation[-1, :-1] ** 2
    kept = np.flatnonzero(evidence >= min(chdtri(1, _P_TO_ENTER), evidence.max()))
    sizes, directions = np.linalg.eigh(correlation[np.ix_(kept, kept)])
    sizes, directions = np.maximum(sizes[::-1], 1e-9), directions[:, ::-1]
    count = min(1 + int(np.searchsorted(sizes.cumsum(), _EXPLAINED * sizes.sum())), COMPONENTS)
    signs = np.where(correlation[-1, kept] @ directions[:, :count] < 0, -1, 1)
    matrix = np.zeros((len(evidence), COMPONENTS))
    # Three standard deviations make 1, the range that the table learners expect.
    matrix[kept, :count] = signs * directions[:, :count] / spread[kept, None] / (3 * np.sqrt(sizes[:count]))
    return matrix


class _Reduced:
    """The same sites, as the table learners see them: each patient is their components."""

    start = None

    def __init__(self, federation: Federation, member: Dosiomic, reduction: FloatArray) -> None:
        self.rng = federation.rng
        self._federation, self._member, self._reduction = federation, member, reduction

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        return self._federation.sum(self._member.on_features(release), np.append(self._reduction, parameters))

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        raise ValueError("no dosiomic release is by site")

    def train(self, training: Training[Any], start: FloatArray, patients: float, public: ArrayLike = ()) -> FloatArray:
        raise ValueError("no dosiomic release is a training")
