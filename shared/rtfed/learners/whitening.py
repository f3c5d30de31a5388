"""Whitening: after it, gradient descent moves as fast in every direction, and noise harms them all alike."""

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.settling import settled


def whitener(second_moments: FloatArray, *, ridge: float) -> FloatArray:
    """The symmetric matrix that gives inputs a second moment of 1, save in directions where it is below `ridge`."""
    variances, directions = np.linalg.eigh(second_moments)
    return settled((directions / np.sqrt(np.maximum(variances, 0) + ridge)) @ directions.T)
