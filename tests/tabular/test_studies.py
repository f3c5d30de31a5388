"""The three table tasks from the command line, against statsmodels, lifelines and pandas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import CoxPHFitter
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rtfed.studies.registry import budget_of, changed, load_study, load_task

FEDERATED = "--arms", "federated"
PER_STEP = np.array([10, 1, 1, 1, 10])


def design(frame):
    stages = {stage: frame.stage == stage for stage in ("II", "III")}
    return pd.DataFrame({"age": frame.age, "male": frame.male, **stages, "dose": frame.dose}).astype(float) / PER_STEP


def ratios(runs, name="model"):
    return runs.result(f"{name}-ratios-federated").iloc[:, 2:5].to_numpy()


def cox(predictors, frame, time, stratified):
    rows = pd.concat([predictors, frame[[time, "dead", *["centre"] * stratified]]], axis=1)
    fitted = CoxPHFitter().fit(rows, time, "dead", strata=["centre"] if stratified else None)
    return np.exp(np.column_stack([fitted.params_, fitted.confidence_intervals_]))


def test_two_endpoints_get_the_odds_ratios_of_statsmodels_and_each_site_is_left_out(runs, patients, columns):
    settings = """
        final_fit = true
        leave_one_site_out = 3
        models = [{ name = "death", event = "dead" }, { name = "toxicity", event = "toxic" }]
    """
    study = runs.study("outcome", settings, columns + 'toxic = { type = "yes-no", outcome = true }')
    runs.simulate(study, patients, *FEDERATED)
    for name, event in (("death", "dead"), ("toxicity", "toxic")):
        theirs = sm.Logit(patients[event], sm.add_constant(design(patients))).fit(disp=False)
        expected = np.exp(np.column_stack([theirs.params, theirs.conf_int()]))[1:]
        assert ratios(runs, name) == pytest.approx(expected, abs=1e-4)
    west, x = patients.centre == "West", design(patients)
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=0.2, tol=1e-8)).fit(x[~west], patients.dead[~west])
    left_out = runs.result("left-out-sites").set_index(["Model", "Site"]).AUC
    assert left_out["death", "West"] == pytest.approx(
        roc_auc_score(patients.dead[west], peer.decision_function(x[west])), abs=0.002
    )
    assert float(runs.result("centres")["West"][1]) == pytest.approx(patients.age[west].mean(), abs=0.05)
    assert "South <b>" not in (runs.folder / "out" / "report.html").read_text()


@pytest.mark.parametrize("baseline", ["common", "centre"])
def test_hazard_ratios_on_the_glioma_table_are_within_3_percent_of_cox(runs, real_data, baseline):
    frame = pd.read_csv(real_data / "outcomes/tcga-glioma/cohort.csv")
    frame = frame[frame.groupby("centre").age.transform("size") >= 20]
    names = list(load_study("survival").table.columns)[:7]
    study = runs.folder / "glioma.toml"
    default = load_task("survival").study_file.read_text()
    study.write_text(default.replace("final_fit = false", "final_fit = true").replace('= "common"', f'= "{baseline}"'))
    runs.simulate(study, frame, *FEDERATED)
    x = frame.assign(type=frame.type == "LGG", kps=frame.kps.fillna(80))[names].astype(float)
    expected = cox(x / [10, 1, 1, 1, 10, 10, 10], frame, "os_days_from_rt_end", baseline == "centre")
    print(f"Largest difference: {np.abs(ratios(runs) / expected - 1).max():.1%}")
    assert ratios(runs) == pytest.approx(expected, rel=0.03)


def test_stratified_hazard_ratios_are_those_of_cox_and_a_drifting_ratio_is_noticed(runs, patients):
    patients.loc[patients.male == 1, "days"] = np.ceil(25 * np.sqrt(patients.days))
    runs.simulate(runs.study("survival", 'final_fit = true\nmodels = [{ baseline = "centre" }]'), patients, *FEDERATED)
    assert ratios(runs) == pytest.approx(cox(design(patients), patients, "days", True), rel=0.03)
    p = runs.result("model-proportional-hazards-federated").set_index("Predictor").p
    assert p["male: yes"] == "< 0.001"
    assert float(p["dose"]) > 0.01


@pytest.mark.parametrize("task", ["outcome", "survival"])
def test_with_shuffled_labels_every_arm_scores_at_chance(runs, patients, task):
    patients[["dead", "days"]] = patients[["dead", "days"]].sample(frac=1, random_state=0).to_numpy()
    metrics = runs.simulate(runs.study(task), patients, "--folds", "3")
    assert list(metrics["arms"].values()) == pytest.approx([0.5] * 5, abs=0.07)


def test_a_genetic_search_inside_the_folds_finds_nothing_in_shuffled_times(runs, patients):
    patients[["dead", "days"]] = patients[["dead", "days"]].sample(frac=1, random_state=0).to_numpy()
    study = runs.study("survival", 'models = [{ method = "svr", search = { generations = 3, population = 8 } }]')
    assert runs.simulate(study, patients, "--folds", "2", "--arms", "pooled")["arms"]["pooled"] == pytest.approx(
        0.5, abs=0.06
    )


def test_the_genetic_search_runs_through_the_gates_and_keeps_the_predictor_that_matters(runs, patients):
    patients["days"] = np.ceil(3000 - 30 * patients.age + patients.days / 10)
    study = runs.study("survival", 'models = [{ method = "svr", search = { generations = 4, population = 8 } }]')
    arms = runs.simulate(study, patients, "--arms", "federated,private,adapted")["arms"]
    assert min(arms.values()) > 0.8
    assert "age" in runs.result("model-search").Predictors[0]
    predicted = runs.predict("federated", patients[:12].drop(columns=["dead", "days"]))["predictions"].prediction
    assert np.abs(predicted - patients.days[:12]).median() < 120


def test_selection_runs_through_the_gates_and_explanations_add_up_for_a_tree(runs, patients):
    patients["dead"] = (np.abs(patients.dose - 55) > 8).astype(int)
    study = runs.study("outcome", 'models = [{ folds = 2, learners = [{ kind = "logistic" }, { kind = "tree" }] }]')
    assert runs.simulate(study, patients, "--arms", "federated,private")["arms"]["federated"] > 0.93
    files = runs.predict("federated", patients[:3].drop(columns=["dead", "days"]))
    totals = files["explanations"].groupby("patient_id").contribution.sum()
    assert totals.to_numpy() == pytest.approx(files["predictions"].prediction.to_numpy())
    assert files["predictions"].main_reasons.str.startswith("dose").any()


def test_predicted_mean_survival_is_that_of_cox_and_what_if_stays_inside_the_doses_seen(runs, patients):
    runs.simulate(runs.study("survival", "final_fit = true\nmodels = [{ penalty = 0 }]"), patients, *FEDERATED)
    files = runs.predict("federated", patients[:2].drop(columns=["dead", "days"]))
    theirs = CoxPHFitter().fit(pd.concat([design(patients), patients[["days", "dead"]]], axis=1), "days", "dead")
    expected = theirs.predict_survival_function(design(patients)[:2], times=np.arange(1826)).sum()
    assert files["predictions"].prediction.to_numpy() == pytest.approx(expected.to_numpy(), rel=0.03)
    curve = files["what-if"].query("patient_id == 'p0'")
    assert patients.dose.min() <= curve.value.min() < 42 < 68 < curve.value.max() <= patients.dose.max()
    assert curve.prediction.is_monotonic_increasing


def test_describe_gives_the_figures_of_pandas_and_finds_an_unusual_patient(runs, patients):
    assert list(runs.simulate(runs.study("describe"), patients)["arms"]) == ["alone", "pooled", "federated", "private"]
    metrics = runs.simulate(runs.study("describe"), patients, *FEDERATED)
    assert metrics["arms"]["federated"] == pytest.approx(0, abs=1e-6)
    table = runs.result("patients").set_index("Unnamed: 0")
    assert table.Value["Patients"] == 360
    assert list(table.loc["age, mean (years)"][["Value", "SD or count"]]) == pytest.approx(
        [patients.age.mean(), patients.age.std()]
    )
    assert table.Value["stage: III (%)"] == pytest.approx(100 * (patients.stage == "III").mean())
    medians = runs.result("quantiles").query("Quantile == 'median'").set_index("Column").Value
    assert medians["dose"] == pytest.approx(patients.dose.median(), abs=0.15)
    assert runs.result("log-rank-1").p[0] == "< 0.001"
    patients.loc[1, "age"] = 5
    rarest = runs.predict("federated", patients[:20])["predictions"].sort_values("prediction").iloc[0]
    assert (rarest.patient_id, rarest.rarest) == ("p1", "age 5 years")


def test_a_ratio_that_is_lost_in_the_noise_is_not_given(runs, patients):
    runs.simulate(runs.study("outcome"), patients, "--arms", "private", "--epsilon", "0.5")
    table = runs.result("model-ratios-private")
    assert set(table.Note) == {"lost in the noise"}
    assert table[["Odds ratio", "95% from", "to", "p"]].isna().all().all()
    assert "must not be quoted as an effect" in (runs.folder / "out" / "report.html").read_text()


def test_a_private_study_that_pays_for_every_extra_keeps_to_its_plan(runs, patients):
    settings = """
        by_centre = true
        final_fit = true
        leave_one_site_out = 3
        models = [{ baseline = "centre", steps = 4 }]
    """
    runs.simulate(runs.study("survival", settings), patients, "--arms", "private", "--epsilon", "40")
    assert runs.result("left-out-sites")["C-index"].between(0.6, 0.85).all()
    assert "not stratified by centre" in (runs.folder / "out" / "report.html").read_text()


@pytest.mark.parametrize("task", ["outcome", "survival"])
def test_a_site_without_events_a_constant_column_and_an_empty_level_leave_the_other_ratios_right(runs, patients, task):
    patients.loc[patients.centre == "North", "dead"] = 0
    patients["male"], patients["stage"] = 1, patients.stage.replace("II", "I")
    metrics = runs.simulate(runs.study(task, "final_fit = true"), patients, "--arms", "alone,federated,adapted")
    x = design(patients)[["age", "III", "dose"]]
    if task == "outcome":
        theirs = sm.Logit(patients.dead, sm.add_constant(x)).fit(disp=False)
        expected = np.exp(np.column_stack([theirs.params, theirs.conf_int()]))[1:]
    else:
        expected = cox(x, patients, "days", False)
    table = runs.result("model-ratios-federated")
    assert list(table.Note[1:3]) == ["cannot be estimated"] * 2
    assert ratios(runs)[[0, 3, 4]] == pytest.approx(expected, rel=0.02)
    assert metrics["sites"]["alone"]["North"] is None


@pytest.mark.parametrize("task", ["outcome", "survival"])
def test_check_tells_a_site_what_is_odd_about_its_table(runs, patients, columns, task):
    columns = columns.replace("range = [0, 100] }", "range = [0, 100], optional = true }")
    own = patients[:30].assign(dead=0, male=1).drop(columns="age")
    own.loc[0, "stage"] = "IV"
    study = runs.study(task, columns=columns)
    finished = runs.rtfed("check", runs.table(own), "--study", study, "--out", runs.folder / "check")
    said = " ".join((finished.out + finished.err).split())
    for message in ("dead is yes for none of the 29", "male is yes for every", "age is missing for every", '"IV"'):
        assert message in said
    refused = runs.rtfed(
        "check", runs.table(own.drop(columns="dose")), "--study", study, "--out", runs.folder / "check"
    )
    assert refused.status == 2
    assert "dose" in refused.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('models = [{ predictors = ["days"] }]', "days is known only afterwards"),
        ('models = [{ predictors = ["weight"] }]', '"weight" is not among'),
        ('models = [{ event = "male" }]', "event must name a yes-no column or a category that has outcome = true"),
        ("years = [2, 1]", "years must rise"),
        ("models = []", "at least one model"),
    ],
)
def test_a_wrong_study_is_refused_with_the_cause(runs, settings, message):
    finished = runs.rtfed("simulate", runs.study("survival", settings), "--out", runs.folder / "out")
    assert finished.status == 2
    assert message in finished.err


@pytest.mark.parametrize("task", ["describe", "outcome", "survival"])
def test_no_sites_own_sum_is_visible_unless_the_study_asks(task):
    def visible(**settings):
        budget = budget_of(changed(load_study(task), settings=settings))
        return [name for name, allowance in budget.allowances.items() if allowance.release.by_site]

    assert not visible()
    assert "summary" in visible(by_centre=True)


def test_small_centres_and_patients_without_one_are_left_out_and_repeats_are_averaged(runs, patients):
    patients.loc[:4, "centre"], patients.loc[5, "centre"] = "Tiny", "NA"
    options = "--min-patients", "20", "--arms", "pooled", "--folds", "2"
    once, twice = (runs.simulate(runs.study("outcome"), patients, *options, "--repeats", n) for n in (1, 2))
    assert (list(twice["sites"]["pooled"]), twice["left_out"]) == (["North", "South <b>", "West"], 6)
    assert 0 < abs(once["arms"]["pooled"] - twice["arms"]["pooled"]) < 0.05
    assert list(runs.result("sites")["Scored on"]) == [57, 60, 60]


def test_held_out_patients_in_perfect_order_leave_some_doubt(runs, patients):
    patients["dead"] = (patients.age > 55).astype(int)
    study = runs.study("outcome", 'models = [{ predictors = ["age"] }]')
    metrics = runs.simulate(study, patients[::6], "--arms", "pooled")
    low, high = metrics["intervals"]["pooled"]
    assert (metrics["arms"]["pooled"], high) == (1, 1)
    assert low < 0.9
