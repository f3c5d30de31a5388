import numpy as np
import pytest
from scipy import ndimage

from rtfed.dosimetry.geometry import Blurs, Shape, Targets
from rtfed.dosimetry.grid import Grid
from rtfed.phantoms.shapes import Solid

GRID = Grid((24, 30, 30), (2.5, 4.0, 3.0))
BALL = Solid((30, 60, 45), (14, 20, 18)).mask(GRID)
EVERYWHERE = np.arange(BALL.size)
TARGETS = Targets(GRID, [(np.flatnonzero(BALL), 70.0)])


def test_distances_equal_scipys_transform_outside_and_are_not_positive_inside():
    distance = Shape(GRID, np.flatnonzero(BALL)).signed_distance_mm(EVERYWHERE).reshape(GRID.shape)
    np.testing.assert_allclose(distance[~BALL], ndimage.distance_transform_edt(~BALL, GRID.spacing_mm)[~BALL])
    assert distance[BALL].max() == 0
    assert distance.min() == pytest.approx(-12, abs=2.5)


def test_the_blurred_prescription_equals_scipys_filter():
    expected = ndimage.gaussian_filter(70.0 * BALL, np.array([5, 9, 9]) / GRID.spacing_mm, mode="constant")
    (blurred,) = Blurs(GRID, EVERYWHERE).of(TARGETS.union, [(5, 9)], TARGETS.prescription_gy)
    np.testing.assert_allclose(blurred, expected.ravel(), atol=0.05)


def test_the_expected_dose_is_the_largest_over_the_targets():
    near, far, point = (np.ravel_multi_index(([5], [5], [x]), GRID.shape) for x in (10, 20, 11))
    expected = Targets(GRID, [(near, 56.0), (far, 70.0)]).expected_dose_gy(point, [20, 500])
    np.testing.assert_allclose(expected[:, 0], [56 * np.exp(-3 / 20), 70 * np.exp(-27 / 500)], rtol=1e-5)


@pytest.mark.parametrize("voxels", [EVERYWHERE, EVERYWHERE[::211]], ids=["a block", "scattered"])
def test_weighted_distances_equal_scipys_transform(voxels):
    for weight, distance in zip((1, 3), TARGETS.union.distances_mm(voxels, (1, 3)), strict=True):
        expected = ndimage.distance_transform_edt(~BALL, np.multiply(GRID.spacing_mm, (weight, 1, 1)))
        np.testing.assert_allclose(distance, expected.ravel()[voxels], atol=1e-3)
