"""Which contour planes lie on neighbouring slices, and how thick the first and the last are.

A structure set does not say. The slices are taken from the best witness that has all of a structure's planes: the
body or the CT, which have no gaps, and otherwise the longest structure, which may be the structure itself.

A structure that skips slices as a habit was drawn on some slices only, or on a coarser series, and is solid wherever
its contours follow on from each other. A rare skip is a forgotten slice only if the structure runs straight through it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import numpy as np

from rtfed.arrays import BoolArray, FloatArray, IntArray
from rtfed.dosimetry import scanlines
from rtfed.dosimetry.contours import ContourRegion, Plane, Stack
from rtfed.readers.dicom.volumes import SAME_POSITION_MM

THICKEST_SLICE_MM = 10.0
WIDEST_SKIP_MM = 20.0
"""Between two contours of a structure that was drawn on some slices only."""
HABIT_SHARE = 0.4
"""Of a structure's steps. If so many skip a slice, and two at least, skipping is its habit."""
MOST_FORGOTTEN_SLICES, WIDEST_FORGOTTEN_MM = 2, 10.0
"""In a structure that may have several parts. In an organ, a skip of up to `WIDEST_SKIP_MM` may be forgotten."""
TAPER = 0.7
"""A plane with less than this share of its neighbour's area is near the end of something."""

Kind = Literal["organ", "cut", "other"]
"""A structure is "cut" if it is a helper, such as an organ less a target, whose gaps may well be meant."""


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


class Solid(NamedTuple):
    """A structure's region, and what was assumed to get it."""

    region: ContourRegion
    has_skips_filled: bool = False
    has_forgotten_slices: bool = False
    has_narrow_gap: bool = False
    """One that might have been meant to be solid."""


def solid_of(planes: Sequence[Plane], witnesses: Sequence[Slices], lone_mm: float, kind: Kind) -> Solid:
    """`witnesses` come best first. `lone_mm` is the thickness of a single plane that lies on none of their slices."""
    z_mm = positions_mm(planes)
    steps_mm = np.diff(z_mm)
    for slices in witnesses:
        if (index := slices.indices(z_mm)) is None:
            continue
        skips = (np.diff(index) > 1) | ~slices.joined[index[:-1]]
        filled = _drawn_through(planes, skips, slices.usual_mm) if skips.any() else skips
        forgotten = np.zeros_like(skips)
        for step in np.flatnonzero(skips & ~filled).tolist():
            forgotten[step] = _was_forgotten(planes, step, skips & ~filled, slices.usual_mm, kind)
        gaps, stacks = skips & ~filled & ~forgotten, []
        for first, stop in pairwise([0, *np.flatnonzero(gaps) + 1, len(planes)]):
            caps_mm = slices.half_step_mm(index[first], -1), slices.half_step_mm(index[stop - 1], 1)
            if filled[first : stop - 1].any() and _is_coarser_series(z_mm[first:stop], slices.usual_mm):
                caps_mm = (float(steps_mm[first : stop - 1].mean()) / 2,) * 2
            stacks.append(Stack(tuple(planes[first:stop]), *caps_mm))
        has_narrow_gap = bool((steps_mm[gaps] <= WIDEST_SKIP_MM).any())
        return Solid(ContourRegion(tuple(stacks)), bool(filled.any()), bool(forgotten.any()), has_narrow_gap)
    return Solid(ContourRegion((Stack(tuple(planes), lone_mm / 2, lone_mm / 2),)))


