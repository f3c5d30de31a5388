"""Logistic regression, SVM and SVR: linear in the standardised inputs, or in random Fourier features of them."""

import math
from functools import cache, partial

import numpy as np
from scipy.special import expit, logit

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.first_release import replays_first_release
from rtfed.federation.protocol import Sites
from rtfed.learners import bounded, newton, priors, scaling, symmetric
from rtfed.learners.leaving_out import Pull
from rtfed.learners.problem import Fitted, Footing, Learner, Problem
from rtfed.privacy.release import F, Release
from rtfed.schema.layout import Layout, Parts

SMOOTHING = 0.2
"""The SVR's loss is quadratic over this width about the tube's edge, so that Newton's method has a curvature."""
_INTERCEPT_PRECISION = 2.0
"""Of the prior that holds a site's intercept to the shared model's."""
_SVM_PRECISION = 5.0
"""An SVM's coefficients are under half of the logistic ones, so their prior is this many times as precise."""


@cache
def layout(learner: Learner, inputs: int) -> Layout:
    """Of the weights. Only an SVR uses the label's parts and the tube. The first coefficient is the intercept."""
    return Layout(
        label_mean=(),
        label_spread=(),
        tube=(),
        centre=inputs,
        spread=inputs,
        frequencies=(inputs, _frequencies(learner)),
        coefficients=term_count(learner, inputs),
    )


def weight_count(learner: Learner, inputs: int) -> int:
    return layout(learner, inputs).size


def predict(learner: Learner, weights: FloatArray, x: FloatArray) -> FloatArray:
    model = layout(learner, x.shape[-1]).unpack(weights)
    margin = _features(model, x) @ model.coefficients[1:] + model.coefficients[0]
    if learner.kind == "svr":
        return np.asarray(float(model.label_mean) + float(model.label_spread) * margin)
    return probability(learner, margin)


def probability(learner: Learner, margin: FloatArray | float) -> FloatArray:
    """Of the label 1, from a classifier's margin."""
    if learner.kind == "svm":  # The squared hinge estimates 2p - 1. This keeps p inside 0 to 1 without making ties.
        return np.asarray(0.5 + (np.hypot(margin + 1, 0.1) - np.hypot(margin - 1, 0.1)) / 4)
    return np.asarray(expit(margin))


def slopes(learner: Learner, weights: FloatArray, inputs: int) -> tuple[FloatArray, FloatArray]:
    """For a linear kernel: the change in the margin for a unit of each input, and the inputs' released means."""
    model = layout(learner, inputs).unpack(weights)
    return model.coefficients[1:] / model.spread, model.centre


def fourier_features(angles: FloatArray) -> FloatArray:
    """With angles z.W and W ~ N(0, 2 gamma), two patients' dot product is about exp(-gamma |z - z'|^2)."""
    return np.asarray(np.concatenate([np.cos(angles), np.sin(angles)], axis=-1) / math.sqrt(angles.shape[-1]))


def releases(learner: Learner, problem: Problem[F], *, ratios: bool = False) -> list[Release[F]]:
    """For `fit`, and for `fit_fully` with the same `ratios`."""
    fitting = _noisy_releases(learner, problem, ratios) if problem.noisy else [_quadratic_release(learner, problem)]
    return [*scaling.releases(problem), *fitting]


def fit(learner: Learner, problem: Problem[F], federation: Sites, kept: BoolArray | bool = True) -> FloatArray:
    """`kept` marks the inputs to use. It, the penalty, gamma and the tube may differ from those of the releases."""
    return fit_fully(learner, problem, federation, kept).weights


def fit_fully(
    learner: Learner, problem: Problem[F], federation: Sites, kept: BoolArray | bool = True, *, ratios: bool = False
) -> Fitted:
    """With `ratios`, a logistic model also gives its log odds ratios without the penalty."""
    scale = scaling.measure(problem, federation)
    weights = _untrained(learner, scale, kept, federation.rng)
    start = layout(learner, problem.inputs).unpack(weights).coefficients
    penalty = learner.penalty_on(np.arange(len(start)) > 0)
    weights_at = partial(_with, learner, problem, weights)
    if problem.noisy:
        rate = float(np.clip(scale.label_mean, 0.02, 0.98))
        curvature = {"logistic": max(rate * (1 - rate), 0.08), "svm": 1.0, "svr": 0.8}[learner.kind]
        information = curvature * scale.patients * (0.7 if _frequencies(learner) else 1)
        count = len(start) - 1
        guess = bounded.Guess(
            least_radius=_radius(learner, problem),
            information=information,
            variances=np.full(count, 1 / count) if _frequencies(learner) else scale.variances,
            tails=np.zeros(count) if _frequencies(learner) else scale.tails,
            sureness=scale.sureness,
        )
        sums = _noisy_releases(learner, problem, ratios)
        coefficients, estimates, footing, jitter = bounded.fit(federation, sums, weights_at, start, penalty, guess)
        if problem.tends_to_exact and learner.is_plain_logistic and not replays_first_release():
            # The iterates' mean risk is calibrated, and their mean margin is not. This makes the one of the other.
            factor = 1 / math.sqrt(1 + math.pi * jitter / 8)
            coefficients, footing = factor * coefficients, footing._replace(step=factor * footing.step)
    else:
        loss = _loss(learner, problem, federation, weights)
        coefficients, hessian = newton.minimise(loss, start, penalty)
        footing = Footing(worth=float((np.diag(hessian) - penalty.ridge)[1:].mean()))
        if ratios:
            estimates = newton.maximum_likelihood(loss, coefficients)
    fitted = Fitted(weights_at(coefficients), footing)
    return fitted._replace(estimates=scaling.for_inputs(estimates, scale, intercept=True)) if ratios else fitted


