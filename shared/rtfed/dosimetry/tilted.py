"""A structure that was drawn on tilted, sagittal or coronal planes, cut anew into thin axial ones."""

from itertools import groupby, product

import numpy as np
from scipy import ndimage

from rtfed.arrays import FloatArray
from rtfed.dosimetry import scanlines
from rtfed.dosimetry.contours import ContourRegion, Plane, Stack

POINTS_ACROSS = 96
"""Of the lattices on which the structure is sampled, along each of its sides."""
WIDEST_PITCH_MM = 2.0
MOST_POINTS_ACROSS = 256


def axial_region(own: ContourRegion, rotation: FloatArray) -> ContourRegion | None:
    """`own` is in the frame of its planes, whose (z, y, x) axes are the rows of `rotation`. None if nothing is left.

    The depth below the surface is interpolated between the drawn planes, and its zero is traced in each axial plane.
    """
    from contourpy import contour_generator

    corners = np.array([*product(*own.bounds_mm.T)]) @ rotation
    zs, ys, xs = map(_lattice_mm, corners.min(axis=0), corners.max(axis=0))
    depth = _Depth(own)
    in_plane = np.stack(np.meshgrid([0.0], ys, xs, indexing="ij"), axis=-1)[0] @ rotation.T
    planes: list[Plane | None] = []
    for z_mm in zs:
        lines = contour_generator(xs, ys, depth.at(in_plane + z_mm * rotation[:, 0]), line_type="Separate").lines(0)
        plane = Plane.of_outlines(z_mm, [np.asarray(line)[:-1, ::-1] for line in lines]) if lines else None
        planes.append(plane if plane and plane.area_mm2 > 1e-9 else None)
    half_mm = float(zs[1] - zs[0]) / 2
    runs = [tuple(filter(None, run)) for is_drawn, run in groupby(planes, bool) if is_drawn]
    return ContourRegion(tuple(Stack(run, half_mm, half_mm) for run in runs)) if runs else None


class _Depth:
    """How far a point lies inside a region, in mm; negative outside."""

    def __init__(self, region: ContourRegion) -> None:
        low, high = region.bounds_mm
        self._ys, self._xs = _lattice_mm(low[1], high[1]), _lattice_mm(low[2], high[2])
        self._planes_mm = np.array([plane.z_mm for plane in region.planes])
        # Between two stacks the surface is that of the nearer one's cap, so each end plane holds up to its border.
        self._ends_mm = np.array([stack.borders_mm[[0, -1]] for stack in region.stacks])
        lasts = np.cumsum([len(stack.planes) for stack in region.stacks]) - 1
        firsts = np.concatenate([[0], lasts[:-1] + 1])
        knots = np.concatenate([self._planes_mm, self._ends_mm[:, 0], self._ends_mm[:, 1]])
        order = np.argsort(knots, kind="stable")
        self._knots_mm, self._layers = knots[order], np.concatenate([np.arange(lasts[-1] + 1), firsts, lasts])[order]
        steps_mm = np.diff(self._knots_mm)
        limit_mm = 2 * max(float(np.median(steps_mm)), self._ys[1] - self._ys[0], self._xs[1] - self._xs[0])
        self._depths_mm = np.array(
            [scanlines.depths_mm(plane.edges, plane.boxes, self._ys, self._xs, limit_mm) for plane in region.planes]
        )

    def at(self, points_mm: FloatArray) -> FloatArray:
        z, y, x = np.moveaxis(points_mm, -1, 0)
        rows, columns = ((at - axis[0]) / (axis[1] - axis[0]) for at, axis in ((y, self._ys), (x, self._xs)))
        layers = np.interp(z, self._knots_mm, self._layers)
        sideways = ndimage.map_coordinates(self._depths_mm, [layers, rows, columns], order=1, mode="nearest")
        lengthways = np.max([np.minimum(z - first, last - z) for first, last in self._ends_mm], axis=0)
        return np.asarray(np.minimum(sideways, lengthways))


def _lattice_mm(low_mm: float, high_mm: float) -> FloatArray:
    """The centres of the cells that tile a span, and one more beyond each end."""
    count = int(np.clip((high_mm - low_mm) / WIDEST_PITCH_MM, POINTS_ACROSS, MOST_POINTS_ACROSS))
    return np.asarray(low_mm + (np.arange(-1, count + 1) + 0.5) * (high_mm - low_mm) / count)
