"""The model before any patient is seen, which a trained one must beat.

It knows the usual chances at the usual gEUDs, and the prior's slopes. It ignores the markers, and is cautious for it.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from rtfed.tasks.adaptation.methods import fitting, scaling
from rtfed.tasks.adaptation.methods.courses import LUNG, state_size
from rtfed.tasks.adaptation.methods.environment import Environment
from rtfed.tasks.adaptation.methods.nets import Nets
from rtfed.tasks.adaptation.methods.population import profile_layout


@cache
def untrained(nets: Nets) -> Environment:
    """For courses with at least as many columns as the nets have slots."""
    scales, covariance = scaling.usual(nets.slots), np.eye(profile_layout(nets.slots).size)
    prior = fitting.prior(nets, scales, covariance, np.random.default_rng(0))
    prior = replace(prior, preconditioner=np.zeros_like(prior.preconditioner))
    nothing = fitting.Fit(prior.mean, variances=np.ones(len(prior.mean)), effective_sizes=np.zeros(len(prior.mean)))
    return Environment(
        chosen=scales.chosen,
        scales=np.array([scales.centre, scales.scale]),
        weights=nothing.weights,
        variances=nothing.variances,
        doubt=fitting.doubt(nets, nothing, prior, np.zeros((1, state_size(nets.slots)))),
        covariance=covariance,
        lung_edge_gy=np.exp(scales.centre[[LUNG]]),
    )
