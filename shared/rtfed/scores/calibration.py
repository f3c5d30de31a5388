"""The calibration slope and intercept, and observed over expected events. See docs/validation.md.

With L the predicted log odds, the slope is b and the intercept (calibration in the large) is c in the logistic models

    chance of the event = expit(a + b L)        chance of the event = expit(c + L)

Both are fitted by maximum likelihood, to a fine histogram of L for each outcome.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from rtfed.arrays import FloatArray
from rtfed.report import cells
from rtfed.schema.scores import Score

SLOPE, INTERCEPT, RATIO = "calibration_slope", "calibration_intercept", "observed_over_expected"
MOST_NOISE = {SLOPE: 0.35, INTERCEPT: 0.5, RATIO: 0.35}
"""A figure is withheld if noise would give that of a well calibrated model a greater standard deviation."""
_MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class Histogram:
    logits: FloatArray
    """The predicted log odds of each bin."""
    counts: FloatArray
    """(without the event and with it, bin)."""
    doubt: FloatArray | None = None
    """If the counts were estimated from noisy sums, the covariance of their errors, in their flat order."""

    @classmethod
    def exact(cls, logits: FloatArray, counts: FloatArray) -> "Histogram":
        filled = counts.sum(axis=0) > 0.5  # Masked sums are whole numbers only to within their rounding.
        return cls(logits[filled], counts[:, filled].round())

    @property
    def patients(self) -> FloatArray:
        return np.asarray(self.counts.sum(axis=0))

    def noise(self, weights: FloatArray | float, chances: FloatArray) -> float:
        """The variance that the `doubt` gives the patients' sum of weight (outcome - chance)."""
        slopes = np.ravel(weights * np.array([-chances, 1 - chances]))
        return 0.0 if self.doubt is None else max(float(slopes @ self.doubt @ slopes), 0)


def scores(histogram: Histogram) -> dict[str, Score]:
    """Those that can be estimated and are clear of the noise. Their weights make a mean over sites a pooled figure."""
    others, events = histogram.counts.sum(axis=1).tolist()
    found = {RATIO: _observed_over_expected(histogram) if others + events > 0.5 else None}
    if min(others, events) > 0.5:
        found[INTERCEPT] = _last_coefficient(histogram, with_slope=False)
    if not cells.too_few(min(others, events)):
        found[SLOPE] = _last_coefficient(histogram, with_slope=True)
    if histogram.doubt is not None:
        blur = _noise_if_calibrated(histogram)
        found = {name: score for name, score in found.items() if blur[name] < MOST_NOISE[name] and events > 0.5}
    return {name: score for name, score in found.items() if score}


def recalibrated(histogram: Histogram, *, with_slope: bool) -> tuple[FloatArray, FloatArray] | None:
    """The coefficients, by Newton's method, and each bin's chance of the event under them.

    None if nothing fixes them, as when the risks are all equal or separate the outcomes.
    """
    patients, (others, events) = histogram.patients, histogram.counts.sum(axis=1)
    if min(others, events) <= 0:
        return None
    terms = _terms(histogram, with_slope)
    offset, coefficients = logit(events / (others + events)) if with_slope else histogram.logits, np.zeros(len(terms))
    for _ in range(_MOST_STEPS):
        chances = expit(offset + coefficients @ terms)
        information = (terms * patients * chances * (1 - chances)) @ terms.T
        if np.linalg.eigvalsh(information)[0] < 1e-6:
            return None
        step = np.linalg.solve(information, terms @ (histogram.counts[1] - patients * chances))
        change = math.sqrt(np.average((step @ terms) ** 2, weights=np.abs(patients)))
        coefficients += step / max(change, 1)
        if change < 1e-6:
            return coefficients, chances
    return None


def _terms(histogram: Histogram, with_slope: bool) -> FloatArray:
    ones, patients = np.ones_like(histogram.logits), histogram.patients
    return np.array([ones, histogram.logits - patients @ histogram.logits / patients.sum()] if with_slope else [ones])


def _variances(histogram: Histogram, chances: FloatArray, *, with_slope: bool) -> tuple[float, float]:
    """Of the last coefficient, if these are the chances: Wald's, and that from the noise."""
    terms = _terms(histogram, with_slope)
    information = (terms * histogram.patients * chances * (1 - chances)) @ terms.T
    if np.linalg.eigvalsh(information)[0] <= 0:
        return math.inf, math.inf
    last = np.linalg.inv(information)[-1]
    return float(last[-1]), histogram.noise(last @ terms, chances)


def _last_coefficient(histogram: Histogram, *, with_slope: bool) -> Score | None:
    if not (fitted := recalibrated(histogram, with_slope=with_slope)):
        return None
    coefficients, chances = fitted
    sampling, noise = _variances(histogram, chances, with_slope=with_slope)
    return Score(float(coefficients[-1]), 1 / (sampling + noise), math.sqrt(noise), math.sqrt(sampling + noise))


def _observed_over_expected(histogram: Histogram) -> Score | None:
    """Its logarithm has the variance (1 - share with the event) / events, and the noise's."""
    risks, events = expit(histogram.logits), max(float(histogram.counts[1].sum()), 0)
    if (expected := float(histogram.patients @ risks)) <= 0:
        return None
    ratio, share = events / expected, min(events / float(histogram.patients.sum()), 1)
    noise = histogram.noise(1, ratio * risks)
    error = math.sqrt(events * (1 - share) + noise) / expected
    return Score(ratio, expected, math.sqrt(noise) / expected, error or None)


def _noise_if_calibrated(histogram: Histogram) -> dict[str, float]:
    """To withhold by the noise in the estimate itself would favour small estimates."""
    risks = expit(histogram.logits)
    expected = float(histogram.patients @ risks)
    return {
        SLOPE: math.sqrt(_variances(histogram, risks, with_slope=True)[1]),
        INTERCEPT: math.sqrt(_variances(histogram, risks, with_slope=False)[1]),
        RATIO: math.sqrt(histogram.noise(1, risks)) / expected if expected > 0 else math.inf,
    }
