from functools import cache

import numpy as np
import pytest

from rtfed.errors import InputError
from rtfed.federation.local import LocalFederation
from rtfed.studies.registry import changed, load_study, settings_of
from rtfed.tasks.kbp.task import TASK


def settings(**changes):
    return settings_of(changed(load_study("kbp"), privacy="none", settings={"organs": ["Parotid_L"], **changes}))


@cache
def patients():
    return [TASK.features(record.load(), settings(), labelled=True) for record in TASK.demo(settings(), 0)[:6]]


def fitted(start=None, **changes):
    local = LocalFederation.of(patients())
    local.start = start
    return TASK.fit(local, settings(**changes))


def error_gy(model):
    return TASK.score(model, LocalFederation.of(held_out=patients()), settings())["dvh_error_gy"].value


def test_training_goes_on_from_a_start_model_and_not_from_nothing():
    first, idle = fitted(), {"steps": 1, "rate": 1e-9}
    np.testing.assert_allclose(fitted(first, **idle).weights, first.weights, atol=1e-6)
    assert error_gy(first) < error_gy(fitted(**idle)) / 2
    with pytest.raises(InputError, match="starts only from"):
        fitted(first, model="paper")


def test_the_net_learns_what_the_head_leaves():
    idle = {"steps": 1, "rate": 1e-9}
    with_net = fitted(model="net", net={"rounds": 30, "sampling": 1.0}, **idle)
    assert error_gy(with_net) < 0.8 * error_gy(fitted(**idle))
