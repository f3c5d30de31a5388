"""The privacy loss distribution of Gaussian noise on Poisson samples, composed numerically.

In units of the noise, a step gives N(0, 1) without the patient, and (1 - q) N(0, 1) + q N(mu, 1) with them. Its loss,
the log of their ratio, is put on a grid by "connecting the dots" (Doroshenko, Ghazi, Kamath, Kumar and Manurangsi
2022), which can only overstate it. Losses add up over the steps, so their distributions are convolved, by FFT
(Koskela, Jälkö and Honkela 2020). All that is cut off or rounded counts towards delta, so epsilon is an upper bound.
The grid has a bounded number of points, however many steps there are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import ndtr, ndtri

from rtfed.arrays import FloatArray

_TAIL = 1e-16
"""The chance that each of four cuts leaves out: both ends of the steps' outputs, and both of the total loss."""
_ROUNDING = 2.0**-50
"""Allowed for each step, since the power of a spectrum multiplies its rounding error."""
_POINTS_PER_ROOT_STEP, _FEWEST_POINTS, _MOST_POINTS = 200, 2**13, 2**16
_LONGEST_FFT = 2**19
_SPREADS = 18
_SLOPES = (16, 40, 100, 250)
"""Tried in Chernoff's bound, over the grid's width."""


@dataclass(frozen=True, kw_only=True)
class Steps:
    """A number of like Gaussian releases, each on a fresh sample."""

    mu: float
    """Of one of them, for a patient who is in its sample."""
    sampling: float
    count: int

    def loss(self, outputs: FloatArray) -> FloatArray:
        """Of one step with each of these outputs."""
        absent = math.log1p(-self.sampling) if self.sampling < 1 else -math.inf
        return np.logaddexp(absent, math.log(self.sampling) + self.mu * (outputs - self.mu / 2))

    def output(self, losses: FloatArray) -> FloatArray:
        """The inverse of `loss`; minus infinity for a loss that is never that low."""
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(np.exp(losses) - (1 - self.sampling), 0) / self.sampling) / self.mu + self.mu / 2


@dataclass(frozen=True)
class _Losses:
    """The chances of consecutive points of the grid."""

    first: int
    chances: FloatArray

    @property
    def points(self) -> FloatArray:
        return np.arange(self.first, self.first + len(self.chances), dtype=np.float64)


def tight_epsilon(history: Sequence[Steps], *, delta: float, spread: float) -> float:
    """For adding and for removing a patient; infinite if `delta` is too small for float64 to settle it.

    `spread` is a guess at the standard deviation of the total loss. It sets the grid, and cannot make the bound wrong.
    """
    counts = [steps.count for steps in history]
    usable_delta = delta - 4 * _TAIL - sum(counts) * _ROUNDING
    if usable_delta <= 0:
        return math.inf
    half_width = -float(ndtri(_TAIL / sum(counts)))
    spans = [steps.loss(np.array([-half_width, steps.mu + half_width])) for steps in history]
    width = max(_SPREADS * spread, *(high - low for low, high in spans))
    spacing = width / min(max(_POINTS_PER_ROOT_STEP * math.sqrt(sum(counts)), _FEWEST_POINTS), _MOST_POINTS)
    removing = [_on_grid(steps, span, spacing) for steps, span in zip(history, spans, strict=True)]
    adding = [_swapped(losses, spacing) for losses in removing]
    totals = (_composed(losses, counts, width / spacing) for losses in (removing, adding))
    return max(_epsilon(total, spacing, usable_delta) if total else math.inf for total in totals)


def _on_grid(steps: Steps, span: FloatArray, spacing: float) -> _Losses:
    """Shares each cell's chance between its two ends, so that it is kept both with the patient and without."""
    low, high = span
    first = math.floor(low / spacing)
    losses = np.arange(first, math.ceil(high / spacing) + 1) * spacing
    outputs = steps.output(losses)
    without = _normal_between(outputs)
    within = (1 - steps.sampling) * without + steps.sampling * _normal_between(outputs - steps.mu)
    upper = np.clip((within - without * np.exp(losses[:-1])) / -math.expm1(-spacing), 0, within)
    return _Losses(first, np.append(within - upper, 0) + np.append(0, upper))


def _normal_between(edges: FloatArray) -> FloatArray:
    """Each from the nearer tail, where it is precise."""
    return np.where(edges[:-1] > 0, -np.diff(ndtr(-edges)), np.diff(ndtr(edges))).clip(min=0)


def _swapped(losses: _Losses, spacing: float) -> _Losses:
    """The same step with the two cohorts exchanged."""
    last = losses.first + len(losses.chances) - 1
    return _Losses(-last, (losses.chances * np.exp(-spacing * losses.points))[::-1])


def _composed(each: Sequence[_Losses], counts: Sequence[int], width: float) -> _Losses | None:
    """The total loss, between Chernoff's bounds on it; None if they lie too far apart."""

    def passed_rarely(slope: float) -> float:
        log_moment = sum(count * _log_moment(losses, slope) for losses, count in zip(each, counts, strict=True))
        return (log_moment - math.log(_TAIL)) / slope

    first = math.floor(max(passed_rarely(-slope / width) for slope in _SLOPES))
    last = math.ceil(min(passed_rarely(slope / width) for slope in _SLOPES))
    if last - first >= _LONGEST_FFT:
        return None
    length = next_fast_len(last - first + 1, real=True)
    spectrum = np.ones(length // 2 + 1, complex)
    for losses, count in zip(each, counts, strict=True):
        spectrum *= rfft(np.bincount(losses.points.astype(np.int64) % length, losses.chances, length)) ** count
    return _Losses(first, np.roll(irfft(spectrum, length), -first).clip(min=0))


def _log_moment(losses: _Losses, slope: float) -> float:
    exponents = slope * losses.points
    largest = float(exponents.max())
    return largest + math.log(losses.chances @ np.exp(exponents - largest))


def _epsilon(total: _Losses, spacing: float, delta: float) -> float:
    """The least for which every test "the loss is at least this" keeps P(within) <= exp(epsilon) P(without) + delta."""
    positive = total.points > 0
    chances, losses = total.chances[positive][::-1], spacing * total.points[positive][::-1]
    within, without = chances.cumsum(), (chances * np.exp(-losses)).cumsum()
    telling = within > delta
    return math.log(np.max((within[telling] - delta) / without[telling], initial=1))
