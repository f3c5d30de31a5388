"""Scores from sums of ranks, against scikit-learn and lifelines on the rows."""

import numpy as np
import pytest
from lifelines.utils import concordance_index
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Total
from rtfed.schema.scores import around
from rtfed.scores import binary, groups, kaplan_meier, ranks
from rtfed.tasks.survival.methods.histogram import histogram_for

RNG = np.random.default_rng(8)
RISK = RNG.normal(size=1500)
LABEL = (RNG.random(1500) < expit(RISK - 2)).astype(float)


def sums_of(chances, labels, *, noisy=True):
    scoring = binary.scoring("scores", lambda pair, _: pair, parameters=0, noisy=noisy)
    patients = LocalFederation.of(held_out=list(zip(chances, labels, strict=True)))
    return groups.summed(patients, [(scoring, np.zeros(0))], binary.guide)


@pytest.mark.parametrize("slope", [0.1, 1, 2])
def test_the_auc_from_ranks_is_scikit_learns_even_if_the_risks_crowd_into_one_bin(slope):
    found = ranks.concordance(sums_of(expit(slope * RISK - 2), LABEL).ranks)
    assert found.value == pytest.approx(roc_auc_score(LABEL, RISK), abs=0.015)


@pytest.mark.parametrize("cuts", [[0], [1.28], [0, 1]], ids=["halves", "a tenth", "three levels"])
def test_the_auc_from_ranks_is_scikit_learns_if_the_risks_are_few(cuts):
    risks = expit(np.array([-2.5, -0.4, 0.9])[np.searchsorted(cuts, RISK)])
    found = binary.scores_of(sums_of(risks, LABEL))["auc"]
    assert found.value == pytest.approx(roc_auc_score(LABEL, risks), abs=0.01)


def test_it_knows_its_noise_which_is_well_under_a_histograms():
    sums, noise = sums_of(expit(RISK - 2), LABEL), np.random.default_rng(0).normal
    sd = 5 * ranks.clip(expects=True)
    found = [ranks.concordance(Total(noise(sums.ranks.value, sd), sd)) for _ in range(400)]
    spread = np.std([score.value for score in found])
    assert np.mean([score.noise_sd for score in found]) == pytest.approx(spread, rel=0.15)
    assert spread < 0.75 * binary.auc(Total(sums.histogram.value, 5)).noise_sd


@pytest.mark.parametrize(("followed_days", "risk"), [(600, RISK), (3600, RISK), (1500, 2.5 * (RISK > 0.84) - 0.5)])
def test_the_c_index_from_ranks_is_that_of_lifelines(followed_days, risk):
    rng = np.random.default_rng(1)
    dies, leaves = 900 * rng.exponential(size=1500) * np.exp(-RISK), rng.uniform(30, followed_days, 1500)
    days, event, histogram = np.minimum(dies, leaves), dies < leaves, histogram_for((1, 2, 5), 10, noisy=True)
    release = histogram.release("scores", lambda pair, _: pair, 0)
    scoring = groups.Scoring(release, histogram.ranks_release(release, lambda pair, _: pair))
    patients = LocalFederation.of(list(zip(risk, np.where(event, days, -days), strict=True)))
    sums = groups.summed(patients, [(scoring, np.zeros(0))], histogram.guide)
    found = histogram.scores(sums, [1], np.ones((5, len(histogram.grid_days))), np.ones(5))["c_index"]
    assert found.value == pytest.approx(concordance_index(days, -risk, event), abs=0.012)


def test_one_groups_hidden_events_do_not_follow_from_the_other_groups():
    histogram = histogram_for((1,), 10, noisy=False)
    counts = np.zeros(histogram.shape)
    for risk, events in ((-1, 7), (0, 1), (1, 12)):
        counts[histogram.cell(risk, 100, competes=False)] = events
        counts[histogram.cell(risk, -900, competes=False)] = 30
    sums, bins = groups.Sums(Total(counts.ravel())), len(histogram.risks)
    found = histogram.scores(sums, [1], np.ones((bins, 1)), np.ones(bins), reported=True)
    shown = [name for name in ("all", "lower", "middle", "higher") if any(found[f"patients/{name}"].curve)]
    assert shown == ["all", "higher"]


@pytest.mark.parametrize(("early", "is_given"), [(275, True), (225, False)])
def test_with_noise_the_auc_by_the_median_is_not_that_of_a_far_later_time(early, is_given):
    histogram = histogram_for((1, 2, 5), 10, noisy=True)
    counts = np.zeros(histogram.shape)
    for risk in histogram.risks:
        for days, patients in ((700, early), (1500, 400 - early), (-3000, 100)):
            counts[histogram.cell(risk, days, competes=False)] = patients
    found = histogram.scores(groups.Sums(Total(counts.ravel(), 1.0)), [1], np.ones((5, 1)), np.ones(5))
    assert ("auc_at_median" in found) == is_given


def test_patients_in_perfect_order_still_leave_some_doubt():
    auc = binary.scores_of(sums_of([0.1] * 6 + [0.9] * 6, [0] * 6 + [1] * 6, noisy=False))["auc"]
    value, low, high = around(auc.value, auc.error, 0, 1)
    assert (value, high) == (1, 1)
    assert 0.6 < low < 0.9


def test_a_curve_without_events_has_the_exact_binomial_interval():
    assert kaplan_meier.curve(np.array([[0, 0, 30.0], [0, 0, 0]])).low[1] == pytest.approx(1 - 0.1157, abs=1e-4)


def test_exact_scores_that_are_reported_rest_on_at_least_five_patients():
    def reported(count):
        return binary.reportable(binary.scores_of(sums_of(expit(RISK - 2)[:count], LABEL[:count], noisy=False)))

    assert not reported(4)
    assert set(reported(int(np.flatnonzero(LABEL)[4]))) == {"patients"}
    points = list(filter(None, reported(200)["brier"].curve))
    counts = np.array([(point.weight * point.y, point.weight * (1 - point.y)) for point in points]).round()
    assert counts.sum() == 200
    assert len(counts) > 1
    assert counts[counts > 0].min() >= 5
