import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtfed.dosimetry.contours import ContourRegion, Plane, Stack
from rtfed.dosimetry.grid import Grid, Volume

GRID = Grid((21, 21, 21), (2.5, 2.5, 2.5), (-25, -25, -25))
CENTRES_MM = GRID.voxels_to_mm(np.arange(21**3))


def linear(z=0.0, y=0.0, x=0.0):
    return Volume(GRID, (50 + CENTRES_MM @ [z, y, x]).reshape(GRID.shape).astype(np.float32))


def solid(outlines, step_mm):
    planes = tuple(Plane.of_outlines(z, [np.array(outline, float)]) for z, outline in outlines)
    return ContourRegion((Stack(planes, step_mm / 2, step_mm / 2),))


def box(zs, y, x, step_mm=2):
    return solid([(z, [(y[0], x[0]), (y[0], x[1]), (y[1], x[1]), (y[1], x[0])]) for z in zs], step_mm)


@pytest.mark.parametrize("gradient", [(1, 0, 0), (0, 1, 0), (0.6, 0, -0.8)])
def test_a_sphere_in_a_gradient_has_the_histogram_of_its_caps(gradient):
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    circle = np.column_stack([np.sin(angles), np.cos(angles)])
    dvh = solid([(z, np.sqrt(15**2 - z**2) * circle) for z in np.arange(-13.5, 14, 3)], 3).dvh(linear(*gradient))
    heights = np.array([2, 5, 10, 15, 20, 28])
    caps_percent = 100 * heights**2 * (45 - heights) / (4 * 15**3)
    assert dvh.volume_cc == pytest.approx(4 / 3 * np.pi * 1.5**3, rel=0.005)
    assert dvh.dose_at_percent_gy(caps_percent) == pytest.approx(65 - heights, abs=0.25)
    assert dvh.mean_gy == pytest.approx(50, abs=0.01)


@pytest.mark.parametrize(
    "region", [box(range(-4, 5, 2), (0, 10), (16.25, 56.25)), box(np.arange(17.25, 56, 2), (0, 10), (0, 10))]
)
def test_the_part_outside_the_grid_counts_in_the_volume_and_not_as_zero_gy(region):
    dvh = region.dvh(linear())
    assert (dvh.volume_cc, dvh.outside_percent) == (pytest.approx(4), pytest.approx(75, abs=0.4))
    assert (dvh.min_gy, dvh.mean_gy, dvh.max_gy) == pytest.approx((50, 50, 50))


def test_a_structure_wholly_outside_the_grid_has_a_volume_and_no_dose():
    dvh = box((100, 102), (0, 10), (0, 10)).dvh(linear())
    assert (dvh.volume_cc, dvh.outside_percent) == pytest.approx((0.4, 100))
    assert np.isnan([dvh.min_gy, dvh.mean_gy, dvh.max_gy, dvh.dose_at_cc_gy(0.03), dvh.percent_at_dose(1)]).all()


def test_a_structure_within_one_voxel_sees_the_gradient_across_it_and_still_has_a_voxel():
    region = box([0.6], (0.25, 1.25), (0.25, 1.25), step_mm=1)
    dvh = region.dvh(linear(x=1))
    assert dvh.volume_cc == pytest.approx(0.001)
    assert dvh.dose_at_percent_gy([100, 90, 50, 0]) == pytest.approx([50.25, 50.35, 50.75, 51.25], abs=0.002)
    assert GRID.voxels_to_mm(region.voxels(GRID)).tolist() == [[0, 0, 0]]


def test_a_hot_voxel_inside_a_large_structure_is_its_maximum():
    dose = linear()
    dose.values[10, 7, 12] = 60
    assert box(range(-20, 21, 2), (-24, 24), (-24, 24)).dvh(dose).max_gy == pytest.approx(60)


def test_neighbours_that_share_an_edge_on_voxel_centres_share_no_voxel():
    left, right = (box((0, 2.5), (0, 5), x, 2.5).voxels(GRID) for x in ((-5, 0), (0, 5)))
    assert (len(left), len(right), len(np.union1d(left, right))) == (8, 8, 16)


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.01, 1, 8, 40]))
def test_any_contours_give_a_falling_curve_within_the_doses_of_the_grid(seed, size_mm):
    rng = np.random.default_rng(seed)
    dose = Volume(GRID, rng.uniform(10, 70, GRID.shape).astype(np.float32))
    zs = np.cumsum(rng.uniform(0.5, 4, rng.integers(1, 5)))
    region = solid([(z, rng.uniform(-size_mm, size_mm, (rng.integers(3, 9), 2))) for z in zs], 2)
    dvh = region.dvh(dose)
    doses_gy = dvh.dose_at_percent_gy(np.linspace(0, 100, 201))
    assert (np.diff(doses_gy) <= 0).all()
    assert 10 <= dvh.min_gy <= doses_gy[-1] <= dvh.mean_gy <= doses_gy[0] <= dvh.max_gy <= 70
    assert dvh.volume_cc > 0
    assert (np.diff(region.voxels(GRID)) > 0).all()
