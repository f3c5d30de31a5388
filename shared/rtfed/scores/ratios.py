"""Means from a summed numerator and a summed denominator."""

import math

from rtfed.schema.scores import Score


def ratio(numerator: float, denominator: float, noise_sd: float, *, unit: float = 1.0) -> Score | None:
    """None when the denominator is nothing, or is lost in the noise that both carry."""
    if denominator <= max(3 * noise_sd, 1e-6):
        return None
    value = float(numerator / denominator)
    return Score(unit * value, float(denominator), unit * noise_sd * math.hypot(1, value) / float(denominator))


def share_variance(share: float, patients: float) -> float:
    """p (1 - p) / n, with two patients of each kind added to p, so that a share of 0 is not certain."""
    adjusted = (share * patients + 2) / (patients + 4)
    return adjusted * (1 - adjusted) / patients
