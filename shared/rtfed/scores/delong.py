"""DeLong's test of two AUCs on the same patients. It needs rows, so it runs only where they are."""

import math

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from rtfed.arrays import BoolArray, FloatArray


def placements(risks: FloatArray, events: BoolArray) -> tuple[FloatArray, FloatArray]:
    """For each patient with the event, the share of the others ranked below; and for each other, the share above.

    The mean of either is the AUC.
    """
    ranks = rankdata(risks)
    with_event = (ranks[events] - rankdata(risks[events])) / np.sum(~events)
    without = 1 - (ranks[~events] - rankdata(risks[~events])) / np.sum(events)
    return with_event, without


def delong_p(first: FloatArray, second: FloatArray, events: BoolArray) -> float:
    """Two-sided. NaN with fewer than two patients of either outcome."""
    if min(np.sum(events), np.sum(~events)) < 2:
        return math.nan
    gaps = [a - b for a, b in zip(placements(first, events), placements(second, events), strict=True)]
    variance = sum(gap.var(ddof=1) / len(gap) for gap in gaps)
    return float(2 * ndtr(-abs(gaps[0].mean()) / math.sqrt(max(variance, 1e-300))))
