"""Hides what rests on fewer than five patients, in the report of a study whose sums carry no noise."""

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import BoolArray, FloatArray

FEWEST = 5
NOTE = (
    "These sums carry no noise. So a figure that rests on fewer than five patients is hidden, and so is any other from"
    " which it would follow."
)
_SOMEONE, _ENOUGH = 0.5, FEWEST - 0.5
"""Masked sums are whole numbers only to within their rounding."""


def too_few(patients: float, noise_sd: float = 0.0) -> bool:
    """Whether to hide a mean, a score or a curve of this many patients. Noise hides them already."""
    return not noise_sd and patients < _ENOUGH


def hidden(counts: ArrayLike, noise_sd: float = 0.0) -> BoolArray:
    """The cells to hide in a table of patients, whose totals along each axis the reader may know.

    They are those of one to four patients, and as many of the next smallest as keep those from following by
    subtraction. A cell of nobody is shown.
    """
    table = np.asarray(counts, dtype=float)
    hide = (table > _SOMEONE) & (table < _ENOUGH) & (not noise_sd)
    before = 0
    while hide.sum() > before:
        before = int(hide.sum())
        for axis in range(table.ndim):
            lines, marks = np.moveaxis(table, axis, -1), np.moveaxis(hide, axis, -1)
            for place in np.ndindex(lines.shape[:-1]):
                _cover(lines[place], marks[place])
    return np.asarray(hide)


def runs(counts: ArrayLike, noise_sd: float = 0.0) -> list[slice]:
    """Joins neighbouring bins, such as a histogram's, until each run holds nobody or at least five patients.

    `counts` is (bin) or (kind, bin); then it holds for each kind. Empty if even all the bins together are too few.
    """
    table = np.atleast_2d(np.asarray(counts, dtype=float))

    def may_show(start: int, stop: int) -> bool:
        sums = table[:, start:stop].sum(axis=1)
        return bool(noise_sd) or bool(np.all((sums < _SOMEONE) | (sums > _ENOUGH)))

    edges, bins = [0], table.shape[1]
    for stop in range(1, bins + 1):
        if may_show(edges[-1], stop) and may_show(stop, bins):
            edges.append(stop)
    return list(map(slice, edges[:-1], edges[1:]))


def _cover(counts: FloatArray, hide: BoolArray) -> None:
    """Hides more of one line, until the sum of its hidden cells is neither small nor gives any of them away."""
    for cell in np.argsort(counts.round(), kind="stable"):
        cells, patients = int(hide.sum()), float(counts[hide].sum())
        if not cells or (cells > 1 and patients > max(_ENOUGH, cells + _SOMEONE)):
            return
        hide[cell] |= counts[cell] > _SOMEONE
