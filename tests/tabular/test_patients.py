"""The flow of patients, the first table by outcome and the missing values, against pandas on the pooled rows."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter, KaplanMeierFitter

from rtfed.federation.protocol import Total
from rtfed.privacy.release import Aside, Part
from rtfed.report.page import Page
from rtfed.schema.columns import TableSchema
from rtfed.studies.registry import budget_of, changed, load_study, settings_of
from rtfed.tabular import flow, summary
from rtfed.tabular.flow_pages import flow_blocks
from rtfed.tabular.missing_pages import missing_blocks
from rtfed.tabular.settings import Columns

MODELS = Path(__file__).parents[1] / "formats" / "1" / "models"
COLUMNS = """
[table]
eligible = [{ column = "age", at_least = 30 }, { column = "stage", none_of = ["IV"] }, { column = "age", at_most = 85 }]
[table.columns]
age = { type = "number", unit = "years", range = [0, 100] }
male = { type = "yes-no", fill = "no" }
stage = { type = "category", levels = ["I", "II", "III", "IV"] }
dose = { type = "number", unit = "Gy", range = [20, 80] }
weight = { type = "number", unit = "kg", range = [30, 200], if_missing = "keep" }
dead = { type = "yes-no", outcome = true }
"""


@pytest.fixture
def untidy(patients):
    frame = patients.astype({"male": float, "dead": float}).assign(weight=50 + patients.index % 47.0)
    frame.loc[0::20, "stage"] = "IV"
    frame.loc[1::17, "dose"] = np.nan
    frame.loc[2::40, "dose"] = 7000
    frame.loc[3::23, "dead"] = np.nan
    frame.loc[4::9, "male"] = np.nan
    frame.loc[5::8, "weight"] = np.nan
    return frame


def reasons_of(frame):
    """In the order of the study's rules, and then of its columns."""
    tests = [frame.age < 30, frame.stage == "IV", frame.age > 85, ~frame.dose.between(20, 80), frame.dead.isna()]
    return pd.Series(np.select(tests, ["age", "stage", "age", "dose", "dead"], ""), frame.index)


def flow_of(runs):
    return runs.result("flow").set_index(["Step", "Detail"])


def test_without_noise_the_flow_and_the_tables_are_those_of_the_pooled_rows(runs, untidy):
    runs.simulate(runs.study("outcome", columns=COLUMNS), untidy, "--arms", "federated")
    reasons, counts = reasons_of(untidy), flow_of(runs).Patients
    kept = untidy[reasons == ""]
    assert counts["Assessed", "all"] == len(untidy)
    assert counts["Eligible", "all"] == (~reasons.isin(["age", "stage"])).sum()
    assert counts["Not eligible", "age is below 30 or above 85"] == (reasons == "age").sum()
    assert counts["Not eligible", "stage is IV"] == (reasons == "stage").sum()
    assert counts["A value is missing or invalid", "dose"] == (reasons == "dose").sum()
    assert counts["The outcome is missing or invalid", "dead"] == (reasons == "dead").sum()
    assert (counts["Analysed", "all"], counts["Analysed", "with dead = yes"]) == (len(kept), kept.dead.sum())
    assert (counts["Training", "all"], counts["Held out", "all"]) == (runs.result("sites")["Trained on"].sum(), 48)
    assert counts["Training", "with dead = yes"] + counts["Held out", "with dead = yes"] == kept.dead.sum()
    assert f"{len(untidy)}<" in (runs.folder / "out" / "figures" / "flow.svg").read_text()

    table = runs.result("patients-by-outcome").set_index("Unnamed: 0")
    for place, (_, group) in zip((2, 0), kept.groupby("dead"), strict=True):
        found = table.iloc[:, place : place + 2]
        assert found.loc["Patients"].iloc[0] == len(group)
        assert found.loc["dose, mean (Gy)"].tolist() == pytest.approx([group.dose.mean(), group.dose.std()], rel=1e-4)
        assert found.loc["weight, mean (kg)"].iloc[0] == pytest.approx(group.weight.mean(), rel=1e-4)
        third = group.stage == "III"
        assert found.loc["stage: III (%)"].tolist() == pytest.approx([100 * third.mean(), third.sum()], rel=1e-4)

    missing = runs.result("missing-values").set_index("Column")
    assert missing["Missing in those analysed"].to_dict() == kept[missing.index].isna().sum().to_dict()
    assert missing["Left out for it"]["dose"] == (reasons == "dose").sum()
    assert missing["If it is missing"]["male"] == "filled in with no"


