"""The calibration of a hazard model, by the Poisson regressions of Crowson, Atkinson and Therneau (2016).

A patient's expected events E are their predicted cumulative hazard at the end of their follow-up, and L is their log
hazard ratio. The intercept is c and the slope is b in

    mean of the events = E exp(c)        mean of the events = E exp(a + (b - 1) L)

so that exp(c) is observed over expected. docs/survival.md has the sums that stand in for them under noise.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.schema.layout import Layout
from rtfed.schema.scores import Score
from rtfed.scores.calibration import INTERCEPT, MOST_NOISE, RATIO, SLOPE

_STEP, _REACH = 0.1, 12.0
_NODES = np.arange(-_REACH, _REACH + _STEP / 2, _STEP)
EXACT = Layout(events=(), event_risks=(), expected=len(_NODES))
"""Each patient's expected events are shared between the two nodes beside their risk."""
_MOST_EXPECTED = 1000.0
_MOST_STEPS = 60

NOISY = Layout(excess=(), expected=(), leaning=(), expected_lean=(), expected_product=())
"""With g the lean: the sums of event - E, of E, of (event - E) g, of E g and of E g risk, each times its weight."""
_WEIGHTS = NOISY.pack(excess=0.5, expected=0.17, leaning=1, expected_lean=0.3, expected_product=0.12)
_LEAN_SD, _FARTHEST_SD = 1.5, 3.0
"""The lean is the risk over the first, held within -1 to 1. In the product the risk is held within the second."""
_STOP = 2.0
"""The expected events at which follow-up stops. For the sums with the lean it stops at 1."""
_LARGEST = NOISY.pack(excess=_STOP, expected=_STOP, leaning=1, expected_lean=1, expected_product=_FARTHEST_SD)
NOISY_CLIP = float(np.linalg.norm(_WEIGHTS * _LARGEST))
_USUAL_COVARIANCE, _USUAL_COVARIANCE_SD = 0.45, 0.12
"""Of the lean with the risk, for each expected event."""


class Followed(NamedTuple):
    """One patient."""

    risk: float
    """Their log hazard ratio, in about its standard deviations."""
    expected: float
    event: bool


def exact_terms(patient: Followed) -> FloatArray:
    risk, shares = min(max(patient.risk, -_REACH), _REACH - 1e-9), np.zeros(len(_NODES))
    below, part = divmod((risk + _REACH) / _STEP, 1)
    shares[int(below) : int(below) + 2] = 1 - part, part
    return np.concatenate(((patient.event, patient.event * risk), min(patient.expected, _MOST_EXPECTED) * shares))


def noisy_terms(patient: Followed) -> FloatArray:
    """A stop of follow-up that depends on the predictors alone is an independent censoring, and bounds the terms."""
    long, short = min(patient.expected, _STOP), min(patient.expected, 1)
    lean, risk = min(max(patient.risk / _LEAN_SD, -1), 1), min(max(patient.risk, -_FARTHEST_SD), _FARTHEST_SD)
    excess, leaning = (patient.event and long < _STOP) - long, ((patient.event and short < 1) - short) * lean
    return _WEIGHTS * (excess, long, leaning, short * lean, short * lean * risk)


def exact_scores(total: FloatArray, risk_sd: float) -> dict[str, Score]:
    """By maximum likelihood, with Wald's errors. `risk_sd` is the log hazard ratio of a risk of 1."""
    sums = EXACT.unpack(total)
    events, is_filled = float(sums.events), sums.expected > 1e-6
    if events < 0.5 or not is_filled.any():
        return {}
    found = _in_the_large(events, float(sums.expected.sum()), 0.0)
    risks, logs, mean, tilt = _NODES[is_filled], np.log(sums.expected[is_filled]), float(sums.event_risks) / events, 0.0
    for _ in range(_MOST_STEPS):
        shares = softmax(logs + tilt * risks)
        # Sharing between the nodes adds this much to the variance. Less is a model that ranks nobody.
        if (variance := float(shares @ risks**2 - (shares @ risks) ** 2) - _STEP**2 / 6) < _STEP**2:
            break
        step = (mean - float(shares @ risks)) / variance
        tilt += step / max(abs(step) * math.sqrt(variance), 1)
        if abs(step) < 1e-8:
            precision = events * variance * risk_sd**2
            return found | {SLOPE: Score(1 + tilt / risk_sd, precision, error=precision**-0.5)}
    return found


def noisy_scores(total: Total, risk_sd: float) -> dict[str, Score]:
    """Those that are clear of the noise. b - 1 is the events' mean lean less the expected one, over cov(lean, L)."""
    sums, noise = NOISY.unpack(total.value / _WEIGHTS), NOISY.unpack(total.noise_sd / _WEIGHTS)
    expected, excess = float(sums.expected), float(sums.excess)
    if expected <= max(2 * float(noise.expected), 0.5) or (events := expected + excess) <= max(
        float(noise.excess), 0.5
    ):
        return {}
    found, over = {}, excess / expected
    if noise.excess < MOST_NOISE[RATIO] * expected:
        found = _in_the_large(events, expected, math.hypot(noise.excess, noise.expected * over))
    lean = float(np.clip(sums.expected_lean / expected, -0.5, 0.5))
    # The covariance is much the same in any cohort, so what is measured of it is shrunk by its noise.
    measured, doubt = float(sums.expected_product) / expected - _LEAN_SD * lean**2, noise.expected_product / expected
    trust = float(_USUAL_COVARIANCE_SD**2 / (_USUAL_COVARIANCE_SD**2 + doubt**2))
    covariance = _USUAL_COVARIANCE + trust * (measured - _USUAL_COVARIANCE)
    if noise.leaning < MOST_NOISE[SLOPE] * expected * covariance * risk_sd:
        reach = events * covariance * risk_sd
        change = float(sums.leaning - sums.expected_lean * over) / reach
        noise_sd = math.hypot(
            noise.leaning / reach,
            noise.excess * (lean / reach + change / events),
            noise.expected_lean * over / reach,
            change * math.hypot(math.sqrt(trust) * doubt / covariance, (1 - trust) * noise.expected / events),
        )
        # The lean's variance is at most its covariance with the risk over its divisor.
        variance = events * covariance / _LEAN_SD / reach**2 + noise_sd**2
        found[SLOPE] = Score(1 + change, 1 / variance, noise_sd, math.sqrt(variance))
    return found


def _in_the_large(events: float, expected: float, noise_sd: float) -> dict[str, Score]:
    """`noise_sd` is in events."""
    ratio, error = events / expected, math.sqrt(events + noise_sd**2) / events
    return {
        RATIO: Score(ratio, expected, noise_sd / expected, ratio * error),
        INTERCEPT: Score(math.log(ratio), error**-2, noise_sd / events, error),
    }
