"""Who lies far from the rest of a cohort. Nobody is left out for it."""

from collections.abc import Iterator, Mapping

import numpy as np

from rtfed.arrays import BoolArray, FloatArray

FEWEST_PATIENTS = 10
SPREADS = 5.0
"""In robust standard deviations from the median."""
FENCE_RANGES = 3.0
"""Tukey's outer fence, in interquartile ranges above the upper quartile."""
LEAST_AWAY_GY = 3.0


def far_numbers(by_patient: Mapping[str, float], *, is_volume: bool) -> Iterator[str]:
    """Far from the rest both as they are and on a log scale, so that a long tail of volumes or times is not listed."""
    if len(values := np.array(list(by_patient.values()))) < FEWEST_PATIENTS:
        return
    median = float(np.median(values))
    far = _far(np.arcsinh(values / (0.01 * abs(median) or 1)))  # Unlike a logarithm, it takes zero and below.
    far &= _far(values) | ((values < median) & is_volume)  # Only the log scale shows a tiny volume.
    yield from (patient_id for patient_id, is_far in zip(by_patient, far, strict=True) if is_far)


def far_curves(by_patient: Mapping[str, FloatArray]) -> dict[str, float]:
    """The mean distance in Gy of each outlying DVH from the cohort's median one, the farthest first."""
    if len(by_patient) < FEWEST_PATIENTS:
        return {}
    curves_gy = np.array(list(by_patient.values()))
    away_gy = np.abs(curves_gy - np.median(curves_gy, axis=0)).mean(axis=1)
    lower_gy, upper_gy = np.percentile(away_gy, [25, 75])
    fence_gy = max(upper_gy + FENCE_RANGES * (upper_gy - lower_gy), LEAST_AWAY_GY)
    ranked = sorted(zip(by_patient, away_gy.tolist(), strict=True), key=lambda pair: -pair[1])
    return {patient_id: gy for patient_id, gy in ranked if gy > fence_gy}


def _far(values: FloatArray) -> BoolArray:
    low, middle, high = np.percentile(values, [10, 50, 90])
    spread = (high - low) / 2.56  # The standard deviation, if they are normal.
    return np.asarray((spread > 0) & (np.abs(values - middle) > SPREADS * spread))
