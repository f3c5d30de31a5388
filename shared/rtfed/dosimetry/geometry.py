"""Where points lie relative to a patient's targets and body. None of it uses the dose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # It imports each of its parts on first use, which keeps the commands' start quick.

from rtfed.arrays import BoolArray, FloatArray, IntArray
from rtfed.dosimetry.grid import Grid

FAR_MM = 300.0
_DENSE_ENOUGH = 6
"""Voxels that fill one part in this many of their slices and pixels are quicker to treat as a whole block."""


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
    def box(self) -> tuple[slice, ...]:
        return tuple(slice(axis.min(), axis.max() + 1) for axis in np.unravel_index(self.voxels, self.grid.shape))

    @cached_property
    def _surface_mm(self) -> FloatArray:
        interior = np.zeros(self.grid.shape, bool)
        interior[self.box] = scipy.ndimage.binary_erosion(self.mask[self.box])
        return self.centres_mm[~interior.ravel()[self.voxels]]

    def holds(self, voxels: IntArray) -> BoolArray:
        return self.mask.ravel()[voxels]

    def signed_distance_mm(self, voxels: IntArray) -> FloatArray:
        """To the nearest voxel of the surface, negative inside."""
        tree = scipy.spatial.KDTree(self._surface_mm, balanced_tree=False, compact_nodes=False)
        distance = np.minimum(tree.query(self.grid.voxels_to_mm(voxels))[0], FAR_MM)
        return np.where(self.holds(voxels), -distance, distance)

    def distances_mm(self, voxels: IntArray, head_foot_weights: Sequence[float] = (1.0,)) -> FloatArray:
        """To the nearest of the shape's voxels, so zero inside: a row for each weight. Exact, and quick for many."""
        z, y, x = np.unravel_index(voxels, self.grid.shape)
        (rows, in_row), (columns, in_column) = np.unique(y, return_inverse=True), np.unique(x, return_inverse=True)
        pixels, pixel = np.unique(in_row * len(columns) + in_column, return_inverse=True)
        row, column = np.divmod(pixels, len(columns))

        def squared_gaps(axis: int, wanted: IntArray) -> FloatArray:
            gaps = np.arange(self.box[axis].start, self.box[axis].stop)[:, None] - wanted
            return np.asarray(np.square(gaps * self.grid.spacing_mm[axis]), np.float32)

        # The squared distance is a minimum along x, then along y, then along z.
        blocked = np.where(self.mask[self.box], np.float32(0), np.float32(np.inf)).T
        along_x = _least(
            plane[:, None] + gaps[:, None] for plane, gaps in zip(blocked, squared_gaps(2, columns), strict=True)
        )
        in_plane = _least(
            line[column] + gaps[row, None] for line, gaps in zip(along_x, squared_gaps(1, rows), strict=True)
        )
        slices, in_slice = np.unique(z, return_inverse=True)
        layers = list(zip(in_plane.T.copy(), squared_gaps(0, slices), strict=True))
        if len(slices) * len(pixels) > _DENSE_ENOUGH * len(voxels):
            squares = [_least(flat[pixel] + w**2 * gaps[in_slice] for flat, gaps in layers) for w in head_foot_weights]
        else:
            blocks = (_least(flat + w**2 * gaps[:, None] for flat, gaps in layers) for w in head_foot_weights)
            squares = [block[in_slice, pixel] for block in blocks]
        return np.asarray(np.minimum(np.sqrt(squares), FAR_MM))

    def head_foot_distance_mm(self, voxels: IntArray) -> FloatArray:
        """To the nearest slice that the shape reaches. It is zero inside a coplanar field."""
        slices = np.flatnonzero(self.mask.any(axis=(1, 2)))
        gaps = np.abs(np.arange(self.grid.shape[0])[:, None] - slices).min(axis=1) * self.grid.spacing_mm[0]
        return np.asarray(gaps[np.unravel_index(voxels, self.grid.shape)[0]])


class Targets:
    """All of a patient's targets, each with its prescription."""

    def __init__(self, grid: Grid, targets: Sequence[tuple[IntArray, float]]) -> None:
        self.grid = grid
        self.prescription_gy = np.zeros(grid.shape, np.float32)
        for voxels, prescription_gy in sorted(targets, key=lambda target: target[1]):
            self.prescription_gy.ravel()[voxels] = prescription_gy
        self.union = Shape(grid, np.flatnonzero(self.prescription_gy > 0))
        union_gy = self.prescription_gy.ravel()[self.union.voxels]
        self.levels = [(Shape(grid, self.union.voxels[union_gy == gy]), float(gy)) for gy in np.unique(union_gy)[::-1]]
        """Each prescription, the highest first, with the voxels in which no higher one holds."""

    def expected_dose_gy(
        self, voxels: IntArray, lengths_mm: Sequence[float], head_foot_weights: Sequence[float] = (1.0,)
    ) -> FloatArray:
        """The largest prescription x exp(-distance / length) over the targets: a row for each weight and length."""
        lengths = np.array(lengths_mm, np.float32)[:, None]
        logs = [
            np.float32(np.log(gy)) - shape.distances_mm(voxels, head_foot_weights)[:, None] / lengths
            for shape, gy in self.levels
        ]
        return np.asarray(np.exp(np.max(logs, axis=0)).reshape(-1, len(voxels)))


class Blurs:
    """Gaussian blurs of fields on a grid, evaluated only where they are wanted."""

    def __init__(self, grid: Grid, voxels: IntArray) -> None:
        self._grid = grid
        index = np.unravel_index(voxels, grid.shape)
        self._wanted, places = zip(*(np.unique(axis, return_inverse=True) for axis in index), strict=True)
        self._places = np.ravel_multi_index(places, [len(axis) for axis in self._wanted])

    def of(
        self, shape: Shape, widths_mm: Sequence[tuple[float, float]], values: FloatArray | None = None
    ) -> FloatArray:
        """A row for each (head-foot, in-plane) width. The field is 1 in the shape, or else `values` on the grid."""
        rows = np.zeros((len(widths_mm), len(self._places)), np.float32)
        if not len(shape.voxels):
            return rows
        source = (shape.mask if values is None else values)[shape.box].astype(np.float32)
        for row, (along, across) in zip(rows, widths_mm, strict=True):
            field: FloatArray = source
            for axis, width in enumerate((along, across, across)):
                gaps = np.arange(shape.box[axis].start, shape.box[axis].stop)[:, None] - self._wanted[axis]
                field = np.tensordot(field, gaussian(gaps, max(width / self._grid.spacing_mm[axis], 0.5)), axes=(0, 0))
            row[:] = field.ravel()[self._places]
        return rows


def gaussian(gaps: FloatArray | IntArray, sigma: float) -> FloatArray:
    """The density, with its far tails cut off: numbers that tiny would slow every product down."""
    density = np.exp(-0.5 * (gaps / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))
    return np.where(np.abs(gaps) < 5 * sigma, density, 0).astype(np.float32)


def _least(arrays: Iterator[FloatArray]) -> FloatArray:
    least = next(arrays)
    for array in arrays:
        np.minimum(least, array, out=least)
    return least
