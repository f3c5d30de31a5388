"""The nets' most probable weights, by one release of clipped gradients, and the Laplace approximation around them.

Markers are noisy views of a few hidden traits, so an outcome should depend on what they have in common. The gEUD and
outcome nets' linear weights are therefore w = mean + P u, where the preconditioner P keeps the markers' leading
principal components and damps the rest. That is a prior, and it shortens each patient's gradient by u.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from rtfed.arrays import FloatArray
from rtfed.federation.descent import descend
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout
from rtfed.tasks.adaptation.methods.courses import FINAL, INTERCEPT, Course
from rtfed.tasks.adaptation.methods.nets import GROWTHS, MARKERS, OUTCOMES, Nets
from rtfed.tasks.adaptation.methods.scaling import Scaling, recipe_shape, usual
from rtfed.tasks.adaptation.settings import Settings

_USUAL_CHANCES = np.array([0.7, 0.17])
_USUAL_SLOPES, _SLOPES_SD = np.array([6.0, 4.5]), np.array([2.0, 1.1])
"""Log-odds for each unit of log gEUD, before any patient is seen. A protocol leaves little spread to learn it from."""
_WEIGHT_SD, _PRECONDITIONED_SD, _UNIT_SD, _INTERCEPT_SD = 0.25, 0.45, 0.1, 1.5
_USUAL_CHANCES_SD = 0.5
"""In log-odds, between populations at the same gEUD."""
_UNLEARNT_SD, _HALF_LEARNT = 1.3, 40
"""How far patients' log-odds differ in ways that markers could tell, and the effective size that halves that."""
_CURVATURES = 2.4, 1.0, 0.18
"""Of one patient's loss, for each kind of net."""
_NOISE_WEIGHT = 3.0
"""Only half of the steps are averaged, and the scales and the covariance carry noise too."""
_HALF_TRUSTED = 10.0
"""The outcome nets keep half of their offsets where the noise alone leaves the worth of so many patients."""
_SHARED_VARIANCE = 2.2
"""A principal component with this many markers' variance is not damped."""
_PRECONDITIONED = slice(GROWTHS.start, None)
_MOMENTUM = 0.7
GRADIENTS = "nets"


@dataclass(frozen=True, eq=False)
class Prior:
    mean: FloatArray
    sd: FloatArray
    """Of the offsets u."""
    preconditioner: FloatArray

    def widened(self, nets: Nets, factor: float) -> "Prior":
        """For the markers' linear weights in the outcome nets."""
        sd = self.sd.copy()
        nets.row.unpack(sd).linear[OUTCOMES, nets.lines] *= factor
        return replace(self, sd=sd)


@dataclass(frozen=True, eq=False)
class Fit:
    weights: FloatArray
    variances: FloatArray
    """Of each net's errors."""
    effective_sizes: FloatArray
    """For each net, the number of noise-free targets that would have taught it as much."""


def prior(nets: Nets, scales: Scaling, covariance: FloatArray, rng: np.random.Generator) -> Prior:
    """`covariance` is that of the profiles. `rng` draws the hidden units' weights."""
    means, sds = np.zeros(nets.shape), np.full(nets.shape, _WEIGHT_SD)
    mean, sd = nets.row.unpack(means), nets.row.unpack(sds)
    mean.into_units[:] = rng.normal(0, nets.inputs**-0.5, mean.into_units.shape)
    sd.linear[_PRECONDITIONED, nets.lines], sd.from_units[_PRECONDITIONED] = _PRECONDITIONED_SD, _UNIT_SD
    above_usual = scales.centre[FINAL] - usual(0).centre[FINAL]
    mean.linear[OUTCOMES, INTERCEPT] = logit(_USUAL_CHANCES) + _USUAL_SLOPES * above_usual
    sd.linear[:, INTERCEPT], sd.linear[OUTCOMES, INTERCEPT] = _INTERCEPT_SD, _USUAL_CHANCES_SD
    mean.linear[OUTCOMES, FINAL] = _USUAL_SLOPES * scales.scale[FINAL]
    sd.linear[OUTCOMES, FINAL] = _SLOPES_SD * scales.scale[FINAL]
    variances, components = np.linalg.eigh(covariance[nets.lines, nets.lines])
    undamped = np.clip(variances[-1], 1, _SHARED_VARIANCE)
    gains = np.minimum(variances / undamped**1.5, np.maximum(variances, undamped) ** -0.5)
    return Prior(means * nets.used, sds, (components * gains) @ components.T)


