"""Here a patient is one number, and a model is a guess at it."""

import numpy as np
import pytest

from rtfed.federation.local import LocalFederation
from rtfed.privacy.release import TRAINING
from rtfed.voxel_dose.choosing import chosen, shared_share

SITE = LocalFederation.of(list(np.random.default_rng(0).normal(5, 1, 20)))


def mean(site):
    return np.mean(site.patients(TRAINING))


def error(guess, patient):
    return abs(guess - patient)


def test_a_model_that_only_remembers_its_patients_is_not_chosen():
    def candidates(half):
        return [lambda _: 0.0, lambda patient: patient * (patient in half.patients(TRAINING)), lambda _: mean(half)]

    assert chosen(SITE, candidates, lambda model, patient: error(model(patient), patient)) == 2


@pytest.mark.parametrize(("shared", "share"), [(5.0, 60 / (60 + 20)), (15.0, 0.0)])
def test_a_shared_model_counts_by_its_worth_unless_it_does_not_suit_the_site(shared, share):
    assert shared_share(SITE, 60, mean, lambda own, part: own + part * (shared - own), error) == pytest.approx(share)
