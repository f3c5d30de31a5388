"""Where points lie relative to a patient's targets and body. None of it uses the dose."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from rtfed.arrays import BoolArray, FloatArray, IntArray
from rtfed.dosimetry.grid import Grid

FAR_MM = 300.0
_BEAM_BIN_MM = 4.0
_BEAM_ANGLES = np.linspace(0, np.pi, 9, endpoint=False)


@dataclass(frozen=True, eq=False)
class Shape:
    """A set of voxels."""

    grid: Grid
    voxels: IntArray

    @cached_property
    def mask(self) -> BoolArray:
        mask = np.zeros(self.grid.shape, bool)
        mask.ravel()[self.voxels] = True
        return mask

    @cached_property
    def centres_mm(self) -> FloatArray:
        return self.grid.voxels_to_mm(self.voxels)

    @cached_property
    def _surface_mm(self) -> FloatArray:
        index = np.unravel_index(self.voxels, self.grid.shape)
        box = tuple(slice(axis.min(), axis.max() + 1) for axis in index)
        interior = np.zeros(self.grid.shape, bool)
        interior[box] = ndimage.binary_erosion(self.mask[box])
        return self.centres_mm[~interior[index]]

    def holds(self, voxels: IntArray) -> BoolArray:
        return self.mask.ravel()[voxels]

    def signed_distance_mm(self, voxels: IntArray, *, head_foot_weight: float = 1.0) -> FloatArray:
        """To the nearest voxel of the surface, negative inside. A large weight gives the distance within a slice."""
        weights = np.array([head_foot_weight, 1, 1])
        tree = KDTree(self._surface_mm * weights, balanced_tree=False, compact_nodes=False)
        distance = np.minimum(tree.query(self.grid.voxels_to_mm(voxels) * weights)[0], FAR_MM)
        return np.where(self.holds(voxels), -distance, distance)

    def head_foot_distance_mm(self, voxels: IntArray) -> FloatArray:
        """To the nearest slice that the shape reaches. It is zero inside a coplanar field."""
        slices = np.flatnonzero(self.mask.any(axis=(1, 2)))
        gaps = np.abs(np.arange(self.grid.shape[0])[:, None] - slices).min(axis=1) * self.grid.spacing_mm[0]
        return np.asarray(gaps[np.unravel_index(voxels, self.grid.shape)[0]])


class Targets:
    """All of a patient's targets, each with its prescription."""

    def __init__(self, grid: Grid, targets: Sequence[tuple[IntArray, float]]) -> None:
        self.grid = grid
        self.levels = [(Shape(grid, voxels), prescription_gy) for voxels, prescription_gy in targets]
        self.union = Shape(grid, np.unique(np.concatenate([voxels for voxels, _ in targets])))
        self.prescription_gy = np.zeros(grid.shape, np.float32)
        for voxels, prescription_gy in sorted(targets, key=lambda target: target[1]):
            self.prescription_gy.ravel()[voxels] = prescription_gy

    def expected_dose_gy(
        self, voxels: IntArray, lengths_mm: Sequence[float], *, head_foot_weight: float = 1.0
    ) -> FloatArray:
        """The largest prescription x exp(-distance / length) over the targets: a row for each length."""
        lengths = np.array(lengths_mm)[:, None]
        doses = [
            gy * np.exp(-np.maximum(shape.signed_distance_mm(voxels, head_foot_weight=head_foot_weight), 0) / lengths)
            for shape, gy in self.levels
        ]
        return np.asarray(np.max(doses, axis=0))

    def blurred_gy(self, voxels: IntArray, widths_mm: Sequence[tuple[float, float]]) -> FloatArray:
        """The prescription under Gaussian blurs of (head-foot, in-plane) width: a row for each."""
        index = np.unravel_index(voxels, self.grid.shape)
        reached = np.unravel_index(self.union.voxels, self.grid.shape)
        sources = [np.arange(axis.min(), axis.max() + 1) for axis in reached]
        wanted, places = zip(*(np.unique(axis, return_inverse=True) for axis in index), strict=True)
        rows = []
        for along, across in widths_mm:
            field = self.prescription_gy[np.ix_(*sources)]
            for axis, width in enumerate((along, across, across)):
                sigma = max(width / self.grid.spacing_mm[axis], 0.5)
                kernel = np.exp(-0.5 * ((sources[axis][:, None] - wanted[axis]) / sigma) ** 2) / (
                    sigma * np.sqrt(2 * np.pi)
                )
                field = np.tensordot(field, kernel.astype(np.float32), axes=(0, 0))
            rows.append(field[places])
        return np.array(rows)

    def beam_views(self, voxels: IntArray, *, penumbra_mm: float) -> tuple[FloatArray, FloatArray]:
        """For coplanar rays through each voxel, a row for each direction.

        The first array has the highest prescription that the ray meets, in Gy; the second, its path in the targets.
        """
        slices = self.grid.shape[0]
        source_z = np.unravel_index(self.union.voxels, self.grid.shape)[0]
        source_gy = self.prescription_gy.ravel()[self.union.voxels]
        wanted_z = np.unravel_index(voxels, self.grid.shape)[0]
        wanted_mm = self.grid.voxels_to_mm(voxels)
        bin_mm = max(_BEAM_BIN_MM, *self.grid.spacing_mm[1:])
        sigma = (penumbra_mm / self.grid.spacing_mm[0], penumbra_mm / bin_mm)
        highest: list[FloatArray] = []
        paths: list[FloatArray] = []
        for angle in _BEAM_ANGLES:
            across = np.array([0, np.sin(angle), np.cos(angle)]) / bin_mm
            source_u, wanted_u = self.union.centres_mm @ across, wanted_mm @ across
            start = source_u.min() - 4 * sigma[1] - 1
            columns = int(source_u.max() - start + 4 * sigma[1] + 3)
            cells = source_z * columns + np.rint(source_u - start).astype(int)
            view_gy = np.zeros(slices * columns, np.float32)
            np.maximum.at(view_gy, cells, source_gy)
            path_mm = np.bincount(cells, minlength=slices * columns) * np.prod(self.grid.spacing_mm[1:]) / bin_mm
            for view, rows in ((view_gy, highest), (path_mm, paths)):
                blurred = ndimage.gaussian_filter(view.reshape(slices, columns), sigma, mode="constant")
                rows.append(ndimage.map_coordinates(blurred, [wanted_z, wanted_u - start], order=1))
        return np.array(highest), np.array(paths)
