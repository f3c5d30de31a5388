"""Which contour planes lie on neighbouring slices, and how thick the first and the last are.

A structure set does not say. The slices are taken from the best witness that has all of a structure's planes: the
body or the CT, which have no gaps, and otherwise the longest structure, which may be the structure itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rtfed.arrays import BoolArray, FloatArray, IntArray
from rtfed.dosimetry.contours import ContourRegion, Plane, Stack
from rtfed.readers.dicom.volumes import SAME_POSITION_MM

THICKEST_SLICE_MM = 10.0


@dataclass(frozen=True, eq=False)
class Slices:
    z_mm: FloatArray
    """Ascending; two at least."""
    joined: BoolArray
    """Whether each slice touches the next."""

    @classmethod
    def at(cls, z_mm: FloatArray, *, complete: bool) -> "Slices":
        """A step is a gap if it skips whole slices of the steps around it; with `complete`, only if it is too thick."""
        steps = np.diff(z_mm)
        around = np.pad(steps, 1, constant_values=np.nan)
        wider, narrower = np.fmax(around[:-2], around[2:]), np.fmin(around[:-2], around[2:])
        too_thick = (steps > THICKEST_SLICE_MM) & (steps > 1.5 * steps.min())
        # Beside a lone plane both steps are gaps, which shows against the steps farther out.
        farther = np.pad(steps, 2, constant_values=np.nan)
        skips = _skips(steps, wider) | (
            _skips(steps, narrower) & (_skips(around[:-2], farther[:-4]) | _skips(around[2:], farther[4:]))
        )
        return cls(z_mm, ~(too_thick if complete else too_thick | skips))

    @property
    def usual_mm(self) -> float:
        return float(np.median(np.diff(self.z_mm)[self.joined]))

    def indices(self, z_mm: FloatArray) -> IntArray | None:
        """Of the slices at these positions; None unless there is one at each."""
        index = np.minimum(np.searchsorted(self.z_mm, z_mm - 2 * SAME_POSITION_MM), len(self.z_mm) - 1)
        matched = np.abs(self.z_mm[index] - z_mm).max() <= 2 * SAME_POSITION_MM and (np.diff(index) > 0).all()
        return index if matched else None

    def half_step_mm(self, index: int, side: int) -> float:
        """Half the way to the next slice below (`side` -1) or above (1); at an end, to the one on the other side."""
        for step in (index + min(side, 0), index + min(-side, 0)):
            if 0 <= step < len(self.joined) and self.joined[step]:
                return float(self.z_mm[step + 1] - self.z_mm[step]) / 2
        return self.usual_mm / 2


def _skips(steps: FloatArray, slice_mm: FloatArray) -> BoolArray:
    ratio = steps / slice_mm
    return np.asarray((ratio > 1.9) & (np.abs(ratio - np.rint(ratio)) < 0.1))


def positions_mm(planes: Sequence[Plane]) -> FloatArray:
    return np.array([plane.z_mm for plane in planes])


def region_of(planes: Sequence[Plane], witnesses: Sequence[Slices], lone_mm: float) -> ContourRegion:
    """`witnesses` come best first. `lone_mm` is the thickness of a single plane that lies on none of their slices."""
    z_mm = positions_mm(planes)
    steps = np.diff(z_mm)
    for slices in witnesses:
        if (index := slices.indices(z_mm)) is None:
            continue
        joined = (np.diff(index) == 1) & slices.joined[index[:-1]]
        # Evenly spaced planes that never touch were drawn on a coarser series: they are no row of separate discs.
        if len(planes) > 2 and not joined.any() and np.ptp(steps) < SAME_POSITION_MM and steps[0] <= THICKEST_SLICE_MM:
            continue
        stacks = []
        for first, stop in pairwise([0, *np.flatnonzero(~joined) + 1, len(planes)]):
            below_mm, above_mm = slices.half_step_mm(index[first], -1), slices.half_step_mm(index[stop - 1], 1)
            stacks.append(Stack(tuple(planes[first:stop]), below_mm, above_mm))
        return ContourRegion(tuple(stacks))
    return ContourRegion((Stack(tuple(planes), lone_mm / 2, lone_mm / 2),))
