"""The dose inside an organ, on a box of fixed size around it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.dosimetry.grid import Grid


@dataclass(frozen=True, eq=False)
class OrganDose:
    grid: Grid
    voxels: IntArray
    dose_gy: FloatArray
    """At each of the voxels."""

    @cached_property
    def points_mm(self) -> FloatArray:
        return self.grid.voxels_to_mm(self.voxels)

    @cached_property
    def places(self) -> FloatArray:
        """(voxel, axis): from -1 to 1 across the organ."""
        low, high = self.points_mm.min(axis=0), self.points_mm.max(axis=0)
        return np.asarray((2 * self.points_mm - low - high) / (high - low + self.grid.spacing_mm))

    def box(self, shape: tuple[int, int, int], voxel_mm: float) -> Grid:
        """Centred between the organ's extremes."""
        middle = (self.points_mm.min(axis=0) + self.points_mm.max(axis=0)) / 2
        z, y, x = (middle - (np.array(shape) - 1) / 2 * voxel_mm).tolist()
        return Grid(shape, (voxel_mm,) * 3, (z, y, x))

    def cropped(self, values: FloatArray) -> FloatArray:
        """A value for each voxel as a volume just around the organ, zero outside it."""
        index = np.array(np.unravel_index(self.voxels, self.grid.shape))
        index -= index.min(axis=1, keepdims=True)
        volume = np.zeros(index.max(axis=1) + 1, np.float32)
        volume[tuple(index)] = values
        return volume

    def averaged(self, values: FloatArray, box: Grid) -> FloatArray:
        """The mean over each of the box's voxels, with zero outside the organ. Integrals are kept, at any spacing."""
        volume, first_mm = self.cropped(values), self.points_mm.min(axis=0)
        for axis, (old_mm, new_mm) in enumerate(zip(self.grid.spacing_mm, box.spacing_mm, strict=True)):
            old = first_mm[axis] + old_mm * np.arange(volume.shape[0])[:, None]
            overlap_mm = np.clip((old_mm + new_mm) / 2 - np.abs(old - box.axes_mm[axis]), 0, min(old_mm, new_mm))
            volume = np.tensordot(volume, (overlap_mm / new_mm).astype(np.float32), axes=(0, 0))
        return volume
