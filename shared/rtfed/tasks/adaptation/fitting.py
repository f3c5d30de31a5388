"""Fits all the nets together, by one release of clipped gradients, and tells how doubtful their weights are.

Markers are noisy views of a few hidden traits, so an outcome should depend on what they have in common. The gEUD and
outcome nets' linear weights therefore move through a lens, which passes the directions in which markers vary together
and dims the rest. That is a prior on the weights, and it shortens each patient's gradient, so less noise is needed.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.learners.descent import descend
from rtfed.privacy.release import Release
from rtfed.tasks.adaptation.courses import FINAL, GIVEN, ONE, Course
from rtfed.tasks.adaptation.nets import MARKERS, OUTCOMES, Nets
from rtfed.tasks.adaptation.scaling import Scaling, recipe_size
from rtfed.tasks.adaptation.settings import Settings

_USUAL_CHANCES = np.array([0.7, 0.17])
_USUAL_SLOPES, _SLOPES_SD = np.array([6.0, 4.5]), np.array([2.0, 1.1])
"""Log-odds for each unit of log gEUD, before any patient is seen. A protocol leaves little spread to learn it from."""
_WEIGHT_SD, _LENSED_SD, _UNIT_SD, _BIAS_SD = 0.25, 0.3, 0.1, 1.5
_SHARED_VARIANCE = 2.2
"""A direction with this many markers' variance passes the lens undimmed."""
_LENSED = slice(-4, None)
_MOMENTUM = 0.7


@dataclass(frozen=True, eq=False)
class Prior:
    mean: FloatArray
    sd: FloatArray
    """Of the weights' offsets from the mean, before the lens."""
    lens: FloatArray


@dataclass(frozen=True, eq=False)
class Fit:
    weights: FloatArray
    variances: FloatArray
    """Of each net's errors."""
    worth: FloatArray
    """For each net, the number of noise-free targets that would have taught it as much."""


def prior(nets: Nets, scales: Scaling, covariance: FloatArray, rng: np.random.Generator) -> Prior:
    last = nets.inputs + nets.hidden
    mean, sd = np.zeros(nets.shape), np.full(nets.shape, _WEIGHT_SD)
    mean[:, last:] = rng.normal(0, nets.inputs**-0.5, mean[:, last:].shape)
    sd[_LENSED, nets.lines] = _LENSED_SD
    sd[_LENSED, nets.inputs : last] = _UNIT_SD
    sd[:, nets.inputs + ONE] = _BIAS_SD
    mean[OUTCOMES, nets.inputs + ONE] = logit(_USUAL_CHANCES)
    mean[OUTCOMES, FINAL], sd[OUTCOMES, FINAL] = _USUAL_SLOPES * scales.scale[FINAL], _SLOPES_SD * scales.scale[FINAL]
    variances, directions = np.linalg.eigh(covariance[nets.lines, nets.lines])
    undimmed = np.clip(variances[-1], 1, _SHARED_VARIANCE)
    gains = np.minimum(variances / undimmed**1.5, np.maximum(variances, undimmed) ** -0.5)
    return Prior(mean * nets.used, sd, (directions * gains) @ directions.T)


def releases(settings: Settings) -> tuple[Release[Course], Release[Course]]:
    nets = Nets.of(settings)
    count, size, lines = nets.shape[0], nets.shape[0] * nets.shape[1], 2 * nets.slots
    known_size = size + recipe_size(nets.slots)
    used = np.flatnonzero(nets.used)
    emphasis, periods = _emphasis(nets).take(used), nets.by_kind(3, 1, 1)
    biases = np.searchsorted(used, np.array([count - 2, count - 1]) * nets.shape[1] + nets.inputs + ONE)

    def gradient(course: Course, parameters: FloatArray) -> FloatArray:
        own = nets.gradient(parameters[:size].reshape(nets.shape), course, parameters[size:known_size])
        flat = _through(parameters[known_size:].reshape(lines, lines), own, nets).take(used) * emphasis
        # The gate would shorten the rarer outcome's gradient most, and so make risks too low. The biases stay whole.
        whole = flat[biases]
        room, rest = max(settings.clip**2 - whole @ whole, 0), flat @ flat - whole @ whole
        if rest > room:
            flat *= np.sqrt(room / rest)
            flat[biases] = whole
        return flat

    def squares(course: Course, parameters: FloatArray) -> FloatArray:
        errors, known = nets.errors(parameters[:size].reshape(nets.shape), course, parameters[size:])
        return np.asarray(np.array([(errors**2).sum(axis=0), known.sum(axis=0)]) / periods)

    return Release(
        name="nets",
        summary="The gradient of the nets that predict the next visit, local control and pneumonitis.",
        function=gradient,
        size=len(used),
        parameters=known_size + lines**2,
        clip=settings.clip,
        share=60,
        calls=settings.steps,
    ), Release(
        name="misfit",
        summary="The squared errors of those nets, and how many targets each had.",
        function=squares,
        size=2 * count,
        parameters=known_size,
        clip=float(np.sqrt(count + 2)),
        share=3,
    )


