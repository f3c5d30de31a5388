"""Pooling the sites' scores, against statsmodels."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit
from statsmodels.stats.meta_analysis import combine_effects

from rtfed.schema.scores import Score
from rtfed.scores.meta_analysis import random_effects
from rtfed.scores.scales import pooled_over_sites

VALUES, ERRORS = np.array([0.61, 0.83, 0.72, 0.9, 0.66]), np.array([0.04, 0.03, 0.06, 0.02, 0.05])


@pytest.mark.parametrize(
    ("name", "noisy", "values", "errors", "back"),
    [
        ("auc", False, logit(VALUES), ERRORS / (VALUES * (1 - VALUES)), expit),
        ("observed_over_expected", False, np.log(VALUES), ERRORS / VALUES, np.exp),
        ("calibration_slope", False, VALUES, ERRORS, np.array),
        ("auc", True, VALUES, ERRORS, lambda numbers: np.clip(numbers, 0, 1)),
    ],
)
def test_the_pooled_score_is_that_of_statsmodels_on_its_scale(name, noisy, values, errors, back):
    ours = pooled_over_sites(name, [Score(v, error=e) for v, e in zip(VALUES, ERRORS, strict=True)], noisy=noisy)
    theirs = combine_effects(values, errors**2, method_re="pm", use_t=True, atol=1e-8)
    hartung_knapp = theirs.conf_int(use_t=True)[3]
    assert ours.estimate == pytest.approx(back([theirs.mean_effect_re, *hartung_knapp]), abs=1e-6)
    assert (ours.tau**2, ours.i_squared) == pytest.approx((theirs.tau2, theirs.i2), abs=1e-6)
    reach = stats.t(3).ppf(0.975) * np.hypot(theirs.sd_eff_w_re_hksj, np.sqrt(theirs.tau2))
    assert ours.prediction == pytest.approx(back(theirs.mean_effect_re + np.array([-reach, reach])), abs=1e-6)


def test_sites_that_happen_to_agree_do_not_make_the_interval_vanish():
    found = random_effects(np.array([0.7, 0.7]), np.array([0.1, 0.1]))
    assert found.estimate == pytest.approx([0.7, *stats.t(1, 0.7, 0.1 / np.sqrt(2)).interval(0.95)])
    assert (found.tau, found.i_squared) == (0, 0)
    assert np.isnan(found.prediction).all()


def test_a_perfect_auc_is_pooled_and_a_lone_site_is_not():
    scores = [Score(1, error=0.08), Score(0.7, error=0.05), Score(0.75, error=0.05)]
    assert 0.7 < pooled_over_sites("auc", scores, noisy=False).estimate.value < 0.85
    assert pooled_over_sites("auc", scores[:1], noisy=False) is None
