import csv
import json
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from rtfed.schema.card import Evidence
from rtfed.schema.patient import Patient
from rtfed.schema.prediction import DoseAdvice
from rtfed.studies.model_file import load_model
from rtfed.studies.registry import load_study
from rtfed.tasks.adaptation import demo
from rtfed.tasks.adaptation.methods.nets import Nets
from rtfed.tasks.adaptation.settings import PAPER_MARKERS
from rtfed.tasks.adaptation.task import TASK


def advise(model, patient, settings):
    return TASK.prediction(model, patient, TASK.features(patient, settings, labelled=False), settings)


@st.composite
def any_patient(draw):
    rows, tumour_gy, lung_gy = [], 0.0, 0.0
    coverage, lung_share = draw(st.floats(0.7, 1.4)), draw(st.floats(0.02, 0.7))
    for week in (0, 2, 4):
        dose_gy = draw(st.floats(1, 4))
        row = {name: draw(st.none() | st.floats(0, 1e7) | st.floats(1, 500)) for name in PAPER_MARKERS}
        rows.append(row | {"week": week, "dose_per_fraction": dose_gy, "tumour_geud": tumour_gy, "lung_geud": lung_gy})
        tumour_gy += coverage * 10 * dose_gy * (dose_gy + 10) / 12
        lung_gy += lung_share * 10 * dose_gy
    return Patient("any", rows=tuple(rows))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(any_patient(), st.sampled_from([0, 0.05, 1]), st.sampled_from(["continuous", "three-level"]))
def test_no_recommendation_breaks_the_risk_limit_or_the_total_dose_whatever_the_weights(lungs, patient, damage, state):
    study = lungs.settings.model_copy(update={"state": state})
    nets, rng = Nets.of(study), np.random.default_rng(0)
    weights = np.maximum(lungs.model.weights + rng.normal(0, damage, nets.shape) * nets.used, nets.least)
    q_weights = lungs.model.q_weights + rng.normal(0, damage, lungs.model.q_weights.shape)
    model = replace(lungs.model, weights=weights, q_weights=q_weights)
    advice = advise(model, patient, study)
    doses_gy, control, risk = advice.curves.dose_per_fraction_gy, advice.curves.control, advice.curves.risk
    totals_gy = 10 * (patient.rows[0]["dose_per_fraction"] + patient.rows[1]["dose_per_fraction"] + doses_gy)
    qualifies = (risk <= 0.172) & (np.abs(totals_gy - 74.5) <= 11.5 + 1e-6)
    assert (np.diff([control, risk]) >= 0).all()
    assert isinstance(advice, DoseAdvice)
    if advice.gy_per_fraction is None:
        assert advice.total_gy is None
        assert not qualifies.any()
        assert advice.notes[0].startswith("No dose qualifies")
    else:
        assert qualifies[advice.choice]
        assert advice.gy_per_fraction == doses_gy[advice.choice]
        assert advice.total_gy == pytest.approx(totals_gy[advice.choice])


def test_missing_markers_widen_the_bands_and_are_named(lungs):
    whole = next(p for p in lungs.patients if len(p.rows) == 4 and all(row["tgfb1"] for row in p.rows[:3]))
    bare = replace(whole, rows=tuple(row | dict.fromkeys(PAPER_MARKERS) for row in whole.rows))
    full, empty = (advise(lungs.model, patient, lungs.settings) for patient in (whole, bare))
    narrow, wide = (
        logit([c.control_high, c.risk_high]) - logit([c.control_low, c.risk_low]) for c in (full.curves, empty.curves)
    )
    assert (wide[:, 12] > narrow[:, 12]).all()
    assert "tgfb1" in empty.notes[-1]


def test_a_model_whose_patients_are_lost_in_the_noise_gives_no_dose(lungs):
    blind = replace(lungs.model, received=0 * lungs.model.received)
    assert any(advise(lungs.model, patient, lungs.settings).gy_per_fraction for patient in lungs.patients[:5])
    assert all(advise(blind, patient, lungs.settings).gy_per_fraction is None for patient in lungs.patients[:5])


def test_the_doses_marked_as_received_are_those_of_at_least_five_training_patients(lungs):
    given = Counter(round(float(course.dose_gy[2]), 1) for course in lungs.training if np.isfinite(course.dose_gy[2]))
    assert min(given.values()) < 5
    common_gy = {dose_gy for dose_gy, patients in given.items() if patients >= 5}
    assert set((np.flatnonzero(lungs.model.received) + 10) / 10) == common_gy


def test_a_table_is_scored_by_its_outcomes_and_its_model_gives_doses(lungs, rtfed, tmp_path, monkeypatch):
    monkeypatch.setattr("rtfed.tasks.adaptation.methods.agents.EPISODES", 300)
    study = tmp_path / "study.toml"
    quick = 'gan = true\ngan_steps = 2\nsteps = 6\ndqn_steps = 40\nstate = "three-level"'
    study.write_text(TASK.study_file.read_text().replace("gan = false", quick))
    assert load_study(study).settings["gan"]
    table, out = lungs.write(tmp_path / "courses.csv", lungs.patients[::10]), tmp_path / "out"
    assert (
        rtfed("simulate", study, "--data", table, "--sites", 1, "--arms", "private,adapted", "--out", out).status == 0
    )
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["metric"] == "brier"
    assert not any("reward" in name for name in metrics["scores"]["private"])
    assert "no treatment advice" in (out / "report.html").read_text()

    new = replace(lungs.patients[1], id="new", rows=lungs.patients[1].rows[:-1])
    overdosed = [row | {"dose_per_fraction": 4.0, "tumour_geud": 23.3 * row["week"]} for row in new.rows]
    lungs.write(table, [new, replace(new, id="overdosed", rows=overdosed)])
    proven = load_model(out / "model.rtfed").with_card(evidence=Evidence(score=0.12, untrained=0.14, gain=0.02))
    proven.save(tmp_path / "proven.rtfed")
    assert rtfed("predict", tmp_path / "proven.rtfed", table, "--out", tmp_path / "doses").status == 0
    first, second = csv.DictReader((tmp_path / "doses" / "predictions.csv").read_text().splitlines())
    assert first["patient_id"] == "new"
    assert second["prediction"] == ""
    assert "none keeps the total within 63 to 86 Gy" in second["notes"]
    curves = list(csv.DictReader((tmp_path / "doses" / "curves.csv").read_text().splitlines()))
    assert [float(row["dose_per_fraction_gy"]) for row in curves[:41]] == pytest.approx(np.linspace(1, 5, 41))
    assert first["prediction"] in ([row["dose_per_fraction_gy"] for row in curves if row["qualifies"] == "1"] or [""])


def test_generated_patients_keep_their_hospitals_and_are_scored_by_the_truth(rtfed, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "sites", partial(demo.sites, trained=40, scored=40))
    monkeypatch.setattr("rtfed.tasks.adaptation.methods.agents.EPISODES", 300)
    study = tmp_path / "study.toml"
    study.write_text(TASK.study_file.read_text().replace("gan = false", "gan_steps = 2\nsteps = 4\ndqn_steps = 20"))
    assert rtfed("simulate", study, "--arms", "pooled", "--out", tmp_path).status == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["metric"] == "true_reward"
    sites = list(csv.reader((tmp_path / "tables" / "sites.csv").read_text().splitlines()))[1:]
    assert [row[:3] for row in sites] == [
        [f"hospital-{n}", str(size), "40"] for n, size in enumerate((14, 11, 9, 6), 1)
    ]
    assert "The patients and their outcomes are simulated" in (tmp_path / "report.html").read_text()