def test_a_reason_of_few_patients_is_a_range_and_no_total_gives_it_away():
    declared = Columns(table=TableSchema(columns={"male": {"type": "yes-no"}, "dead": {"type": "yes-no"}}))
    sums = np.array([[100.0, 0, 60, 40, 0, 70, 30]])
    pages = []
    for lacking in (1, 4):
        reasons = summary.kept(Total(np.array([lacking, 12.0, 0, 0])))
        described = summary.Summary(np.frombuffer(b"[]", np.uint8), sums, np.zeros(1), reasons=reasons)
        pages.append([*flow_blocks(declared, described, None, 0), *missing_blocks(declared, described)])
    assert Page("", pages[0]).files() == Page("", pages[1]).files()
    assert b"Assessed,all,,113,116" in Page("", pages[0]).files()["tables/flow.csv"]


@pytest.mark.parametrize("told_by", ["the events", "a grouping"])
def test_a_small_level_is_not_covered_by_one_that_the_report_gives_elsewhere(told_by):
    """Three died. With 100 and 30 both given, of 133, that would follow."""
    columns = {
        "status": {"type": "category", "levels": ["none", "relapse", "death"], "outcome": told_by == "the events"}
    }
    sums = [133.0, 0, 100, 30, 3]
    if told_by == "a grouping":
        columns["relapsed"] = {"type": "yes-no", "group": "status", "groups": {"yes": ["relapse"]}, "other": "no"}
        sums += [0, 103, 30]
    declared = Columns(table=TableSchema(columns=columns))
    described = summary.Summary(np.frombuffer(b"[]", np.uint8), np.array([sums]), np.zeros(1))
    ((_, figures),) = summary.reported(declared, described)
    assert [figure.sd_or_count for figure in figures] == pytest.approx([math.nan] * 3 + sums[6:], nan_ok=True)


def test_one_missing_value_leaves_each_groups_mean_but_a_mean_of_few_is_hidden_with_the_other():
    weight = {"type": "number", "range": [0.0, 100.0], "if_missing": "keep"}
    declared = Columns(table=TableSchema(columns={"weight": weight}))

    def means(missing):
        groups = [Total(np.array([40.0, missing, 0, 0])), Total(np.array([150.0, 0, 0, 0]))]
        found = summary.reported_among(declared, Total(groups[0].value + groups[1].value), groups)
        return [figures[0].value for _, figures in found]

    assert means(1) == [50, 50, 50]
    assert means(37) == pytest.approx([50, math.nan, math.nan], nan_ok=True)


def test_a_dose_that_every_patient_must_have_is_not_given_as_missing_by_the_noise():
    settings = settings_of(load_study("outcome"))
    total = Total(np.full(summary.release(settings, share=1, by_site=False).size, 90.0), noise_sd=10)
    ((_, figures),) = summary.reported_among(settings, total, [])
    assert [figure.level for figure in figures if figure.column == "Mandible:D30%"] == [None]


def test_a_noisy_total_is_never_below_the_reasons_that_are_listed_under_it():
    total = flow.together(flow.Count.of(patients, noise_sd=5) for patients in (40, -9, -6, 2))
    assert total.estimate == pytest.approx((40, 27 - 19.6, 27 + 19.6), abs=0.01)


def test_the_events_of_neither_part_are_given_if_those_of_one_are_few():
    training, held_out = flow.split_exactly(200, 30, Total(np.array([40.0, 3.0])))
    assert (training.patients.known, held_out.patients.known) == (160, 40)
    assert math.isnan(training.events.known) and math.isnan(held_out.events.known)


@pytest.mark.parametrize("task", ["outcome", "survival", "describe"])
def test_counting_those_left_out_costs_them_a_tenth_and_the_others_nothing(task):
    study = load_study(task)
    with_flow, without = (
        budget_of(study),
        budget_of(changed(study, settings={**study.settings, "count_left_out": False})),
    )
    assert [line for line in with_flow.outline() if "left-out" not in line] == without.outline()
    assert without.cost(Aside.LEFT_OUT, order=2.5) == 0
    assert with_flow.cost(Aside.LEFT_OUT, order=2.5) == pytest.approx(without.cost(Part.TRAINING, order=2.5) / 10)


def test_noisy_shares_are_the_nearest_that_add_up_to_all():
    declared = Columns(table=TableSchema(columns={"stage": {"type": "category", "levels": ["I", "II", "III", "IV"]}}))
    total = Total(np.array([100.0, 0, 90, 42, -12, -20]), noise_sd=15)
    ((_, figures),) = summary.reported_among(declared, total, [])
    assert [figure.value for figure in figures] == pytest.approx([74, 26, 0, 0])


