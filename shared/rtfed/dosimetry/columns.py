"""The compiled heart of the DVH: a contoured solid is cut into thin columns along z, and the dose summed along each.

Between two contour planes a column is inside all the way, or the surface crosses it where its depth below the outline,
interpolated along z, is zero. The dose is trilinear, so along a column it is linear between dose planes, and each
such piece spreads its volume evenly over a range of doses. Nothing is sampled along z.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from rtfed.arrays import BoolArray, FloatArray
from rtfed.dosimetry.scanlines import distance_mm

FLAT_SLOPE = 5.0
"""Where the outline moves by more than this many slice gaps, a part of the structure ends half way between planes."""
SNAP = 0.002
"""A contour plane this close to a dose plane, in voxels, is taken to lie on it."""


class Section(NamedTuple):
    """One contour plane, and which of the columns pass through its inside."""

    z_mm: float
    edges: FloatArray
    boxes: FloatArray
    inside: BoolArray


@njit(cache=True, inline="always")
def _depth_mm(section: Section, row: int, column: int, y: float, x: float, limit_mm: float) -> float:
    distance = distance_mm(section.edges, section.boxes, y, x, limit_mm)
    return distance if section.inside[row, column] else -distance


@njit(cache=True, error_model="numpy")
def _curvature(run_1: float, rise_1: float, run_2: float, rise_2: float) -> float:
    """Of the circle through the ends of two steps in (z, depth); positive where the solid is convex."""
    sides = (run_1**2 + rise_1**2) * (run_2**2 + rise_2**2) * ((run_1 + run_2) ** 2 + (rise_1 + rise_2) ** 2)
    return float(2 * (rise_1 * run_2 - run_1 * rise_2) / np.sqrt(sides))


@njit(cache=True, error_model="numpy")
def _zero_of_arc(first: float, last: float, gap: float, curvature: float) -> float:
    """How far across a gap, from 0 to 1, an arc between two depths of opposite sign is zero. It never turns back."""
    rise = last - first
    limit = min(abs(rise) / gap, gap / abs(rise))
    bulge = min(max(curvature * np.hypot(gap, rise) / 2, -limit), limit)
    bend, straight = bulge * gap / rise, -first / rise
    along = 2 * straight / (1 + bend + np.sqrt(max((1 + bend) ** 2 - 4 * bend * straight, 0.0)) + 1e-12)
    return float(along - bulge * rise / gap * along * (1 - along))


@njit(cache=True, error_model="numpy")
def spans_between(
    before: Section, start: Section, end: Section, after: Section, ys: FloatArray, xs: FloatArray, spans_mm: FloatArray
) -> None:
    """Sets `spans_mm[:, row, column]` to the z at which each column enters and leaves between `start` and `end`.

    The surface bends by the lesser of the curvatures that the planes `before` and `after` give, and not at all if they
    disagree, so spheres stay round and corners stay sharp. Without such a plane, pass `start` or `end` again.
    """
    gap, gap_before, gap_after = end.z_mm - start.z_mm, start.z_mm - before.z_mm, after.z_mm - end.z_mm
    flat_mm = FLAT_SLOPE * gap
    for row, y in enumerate(ys):
        for column, x in enumerate(xs):
            in_start, in_end = start.inside[row, column], end.inside[row, column]
            share = 0.5
            if in_start != in_end:
                first = _depth_mm(start, row, column, y, x, flat_mm)
                last = _depth_mm(end, row, column, y, x, flat_mm)
                rise = last - first
                if 0 < abs(rise) < flat_mm:
                    lower = upper = 0.0
                    if gap_before:
                        step = first - _depth_mm(before, row, column, y, x, 2 * flat_mm)
                        lower = upper = _curvature(gap_before, step, gap, rise)
                    if gap_after:
                        step = _depth_mm(after, row, column, y, x, 2 * flat_mm) - last
                        upper = _curvature(gap, rise, gap_after, step)
                        lower = lower if gap_before else upper
                    curvature = 0.0 if lower * upper <= 0 else lower if abs(lower) < abs(upper) else upper
                    share = _zero_of_arc(first, last, gap, curvature)
            surface = start.z_mm + share * gap
            spans_mm[0, row, column] = start.z_mm if in_start else surface
            spans_mm[1, row, column] = end.z_mm if in_end else surface


@njit(cache=True, error_model="numpy")
def spans_beyond(
    end: Section, inner: Section, cap_mm: float, ys: FloatArray, xs: FloatArray, spans_mm: FloatArray
) -> None:
    """As `spans_between`, for the cap of `cap_mm` (negative is downwards) beyond an end plane.

    Where the structure narrows from the plane `inner` to its end, it goes on narrowing in the cap. It never widens.
    """
    gap = abs(end.z_mm - inner.z_mm)
    flat_mm = FLAT_SLOPE * gap
    for row, y in enumerate(ys):
        for column, x in enumerate(xs):
            height = abs(cap_mm) if end.inside[row, column] else 0.0
            if height and gap and inner.inside[row, column]:
                depth = _depth_mm(end, row, column, y, x, flat_mm / 2)
                if depth < flat_mm / 2:
                    narrowing = _depth_mm(inner, row, column, y, x, depth + flat_mm) - depth
                    if 1e-6 < narrowing < flat_mm - 1e-6:
                        height = min(height, depth / narrowing * gap)
            spans_mm[0, row, column] = end.z_mm - (height if cap_mm < 0 else 0.0)
            spans_mm[1, row, column] = end.z_mm + (height if cap_mm > 0 else 0.0)


@njit(cache=True, fastmath=True, error_model="numpy")
def add_doses(
    spans: FloatArray,
    rows: FloatArray,
    columns: FloatArray,
    pitch: tuple[float, float],
    dose: FloatArray,
    histogram: FloatArray,
    extremes: FloatArray,
) -> float:
    """Adds the length of the columns at each dose to the histogram, and returns the length outside the dose grid.

    `spans`, `rows`, `columns` and `pitch` are in voxels of `dose`, which is in bins and has one more voxel at the end
    of each axis, for interpolation to read. `histogram[0]` takes single bins and `histogram[1]` the steps of runs of
    bins. `extremes` keeps the least and the greatest dose.
    """
    top, back, side = dose.shape[0] - 2, dose.shape[1] - 2, dose.shape[2] - 2
    least, greatest = extremes[0], extremes[1]
    bins = histogram.shape[1] - 1.0
    outside = 0.0
    for row, y in enumerate(rows):
        held_y = min(max(y, 0.0), back)
        j = int(held_y)
        v = held_y - j
        for column, x in enumerate(columns):
            low, high = spans[0, row, column], spans[1, row, column]
            if high <= low:
                continue
            z, stop = max(low, -0.5), min(high, top + 0.5)
            if stop <= z or not (-0.5 <= y <= back + 0.5 and -0.5 <= x <= side + 0.5):
                outside += high - low
                continue
            outside += (z - low) + (high - stop)
            held_x = min(max(x, 0.0), side)
            i = int(held_x)
            u = held_x - i
            while z < stop:
                k = int(np.floor(z + SNAP))
                until = stop if stop < k + 1 + SNAP else k + 1.0
                below, below_y, below_x = _bilinear(dose, max(k, 0), j, i, v, u)
                above, above_y, above_x = _bilinear(dose, k + 1, j, i, v, u)
                start, end = max(z - k, 0.0), min(max(until - k, 0.0), 1.0)
                first, last = below + (above - below) * start, below + (above - below) * end
                least, greatest = min(least, first, last), max(greatest, first, last)
                middle = (start + end) / 2
                across_y = (below_y + (above_y - below_y) * middle) * pitch[0]
                across_x = (below_x + (above_x - below_x) * middle) * pitch[1]
                # The even spread with the mean and the variance that the dose has in this piece of the column.
                mean = min(max((first + last) / 2, 0.0), bins)
                half = min(np.sqrt((last - first) ** 2 + across_y**2 + across_x**2) / 2, mean, bins - mean)
                _spread(histogram, mean - half, mean + half, until - z)
                z = until
    extremes[0], extremes[1] = least, greatest
    return outside


@njit(cache=True, inline="always")
def _bilinear(dose: FloatArray, k: int, j: int, i: int, v: float, u: float) -> tuple[float, float, float]:
    """The dose in a plane, and its slopes along y and x."""
    front_x, back_x = dose[k, j, i + 1] - dose[k, j, i], dose[k, j + 1, i + 1] - dose[k, j + 1, i]
    front, back = dose[k, j, i] + front_x * u, dose[k, j + 1, i] + back_x * u
    return front + (back - front) * v, back - front, front_x + (back_x - front_x) * v


@njit(cache=True, inline="always")
def _spread(histogram: FloatArray, cold: float, hot: float, length: float) -> None:
    first, last = int(cold), int(hot)
    if hot - cold < 1:
        histogram[0, int((cold + hot) / 2)] += length
    else:
        density = length / (hot - cold)
        histogram[0, first] += density * (first + 1 - cold)
        histogram[0, last] += density * (hot - last)
        histogram[1, first + 1] += density
        histogram[1, last] -= density
