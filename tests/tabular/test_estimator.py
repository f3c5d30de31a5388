"""A loaded model as a scikit-learn estimator."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer, roc_auc_score

import rtfed
from rtfed.errors import InputError


def fitted(runs, patients, task, settings=""):
    runs.simulate(runs.study(task, settings), patients, "--arms", "pooled")
    return rtfed.load_model(runs.folder / "out/models/pooled.rtfed")


def test_a_risk_estimator_gives_what_predict_gives_and_works_in_scikit_learn(runs, patients):
    models = 'models = [{ name = "full", splines = { age = 3 } }, { name = "age", predictors = ["age"] }]'
    model = fitted(runs, patients, "outcome", models)
    estimator, files = model.estimator(), runs.predict("pooled", patients[:9])["predictions"]
    untidy = patients[:9].rename(columns={"age": "Age (years)"}).assign(male=patients.male[:9] == 1)
    untidy = untidy.assign(**{"dose (cGy)": 100 * untidy.pop("dose")}).set_axis([7] * 9).astype({"stage": "category"})
    assert estimator.predict_proba(untidy)[:, 1] == pytest.approx(files.prediction.to_numpy())
    assert model.estimator("age").predict_proba(patients[:9])[:, 1] == pytest.approx(files.prediction_age.to_numpy())
    x, y = patients[estimator.feature_names_in_], patients.dead
    assert get_scorer("roc_auc")(estimator, x, y) == roc_auc_score(y, estimator.predict_proba(x)[:, 1])
    by_age = permutation_importance(
        model.estimator("age"), x[:60], y[:60], scoring="roc_auc", n_repeats=1, random_state=0
    )
    assert list(by_age.importances_mean != 0) == [True, False, False, False]
    recalibrated = CalibratedClassifierCV(estimator, cv=2).fit(x, y)
    assert recalibrated.predict_proba(x)[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)

    with pytest.raises(InputError, match=r"age is missing.*index is 3"):
        estimator.predict(patients[:9].assign(age=patients.age.where(patients.index != 3)))
    with pytest.raises(InputError, match="dose"):
        estimator.predict(patients.drop(columns="dose"))
    with pytest.raises(InputError, match="It has: full, age"):
        model.estimator("other")


def test_a_survival_estimator_gives_what_predict_gives(runs, patients):
    estimator = fitted(runs, patients, "survival").estimator()
    files = runs.predict("pooled", patients[:4])["predictions"]
    assert estimator.predict(patients[:4]) == pytest.approx(files.prediction.to_numpy())
    expected = files[["survival_1y", "survival_2y"]].to_numpy()
    assert estimator.predict_survival(patients[:4], np.array([1, 2]) * 365.25) == pytest.approx(expected)
    assert estimator.predict_risk(patients[:4], 365.25) == pytest.approx(1 - expected[:, :1])
