"""The scale on which a score has its interval, and on which the sites' scores are pooled."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from rtfed.arrays import FloatArray
from rtfed.schema.scores import Estimate, Score, around
from rtfed.scores.calibration import INTERCEPT, RATIO, SLOPE
from rtfed.scores.meta_analysis import Pooled, random_effects


def interval_of(name: str, score: Score) -> Estimate:
    """Observed over expected events have theirs on the log scale. Scores other than calibration lie within 0 to 1."""
    error = math.nan if score.error is None else score.error
    if name.startswith(RATIO) and score.value > 0:
        return Estimate(*map(math.exp, around(math.log(score.value), error / score.value, greatest=700)))
    return around(score.value, error, *_bounds(name))


def scale_of(name: str, *, noisy: bool) -> str:
    """For pooling. Noise is normal on a score's own scale, and would be skewed on another."""
    return "own" if noisy or name in (SLOPE, INTERCEPT) else "log" if name == RATIO else "logit"


def pooled_over_sites(name: str, scores: Sequence[Score], *, noisy: bool) -> Pooled | None:
    """On the score's own scale again, but for tau. None with fewer than two scores."""
    if len(scores) < 2:
        return None
    values, errors = np.array([(score.value, score.error) for score in scores], dtype=float).T
    scale = scale_of(name, noisy=noisy)
    if scale == "logit":
        values = values.clip(errors / 2, 1 - errors / 2)  # Patients in perfect order have no logit.
        values, errors = logit(values), errors / (values * (1 - values))
    elif scale == "log":
        values, errors = np.log(values), errors / values

    def back(numbers: Sequence[float]) -> FloatArray:
        plain = expit(numbers) if scale == "logit" else np.exp(numbers) if scale == "log" else np.array(numbers)
        return np.asarray(plain.clip(*_bounds(name)))

    found = random_effects(values, errors)
    low, high = back(found.prediction).tolist()
    return replace(found, estimate=Estimate(*back(found.estimate).tolist()), prediction=(low, high))


def _bounds(name: str) -> tuple[float, float]:
    return (-math.inf, math.inf) if name.startswith("calibration_") else (0, math.inf if name.startswith(RATIO) else 1)
