import numpy as np
import pytest
from scipy import stats

from rtfed.voxel_dose.paired import CLIP, Paired

PAIRED = Paired(name="error", usual=(0.04, 0.02), usual_sd=(0.014, 0.016))


def test_exact_scores_are_the_means_with_their_textbook_errors_however_unusual_the_patients():
    errors, untrained = np.random.default_rng(0).gamma(4, [[0.02], [0.05]], (2, 400))
    found = PAIRED.scores(sum(PAIRED.numbers(0.8, *pair) for pair in zip(errors, untrained, strict=True)), 0.0, 70)
    for name, values_gy in (("error", 70 * errors), ("gain", 70 * (untrained - errors))):
        assert found[name].value == pytest.approx(values_gy.mean())
        assert found[name].error == pytest.approx(stats.sem(values_gy), rel=0.01)
    assert found["untrained"].value == pytest.approx(70 * untrained.mean())


def test_clipped_and_noisy_intervals_cover_the_true_gain():
    rng, covered, noise_sd = np.random.default_rng(0), [], 2.5
    for _ in range(200):
        errors, gains = rng.normal([[0.036], [0.025]], 0.014, (2, 30))
        rows = np.array([PAIRED.numbers(0.8, error, error + gain) for error, gain in zip(errors, gains, strict=True)])
        rows *= np.minimum(1, CLIP / np.linalg.norm(rows, axis=1, keepdims=True))
        gain = PAIRED.scores(rows.sum(axis=0) + rng.normal(0, noise_sd, rows.shape[1]), noise_sd, 70)["gain"]
        covered.append(abs(gain.value - 70 * 0.025) < 1.96 * gain.error)
    assert 0.9 <= np.mean(covered) < 1


def test_patients_who_are_lost_in_the_noise_get_no_score():
    assert PAIRED.scores(3 * PAIRED.numbers(0.8, 0.03, 0.06), 2.5, 70) == {}
