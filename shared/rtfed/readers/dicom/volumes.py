"""Turns DICOM's stacks of frames, in any patient position, into rtfed's regular (z, y, x) grids."""

from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from rtfed.arrays import FloatArray
from rtfed.dosimetry.grid import Grid, Volume
from rtfed.readers.dicom import files
from rtfed.schema.patient import Unusable

SAME_POSITION_MM = 0.06
MAX_TILT = 1e-3
"""In radians: half a millimetre across a patient."""
MAX_COORDINATE_MM = 10_000.0


def directions(dataset: Dataset, path: Path | str) -> FloatArray:
    """Unit vectors (z, y, x) of the frames' normal, of rising row numbers and of rising column numbers."""
    along_row, down_column = files.numbers(dataset, "ImageOrientationPatient", 6).reshape(2, 3)
    stated = np.array([np.cross(along_row, down_column), down_column, along_row])[:, ::-1]
    square: FloatArray = np.rint(stated)
    if np.abs(stated - square).max() > MAX_TILT or not np.array_equal(square @ square.T, np.eye(3)):
        raise Unusable(f"{path}: its grid is tilted against the patient's axes. Export it on an axial grid.")
    return square


def position_mm(dataset: Dataset) -> FloatArray:
    return files.numbers(dataset, "ImagePositionPatient", 3)[::-1]


def upright(frames: FloatArray, first: Dataset, offsets_mm: FloatArray, path: Path | str) -> Volume:
    """`frames` is (frame, row, column); each lies `offsets_mm` along the normal from `first`'s position."""
    axes, corner = directions(first, path), position_mm(first)
    pixel_mm = files.numbers(first, "PixelSpacing", 2)
    farthest = max(np.abs(corner).max(), np.abs(offsets_mm).max(), (pixel_mm * frames.shape[1:]).max())
    if pixel_mm.min() < 0.01 or farthest > MAX_COORDINATE_MM:
        raise files.Damaged("its position or its spacing is impossible")
    if len(frames) == 1:
        step_mm = files.number(first, "SliceThickness") or 0.0
        if step_mm <= 0:
            raise Unusable(f"{path} holds a single plane without a thickness. Export the whole volume.")
    else:
        frames, step_mm = _evenly_spaced(frames, offsets_mm, path)
    spacing = np.array([step_mm, *pixel_mm])
    corner = corner + axes[0] * offsets_mm.min()
    far_corner = corner + ((np.array(frames.shape) - 1) * spacing) @ axes
    order = np.abs(axes).argmax(axis=0)
    values = np.flip(frames, tuple(np.flatnonzero(axes.sum(axis=1) < 0))).transpose(order)
    grid = Grid(values.shape, tuple(spacing[order].tolist()), tuple(np.minimum(corner, far_corner).tolist()))
    return Volume(grid, np.ascontiguousarray(values, np.float32))


def _evenly_spaced(frames: FloatArray, offsets_mm: FloatArray, path: Path | str) -> tuple[FloatArray, float]:
    """Uneven frames are interpolated onto the widest step that meets them all, or else onto half the least gap."""
    order = np.argsort(offsets_mm)
    offsets = offsets_mm[order] - offsets_mm.min()
    least_gap = np.diff(offsets).min()
    if least_gap < SAME_POSITION_MM:
        raise files.Damaged("two of its frames lie at one position")
    counts = [len(offsets) - 1, *(round(offsets[-1] / least_gap * parts) for parts in range(1, 6))]
    fitting = (count for count in counts if _meets_all(offsets, count))
    count = next(fitting, counts[2])
    if count == len(offsets) - 1:
        return (frames if (np.diff(order) == 1).all() else frames[order]), float(offsets[-1] / count)
    files.check_voxels((count + 1, *frames.shape[1:]), path)
    even = np.empty((count + 1, *frames.shape[1:]), np.float32)
    for layer, place in enumerate(np.interp(np.linspace(0, offsets[-1], count + 1), offsets, range(len(offsets)))):
        below = min(int(place), len(offsets) - 2)
        even[layer] = frames[order[below]] * (below + 1 - place) + frames[order[below + 1]] * (place - below)
    return even, float(offsets[-1] / count)


def _meets_all(offsets_mm: FloatArray, steps: int) -> bool:
    step_mm = offsets_mm[-1] / steps
    return bool(np.abs(offsets_mm - np.rint(offsets_mm / step_mm) * step_mm).max() < SAME_POSITION_MM)
