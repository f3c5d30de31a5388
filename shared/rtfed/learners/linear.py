"""Logistic regression, SVM and SVR: linear in the standardised inputs, or in random features of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.protocol import Federation
from rtfed.learners import bounded, newton, scaling
from rtfed.learners.problem import Learner, Problem
from rtfed.privacy.release import Release

ADAPTING_RIDGE = 50.0
"""How firmly a site's own fit is held to the shared model, on standardised inputs."""
_ROUNDING = 0.2
"""The SVR's loss is quadratic for this far beyond its tube, so that Newton's method has a curvature."""
_WIDEST_ERROR = 10.0
"""Per standard deviation of the input. Beyond it, the data do not fix a coefficient."""


@dataclass(frozen=True, eq=False)
class Parts:
    """Views of the flat weights."""

    label: FloatArray
    """For an SVR: the label's centre and spread, and the tube."""
    centre: FloatArray
    spread: FloatArray
    frequencies: FloatArray
    coefficients: FloatArray
    """The intercept comes first."""


def weight_count(learner: Learner, inputs: int) -> int:
    return 3 + inputs * (2 + _frequencies(learner)) + _terms(learner, inputs)


def predict(learner: Learner, weights: FloatArray, x: FloatArray) -> FloatArray:
    parts = _parts(learner, weights, x.shape[-1])
    margin = _expanded(parts, x) @ parts.coefficients[1:] + parts.coefficients[0]
    if learner.kind == "svr":
        return np.asarray(parts.label[0] + parts.label[1] * margin)
    if learner.kind == "svm":  # The squared hinge estimates 2p - 1. This keeps p inside 0 to 1 without making ties.
        return np.asarray(0.5 + (np.hypot(margin + 1, 0.1) - np.hypot(margin - 1, 0.1)) / 4)
    return np.asarray(expit(margin))


def slopes(learner: Learner, weights: FloatArray, inputs: int) -> tuple[FloatArray, FloatArray]:
    """For a linear kernel: the change in the margin for a unit of each input, and the inputs' released means."""
    parts = _parts(learner, weights, inputs)
    return parts.coefficients[1:] / parts.spread, parts.centre


def releases(learner: Learner, problem: Problem[Any], *, ratios: bool = False) -> list[Release[Any]]:
    if not problem.noisy:
        return [*scaling.releases(problem), _quadratic_release(learner, problem)]
    gradient = _gradient_release(learner, problem)
    if not ratios:
        return [*scaling.releases(problem), gradient]
    information = _information_release(learner, problem)
    return [*scaling.releases(problem), replace(gradient, share=gradient.share - information.share), information]


def fit(learner: Learner, problem: Problem[Any], federation: Federation, kept: BoolArray | bool = True) -> FloatArray:
    """`kept` marks the inputs to use. It, the penalty, gamma and the tube may differ from those of the releases."""
    return _fit(learner, problem, federation, kept)[0]


def fit_with_ratios(learner: Learner, problem: Problem[Any], federation: Federation) -> tuple[FloatArray, FloatArray]:
    """The weights of a logistic model, and `per_unit` of its log odds ratios without the penalty."""
    weights, descent = _fit(learner, problem, federation)
    parts = _parts(learner, weights, problem.inputs)
    if descent:
        information = federation.sum(_information_release(learner, problem), _with(weights, descent.point))
        coefficients, errors = bounded.corrected(descent, information)
    else:
        at = partial(_quadratic, _quadratic_release(learner, problem), federation, weights)
        coefficients, hessian = newton.minimise(at, parts.coefficients, np.zeros(len(parts.coefficients)))
        coefficients, errors = estimable(coefficients, hessian)
    return weights, per_unit(coefficients[1:], errors[1:], parts.spread)


def estimable(coefficients: FloatArray, hessian: FloatArray) -> tuple[FloatArray, FloatArray]:
    """With standard errors; both NaN for an input that is constant, repeats others or splits the outcomes cleanly."""
    errors = np.sqrt(np.diag(newton.inverse(hessian)))
    return np.where(errors < _WIDEST_ERROR, coefficients, np.nan), np.where(errors < _WIDEST_ERROR, errors, np.nan)