def fit(
    federation: Federation,
    settings: Settings,
    scales: Scaling,
    belief: Prior,
    patients: float,
    generated: Course | None = None,
) -> Fit:
    """The most probable weights. Where there are `generated` courses, half of what the marker nets learn is theirs."""
    nets, (gradients, squares) = Nets.of(settings), releases(settings)
    used, emphasis, recipe = np.flatnonzero(nets.used), _emphasis(nets), scales.recipe.ravel()
    curvature = nets.by_kind(2.4, 1.0, 0.18)[:, None]
    stiffness = 1 / (belief.sd**2 * patients)
    rate = 1 / (curvature * (nets.by_kind(0.6 * nets.slots, 0, 0)[:, None] + 1.5 + nets.hidden / 4) + stiffness)
    trust = np.ones(nets.shape)

    def bounded(offsets: FloatArray) -> FloatArray:
        return np.maximum(offsets, nets.least - belief.mean)

    def weights_at(offsets: FloatArray) -> FloatArray:
        return belief.mean + _through(belief.lens, bounded(offsets), nets)

    def gradient(offsets: FloatArray) -> FloatArray:
        weights = weights_at(offsets)
        total = federation.sum(gradients, np.concatenate([weights.ravel(), recipe, belief.lens.ravel()]))
        # The noise that is left once the steps are averaged counts as if there were fewer patients.
        trust[:] = 1 / (1 + (total.noise_sd / emphasis) ** 2 / (settings.steps * patients * curvature))
        mean = np.zeros(nets.shape)
        mean.flat[used] = total.value / patients
        mean /= emphasis
        if generated is not None:
            made = nets.gradient(weights, generated, scales.for_generated().recipe) / len(generated.dose_gy)
            mean[MARKERS] = (mean + made * nets.used)[MARKERS] / 2
        return np.asarray(trust * mean + stiffness * offsets + (offsets - bounded(offsets)) / rate / 2)

    offsets = descend(gradient, np.zeros(nets.shape), steps=settings.steps, rate=rate, momentum=_MOMENTUM)
    weights = np.maximum(weights_at(offsets), nets.least)
    total = federation.sum(squares, np.concatenate([weights.ravel(), recipe]))
    sums, counts = np.maximum(total.value.reshape(2, -1), total.noise_sd) * nets.by_kind(3, 1, 1)
    return Fit(weights, (sums + 1) / (counts + 1), trust[:, 0] * counts)


def doubt(nets: Nets, fitted: Fit, belief: Prior, states: FloatArray) -> FloatArray:
    """For each outcome net, the covariance of its linear and output weights: Laplace's, on generated states."""
    inputs = nets.seen(np.column_stack([states, np.zeros((len(states), GIVEN - 1)), np.ones(len(states))]))
    outputs, units, _ = nets.forward(fitted.weights, inputs)
    last, covariances = nets.inputs + nets.hidden, []
    for net in (-2, -1):
        lens, chance = np.diag(nets.used[net, :last]), expit(outputs[:, net])
        lens[nets.lines, nets.lines] = belief.lens
        terms = np.hstack([inputs, units[:, net]]) @ lens
        information = fitted.worth[net] / len(states) * (terms.T * chance * (1 - chance)) @ terms
        covariances.append(lens @ np.linalg.solve(information + np.diag(belief.sd[net, :last] ** -2.0), lens))
    return np.array(covariances)


def _emphasis(nets: Nets) -> FloatArray:
    """Each weight's part in a patient's clipped gradient. The decision rests most on the outcomes' linear terms."""
    return np.outer(nets.by_kind(0.025, 0.2, 1.0), np.where(np.arange(nets.shape[1]) < nets.inputs, 1, 0.4))


def _through(lens: FloatArray, rows: FloatArray, nets: Nets) -> FloatArray:
    seen = rows.copy()
    seen[_LENSED, nets.lines] = rows[_LENSED, nets.lines] @ lens
    return seen
