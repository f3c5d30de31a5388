import numpy as np
import pytest

from rtfed.phantoms.courses import BOOSTS_GY, simulate
from rtfed.phantoms.response import RESPONSES, lkb_risk


def test_the_protocols_limit_is_a_mean_lung_dose_of_twenty_gray():
    assert lkb_risk(np.array(20.0), 30.8, 0.37) == pytest.approx(0.172, abs=0.001)


@pytest.mark.parametrize("setting", RESPONSES)
def test_outcomes_happen_as_often_as_the_truth_says_and_more_often_at_higher_doses(setting):
    patients = [simulate(setting, f"hospital-{1 + number % 4}", (7, number)) for number in range(300)]
    curves = np.array([[truth.control, truth.risk] for _, truth in patients])
    assert (np.diff(curves) >= 0).all()
    given = [np.abs(BOOSTS_GY - truth.clinic_gy).argmin() for _, truth in patients]
    outcomes = [[rows[-1]["local_control"], rows[-1]["pneumonitis"]] for rows, _ in patients]
    assert np.mean(outcomes, axis=0) == pytest.approx(curves[range(300), :, given].mean(axis=0), abs=0.06)
    totals_gy = [20 * rows[0]["dose_per_fraction"] + 10 * truth.protocol_gy for rows, truth in patients]
    assert all(63 <= round(total_gy, 6) <= 86 for total_gy in totals_gy)
