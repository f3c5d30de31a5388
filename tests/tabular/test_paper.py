"""The methods of a paper say what this study did, and the checklist claims only what this report holds."""

import re
from dataclasses import replace

import pandas as pd
import pytest

from rtfed.federation.local import LocalFederation
from rtfed.federation.task import Fitted, Results
from rtfed.privacy.release import Part
from rtfed.readers.cohort import find_patients
from rtfed.report.page import Methods, Page, Table
from rtfed.studies.extraction import extract
from rtfed.studies.registry import changed, load_study, load_task, settings_of

PUBLISHED = 'models = [{ equation = { source = "Lee 2020", intercept = -2, coefficients = { age = 0.04 } }%s }]'
FORMS = 'impute = ["dose"]\nmodels = [{ splines = { age = [30, 55, 80] }, interactions = [["male", "dose"]] }]'


@pytest.fixture
def studied(runs, patients, columns):
    """Runs a study without noise, and gives its results and its page."""

    def run(settings="", task="outcome", columns=columns, **changes):
        study = changed(load_study(runs.study(task, settings, columns)), **{"privacy": "none"} | changes)
        kind, settings = load_task(task), settings_of(study)
        cases = extract(kind, settings, find_patients(runs.table(patients[::3]), columns=study.table)).cases
        rows = [case.features for case in cases]
        parts = {name: {Part.TRAINING: rows[n::3][8:], Part.HELD_OUT: rows[n::3][:8]} for n, name in enumerate("ABC")}
        model = kind.fit(sites := LocalFederation(parts), settings)
        scores = {study.arm: kind.validate(model, sites, settings)}
        results = Results(scores, {study.arm: Fitted(model, settings)}, study=study, sites=list(parts))
        return results, list(kind.report(results))

    return run


def paper_of(results, page):
    blocks = load_task(results.study.task).paper(results, page)
    (text,) = (block.text for block in blocks if isinstance(block, Methods))
    (table,) = (block for block in blocks if isinstance(block, Table))
    return text, pd.DataFrame(table.rows, columns=table.headers).set_index("Item")


def test_the_checklist_has_all_52_items_and_points_only_to_files_of_this_report(studied):
    results, page = studied("leave_one_site_out = 3")
    text, items = paper_of(results, page)
    assert (len(items), {int(item.rstrip("abcdefg")) for item in items.index}) == (52, set(range(1, 28)))
    assert set(re.findall(r"(?:tables|figures)/[^,)]+", " ".join(items.Where))) <= Page("", page).files().keys()
    assert all(f"{topic}. " in text for topic in re.findall(r"Methods: ([^;]+)", ";".join(items.Where)))
    assert list(items.Status[["12d", "22", "23b"]]) == ["answered"] * 3
    assert list(items.Status[["1", "17", "20c"]]) == ["left to the authors", "left to the authors", "does not apply"]
    assert "internal-external validation" in text

    bare_text, bare = paper_of(results, [])
    assert set(bare.Status[["12d", "12e", "20a", "20b", "21", "22", "23a", "23b"]]) == {"left to the authors"}
    assert not re.search("internal-external|Decision curves|AUC|ratio that", bare_text)


def test_the_methods_give_the_forms_the_missing_values_and_the_eligibility(studied, columns):
    columns = columns.replace("[20, 80] }", '[20, 80], if_missing = "keep" }').replace(
        '"III"] }', '"III"], fill = "I" }'
    )
    rules = '[[table.eligible]]\ncolumn = "age"\nat_least = 28'
    text, _ = paper_of(*studied(f"final_fit = true\n{FORMS}", columns=f"{columns}\n{rules}", held_out=0.25))
    for said in (
        "eligible if age is at least 28",
        "left out if they lacked age, male, dead or days.",
        "we took stage as I",
        "dose were imputed",
        "spline of age had knots at 30, 55 and 80",
        "interaction of male with dose",
        "other numbers entered linearly",
        "ridge penalty of 5",
        "about 25%",
        "fitted again on all patients",
        "no formal guarantee",
    ):
        assert said in text
    assert not re.search("indicator term|differentially|by site|SIMULATED", text)


def test_a_published_equation_is_validated_or_recalibrated_and_never_developed(studied):
    text, items = paper_of(*studied(PUBLISHED % ""))
    assert "We validated a prediction model externally" in text
    assert "(Lee 2020), which was not updated" in text
    assert not re.search("held out|penalty|optimism", text)
    assert list(items.Status[["12c", "12g", "24"]]) == ["does not apply", "answered", "does not apply"]
    text, items = paper_of(*studied(PUBLISHED % ", recalibrate = true"))
    assert re.search("recalibrated as the one term.*without a penalty", text)
    assert items.Status["24"] == "answered"


def test_a_model_without_an_equation_is_scored_on_the_held_out_and_leaves_item_22_to_the_authors(studied):
    text, items = paper_of(*studied('models = [{ learners = [{ kind = "tree", depth = 2 }] }]'))
    assert "a decision tree (depth at most 2)" in text
    assert not re.search("optimism|linearly|penalty", text)
    assert items.Status["22"] == "left to the authors"


def test_the_guarantee_is_stated_as_it_holds_and_a_simulation_has_none(studied):
    results, page = studied("by_centre = true")
    (fitted,), (scores,) = results.models.values(), results.scores.values()
    study = changed(results.study, privacy="private", epsilon=2.0, honest_sites="majority")
    private = replace(results, study=study, scores={"private": scores}, models={"private": fitted})
    text, _ = paper_of(private, page)
    assert re.search("differentially private.*epsilon 2 .*at least 2 are honest.*asks for by site", text)
    text, _ = paper_of(replace(private, simulation=True, simulated_data=True), page)
    assert text.startswith("Design. THE DATA ARE SIMULATED")
    assert not re.search("differentially|No patient record left", text)
    evaluation = changed(study, evaluate_only=True, start_from="ab" * 32)
    text, items = paper_of(replace(private, study=evaluation), page)
    assert "ab" * 32 in text
    assert not re.search("held out|ridge|We developed", text)
    assert items.Status["12a"] == "does not apply"
    assert "validated a prediction model externally" in text
    text, _ = paper_of(replace(private, study=evaluation, developed_at=["B", "D"]), page)
    assert "also developed the model (B)" in text
    assert "externally" not in text


def test_the_methods_of_a_survival_study_name_only_the_estimators_that_it_used(studied, patients, columns):
    text, items = paper_of(*studied(task="survival"))
    assert re.search("with no competing event.*proportional hazards.*Kaplan-Meier method.*Crowson", text, re.S)
    assert "Aalen" not in text
    assert list(items.Status[["20a", "22"]]) == ["answered"] * 2
    patients["toxic"] &= 1 - patients.dead
    settings, toxic = (
        'models = [{ event = "dead", competing = "toxic" }]',
        'toxic = { type = "yes-no", outcome = true }',
    )
    text, _ = paper_of(*studied(settings, "survival", columns + toxic))
    assert re.search("toxic as a competing event.*cause-specific.*Aalen-Johansen.*Wolbers", text, re.S)
    assert "Survival was estimated" not in text


def test_an_lkb_model_is_described_by_its_dose_and_given_in_full_by_its_parameters(studied, columns):
    toxic = 'toxic = { type = "yes-no", outcome = true }'
    text, items = paper_of(*studied('models = [{ event = "toxic", lkb = "dose" }]', columns=columns + toxic))
    assert re.search(r"one predictor was dose \(Gy\).*Lyman.* TD50 and m were fitted by maximum likelihood", text)
    assert "ridge" not in text
    assert items.Status["22"] == "answered"
