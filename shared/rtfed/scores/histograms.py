"""Quantiles and concordance from a summed histogram, with errors that include its noise."""

import math
from collections.abc import Sequence

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.report import cells
from rtfed.schema.scores import Z95, Score

_GAP_DEPTHS = 0.5, 1.5
"""By how many standard deviations a bin lies below half of the peaks on both sides: in no gap, and surely in one."""


def bins_of(fractions: FloatArray, bins: int) -> IntArray:
    """For values given as fractions of their range. A round value on an edge falls in the bin above it."""
    return np.asarray(np.clip(fractions * bins + 1e-9, 0, bins - 1), dtype=np.intp)


def is_clear(counts: FloatArray, noise_sd: float) -> bool:
    """Whether it holds any patients that the noise cannot explain."""
    return bool(counts.sum() > least_clear(len(counts), noise_sd))


def least_clear(bins: int, noise_sd: float) -> float:
    return max(3 * noise_sd * math.sqrt(bins), 0.5)


def tied_share(counts: FloatArray) -> float:
    """Of all pairs of patients, those that fall in one bin."""
    shares = np.maximum(counts, 0) / max(np.maximum(counts, 0).sum(), 1e-9)
    return float(shares @ shares)


def gap_in(counts: FloatArray, noise_sd: float, widths: FloatArray | float = 1.0) -> float:
    """From 0 to 1: how surely a coarse histogram has a gap, which a few distinct risks leave and a continuum does not.

    Nothing else tells whether the patients of a full bin share one risk, or only lie close.
    """
    density = counts / widths
    peaks = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1]) * widths
    depth = np.max((peaks / 2 - np.maximum(counts, 0)) / np.sqrt(noise_sd**2 + np.maximum(peaks, 1) / 4))
    return float(np.interp(depth, _GAP_DEPTHS, [0, 1]))


def concordance(
    value: float, pairs: float, counts: FloatArray, slopes: FloatArray, noise_sd: float, tied_shares: Sequence[float]
) -> Score:
    """An AUC or C-index with its standard error, by the delta method on its `slopes` against each of the `counts`.

    With noise the bins are coarse, and tie these shares of the `pairs`. Tied patients lie closer than others by about
    the same share, so about its square is lost of the lead over 0.5. That is put back.
    """
    noise, sampling = noise_sd**2 * float((slopes**2).sum()), float((counts * slopes**2).sum())
    sampling = max(
        sampling, 0.25 / max(pairs, 1)
    )  # Or patients who happen to be in perfect order would leave no doubt.
    attenuation = 1 - sum(min(share, 0.35) ** 2 for share in tied_shares) if noise_sd else 1.0
    value = min(max(0.5 + (value - 0.5) / attenuation, 0), 1)
    return Score(value, pairs, noise_sd=math.sqrt(noise) / attenuation, error=math.sqrt(sampling + noise) / attenuation)


def cumulative(counts: FloatArray) -> FloatArray:
    """The share below each edge, made to rise from 0 to 1."""
    shares = np.clip(np.append(0, counts.cumsum()) / counts.sum(), 0, 1)
    return np.asarray((np.maximum.accumulate(shares) + np.minimum.accumulate(shares[::-1])[::-1]) / 2)


def reported_quantile(counts: FloatArray, share: float, noise_sd: float) -> tuple[float, float, float]:
    """As `quantile`, but without noise it needs five patients on either side."""
    if cells.too_few(counts.sum() * min(share, 1 - share), noise_sd):
        return math.nan, math.nan, math.nan
    return quantile(counts, share, noise_sd)


def quantile(counts: FloatArray, share: float, noise_sd: float = 0.0) -> tuple[float, float, float]:
    """With the ends of its 95% interval, all as fractions of the range. The ends are edges of bins."""
    if not is_clear(counts, noise_sd):
        return math.nan, math.nan, math.nan
    # A bin's edge is outside the interval if the share below it differs from `share` by more than chance and noise.
    total, below = counts.sum(), np.arange(len(counts) + 1)
    edges, shares = below / len(counts), np.append(0, counts.cumsum()) / total
    noise = noise_sd**2 * (below * (1 - share) ** 2 + below[::-1] * share**2) / total**2
    half_width = Z95 * np.sqrt(noise + share * (1 - share) / total)
    rising = cumulative(counts)
    upper = int(rising.searchsorted(share - 1e-9))
    value = float(np.interp(share, rising[upper - 1 : upper + 1], edges[upper - 1 : upper + 1]))
    low = edges[(shares + half_width < share) & (edges <= value)].max(initial=0)
    return value, float(low), float(edges[(shares - half_width > share) & (edges >= value)].min(initial=1))
