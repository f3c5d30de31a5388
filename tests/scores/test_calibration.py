"""Calibration and net benefit from summed histograms, against statsmodels and the definitions on the rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit

from rtfed.federation.forecast import Design
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Total
from rtfed.learners import calibration_forecast
from rtfed.schema.scores import mean_score, points_of
from rtfed.scores import binary, groups, ranks
from rtfed.scores.calibration import INTERCEPT, RATIO, SLOPE
from rtfed.scores.decision import OVER_ALL, OVER_NONE
from rtfed.scores.scales import interval_of

RNG = np.random.default_rng(3)
NORMAL, LUCK = RNG.normal(size=1200), RNG.random(1200)
RISK = expit(1.4 * NORMAL - 1)
EVENT = (expit(0.9 * NORMAL - 1.3) > LUCK).astype(float)


def sums_of(risks, events, *, noisy=False):
    scoring = binary.scoring("scores", lambda pair, _: pair, parameters=0, noisy=noisy)
    patients = LocalFederation.of(held_out=list(zip(risks, events, strict=True)))
    return groups.summed(patients, [(scoring, np.zeros(0))], binary.guide)


def with_noise(sums, sd, rng):
    """As the budget is shared, the histogram has 3.4 times the noise of the ranks."""
    histogram, of_ranks = (Total(rng.normal(t.value, s), s) for t, s in ((sums.histogram, 3.4 * sd), (sums.ranks, sd)))
    return groups.Sums(histogram, of_ranks, guide=sums.guide)


def by_statsmodels(risks, events):
    slope = sm.Logit(events, sm.add_constant(logit(risks))).fit(disp=False)
    intercept = sm.GLM(events, np.ones(len(events)), sm.families.Binomial(), offset=logit(risks)).fit()
    error = np.sqrt((1 - events.mean()) / events.sum())
    return {
        SLOPE: [slope.params[1], *slope.conf_int()[1]],
        INTERCEPT: [intercept.params[0], *intercept.conf_int()[0]],
        RATIO: events.sum() / risks.sum() * np.exp(1.96 * error * np.array([0, -1, 1])),
    }


@pytest.mark.parametrize("risks", [RISK, expit(np.exp(NORMAL).clip(0, 12) - 3), RISK / 200])
def test_the_slope_the_intercept_and_their_intervals_are_those_of_statsmodels(risks):
    found = binary.scores_of(sums_of(risks, EVENT))
    for name, expected in by_statsmodels(risks, EVENT).items():
        assert interval_of(name, found[name]) == pytest.approx(expected, abs=0.001, rel=0.001)


def test_the_coarse_sums_of_a_private_study_give_nearly_the_same():
    found = binary.scores_of(sums_of(RISK, EVENT, noisy=True))
    for name, expected in by_statsmodels(RISK, EVENT).items():
        assert interval_of(name, found[name]) == pytest.approx(expected, abs=0.02)


def test_each_figure_knows_its_noise_and_is_withheld_when_that_is_too_great():
    sums, rng = sums_of(RISK, EVENT, noisy=True), np.random.default_rng(0)
    draws = [with_noise(sums, 2, rng) for _ in range(100)]
    found = [binary.scores_of(noisy) | binary.decision_curves(noisy, reported=True) for noisy in draws]
    for name in (SLOPE, INTERCEPT, RATIO, OVER_NONE):
        spread = np.std([scores[name].value for scores in found])
        assert 0.8 < np.mean([scores[name].noise_sd for scores in found]) / spread < 1.5
    drowned = with_noise(sums, 80, rng)
    assert not {SLOPE, INTERCEPT, RATIO} & binary.scores_of(drowned).keys()
    assert not binary.decision_curves(drowned, reported=True)


@pytest.mark.parametrize(
    ("risks", "events", "given"),
    [
        ([0.3] * 40, [0, 1] * 20, {INTERCEPT, RATIO}),
        ([0.2] * 20 + [0.7] * 20, [0] * 20 + [1] * 20, {INTERCEPT, RATIO}),
        (RISK[:40], [1] * 4 + [0] * 36, {INTERCEPT, RATIO}),
        (RISK[:40], [0] * 40, {RATIO}),
        ([], [], set()),
    ],
)
def test_there_is_no_slope_of_equal_risks_perfect_order_or_a_few_events(risks, events, given):
    assert {SLOPE, INTERCEPT, RATIO} & binary.scores_of(sums_of(risks, events)).keys() == given


def test_the_mean_over_sites_of_observed_over_expected_is_that_of_all_their_patients():
    parts = [RISK < 0.03, (RISK >= 0.03) & (RISK < 0.5), RISK >= 0.5]
    by_site = [binary.scores_of(sums_of(RISK[part], EVENT[part]))[RATIO] for part in parts]
    assert mean_score(by_site).value == pytest.approx(EVENT.sum() / RISK.sum(), rel=0.001)


@pytest.mark.parametrize("noisy", [False, True])
def test_the_net_benefit_and_its_gain_over_treating_all_follow_their_definitions(noisy):
    risks = RISK.round(2)  # Some lie on a threshold, and are treated.
    found = binary.decision_curves(sums_of(risks, EVENT, noisy=noisy), reported=False)
    assert len(found[OVER_NONE].curve) > 10
    for benefit, gain in zip(found[OVER_NONE].curve, found[OVER_ALL].curve, strict=True):
        if_treated, treated = EVENT - (1 - EVENT) * benefit.x / (1 - benefit.x), risks >= benefit.x
        for point, each in ((benefit, if_treated * treated), (gain, if_treated * treated - if_treated)):
            expected = each.mean() + 1.959964 * each.std() / np.sqrt(len(each)) * np.array([0, -1, 1])
            assert [point.y, point.low, point.high] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("count", [25, 90, 300])
def test_no_thin_group_lies_between_the_reported_thresholds_and_the_calibration_tables_edges(count):
    risks, events, sums = RISK[:count], EVENT[:count], sums_of(RISK[:count], EVENT[:count])
    thresholds = [point.x for point in points_of(binary.decision_curves(sums, reported=True), OVER_NONE)]
    table = binary.reportable(binary.scores_of(sums)).get("brier")
    edges = [edge for edge, point in zip(binary.RISK_GROUPS, table.curve[1:], strict=True) if point] if table else []
    assert len(thresholds) > count // 50 or count < 50
    for outcome in (0, 1):
        between, _ = np.histogram(risks[events == outcome], np.unique([0, *thresholds, *edges, 1]))
        assert not set(between) & {1, 2, 3, 4} or not thresholds


@pytest.mark.parametrize(("noise_sd", "given"), [(1, True), (60, False)])
def test_the_forecast_says_what_a_study_then_gives(noise_sd, given):
    risks = expit(NORMAL - 1.5)
    sums = with_noise(sums_of(risks, risks > LUCK, noisy=True), noise_sd, np.random.default_rng(0))
    found = binary.scores_of(sums) | binary.decision_curves(sums, reported=True)
    noise = {"scores": 3.4 * noise_sd, "scores, ranks": noise_sd / ranks.clip(expects=True)}
    design = Design(training=0, held_out=len(risks), noise=noise)
    expected = calibration_forecast.expected(design, scored="scores", score=0.75, events=0.22, on_all=False)
    assert list(expected.values()) == [name in found for name in (RATIO, SLOPE, OVER_NONE)] == [given] * 3
