"""Chooses a learner inside the training patients, fits it, and scores it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.learners import linear, selection, table
from rtfed.learners.problem import Learner, Problem
from rtfed.privacy.release import Release
from rtfed.schema.scores import Scores
from rtfed.scores import binary
from rtfed.tasks.plan_review.features import Features, names
from rtfed.tasks.plan_review.settings import Settings

_FEWEST_IN_A_MEAN = 5
_ROUNDING = 6
"""Masked sums differ from pooled ones in the last digits, which must not break a tie between learners."""


@dataclass(frozen=True, eq=False)
class Model:
    weights: FloatArray
    """The learner's place in the settings, then its weights, padded to the length of the longest."""
    inner_aucs: FloatArray
    """Of each learner, from the cross-validation that chose one; NaN if there was none."""
    typical: FloatArray
    """(2, input): the released mean plan without a trade-off, and with one. Explanations start from them."""
    shares: FloatArray
    """Of those two kinds of plan."""


def learner_of(weights: FloatArray, settings: Settings) -> Learner:
    return settings.learners[int(np.clip(weights[0], 0, len(settings.learners) - 1))]


def probability(weights: FloatArray, settings: Settings, inputs: FloatArray) -> FloatArray:
    """Of a trade-off, for one plan or a row for each."""
    learner = learner_of(weights, settings)
    return table.predict(learner, weights[1 : 1 + table.weight_count(learner, inputs.shape[-1])], inputs)


def releases(settings: Settings) -> list[Release[Features]]:
    candidates = settings.candidates
    # Only the chosen learner's releases are used, but a plan is fixed before anyone knows which that is.
    fits = [one for place, learner in enumerate(candidates) for one in table.releases(learner, _final(settings, place))]
    trials = selection.releases(candidates, _problem(settings, "choice"), settings.folds) if candidates[1:] else []
    return [*trials, *fits, *([] if _has_a_mean(settings) else [_means(settings)]), _scoring(settings)]


def fit(federation: Federation, settings: Settings) -> Model:
    aucs, place = np.full(len(settings.learners), np.nan), 0
    if len(settings.candidates) > 1:
        aucs = selection.cross_validate(settings.candidates, _problem(settings, "choice"), settings.folds, federation)
        place = int(aucs.round(_ROUNDING).argmax())
    learner, problem = settings.learners[place], _final(settings, place)
    own = table.fit(learner, problem, federation)
    weights = np.concatenate([[place], own, np.zeros(_weight_count(settings) - 1 - len(own))])
    if _has_a_mean(settings):
        return Model(weights, aucs, np.tile(linear.slopes(learner, own, problem.inputs)[1], (2, 1)), np.full(2, 0.5))
    return Model(weights, aucs, *_typical(federation, settings))


def adapt(model: Model, local: Federation, settings: Settings) -> Model:
    learner, problem = learner_of(model.weights, settings), _problem(settings, "adapting")
    own = slice(1, 1 + table.weight_count(learner, problem.inputs))
    weights = model.weights.copy()
    weights[own] = table.adapt(learner, weights[own], problem, local)
    return Model(weights, model.inner_aucs, *_typical(local, settings))


def score(model: Model, held_out: Federation, settings: Settings) -> Scores:
    return binary.scores(held_out.sum(_scoring(settings), model.weights))


def score_briefly(model: Model, held_out: Federation, settings: Settings) -> Scores:
    auc = binary.auc(held_out.sum(_scoring(settings), model.weights))
    return {binary.AUC.name: auc} if auc else {}


def _problem(settings: Settings, name: str) -> Problem[Features]:
    return Problem(
        name=name,
        inputs=len(names(settings)),
        example=lambda features: (features.inputs, float(features.label[0])),
        noisy=settings.noisy,
    )


def _final(settings: Settings, place: int) -> Problem[Features]:
    return replace(_problem(settings, f"learner {place + 1}"), share=1 / len(settings.candidates))


def _weight_count(settings: Settings) -> int:
    return 1 + max(table.weight_count(learner, len(names(settings))) for learner in settings.learners)


def _scoring(settings: Settings) -> Release[Features]:
    return binary.release(
        "scores",
        lambda features, weights: (float(probability(weights, settings, features.inputs)), float(features.label[0])),
        parameters=_weight_count(settings),
        noisy=settings.noisy,
    )


def _has_a_mean(settings: Settings) -> bool:
    """A linear learner releases the mean plan anyway, and under noise a second release would cost accuracy."""
    return settings.noisy and [learner.kind for learner in settings.candidates] in (["logistic"], ["svm"])


def _means(settings: Settings) -> Release[Any]:
    problem = _problem(settings, "explanations")
    return problem.release(
        "means",
        "The sum of each feature over the plans with a trade-off, and over those without.",
        lambda x, y, _: np.outer([1 - y, y], np.append(1, x)),
        size=2 * (1 + problem.inputs),
        clip=np.sqrt(1 + 0.4 * problem.inputs),
        share=0.15,
    )


def _typical(federation: Federation, settings: Settings) -> tuple[FloatArray, FloatArray]:
    """The mean of a handful of plans would be nearly a patient's row, so it gives way to a broader one."""
    total = federation.sum(_means(settings))
    counts, sums = np.split(total.value.reshape(2, -1), [1], axis=1)
    fewest = _FEWEST_IN_A_MEAN - 0.5 + 4 * total.noise_sd
    if counts.min() > fewest:
        return np.clip(sums / counts, -1, 1), counts.ravel() / counts.sum()
    overall = sums.sum(axis=0) / counts.sum() if counts.sum() > fewest else np.zeros(sums.shape[1])
    return np.tile(np.clip(overall, -1, 1), (2, 1)), np.full(2, 0.5)
