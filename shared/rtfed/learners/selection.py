"""Chooses among learners by cross-validation inside the training patients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.federation.settling import settled
from rtfed.learners import table
from rtfed.learners.problem import Example, Learner, Problem, lot
from rtfed.privacy.release import Release
from rtfed.scores import binary

_SCORING_SHARE = 0.2


def releases(learners: Sequence[Learner], problem: Problem[Any], folds: int) -> list[Release[Any]]:
    """With noise they share the problem's budget, so each fit gets little of it."""
    return [
        release
        for number in range(len(learners))
        for fold in range(folds)
        for training, scoring in [_trial(learners, problem, folds, number, fold)]
        for release in (*table.releases(learners[number], training), scoring)
    ]


def cross_validate(
    learners: Sequence[Learner], problem: Problem[Any], folds: int, federation: Federation
) -> FloatArray:
    """Each learner's AUC over the folds; 0.5 where it cannot be told."""
    aucs = np.full(len(learners), 0.5)
    for number, learner in enumerate(learners):
        scores = []
        for fold in range(folds):
            training, scoring = _trial(learners, problem, folds, number, fold)
            scores.append(binary.auc(federation.sum(scoring, table.fit(learner, training, federation))))
        if found := [score for score in scores if score]:
            aucs[number] = np.average([one.value for one in found], weights=[one.weight for one in found])
    return settled(aucs, arbitrary=True)


def _trial(
    learners: Sequence[Learner], problem: Problem[Any], folds: int, number: int, fold: int
) -> tuple[Problem[Any], Release[Any]]:
    learner, share = learners[number], problem.share / len(learners) / folds
    name = f"{problem.name}: learner {number + 1}, fold {fold + 1}"

    def in_training(features: Any) -> Example | None:
        example = problem.example(features)
        return example if example and lot(example[0]) % folds != fold else None

    def scored(features: Any, weights: FloatArray) -> tuple[float, float] | None:
        example = problem.example(features)
        if example is None or lot(example[0]) % folds != fold:
            return None
        return float(table.predict(learner, weights, example[0])), example[1]

    return replace(problem, name=name, example=in_training, share=share * (1 - _SCORING_SHARE)), binary.release(
        f"{name}: scores",
        scored,
        parameters=table.weight_count(learner, problem.inputs),
        noisy=problem.noisy,
        share=share * _SCORING_SHARE,
        parts=problem.parts,
    )
