"""The radiobiology behind simulated lung courses: how dose and a patient's hidden traits decide the outcomes.

The numbers are invented, within the range of published fits. Nothing here is shared with a learner.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from rtfed.arrays import FloatArray

TUMOUR, LUNG, VOLUME, HETEROGENEITY, FIELD = range(5)
"""The hidden traits, each about standard normal: the radiosensitivities of tumour and lung, the tumour's size and its
uneven uptake, and the luck of the replanned field. They are the last axis of `traits`."""
TRAITS = 5

Curve = Callable[[FloatArray, FloatArray], FloatArray]
"""A probability, from `traits` and a cumulative gEUD in EQD2."""


@dataclass(frozen=True)
class Response:
    control: Curve
    risk: Curve
    lung_alpha_beta_gy: float
    boost_field: float
    """The lung's share of each fraction after replanning in week 4, against that before."""


def lkb_risk(lung_gy: FloatArray, td50_gy: FloatArray | float, m: float) -> FloatArray:
    return np.asarray(ndtr((lung_gy - td50_gy) / (m * td50_gy)))


def _poisson_control(traits: FloatArray, tumour_gy: FloatArray) -> FloatArray:
    """No clonogen survives linear-quadratic killing. Their number and alpha are effective values, as in fits."""
    log_clonogens = 4.1 + 0.35 * traits[..., VOLUME]
    alpha_per_gy = 0.061 * np.exp(0.15 * traits[..., TUMOUR] - 0.05 * traits[..., HETEROGENEITY])
    return np.asarray(np.exp(-np.exp(log_clonogens - alpha_per_gy * 1.2 * tumour_gy)))


def _lyman_risk(traits: FloatArray, lung_gy: FloatArray) -> FloatArray:
    return lkb_risk(lung_gy, 30.0 * np.exp(-0.25 * traits[..., LUNG]), 0.33)


def _plateau_control(traits: FloatArray, tumour_gy: FloatArray) -> FloatArray:
    """A steep rise to a ceiling, which is low for tumours that are both large and uneven."""
    d50_gy = 64 - 6 * traits[..., TUMOUR] + 3 * traits[..., VOLUME]
    hypoxic = expit(2 * traits[..., HETEROGENEITY]) * expit(2 * traits[..., VOLUME])
    return np.asarray((0.95 - 0.4 * hypoxic) * expit((tumour_gy - d50_gy) / 6))


def _threshold_risk(traits: FloatArray, lung_gy: FloatArray) -> FloatArray:
    """A floor up to a threshold, which drops only in the more sensitive lungs; beyond it, risk saturates."""
    threshold_gy = 21 - 3.5 * np.logaddexp(0, 2 * traits[..., LUNG])
    return np.asarray(0.04 + 0.8 * -np.expm1(-np.maximum(lung_gy - threshold_gy, 0) / 16))


RESPONSES = {
    "lq-lkb": Response(_poisson_control, _lyman_risk, lung_alpha_beta_gy=4.0, boost_field=0.85),
    "threshold": Response(_plateau_control, _threshold_risk, lung_alpha_beta_gy=2.5, boost_field=0.95),
}