def _drawn_through(planes: Sequence[Plane], skips: BoolArray, slice_mm: float) -> BoolArray:
    """Which of the steps that skip a slice are solid."""
    z_mm = positions_mm(planes)
    steps_mm = np.diff(z_mm)
    near = skips & (steps_mm <= WIDEST_SKIP_MM)
    if near.sum() < 2:
        return np.zeros_like(skips)
    near &= steps_mm <= 2 * np.median(steps_mm[near]) + SAME_POSITION_MM
    # 4 mm slices on a CT of 3 mm skip in every third step. Two skips in a row are the gaps beside a lone plane.
    is_recurring = near.sum() >= 3 or (near.mean() > 0.25 and not (near[1:] & near[:-1]).any())
    throughout = near.mean() >= HABIT_SHARE or (is_recurring and _is_coarser_series(z_mm, slice_mm))
    runs = [len(list(run)) for _, run in groupby(near)]
    habit = near if throughout else near & (np.repeat(runs, runs) >= 3)
    return np.array([bool(habit[k]) and _follows_on(planes[k], planes[k + 1]) for k in range(len(habit))])


def _was_forgotten(planes: Sequence[Plane], step: int, skips: BoolArray, slice_mm: float, kind: Kind) -> bool:
    """Whether the skip after plane `step` lies within one thing. Two things narrow towards each other, or lie apart."""
    lower, upper = planes[step], planes[step + 1]
    widest_mm = min((MOST_FORGOTTEN_SLICES + 1) * slice_mm, WIDEST_FORGOTTEN_MM)
    if kind == "cut" or upper.z_mm - lower.z_mm > (WIDEST_SKIP_MM if kind == "organ" else widest_mm) + SAME_POSITION_MM:
        return False
    beyond = [
        (end, planes[next_one])
        for end, between, next_one in ((lower, step - 1, step - 1), (upper, step + 1, step + 2))
        if 0 <= between < len(skips) and not skips[between]
    ]
    if not beyond or (len(beyond) == 2 and all(end.area_mm2 < TAPER * other.area_mm2 for end, other in beyond)):
        return False
    smaller_mm2, larger_mm2 = sorted((lower.area_mm2, upper.area_mm2))
    return _follows_on(lower, upper) and _shared_mm2(lower, upper) >= max(0.7 * smaller_mm2, larger_mm2 / 4)


def _is_coarser_series(z_mm: FloatArray, slice_mm: float) -> bool:
    """Whether these are evenly spaced planes, each moved to the nearest slice: 5 mm slices on a CT of 2 mm."""
    steps_mm = np.diff(z_mm)
    if np.ptp(steps_mm) < 2 * SAME_POSITION_MM:
        return True
    # Every second slice and then the last: whoever drew that has marked where the structure ends.
    short = steps_mm < steps_mm.max() - 2 * SAME_POSITION_MM
    if not short[1:-1].any() and np.count_nonzero(~short) >= 2:
        return False
    places = np.arange(len(z_mm))
    off_mm = z_mm - np.polyval(np.polyfit(places, z_mm, 1), places)
    return bool(np.ptp(steps_mm) < 1.1 * slice_mm and np.ptp(off_mm) < 1.25 * slice_mm)


def _follows_on(lower: Plane, upper: Plane) -> bool:
    """Whether two planes can be sections of one thing: no specks, and overlapping or sloping by under 45 degrees."""
    step_mm = upper.z_mm - lower.z_mm
    if step_mm > 2.5 * np.sqrt(max(lower.area_mm2, upper.area_mm2)):
        return False
    for plane, other in ((lower, upper), (upper, lower)):
        for y, x in plane.edges[:: len(plane.edges) // 32 + 1, :2]:
            if scanlines.distance_mm(other.edges, other.boxes, y, x, step_mm) < step_mm - SAME_POSITION_MM:
                return True
    return _shared_mm2(lower, upper) > 0


def _shared_mm2(lower: Plane, upper: Plane) -> float:
    low = np.maximum(lower.boxes[:, :2].min(axis=0), upper.boxes[:, :2].min(axis=0))
    high = np.minimum(lower.boxes[:, 2:].max(axis=0), upper.boxes[:, 2:].max(axis=0))
    if not (low < high).all():
        return 0.0
    ys, xs = (low[axis] + (np.arange(64) + 0.5) * (high - low)[axis] / 64 for axis in range(2))
    return float((lower.contains(ys, xs) & upper.contains(ys, xs)).mean() * (high - low).prod())
