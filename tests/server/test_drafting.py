"""`rtfed study new --from`, on simulated patients whose true events are known."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rtfed.readers.cohort import find_patients
from rtfed.studies.model_file import load_model
from rtfed.studies.registry import load_study, settings_of
from rtfed.tabular.rows import row_of

PATIENTS = 120
RNG = np.random.default_rng(0)
EVENT = RNG.random(PATIENTS) < 0.4
DAYS = RNG.integers(10, 3000, PATIENTS)
BEFORE = {"id": range(PATIENTS), "age": RNG.integers(30, 90, PATIENTS), "smoker": RNG.integers(0, 2, PATIENTS)}


@pytest.fixture
def new(rtfed, tmp_path):
    def new(task, columns, *outcomes):
        pd.DataFrame(BEFORE | columns).to_csv(table := tmp_path / "table.csv", index=False)
        done = rtfed("study", "new", task, "--from", table, *(f"--outcome={given}" for given in outcomes))
        (tmp_path / "study.toml").write_text(done.out, encoding="utf-8")
        return done

    return new


def drafted(folder):
    """The endpoint, and each patient's values as the drafted study reads them."""
    study = load_study(folder / "study.toml")
    rows = [record.load().clinical for record in find_patients(folder / "table.csv", columns=study.table)]
    return settings_of(study).endpoints[0], rows


@pytest.mark.parametrize(
    ("header", "with_event", "without", "given", "said"),
    [
        ("Died", 1, 0, (), "yes or 1"),
        ("censored", 0, 1, (), "no or 0"),
        ("censored", "FALSE", "TRUE", ("censored",), "no or 0"),
        ("alive", "no", "yes", (), "no or 0"),
        ("Vital status", "Dead", "Alive", (), "Dead"),
        ("status", "relapse", "censored", (), "relapse"),
        ("status", 2, 1, ("status=2",), "2"),
        ("status", 1, 2, ("status=1",), "1"),
        ("cens", 1, 0, ("cens=1",), "yes or 1"),
    ],
)
def test_a_drafts_event_is_the_true_one_and_its_meaning_is_said(
    new, tmp_path, header, with_event, without, given, said
):
    done = new("survival", {"os_days": DAYS, header: np.where(EVENT, with_event, without)}, *given)
    endpoint, rows = drafted(tmp_path)
    assert [row[endpoint.event] for row in rows] == list(EVENT)
    assert [row[endpoint.time] for row in rows] == list(DAYS)
    assert {item.column for item in endpoint.inputs} == {"age", "smoker"}
    assert f"The event is where it is {said}." in done.err
    assert done.err.count("Guessed") == 2 - len(given)


