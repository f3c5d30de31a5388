import numpy as np
import pytest
from scipy.stats import pmean

from rtfed.dosimetry.dvh import Dvh
from rtfed.dosimetry.metrics import together
from rtfed.dosimetry.radiobiology import bed_gy, eqd2_gy

EVEN = Dvh(np.linspace(20, 60, 401), np.linspace(100, 0, 401), volume_cc=10, outside_percent=20)
VOXELS_GY = np.random.default_rng(0).uniform(1, 70, 57)


def test_an_even_spread_of_doses_gives_its_quantiles_for_the_covered_part():
    assert (EVEN.min_gy, EVEN.mean_gy, EVEN.max_gy) == pytest.approx((20, 40, 60))
    assert EVEN.dose_at_percent_gy([95, 50]) == pytest.approx([22, 40])
    assert EVEN.dose_at_cc_gy([2, 9]) == pytest.approx([50, 20])
    assert EVEN.percent_at_dose([0, 30, 61]) == pytest.approx([100, 75, 0])
    assert EVEN.cc_at_dose(30) == pytest.approx(6)
    assert EVEN.geud_gy(2) == pytest.approx(np.sqrt((60**3 - 20**3) / 3 / 40))


@pytest.mark.parametrize("a", [-20, -1, 0, 1, 8])
def test_geud_of_voxels_is_their_power_mean(a):
    assert Dvh.of_voxels(VOXELS_GY, 0.1).geud_gy(a) == pytest.approx(pmean(VOXELS_GY, a))


def test_geud_neither_overflows_nor_divides_by_a_cold_spot():
    dvh = Dvh.of_voxels(np.array([0, 70.0]), 0.1)
    assert (dvh.geud_gy(1000), dvh.geud_gy(-10)) == (pytest.approx(70, rel=0.001), 0)


def test_voxels_are_counted_for_vx_even_at_exactly_x():
    assert Dvh.of_voxels(np.array([10, 20, 20, 30], np.float32), 1).percent_at_dose([20, 21]).tolist() == [75, 25]
    assert Dvh.of_voxels(np.array([5.0]), 1).mean_gy == 5


def test_the_linear_quadratic_model_gives_textbook_values():
    assert bed_gy(60.0, 30, alpha_beta_gy=10) == pytest.approx(72)
    assert eqd2_gy(60.0, 30, alpha_beta_gy=3) == pytest.approx(60)
    assert eqd2_gy(54.0, 3, alpha_beta_gy=10) == pytest.approx(126)


def test_each_voxel_is_converted_before_the_mean_is_taken():
    dvh, effective_gy = Dvh.of_voxels(VOXELS_GY, 0.1), VOXELS_GY + VOXELS_GY**2 / 15
    assert dvh.bed(5, alpha_beta_gy=3).mean_gy == pytest.approx(effective_gy.mean())
    assert dvh.eqd2(5, alpha_beta_gy=3).mean_gy == pytest.approx(0.6 * effective_gy.mean())


def test_two_structures_together_count_only_the_volume_that_the_dose_grid_covers():
    both = together(EVEN, Dvh(EVEN.dose_gy, EVEN.volume_percent, volume_cc=10))
    assert (both.volume_cc, both.outside_percent) == pytest.approx((20, 10))
    assert both.cc_at_dose(30) == pytest.approx(6 + 7.5)
