"""What a hazard model's scores need of each patient: their place in its order of risk, and their absolute risk."""

import math

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.tasks.survival.methods.calibration import Followed
from rtfed.tasks.survival.methods.hazard import Hazard, log_ratio

_LEAST_SD_IF_COMPETING = 0.1
"""The competing hazard spreads the absolute risks, even if the event's does not."""


class AbsoluteRisk:
    """Of one model's weights, at `Hazard.at_days`.

    A patient's risk is log(-log(1 - F)) less the average patient's, in about its own standard deviations, where F is
    their absolute risk then. Without a competing event that is their log hazard ratio, and the same at every time.
    """

    def __init__(self, hazard: Hazard, weights: FloatArray) -> None:
        self._hazard, self._causes = hazard, hazard.causes(weights)
        self._main = self._causes[0]
        self.at_days = hazard.at_days(weights)
        self.years = [
            stated
            for stated in hazard.years_seen(weights)
            if not hazard.competes or math.isclose(stated * YEAR_DAYS, self.at_days)
        ]
        """The stated years at which the risks order the patients, and give their absolute risks."""
        # Unless it was measured, it is taken as if the inputs were uncorrelated.
        self.sd = float(self._main.risk_sd) or max(math.sqrt(self._main.coefficients @ self._main.coefficients), 1e-9)
        if hazard.competes:
            self.sd = max(self.sd, _LEAST_SD_IF_COMPETING)
        self._last_days = min(hazard.followed_days(weights), float(hazard.intervals.edges_days[-1]))
        self._average = float(self._of_average(np.array([self.at_days]))[0])

    def log_ratio(self, x: FloatArray) -> float:
        return float(log_ratio(self._main, x))

    def risk(self, x: FloatArray, own_log_ratio: float) -> float:
        """`own_log_ratio` is of the event's hazard, and may have been corrected for optimism."""
        if not self._hazard.competes:
            return own_log_ratio / self.sd
        log_ratios = [own_log_ratio, float(log_ratio(self._causes[1], x))]
        absolute = self._hazard.incidence_of(self._causes, log_ratios, np.array([self.at_days]))[0, 0]
        return math.log(_as_hazard(absolute) / self._average) / self.sd

    def of(self, risks: FloatArray | float) -> FloatArray:
        """The absolute risk."""
        return np.asarray(-np.expm1(-self._average * np.exp(np.minimum(self.sd * risks, 50))))

    def followed(self, own_log_ratio: float, signed_days: float) -> Followed:
        """Up to the end of the model's own follow-up."""
        expected = self._hazard.expected_events(self._main, own_log_ratio, min(abs(signed_days), self._last_days))
        return Followed(own_log_ratio / self.sd, expected, 0 < signed_days <= self._last_days)

    def expected(self, risks: FloatArray, days: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For each of `risks`: the share without the event at each of `days`, and the median days.

        The share is NaN but at `years`. With a competing event there need be no median, and it is NaN too.
        """
        ratios, is_known = np.exp(np.minimum(self.sd * risks, 50)), np.isin(days.round(3), np.round(self._days, 3))
        without = np.where(is_known, np.exp(-ratios[:, None] * self._of_average(days)), np.nan)
        cumulative = np.append(0, self._main.baseline.cumsum())
        medians = np.interp(math.log(2) / ratios, cumulative, self._hazard.intervals.edges_days)
        return without, np.where(self._hazard.competes, np.nan, medians)

    @property
    def _days(self) -> FloatArray:
        return np.multiply(self.years, YEAR_DAYS)

    def _of_average(self, days: FloatArray) -> FloatArray:
        """-log(1 - F)."""
        return _as_hazard(self._hazard.incidence_of(self._causes, [0.0] * len(self._causes), days)[0])


def _as_hazard(absolute_risk: FloatArray) -> FloatArray:
    return np.asarray(-np.log1p(-np.clip(absolute_risk, 1e-15, 1 - 1e-15)))
