"""The predictions that a script gets, against scikit-learn, lifelines and pandas."""

import numpy as np
import pytest
from lifelines import CoxPHFitter
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rtfed
from rtfed.schema.prediction import Risk, Survival

PREDICTORS = '["age", "dose"]'


def predictions(runs, task, settings, patients):
    runs.simulate(runs.study(task, settings), patients, "--arms", "pooled")
    model = rtfed.load_model(runs.folder / "out/models/pooled.rtfed")
    return rtfed.predict(model, runs.table(patients[:3], "new.csv"))


def test_a_risk_is_that_of_scikit_learn_for_each_model(runs, patients):
    models = f'[{{ name = "both", predictors = {PREDICTORS} }}, {{ name = "age", predictors = ["age"] }}]'
    risk = predictions(runs, "outcome", f"final_fit = true\nmodels = {models}", patients)["p0"]
    expected = {}
    for name, x in (("both", patients[["age", "dose"]]), ("age", patients[["age"]])):
        peer = make_pipeline(StandardScaler(), LogisticRegression(C=0.2, tol=1e-8)).fit(x, patients.dead)
        expected[name] = peer.predict_proba(x)[0, 1]
    assert isinstance(risk, Risk)
    assert risk.by_model == pytest.approx(expected, abs=1e-4)
    assert risk.probability == pytest.approx(expected["both"], abs=1e-4)
    why = risk.explanations["both"]
    assert why.average + why.parts["age"] + why.parts["dose"] == pytest.approx(risk.probability)


def test_a_survival_curve_is_that_of_cox(runs, patients):
    settings = f"final_fit = true\nyears = [1, 3]\nmodels = [{{ penalty = 0, predictors = {PREDICTORS} }}]"
    found = predictions(runs, "survival", settings, patients)["p0"]
    cox = CoxPHFitter().fit(patients[["age", "dose", "days", "dead"]], "days", "dead")
    followed = found.days < 2000
    theirs = cox.predict_survival_function(patients[:1], times=found.days[followed]).to_numpy()[:, 0]
    assert isinstance(found, Survival)
    assert found.probability[followed] == pytest.approx(theirs, abs=0.03)
    assert found.mean_days == pytest.approx(np.trapezoid(theirs[:37], found.days[:37]), rel=0.02)
    dose = found.what_if["dose"]
    assert np.interp(patients.dose[0], dose.values, dose.mean_days) == pytest.approx(found.mean_days, rel=0.01)


def test_an_svr_predicts_a_time_and_no_curve(runs, patients):
    patients["days"], patients["dead"] = 3000 - 30 * patients.age, 1
    settings = 'models = [{ method = "svr", predictors = ["age"], search = { generations = 0 } }]'
    found = predictions(runs, "survival", settings, patients)["p0"]
    assert found.mean_days == pytest.approx(patients.days[0], abs=120)
    assert (found.days.size, found.probability.size) == (0, 0)


def test_a_patients_rarity_is_the_share_with_their_level_or_as_far_out(runs, patients):
    patients.loc[0, "age"] = 5
    found = predictions(runs, "describe", "", patients)["p0"]
    assert (found.rarest, found.share) == ("age", pytest.approx(2 / len(patients)))
    assert found.shares["stage"] == pytest.approx((patients.stage == patients.stage[0]).mean())
