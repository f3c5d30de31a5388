"""The Lyman-Kutcher-Burman model: NTCP = Phi((gEUD - TD50) / (m TD50)), with gEUD = (sum_i v_i D_i^(1/n))^n.

For a given n it is a probit regression on gEUD. `lkb_exact` and `lkb_noisy` fit that for many n. See docs/lkb.md.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import log_ndtr, ndtr

from rtfed.arrays import FloatArray, IntArray
from rtfed.schema.layout import Layout, Parts

EXPONENTS = (50, 25, 12, 6, 3.5, 2.2, 1.5, 1, 0.7, 0.5)
"""Each is a = 1 / n. A cubic spline through a patient's gEUD at these gives it at any n between."""
LOG_N = -np.log(EXPONENTS)
USUAL_LOG_N, USUAL_LOG_N_SD = math.log(0.35), 1.2
"""The prior of a model that has too few patients to tell n by."""
LOGIT = math.sqrt(8 / math.pi)
"""A margin is this many times the probit, so it is nearly the log odds, and the logistic learner's constants hold."""
_SPLINE = CubicSpline(LOG_N, np.eye(len(EXPONENTS)))


@dataclass(frozen=True, eq=False)
class Doses:
    """Reads gEUD from a patient's inputs: those of the `EXPONENTS`, or a single dose if n is fixed."""

    places: IntArray
    middles_gy: FloatArray
    half_ranges_gy: FloatArray
    """All three are in the order of the `EXPONENTS`."""

    @property
    def fits_n(self) -> bool:
        return len(self.places) > 1

    @cached_property
    def layout(self) -> Layout:
        """Of the weights. The margin is c_0 + c_1 z_0, where z is `local` less the `centre`, over the `spread`."""
        terms = 1 + self.fits_n
        return Layout(log_n=(), log_n_precision=(), centre=terms, spread=terms, coefficients=2)

    def geud_gy(self, x: FloatArray, log_n: FloatArray) -> FloatArray:
        """Of one patient, for each n."""
        doses_gy = self._gy(x)
        return np.asarray(_SPLINE(log_n) @ doses_gy) if self.fits_n else np.full(len(log_n), doses_gy[0])

    def local(self, x: FloatArray, log_n: float) -> FloatArray:
        """(..., term): gEUD in Gy and, unless n is fixed, its slope against log n."""
        return np.asarray(self._gy(x) @ _value_and_slope(log_n)) if self.fits_n else self._gy(x)

    def terms(self, model: Parts, x: FloatArray) -> FloatArray:
        """z, for the unpacked weights."""
        return (self.local(x, float(model.log_n)) - model.centre) / model.spread

    def predict(self, weights: FloatArray, x: FloatArray) -> FloatArray:
        """The NTCP of one patient, or of a row for each."""
        model = self.layout.unpack(weights)
        return risk_at(model, self.local(x, float(model.log_n))[..., 0])

    def _gy(self, x: FloatArray) -> FloatArray:
        return self.middles_gy + self.half_ranges_gy * x[..., self.places]


def risk(margin: FloatArray | float) -> FloatArray:
    return np.asarray(ndtr(margin / LOGIT))


def risk_at(model: Parts, geud_gy: FloatArray) -> FloatArray:
    """For the unpacked weights."""
    level, slope = model.coefficients
    return risk(level + slope * (geud_gy - model.centre[0]) / model.spread[0])


def mills(probit: FloatArray | float) -> FloatArray:
    """phi / Phi: the slope of log Phi."""
    return np.asarray(np.exp(-np.square(probit) / 2 - log_ndtr(probit)) / math.sqrt(2 * math.pi))


def loss(margin: FloatArray, y: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """A patient's negative log likelihood, with its slope and its curvature in the margin."""
    sign = 2 * y - 1
    probit = sign * margin / LOGIT
    ratio = mills(probit)
    return -log_ndtr(probit), -sign * ratio / LOGIT, ratio * (ratio + probit) / LOGIT**2


@lru_cache(maxsize=8)
def _value_and_slope(log_n: float) -> FloatArray:
    return np.column_stack([_SPLINE(log_n), _SPLINE(log_n, 1)])
