"""A classifier: the best of several learners in cross-validation inside the training patients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites
from rtfed.federation.settling import settled
from rtfed.learners import table
from rtfed.learners.problem import Example, Learner, Problem
from rtfed.privacy.release import F, Release
from rtfed.schema.layout import Layout
from rtfed.schema.scores import mean_score
from rtfed.scores import binary

_SCORING_SHARE = 0.2
_DIGITS = 6
"""Masked sums differ from pooled ones in the last digits, which must not break a tie between learners."""


def _classifies(learner: Learner) -> Learner:
    if learner.kind == "svr":
        raise ValueError("svr predicts a number. For a yes-no endpoint use svm")
    return learner


Classifiers = Annotated[tuple[Annotated[Learner, AfterValidator(_classifies)], ...], Field(min_length=1, max_length=12)]
"""The type of a setting that lists the candidates."""


@dataclass(frozen=True)
class Candidates:
    """A model that may be any of several learners. Its weights have room for the largest."""

    learners: Sequence[Learner]
    inputs: int

    @cached_property
    def layout(self) -> Layout:
        return Layout(number=(), padded=max(table.weight_count(learner, self.inputs) for learner in self.learners))

    def pack(self, number: int, weights: FloatArray) -> FloatArray:
        """From the `weights` of the learner of this `number`."""
        packed = self.layout.pack(number=number, padded=0)
        self.chosen(packed)[1][:] = weights
        return packed

    def chosen(self, packed: FloatArray) -> tuple[Learner, FloatArray]:
        """The learner, and a view of its weights."""
        parts = self.layout.unpack(packed)
        learner = self.learners[int(parts.number) % len(self.learners)]
        return learner, parts.padded[: table.weight_count(learner, self.inputs)]

    def predict(self, packed: FloatArray, x: FloatArray) -> FloatArray:
        """The probability of the label 1."""
        return table.predict(*self.chosen(packed), x)

    def scoring(self, name: str, example: Callable[[F], Example | None], *, noisy: bool) -> Release[F]:
        def scored(features: F, packed: FloatArray) -> tuple[float, float] | None:
            given = example(features)
            return given and (float(self.predict(packed, given[0])), given[1])

        return binary.release(name, scored, parameters=self.layout.size, noisy=noisy)


def releases(learners: Sequence[Learner], problem: Problem[F], folds: int) -> list[Release[F]]:
    """For `choose`. With noise they share the problem's budget, so each fit gets little of it."""
    planned = []
    for number, learner in enumerate(learners if len(learners) > 1 else ()):
        for fold in range(folds):
            training, scoring = _trial(learners, problem, folds, number, fold)
            planned += [*table.releases(learner, training), scoring]
    return planned


def choose(learners: Sequence[Learner], problem: Problem[F], folds: int, federation: Sites) -> tuple[int, FloatArray]:
    """The number of the best learner, and each one's AUC. A lone learner is not tried, and has none."""
    if len(learners) == 1:
        return 0, np.zeros(0)
    aucs = settled(cross_validate(learners, problem, folds, federation), arbitrary=True)
    return int(aucs.round(_DIGITS).argmax()), aucs


def cross_validate(learners: Sequence[Learner], problem: Problem[F], folds: int, federation: Sites) -> FloatArray:
    """Each learner's AUC, averaged over the `folds` by their pairs; 0.5 where it cannot be told."""
    aucs = np.full(len(learners), 0.5)
    for number, learner in enumerate(learners):
        scores = []
        for fold in range(folds):
            training, scoring = _trial(learners, problem, folds, number, fold)
            if score := binary.auc(federation.sum(scoring, table.fit(learner, training, federation))):
                scores.append(score)
        if scores:
            aucs[number] = mean_score(scores).value
    return aucs


def _trial(
    learners: Sequence[Learner], problem: Problem[F], folds: int, number: int, fold: int
) -> tuple[Problem[F], Release[F]]:
    """The problem without one fold, and the release that scores on that fold."""
    learner, share = learners[number], problem.share / len(learners) / folds
    name = f"{problem.name}: learner {number + 1}, fold {fold + 1}"

    def scored(features: F, weights: FloatArray) -> tuple[float, float] | None:
        example = problem.example(features)
        if example is None or problem.lot_of(features) % folds != fold:
            return None
        return float(table.predict(learner, weights, example[0])), example[1]

    def outside(features: F) -> Example | None:
        return problem.example(features) if problem.lot_of(features) % folds != fold else None

    training = replace(problem, name=name, example=outside, share=share * (1 - _SCORING_SHARE), counts_patients=False)
    return training, binary.release(
        f"{name}: scores",
        scored,
        parameters=table.weight_count(learner, problem.inputs),
        noisy=problem.noisy,
        share=share * _SCORING_SHARE,
        parts=problem.parts,
    )