def releases(settings: Settings) -> tuple[Release[Course], Release[Course]]:
    nets = Nets.of(settings)
    for_gradient, for_squares = _parameters(nets)
    used, periods = np.flatnonzero(nets.used), nets.by_kind(3, 1, 1)
    emphasis = _emphasis(nets).take(used)
    places = nets.row.unpack(np.arange(nets.used.size, dtype=float).reshape(nets.shape))
    intercepts = np.searchsorted(used, places.linear[OUTCOMES, INTERCEPT])

    def gradient(course: Course, parameters: FloatArray) -> FloatArray:
        given = for_gradient.unpack(parameters)
        by_weights = nets.gradient(given.weights, *nets.data(course, given.recipe))
        flat = _precondition(by_weights, given.preconditioner, nets).take(used) * emphasis
        # Plain clipping would shorten the rarer outcome's gradient most, and so make risks too low.
        whole = flat[intercepts]
        kept = float(whole @ whole)
        room, rest = max(settings.clip**2 - kept, 0), float(flat @ flat) - kept
        if rest > room:
            flat *= np.sqrt(room / rest)
            flat[intercepts] = whole
        return flat

    def squares(course: Course, parameters: FloatArray) -> FloatArray:
        given = for_squares.unpack(parameters)
        errors, known = nets.errors(given.weights, course, given.recipe)
        return np.asarray(np.array([(errors**2).sum(axis=0), known.sum(axis=0)]) / periods)

    return Release(
        name=GRADIENTS,
        summary="The gradient of the nets that predict the next visit, local control and pneumonitis.",
        function=gradient,
        size=len(used),
        parameters=for_gradient.size,
        clip=settings.clip,
        share=60,
        calls=settings.steps,
    ), Release(
        name="misfit",
        summary="The squared errors of those nets, and how many targets each had.",
        function=squares,
        size=2 * len(periods),
        parameters=for_squares.size,
        clip=float(np.sqrt(len(periods) + 2)),
        share=3,
    )


def fit(
    federation: Federation,
    settings: Settings,
    scales: Scaling,
    prior: Prior,
    patients: float,
    generated: Course | None = None,
) -> Fit:
    """The most probable weights. Where there are `generated` courses, half of what the marker nets learn is theirs."""
    nets, (gradients, squares) = Nets.of(settings), releases(settings)
    (for_gradient, for_squares), emphasis = _parameters(nets), _emphasis(nets)
    curvature, precision = nets.by_kind(*_CURVATURES)[:, None], 1 / (prior.sd**2 * patients)
    rate = 1 / (curvature * (nets.by_kind(0.6 * nets.slots, 0, 0)[:, None] + 1.5 + nets.hidden / 4) + precision)
    shrinkage, least_offsets = np.ones(nets.shape), nets.least - prior.mean
    by_slot = replace(scales, chosen=np.arange(nets.slots), columns=nets.slots)
    data = nets.data(generated, by_slot.recipe) if generated else ()

    def weights_at(offsets: FloatArray) -> FloatArray:
        return prior.mean + _precondition(np.maximum(offsets, least_offsets), prior.preconditioner, nets)

    def gradient(offsets: FloatArray) -> FloatArray:
        weights = weights_at(offsets)
        parameters = for_gradient.pack(weights=weights, recipe=scales.recipe, preconditioner=prior.preconditioner)
        total = federation.sum(gradients, parameters)
        shrinkage[:] = _shrinkage(settings, patients * curvature, total.noise_sd / emphasis)
        mean = np.zeros(nets.shape)
        mean[nets.used > 0] = total.value / patients
        mean /= emphasis
        if generated:
            theirs = nets.gradient(weights, *map(np.concatenate, data)) / len(generated.dose_gy)
            mean[MARKERS] = (mean + theirs * nets.used)[MARKERS] / 2
        return np.asarray(shrinkage * mean + precision * offsets + np.minimum(offsets - least_offsets, 0) / rate / 2)

    offsets = descend(gradient, np.zeros(nets.shape), steps=settings.steps, rate=rate, momentum=_MOMENTUM)
    offsets[OUTCOMES] *= _trust(patients, shrinkage[OUTCOMES])
    weights = np.maximum(weights_at(offsets), nets.least)
    total = federation.sum(squares, for_squares.pack(weights=weights, recipe=scales.recipe))
    sums, counts = np.maximum(total.value.reshape(2, -1), total.noise_sd) * nets.by_kind(3, 1, 1)
    return Fit(weights, (sums + 1) / (counts + 1), shrinkage[:, 0] * counts)


