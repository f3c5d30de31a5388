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
    """The gradient and the information, for `bounded.fit`. Together they get `share` of the problem's budget."""
    parameters, coefficients = _layouts(intervals, problem.inputs)
    least = bounded.radius(problem.inputs + 1)

    def expected_events(z: FloatArray, days: float, model: Parts, most: float) -> FloatArray:
        """In each interval.

        Follow-up stops once the `most` events are expected, which bounds the residual. That time depends on the
        predictors alone, so it is one more independent censoring, and biases nothing.
        """
        hazards = model.shape * np.exp(float(model.level) + z @ model.log_ratios + float(model.tilt) * model.trend)
        expected = np.minimum((hazards * intervals.exposure(days)).cumsum(), most)
        expected[1:] -= expected[:-1].copy()
        return np.asarray(expected)

    def gradient(x: FloatArray, y: float, model: Parts, radius: float) -> FloatArray:
        z = scaling.standardised(x, model)
        most, weighting = _limits(z, radius)
        residuals = expected_events(z, abs(y), model, most)
        residual = residuals.sum()
        if y > 0 and residual < most * (1 - 1e-9):
            residuals[intervals.index(y)] -= 1
            residual -= 1
        return np.asarray(weighting * np.concatenate(((residual, residuals @ model.trend), residual * z)))

    def information(x: FloatArray, y: float, model: Parts, radius: float) -> FloatArray:
        z = scaling.standardised(x, model)
        most, weighting = _limits(z, radius)
        terms = np.column_stack([np.ones(len(intervals)), model.trend, np.tile(z, (len(intervals), 1))])
        return symmetric.pack(terms.T * (weighting * expected_events(z, abs(y), model, most)) @ terms)

    count, clip = coefficients.size, 0.9 * least * math.sqrt(1.5 + problem.inputs)
    share -= bounded.information_share(ratios=ratios)
    return [
        bounded.gradient_release(
            problem, gradient, model=parameters, terms=count, least=least, share=share, steps=learner.steps
        ),
        bounded.information_release(problem, information, model=parameters, terms=count, clip=clip, ratios=ratios),
    ]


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
    guess = bounded.Guess(
        least_radius=bounded.radius(len(scale.centre) + 1),
        information=scale.patients * float(np.clip(scale.label_mean, 0.08, 0.6)),
        longest_residual=4,
        variances=scale.variances,
        tails=scale.tails,
        sureness=scale.sureness,
        nuisance=int(coefficients.pack(level=0, tilt=1, log_ratios=0).argmax()),
    )
    found = bounded.fit(federation, sums, at, np.zeros(coefficients.size), penalty, guess)
    shrunk = coefficients.unpack(found.coefficients)
    baseline = shape * np.exp(np.clip(shrunk.level + shrunk.tilt * trend, -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO))
    weights = intervals.layout(len(scale.centre)).pack(
        centre=scale.centre, spread=scale.spread, coefficients=shrunk.log_ratios, baseline=baseline
    )
    return Fitted(weights, found.footing, scaling.for_inputs(found.estimates, scale, intercept=False))


def _layouts(intervals: Intervals, inputs: int) -> tuple[Layout, Layout]:
    """Of the releases' parameters, and of those among them that are fitted."""
    count = len(intervals)
    parameters = Layout(centre=inputs, spread=inputs, shape=count, trend=count, level=(), tilt=(), log_ratios=inputs)
    return parameters, Layout(level=(), tilt=(), log_ratios=inputs)
