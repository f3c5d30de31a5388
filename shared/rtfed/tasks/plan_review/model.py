"""Chooses a learner inside the training patients, fits it, and scores it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites
from rtfed.learners import linear, selection, table
from rtfed.learners.explain import Explanation, explain
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout
from rtfed.schema.scores import Scores
from rtfed.scores import binary
from rtfed.tasks.plan_review.features import Features, names
from rtfed.tasks.plan_review.settings import Settings

_FEWEST_IN_A_MEAN = 5


@dataclass(frozen=True, eq=False)
class Model:
    weights: FloatArray
    """As `selection.Candidates` packs them."""
    inner_aucs: FloatArray
    """Of each learner, from the cross-validation that chose one; NaN if there was none."""
    typical: FloatArray
    """(2, input): the released mean plan without a trade-off, and with one. Explanations start from them."""
    shares: FloatArray
    """Of those two kinds of plan."""


def candidates(settings: Settings) -> selection.Candidates:
    return selection.Candidates(settings.learners, len(names(settings)))


def explained(model: Model, settings: Settings, features: Features) -> Explanation:
    """One plan's probability of a trade-off, with its SHAP values."""
    probability = partial(candidates(settings).predict, model.weights)
    return explain(probability, features.inputs, names(settings), model.typical, model.shares)


def releases(settings: Settings) -> list[Release[Features]]:
    planned = selection.releases(settings.candidates, _problem(settings, "choice"), settings.folds)
    # Only the chosen learner's releases are used, but the budget is fixed before anyone knows which that is.
    for number, learner in enumerate(settings.candidates):
        planned += table.releases(learner, _final(settings, number))
    if not _has_a_mean(settings):
        planned.append(_means(settings))
    return [*planned, _scoring(settings)]


def fit(federation: Sites, settings: Settings) -> Model:
    """Cross-validation chooses a learner, which is fitted on all plans. Mean plans are the background for SHAP."""
    best, aucs = selection.choose(settings.candidates, _problem(settings, "choice"), settings.folds, federation)
    aucs = aucs if len(aucs) else np.full(len(settings.learners), np.nan)
    learner, problem = settings.learners[best], _final(settings, best)
    fitted = table.fit(learner, problem, federation)
    weights = candidates(settings).pack(best, fitted)
    if _has_a_mean(settings):
        _, mean_plan = linear.slopes(learner, fitted, problem.inputs)
        return Model(weights, aucs, *_for_both_kinds(mean_plan))
    return Model(weights, aucs, *_typical(federation, settings))


def adapt(model: Model, local: Sites, settings: Settings) -> Model:
    weights = candidates(settings).adapt(model.weights, _problem(settings, "adapting"), local)
    return Model(weights, model.inner_aucs, *_typical(local, settings))


def score(model: Model, held_out: Sites, settings: Settings) -> Scores:
    return binary.scores(held_out.sum(_scoring(settings), model.weights))


def score_briefly(model: Model, held_out: Sites, settings: Settings) -> Scores:
    auc = binary.auc(held_out.sum(_scoring(settings), model.weights))
    return {binary.AUC.name: auc} if auc else {}


def _problem(settings: Settings, name: str) -> Problem[Features]:
    return Problem(
        name=name,
        inputs=len(names(settings)),
        example=lambda features: (features.inputs, float(features.label[0])),
        noisy=settings.noisy,
    )


def _final(settings: Settings, number: int) -> Problem[Features]:
    return replace(_problem(settings, f"learner {number + 1}"), share=1 / len(settings.candidates))


def _scoring(settings: Settings) -> Release[Features]:
    return candidates(settings).scoring("scores", _problem(settings, "scores").example, noisy=settings.noisy)


def _has_a_mean(settings: Settings) -> bool:
    """A linear learner releases the mean plan anyway, and under noise a second release would cost accuracy."""
    return settings.noisy and [learner.kind for learner in settings.candidates] in (["logistic"], ["svm"])


def _sums_of_a_kind(settings: Settings) -> Layout:
    return Layout(plans=(), inputs=len(names(settings)))


def _means(settings: Settings) -> Release[Features]:
    problem, row = _problem(settings, "explanations"), _sums_of_a_kind(settings)
    return problem.release(
        "means",
        "The sum of each feature over the plans with a trade-off, and over those without.",
        lambda x, y, _: np.outer([1 - y, y], row.pack(plans=1, inputs=x)),
        size=2 * row.size,
        clip=np.sqrt(1 + 0.4 * problem.inputs),
        share=0.15,
    )


def _typical(federation: Sites, settings: Settings) -> tuple[FloatArray, FloatArray]:
    """The mean of a handful of plans would be nearly a patient's row, so it gives way to a broader one."""
    total = federation.sum(_means(settings))
    sums = _sums_of_a_kind(settings).unpack(total.value.reshape(2, -1))
    fewest, plans = _FEWEST_IN_A_MEAN - 0.5 + 4 * total.noise_sd, sums.plans.sum()
    if sums.plans.min() > fewest:
        return np.clip(sums.inputs / sums.plans[:, None], -1, 1), sums.plans / plans
    overall = sums.inputs.sum(axis=0) / plans if plans > fewest else np.zeros(len(names(settings)))
    return _for_both_kinds(np.clip(overall, -1, 1))


def _for_both_kinds(mean_plan: FloatArray) -> tuple[FloatArray, FloatArray]:
    return np.tile(mean_plan, (2, 1)), np.full(2, 0.5)
