"""A score beside the untrained model's on the same patients, with their errors, from one release of little noise."""

import math
from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.schema.layout import Layout
from rtfed.schema.scores import GAIN, UNTRAINED, Metric, Score
from rtfed.scores.ratios import ratio

SUMS = Layout(patients=(), means=2, squares=2)
"""Each pair is of the score and of the gain. A usual patient's numbers have a length below 1."""
_PATIENT_UNIT, _SQUARES_UNIT = 0.3, 0.5


@dataclass(frozen=True, kw_only=True)
class Paired:
    """Each pair is for one patient's score, and for their gain."""

    metric: Metric
    usual: float
    """The public value on which the score is centred."""
    units: tuple[float, float]
    """Beyond which few patients lie."""
    usual_sds: tuple[float, float]

    def contribution(self, score: float, untrained: float, weight: float = 1.0) -> FloatArray:
        values = np.array([score - self.usual, self._sign * (score - untrained)]) / self.units
        return weight * SUMS.pack(patients=_PATIENT_UNIT, means=values, squares=_SQUARES_UNIT * values**2)

    def scores(self, total: Total) -> dict[str, Score]:
        """Empty if the patients are lost in the noise."""
        sums = SUMS.unpack(total.value)
        patients, noise_sd = float(sums.patients) / _PATIENT_UNIT, total.noise_sd
        if ratio(0, patients, noise_sd / _PATIENT_UNIT) is None:
            return {}
        units, means = np.array(self.units), sums.means / patients
        usual = (self.usual_sds / units) ** 2
        measured = np.maximum(sums.squares / _SQUARES_UNIT / patients - means**2, 0)
        # Few patients, or much noise, say little of a variance, so it is drawn towards the usual one.
        trust = 1 / (1 + 4 / patients + (noise_sd / _SQUARES_UNIT / patients / usual) ** 2)
        noises = units * noise_sd * np.hypot(1, means / _PATIENT_UNIT) / patients
        errors = np.sqrt(noises**2 + units**2 * (usual + trust * (measured - usual)) / patients)
        values = np.clip(units * means + [self.usual, 0], [0, -1], 1)
        rows = np.transpose([values, noises, errors]).tolist()
        score, gain = (Score(value, patients, noise, error) for value, noise, error in rows)
        untrained = Score(score.value - self._sign * gain.value, patients, math.hypot(*noises))
        return {self.metric.name: score, UNTRAINED: untrained, GAIN: gain}

    def expected_errors(self, patients: float, noise_sd: float, departure: float = 1.0) -> tuple[float, float]:
        """Of the score and of the gain. Infinite if `scores` will give none in one study of five or more.

        `departure` is the spread of the patients' gains, over the usual one.
        """
        if patients <= max(3.85 * noise_sd / _PATIENT_UNIT, 0):
            return math.inf, math.inf
        sds = np.multiply(self.usual_sds, (1, departure))
        score, gain = np.hypot(sds / patients**0.5, np.array(self.units) * noise_sd / patients)
        return float(score), float(gain)

    @property
    def _sign(self) -> int:
        return 1 if self.metric.higher_is_better else -1
