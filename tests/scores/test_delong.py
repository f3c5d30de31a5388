import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from rtfed.scores.delong import delong_p, placements

RNG = np.random.default_rng(0)
EVENTS = RNG.random(200) < 0.3
FIRST = np.round(EVENTS + RNG.normal(size=200), 1)
SECOND = np.round(FIRST + RNG.normal(size=200), 1)


def test_placements_average_to_scikit_learns_auc_with_ties():
    assert [side.mean() for side in placements(FIRST, EVENTS)] == pytest.approx([roc_auc_score(EVENTS, FIRST)] * 2)


def test_the_p_value_agrees_with_the_jackknife():
    def gap(kept):
        events = EVENTS[kept]
        wins = [np.sign(risks[kept][events, None] - risks[kept][~events]).mean() / 2 for risks in (FIRST, SECOND)]
        return wins[0] - wins[1]

    left_out = [gap(np.arange(200) != patient) for patient in range(200)]
    z = gap(slice(None)) / np.sqrt(199 * np.var(left_out))
    assert norm.isf(delong_p(FIRST, SECOND, EVENTS) / 2) == pytest.approx(abs(z), rel=0.02)
    assert delong_p(FIRST, 2 * FIRST, EVENTS) == 1
