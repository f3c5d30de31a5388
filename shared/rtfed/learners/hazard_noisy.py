"""The piecewise-constant hazard under noise: a Poisson regression by `bounded` descent.

The Kaplan-Meier counts give the baseline's shape. Interval k has the hazard shape_k exp(level + tilt trend_k + z.b).
"""

import math

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites, Total
from rtfed.learners import bounded, scaling, symmetric
from rtfed.learners.hazard import LARGEST_LOG_RATIO, Intervals
from rtfed.learners.problem import Fitted, Learner, Problem
from rtfed.privacy.release import F, Release
from rtfed.schema.layout import Layout, Parts
from rtfed.scores import kaplan_meier


def baseline_shape(intervals: Intervals, curve_days: FloatArray, curve: Total) -> FloatArray:
    """Events over days at risk, from the counts of a Kaplan-Meier `curve`, shrunk to the mean hazard by their noise."""
    counts = curve.value.reshape(2, -1)
    _, all_events = counts[:, 1:]
    events, widths_days = np.maximum(all_events, 0), np.diff(curve_days)
    days_at_risk = np.maximum(kaplan_meier.at_risk(counts)[1:] - events / 2, 0) * widths_days
    prior_events = 2 * curve.noise_sd + 1
    mean = max(all_events.sum(), prior_events) / max(days_at_risk.sum(), prior_events * widths_days[0])
    per_day = (events + prior_events) / (days_at_risk + prior_events / mean)
    cumulative = np.append(0, np.cumsum(per_day * widths_days))
    return np.asarray(np.diff(np.interp(intervals.edges_days, curve_days, cumulative)))


def weight(z: FloatArray) -> float:
    """Of a patient. Beside their standardised inputs `z`, the level's term is 1, and the trend's about 0.7."""
    return bounded.weight(1.5 + float(z @ z), bounded.radius(len(z) + 1))


def counted(z: FloatArray, expected: float, event: bool, radius: float = math.nan) -> tuple[float, bool, float]:
    """A patient's `expected` events and `event` as a fit with this `Footing.radius` counted them, and their weight."""
    most, weighting = _limits(z, max(bounded.radius(len(z) + 1), radius))
    return min(expected, most), event and expected < most, weighting


def _limits(z: FloatArray, radius: float) -> tuple[float, float]:
    """The expected events at which a patient's follow-up stops, and their weight. Together they fill the `radius`.

    Beside their standardised inputs `z`, the level's term is 1, and the trend's about 0.7.
    """
    room = radius / math.sqrt(1.5 + float(z @ z))
    return max(room, 1), min(room, 1)


def releases(
    intervals: Intervals, learner: Learner, problem: Problem[F], *, share: float, ratios: bool
) -> list[Release[F]]:
    """As `bounded.releases`. Together they get `share` of the problem's budget."""
    parameters, coefficients = _layouts(intervals, problem.inputs)
    radius = bounded.radius(problem.inputs + 1)

    def expected_events(z: FloatArray, days: float, model: Parts) -> tuple[FloatArray, float]:
        """In each interval; and the patient's weight.

        Follow-up stops once one event is expected, which bounds the residual by 1. That time depends on the predictors
        alone, so it is one more independent censoring, and biases nothing.
        """
        hazards = model.shape * np.exp(float(model.level) + z @ model.log_ratios + float(model.tilt) * model.trend)
        expected = np.minimum((hazards * intervals.exposure(days)).cumsum(), 1)
        expected[1:] -= expected[:-1].copy()
        return expected, weight(z)

    def gradient(x: FloatArray, y: float, model: Parts) -> FloatArray:
        z = scaling.standardised(x, model)
        residuals, weighting = expected_events(z, abs(y), model)
        residual = residuals.sum()
        if y > 0 and residual < 1 - 1e-9:
            residuals[intervals.index(y)] -= 1
            residual -= 1
        return weighting * coefficients.pack(level=residual, tilt=residuals @ model.trend, log_ratios=residual * z)

    def information(x: FloatArray, y: float, model: Parts) -> FloatArray:
        z = scaling.standardised(x, model)
        expected, weighting = expected_events(z, abs(y), model)
        terms = np.column_stack([np.ones(len(intervals)), model.trend, np.tile(z, (len(intervals), 1))])
        return symmetric.pack(terms.T * (weighting * expected) @ terms)

    of_gradient = problem.release(
        "gradient",
        "The direction in which the model's coefficients should move to fit the times better.",
        gradient,
        size=coefficients.size,
        parameters=parameters,
        clip=radius,
        share=share,
        calls=learner.steps,
    )
    of_information = problem.release(
        "information",
        "Products of the predictors, from which the intervals of the hazard ratios come.",
        information,
        size=symmetric.size(coefficients.size),
        parameters=parameters,
        clip=0.9 * radius * math.sqrt(1.5 + problem.inputs),
        share=bounded.INFORMATION_SHARE,
    )
    return bounded.releases(of_gradient, of_information, ratios=ratios)


def fit(
    intervals: Intervals,
    learner: Learner,
    sums: list[Release[F]],
    federation: Sites,
    scale: scaling.Scale,
    shape: FloatArray,
) -> Fitted:
    """The weights are as `Intervals.layout` has them.

    `sums` are those of `releases`. `scale` is of the inputs and of the share who have the event.
    """
    parameters, coefficients = _layouts(intervals, len(scale.centre))
    incidence = 1 - np.exp(-(shape.cumsum() - shape / 2))
    # From -1 at the start to 1 about where the last events are, so that the tilt is nearly independent of the level.
    trend = np.clip(2 * incidence / min(max(1.2 * scale.label_mean, 0.05), 0.65) - 1, -1, 1)

    def at(point: FloatArray) -> FloatArray:
        fitted = vars(coefficients.unpack(point))
        return parameters.pack(centre=scale.centre, spread=scale.spread, shape=shape, trend=trend, **fitted)

    penalty = learner.penalty_on(coefficients.pack(level=0, tilt=0, log_ratios=1))
    information = scale.patients * float(np.clip(scale.label_mean, 0.08, 0.6))
    start = np.zeros(coefficients.size)
    found = bounded.fit(
        federation,
        sums,
        at,
        start,
        penalty,
        information=information,
        variances=scale.variances,
        sureness=scale.sureness,
    )
    shrunk = coefficients.unpack(found.shrunk)
    baseline = shape * np.exp(np.clip(shrunk.level + shrunk.tilt * trend, -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO))
    weights = intervals.layout(len(scale.centre)).pack(
        centre=scale.centre, spread=scale.spread, coefficients=shrunk.log_ratios, baseline=baseline
    )
    return Fitted(weights, found.footing, scaling.per_unit(found.estimates, scale.spread))


def _layouts(intervals: Intervals, inputs: int) -> tuple[Layout, Layout]:
    """Of the releases' parameters, and of those among them that are fitted."""
    count = len(intervals)
    parameters = Layout(centre=inputs, spread=inputs, shape=count, trend=count, level=(), tilt=(), log_ratios=inputs)
    return parameters, Layout(level=(), tilt=(), log_ratios=inputs)
