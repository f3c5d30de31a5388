"""Harrell's C-index, from counts by predicted risk on a public grid of times, or from sums of ranks."""

import math
from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.schema.scores import Score
from rtfed.scores import ranks
from rtfed.scores.histograms import concordance, tied_share
from rtfed.scores.kaplan_meier import at_risk, possible
from rtfed.scores.optimism import Pairs

_STEP = 0.01
_MOST_ERROR_IN_WEIGHTS = 0.1


def c_index(
    counts: FloatArray, noise_sd: float = 0.0, *, joined: FloatArray | float = 1.0, with_error: bool = True
) -> Score | None:
    """From (rising risk, 2, point), as in `kaplan_meier`. With its standard error, which includes the noise.

    Each count may have been `joined` from several, each with its own noise.

    Its weight is the comparable pairs. Two events at one point of the grid are a pair whose order is unknown, and
    count a half: leaving such close pairs out would flatter the model.
    """
    cleaned = possible(counts)
    events = cleaned[:, 1]
    outliving = at_risk(cleaned) - events / 2
    dead_by = events.cumsum(axis=1)
    pairs = float(events.sum(axis=0) @ outliving.sum(axis=0) - events.sum() / 2)
    if pairs < 0.25:
        return None
    lower = outliving.cumsum(axis=0) - outliving / 2
    value = float(((events * lower).sum() - events.sum() / 4) / pairs)
    if not (with_error or noise_sd):
        return Score(value, pairs)

    def as_the_later(earlier: FloatArray) -> FloatArray:
        higher = earlier[::-1].cumsum(axis=0)[::-1] - earlier / 2
        return np.asarray(higher - value * earlier.sum(axis=0))

    if noise_sd and events.sum() < 2 * noise_sd * math.sqrt(events[:, 1:].size):
        return None
    by_event = as_the_later(dead_by - events / 2) + lower - value * outliving.sum(axis=0)
    slopes = possible(np.stack([as_the_later(dead_by), by_event], axis=1)) / pairs
    tied_times = float(events.sum(axis=0) @ events.sum(axis=0) / 2 / pairs)
    ties = [tied_share(counts.sum(axis=(1, 2))), tied_times]
    return concordance(value, pairs, counts / joined, slopes * np.sqrt(joined), noise_sd, ties)


def pairs_of(counts: FloatArray) -> Pairs:
    """From the exact counts of `c_index`. Two events at one point count a half whatever their risks, so are not tied.

    By chance alone a C-index has at most the variance of Kendall's measure without censoring, 1 / (9 events).
    """
    events, risk = counts[:, 1], at_risk(counts)
    pairs = float(events.sum(axis=0) @ (risk - events / 2).sum(axis=0) - events.sum() / 2)
    return Pairs(float((events * (risk - events)).sum()) / max(pairs, 0.5), 1 / (3 * math.sqrt(max(events.sum(), 1))))


def shares_over_time(counts: FloatArray, noise_sd: float) -> tuple[FloatArray, FloatArray]:
    """From (2, point): at each point, the share of patients who are still followed, and who have had the event."""
    censored, events = possible(np.maximum(counts - noise_sd / 2, 0) + noise_sd / 4 + 1e-6)
    patients = censored.sum() + events.sum()
    # A censoring is counted at the nearest point, so about half of those at a point come after it.
    left = events.cumsum() + np.append(0, (censored.cumsum() - censored / 2)[1:])
    return 1 - left / patients, events.cumsum() / patients


def from_ranks(total: Total, counts: FloatArray, noise_sd: float, ties: float = 0.0) -> Score | None:
    """From the sums of `ranks` and their `ties`, and the (2, point) `counts` with their noise.

    A difference in mean ranks is Spearman's measure, and the C-index is Kendall's. They are the same for an event
    against a survivor. For pairs in which both have the event, they are related as in a normal copula. Such pairs are
    the closer in risk the rarer they are, so by a rule of thumb they weigh as the square of their share.
    """
    outliving, events = shares_over_time(counts, noise_sd)
    middles, new = (outliving[1:] + outliving[:-1]) / 2, np.diff(events)
    if not (found := ranks.concordance(total, spread=float(middles**2 @ new / (middles @ new)), ties=ties)):
        return None
    both, lead = min(events[-1] ** 2 / 2 / (middles @ new), 1) ** 2, found.value - 0.5

    def corrected(lead: float) -> float:
        kendall = math.asin(np.clip(2 * math.sin(math.pi * lead / 2), -1, 1)) / math.pi
        return float((1 - both) * lead + both * kendall)

    slope = max(corrected(abs(lead)) - corrected(abs(lead) - _STEP), _STEP) / _STEP
    # The noise in the counts has gone into the patients' weights, and so into which pairs count most.
    of_weights = lead * min(noise_sd / max(float(counts.sum()), 1), _MOST_ERROR_IN_WEIGHTS)
    blur, error = (math.hypot(slope * part, of_weights) for part in (found.noise_sd, found.error or 0))
    return replace(found, value=0.5 + corrected(lead), noise_sd=blur, error=error)
