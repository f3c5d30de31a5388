"""Chooses a learner inside the training patients, fits it, and scores it."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.learners import linear, own, selection, table
from rtfed.learners.counting import count_release
from rtfed.learners.explain import Explanation, explain
from rtfed.learners.problem import Footing, Problem
from rtfed.learners.validation import Validation
from rtfed.privacy.release import Release
from rtfed.report.cells import FEWEST
from rtfed.schema.layout import Layout
from rtfed.schema.scores import Scores
from rtfed.tasks.plan_review.features import Features, names
from rtfed.tasks.plan_review.settings import Settings

PROBLEM = "model"
_COUNT = count_release(share=0.04)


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
    footing: FloatArray = field(default_factory=partial(np.zeros, 0))
    """The `Footing` of a study's fit. Empty if it is not known."""


def candidates(settings: Settings) -> selection.Candidates:
    return selection.Candidates(settings.learners, len(names(settings)))


def explained(model: Model, settings: Settings, features: Features) -> Explanation:
    """One plan's probability of a trade-off, with its SHAP values."""
    probability = partial(candidates(settings).predict, model.weights)
    return explain(probability, features.inputs, names(settings), model.typical, model.shares)


def name_of_learner(number: int) -> str:
    return f"learner {number + 1}"


def releases(settings: Settings) -> list[Release[Features]]:
    planned: list[Release[Features]] = [_COUNT] if _counts_apart(settings) else []
    planned += selection.releases(settings.candidates, _problem(settings, "choice"), settings.folds)
    # Only the chosen learner's releases are used, but the budget is fixed before anyone knows which that is.
    for number, learner in enumerate(settings.candidates):
        planned += table.releases(learner, _final(settings, number))
    if not _has_a_mean(settings):
        planned.append(_means(settings))
    return [*planned, *_validation(settings).releases()]


def fit(federation: Sites, settings: Settings) -> Model:
    """Cross-validation chooses a learner, which is fitted on all plans. Mean plans are the background for SHAP."""
    if _counts_apart(settings):
        federation.sum(_COUNT)
    best, aucs = selection.choose(settings.candidates, _problem(settings, "choice"), settings.folds, federation)
    learner, problem = settings.learners[best], _final(settings, best)
    fitted = table.fit_fully(learner, problem, federation)
    if _has_a_mean(settings):
        _, mean_plan = linear.slopes(learner, fitted.weights, problem.inputs)
        typical, shares = _for_both_kinds(mean_plan)
    else:
        typical, shares = _typical(federation, settings)
    weights = candidates(settings).pack(best, fitted.weights)
    return Model(weights, _of_each_learner(aucs, settings), typical, shares, np.array(fitted.footing))


def alone(local: LocalFederation[Features], settings: Settings) -> Model:
    """The learner and its penalty are both chosen inside the site."""
    weights, aucs = own.alone(_tried(settings), _problem(settings, PROBLEM), local, settings.folds)
    return Model(_padded(weights, settings), _of_each_learner(aucs, settings), *_typical(local, settings))


def adapted(shared: Model, alone: Model, local: LocalFederation[Features], settings: Settings) -> Model:
    problem, footing = _problem(settings, PROBLEM), Footing.of(shared.footing)
    weights = own.adapted(candidates(settings), shared.weights, footing, alone.weights, problem, local, settings.folds)
    return replace(alone, weights=weights)


def adapt(model: Model, local: LocalFederation[Features], settings: Settings) -> Model:
    return adapted(model, alone(local, settings), local, settings)


def score(model: Model, held_out: Sites, settings: Settings) -> Scores:
    return _validation(settings).score(_unpadded(model, settings), held_out)


def score_briefly(model: Model, held_out: Sites, settings: Settings) -> Scores:
    return _validation(settings).score_briefly(_unpadded(model, settings), held_out)


def validate(model: Model, federation: Sites, settings: Settings) -> Scores:
    return _validation(settings).validate(_unpadded(model, settings), Footing.of(model.footing), federation)


def evaluate(model: Model, federation: Sites, settings: Settings) -> Scores:
    return _validation(settings).score(_unpadded(model, settings), federation, reported=True)


def _tried(settings: Settings) -> selection.Candidates:
    """A model's weights have room for every learner, even if only the first is tried."""
    return selection.Candidates(settings.candidates, len(names(settings)))


def _unpadded(model: Model, settings: Settings) -> FloatArray:
    """Its weights as `_tried` packs them."""
    return model.weights[: _tried(settings).layout.size]


def _padded(weights: FloatArray, settings: Settings) -> FloatArray:
    return np.pad(weights, (0, candidates(settings).layout.size - len(weights)))


def _of_each_learner(aucs: FloatArray, settings: Settings) -> FloatArray:
    return aucs if len(aucs) else np.full(len(settings.learners), np.nan)


def _problem(settings: Settings, name: str) -> Problem[Features]:
    return Problem(
        name=name,
        inputs=len(names(settings)),
        example=lambda features: (features.inputs, float(features.label[0])),
        noisy=settings.noisy,
    )


def _validation(settings: Settings) -> Validation[Features]:
    return Validation(_tried(settings), _problem(settings, PROBLEM))


def _final(settings: Settings, number: int) -> Problem[Features]:
    fitting = _validation(settings).fitting
    return replace(fitting, name=name_of_learner(number), share=fitting.share / len(settings.candidates))


def _counts_apart(settings: Settings) -> bool:
    """No fold counts all the plans, and a hopeless study must stop before the folds have spent its budget."""
    return settings.noisy and len(settings.candidates) > 1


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
    fewest, plans = FEWEST - 0.5 + 4 * total.noise_sd, sums.plans.sum()
    if sums.plans.min() > fewest:
        return np.clip(sums.inputs / sums.plans[:, None], -1, 1), sums.plans / plans
    overall = sums.inputs.sum(axis=0) / plans if plans > fewest else np.zeros(len(names(settings)))
    return _for_both_kinds(np.clip(overall, -1, 1))


def _for_both_kinds(mean_plan: FloatArray) -> tuple[FloatArray, FloatArray]:
    return np.tile(mean_plan, (2, 1)), np.full(2, 0.5)
