"""Curves, numbers at risk and follow-up from summed counts, against lifelines on the rows."""

import numpy as np
import pytest
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from lifelines.utils import median_survival_times

from rtfed.scores import incidence, kaplan_meier
from rtfed.scores.kaplan_meier import COMPETING, EVENT, YEAR_DAYS, counting_grid, points_at
from rtfed.tabular.curve_pages import curve_table

YEARS = (1, 2, 5)
_TIMES = np.random.default_rng(8).exponential([[3000], [1400], [1900]], (3, 900))
DAYS, KINDS = _TIMES.min(axis=0), _TIMES.argmin(axis=0)


def counted(days=DAYS, kinds=KINDS, *, noisy=False):
    grid = counting_grid(YEARS, 10, noisy=noisy)
    counts = np.zeros((3, len(grid)))
    for patient in zip(days, kinds, strict=True):
        counts[kaplan_meier.place(*patient, grid)] += 1
    return counts, grid, points_at(grid, YEARS)


def with_noise(counts, grid, sd, draws):
    return kaplan_meier.possible(counts + np.random.default_rng(0).normal(0, sd, (draws, *counts.shape)), grid)


@pytest.mark.parametrize("noisy", [False, True])
def test_the_number_at_risk_is_of_those_followed_past_each_stated_year(noisy):
    counts, grid, stated = counted(noisy=noisy)
    table = curve_table("survival", {"all": (grid, kaplan_meier.reported(counts, stated))}, YEARS)
    assert [row[-1] for row in table.rows[:3]] == [np.sum(year * YEAR_DAYS < DAYS) for year in YEARS]


def test_noise_puts_no_more_at_risk_than_there_are_patients():
    counts, grid, stated = counted(DAYS + 800, noisy=True)
    at_risk = np.array(
        [kaplan_meier.reported(one, stated, 20, patients=900).at_risk for one in with_noise(counts, grid, 20, 20)]
    )
    assert 880 < np.nanmax(at_risk) <= 900
    assert np.nanmax(np.diff(at_risk)) <= 0


@pytest.mark.parametrize("cause", [EVENT, COMPETING])
def test_cumulative_incidence_and_its_interval_are_within_0_003_of_lifelines(cause):
    counts, _, stated = counted(DAYS[:200], KINDS[:200])  # lifelines' variance takes seconds for more.
    ours = incidence.curve(counts, cause)
    theirs = AalenJohansenFitter().fit(DAYS[:200], KINDS[:200], event_of_interest=cause)
    at = theirs.cumulative_density_.index.searchsorted(np.multiply(YEARS, YEAR_DAYS)) - 1
    assert ours.share[stated] == pytest.approx(theirs.cumulative_density_.to_numpy()[at, 0], abs=0.003)
    ends = np.sort(theirs.confidence_interval_.to_numpy()[at])
    assert np.column_stack([ours.low, ours.high])[stated] == pytest.approx(ends, abs=0.003)


def test_the_interval_of_an_incidence_widens_by_just_the_noise():
    counts, grid, stated = counted(noisy=True)
    exact, noisy = incidence.curve(counts), [incidence.curve(one, EVENT, 4) for one in with_noise(counts, grid, 4, 300)]
    variances = [np.mean([((one.high - one.low) / 3.92) ** 2 for one in some], axis=0) for some in (noisy, [exact])]
    spread = np.std([one.share for one in noisy], axis=0)
    assert np.sqrt((variances[0] - variances[1])[stated]) == pytest.approx(spread[stated], rel=0.15)


@pytest.mark.parametrize(("noisy", "tolerance_days"), [(False, 20), (True, 60)])
def test_the_median_follow_up_is_that_of_a_reversed_kaplan_meier_curve(noisy, tolerance_days):
    ends = np.random.default_rng(2).uniform(100, 2500, len(DAYS))
    days, kinds = np.minimum(_TIMES[1], ends), _TIMES[1] < ends
    theirs = KaplanMeierFitter().fit(days, ~kinds)
    expected = theirs.median_survival_time_, *median_survival_times(theirs.confidence_interval_).to_numpy()[0]
    counts, grid, _ = counted(days, kinds, noisy=noisy)
    assert kaplan_meier.median_follow_up_days(counts, grid) == pytest.approx(expected, abs=tolerance_days)


def test_three_censorings_give_no_median_follow_up():
    counts, grid, _ = counted([100] * 40 + [900, 950, 990], [1] * 40 + [0] * 3)
    assert np.isnan(kaplan_meier.median_follow_up_days(counts, grid)).all()


@pytest.mark.parametrize("noise_sd", [0, 1])
@pytest.mark.parametrize(("last_day", "years_given"), [(1790, 2), (1825, 3)])
def test_no_curve_goes_past_the_last_follow_up(last_day, years_given, noise_sd):
    counts, grid, stated = counted(np.minimum(DAYS, last_day), KINDS * (last_day > DAYS), noisy=noise_sd > 0)
    (counts,) = with_noise(counts, grid, noise_sd, 1)
    for curve in (kaplan_meier.reported(counts, stated, noise_sd), incidence.reported(counts, EVENT, stated, noise_sd)):
        assert np.isfinite(curve.share[stated]).sum() == years_given


def test_two_late_events_end_a_reported_curve_without_hiding_the_stated_years():
    days = [*range(30, 1800, 30), 2000, 2100, *[3000] * 20]
    counts, grid, stated = counted(days, [1] * 61 + [0] * 20)
    survival = kaplan_meier.reported(counts, stated).survival
    assert survival[stated] == pytest.approx([np.mean(np.array(days) > year * YEAR_DAYS) for year in YEARS])
    assert np.isnan(survival[grid > 2000]).all()
