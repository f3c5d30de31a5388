"""The main job, as its user runs it, on real patients."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rtfed.studies.model_file import load_model


@pytest.fixture(scope="module")
def run(openkbp, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    data = ["--data", openkbp / "train-pats", "--test-data", openkbp / "validation-pats"]
    subprocess.run([sys.executable, "-m", "rtfed", "simulate", "kbp", *data, "--sites", "3", "--out", out], check=True)
    return out


def test_joining_equals_pooling_and_beats_training_alone(run):
    metrics = json.loads((run / "metrics.json").read_text())
    arms = metrics["arms"]
    assert arms["federated"] == pytest.approx(arms["pooled"], abs=0.01)
    assert arms["federated"] < arms["alone"] < metrics["untrained"]
    assert arms["private"] > arms["federated"]
    assert 70 < metrics["scores"]["pooled"]["band_coverage_percent"] < 90
    assert all(low < arms[arm] < high for arm, (low, high) in metrics["intervals"].items())


def test_the_reported_error_is_that_of_the_predicted_files_against_the_raw_data(run, openkbp, rtfed, tmp_path):
    patients = openkbp / "validation-pats"
    assert rtfed("predict", run / "models" / "pooled.rtfed", patients, "--out", tmp_path).status == 0
    errors_gy = []
    for folder in patients.iterdir():
        dose = pd.read_csv(folder / "dose.csv", index_col=0)["data"]
        for name, curve in pd.read_csv(tmp_path / folder.name / "dvh.csv").groupby("structure"):
            assert curve.volume_percent.tolist() == list(range(1, 100))
            assert all(curve[column].is_monotonic_decreasing for column in ("dose_gy", "low_gy", "high_gy"))
            assert ((curve.low_gy >= 0) & (curve.low_gy <= curve.dose_gy) & (curve.dose_gy <= curve.high_gy)).all()
            voxels = dose.reindex(pd.read_csv(folder / f"{name}.csv", index_col=0).index, fill_value=0)
            errors_gy.append(np.abs(np.percentile(voxels, 100 - curve.volume_percent) - curve.dose_gy)[::2].mean())
    reported = json.loads((run / "metrics.json").read_text())["arms"]["pooled"]
    assert np.mean(errors_gy) == pytest.approx(reported, abs=0.002)


def test_a_prediction_does_not_look_at_the_dose(run, openkbp, rtfed, tmp_path):
    planned = openkbp / "validation-pats" / "pt_201"
    unplanned = shutil.copytree(planned, tmp_path / "pt_201", ignore=shutil.ignore_patterns("dose.csv"))
    for patient, out in ((planned, "a"), (unplanned, "b")):
        assert rtfed("predict", run / "model.rtfed", patient, "--out", tmp_path / out).status == 0
    assert (tmp_path / "a/pt_201/dvh.csv").read_text() == (tmp_path / "b/pt_201/dvh.csv").read_text()


def test_every_model_and_the_page_say_that_they_are_not_private(run):
    per_site = [f"{arm}-{site}" for arm in ("alone", "adapted") for site in (1, 2, 3)]
    cards = {file.stem: load_model(file).card for file in (run / "models").iterdir()}
    assert set(cards) == {"pooled", "federated", "private", *per_site}
    assert not any(card.privacy.private for card in cards.values())
    assert (run / "model.rtfed").read_bytes() == (run / "models" / "private.rtfed").read_bytes()
    page = (run / "report.html").read_text()
    assert "Nothing in this folder is private" in page
    assert set(re.findall(r'(?:src|href)="(\w+:)', page)) == {"data:"}


def test_a_seed_repeats_every_file_exactly_and_another_does_not(openkbp, rtfed, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text('task = "kbp"\n[settings]\nmodel = "paper"\n')

    def files(seed, out):
        options = ["--sites", 2, "--split", "skewed", "--arms", "pooled,private", "--sweep", "1", "--seed", seed]
        assert rtfed("simulate", study, "--data", openkbp / "train-pats", *options, "--out", out).status == 0
        return {file.relative_to(out): file.read_bytes() for file in out.rglob("*.*")}

    first = files(1, tmp_path / "a")
    assert files(2, tmp_path / "b") != first
    assert files(1, tmp_path / "b") == first


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b[:-1] + b"\x7f", lambda b: b"hello"])
def test_a_damaged_model_file_gets_one_message(run, openkbp, rtfed, tmp_path, damage):
    (tmp_path / "model.rtfed").write_bytes(damage((run / "model.rtfed").read_bytes()))
    result = rtfed("predict", tmp_path / "model.rtfed", openkbp / "validation-pats", "--out", tmp_path / "out")
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert "damaged" in result.err


def test_a_prediction_does_not_overwrite_a_studys_report(run, openkbp, rtfed):
    result = rtfed("predict", run / "model.rtfed", openkbp / "validation-pats" / "pt_201", "--out", run)
    assert result.status == 2
    assert "would overwrite" in result.err


def test_a_damaged_csv_leaves_its_patient_out_by_name(run, openkbp, rtfed, tmp_path):
    for name in ("pt_201", "pt_202"):
        shutil.copytree(openkbp / "validation-pats" / name, tmp_path / "in" / name)
    (tmp_path / "in/pt_202/PTV70.csv").write_text(",data\n12x,\n")
    both = rtfed("predict", run / "model.rtfed", tmp_path / "in", "--out", tmp_path / "out")
    assert both.status == 0
    assert "Left out pt_202" in both.err
    refused = rtfed("predict", run / "model.rtfed", tmp_path / "in/pt_202", "--out", tmp_path / "out")
    assert (refused.status, len(refused.err.splitlines())) == (2, 1)
    assert "PTV70.csv is damaged" in refused.err


def test_the_plan_check_finds_8_gy_too_much_and_the_trade_offs_beat_chance(run, openkbp):
    script = Path(__file__).parents[2] / "simulations" / "benchmarks" / "planning_advice.py"
    arguments = openkbp / "validation-pats", openkbp / "train-pats", run / "models" / "pooled.rtfed"
    printed = subprocess.check_output([sys.executable, script, *arguments], text=True)
    untouched, _, raised, model, similar, _, _, luckiest = map(float, re.findall(r"([\d.]+)%", printed))
    assert untouched <= 15
    assert raised >= 80
    assert min(model, similar) > luckiest


@pytest.mark.parametrize("options", [[], ["--target", "Tumor Bed=70"]])
def test_a_breast_plan_is_refused_as_another_body_site(run, dicom_data, rtfed, tmp_path, options):
    result = rtfed("predict", run / "model.rtfed", dicom_data("eclipse-breast"), "--out", tmp_path, *options)
    assert result.status == 2
    assert re.search("another body site.* thorax .*Heart.* head and neck", result.err)
