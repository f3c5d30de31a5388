"""Adds doses that lie on different grids."""

from collections.abc import Iterable

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.dosimetry.grid import Grid, Volume
from rtfed.readers.dicom import files
from rtfed.schema.cohort_settings import settled_by
from rtfed.schema.patient import Unusable

FALLEN_OFF = 0.02, 0.1
"""A dose has fallen off at a face of its grid if it is within these shares of the highest peak, and of its own."""
MOST_FINE_VOXELS = 1 << 26
"""A small fine grid does not make the whole sum fine beyond this size."""


def add(doses: Iterable[Volume], notes: list[str], *, zero_beyond: bool = False) -> Volume:
    """The sum on the finest lattice, as far as every part is known.

    Beyond a face of its grid a part is 0 Gy if it has fallen off there, or with `zero_beyond`. Otherwise it is unknown,
    and the sum ends at that face.
    """
    by_grid: dict[Grid, FloatArray] = {}
    for dose in doses:
        by_grid[dose.grid] = by_grid[dose.grid] + dose.values if dose.grid in by_grid else dose.values
    parts = sorted((Volume(grid, values) for grid, values in by_grid.items()), key=lambda part: part.grid.voxel_cc)
    if len(parts) == 1:
        return parts[0]
    boxes = np.array([_box_mm(part.grid) for part in parts])
    low, high = boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)
    around = np.array([low, high])
    peak_gy = max(float(part.values.max()) for part in parts)
    for part, box in zip(parts, boxes, strict=True):
        negligible_gy = np.inf if zero_beyond else min(FALLEN_OFF[0] * peak_gy, FALLEN_OFF[1] * part.values.max())
        hot = np.array([[part.values.take(end, axis).max() > negligible_gy for axis in range(3)] for end in (0, -1)])
        low, high = np.where(hot[0], np.maximum(low, box[0]), low), np.where(hot[1], np.minimum(high, box[1]), high)
    lattices = [_lattice(part.grid, low, high) for part in parts]
    grid = next((one for one in lattices if np.prod(one.shape, dtype=float) <= MOST_FINE_VOXELS), lattices[-1])
    remedy = settled_by('beyond_grid = "zero"')
    if min(grid.shape) < 1:
        raise Unusable(f"the doses to be added lie on grids that do not overlap. Export them on one grid, or {remedy}")
    files.check_voxels(grid.shape, "The sum of the doses")
    slack_mm = np.max([part.grid.spacing_mm for part in parts], axis=0)
    if ((boxes[:, 0] > low + slack_mm) | (boxes[:, 1] < high - slack_mm)).any():
        notes.append("One of the added doses has a smaller grid, and counts as 0 Gy beyond it.")
    if (np.abs(around - [low, high]) > slack_mm).any():
        notes.append(f"The sum ends with a smaller grid, at whose edge the dose has not fallen off. To go on, {remedy}")
    values = np.zeros(grid.shape, np.float32)
    for part in parts:
        _add_onto(values, grid, part)
    return Volume(grid, values)


def likeness(dose: Volume, other: Volume) -> float:
    """The cosine between two doses at a sample of the first one's voxels: 1 if they differ only by a factor."""
    voxels = np.linspace(0, dose.values.size - 1, min(dose.values.size, 50_021)).astype(np.int64)
    one, two = dose.values.ravel()[voxels].astype(float), np.nan_to_num(other.at(dose.grid.voxels_to_mm(voxels)))
    return float(one @ two / max(np.linalg.norm(one) * np.linalg.norm(two), 1e-12))


def _box_mm(grid: Grid) -> FloatArray:
    """Its least and its greatest corner, half a voxel beyond the outermost centres."""
    return np.asarray(grid.origin_mm + (np.array([(0, 0, 0), grid.shape]) - 0.5) * grid.spacing_mm)


def _lattice(grid: Grid, low_mm: FloatArray, high_mm: FloatArray) -> Grid:
    """The grid's own voxel centres, cut or continued to fill a box."""
    first, last = np.ceil(grid.mm_to_index(low_mm) - 1e-6), np.floor(grid.mm_to_index(high_mm) + 1e-6)
    depth, rows, columns = (last - first + 1).astype(int).tolist()
    return Grid((depth, rows, columns), grid.spacing_mm, tuple((grid.origin_mm + first * grid.spacing_mm).tolist()))


def _add_onto(total: FloatArray, grid: Grid, part: Volume) -> None:
    values, covered = part.values, []
    for axis, centres in enumerate(grid.axes_mm):
        index, last = (centres - part.grid.origin_mm[axis]) / part.grid.spacing_mm[axis], part.grid.shape[axis] - 1
        inside = np.flatnonzero(np.abs(index - last / 2) <= last / 2 + 0.5 + 1e-5)
        if not len(inside):
            return
        covered.append(slice(int(inside[0]), int(inside[-1]) + 1))
        values = _interpolated(values, np.clip(index[inside], 0, last), axis)
    total[tuple(covered)] += values


def _interpolated(values: FloatArray, index: FloatArray, axis: int) -> FloatArray:
    below = index.astype(int)
    share = np.expand_dims(index - below, tuple({0, 1, 2} - {axis})).astype(np.float32)
    return np.asarray(values.take(below, axis) * (1 - share) + values.take(below + 1, axis, mode="clip") * share)
