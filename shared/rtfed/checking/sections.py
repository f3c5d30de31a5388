"""One axial slice through a patient: the dose, the body, the targets and the structures that are in question."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from rtfed.arrays import BoolArray, FloatArray, IntArray
from rtfed.schema.patient import Imaging, Structure

MOST_IN_QUESTION = 3
_MOST_PIXELS = 160


@dataclass(frozen=True, eq=False)
class Section:
    """Its arrays are (y, x), cut to what the slice holds."""

    pixel_mm: tuple[float, ...]
    body: BoolArray
    targets: BoolArray
    in_question: Sequence[tuple[str, BoolArray]]
    dose_gy: FloatArray | None


def section_of(imaging: Imaging, names: Collection[str]) -> Section:
    """Where the first of the named structures has most outside the targets; without one, through the targets."""
    grid = imaging.grid
    asked = [s for name in dict.fromkeys(names) for s in imaging.structures if s.name == name][:MOST_IN_QUESTION]
    targets = _voxels([s for s in imaging.structures if s.prescription_gy], imaging)
    body = imaging.body.voxels(grid) if imaging.body else np.empty(0, np.int64)
    first = _voxels(asked[:1], imaging)
    choices = first[~np.isin(first, targets)], first, targets, _voxels(imaging.structures[:1], imaging), body
    pixels = grid.shape[1] * grid.shape[2]
    layer = np.bincount(next((voxels for voxels in choices if len(voxels)), np.zeros(1, np.int64)) // pixels).argmax()

    def cut(voxels: IntArray) -> BoolArray:
        mask = np.zeros(grid.shape[1:], bool)
        mask.ravel()[voxels[voxels // pixels == layer] % pixels] = True
        return mask

    masks = [cut(body), cut(targets), *(cut(structure.region.voxels(grid)) for structure in asked)]
    rows, columns = np.nonzero(np.any(masks, axis=0) if masks[0].any() else np.ones_like(masks[0]))
    step = int(max(np.ptp(rows), np.ptp(columns))) // _MOST_PIXELS + 1
    box = np.s_[rows.min() : rows.max() + 1 : step, columns.min() : columns.max() + 1 : step]
    dose_gy = None
    if imaging.dose is not None:
        shown = (layer * pixels + np.arange(pixels)).reshape(grid.shape[1:])[box]
        dose_gy = imaging.dose.at(grid.voxels_to_mm(shown.ravel())).reshape(shown.shape).astype(np.float32)
    in_question = [(structure.name, mask[box]) for structure, mask in zip(asked, masks[2:], strict=True)]
    return Section(tuple(step * mm for mm in grid.spacing_mm[1:]), masks[0][box], masks[1][box], in_question, dose_gy)


def _voxels(structures: Sequence[Structure], imaging: Imaging) -> IntArray:
    return np.concatenate([np.empty(0, np.int64), *(structure.region.voxels(imaging.grid) for structure in structures)])
