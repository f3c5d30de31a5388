"""Cumulative dose-volume histograms, and the numbers that are read from them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray
from rtfed.dosimetry import radiobiology

MOST_OUTSIDE_PERCENT = 5.0
"""Of a structure's volume. With more outside the dose grid, no task uses its DVH."""


@dataclass(frozen=True, eq=False)
class Dvh:
    """The dose in the part of a structure that the dose grid covers, as a piecewise linear curve.

    If the grid covers none of it, the curve is empty and every dose and share read from it is NaN.
    """

    dose_gy: FloatArray
    """Never falling."""
    volume_percent: FloatArray
    """Falling from 100 to 0: the share of the covered part that gets at least `dose_gy`."""
    volume_cc: float
    """The whole structure, covered or not."""
    outside_percent: float = 0.0

    @classmethod
    def of_voxels(cls, dose_gy: FloatArray, voxel_cc: float) -> "Dvh":
        """Dx is NumPy's percentile of the voxels, as in the OpenKBP challenge."""
        return _VoxelDvh(np.sort(dose_gy), np.linspace(100, 0, len(dose_gy)), len(dose_gy) * voxel_cc)

    @property
    def covered_cc(self) -> float:
        return self.volume_cc * (1 - self.outside_percent / 100)

    @property
    def min_gy(self) -> float:
        return float(self.dose_gy[0]) if len(self.dose_gy) else np.nan

    @property
    def max_gy(self) -> float:
        return float(self.dose_gy[-1]) if len(self.dose_gy) else np.nan

    @property
    def mean_gy(self) -> float:
        return self.geud_gy(1)

    def dose_at_percent_gy(self, volume_percent: ArrayLike) -> FloatArray:
        """Dx: the least dose in the hottest x percent."""
        if not len(self.dose_gy):
            return np.full(np.shape(volume_percent), np.nan)
        return np.asarray(np.interp(np.asarray(volume_percent), self.volume_percent[::-1], self.dose_gy[::-1]))

    def dose_at_cc_gy(self, volume_cc: ArrayLike) -> FloatArray:
        """Dcc: the least dose in the hottest x cc. A structure smaller than that gives its minimum."""
        return self.dose_at_percent_gy(100 * np.asarray(volume_cc) / max(self.covered_cc, 1e-12))

    def percent_at_dose(self, dose_gy: ArrayLike) -> FloatArray:
        """Vx: the share that gets at least x Gy."""
        wanted = np.asarray(dose_gy, np.float64)
        if not len(self.dose_gy):
            return np.full(wanted.shape, np.nan)
        # Just below x, so that a step in the curve at exactly x counts as getting it.
        return np.asarray(np.interp(wanted - 1e-9, self.dose_gy, self.volume_percent, left=100, right=0))

    def cc_at_dose(self, dose_gy: ArrayLike) -> FloatArray:
        return self.percent_at_dose(dose_gy) * self.covered_cc / 100

    def geud_gy(self, a: float) -> float:
        """The generalised equivalent uniform dose. `a` is 1 for the mean, large for a cord, below 0 for tumours."""
        if not len(self.dose_gy):
            return np.nan
        doses, shares = self._differential()
        scale = float(doses.max() if a > 0 else doses.min())  # Keeps every power at or below 1.
        if scale <= 0:
            return 0.0
        if a == 0:
            return float(np.exp(shares @ np.log(doses)))
        return float(scale * (shares @ (doses / scale) ** a) ** (1 / a))

    def eqd2(self, fractions: int, *, alpha_beta_gy: float) -> "Dvh":
        """The same histogram with each dose as its equivalent in 2 Gy fractions."""
        return replace(self, dose_gy=radiobiology.eqd2_gy(self.dose_gy, fractions, alpha_beta_gy=alpha_beta_gy))

    def bed(self, fractions: int, *, alpha_beta_gy: float) -> "Dvh":
        return replace(self, dose_gy=radiobiology.bed_gy(self.dose_gy, fractions, alpha_beta_gy=alpha_beta_gy))

    def _differential(self) -> tuple[FloatArray, FloatArray]:
        """Doses, and the share of the volume that gets each."""
        doses, shares = (self.dose_gy[:-1] + self.dose_gy[1:]) / 2, -np.diff(self.volume_percent) / 100
        return doses[shares > 0], shares[shares > 0]


class _VoxelDvh(Dvh):
    """Each point of the curve is one voxel, so means and Vx can count them exactly."""

    def percent_at_dose(self, dose_gy: ArrayLike) -> FloatArray:
        colder = np.searchsorted(self.dose_gy, np.asarray(dose_gy, self.dose_gy.dtype))
        return np.asarray(100 - 100 * colder / len(self.dose_gy))

    def _differential(self) -> tuple[FloatArray, FloatArray]:
        return self.dose_gy.astype(np.float64), np.full(len(self.dose_gy), 1 / len(self.dose_gy))