@pytest.mark.parametrize(("task", "privacy"), [("outcome", "private"), ("survival", "none")])
def test_an_external_validation_describes_its_own_patients_beside_the_development_cohort(
    task, privacy, runs, rtfed, patients, columns
):
    runs.simulate(runs.study(task, columns=columns), patients, "--arms", "pooled")
    model = (runs.folder / "out" / "models" / "pooled.rtfed").rename(runs.folder / "model.rtfed")
    draft = rtfed("study", "new", task, "--model", model, "--evaluate-only").out
    study = runs.folder / "validation.toml"
    study.write_text(draft.replace("epsilon = 4.0", f'privacy = "{privacy}"\nepsilon = 1000.0'))
    older = patients[patients.age > 50].assign(dose=lambda frame: frame.dose.mask(frame.index % 20 == 0))
    runs.simulate(study, older, "--model", model)
    kept = older.dropna()
    table = runs.result("patients").set_index("Unnamed: 0").Value
    assert table["Patients"] == len(kept)
    assert flow_of(runs).Patients["Assessed", "all"] == pytest.approx(len(older), abs=2)
    both = runs.result("development-and-validation").set_index("Unnamed: 0").loc["age, mean (years)"]
    assert [both.Development, both.Validation] == pytest.approx([patients.age.mean(), kept.age.mean()], abs=0.1)
    if task == "survival":
        two_years = runs.result("model-cohorts").set_index(["Patients", "Unnamed: 1"]).Estimate
        peer = KaplanMeierFitter().fit(kept.days, kept.dead).predict(2 * 365.25)
        assert two_years["validation", "Without the event at 2 y (%)"] == pytest.approx(100 * peer, abs=0.2)


@pytest.mark.parametrize("name", ["outcome/logistic-private", "survival/hazard-exact"])
def test_a_model_of_the_first_release_can_be_validated(name, rtfed, tmp_path):
    model, study = MODELS / f"{name}.rtfed", tmp_path / "validation.toml"
    study.write_text(rtfed("study", "new", model.parent.name, "--model", model, "--evaluate-only").out)
    finished = rtfed("simulate", study, "--model", model, "--out", tmp_path / "out")
    assert finished.status == 0, finished.err
    both = pd.read_csv(tmp_path / "out" / "tables" / "development-and-validation.csv").iloc[0]
    assert both.Development < 1000 < both.Validation


def test_a_description_gives_the_cumulative_incidence_and_the_follow_up_of_lifelines(runs, patients, columns):
    """Within what a monthly grid allows."""
    kinds = np.where(patients.index % 3 == 0, 2, 1) * patients.dead
    frame = patients.assign(
        status=np.array(["none", "relapse", "death"])[kinds], days=patients.days - patients.index / 999
    )
    frame.loc[:9, "male"] = np.nan
    status = 'status = { type = "category", levels = ["none", "relapse", "death"], outcome = true }'
    curves = 'curves = [{ time = "days", event = "status", level = "Relapse", competing = ["death"] }]'
    runs.simulate(runs.study("describe", curves, columns + status), frame, "--arms", "pooled")
    days, kinds = frame.days[10:], kinds[10:]
    for name, kind in (("incidence-1", 1), ("competing-incidence-1", 2)):
        peer = AalenJohansenFitter(calculate_variance=False).fit(days, kinds, kind).cumulative_density_.iloc[:, 0]
        expected = [100 * peer.asof(years * 365.25) for years in (1, 2, 5)]
        assert runs.result(name).Estimate.tolist() == pytest.approx(expected, abs=0.2)
    reverse = KaplanMeierFitter().fit(days, kinds == 0).median_survival_time_
    assert runs.result("follow-up-1").iloc[0, 1] == pytest.approx(reverse / 365.25 * 12, abs=1)
    assert flow_of(runs).Patients["A value is missing or invalid", "male"] == 10
    assert runs.result("patients-by-outcome")["status: relapse"][0] == (kinds == 1).sum()


def test_a_description_names_the_noise_for_what_it_hides_and_draws_no_empty_plot(runs, patients, columns):
    study = runs.study("describe", 'organs = ["Brainstem"]', columns)
    runs.simulate(study, patients, "--arms", "private", "--epsilon", "0.1")
    page = (runs.folder / "out" / "report.html").read_text()
    assert "The noise hides the distribution of: age, dose, days" in page
    assert "The noise hides the DVH of: Brainstem" in page
    assert "oo few" not in page
    assert {file.stem for file in (runs.folder / "out" / "figures").iterdir()} <= {"flow", "arms"}
