"""An LKB model's likelihood along n, and the parameters and intervals that follow from it. See docs/lkb.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import softmax

from rtfed.arrays import FloatArray
from rtfed.federation.settling import settled
from rtfed.learners import lkb
from rtfed.schema.layout import Layout
from rtfed.schema.scores import Z95

DEVIANCE_95 = Z95**2
FINDINGS = Layout(td50_gy=3, m=3, n=3, centre_gy=(), spread_gy=(), point=2, covariance=(2, 2))
"""Each parameter with the ends of its interval, where 0 and infinity are open; then the best of a `Profile`.

What is not known is NaN. If n has no interval, the others' hold for that n alone.
"""
_WIDEST_N = 4.0
_WIDEST_ERROR = 2.0
"""Of the slope. Beyond it the patients are too few to fix the curve, or one dose parts their outcomes."""
_FINE = 801
_CIRCLE = np.array([(math.cos(angle), math.sin(angle)) for angle in np.linspace(0, 2 * math.pi, 720, endpoint=False)])


class Normal(NamedTuple):
    mean: float
    precision: float


USUAL_N = Normal(lkb.USUAL_LOG_N, lkb.USUAL_LOG_N_SD**-2)
"""Of log n."""


@dataclass(frozen=True, eq=False)
class Profile:
    """For each of some n, the best probit: margin = level + slope (gEUD - centre) / spread."""

    log_n: FloatArray
    """Rising."""
    deviance: FloatArray
    """-2 log likelihood, less any constant."""
    centre_gy: FloatArray
    spread_gy: FloatArray
    point: FloatArray
    """(n, 2): the level and the slope."""
    covariance: FloatArray

    def at(self, log_n: FloatArray) -> "Profile":
        """By cubic splines. A profile of one n stays as it is."""
        if len(self.log_n) == 1:
            return self
        return Profile(*(CubicSpline(self.log_n, getattr(self, part.name))(log_n) for part in fields(self)))

    def best(self, prior: Normal | None = None) -> "Profile":
        """Of one n: the most likely or, with a `prior` of log n, the posterior mean."""
        if prior:
            return self.at(np.array([self.posterior(prior).mean]))
        fine = self._fine()
        return self.at(settled(fine.log_n[[fine.deviance.argmin()]]))

    def posterior(self, prior: Normal) -> Normal:
        """Of log n."""
        fine = self._fine()
        chances = softmax(-(fine.deviance + prior.precision * (fine.log_n - prior.mean) ** 2) / 2)
        mean = float(chances @ fine.log_n)
        return Normal(mean, 1 / max(float(chances @ (fine.log_n - mean) ** 2), 1e-6))

    def interval(self) -> FloatArray:
        """The least and the greatest log n of the 95% interval, within the profile's own."""
        fine = self._fine()
        inside = np.flatnonzero(fine.deviance <= fine.deviance.min() + DEVIANCE_95)
        return settled(fine.log_n[np.clip([inside[0] - 1, inside[-1] + 1], 0, len(fine.log_n) - 1)])

    def rising(self) -> "Profile":
        """With the slope's mean given that it is positive, since more dose does not protect."""
        level, slope = self.point.T
        error = np.sqrt(self.covariance[:, 1, 1])
        return replace(self, point=np.column_stack([level, slope + error * lkb.mills(slope / error)]))

    def parameters(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """TD50 in Gy and m, for (..., n, 2) levels and slopes. Beyond what LKB can be, each is 0 or infinite."""
        per_gy = points[..., 1] / self.spread_gy
        at_no_dose = points[..., 0] - per_gy * self.centre_gy
        with np.errstate(divide="ignore", over="ignore"):
            td50_gy = np.where(at_no_dose < 0, np.abs(at_no_dose) / np.where(per_gy > 0, per_gy, 0), 0)
            return td50_gy, lkb.LOGIT / np.where(at_no_dose < 0, -at_no_dose, 0)

    def _fine(self) -> "Profile":
        return self.at(np.linspace(self.log_n[0], self.log_n[-1], _FINE))


Expand = Callable[[FloatArray], Profile]
"""From a level and a slope for each n, to the profile that the loss's quadratics about them give."""


def is_poorly_identified(low: float, high: float) -> bool:
    """Whether this interval of n is missing, spans more than a factor of four, or reaches the end of what is tried."""
    least, greatest = np.exp(lkb.LOG_N[[0, -1]])
    return not (high < _WIDEST_N * low and low > 1.001 * least and high < greatest / 1.001)


def is_a_curve(best: Profile) -> bool:
    """Whether the patients fix a probit that an LKB model can be: it rises, and is below 50% without dose."""
    td50_gy, _ = best.parameters(best.point)
    return bool(settled(0 < td50_gy[0] < math.inf and best.covariance[0, 1, 1] < _WIDEST_ERROR**2))


def findings(profile: Profile, expand: Expand | None = None) -> FloatArray:
    """As `FINDINGS`. With `expand` the intervals are of the profile likelihood, and else of its quadratics."""
    best = profile.best()
    if not is_a_curve(best):
        return np.full(FINDINGS.size, np.nan)
    level = float(best.deviance[0]) + DEVIANCE_95
    td50_gy, m = (
        [float(value[0]), *(_end(profile, level, which, sign, expand) for sign in (-1, 1))]
        for which, value in enumerate(best.parameters(best.point))
    )
    log_n = np.append(best.log_n, profile.interval() if len(profile.log_n) > 1 else [np.nan, np.nan])
    probit = {name: getattr(best, name)[0] for name in ("centre_gy", "spread_gy", "point", "covariance")}
    return FINDINGS.pack(td50_gy=td50_gy, m=m, n=np.exp(log_n), **probit)


def _end(profile: Profile, level: float, which: int, sign: int, expand: Expand | None) -> float:
    """The least or the greatest of a parameter where the deviance is at most `level`.

    For each n that is an ellipse. The loss is expanded again about its furthest point (Venzon and Moolgavkar 1988).
    """
    points, end = _furthest(profile, level, which, sign)
    for _ in range(3 if expand else 0):
        assert expand
        points, end = _furthest(expand(settled(points)), level, which, sign)
    return end


def _furthest(profile: Profile, level: float, which: int, sign: int) -> tuple[FloatArray, float]:
    room = np.maximum(level - profile.deviance, 0)
    around = (
        profile.point + np.einsum("nij,aj->ani", np.linalg.cholesky(profile.covariance), _CIRCLE) * room[:, None] ** 0.5
    )
    values = sign * profile.parameters(around)[which]
    points = around[values.argmax(axis=0), np.arange(len(room))]
    return points, sign * float(values[:, (room > 0) | (profile.deviance == profile.deviance.min())].max())
