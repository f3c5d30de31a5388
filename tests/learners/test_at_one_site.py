"""Leaving a patient out, and a site's own and adapted models."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import StandardScaler

from rtfed.federation.local import LocalFederation
from rtfed.learners import linear, own, table
from rtfed.learners.problem import Footing, Learner, Problem
from rtfed.learners.selection import Candidates
from rtfed.learners.validation import Validation

INPUTS = 12
LOGISTIC = Learner()
ONE = Candidates([LOGISTIC], INPUTS)
EXACT = Problem(name="p", inputs=INPUTS, example=lambda row: row, noisy=False)
EFFECTS = np.resize([1.2, -0.8, 0.4], INPUTS)


def patients(count, seed, effects=EFFECTS):
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 0.3, (count, INPUTS))
    return x, (rng.random(count) < expit(x @ effects - 0.7)).astype(float)


def site(x, y):
    return LocalFederation.of(list(zip(x, y, strict=True)))


def on_new_patients(packed, score=roc_auc_score, effects=EFFECTS):
    x, y = patients(3000, 99, effects)
    return score(y, ONE.predict(packed, x))


def test_the_validated_auc_is_that_of_fitting_again_without_each_patient():
    x, y = patients(90, 0)
    z, margins = StandardScaler().fit_transform(x), []
    for left_out in range(len(y)):
        peer = LogisticRegression(C=1 / LOGISTIC.penalty).fit(np.delete(z, left_out, 0), np.delete(y, left_out))
        margins.append(z[left_out] @ peer.coef_[0])
    packed = ONE.pack(0, table.fit(LOGISTIC, EXACT, site(x, y)))
    found = Validation(ONE, EXACT).validate(packed, Footing(), site(x, y))["auc"].value
    assert found == pytest.approx(roc_auc_score(y, margins), abs=0.015)
    assert roc_auc_score(y, ONE.predict(packed, x)) > found + 0.06


def test_with_noise_a_model_of_unrelated_outcomes_is_validated_at_chance(noisy_federation):
    validation, told, apparent = Validation(ONE, replace(EXACT, noisy=True)), [], []
    learner = Learner(steps=10)
    releases = [*table.releases(learner, validation.fitting), *validation.releases()]
    for seed in range(12):
        x, y = patients(150, seed, 0 * EFFECTS)
        federation = noisy_federation(releases, list(zip(x, y, strict=True)), sites=1, epsilon=40, seed=seed)
        weights, footing, _ = table.fit_fully(learner, validation.fitting, federation)
        told.append(validation.validate(ONE.pack(0, weights), footing, federation)["auc"].value)
        apparent.append(roc_auc_score(y, table.predict(learner, weights, x)))
    assert np.mean(apparent) > 0.62
    assert np.mean(told) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("strength", [0.2, 6])
def test_a_sites_own_penalty_predicts_better_than_a_fixed_one_whether_effects_are_weak_or_strong(strength):
    effects, losses = strength * EFFECTS, []
    for seed in range(4):
        local = site(*patients(120, seed, effects))
        models = own.alone(ONE, EXACT, local).weights, ONE.pack(0, table.fit(LOGISTIC, EXACT, local))
        losses.append([on_new_patients(model, log_loss, effects) for model in models])
    tuned, fixed = np.mean(losses, axis=0)
    assert tuned < fixed


def test_adapting_gains_from_a_good_model_and_loses_nothing_to_one_that_is_mostly_noise():
    good = table.fit_fully(LOGISTIC, EXACT, site(*patients(600, 50)))
    noise = good.weights.copy()
    linear.layout(LOGISTIC, INPUTS).unpack(noise).coefficients[:] = np.random.default_rng(0).normal(size=1 + INPUTS)
    aucs = []
    for seed in range(4):
        local = site(*patients(40, seed))
        alone = own.alone(ONE, EXACT, local).weights
        shared = [(good.weights, good.footing), (noise, Footing(worth=0.1))]
        adapted = [own.adapted(ONE, ONE.pack(0, weights), footing, alone, EXACT, local) for weights, footing in shared]
        aucs.append(list(map(on_new_patients, [alone, *adapted])))
    alone, with_good, with_noise = np.mean(aucs, axis=0)
    assert with_good > alone + 0.05
    assert with_noise > alone - 0.005


def test_patients_with_equal_inputs_do_not_mislead_a_sites_choice_and_a_poor_shared_model_is_dropped():
    rng = np.random.default_rng(0)
    x = rng.choice([-0.5, 0, 0.5], (150, 1))
    y = (rng.random(150) < np.where(x[:, 0] == 0, 0.9, 0.1)).astype(float)
    candidates, problem = Candidates([LOGISTIC, Learner(kind="tree")], 1), replace(EXACT, inputs=1)
    packed, aucs = own.alone(candidates, problem, site(x, y))
    assert candidates.chosen(packed)[0].kind == "tree"
    assert aucs[1] == pytest.approx(roc_auc_score(y, x[:, 0] == 0), abs=0.04)
    shared = candidates.pack(0, table.fit(LOGISTIC, problem, site(x, y)))
    assert own.adapted(candidates, shared, Footing(), packed, problem, site(x, y)) is packed
