"""A site's best classifier, by itself and with a shared one. It needs rows, so it runs only where they are."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.learners import linear, table
from rtfed.learners.problem import Fitted, Footing, Learner, Problem
from rtfed.learners.selection import Candidates
from rtfed.privacy.release import TRAINING, F
from rtfed.scores.delong import placements

Fit = Callable[[Problem[Any], Sites], FloatArray]
"""From a problem and its patients to a learner's weights."""


class Own(NamedTuple):
    weights: FloatArray
    """As `Candidates` packs them."""
    aucs: FloatArray
    """Each learner's in cross-validation. A lone learner is not tried, and has none."""


class Folds:
    """A site's examples, dealt in turn by their label. So each fold has its share of events, and twins are parted."""

    def __init__(self, problem: Problem[F], local: LocalFederation[F], count: int) -> None:
        known = [features for features in local.patients(problem.parts) if problem.example(features)]
        examples = list(filter(None, map(problem.example, known)))
        self._patients: list[Any] = known
        self._problem: Problem[Any] = replace(problem, parts=TRAINING)
        self._x, self._labels = np.array([x for x, _ in examples]), np.array([label for _, label in examples])
        self._folds = self._labels.argsort(kind="stable").argsort() % count

    def auc(self, learner: Learner, fit: Fit) -> float:
        """The mean over the folds, by their pairs; 0.5 if none has both outcomes."""
        ahead = pairs = 0.0
        for predicted, labels in self._predictions(learner, fit):
            if 0 < (events := labels.sum()) < len(labels):
                ahead += placements(predicted, labels > 0.5)[0].sum() * (len(labels) - events)
                pairs += events * (len(labels) - events)
        return ahead / pairs if pairs else 0.5

    def absolute_error(self, learner: Learner, fit: Fit) -> float:
        """Summed over the examples."""
        return sum(float(np.abs(predicted - labels).sum()) for predicted, labels in self._predictions(learner, fit))

    @property
    def margin(self) -> float:
        """About the standard error of the difference between two learners' AUCs on these patients."""
        events = float(self._labels.sum())
        return 0.2 / math.sqrt(max(min(events, len(self._labels) - events), 1))

    def _predictions(self, learner: Learner, fit: Fit) -> list[tuple[FloatArray, FloatArray]]:
        found = []
        for fold in np.unique(self._folds):
            own = self._folds == fold
            weights = fit(self._problem, LocalFederation.of(list(compress(self._patients, ~own))))
            found.append((table.predict(learner, weights, self._x[own]), self._labels[own]))
        return found


def alone(candidates: Candidates, problem: Problem[F], local: LocalFederation[F], folds: int = 3) -> Own:
    """The best of the learners, with its own penalty. Another must clearly beat the first that is linear."""
    learners, best, aucs = candidates.learners, 0, np.zeros(0)
    if len(learners) > 1:
        dealt = Folds(problem, local, folds)
        aucs = np.array([dealt.auc(learner, partial(_fit, learner)) for learner in learners])
        plain = [learner.is_linear and learner.kernel == "linear" for learner in learners]
        best = int((aucs + dealt.margin * (np.cumsum(plain) == 1) * plain).argmax())
    return Own(candidates.pack(best, _fit(learners[best], problem, local)), aucs)


def adapted(
    candidates: Candidates,
    shared: FloatArray,
    footing: Footing,
    own: FloatArray,
    problem: Problem[F],
    local: LocalFederation[F],
    folds: int = 3,
) -> FloatArray:
    """From the `shared` model with its `footing`, and the site's `own` from `alone`. All three are packed.

    A linear model is fitted again, with the shared one in its prior. An own model of another kind stays if it is
    clearly better in cross-validation. Any other shared model, after `table.adapt`, must beat the own there.
    """
    (learner, weights), (rival, _) = candidates.chosen(shared), candidates.chosen(own)
    combines = learner.is_linear and learner.kernel == "linear"
    fit: Fit = partial(table.adapt, learner, weights)
    if combines:
        fit = partial(linear.fit_own, learner, shared=Fitted(weights, footing))
    if not (combines and learner == rival):
        dealt = Folds(problem, local, folds)
        if dealt.auc(learner, fit) + (dealt.margin if combines else 0) <= dealt.auc(rival, partial(_fit, rival)):
            return own
    return candidates.pack(candidates.learners.index(learner), fit(problem, local))


def _fit(learner: Learner, problem: Problem[F], local: Sites) -> FloatArray:
    return linear.fit_own(learner, problem, local) if learner.is_linear else table.fit(learner, problem, local)
