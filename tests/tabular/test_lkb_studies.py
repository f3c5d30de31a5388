"""An LKB model through the commands."""

import pytest
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

TOXIC = """
[table.columns]
dose = { type = "number", unit = "Gy", range = [20, 80] }
toxic = { type = "yes-no", outcome = true }
"""


def test_a_mean_dose_in_a_table_gives_parameters_that_reproduce_the_predictions(runs, patients):
    study = runs.study("outcome", 'models = [{ lkb = "dose", event = "toxic" }]', TOXIC)
    metrics = runs.simulate(study, patients, "--arms", "federated")
    td50_gy, m, _ = runs.result("model-lkb-federated").Estimate
    predicted = runs.predict("federated", patients[:5])["predictions"].prediction
    assert predicted.tolist() == pytest.approx(ndtr((patients.dose[:5] - td50_gy) / (m * td50_gy)).tolist(), abs=1e-3)
    assert metrics["reported"]["federated"] == pytest.approx(roc_auc_score(patients.toxic, patients.dose), abs=0.015)