def fit_own(learner: Learner, problem: Problem[F], local: Sites, shared: Fitted | None = None) -> FloatArray:
    """A classifier from one site's exact sums, under the prior that they bear out best. See `priors`.

    That is always a ridge, since a lasso leaves a small site no coefficient at all.
    A `shared` model of the same learner, with the linear kernel, informs that prior.
    """
    scale = scaling.measure(problem, local)
    weights = _untrained(learner, scale, True, local.rng)
    model = layout(learner, problem.inputs).unpack(weights)
    known, intercept = None, priors.Normal(model.coefficients[:1].copy(), np.array([priors.VAGUE]))
    if shared:
        theirs = layout(learner, problem.inputs).unpack(shared.weights)
        model.spread[:], known = priors.restated(theirs, theirs.coefficients[1:], shared.footing, scale)
        level = theirs.coefficients[:1] + scaling.standardised(model.centre, theirs) @ theirs.coefficients[1:]
        intercept = priors.Normal(level, np.array([min(priors.VAGUE + known.worth / 2, _INTERCEPT_PRECISION)]))
    variance = 1 if _frequencies(learner) else problem.inputs
    usual = priors.usual_precision(variance) * (_SVM_PRECISION if learner.kind == "svm" else 1)
    loss = _loss(learner, problem, local, weights)
    coefficients = priors.fit(loss, len(model.coefficients) - 1, usual, known, intercept)
    return _with(learner, problem, weights, coefficients)


def pull(
    learner: Learner, problem: Problem[F], model: Parts, x: FloatArray, y: float, radius: float = math.nan
) -> Pull:
    """Of one training patient on the fit. `model` is the unpacked weights, and `radius` the `Footing`'s."""
    terms, _, slope, curvature = _patient_loss(learner, x, y, model)
    if problem.noisy:
        radius, length = max(_radius(learner, problem), radius), math.sqrt(terms @ terms)
        weight = _gradient_factor(learner) * bounded.weight(length**2, radius)
        weight *= min(1, min(radius, problem.gradient_clip) / max(abs(weight * slope) * length, 1e-12))
        slope, curvature = weight * slope, weight * curvature
    return Pull(terms[1:], float(terms @ model.coefficients), slope, curvature)


def adapt(learner: Learner, weights: FloatArray, problem: Problem[F], local: Sites) -> FloatArray:
    shared = layout(learner, problem.inputs).unpack(weights).coefficients
    precision = np.full(len(shared), newton.ADAPTING_PRECISION / (problem.inputs if _frequencies(learner) else 1))
    precision[0] = _INTERCEPT_PRECISION
    adapted = newton.minimise_near(_loss(learner, problem, local, weights), shared, precision)
    return _with(learner, problem, weights, adapted)


def _untrained(learner: Learner, scale: scaling.Scale, kept: BoolArray | bool, rng: np.random.Generator) -> FloatArray:
    """Weights that give everyone the mean label."""
    inputs, rate = len(scale.centre), float(np.clip(scale.label_mean, 0.02, 0.98))
    start = np.zeros(term_count(learner, inputs))
    start[0] = {"logistic": logit(rate), "svm": 2 * rate - 1, "svr": 0.0}[learner.kind]
    return layout(learner, inputs).pack(
        label_mean=scale.label_mean,
        label_spread=scale.label_spread,
        tube=learner.tube,
        centre=scale.centre,
        spread=np.where(kept, scale.spread, scaling.CONSTANT),
        frequencies=rng.normal(0, math.sqrt(2 * (learner.gamma or 1 / inputs)), (inputs, _frequencies(learner))),
        coefficients=start,
    )


