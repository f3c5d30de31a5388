"""Patients with equal values are parted in folds and in a forest's resamples."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score

from rtfed.federation.local import LocalFederation
from rtfed.learners import table
from rtfed.learners.problem import Learner
from rtfed.schema.patient import Patient
from rtfed.tabular.models import problem_of
from rtfed.tabular.rows import row_of
from rtfed.tasks.outcome.model import Classifier
from rtfed.tasks.outcome.settings import Settings

COLUMNS = {"a": {"type": "yes-no"}, "b": {"type": "yes-no"}, "event": {"type": "yes-no", "outcome": True}}
RNG = np.random.default_rng(3)
X = RNG.integers(2, size=(400, 2)).astype(float)
Y = (RNG.random(400) < expit(X @ [2, 1.2] - 1.8)).astype(float)


def settings_with(*learners):
    return Settings.model_validate({"table": {"columns": COLUMNS}, "models": [{"learners": learners}]})


def fitted(*learners):
    settings = settings_with(*learners)
    patients = [
        Patient(f"p{number}", None, dict(zip(COLUMNS, row, strict=True)))
        for number, row in enumerate(np.column_stack([X, Y]).tolist())
    ]
    method, rows = Classifier(settings, 0), [row_of(patient, settings) for patient in patients]
    return method, method.fit(problem_of(method, noisy=False), LocalFederation.of(rows), findings=False)


def test_cross_validation_on_two_yes_no_predictors_gives_scikit_learns_auc():
    _, fit = fitted({"kind": "logistic"}, {"kind": "tree"})
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    theirs = cross_val_score(LogisticRegression(), X, Y, cv=folds, scoring="roc_auc").mean()
    assert fit.choice.tolist() == pytest.approx([theirs, theirs], abs=0.02)


def test_a_forest_on_two_yes_no_predictors_gives_each_group_its_share_of_events():
    method, fit = fitted({"kind": "forest", "depth": 2})
    learner, weights = method.candidates.chosen(fit.weights)
    assert learner == Learner(kind="forest", depth=2)
    for group in np.unique(X, axis=0):
        assert table.predict(learner, weights, group) == pytest.approx(Y[(group == X).all(axis=1)].mean(), abs=0.03)


def test_a_row_holds_one_of_thirty_numbers_of_an_id_and_the_same_for_each_spelling():
    def lot(patient_id):
        return float(row_of(Patient(patient_id), settings_with({"kind": "logistic"})).lot)

    assert {lot(f"p{number}") for number in range(300)} == set(range(30))
    assert [lot("HN-007"), lot("HN-008"), lot("HN-009")] == [lot("hn7"), lot("hn8"), lot("hn9")]
