"""Scores from summed histograms, against scikit-learn and lifelines on the rows."""

import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test
from lifelines.utils import concordance_index
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score

from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Total
from rtfed.scores import binary, histograms, kaplan_meier
from rtfed.tasks.survival.methods.histogram import histogram_for

RNG = np.random.default_rng(3)
RISK = RNG.normal(size=1500)
CHANCE = expit(RISK - 1)
LABEL = (RNG.random(1500) < CHANCE).astype(float)
_DIES, _LEAVES = 700 * RNG.exponential(size=1500) * np.exp(-RISK), RNG.uniform(30, 3000, 1500)
DAYS, EVENT, GROUP = np.minimum(_DIES, _LEAVES), _DIES < _LEAVES, RNG.integers(3, size=1500)
GRID = np.arange(0, 2001, 100.0)
PLACES = np.array([kaplan_meier.place(days, event, GRID) for days, event in zip(DAYS, EVENT, strict=True)])
COUNTS = np.zeros((3, 2, len(GRID)))
np.add.at(COUNTS, (GROUP, *PLACES.T), 1)


def binary_total(noisy):
    release = binary.release("scores", lambda pair, _: pair, parameters=0, noisy=noisy)
    return LocalFederation.of(held_out=list(zip(CHANCE, LABEL, strict=True))).sum(release)


def with_noise(counts, sd, draws=400):
    return counts + np.random.default_rng(0).normal(0, sd, (draws, *counts.shape))


def test_auc_and_brier_score_equal_scikit_learns():
    scores = binary.scores(binary_total(noisy=False))
    assert scores["auc"].value == pytest.approx(roc_auc_score(LABEL, CHANCE), abs=2e-4)
    assert scores["brier"].value == pytest.approx(brier_score_loss(LABEL, CHANCE), abs=2e-4)
    rates, sensitivities, *_ = zip(*scores["auc"].curve, strict=True)
    assert np.trapezoid(sensitivities, rates) == pytest.approx(scores["auc"].value, abs=0.01)
    groups = np.searchsorted(binary.RISK_GROUPS, CHANCE)
    expected = [(CHANCE[groups == n].mean(), LABEL[groups == n].mean()) for n in range(groups.max() + 1)]
    found = [(group.x, group.y) for group in scores["brier"].curve if group]
    assert np.array(found) == pytest.approx(np.array(expected), abs=1e-3)


def test_a_noisy_auc_is_centred_on_the_exact_one_and_knows_its_noise():
    found = [binary.auc(Total(counts, 5.0)) for counts in with_noise(binary_total(noisy=True).value, 5)]
    values = [score.value for score in found]
    assert np.mean(values) == pytest.approx(roc_auc_score(LABEL, CHANCE), abs=0.008)
    assert np.mean([score.noise_sd for score in found]) == pytest.approx(np.std(values), rel=0.15)


@pytest.mark.parametrize(("noise_sd", "tolerance"), [(0, 0.001), (3, 0.008)])
def test_the_c_index_is_that_of_lifelines(noise_sd, tolerance):
    histogram = histogram_for((1, 2, 5), 10, noisy=noise_sd > 0)
    rows = list(zip(RISK, np.where(EVENT, DAYS, -DAYS), strict=True))
    counts = LocalFederation.of(rows).sum(histogram.release("scores", lambda pair, _: pair, 0)).value
    found = [histogram.main_score(Total(drawn, noise_sd)) for drawn in with_noise(counts, noise_sd, 200)]
    values = [score.value for score in found]
    assert np.mean(values) == pytest.approx(concordance_index(DAYS, -RISK, EVENT), abs=tolerance)
    assert np.mean([score.noise_sd for score in found]) == pytest.approx(np.std(values), rel=0.15, abs=1e-9)


def test_kaplan_meier_and_its_interval_equal_lifelines_on_the_same_grid():
    theirs = KaplanMeierFitter().fit(GRID[PLACES[:, 1]], PLACES[:, 0])
    ours = kaplan_meier.curve(COUNTS.sum(axis=0))
    assert ours.survival == pytest.approx(theirs.survival_function_.to_numpy()[:, 0], abs=1e-9)
    assert np.column_stack([ours.low, ours.high]) == pytest.approx(theirs.confidence_interval_.to_numpy(), abs=1e-9)


def test_log_rank_equals_lifelines_on_the_same_grid():
    theirs, ours = multivariate_logrank_test(PLACES[:, 1], GROUP, PLACES[:, 0]), kaplan_meier.log_rank(COUNTS)
    assert (ours.statistic, ours.p) == pytest.approx((theirs.test_statistic, theirs.p_value), abs=1e-9)


def test_noise_does_not_make_the_log_rank_test_see_a_difference_that_is_not_there():
    rng, shares = np.random.default_rng(1), COUNTS.sum(axis=0).ravel() / 1500
    cohorts = rng.multinomial(500, shares, (400, 3)).reshape(400, *COUNTS.shape)
    tests = [kaplan_meier.log_rank(counts + rng.normal(0, 5, counts.shape), 5) for counts in cohorts]
    assert 0.02 < np.mean([test.p < 0.05 for test in tests]) < 0.08


def test_a_curve_ends_where_those_at_risk_are_lost_in_the_noise():
    assert np.isnan(kaplan_meier.curve(COUNTS[0], noise_sd=200).survival).all()


def test_quantiles_of_a_fine_histogram_are_numpys():
    counts = np.bincount(histograms.bins_of(CHANCE, 1000), minlength=1000).astype(float)
    for share in (0.1, 0.5, 0.9):
        assert histograms.quantile(counts, share)[0] == pytest.approx(np.quantile(CHANCE, share), abs=0.002)
