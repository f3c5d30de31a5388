"""Exact scores with bootstrap intervals, for any task, from its own `score`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total, as_parameters
from rtfed.federation.task import AnyTask, Fitted
from rtfed.privacy.release import Release, contribution
from rtfed.schema.scores import Estimate, Score, Scores, mean_score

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

    def score(self, task: AnyTask, fitted: Fitted[Any, Any], by_id: Mapping[str, object], draws: int = DRAWS) -> Scored:
        """From these patients' features. The draws need only the task's metric, and without draws so does the rest."""
        patients = Reweighted(
            [(features, self._counts[key][: 1 + draws]) for key, features in by_id.items()], 1 + draws
        )
        scores = (task.score if draws else task.score_briefly)(fitted.model, patients, fitted.settings)
        drawn = [score or Score(0.0, 0.0) for score in patients.metric_in(range(1, 1 + draws), task, fitted)]
        return Scored(scores, np.array([score.value for score in drawn]), np.array([score.weight for score in drawn]))


class Reweighted:
    """Held-out patients, each with a count in each draw. A patient is evaluated once, however many draws there are."""

    def __init__(self, patients: Sequence[tuple[object, FloatArray]], draws: int) -> None:
        self.rng = np.random.default_rng(0)
        self._patients, self._draws, self._draw = patients, draws, 0
        self._totals: dict[tuple[str, int, bytes], FloatArray] = {}

    def metric_in(self, draws: range, task: AnyTask, fitted: Fitted[Any, Any]) -> Iterator[Score | None]:
        name = task.metric(fitted.settings).name
        for draw in draws:
            self._draw = draw
            yield task.score_briefly(fitted.model, self, fitted.settings).get(name)

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        flat = as_parameters(release, parameters)
        key = release.name, release.size, flat.tobytes()
        if key not in self._totals:
            totals = np.zeros((release.size, self._draws))
            for features, counts in self._patients:
                value = contribution(release, features, flat)
                filled = np.flatnonzero(value != 0)  # Of a histogram, one bin.
                totals[filled] += value[filled, None] * counts
            self._totals[key] = np.ascontiguousarray(totals.T)
        return Total(self._totals[key][self._draw].copy())

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        return {"here": self.sum(release, parameters)}


def mean_scores(scored: Sequence[Scored]) -> Scores:
    """Each score's mean over sites and folds, weighted by what it rests on."""
    names = dict.fromkeys(name for result in scored for name in result.scores)
    return {name: mean_score([result.scores[name] for result in scored if name in result.scores]) for name in names}


def mean_draws(scored: Sequence[Scored]) -> FloatArray:
    """The same mean of the main score in each draw; NaN where a draw cannot be scored."""
    values, weights = np.array([(part.values, part.weights) for part in scored if len(part.values)]).swapaxes(0, 1)
    total = weights.sum(axis=0)
    return np.asarray((values * weights).sum(axis=0) / np.where(total, total, np.nan))


def estimate(value: float, draws: FloatArray) -> Estimate:
    low, middle, high = np.nanquantile(draws, [0.025, 0.5, 0.975])
    return Estimate(value, float(value + low - middle), float(value + high - middle))
