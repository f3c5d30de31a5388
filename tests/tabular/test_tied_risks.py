"""A model's own scores where many patients share a risk, against scikit-learn and lifelines on the rows."""

import numpy as np
import pytest
from lifelines.utils import concordance_index
from sklearn.metrics import roc_auc_score

from rtfed.federation.local import LocalFederation
from rtfed.readers.cohort import find_patients
from rtfed.studies.extraction import extract
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed_server.results import fit_and_score


def scores_by(runs, task, frame, predictor):
    path = runs.study(task, f'[[settings.models]]\npredictors = ["{predictor}"]')
    study = changed(load_study(path), privacy="none", held_out=0)
    cases = extract(load_task(task), settings_of(study), find_patients(runs.table(frame), columns=study.table)).cases
    return fit_and_score(study, LocalFederation.of([case.features for case in cases])).scores


def test_patients_of_equal_risk_count_a_half_in_the_auc(runs, patients):
    patients["male"] = 1 * (patients.days < 600)
    auc = scores_by(runs, "outcome", patients, "male")["auc"]
    assert auc.value == pytest.approx(roc_auc_score(patients.dead, patients.male), abs=1e-6)
    assert all(point.y >= point.x for point in auc.curve)


def test_and_in_the_c_index_and_the_auc_at_a_time(runs, patients):
    patients["male"] = 1 * (patients.stage == "III")
    scores = scores_by(runs, "survival", patients, "male")
    c_index = concordance_index(patients.days, -patients.male, patients.dead)
    assert scores["c_index"].value == pytest.approx(c_index, abs=0.01)
    known = patients[(patients.days > 365) | (patients.dead == 1)]
    assert scores["auc_at_1y"].value == pytest.approx(roc_auc_score(known.days <= 365, known.male), abs=0.01)


def test_a_predictor_without_any_effect_is_not_reported_as_worse_than_a_coin(runs, patients):
    patients["age"] = 60 + patients.age - patients.groupby("dead").age.transform("mean")
    auc = scores_by(runs, "outcome", patients, "age")["auc"]
    assert np.abs(auc.value - 0.5) < 1.96 * auc.error
    by_chance = np.sqrt((1 / patients.dead.value_counts()).sum() / 12)
    assert auc.error == pytest.approx(np.sqrt(2) * by_chance, rel=0.1), "A fit to noise doubles the variance."
