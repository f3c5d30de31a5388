"""Estimates a fine histogram of predicted risk and outcome from a few noisy sums of it. See docs/validation.md.

It is the best linear estimate under a loose normal prior, so it comes with the covariance of its errors.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from rtfed.arrays import FloatArray
from rtfed.scores.calibration import Histogram, recalibrated

_LIKE_PATIENTS = 30
"""Besides its noise, the guess is as uncertain as this many patients would leave it."""
_LINE_SD = 10.0
"""Of the intercept and the slope of the true log odds against the predicted: the prior says nothing of them."""
_BEND_SD, _BEND_WIDTH = 1.0, 1.5
"""How far the true log odds may stray from that line, and over what range of the predicted ones."""
_PASSES, _CLOSE_ENOUGH = 3, 0.01


@dataclass(frozen=True, eq=False)
class Guess:
    """Of the patients in each bin, whatever their outcome."""

    logits: FloatArray
    """The predicted log odds of each bin."""
    patients: FloatArray
    room: FloatArray
    """As many as there could well be."""
    noise_variance: FloatArray


def refined(guess: Guess, adds: FloatArray, sums: FloatArray, noise_sd: FloatArray) -> Histogram:
    """`adds` is (sum, outcome, bin): what one patient adds to each of the `sums`, which have independent noise."""
    logits, patients = guess.logits, guess.patients
    adds, count = adds.reshape(len(sums), -1), float(patients.sum())
    noise = np.diag(noise_sd**2 + (1e-4 * count) ** 2)  # The bins are not quite fine enough to explain exact sums.
    patients_sd = np.sqrt(count * guess.room / _LIKE_PATIENTS + guess.noise_variance)
    centred = logits - patients @ logits / count
    bends = _BEND_SD**2 * np.exp(-(np.subtract.outer(logits, logits) ** 2) / (2 * _BEND_WIDTH**2))
    of_log_odds = _LINE_SD**2 * (1 + np.outer(centred, centred)) + bends
    chances = expit(logits)
    for _ in range(_PASSES):
        # Patients may be elsewhere than guessed; and those in a bin may have more events, by its log odds or by luck.
        shares, information = np.array([1 - chances, chances]), guess.room * chances * (1 - chances)
        of_patients = np.concatenate([np.diag(share * patients_sd) for share in shares])
        of_events = np.outer(information, information) * of_log_odds + np.diag(information)
        prior = of_patients @ of_patients.T + np.kron([[1, -1], [-1, 1]], of_events)
        start, seen = np.ravel(shares * patients), adds @ prior
        gain = np.linalg.solve(seen @ adds.T + noise, seen).T
        found = Histogram(logits, (start + gain @ (sums - adds @ start)).reshape(2, -1), prior - gain @ seen)
        line = recalibrated(found, with_slope=True) or recalibrated(found, with_slope=False)
        if not line or patients @ np.abs(line[1] - chances) < _CLOSE_ENOUGH * (patients @ chances):
            break
        chances = line[1].clip(1e-4, 1 - 1e-4)
    return found