@pytest.mark.parametrize(
    ("columns", "given", "asked"),
    [
        ({"os_days": DAYS, "status": EVENT + 1}, (), 'status holds 1 and 2, .* --outcome "status=VALUE"'),
        ({"os_days": DAYS, "local_control": EVENT + 0}, (), "local_control holds 0 and 1"),
        ({"os_days": DAYS, "status": np.where(EVENT, "lost", "alive")}, (), "does not say which means the event"),
        ({"os_days": DAYS, "status": EVENT + 1}, ("status",), "status holds 1 and 2"),
        ({"os_days": DAYS, "status": EVENT + 1}, ("status=3",), "expected some of 1, 2"),
        ({"os_days": DAYS, "status": DAYS % 3}, ("status",), "status holds 0, 1 and 2"),
        ({"os_days": DAYS, "status": DAYS % 3}, ("status=1",), 'holds 0, 2. .* --outcome "status=1/VALUE"'),
        ({"os_days": DAYS, "status": DAYS % 3}, ("status=1/0,2",), "neither the event nor censoring"),
        ({"os_days": DAYS, "cens": EVENT + 0}, (), "which means the event"),
        ({"os_days": DAYS, "relapse_free": EVENT + 0}, (), "which means the event"),
        ({"os_days": DAYS, "death": EVENT, "relapse": ~EVENT}, (), "It could be death, relapse"),
        ({"os_days": DAYS, "chemo": EVENT}, (), "which column is the event. It could be smoker, chemo"),
        ({"time": DAYS, "dead": EVENT}, (), "in which unit .* --outcome time=days"),
        ({"os_days": DAYS, "pfs_days": DAYS // 2, "dead": EVENT}, (), "It could be os_days, pfs_days"),
    ],
)
def test_an_endpoint_that_the_table_leaves_open_is_asked_for(new, columns, given, asked):
    done = new("survival", columns, *given)
    assert (done.status, done.out) == (2, "")
    assert pd.Series([done.err]).str.contains(asked).all(), done.err


def test_a_times_unit_and_several_values_of_the_event_can_be_given(new, tmp_path):
    new("survival", {"time": DAYS / 30, "grade": DAYS % 4}, "grade=2,3", "time=months")
    endpoint, rows = drafted(tmp_path)
    assert [row[endpoint.event] for row in rows] == list(DAYS % 4 >= 2)
    assert load_study(tmp_path / "study.toml").table.columns[endpoint.time].unit == "months"


@pytest.mark.parametrize("task", ["survival", "describe"])
@pytest.mark.parametrize(("given", "kinds"), [("status=1/2", DAYS % 3), ("status=1/", DAYS % 3 == 1)])
def test_a_competing_event_can_be_given(new, tmp_path, task, given, kinds):
    new(task, {"os_days": DAYS, "status": DAYS % 3}, given, "os_days")
    settings = settings_of(load_study(tmp_path / "study.toml"))
    patients = [record.load() for record in find_patients(tmp_path / "table.csv", columns=settings.table)]
    assert [settings.endings[0].kind(row_of(patient, settings)) for patient in patients] == list(kinds)


def test_columns_that_give_the_outcome_away_are_left_out_and_named_with_the_reason(new, tmp_path):
    noise = np.random.default_rng(1).normal(size=(3, PATIENTS))
    leaking = {
        "grade": (np.where(EVENT, 2 + DAYS % 3, DAYS % 2), "it alone tells toxicity"),
        "ward": (np.where(EVENT, np.where(DAYS % 2, "a", "d"), np.where(DAYS % 2, "b", "c")), "it alone tells"),
        "steroid_mg": (np.where(EVENT, DAYS % 50, np.nan), "whether it has a value tells toxicity"),
        "months_to_tox": (20 + noise[0].round(1), "its name says"),
        "death": (noise[1] > 0, "its name says"),
    }
    honest = {"dose": (60 + 6 * EVENT + 4 * noise[2]).round(1), "hpv_status": DAYS % 2, "prior_relapse": DAYS % 3}
    columns = {name: values for name, (values, _) in leaking.items()} | honest | {"toxicity": EVENT + 0}
    done = new("outcome", columns, "toxicity")
    assert {item.column for item in drafted(tmp_path)[0].inputs} == {"age", "smoker", *honest}
    for name, (_, reason) in leaking.items():
        assert f"Left out {name}: {reason}" in done.err
        assert f"# [table.columns.{name}]" in done.out


def test_a_second_measure_of_the_time_is_left_out_whatever_its_name(new):
    done = new("survival", {"os_days": DAYS, "dead": EVENT, "span": DAYS + 40 + DAYS % 7})
    assert "Left out span: it is nearly the same as os_days." in done.err


def test_a_description_keeps_every_column_and_needs_no_endpoint(new, tmp_path):
    new("describe", {"os_days": DAYS, "status": EVENT + 1})
    assert list(load_study(tmp_path / "study.toml").table.columns) == ["age", "smoker", "os_days", "status"]


def test_a_legend_in_the_header_tells_the_draft_which_code_is_the_event(new, tmp_path):
    new("survival", {"os_days": DAYS, "status (0=dead, 1=alive)": np.where(EVENT, 0, 1)})
    endpoint, rows = drafted(tmp_path)
    assert [row[endpoint.event] for row in rows] == list(EVENT)


def test_a_validation_has_its_models_title_and_not_the_purpose_of_the_default_study(rtfed, tmp_path):
    file = load_model(Path(__file__).parents[1] / "formats" / "1" / "models" / "survival" / "hazard-exact.rtfed")
    file.with_card(study=file.card.study.model_copy(update={"title": 'A "relapse"'})).save(
        model := tmp_path / "m.rtfed"
    )
    draft = rtfed("study", "new", "survival", "--model", model, "--evaluate-only").out
    assert tomllib.loads(draft)["title"] == 'A "relapse"'
    assert tomllib.loads(draft)["purpose"].startswith("Validate")
    assert "glioma" not in draft
