"""The cumulative incidence of one of two competing events (Aalen and Johansen 1978), from `kaplan_meier`'s counts.

F(t) is the sum up to t of S d / n, where S is the share free of both events at the point before, and d of the n at risk
have this one. One less Kaplan-Meier, with the other event as a censoring, would overstate it.
"""

import math
from collections.abc import Sequence

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.scores import kaplan_meier
from rtfed.scores.kaplan_meier import EVENT, Band, at_risk


class Incidence(Band):
    """Of the share who have had the event."""


def curve(counts: FloatArray, cause: int = EVENT, noise_sd: float = 0.0) -> Incidence:
    """The variance is the delta method's, for the chance in the patients and for the noise in each count."""
    counts, known = kaplan_meier.possible(counts), kaplan_meier.is_known(counts, noise_sd)
    shares, slopes = with_slopes(counts, cause, np.where(known, at_risk(counts), np.inf))
    sampling = np.maximum(np.tensordot(slopes**2, counts), 0)
    errors = np.sqrt(sampling + np.tensordot(slopes**2, kaplan_meier.noise_variances(counts, noise_sd)))
    low, high = kaplan_meier.interval(shares, errors, at_risk(counts), noisy=noise_sd > 0)
    return kaplan_meier.band(Incidence, np.maximum.accumulate(shares), low, high, counts, known)


def reported(
    counts: FloatArray, cause: int, stated: Sequence[int], noise_sd: float = 0.0, *, patients: float = math.inf
) -> Incidence:
    """As `kaplan_meier.reported`."""
    shown = kaplan_meier.may_show(counts, stated, noise_sd, cause)
    return kaplan_meier.thinned(curve(counts, cause, noise_sd), shown, counts, patients)


def with_slopes(counts: FloatArray, cause: int, risk: FloatArray) -> tuple[FloatArray, FloatArray]:
    """F at each point, and (point, kind, cell): its slope against each count. An infinite `risk` adds nothing."""
    ended = counts[EVENT:].sum(axis=0)
    before = np.append(1, np.cumprod(1 - ended / risk)[:-1])
    steps = before * counts[cause] / risk
    shares, reached = steps.cumsum(), np.tri(len(risk))
    # Whoever has either event at a point takes away their part of all the incidence that comes after it.
    later = reached * (shares[:, None] - shares) / np.maximum(risk - ended, 1e-9)
    slopes = np.repeat(((later * ended - reached * steps) / risk).cumsum(axis=1)[:, None], len(counts), axis=1)
    slopes[:, EVENT:] -= later[:, None]
    slopes[:, cause] += reached * before / risk
    return shares, slopes
