"""How wide the prior on the markers' weights should be at one site, by approximate leave-one-out.

Without patient i, an outcome's log-odds would be about z + h (p - y) / (1 - h p (1 - p)), where h is their posterior
variance (Rad and Maleki 2020). The widths' logarithms are averaged by the likelihood of those predictions, which on
few patients is steadier than taking the best.
"""

import numpy as np
from scipy.special import expit, softmax

from rtfed.federation.local import LocalFederation
from rtfed.privacy.release import TRAINING
from rtfed.tasks.adaptation.methods import fitting
from rtfed.tasks.adaptation.methods.courses import Course, stacked
from rtfed.tasks.adaptation.methods.nets import OUTCOMES, Nets
from rtfed.tasks.adaptation.methods.scaling import Scaling
from rtfed.tasks.adaptation.settings import Settings

_WIDTHS, _CHANCES = np.array([0.4, 1.0, 2.0]), np.array([0.03, 0.82, 0.15])
"""Factors on the usual width, and how likely each is beforehand."""


def best_prior(
    local: LocalFederation[Course], settings: Settings, scales: Scaling, prior: fitting.Prior
) -> fitting.Prior:
    nets, courses = Nets.of(settings), local.patients(TRAINING)
    inputs, targets, known = (part[:, -1] for part in nets.data(stacked(courses), scales.recipe))
    events = targets[:, OUTCOMES]

    def log_likelihood(trial: fitting.Prior) -> float:
        fitted = fitting.fit(local, settings, scales, trial, len(courses))
        covariance = fitting.posterior_covariance(nets, fitted, trial, inputs[:, nets.state])
        outputs, units, _ = nets.forward(nets.row.unpack(fitted.weights), inputs)
        terms, chances = nets.outcome_terms(inputs, units), expit(outputs[:, OUTCOMES])
        variances = np.einsum("pni,nij,pnj->pn", terms, covariance, terms)
        leverages = np.minimum(variances * chances * (1 - chances), 0.9)
        left_out = outputs[:, OUTCOMES] + variances * (chances - events) / (1 - leverages)
        return float(np.sum(known[:, OUTCOMES] * (events * left_out - np.logaddexp(0, left_out))))

    weights = softmax(np.log(_CHANCES) + [log_likelihood(prior.widened(nets, width)) for width in _WIDTHS])
    return prior.widened(nets, float(np.exp(weights @ np.log(_WIDTHS))))
