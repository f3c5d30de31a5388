"""Here a patient is 30 doses, and a model is a guess at them."""

import numpy as np
import pytest

from rtfed.federation.local import LocalFederation
from rtfed.privacy.release import TRAINING
from rtfed.voxel_dose.choosing import chosen, shared_share


def drawn(patients, seed=0):
    return np.random.default_rng(seed).normal(5, 1, (patients, 30))


SITE = LocalFederation.of(list(drawn(20)))


def mean(site):
    return np.mean(site.patients(TRAINING), axis=0)


def error(guess, patient):
    return np.abs(guess - patient).mean()


def towards(shared):
    return lambda own, share: own + share * (shared - own)


def test_a_model_that_only_remembers_its_patients_is_not_chosen():
    def candidates(half):
        def remembered(patient):
            return patient * any(patient is known for known in half.patients(TRAINING))

        return [lambda _: 0.0, remembered, lambda _: mean(half)]

    assert chosen(SITE, candidates, lambda model, patient: error(model(patient), patient)) == 2


@pytest.mark.parametrize(("shared", "least", "most"), [(5.0, 0.5, 60 / (60 + 20)), (15.0, 0.0, 0.0)])
def test_a_shared_model_counts_up_to_its_worth_unless_it_does_not_suit_the_site(shared, least, most):
    assert least <= shared_share(SITE, 60, mean, towards(shared), error) <= most


@pytest.mark.parametrize("patients", [1, 2, 3, 6])
def test_a_small_site_loses_nothing_to_a_shared_model_that_is_worth_less_than_it_says(patients):
    blended, new, ratios = towards(3.0), drawn(100, seed=99), []
    for seed in range(20):
        site = LocalFederation.of(list(drawn(patients, seed)))
        adapted = blended(mean(site), shared_share(site, 6, mean, blended, error))
        ratios.append(error(adapted, new) / error(mean(site), new))
    assert np.mean(ratios) < 1.005
