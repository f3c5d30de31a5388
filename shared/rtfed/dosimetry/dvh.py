"""Cumulative dose-volume histograms."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class Dvh:
    """The dose in the part of a structure that the dose grid covers, as a piecewise linear curve."""

    dose_gy: FloatArray
    """Never falling."""
    volume_percent: FloatArray
    """Falling from 100 to 0: the share of the covered part that gets at least `dose_gy`."""
    volume_cc: float
    """The whole structure, covered or not."""
    outside_percent: float = 0.0

    @classmethod
    def of_voxels(cls, dose_gy: FloatArray, voxel_cc: float) -> "Dvh":
        return cls(np.sort(dose_gy), np.linspace(100, 0, len(dose_gy)), len(dose_gy) * voxel_cc)

    def dose_at_percent_gy(self, volume_percent: ArrayLike) -> FloatArray:
        """Dx: the least dose in the hottest x percent."""
        return np.asarray(np.interp(np.asarray(volume_percent), self.volume_percent[::-1], self.dose_gy[::-1]))
