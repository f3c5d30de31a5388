import numpy as np
from scipy import stats

from rtfed.learners.moments import principal_components, stepwise_regression, whitener


def test_stepwise_regression_finds_the_true_inputs_and_equals_least_squares_on_them():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(300, 6))
    x[:, 5] = x[:, 1]
    y = 2 * x[:, 1] - x[:, 3] + rng.normal(0, 0.5, 300)
    moments = np.cov(np.column_stack([x, y]).T)
    found = stepwise_regression(moments[:6, :6], moments[:6, 6], moments[6, 6], 300, p_to_enter=0.001)
    assert np.flatnonzero(found).tolist() == [1, 3]
    np.testing.assert_allclose(found[[1, 3]], np.linalg.lstsq(np.column_stack([x[:, [1, 3]], np.ones(300)]), y)[0][:2])


def test_an_input_enters_exactly_when_its_slope_is_significant():
    x, y = np.random.default_rng(2).normal(size=(2, 25))
    p, moments = stats.linregress(x, y).pvalue, np.cov(x, y)
    for level, enters in ((p * 1.01, True), (p * 0.99, False)):
        assert stepwise_regression(moments[:1, :1], moments[:1, 1], moments[1, 1], 25, p_to_enter=level).any() == enters


def test_principal_components_and_whitening_agree_with_the_rows():
    rows = np.random.default_rng(3).normal(size=(200, 4)) @ np.random.default_rng(4).normal(size=(4, 4))
    moments = rows.T @ rows / 200
    np.testing.assert_allclose(abs(principal_components(moments, 2)), abs(np.linalg.svd(rows)[2][:2].T), atol=1e-9)
    white = rows @ whitener(moments, ridge=0)
    np.testing.assert_allclose(white.T @ white / 200, np.eye(4), atol=1e-9)