def worth(settings: Settings, patients: float, noise_sd: float) -> float:
    """The outcome nets' effective sample size, with this noise in each gradient."""
    return float(patients * _shrinkage(settings, patients * _CURVATURES[-1], noise_sd)) if patients else 0.0


def doubt(nets: Nets, fitted: Fit, prior: Prior, states: FloatArray) -> FloatArray:
    """The `posterior_covariance`. Its intercepts also carry how patients differ in ways that are not learnt yet."""
    covariance, intercept = posterior_covariance(nets, fitted, prior, states), nets.inputs + INTERCEPT
    covariance[:, intercept, intercept] += (_UNLEARNT_SD / (1 + fitted.effective_sizes[OUTCOMES] / _HALF_LEARNT)) ** 2
    return covariance


def posterior_covariance(nets: Nets, fitted: Fit, prior: Prior, states: FloatArray) -> FloatArray:
    """For each outcome net, of its weights a and b: P (n P F P + diag(sd^-2))^-1 P.

    F is the Fisher information of one patient, averaged over the generated `states`, and n the effective sample size.
    """
    inputs = np.zeros((len(states), nets.inputs))
    inputs[:, nets.state], inputs[:, INTERCEPT] = nets.rounded(states), 1
    outputs, units, _ = nets.forward(nets.row.unpack(fitted.weights), inputs)
    used, sd = (np.hstack([rows.linear, rows.from_units]) for rows in map(nets.row.unpack, (nets.used, prior.sd)))
    covariances = []
    for net in range(len(used))[OUTCOMES]:
        preconditioner, chance = np.diag(used[net]), expit(outputs[:, net])
        preconditioner[nets.lines, nets.lines] = prior.preconditioner
        terms = np.hstack([inputs, units[:, net]]) @ preconditioner
        information = fitted.effective_sizes[net] / len(states) * (terms.T * chance * (1 - chance)) @ terms
        covariances.append(preconditioner @ np.linalg.solve(information + np.diag(sd[net] ** -2.0), preconditioner))
    return np.array(covariances)


def _shrinkage(settings: Settings, information: FloatArray | float, noise_sd: FloatArray | float) -> FloatArray:
    """The noise that is left once the steps are averaged counts as if there were only this share of the patients."""
    return np.asarray(1 / (1 + _NOISE_WEIGHT * noise_sd**2 / (settings.steps * information)))


def _trust(patients: float, shrinkage: FloatArray) -> FloatArray:
    """The share of an offset to keep: r / (r + 10), where the noise alone leaves n patients r = n k / (1 - k).

    The `shrinkage` k suits known inputs and a known n. Under much noise the count, the scales and the preconditioner
    are guesses too, so that more of an offset is noise than k allows for. Without noise all of it is kept.
    """
    return np.asarray(patients * shrinkage / (patients * shrinkage + _HALF_TRUSTED * (1 - shrinkage)))


def _parameters(nets: Nets) -> tuple[Layout, Layout]:
    """Of the two releases."""
    both = {"weights": nets.shape, "recipe": recipe_shape(nets.slots)}
    return Layout(**both, preconditioner=(2 * nets.slots, 2 * nets.slots)), Layout(**both)


def _emphasis(nets: Nets) -> FloatArray:
    """Each weight's factor in a patient's gradient before clipping. A dose rests most on the outcomes' linear terms."""
    return np.outer(nets.by_kind(0.025, 0.2, 1.0), nets.row.pack(linear=1, from_units=0.4, into_units=0.4))


def _precondition(rows: FloatArray, preconditioner: FloatArray, nets: Nets) -> FloatArray:
    """Changes `rows`, which are shaped as the weights are."""
    rows[_PRECONDITIONED, nets.lines] = rows[_PRECONDITIONED, nets.lines] @ preconditioner
    return rows
