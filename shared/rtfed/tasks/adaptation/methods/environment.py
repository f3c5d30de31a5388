"""The learned environment: where a course goes next, and what each dose for its last third is expected to bring."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_ndtr, logit

from rtfed.arrays import BoolArray, FloatArray, IntArray
from rtfed.schema.layout import Layout, Parts
from rtfed.tasks.adaptation.methods import courses
from rtfed.tasks.adaptation.methods.courses import ACTIONS_GY, DOSE_CHANGE, FINAL, GROWTH_UNIT, LUNG, TUMOUR, Course
from rtfed.tasks.adaptation.methods.nets import GROWTHS, MARKERS, OUTCOMES, Nets
from rtfed.tasks.adaptation.methods.scaling import Scaling
from rtfed.tasks.adaptation.settings import Settings

OBSERVATION = Layout(log_odds=2, risk_sd=(), log_geuds=2, log_lung_rate=(), first_gy=())
"""The state as an agent sees it. The log-odds are without the final gEUD; the gEUDs and the dose are those so far."""
_ACTIONS_EQD2_GY = courses.period_gy(ACTIONS_GY)
_RISK_WEIGHT = 0.8
_EXTRAPOLATION_SD = 10.0
"""Of the risk's log-odds, for each unit of log lung gEUD beyond the edge of the data: about 1 for 10% more."""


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


