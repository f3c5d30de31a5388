"""Decision curves (Vickers and Elkin 2006): the net benefit of treating those whose risk is at or above a threshold.

The x of each point is a threshold t. The net benefit is (true positives - false positives t / (1 - t)) / patients.
"""

import math
from dataclasses import replace

import numpy as np

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.protocol import Total
from rtfed.schema.scores import Point, Score, around

OVER_NONE = "net_benefit/over treating none"
"""The name of the score that has the curve. Its own value is that at a threshold of 0: the share with the event."""
OVER_ALL = "net_benefit/over treating all"
"""Likewise for the model's net benefit less that of treating everyone, at the same thresholds."""
THRESHOLDS = np.array([10, 20, 30, 40, 50, 75, 100, 125, *range(150, 901, 50)]) / 1000
"""Without noise."""
FEWEST_POINTS = 2
"""Of a curve that is worth showing."""
_MOST_NOISE = 0.15
"""Of a net benefit, against the share with the event, which is the most that it could be."""


def treating_all(share_with_event: float, threshold: float) -> float:
    return (share_with_event - threshold) / (1 - threshold)


def curves(
    histogram: Total, thresholds: FloatArray, totals: Total | None = None, *, shown: BoolArray | bool = True
) -> dict[str, Score]:
    """`OVER_NONE` and `OVER_ALL`, with Wald intervals for the chance in the patients and in the noise.

    The `histogram` is (without the event and with it, bin), cut at the `thresholds`. With noise, `totals` is a second
    and surer count of each of its rows. A point is None if it is not to be `shown`, or is lost in the noise.
    """
    counts, bins = histogram.value, len(thresholds) + 1
    noise = histogram.noise_sd**2 * np.eye(bins)
    if totals and histogram.noise_sd:
        part = 1 / (bins + (totals.noise_sd / histogram.noise_sd) ** 2)
        counts, noise = (
            counts + part * (totals.value - counts.sum(axis=1))[:, None],
            noise - part * histogram.noise_sd**2,
        )
    patients, events = float(counts.sum()), float(counts[1].sum())
    if patients < 0.5 or (histogram.noise_sd and events < 0.5):
        return {}

    def mean(values: FloatArray) -> Score:
        """Of a number that each cell gives its patients."""
        value = float((counts * values).sum() / patients)
        slopes = (values - value) / patients
        blur = float(np.einsum("ob,bc,oc->", slopes, noise, slopes))
        return Score(value, patients, math.sqrt(blur), math.sqrt(float((counts.clip(0) * slopes**2).sum()) + blur))

    def point(threshold: float, found: Score) -> Point:
        value, low, high = around(found.value, found.error or 0)
        return Point(threshold, value, patients, low, high)

    share = mean(np.array([[0.0], [1.0]]) * np.ones(bins))
    over_none: list[Point | None] = []
    over_all: list[Point | None] = []
    for place, threshold in enumerate(thresholds.tolist()):
        if_treated, treated = np.array([[-threshold / (1 - threshold)], [1]]), np.arange(bins) > place
        benefit, gain = mean(if_treated * treated), mean(-if_treated * ~treated)
        is_given = np.broadcast_to(shown, len(thresholds))[place] and benefit.noise_sd <= _MOST_NOISE * share.value
        over_none.append(point(threshold, benefit) if is_given else None)
        over_all.append(point(threshold, gain) if is_given else None)
    if not any(over_none):
        return {}
    return {OVER_NONE: replace(share, curve=tuple(over_none)), OVER_ALL: Score(0.0, patients, curve=tuple(over_all))}
