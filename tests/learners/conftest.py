from collections import Counter

import numpy as np
import pytest

from rtfed.federation.protocol import Total, as_parameters
from rtfed.privacy.budget import allocate_budget
from rtfed.privacy.release import Part, clipped_sum


class NoisyFederation:
    """The gate's arithmetic without its ledger or messages. Nobody is held out."""

    def __init__(self, releases, patients, *, sites, epsilon=4.0, seed=0):
        self.rng = np.random.default_rng(seed)
        self.budget = allocate_budget(releases, epsilon=epsilon, delta=1e-5)
        self.patients, self.sites, self.calls = patients, sites, Counter()

    def sum(self, release, parameters=()):
        allowance = self.budget.allowances[release.name]
        self.calls[release.name] += 1
        assert self.calls[release.name] <= allowance.release.calls
        patients = self.patients if Part.TRAINING in release.parts else []
        total = clipped_sum(allowance.release, patients, as_parameters(release, parameters), bound=allowance.bound)
        noise_sd = allowance.noise_sd * np.sqrt(self.sites)
        return Total(total + self.rng.normal(0, noise_sd, release.size), noise_sd)


@pytest.fixture
def noisy_federation():
    return NoisyFederation