def per_unit(coefficients: FloatArray, errors: FloatArray, spread: FloatArray) -> FloatArray:
    """(input, 2): each log ratio for one unit of the input, and its standard error."""
    return np.column_stack([coefficients, errors]) / spread[:, None]


def adapt(learner: Learner, weights: FloatArray, problem: Problem[Any], local: Federation) -> FloatArray:
    shared = _parts(learner, weights, problem.inputs).coefficients
    release = _quadratic_release(learner, problem)
    ridge = np.full(len(shared), ADAPTING_RIDGE / (problem.inputs if _frequencies(learner) else 1))
    ridge[0] = 2.0
    change, _ = newton.minimise(lambda own: _quadratic(release, local, weights, shared + own), 0 * shared, ridge)
    return _with(weights, shared + change)


def _fit(
    learner: Learner, problem: Problem[Any], federation: Federation, kept: BoolArray | bool = True
) -> tuple[FloatArray, bounded.Descent | None]:
    scale = scaling.measure(problem, federation)
    count, terms = _frequencies(learner), _terms(learner, problem.inputs)
    frequencies = federation.rng.normal(0, math.sqrt(2 * (learner.gamma or 1 / problem.inputs)), problem.inputs * count)
    rate = float(np.clip(scale.label_mean, 0.02, 0.98))
    start = np.zeros(terms)
    start[0] = {"logistic": logit(rate), "svm": 2 * rate - 1, "svr": 0.0}[learner.kind]
    label, spread = [scale.label_mean, scale.label_spread, learner.tube], np.where(kept, scale.spread, scaling.CONSTANT)
    weights = np.concatenate([label, scale.centre, spread, frequencies, start])
    penalty = learner.penalty * (np.arange(terms) > 0)
    ridge, lasso = penalty * (1 - learner.l1_ratio), penalty * learner.l1_ratio
    if not problem.noisy:
        at = partial(_quadratic, _quadratic_release(learner, problem), federation, weights)
        return _with(weights, newton.minimise(at, start, ridge, lasso)[0]), None
    release = _gradient_release(learner, problem)
    curvature = {"logistic": max(rate * (1 - rate), 0.08), "svm": 1.0, "svr": 0.8}[learner.kind]
    descent = bounded.descend_noisily(
        lambda coefficients: federation.sum(release, _with(weights, coefficients)),
        start,
        information=curvature * scale.patients * (0.7 if count else 1),
        ridge=ridge,
        lasso=lasso,
        steps=learner.steps,
    )
    return _with(weights, descent.weights), descent


def _loss(learner: Learner, margin: float, y: float, label: FloatArray) -> tuple[float, float, float]:
    """One patient's loss, with its slope and curvature along the margin."""
    if learner.kind == "logistic":
        chance = (1 + math.tanh(margin / 2)) / 2
        return max(margin, 0) + math.log1p(math.exp(-abs(margin))) - y * margin, chance - y, chance * (1 - chance)
    if learner.kind == "svm":
        side = 2 * y - 1
        short = max(1 - side * margin, 0)
        return short**2, -2 * side * short, 2.0 * (short > 0)
    error = margin - (y - label[0]) / label[1]
    beyond = max(abs(error) - label[2] + _ROUNDING / 2, 0)
    slope = min(beyond / _ROUNDING, 1)
    # The curvature of the parabola that lies above the loss, so that no step overshoots.
    curvature = slope / max(abs(error), 1e-9) if beyond > _ROUNDING else (beyond > 0) / _ROUNDING
    return slope * (beyond - slope * _ROUNDING / 2), math.copysign(slope, error), curvature


def _per_patient(
    learner: Learner, inputs: int, numbers: Callable[[FloatArray, float, float, float], FloatArray]
) -> Callable[[FloatArray, float, FloatArray], FloatArray]:
    """`numbers` takes the patient's terms, and the three of `_loss`."""

    def function(x: FloatArray, y: float, weights: FloatArray) -> FloatArray:
        parts = _parts(learner, weights, inputs)
        terms = np.concatenate(((1.0,), _expanded(parts, x)))
        return numbers(terms, *_loss(learner, float(terms @ parts.coefficients), y, parts.label))

    return function


