"""Regular voxel grids.

Every array and every point in rtfed is ordered (z, y, x) in DICOM's patient coordinates, in millimetres:
z rises from foot to head, y from front to back, and x from the patient's right to their left.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from rtfed.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]
    origin_mm: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The centre of the first voxel."""

    @property
    def voxel_cc(self) -> float:
        return float(np.prod(self.spacing_mm)) / 1000

    @property
    def axes_mm(self) -> list[FloatArray]:
        """The z, the y and the x of the voxels' centres."""
        return [self.origin_mm[axis] + float(self.spacing_mm[axis]) * np.arange(self.shape[axis]) for axis in range(3)]

    def voxels_to_mm(self, voxels: IntArray) -> FloatArray:
        """The centres, one row each, of voxels given by their flat C-order indices."""
        index = np.stack(np.unravel_index(voxels, self.shape), axis=-1)
        return np.asarray(index * self.spacing_mm + self.origin_mm)

    def mm_to_index(self, points_mm: FloatArray) -> FloatArray:
        return np.asarray((points_mm - self.origin_mm) / self.spacing_mm)


@dataclass(frozen=True, eq=False)
class Volume:
    """Values at the voxel centres of a grid: a dose in Gy, a CT in HU or a PET in SUV."""

    grid: Grid
    values: FloatArray

    def __post_init__(self) -> None:
        if self.values.shape != self.grid.shape:
            raise ValueError(f"values has shape {self.values.shape}, but its grid has {self.grid.shape}")

    def at(self, points_mm: FloatArray) -> FloatArray:
        """Trilinear interpolation. A point outside the outermost voxels gives NaN."""
        index = self.grid.mm_to_index(points_mm)
        values = scipy.ndimage.map_coordinates(self.values, index.T, order=1, mode="nearest", output=np.float64)
        outside = ((index < -0.5) | (index > np.array(self.grid.shape) - 0.5)).any(axis=1)
        return np.where(outside, np.nan, values)
