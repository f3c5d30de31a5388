"""Exact scores with bootstrap intervals, for any task, from its own `score`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total, as_parameters
from rtfed.federation.task import AnyTask, Fitted
from rtfed.privacy.release import Release, contribution
from rtfed.privacy.training import Training
from rtfed.report.arms import Estimate
from rtfed.schema.scores import Score, Scores
from rtfed.studies.extraction import Case

DRAWS = 200


@dataclass(frozen=True, eq=False)
class Scored:
    scores: Scores
    values: FloatArray
    weights: FloatArray
    """With `values`, the main score in each draw."""


class Bootstrap:
    """Gives each patient the same weights wherever they are scored, so that differences between arms are paired."""

    def __init__(self, patient_ids: Iterable[str], seed: int) -> None:
        ids = list(dict.fromkeys(patient_ids))
        counts = np.random.default_rng([seed, DRAWS]).poisson(1, (len(ids), DRAWS))
        self._counts = dict(zip(ids, np.column_stack([np.ones(len(ids)), counts]), strict=True))

    def score(
        self, task: AnyTask, fitted: Fitted[Any, Any], cases: Sequence[Case], *, draws: int = DRAWS, whole: bool = True
    ) -> Scored:
        """The draws need only the task's metric, and so does the rest unless it is to be `whole`."""
        federation = _Reweighted([(case.features, self._counts[case.id][: 1 + draws]) for case in cases], draws)
        results = []
        for federation.draw in range(1 + draws):
            scorer = task.score if whole and not federation.draw else task.score_briefly
            results.append(scorer(fitted.model, federation, fitted.settings))
        main = [scores.get(task.metric(fitted.settings).name, Score(0.0, 0.0)) for scores in results[1:]]
        return Scored(results[0], np.array([one.value for one in main]), np.array([one.weight for one in main]))


class _Reweighted:
    """A federation of held-out patients that evaluates each of them once, however many draws are taken."""

    def __init__(self, patients: Sequence[tuple[Any, FloatArray]], draws: int) -> None:
        self.rng = np.random.default_rng(0)
        self.start = None
        self.draw = 0
        self._patients = patients
        self._draws = draws
        self._totals: dict[tuple[str, int, bytes], FloatArray] = {}

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        flat = as_parameters(release, parameters)
        key = release.name, release.size, flat.tobytes()
        if key not in self._totals:
            totals = np.zeros((release.size, 1 + self._draws))
            for features, counts in self._patients:
                value = contribution(release, features, flat)
                filled = np.flatnonzero(value != 0)  # Of a histogram, one bin.
                totals[filled] += value[filled, None] * counts
            self._totals[key] = np.ascontiguousarray(totals.T)
        return Total(self._totals[key][self.draw].copy())

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        return {"here": self.sum(release, parameters)}

    def train(self, training: Training[Any], start: FloatArray, patients: float, public: ArrayLike = ()) -> FloatArray:
        raise ValueError("held-out patients are never trained on")


def mean_scores(scored: Sequence[Scored]) -> Scores:
    """Each score's mean over sites and folds, weighted by what it rests on."""
    means = {}
    for name in dict.fromkeys(name for one in scored for name in one.scores):
        found = [one.scores[name] for one in scored if name in one.scores]
        weights = [score.weight for score in found]
        means[name] = Score(float(np.average([score.value for score in found], weights=weights)), sum(weights))
    return means


def mean_draws(scored: Sequence[Scored]) -> FloatArray:
    """The same mean of the main score in each draw; NaN where a draw cannot be scored."""
    drawn = [one for one in scored if len(one.values)]
    weights = np.sum([one.weights for one in drawn], axis=0)
    return np.asarray(np.sum([one.values * one.weights for one in drawn], axis=0) / np.where(weights, weights, np.nan))


def estimate(value: float, draws: FloatArray) -> Estimate:
    low, middle, high = np.nanquantile(draws, [0.025, 0.5, 0.975])
    return Estimate(value, float(value + low - middle), float(value + high - middle))
