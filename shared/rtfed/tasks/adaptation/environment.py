"""The learned environment: where a course goes next, and what each dose for its last third is expected to bring."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_ndtr, logit

from rtfed.arrays import BoolArray, FloatArray
from rtfed.tasks.adaptation import courses
from rtfed.tasks.adaptation.courses import ACTIONS_GY, FINAL, FRACTIONS, RATE, Course
from rtfed.tasks.adaptation.nets import GROWTHS, MARKERS, OUTCOMES, Nets
from rtfed.tasks.adaptation.scaling import Scaling, scaled, three_levels
from rtfed.tasks.adaptation.settings import Settings

OBSERVED = 7
_PHYSICS_GY = courses.period_gy(ACTIONS_GY)
_RISK_WEIGHT = 0.8
"""In the paper's second reward."""
_DOUBT_BEYOND_EDGE = 10.0
"""Where no data say how the risk goes on, its log-odds become doubtful: by 1 for 10% more lung gEUD."""


@dataclass(frozen=True, eq=False)
class Outlook:
    """For each of the 41 doses; the first three have a last axis for tumour and lung."""

    geud_gy: FloatArray
    log_odds: FloatArray
    sd: FloatArray
    """Of the log-odds: from the weights, missing markers, the gEUD that is still to come, and extrapolation."""
    reward: FloatArray
    in_range: BoolArray
    """Whether the course's total stays in the protocol's range."""
    allowed: BoolArray
    """Whether, as well, the predicted risk is within the limit."""
    observation: FloatArray
    """The state as an agent sees it, with the markers summed up by the outcome nets."""

    @property
    def chances(self) -> FloatArray:
        return np.asarray(expit(self.log_odds))


@dataclass(frozen=True, eq=False)
class Environment:
    settings: Settings
    scales: Scaling
    weights: FloatArray
    variances: FloatArray
    doubt: FloatArray
    covariance: FloatArray
    """Of the profiles."""
    lung_edge_gy: float
    """The final lung gEUD beyond which the data thin out."""

    @cached_property
    def nets(self) -> Nets:
        return Nets.of(self.settings)

    def advance(self, course: Course, rng: np.random.Generator) -> Course:
        """Generated courses with their visit of week 4 drawn from the transition nets, given those before."""
        recipe = self.scales.recipe
        outputs = self.nets.forward(self.weights, self.nets.seen(scaled(course, recipe)[0][:, 1]))[0][:, MARKERS]
        _, centre, scale = recipe[:, self.nets.inputs : -4]
        markers = course.markers.copy()
        markers[:, 2] = markers[:, 1] + centre + scale * rng.normal(outputs, np.sqrt(self.variances[MARKERS]))
        return courses.course_of(markers, course.dose_gy, course.geud_gy, np.full((len(markers), 2), np.nan))

    def outlook(self, course: Course) -> Outlook:
        """From the visits to week 4 alone."""
        nets, settings = self.nets, self.settings
        inputs = nets.seen(scaled(course, self.scales.recipe)[0][..., 2, :]).copy()
        inputs[..., FINAL] = inputs[..., courses.DOSE] = inputs[..., courses.DOSE_CHANGE] = 0
        outputs, units, _ = nets.forward(self.weights, inputs)

        so_far_gy, first_gy = course.geud_gy[..., 2, :], course.dose_gy[..., :2].mean(axis=-1, keepdims=True)
        log_rate = course.values[..., 2, RATE] + courses.GROWTH_UNIT * outputs[..., GROWTHS]
        power = self.weights[GROWTHS, nets.inputs + courses.DOSE_CHANGE] * courses.GROWTH_UNIT / courses.DOSE_UNIT
        added_gy = _PHYSICS_GY * np.exp(log_rate[..., None, :] + power * np.log(ACTIONS_GY / first_gy)[..., None])
        geud_gy = so_far_gy[..., None, :] + added_gy

        final = (np.log(geud_gy) - self.scales.centre[FINAL]) / self.scales.scale[FINAL]
        final = three_levels(final) if nets.three_level else final
        slopes = self.weights[OUTCOMES, FINAL].diagonal()
        log_odds = outputs[..., None, OUTCOMES] + slopes * final
        own, shared, of_slope = self._doubts(course, inputs, units)
        to_come = slopes / self.scales.scale[FINAL] * courses.GROWTH_UNIT * added_gy / geud_gy
        variance = own[..., None, :] + final * (2 * shared[..., None, :] + final * of_slope)
        variance[..., 1] += (_DOUBT_BEYOND_EDGE * np.log(np.maximum(geud_gy[..., 1] / self.lung_edge_gy, 1))) ** 2
        sd = np.sqrt(np.maximum(variance, 0) + to_come**2 * self.variances[GROWTHS])

        totals_gy = np.round(FRACTIONS * (2 * first_gy + ACTIONS_GY), 6)
        in_range = (settings.total_gy[0] <= totals_gy) & (totals_gy <= settings.total_gy[1])
        allowed = in_range & (expit(log_odds[..., 1]) <= settings.risk_limit)
        seen = [outputs[..., OUTCOMES], np.sqrt(own[..., 1:]), np.log(so_far_gy), log_rate[..., 1:], first_gy]
        reward = expected_reward(settings, log_odds, np.hypot(sd[..., 1], settings.risk_spread))
        return Outlook(geud_gy, log_odds, sd, reward, in_range, allowed, np.concatenate(seen, axis=-1))

    def _doubts(self, course: Course, inputs: FloatArray, units: FloatArray) -> tuple[FloatArray, ...]:
        """For both outcomes: the variance of the markers' part, its covariance with the dose's slope, and that's."""
        both = np.stack([inputs, inputs], axis=-2)
        terms = np.concatenate([both, units[..., OUTCOMES, :]], axis=-1)
        spread = np.einsum("...ni,nij->...nj", terms, self.doubt)
        lines = self.nets.lines
        columns = np.minimum(self.scales.chosen, self.scales.columns - 1)
        missing = np.isnan(course.markers[..., :3, :].take(columns, axis=-1)).mean(axis=-2).repeat(2, axis=-1)
        unseen = missing[..., None, :] * self.weights[OUTCOMES, lines]
        own = (spread * terms).sum(axis=-1) + (unseen @ self.covariance[lines, lines] * unseen).sum(axis=-1)
        return own, spread[..., [0, 1], [0, 1]], self.doubt[[0, 1], [0, 1], [0, 1]]


def expected_reward(settings: Settings, log_odds: FloatArray, risk_sd: FloatArray) -> FloatArray:
    """The paper's reward is nothing beyond the risk limit. This is its mean when the risk's log-odds are normal.

    So a dose loses its worth gradually as the patient's true risk becomes more likely to be past the limit.
    """
    margin = (logit(settings.risk_limit) - log_odds[..., 1]) / risk_sd
    log_within = log_ndtr(margin)
    control = expit(log_odds[..., 0])
    risk_if_within = expit(log_odds[..., 1] - risk_sd * np.exp(-(margin**2) / 2 - log_within) / np.sqrt(2 * np.pi))
    if settings.reward == "cure":
        return np.asarray(np.exp(log_within) * control * (1 - risk_if_within))
    return np.asarray(np.exp(log_within) * np.sqrt(control) * (1 - _RISK_WEIGHT * risk_if_within))