@dataclass(frozen=True, eq=False)
class Environment:
    """Model files hold the fields under these names."""

    chosen: IntArray
    scales: FloatArray
    """With `chosen`, as in `Scaling`: the centres, and the scales."""
    weights: FloatArray
    variances: FloatArray
    doubt: FloatArray
    """The covariance of each outcome net's weights, as `fitting.doubt` gives it."""
    covariance: FloatArray
    """Of the profiles."""
    lung_edge_gy: FloatArray
    """One number: the final lung gEUD beyond which the data thin out."""

    def columns(self, settings: Settings) -> dict[int, int]:
        """By slot of the state, its number in `settings.columns`. Blank slots are left out."""
        return {slot: column for slot, column in enumerate(self.chosen.tolist()) if column < len(settings.columns)}

    def scaling(self, columns: int) -> Scaling:
        """For courses with so many columns of markers."""
        return Scaling(self.chosen.astype(np.int64), columns, *self.scales)

    def advance(self, course: Course, settings: Settings, rng: np.random.Generator) -> FloatArray:
        """The markers of generated courses, with week 4 drawn from the transition nets, given the visits before."""
        nets, recipe = Nets.of(settings), self.scaling(course.columns).recipe
        outputs = nets.forward(nets.row.unpack(self.weights), nets.data(course, recipe)[0][:, 1])[0][:, MARKERS]
        _, centre, scale = courses.variables(nets.slots).unpack(recipe).steps
        markers = course.markers.copy()
        markers[:, 2] = markers[:, 1] + centre + scale * rng.normal(outputs, np.sqrt(self.variances[MARKERS]))
        return markers

    def outlook(self, course: Course, settings: Settings) -> Outlook:
        """From the visits to week 4 alone."""
        nets, scales = Nets.of(settings), self.scaling(course.columns)
        weights, inputs = nets.row.unpack(self.weights), nets.data(course, scales.recipe)[0][..., 2, :]
        inputs[..., FINAL] = inputs[..., courses.DOSE] = inputs[..., DOSE_CHANGE] = 0
        outputs, units, _ = nets.forward(weights, inputs)

        so_far_gy, first_gy = course.geud_gy[..., 2, :], course.dose_gy[..., :2].mean(axis=-1, keepdims=True)
        log_rate = course.values[..., 2, courses.RATE] + GROWTH_UNIT * outputs[..., GROWTHS]
        power = weights.linear[GROWTHS, DOSE_CHANGE] * GROWTH_UNIT / courses.DOSE_UNIT
        added_gy = _ACTIONS_EQD2_GY * np.exp(log_rate[..., None, :] + power * np.log(ACTIONS_GY / first_gy)[..., None])
        geud_gy = so_far_gy[..., None, :] + added_gy
        final = nets.rounded((np.log(geud_gy) - scales.centre[FINAL]) / scales.scale[FINAL])
        slopes = weights.linear[OUTCOMES, FINAL].diagonal()
        log_odds = outputs[..., None, OUTCOMES] + slopes * final

        of_markers, cross, of_slope = self._variances(nets, weights, course, inputs, units)
        variance = of_markers[..., None, :] + final * (2 * cross[..., None, :] + final * of_slope)
        variance[..., LUNG] += (_EXTRAPOLATION_SD * np.log(np.maximum(geud_gy[..., LUNG] / self.lung_edge_gy, 1))) ** 2
        by_growth = slopes / scales.scale[FINAL] * GROWTH_UNIT * added_gy / geud_gy
        sd = np.sqrt(np.maximum(variance, 0) + by_growth**2 * self.variances[GROWTHS])

        totals_gy = np.round(courses.FRACTIONS * (2 * first_gy + ACTIONS_GY), 6)
        in_range = (settings.total_gy[0] <= totals_gy) & (totals_gy <= settings.total_gy[1])
        allowed = in_range & (expit(log_odds[..., LUNG]) <= settings.risk_limit)
        risk_sd, lung_rate = np.sqrt(of_markers[..., LUNG, None]), log_rate[..., LUNG, None]
        observation = np.concatenate([outputs[..., OUTCOMES], risk_sd, np.log(so_far_gy), lung_rate, first_gy], axis=-1)
        rewards = expected_reward(settings, log_odds, np.hypot(sd[..., LUNG], settings.risk_spread))
        return Outlook(geud_gy, log_odds, sd, rewards, in_range, allowed, observation)

    def _variances(
        self, nets: Nets, weights: Parts, course: Course, inputs: FloatArray, units: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """For both outcomes: the variance of the markers' part, its covariance with the gEUD's slope, and that's."""
        terms = nets.outcome_terms(inputs, units)
        with_weights = np.einsum("...ni,nij->...nj", terms, self.doubt)
        columns = np.minimum(self.chosen.astype(np.intp), course.columns - 1)
        missing = np.isnan(course.markers[..., :3, :].take(columns, axis=-1)).mean(axis=-2).repeat(2, axis=-1)
        unseen = missing[..., None, :] * weights.linear[OUTCOMES, nets.lines]
        of_missing = (unseen @ self.covariance[nets.lines, nets.lines] * unseen).sum(axis=-1)
        each = [TUMOUR, LUNG]
        cross, of_slope = with_weights[..., each, each], self.doubt[each, each, each]
        return (with_weights * terms).sum(axis=-1) + of_missing, cross, of_slope


def reward(settings: Settings, control: FloatArray, risk: FloatArray) -> FloatArray:
    """The paper's equation 15 or 22, from the chances of local control and of pneumonitis."""
    return np.asarray(_benefit(settings, control, risk) * (risk < settings.risk_limit))


def expected_reward(settings: Settings, log_odds: FloatArray, risk_sd: FloatArray) -> FloatArray:
    """The mean `reward` if the risk's log-odds are normal, with the risk at the mean of that normal below the limit."""
    margin = (logit(settings.risk_limit) - log_odds[..., LUNG]) / risk_sd
    log_within = log_ndtr(margin)
    risk_if_within = expit(log_odds[..., LUNG] - risk_sd * np.exp(-(margin**2) / 2 - log_within) / np.sqrt(2 * np.pi))
    return np.asarray(np.exp(log_within) * _benefit(settings, expit(log_odds[..., TUMOUR]), risk_if_within))


def _benefit(settings: Settings, control: FloatArray, risk: FloatArray) -> FloatArray:
    return control * (1 - risk) if settings.reward == "cure" else np.sqrt(control) * (1 - _RISK_WEIGHT * risk)
