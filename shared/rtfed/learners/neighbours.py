"""Nearest neighbours. They need other patients' rows, so they never leave the place that holds those rows."""

import numpy as np
from scipy.spatial.distance import cdist

from rtfed.arrays import FloatArray, IntArray


def nearest(rows: FloatArray, x: FloatArray, count: int) -> tuple[IntArray, FloatArray]:
    """For each patient of `x`: the closest rows, and how far they are, with every input on the rows' own scale."""
    spread = rows.std(axis=0)
    spread = np.where(spread > 1e-9, spread, np.inf)
    distances = cdist(np.atleast_2d(x) / spread, rows / spread)
    closest = distances.argsort(axis=1, kind="stable")[:, :count]
    return closest, np.take_along_axis(distances, closest, axis=1)


def vote(rows: FloatArray, labels: FloatArray, x: FloatArray, count: int = 5) -> FloatArray:
    """The mean label of each patient's nearest rows."""
    return np.asarray(labels[nearest(rows, x, count)[0]].mean(axis=1))