def _quadratic_release(learner: Learner, problem: Problem[Any]) -> Release[Any]:
    def numbers(terms: FloatArray, loss: float, slope: float, curvature: float) -> FloatArray:
        return np.concatenate(((loss,), slope * terms, (terms[:, None] * (curvature * terms)).ravel()))

    count = _terms(learner, problem.inputs)
    return problem.release(
        "fit",
        "How well the model fits, with the slope and curvature of that fit.",
        _per_patient(learner, problem.inputs, numbers),
        size=1 + count + count**2,
        parameters=weight_count(learner, problem.inputs),
        clip=float(count),
        share=1 - scaling.NOISY_SHARE,
        calls=2 * newton.MOST_STEPS,
    )


def _gradient_release(learner: Learner, problem: Problem[Any]) -> Release[Any]:
    radius = _radius(learner, problem.inputs)
    factor = 0.5 if learner.kind == "svm" else 1.0

    def numbers(terms: FloatArray, loss: float, slope: float, curvature: float) -> FloatArray:
        return np.asarray(terms * (factor * slope * min(1, radius / math.sqrt(terms @ terms))))

    return problem.release(
        "gradient",
        "The direction in which the model's coefficients should move to fit the outcomes better.",
        _per_patient(learner, problem.inputs, numbers),
        size=_terms(learner, problem.inputs),
        parameters=weight_count(learner, problem.inputs),
        clip=radius,
        share=1 - scaling.NOISY_SHARE,
        calls=learner.steps,
    )


def _information_release(learner: Learner, problem: Problem[Any]) -> Release[Any]:
    radius = _radius(learner, problem.inputs)

    def numbers(terms: FloatArray, loss: float, slope: float, curvature: float) -> FloatArray:
        return bounded.triangle(np.outer(terms, terms * curvature * min(1, radius / math.sqrt(terms @ terms))))

    return problem.release(
        "information",
        "Products of the predictors, from which the intervals of the odds ratios come.",
        _per_patient(learner, problem.inputs, numbers),
        size=bounded.triangle_size(problem.inputs + 1),
        parameters=weight_count(learner, problem.inputs),
        clip=0.25 * radius * math.sqrt(1 + problem.inputs),
        share=bounded.INFORMATION_SHARE,
    )


def _quadratic(
    release: Release[Any], federation: Federation, weights: FloatArray, coefficients: FloatArray
) -> newton.Quadratic:
    count = len(coefficients)
    total = federation.sum(release, _with(weights, coefficients)).value
    return newton.Quadratic(float(total[0]), total[1 : 1 + count], total[1 + count :].reshape(count, count))


def _expanded(parts: Parts, x: FloatArray) -> FloatArray:
    standard = (x - parts.centre) / parts.spread
    if not parts.frequencies.size:
        return standard
    angles = standard @ parts.frequencies
    return np.asarray(np.concatenate([np.cos(angles), np.sin(angles)], axis=-1) / math.sqrt(angles.shape[-1]))


def _parts(learner: Learner, weights: FloatArray, inputs: int) -> Parts:
    start = 3 + 2 * inputs
    end = start + inputs * _frequencies(learner)
    frequencies = weights[start:end].reshape(inputs, -1)
    return Parts(weights[:3], weights[3 : 3 + inputs], weights[3 + inputs : start], frequencies, weights[end:])


def _with(weights: FloatArray, coefficients: FloatArray) -> FloatArray:
    return np.concatenate([weights[: -len(coefficients)], coefficients])


def _frequencies(learner: Learner) -> int:
    return learner.frequencies if learner.kernel == "rbf" else 0


def _terms(learner: Learner, inputs: int) -> int:
    return 1 + (2 * _frequencies(learner) or inputs)


def _radius(learner: Learner, inputs: int) -> float:
    return math.sqrt(2) if _frequencies(learner) else bounded.radius(inputs)
