"""Splines, interactions, missing values and the equation, against statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from patsy import cr
from scipy.special import expit

from rtfed.errors import InputError
from rtfed.learners import splines
from rtfed_server.opening import real_study

COLUMNS = """
[table.columns]
age = { type = "number", unit = "years", range = [0, 100] }
male = { type = "yes-no" }
stage = { type = "category", levels = ["I", "II", "III"], if_missing = "keep" }
dose = { type = "number", unit = "Gy", range = [20, 80], if_missing = "keep" }
"""
TOXIC = COLUMNS + 'toxic = { type = "yes-no", outcome = true }\n'
DEATH = COLUMNS + (
    'dead = { type = "yes-no", outcome = true }\n'
    'days = { type = "number", unit = "days", range = [0, 5000], outcome = true }\n'
)
KNOTS = [35, 50, 65, 80]


def bend(x, knots, number):
    """Harrell's formula 2.25, written out."""
    own, before, last = knots[number - 1], knots[-2], knots[-1]
    cubes = [np.maximum(x - knot, 0) ** 3 for knot in (own, before, last)]
    term = cubes[0] - cubes[1] * (last - own) / (last - before) + cubes[2] * (before - own) / (last - before)
    return term / (last - knots[0]) ** 2


def by_hand(frame, terms, knots):
    """A column for each term, as a reader of the report would work it out."""

    def factor(name):
        column, _, level = name.partition(": ")
        if name == "intercept":
            return np.ones(len(frame))
        if level:
            return frame[column].isna() if level == "missing" else frame[column].replace({1: "yes"}) == level
        number, primes = name.rstrip("'"), name.count("'")
        return (bend(frame[number], knots[number], primes) if primes else frame[number]).fillna(0)

    return pd.DataFrame({t: np.prod([np.asarray(factor(f), float) for f in t.split(" * ")], axis=0) for t in terms})


def linear_predictor(runs, frame, knots=None, table="coefficients"):
    equation = runs.result(table)
    return by_hand(frame, equation.term, knots).to_numpy() @ equation.coefficient.to_numpy()


def knots_in_report(runs):
    meanings = runs.result("terms").set_index("Term")["Put in"]
    return {
        term.split("'")[0]: [float(knot) for knot in text.split("knots at ")[1].split(", ")]
        for term, text in meanings.items()
        if "knots" in text
    }


@pytest.fixture
def gappy(patients):
    patients.loc[::7, "dose"], patients.loc[::9, "stage"] = np.nan, None
    return patients


def test_the_spline_spans_the_natural_cubic_splines_of_patsy():
    x, knots = np.linspace(20, 95, 60), np.array(KNOTS, float)
    ours = np.column_stack([np.ones(60), x, splines.basis(x, knots)])
    theirs = np.asarray(cr(x, knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1]))
    assert ours @ np.linalg.lstsq(ours, theirs)[0] == pytest.approx(theirs, abs=1e-9)


def test_knots_stay_apart_where_most_patients_share_a_value():
    counts = np.append(700.0, np.full(99, 3.0))
    assert len(set((100 * splines.usual_knots(counts, 4)).astype(int))) == 4


