"""What the table tasks report, hide and forecast when the patients are few."""

import numpy as np
import pytest

from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Total
from rtfed.federation.task import PredictionJob
from rtfed.learners import bounded, symmetric
from rtfed.studies.counting import Count, why_hopeless
from rtfed.studies.forecast import Forecaster, Trust, under
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed_server.results import fit_and_score

TASKS = ["describe", "outcome", "survival"]


def generated(task, count, **changes):
    study = changed(load_study(task), privacy="none", **changes)
    task, settings = load_task(task), settings_of(study)
    return study, [task.features(record.load(), settings, labelled=True) for record in task.demo(settings, 0)[:count]]


@pytest.mark.parametrize(("task", "metric"), [("outcome", "auc"), ("survival", "c_index")])
def test_a_study_that_holds_nobody_out_reports_about_the_score_of_new_patients(task, metric):
    study, rows = generated(task, 1200, held_out=0)
    made = fit_and_score(study, LocalFederation.of(rows[:300]))
    new = load_task(task).score(made.model, LocalFederation.of(held_out=rows[300:]), settings_of(study))[metric]
    assert made.patients == 300
    assert abs(made.scores[metric].value - new.value) < 2 * made.scores[metric].error < 0.07


@pytest.mark.parametrize("task", ["outcome", "survival"])
def test_an_exact_evaluation_on_a_handful_of_patients_reports_no_score(task):
    study, rows = generated(task, 60)
    model, few = fit_and_score(study, LocalFederation.of(rows[8:])).model, LocalFederation.of(held_out=rows[:8])
    task, settings = load_task(task), settings_of(study)
    assert task.metric(settings).name in task.score(model, few, settings)
    assert set(task.evaluate(model, few, settings)) <= {"patients"}


def test_an_exact_description_hides_a_rare_level_and_all_that_would_give_it_away(runs, patients):
    patients["stage"] = np.where(patients.stage == "III", "II", patients.stage)
    patients.loc[:2, ["stage", "centre"]] = "III", "West"
    study = runs.study("describe", 'by_centre = true\ncurves = [{ time = "days", event = "dead", by = "stage" }]')
    runs.simulate(study, patients, "--arms", "federated")
    stages = ["stage: I (%)", "stage: II (%)", "stage: III (%)"]
    whole, centres = (runs.result(name).set_index("Unnamed: 0") for name in ("patients", "centres"))
    assert whole.loc[stages].notna().any(axis=1).tolist() == [False, True, False]
    assert centres.loc[stages].notna().any(axis=1).tolist() == [False, True, False]
    assert centres.drop(stages).notna().all().all()
    curves = runs.result("survival-1").groupby("Patients")
    assert curves.Estimate.count().to_dict() == {"all": 4, "stage: I": 0, "stage: II": 4, "stage: III": 0}
    assert "fewer than five patients" in (runs.folder / "out" / "report.html").read_text()


def test_an_exact_study_gives_no_ratio_for_a_level_of_three_patients(runs, patients):
    patients["stage"] = np.where(patients.stage == "III", "II", patients.stage)
    patients.loc[:2, "stage"] = "III"
    runs.simulate(runs.study("outcome"), patients, "--arms", "pooled")
    ratios = runs.result("model-ratios-pooled").set_index("Predictor")
    assert ratios["Odds ratio"].isna().tolist() == [False, False, False, True, False]
    assert ratios.Note["stage: III"] == "fewer than five patients"


def test_a_description_that_is_lost_in_the_noise_is_no_worse_than_flat_shares(runs, patients):
    few = patients.groupby("centre").head(4)
    metrics = runs.simulate(runs.study("describe"), few, "--arms", "private", "--epsilon", "1")
    levels = [(few.male == 0, 2), (few.male == 1, 2), (few.dead == 0, 2), (few.dead == 1, 2)]
    gaps = [found.mean() - 1 / count for found, count in [*levels, *((few.stage == s, 3) for s in ("I", "II", "III"))]]
    for name, low, high in (("age", 0, 100), ("dose", 20, 80), ("days", 0, 5000)):
        gaps += [(few[name] < low + (high - low) * tenth / 10).mean() - tenth / 10 for tenth in range(1, 10)]
    assert metrics["untrained"] == pytest.approx(100 * np.abs(gaps).mean())
    assert metrics["arms"]["private"] == pytest.approx(metrics["untrained"])


def test_a_survival_model_without_evidence_gives_no_what_if_curves(tmp_path):
    study, rows = generated("survival", 60)
    task, settings = load_task("survival"), settings_of(study)
    model, new = task.fit(LocalFederation.of(rows), settings), [(task.demo(settings, 0)[0].load(), rows[0])]
    lines = []
    for advises in (True, False):
        task.predict(PredictionJob(model, settings, new, tmp_path, advises=advises))
        lines.append([len((tmp_path / f"{name}.csv").read_text().splitlines()) for name in ("predictions", "what-if")])
    assert lines == [[2, 19], [2, 1]]


@pytest.mark.parametrize("task", TASKS)
def test_the_forecast_improves_with_patients_and_with_trust(task):
    forecasters = [Forecaster(under(load_study(task), trust), 8) for trust in Trust]
    gains = np.array(
        [[one.gain(one.expect(patients).score, 0) for patients in (40, 400, 4000, 40_000)] for one in forecasters]
    )
    assert (np.diff(gains, axis=0) >= 0).all()
    assert (np.diff(gains, axis=1) > 0).all()
    assert [forecasters[0].answers(patients) for patients in (40, 40_000)] == [False, True]
    assert [set(forecasters[0].expect(patients).intervals.values()) for patients in (40, 40_000)] == [{False}, {True}]


def test_a_description_that_can_give_a_count_goes_on_where_a_model_would_be_stopped():
    assert not why_hopeless(load_study("describe"), 3, Count(36, 32))
    assert why_hopeless(load_study("outcome"), 3, Count(36, 21))


@pytest.mark.parametrize("task", ["outcome", "survival"])
def test_an_exact_study_gives_no_ratios_from_three_events(runs, patients, task):
    patients["dead"] = 1 * (patients.index < 6)
    study = runs.study(task)
    study.write_text(f'privacy = "none"\nheld_out = 0\n{study.read_text()}')
    runs.simulate(study, patients[::2])
    assert not [*runs.folder.glob("out/*/*-ratios-*")]
    assert "ratios for dead are not given" in (runs.folder / "out" / "report.html").read_text()


def test_a_baselines_tilt_that_is_lost_in_the_noise_costs_no_hazard_ratio():
    """The level, the tilt and a predictor that goes with it, as in the default study."""
    information = Total(symmetric.pack(np.array([[400, 0, 0], [0, 50, 70], [0, 70, 300.0]])), 50)
    as_any, as_nuisance = (
        bounded._one_step(np.zeros(3), Total(np.zeros(3), 5), information, 2, nuisance) for nuisance in (None, 1)
    )
    assert not as_any.known[2]
    assert as_nuisance.known[2]
    assert 1 / 300 < as_nuisance.covariance[2, 2] < 0.15**2
