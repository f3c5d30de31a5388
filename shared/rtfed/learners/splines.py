"""Restricted cubic splines, as in Harrell, Regression Modeling Strategies, 2nd edition, section 2.4."""

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.report import cells
from rtfed.scores.histograms import cumulative

FEWEST_KNOTS, MOST_KNOTS = 3, 7
_OUTER_SHARE = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05, 7: 0.025}
"""By the number of knots, the patients below the first. The others follow at even steps."""


def basis(x: FloatArray | float, knots: FloatArray) -> FloatArray:
    """(..., knots - 2): the terms beside x itself, in its unit. All are 0 below the first knot.

    ((x - t_j)^3 - (x - t_K-1)^3 (t_K - t_j) / (t_K - t_K-1) + (x - t_K)^3 (t_K-1 - t_j) / (t_K - t_K-1))
    / (t_K - t_1)^2, where a cube counts only if it is positive.
    """
    cubes = np.maximum(np.asarray(x)[..., None] - knots, 0) ** 3
    own, next_to_last, last = knots[:-2], knots[-2], knots[-1]
    tail = (cubes[..., -1:] * (next_to_last - own) - cubes[..., -2:-1] * (last - own)) / (last - next_to_last)
    return np.asarray((cubes[..., :-2] + tail) / (last - knots[0]) ** 2)


def usual_knots(counts: FloatArray, knots: int) -> FloatArray:
    """Harrell's quantiles of a histogram, as fractions of its range. Five patients lie beyond each outer one.

    Where so many share a value that two knots would meet, that value counts for less.
    """
    patients = float(counts.sum())
    if patients < 4 * cells.FEWEST:
        return np.linspace(_OUTER_SHARE[knots], 1 - _OUTER_SHARE[knots], knots)
    outer = max(_OUTER_SHARE[knots], cells.FEWEST / patients)
    shares, edges = np.linspace(outer, 1 - outer, knots), np.linspace(0, 1, len(counts) + 1)
    step = float(shares[1] - shares[0])
    for _ in range(knots):
        counts = np.minimum(counts, max(step * counts.sum(), 1))
    return np.asarray(np.interp(shares, cumulative(counts), edges))