def test_splines_and_interactions_are_those_of_statsmodels(runs, patients):
    model = f'splines = {{ age = {KNOTS} }}, interactions = [["dose", "stage"]], learners = [{{ penalty = 0 }}]'
    columns = TOXIC.replace(', if_missing = "keep"', "")
    runs.simulate(
        runs.study("outcome", f"final_fit = true\nmodels = [{{ {model} }}]", columns), patients, "--arms", "federated"
    )
    equation = runs.result("coefficients").set_index("term").coefficient
    assert list(equation.index) == [
        *("intercept", "age", "male: yes", "stage: II", "stage: III", "dose", "age'", "age''"),
        *("stage: II * dose", "stage: III * dose"),
    ]
    peer = sm.Logit(patients.toxic, by_hand(patients, equation.index, {"age": KNOTS})).fit(disp=0)
    assert equation.to_numpy() == pytest.approx(peer.params.to_numpy(), abs=1e-4)

    def ratio(contrast):
        test = peer.t_test(contrast)
        return pytest.approx(np.exp([test.effect[0], *test.conf_int()[0]]), rel=1e-4)

    def terms(**values):
        row = pd.DataFrame([{"age": 50.0, "male": 0, "stage": "I", "dose": 50.0} | values])
        return by_hand(row, equation.index, {"age": KNOTS}).to_numpy()[0]

    ratios = runs.result("model-ratios-federated")
    found = {(row[0], row[1]): row[2:5].astype(float) for row in ratios.to_numpy()}
    assert found["age", "80 against 50 years"] == ratio(terms(age=80.0) - terms())
    assert found["dose", "per 10 Gy, at stage I"] == ratio(terms(dose=60.0) - terms())
    mean = patients.dose.mean()
    assert found["stage: III", f"against I, at dose {mean:.4g} Gy"] == ratio(
        terms(stage="III", dose=mean) - terms(dose=mean)
    )
    assert ratios.iloc[-1, 2:5].to_numpy(float) == ratio(10.0 * (equation.index == "stage: III * dose"))
    assert ratios["In the equation"].to_numpy() == pytest.approx(ratios["Odds ratio"].to_numpy(), rel=1e-4)
    tests = runs.result("model-tests-federated").set_index("Statement").p
    for claim, places in (("The effect of age is straight", [6, 7]), ("dose and stage do not interact", [8, 9])):
        assert float(tests[claim]) == pytest.approx(peer.wald_test(np.eye(10)[places], scalar=True).pvalue, abs=1e-3)
    curve = runs.result("model-dose-response").query("Predictor == 'age'")
    average = by_hand(patients, equation.index, {"age": KNOTS}).mean()
    average[["stage: II * dose", "stage: III * dose"]] = average[["stage: II", "stage: III"]].to_numpy() * mean
    for age, *risks in curve[["Value", "Without a penalty", "95% from", "to"]].to_numpy():
        average[["age", "age'", "age''"]] = age, bend(age, KNOTS, 1), bend(age, KNOTS, 2)
        test = peer.t_test(average.to_numpy())
        assert risks == pytest.approx(expit([test.effect[0], *test.conf_int()[0]]), abs=1e-4)


@pytest.mark.parametrize("arm", ["federated", "private"])
def test_the_equation_gives_the_risk_that_predict_gives(runs, gappy, arm):
    model = 'splines = { age = 4, dose = 3 }, interactions = [["dose", "male"], ["age", "dose"], ["male", "stage"]]'
    runs.simulate(runs.study("outcome", f"models = [{{ {model} }}]", TOXIC), gappy, "--arms", arm)
    risks = expit(linear_predictor(runs, gappy[:64], knots_in_report(runs)))
    assert runs.predict(arm, gappy[:64])["predictions"].prediction.to_numpy() == pytest.approx(risks, abs=1e-9)


def test_the_equation_and_baseline_give_the_survival_that_predict_gives(runs, gappy):
    settings = 'final_fit = true\nmodels = [{ splines = { age = 3 }, interactions = [["dose", "male"]] }]'
    runs.simulate(runs.study("survival", settings, DEATH), gappy, "--arms", "federated")
    knots = knots_in_report(runs)
    assert knots["age"] == pytest.approx(gappy.age.quantile([0.1, 0.5, 0.9]).to_numpy(), abs=0.6)
    baseline = runs.result("baseline-survival").set_index("years").baseline_survival[2.0]
    expected = baseline ** np.exp(linear_predictor(runs, gappy[:15], knots))
    assert runs.predict("federated", gappy[:15])["predictions"].survival_2y.to_numpy() == pytest.approx(
        expected, abs=1e-9
    )


def test_what_missing_means_does_not_depend_on_the_declared_range(runs, gappy):
    found = []
    for top in (80, 500):
        columns = TOXIC.replace("[20, 80]", f"[20, {top}]")
        runs.simulate(runs.study("outcome", "final_fit = true", columns), gappy, "--arms", "pooled")
        found.append((runs.result("model-ratios-pooled").iloc[-1], runs.result("coefficients").coefficient))
    (ratio, equation), (other_ratio, other_equation) = found
    terms = by_hand(gappy, runs.result("coefficients").term, {}).assign(dose=gappy.dose.fillna(gappy.dose.mean()))
    peer = sm.Logit(gappy.toxic, terms).fit(disp=0)
    assert list(ratio.iloc[:2]) == ["dose: missing", f"against {gappy.dose.mean():.4g} Gy"]
    assert [ratio["Odds ratio"], other_ratio["Odds ratio"]] == pytest.approx([np.exp(peer.params.iloc[-1])] * 2, 1e-4)
    assert ratio["In the equation"] == pytest.approx(np.exp(equation.iloc[-1] - equation.iloc[-2] * gappy.dose.mean()))
    assert equation.to_numpy() == pytest.approx(other_equation.to_numpy(), abs=1e-6)


