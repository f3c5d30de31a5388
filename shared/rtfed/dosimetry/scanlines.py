"""Compiled questions about the contours of one plane: what is inside, its area, and how far away its edge is.

A plane is an array of edges, one row (y0, x0, y1, x1) each. Its contours combine even-odd, so holes, islands and
keyholes need no special case. Each run of `RUN` edges has a bounding box, by which most edges are skipped.
"""

import numpy as np
from numba import njit

from rtfed.arrays import BoolArray, FloatArray

RUN = 12
MAX_AREA_BANDS = 512


@njit(cache=True)
def bounding_boxes(edges: FloatArray) -> FloatArray:
    """One row (least y, least x, greatest y, greatest x) for each run of edges."""
    boxes = np.empty(((len(edges) + RUN - 1) // RUN, 4))
    boxes[:, :2] = np.inf
    boxes[:, 2:] = -np.inf
    for edge in range(len(edges)):
        run = edge // RUN
        for axis in range(2):
            boxes[run, axis] = min(boxes[run, axis], edges[edge, axis], edges[edge, axis + 2])
            boxes[run, axis + 2] = max(boxes[run, axis + 2], edges[edge, axis], edges[edge, axis + 2])
    return boxes


@njit(cache=True)
def _crossings(edges: FloatArray, boxes: FloatArray, y: float, found: FloatArray) -> int:
    """Puts into `found`, ascending, each x at which the line at `y` enters or leaves. Returns how many."""
    count = 0
    for run in range(len(boxes)):
        if boxes[run, 0] <= y < boxes[run, 2]:
            for edge in range(run * RUN, min(run * RUN + RUN, len(edges))):
                y0, x0, y1, x1 = edges[edge, 0], edges[edge, 1], edges[edge, 2], edges[edge, 3]
                if (y0 <= y) != (y1 <= y):
                    found[count] = x0 + (y - y0) / (y1 - y0) * (x1 - x0)
                    count += 1
    if count > 2:
        found[:count].sort()
    elif count == 2 and found[0] > found[1]:
        found[0], found[1] = found[1], found[0]
    return count


@njit(cache=True)
def inside(edges: FloatArray, boxes: FloatArray, ys: FloatArray, xs: FloatArray) -> BoolArray:
    """At [row, column], whether the point (`ys[row]`, `xs[column]`) is inside. `xs` ascends."""
    mask = np.zeros((len(ys), len(xs)), np.bool_)
    found = np.empty(len(edges))
    for row in range(len(ys)):
        for entry in range(0, _crossings(edges, boxes, ys[row], found), 2):
            mask[row, np.searchsorted(xs, found[entry]) : np.searchsorted(xs, found[entry + 1])] = True
    return mask


@njit(cache=True)
def area_mm2(edges: FloatArray, boxes: FloatArray) -> float:
    """Between the heights of two vertices the width changes linearly, so the width half way gives the exact area."""
    heights = np.unique(edges[:, 0])
    stride = len(heights) // (MAX_AREA_BANDS + 2) + 1
    found = np.empty(len(edges))
    area = 0.0
    for band in range(0, len(heights) - 1, stride):
        low, high = heights[band], heights[min(band + stride, len(heights) - 1)]
        for entry in range(0, _crossings(edges, boxes, (low + high) / 2, found), 2):
            area += (found[entry + 1] - found[entry]) * (high - low)
    return area


@njit(cache=True)
def inner_point(edges: FloatArray, boxes: FloatArray) -> tuple[float, float]:
    """(y, x) in the middle of the widest stretch half way up or, between islands, beside the tallest edge."""
    found = np.empty(len(edges))
    y = (boxes[:, 0].min() + boxes[:, 2].max()) / 2
    if not _crossings(edges, boxes, y, found):
        tallest = np.argmax(np.abs(edges[:, 2] - edges[:, 0]))
        y = (edges[tallest, 0] + edges[tallest, 2]) / 2
    count = _crossings(edges, boxes, y, found)
    entry = 2 * np.argmax(found[1:count:2] - found[0:count:2])
    return y, (found[entry] + found[entry + 1]) / 2


@njit(cache=True, fastmath=True, error_model="numpy")
def distance_mm(edges: FloatArray, boxes: FloatArray, y: float, x: float, limit_mm: float) -> float:
    """From a point to the nearest edge, or `limit_mm` if that is less."""
    best = limit_mm**2
    for edge in range(0, len(edges), RUN):  # A near vertex rules out most runs.
        best = min(best, (edges[edge, 0] - y) ** 2 + (edges[edge, 1] - x) ** 2)
    for run in range(len(boxes)):
        off_y = max(boxes[run, 0] - y, y - boxes[run, 2], 0.0)
        off_x = max(boxes[run, 1] - x, x - boxes[run, 3], 0.0)
        if off_y**2 + off_x**2 < best:
            for edge in range(run * RUN, min(run * RUN + RUN, len(edges))):
                to_y, to_x = y - edges[edge, 0], x - edges[edge, 1]
                along_y, along_x = edges[edge, 2] - edges[edge, 0], edges[edge, 3] - edges[edge, 1]
                share = (to_y * along_y + to_x * along_x) / (along_y**2 + along_x**2 + 1e-18)
                share = min(max(share, 0.0), 1.0)
                best = min(best, (to_y - share * along_y) ** 2 + (to_x - share * along_x) ** 2)
    return float(np.sqrt(best))
