"""What a hazard model's scores need of each patient: their place in its order of risk, and their absolute risk."""

import math

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.learners.hazard import LARGEST_LOG_RATIO
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.tasks.survival.methods.calibration import Followed
from rtfed.tasks.survival.methods.hazard import Hazard, log_ratio

_LEAST_SD_IF_COMPETING = 0.1
"""The competing hazard spreads the absolute risks, even if the event's does not."""


class AbsoluteRisk:
    """Of one model's weights, for the stated years that its follow-up has reached.

    A patient's risk is log(-log(1 - F)) less the average patient's, in about its own standard deviations, where F is
    their absolute risk at `Hazard.at_days`. Without a competing event that is their log hazard ratio.
    """

    def __init__(self, hazard: Hazard, weights: FloatArray) -> None:
        self._hazard, self._causes = hazard, hazard.causes(weights)
        self._main = self._causes[0]
        self.at_days = hazard.at_days(weights)
        self.years = hazard.years_seen(weights)
        self._days = np.multiply(self.years, YEAR_DAYS)
        # Unless it was measured, it is taken as if the inputs were uncorrelated.
        self.sd = float(self._main.risk_sd) or max(math.sqrt(self._main.coefficients @ self._main.coefficients), 1e-9)
        if hazard.competes:
            self.sd = max(self.sd, _LEAST_SD_IF_COMPETING)
        self._last_days = min(hazard.followed_days(weights), float(hazard.intervals.edges_days[-1]))
        self._average = float(self._of_average(np.array([self.at_days]))[0])
        self._average_by_year = self._of_average(self._days)

    def log_ratio(self, x: FloatArray) -> float:
        return float(log_ratio(self._main, x))

    def risk(self, x: FloatArray, own_log_ratio: float) -> float:
        """`own_log_ratio` is of the event's hazard, and may have been corrected for optimism."""
        if not self._hazard.competes:
            return own_log_ratio / self.sd
        absolute = self._incidence(x, own_log_ratio, np.array([self.at_days]))[0]
        return math.log(_as_hazard(absolute) / self._average) / self.sd

    def by_year(self, x: FloatArray, own_log_ratio: float) -> FloatArray:
        """A patient's absolute risk by each of `years`."""
        if self._hazard.competes:
            return self._incidence(x, own_log_ratio, self._days)
        return np.asarray(-np.expm1(-self._average_by_year * math.exp(min(own_log_ratio, LARGEST_LOG_RATIO))))

    def of(self, risks: FloatArray) -> FloatArray:
        """(risk, year): the absolute risk. With a competing event a risk tells it only at `at_days`, so else is NaN."""
        absolute = -np.expm1(-self._ratios(risks)[:, None] * self._average_by_year)
        return np.where(np.isclose(self._days, self.at_days) | (not self._hazard.competes), absolute, np.nan)

    def followed(self, own_log_ratio: float, signed_days: float) -> Followed:
        """Up to the end of the model's own follow-up."""
        expected = self._hazard.expected_events(self._main, own_log_ratio, min(abs(signed_days), self._last_days))
        return Followed(own_log_ratio / self.sd, expected, 0 < signed_days <= self._last_days)

    def median_days(self, risks: FloatArray) -> FloatArray:
        """NaN with a competing event, which may leave no median."""
        cumulative = np.append(0, self._main.baseline.cumsum())
        medians = np.interp(math.log(2) / self._ratios(risks), cumulative, self._hazard.intervals.edges_days)
        return np.where(self._hazard.competes, np.nan, medians)

    def _ratios(self, risks: FloatArray) -> FloatArray:
        return np.asarray(np.exp(np.clip(self.sd * risks, -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)))

    def _incidence(self, x: FloatArray, own_log_ratio: float, days: FloatArray) -> FloatArray:
        log_ratios = [own_log_ratio, float(log_ratio(self._causes[1], x))]
        return np.asarray(self._hazard.incidence_of(self._causes, log_ratios, days)[0])

    def _of_average(self, days: FloatArray) -> FloatArray:
        """-log(1 - F)."""
        return _as_hazard(self._hazard.incidence_of(self._causes, [0.0] * len(self._causes), days)[0])


def _as_hazard(absolute_risk: FloatArray) -> FloatArray:
    return np.asarray(-np.log1p(-np.clip(absolute_risk, 1e-15, 1 - 1e-15)))