def test_imputation_is_least_squares_on_those_who_have_a_value(runs, gappy):
    gappy["dose"] = (0.6 * gappy.dose + 0.3 * gappy.age).round(1)
    settings = 'final_fit = true\nimpute = ["dose", "stage"]\nmodels = [{ learners = [{ penalty = 0 }] }]'
    runs.simulate(runs.study("outcome", settings, TOXIC), gappy, "--arms", "federated")
    equation, completed = runs.result("coefficients"), by_hand(gappy, runs.result("coefficients").term, {})
    assert not equation.term.str.contains("missing").any()
    for target, rule in runs.result("imputation").groupby("Imputed"):
        known, sources = gappy[target.split(":")[0]].notna(), by_hand(gappy, rule.term, {})
        peer = sm.OLS(completed[target][known], sources[known]).fit()
        assert rule.coefficient.to_numpy() == pytest.approx(peer.params.to_numpy(), abs=1e-4)
        completed.loc[~known, target] = peer.predict(sources[~known])
    peer = sm.Logit(gappy.toxic, completed).fit(disp=0)
    assert equation.coefficient.to_numpy() == pytest.approx(peer.params.to_numpy(), abs=1e-4)
    predicted = runs.predict("federated", gappy[:19])["predictions"].prediction
    assert predicted.to_numpy() == pytest.approx(peer.predict()[:19], abs=1e-5)


def test_a_patient_unlike_the_training_patients_is_named(runs, patients):
    runs.simulate(runs.study("outcome", "", TOXIC), patients, "--arms", "federated,private", "--epsilon", "30")
    new = patients[:4].assign(dose=[41, 69, 22, 55], stage=["I", "II", "III", None])
    remarks = runs.predict("federated", new)["predictions"].outside_training.fillna("")
    assert list(remarks[:2]) == ["", ""]
    assert remarks[2].startswith("dose is 22 Gy, and nearly all training patients had 40.")
    assert remarks[3] == "stage is missing, as it was for no training patient"
    assert list(runs.predict("private", new)["predictions"].outside_training.notna()) == [False, False, True, False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("models = [{ splines = { male = 3 } }]", "male is not a number"),
        ("models = [{ splines = { age = 2 } }]", "needs 3 to 7 knots"),
        ("models = [{ splines = { age = [30, 60, 160] } }]", "lie within its range"),
        ('models = [{ predictors = ["age"], interactions = [["age", "dose"]] }]', '"dose", which is not among'),
        ('models = [{ interactions = [["age", "dose"], ["dose", "age"]] }]', "a pair twice"),
        ('models = [{ interactions = [["age", "age"]] }]', "give it a spline"),
        ('impute = ["age"]', 'needs if_missing = "keep"'),
        ('impute = ["toxic"]', "no model's predictor"),
    ],
)
def test_a_form_that_cannot_be_is_refused_with_the_cause(runs, rtfed, settings, message):
    finished = rtfed("study", "check", runs.study("outcome", settings, TOXIC))
    assert finished.status == 2
    assert message in finished.err


def test_a_logarithm_keeps_its_zeros_or_is_refused(runs, rtfed, patients):
    patients["packs"] = np.maximum(patients.age - 50, 0)
    columns = """[table.columns]
        packs = { type = "number", range = [0, 300] }
        log_packs = { type = "number", range = [-5, 6], log = "packs" }
        dead = { type = "yes-no", outcome = true }"""
    study = runs.study("outcome", "", columns)
    simulated = rtfed("simulate", study, "--data", runs.table(patients), "--out", runs.folder / "out")
    assert simulated.status == 2
    assert f"packs is 0 or less for {(patients.packs == 0).sum()} of the patients" in simulated.err
    with pytest.raises(InputError, match="packs may be 0, which has no logarithm"):
        real_study(study, None)
    study = runs.study("outcome", "final_fit = true", columns.replace('"packs"', '"packs", plus = 1'))
    runs.simulate(study, patients, "--arms", "pooled")
    peer = sm.Logit(patients.dead, sm.add_constant(np.log1p(patients.packs))).fit(disp=0)
    assert runs.result("model-ratios-pooled")["Odds ratio"][0] == pytest.approx(np.exp(peer.params.packs), rel=1e-4)
