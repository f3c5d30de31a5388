"""A published equation, typed into a study file."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import roc_auc_score

COLUMNS = """
[table.columns]
age = { type = "number", unit = "years", range = [0, 100] }
male = { type = "yes-no" }
stage = { type = "category", levels = ["I", "II", "III"] }
dose = { type = "number", unit = "Gy", range = [20, 80] }
kps = { type = "number", range = [0, 100], optional = true }
toxic = { type = "yes-no", outcome = true }
"""
EQUATION = """
[settings.models.equation]
source = "A <b>made-up</b> paper"
intercept = -9
coefficients = { Dose = 0.15, male = 0.2, "stage: III" = 0.3, "age * male" = -0.004, "age'" = 0.01 }
"""


def study(runs, keys="", equation=EQUATION, settings=""):
    model = f"{settings}\n[[settings.models]]\nsplines = {{ age = [40, 60, 80] }}\n{keys}\n{equation}"
    return runs.study("outcome", model, COLUMNS)


def published(patients):
    cubes = [np.maximum(patients.age - knot, 0) ** 3 for knot in (40, 60, 80)]
    bend = (cubes[0] - 2 * cubes[1] + cubes[2]) / 1600
    male = (0.2 - 0.004 * patients.age) * patients.male
    return (-9 + 0.15 * patients.dose + male + 0.3 * (patients.stage == "III") + 0.01 * bend).to_numpy()


def test_a_published_equation_is_validated_on_all_patients_as_it_stands(runs, patients):
    metrics = runs.simulate(study(runs), patients, "--arms", "federated,private,alone,adapted")
    assert metrics["reported"]["federated"] == pytest.approx(
        roc_auc_score(patients.toxic, published(patients)), abs=1e-3
    )
    assert metrics["reported"]["private"] == pytest.approx(metrics["reported"]["federated"], abs=0.1)
    for arm in ("private", "adapted-2"):
        risks = runs.predict(arm, patients[:12])["predictions"].prediction
        assert risks.to_numpy() == pytest.approx(expit(published(patients[:12])), abs=1e-9)
    equation = dict(runs.result("coefficients").to_numpy())
    assert equation == pytest.approx(
        {"intercept": -9, "dose": 0.15, "male: yes": 0.2, "stage: III": 0.3, "age * male: yes": -0.004, "age'": 0.01}
    )
    assert "A &lt;b&gt;made-up" in (runs.folder / "out" / "report.html").read_text()


def test_recalibration_is_a_logistic_regression_on_the_linear_predictor(runs, patients):
    runs.simulate(study(runs, "recalibrate = true", settings="final_fit = true"), patients, "--arms", "federated")
    level, slope = sm.Logit(patients.toxic.to_numpy(), sm.add_constant(published(patients))).fit(disp=0).params
    equation = dict(runs.result("coefficients").to_numpy())
    assert [equation["intercept"], equation["dose"]] == pytest.approx([level - 9 * slope, 0.15 * slope], abs=1e-5)
    assert f"multiplied by {slope:.3f}" in (runs.folder / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Dose =", "dosis =", 'Did you mean "dose"?'),
        ('"stage: III"', '"stage: I"', "for any level but the first"),
        ("male =", "toxic =", "known beforehand"),
        ("male =", "kps =", 'no term "kps: missing"'),
        ('"age * male"', '"male: yes"', "twice"),
        ('"age\'"', "\"age''\"", "is no term"),
        ("intercept = -9", "", "needs an intercept"),
    ],
)
def test_a_slip_in_an_equation_is_refused_with_the_cause(runs, rtfed, old, new, message):
    finished = rtfed("study", "check", study(runs, equation=EQUATION.replace(old, new)))
    assert finished.status == 2
    assert message in finished.err