def _patient_loss(learner: Learner, x: FloatArray, y: float, model: Parts) -> tuple[FloatArray, float, float, float]:
    """The patient's terms z, which start with a 1; and their loss, its slope and its curvature in the margin z.b."""
    terms = np.concatenate(((1.0,), _features(model, x)))
    margin = float(terms @ model.coefficients)
    if learner.kind == "logistic":
        p = (1 + math.tanh(margin / 2)) / 2
        return terms, max(margin, 0) + math.log1p(math.exp(-abs(margin))) - y * margin, p - y, p * (1 - p)
    if learner.kind == "svm":
        sign = 2 * y - 1
        hinge = max(1 - sign * margin, 0)
        return terms, hinge**2, -2 * sign * hinge, 2.0 if hinge else 0.0
    error = margin - (y - float(model.label_mean)) / float(model.label_spread)
    beyond = max(abs(error) - float(model.tube) + SMOOTHING / 2, 0)
    slope = min(beyond / SMOOTHING, 1)
    # The curvature of the parabola that lies above the loss, so that no step overshoots.
    curvature = slope / max(abs(error), 1e-9) if beyond > SMOOTHING else (beyond > 0) / SMOOTHING
    return terms, slope * (beyond - slope * SMOOTHING / 2), math.copysign(slope, error), curvature


def _loss(learner: Learner, problem: Problem[F], federation: Sites, weights: FloatArray) -> newton.Loss:
    """The exact summed loss, as a function of the coefficients in `weights`."""
    release = _quadratic_release(learner, problem)

    def at(coefficients: FloatArray) -> newton.Quadratic:
        total = federation.sum(release, _with(learner, problem, weights, coefficients))
        sums = _quadratic_layout(len(coefficients)).unpack(total.value)
        return newton.Quadratic(float(sums.loss), sums.gradient, sums.hessian)

    return at


def _quadratic_layout(terms: int) -> Layout:
    return Layout(loss=(), gradient=terms, hessian=(terms, terms))


def _quadratic_release(learner: Learner, problem: Problem[F]) -> Release[F]:
    count = term_count(learner, problem.inputs)
    result = _quadratic_layout(count)

    def quadratic(x: FloatArray, y: float, model: Parts) -> FloatArray:
        terms, loss, slope, curvature = _patient_loss(learner, x, y, model)
        numbers = np.empty(result.size)
        sums = result.unpack(numbers)
        sums.loss[()] = loss
        np.multiply(slope, terms, out=sums.gradient)
        np.multiply(terms[:, None], curvature * terms, out=sums.hessian)
        return numbers

    return problem.release(
        "fit",
        "How well the model fits, with the slope and curvature of that fit.",
        quadratic,
        size=result.size,
        parameters=layout(learner, problem.inputs),
        clip=float(count),
        share=1 - scaling.NOISY_SHARE,
        calls=2 * newton.MOST_STEPS,
    )


def _noisy_releases(learner: Learner, problem: Problem[F], ratios: bool) -> list[Release[F]]:
    least, factor = _radius(learner, problem), _gradient_factor(learner)
    weights, count = layout(learner, problem.inputs), term_count(learner, problem.inputs)

    def gradient(x: FloatArray, y: float, model: Parts, radius: float) -> FloatArray:
        terms, _, slope, _ = _patient_loss(learner, x, y, model)
        return terms * (factor * slope * bounded.weight(float(terms @ terms), radius))

    def information(x: FloatArray, y: float, model: Parts, radius: float) -> FloatArray:
        terms, _, _, curvature = _patient_loss(learner, x, y, model)
        return symmetric.outer(terms) * (curvature * bounded.weight(float(terms @ terms), radius))

    others = []
    if ratios or (problem.tends_to_exact and learner.is_plain_logistic):
        clip = 0.25 * least * math.sqrt(count)
        others = [
            bounded.information_release(problem, information, model=weights, terms=count, clip=clip, ratios=ratios)
        ]
    share = 1 - scaling.NOISY_SHARE - (bounded.information_share(ratios=ratios) if others else 0)
    of_gradient = bounded.gradient_release(
        problem, gradient, model=weights, terms=count, least=least, share=share, steps=learner.steps
    )
    return [of_gradient, *others]


def _radius(learner: Learner, problem: Problem[F]) -> float:
    """Fourier features with the intercept have the length sqrt(2), so none is weighted down."""
    return math.sqrt(2) if _frequencies(learner) else bounded.radius(problem.inputs)


def _gradient_factor(learner: Learner) -> float:
    """The squared hinge's slope is 2 at a margin of 0."""
    return 0.5 if learner.kind == "svm" else 1.0


def _features(model: Parts, x: FloatArray) -> FloatArray:
    z = scaling.standardised(x, model)
    return fourier_features(z @ model.frequencies) if model.frequencies.size else z


def _with(learner: Learner, problem: Problem[F], weights: FloatArray, coefficients: FloatArray) -> FloatArray:
    changed = weights.copy()
    layout(learner, problem.inputs).unpack(changed).coefficients[:] = coefficients
    return changed


def _frequencies(learner: Learner) -> int:
    return learner.frequencies if learner.kernel == "rbf" else 0


def term_count(learner: Learner, inputs: int) -> int:
    return 1 + (2 * _frequencies(learner) or inputs)
