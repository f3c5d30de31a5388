"""The intervals of time over which a baseline hazard is constant."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtfed.arrays import FloatArray

LARGEST_LOG_RATIO = 12.0
"""A log hazard ratio is held below this, so that no sum overflows."""


@dataclass(frozen=True, eq=False)
class Intervals:
    """A baseline is the cumulative hazard over each whole interval."""

    edges_days: FloatArray
    """From 0. The last interval goes on past its edge."""

    def __len__(self) -> int:
        return len(self.edges_days) - 1

    @cached_property
    def widths_days(self) -> FloatArray:
        return np.diff(self.edges_days)

    @cached_property
    def _starts_days(self) -> list[float]:
        return list(map(float, self.edges_days[:-1]))

    def index(self, days: float) -> int:
        return bisect_left(self._starts_days, days) - 1

    def exposure(self, days: float | FloatArray) -> FloatArray:
        """e_k(t): the fraction of each interval that lies before this time."""
        fractions = np.maximum((np.asarray(days)[..., None] - self.edges_days[:-1]) / self.widths_days, 0)
        fractions[..., :-1] = np.minimum(fractions[..., :-1], 1)
        return np.asarray(fractions)

    def survival(self, baseline: FloatArray, log_ratios: FloatArray, days: FloatArray) -> FloatArray:
        """(patient, time): S(t) = exp(-exp(log ratio) sum_k baseline_k e_k(t))."""
        return np.exp(-np.exp(np.minimum(log_ratios, LARGEST_LOG_RATIO))[..., None] * (self.exposure(days) @ baseline))
