"""A model of every task and kind that the first release made still predicts what it did then."""

import tarfile
from pathlib import Path

import pandas as pd
import pydicom
import pytest

from rtfed.studies.model_file import load_model

FOLDER = Path(__file__).with_name("1") / "models"
MODELS = {f"{file.parent.name}/{file.stem}": file for file in sorted(FOLDER.glob("*/*.rtfed"))}
TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
TOLERANCE_GY = {"rtol": 0, "atol": 0.02}
"""Doses are computed in float32, which processors round differently."""


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patients")
    with tarfile.open(FOLDER / "patients.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def test_every_task_of_the_first_release_has_a_model():
    tasks = {"adaptation", "describe", "dose", "kbp", "outcome", "plan-review", "pneumonitis", "survival"}
    assert {load_model(file).card.task for file in MODELS.values()} == tasks


@pytest.mark.parametrize("file", MODELS.values(), ids=MODELS)
def test_a_stored_model_predicts_what_it_did(file, patients, rtfed, tmp_path):
    task = file.parent.name
    done = rtfed("predict", file, patients / ("kbp" if task == "dose" else task), "--out", tmp_path)
    assert done.status == 0, done.err
    name, tolerance = ("dvh.csv", TOLERANCE_GY) if task in ("kbp", "dose") else ("predictions.csv", TOLERANCE)
    then, (now,) = pd.read_csv(file.with_suffix(f".{name}")), map(pd.read_csv, tmp_path.rglob(name))
    figures = [then.columns[0], *then.select_dtypes("number")]  # The other columns are explanations in words.
    assert then[figures[1]].notna().any()
    pd.testing.assert_frame_equal(now[figures], then[figures], **tolerance)
    if task == "dose":
        then, (dose,) = pd.read_csv(file.with_suffix(".dose.csv")), map(pydicom.dcmread, tmp_path.rglob("dose.dcm"))
        dose_gy = dose.pixel_array.ravel()[then.voxel] * float(dose.DoseGridScaling)
        assert dose_gy == pytest.approx(then.dose_gy.to_numpy(), abs=tolerance["atol"])
