"""How many patients a study has, and what they are worth under its noise. The formulas are in docs/dose.md.

Here `noise` is the standard deviation that a release's noise leaves in the mean over all its patients and calls, as a
share of its clip.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from rtfed.federation.protocol import Sites
from rtfed.learners.counting import count_release

COUNT = count_release(share=5)
UNKNOWN_WORTH = 25.0
"""Assumed of a model file that does not give its worth."""


class Size(NamedTuple):
    """Of the training patients. Without noise both are their number."""

    patients: float
    """Fit to divide by: noise cannot bring it near zero."""
    fewest: float
    """A cautious count, for sizing steps. Steps for too few patients only learn less; steps for too many do harm."""

    @staticmethod
    def of(count: float, noise_sd: float) -> "Size":
        return Size(max(count, 2 * noise_sd, 1.0), max(count - noise_sd, noise_sd / 4, 1.0))


def size_of(sites: Sites) -> Size:
    total = sites.sum(COUNT)
    return Size.of(float(total.value[0]), total.noise_sd)


@dataclass(frozen=True, kw_only=True)
class LearningCurve:
    """One kind of model on OpenKBP's training patients. Errors are fractions of the highest prescription."""

    untrained: float
    best: float
    half_way: float
    """The patients who, without noise, bring the error half way from `untrained` to `best`."""
    power: float
    noise_of_one: float
    """The noise under which any number of patients are worth one."""
    noise_power: float

    def worth(self, patients: float, noise: float) -> float:
        """The number of patients who would give as good a model without noise."""
        return patients / (1 + patients * math.pow(noise / self.noise_of_one, self.noise_power))

    def learnt(self, worth: float) -> float:
        """The share of the way from `untrained` to `best`."""
        odds = math.pow(worth / self.half_way, self.power)
        return odds / (1 + odds)
