"""Means from a summed numerator and a summed denominator."""

import math

from rtfed.schema.scores import Score


def ratio(numerator: float, denominator: float, noise_sd: float, *, unit: float = 1.0) -> Score | None:
    """None when the denominator is nothing, or is lost in the noise that both carry."""
    if denominator <= max(3 * noise_sd, 1e-6):
        return None
    value = float(numerator / denominator)
    return Score(unit * value, float(denominator), unit * noise_sd * math.hypot(1, value) / float(denominator))
