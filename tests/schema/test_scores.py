import pytest

from rtfed.schema.scores import Point, Score, around, mean_score


def test_a_mean_curve_weighs_each_point_by_the_sites_that_have_it():
    small = Score(0.6, 1, error=0.2, curve=(Point(0.1, 0.0, 10, 0.0, 0.3), None, None))
    large = Score(0.8, 3, error=0.1, curve=(Point(0.2, 0.4, 30, 0.2, 0.6), Point(0.5, 0.7, 5), None))
    mean = mean_score([small, large])
    assert (mean.value, mean.weight) == pytest.approx((0.75, 4))
    assert mean.curve == (pytest.approx((0.175, 0.3, 40, None, None)), pytest.approx((0.5, 0.7, 5, None, None)), None)


def test_only_a_mean_of_one_and_the_same_score_has_an_error():
    score = Score(0.6, 1, error=0.2)
    assert mean_score([score, score]).error == 0.2
    assert mean_score([score, Score(0.8, 1, error=0.2)]).error is None


def test_an_interval_stays_within_what_is_possible():
    assert around(0.95, 0.1, 0, 1) == pytest.approx((0.95, 0.754, 1), abs=1e-3)
