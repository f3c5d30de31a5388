import numpy as np
import pytest

from rtfed.phantoms.courses import BOOSTS_GY, known_records
from rtfed.phantoms.response import RESPONSES, lkb_risk


def test_the_protocols_limit_is_a_mean_lung_dose_of_twenty_gray():
    assert lkb_risk(np.array(20.0), 30.8, 0.37) == pytest.approx(0.172, abs=0.001)


@pytest.mark.parametrize("setting", RESPONSES)
def test_outcomes_happen_as_often_as_the_truth_says_and_more_often_at_higher_doses(setting):
    patients = [record.load() for record in known_records(setting, count=300, seed=7)]
    curves = np.array([[patient.truth.control, patient.truth.risk] for patient in patients])
    assert (np.diff(curves) >= 0).all()
    given = [np.abs(BOOSTS_GY - patient.truth.clinic_gy).argmin() for patient in patients]
    outcomes = [[patient.rows[-1]["local_control"], patient.rows[-1]["pneumonitis"]] for patient in patients]
    assert np.mean(outcomes, axis=0) == pytest.approx(curves[range(300), :, given].mean(axis=0), abs=0.06)
    assert all(63 <= round(p.truth.first_gy + 10 * p.truth.protocol_gy, 6) <= 86 for p in patients)
