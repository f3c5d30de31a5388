"""A model's mean error and its gain over the quick plan, from sums that noise harms little. See docs/dose.md.

Errors are fractions of the highest prescription. Each is centred on a public value before it is summed, so the clip
can be tight, and the noise in the count matters only as far as the mean lies from that value.
"""

import math
from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.schema.layout import Layout
from rtfed.schema.scores import GAIN, UNTRAINED, Score
from rtfed.scores.ratios import ratio

CLIP = 1.2
UNIT = 0.03
SUMS = Layout(weight=(), deviations=2, patients=(), squared_weight=(), products=2, squares=2)
"""The pairs are of the error and the gain. All from `patients` on is scaled by `_ASIDE`."""
_ASIDE = 0.15
"""Small, so that what only tells the standard errors takes little of the clip."""
_USUAL_SD_PATIENTS = 4
"""The usual standard deviation counts as much as that of so many patients."""


@dataclass(frozen=True, kw_only=True)
class Paired:
    name: str
    """Of the error."""
    usual: tuple[float, float]
    """A patient's error, and their gain."""
    usual_sd: tuple[float, float]
    """Of the same, between patients."""

    def numbers(self, weight: float, error: float, untrained_error: float) -> FloatArray:
        """One patient's `SUMS`. The `weight` is at most 1."""
        deviations = weight * (np.array([error, untrained_error - error]) - self.usual) / UNIT
        return SUMS.pack(
            weight=weight,
            deviations=deviations,
            patients=_ASIDE,
            squared_weight=_ASIDE * weight**2,
            products=_ASIDE * weight * deviations,
            squares=_ASIDE * deviations**2,
        )

    def scores(self, summed: FloatArray, noise_sd: float, reference_gy: float) -> dict[str, Score]:
        """The error, `UNTRAINED` and `GAIN` in Gy. Empty if the patients' weight is lost in the noise."""
        error, gain = (self._mean(summed, place, noise_sd, reference_gy) for place in range(2))
        if error is None or gain is None:
            return {}
        return {self.name: error, UNTRAINED: Score(error.value + gain.value, error.weight), GAIN: gain}

    def _mean(self, summed: FloatArray, place: int, noise_sd: float, reference_gy: float) -> Score | None:
        sums = SUMS.unpack(summed)
        if (mean := ratio(sums.deviations[place], float(sums.weight), noise_sd)) is None:
            return None
        # The variance of a ratio of sums is that of the residuals, deviation - mean x weight, over the weight squared.
        residuals = sums.squares[place] - 2 * mean.value * sums.products[place] + mean.value**2 * sums.squared_weight
        patients = max(mean.weight, 1.0) if noise_sd else patients_in(summed)
        usual = mean.weight**2 / patients * (self.usual_sd[place] / UNIT) ** 2
        # As if from fewer patients, by the noise's share in the variance of a variance.
        noise = noise_sd * (1 + mean.value**2) / _ASIDE / usual
        seen = (patients - 1) / (1 + (patients - 1) * noise**2 / 2)
        observed = max(float(residuals) / _ASIDE, 0.0) * patients / max(patients - 1, 1)
        variance = (seen * observed + _USUAL_SD_PATIENTS * usual) / (seen + _USUAL_SD_PATIENTS) / mean.weight**2
        return Score(
            value=reference_gy * (self.usual[place] + UNIT * mean.value),
            weight=mean.weight,
            noise_sd=reference_gy * UNIT * mean.noise_sd,
            error=reference_gy * UNIT * math.sqrt(variance + mean.noise_sd**2),
        )


def patients_in(summed: FloatArray) -> float:
    """Of exact `SUMS`."""
    return float(np.rint(SUMS.unpack(summed).patients / _ASIDE))
