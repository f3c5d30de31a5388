"""`rtfed predict` and `rtfed plan` with a fluence model, on a generated breast in DICOM."""

import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from rtfed.errors import InputError
from rtfed.exporters.research_plan import FILES as PLAN_FILES
from rtfed.exporters.research_plan import fluence_files
from rtfed.federation.local import LocalFederation
from rtfed.phantoms.dicom import write_dicom
from rtfed.phantoms.lifelike.contouring import contoured
from rtfed.phantoms.lifelike.patients import make_lifelike
from rtfed.planning.pencil.engine import PencilBeam
from rtfed.planning.pencil.fields import dose_of
from rtfed.planning.pencil.medium import medium_of
from rtfed.planning.request import request_for, without_dose
from rtfed.readers.cohort import find_patients
from rtfed.readers.dicom.control_points import read_fields
from rtfed.readers.dicom.doses import read_dose
from rtfed.report.written import replace_files
from rtfed.schema.beams import Beam, Beamlets
from rtfed.schema.body_region import load_region
from rtfed.schema.card import Card, Evidence, Privacy
from rtfed.studies.model_file import ModelFile
from rtfed.studies.patient_folders import claim_folders
from rtfed.studies.predict import find_new_patients, predict_all
from rtfed.studies.regional_study import regional_study
from rtfed.studies.registry import settings_of
from rtfed.tasks.fluence.model import Model
from rtfed.tasks.fluence.task import TASK

STUDY = regional_study("fluence", "breast")
SETTINGS = settings_of(STUDY)
REGION = SETTINGS.region.model_copy(update={"courses": SETTINGS.region.courses[:1]})
GOALS = 'title = "Ours"\ngoals = [{ goal = "PTV: D95% >= 102%", priority = 1 }, "Heart: mean <= 20 Gy"]'


@pytest.fixture(scope="module")
def phantom():
    return make_lifelike(REGION, 0, 2)


@pytest.fixture(scope="module")
def file(phantom):
    model = TASK.fit(LocalFederation.of([TASK.features(phantom, SETTINGS, labelled=True)]), SETTINGS)
    privacy, evidence = Privacy(private=False, statement="Generated."), Evidence(score=1, untrained=2, gain=1)
    stated = {
        "arm": "pooled",
        "sites": ("a",),
        "privacy": privacy,
        "scores": {},
        "simulated": True,
        "evidence": evidence,
    }
    return ModelFile(Card(task="fluence", study=STUDY, settings=SETTINGS.model_dump(mode="json"), **stated), model)


@pytest.fixture(scope="module")
def patient(phantom, tmp_path_factory):
    folder = tmp_path_factory.mktemp("patient")
    write_dicom(phantom, folder, leaves=True)
    return folder


@pytest.fixture(scope="module")
def predicted(file, patient, tmp_path_factory):
    records = find_new_patients(file, patient)
    (page,) = predict_all(file, records, tmp_path_factory.mktemp("predicted")).parent.glob("*/report.html")
    return page.parent


def text_of(folder):
    return html.unescape((folder / "report.html").read_text("utf-8"))


def test_the_written_fluences_with_the_pages_beams_give_the_written_dose(patient, predicted):
    (record,) = find_patients(patient)
    imaging, listed = record.load().imaging, pd.read_csv(predicted / "tables" / "predicted-beams.csv")
    beams = [Beam(row["Gantry (deg)"], energy_mv=row["Energy (MV)"]) for _, row in listed.iterrows()]
    isocentre_mm = np.array(re.search(r"at x (.+), y (.+), z (.+) mm, the coll", text_of(predicted)).groups(), float)
    tables = [pd.read_csv(predicted / "fluences" / f"predicted-{n}.csv") for n in (1, 2)]
    grids = [table.pivot(index="y_mm", columns="x_mm", values="monitor_units") for table in tables]
    beamlets = Beamlets(*(np.append(mm - 2.5, mm[-1] + 2.5) for mm in (grids[0].index, grids[0].columns)))
    points_mm = imaging.grid.voxels_to_mm(imaging.body.voxels(imaging.grid)[::50])
    engine = PencilBeam(medium_of(imaging), beams, isocentre_mm[::-1], beamlets, points_mm)
    written_gy = read_dose(predicted / "dose.dcm").at(points_mm)
    assert engine.dose(np.array(grids) * 25 / 100) == pytest.approx(written_gy, abs=0.01)
    assert written_gy.max() == pytest.approx(50, rel=0.15)


def test_the_page_sets_the_prediction_beside_the_finished_plan_and_the_rtplan(predicted):
    assert "The actual ones are the RTPLAN's" in text_of(predicted)
    assert "not for treatment" in text_of(predicted)
    assert set(pd.read_csv(predicted / "scorecard.csv")["of"]) == {"predicted", "finished", "clinical plan"}


def test_a_plan_and_a_prediction_do_not_replace_a_part_of_each_other(patient, predicted, tmp_path):
    records = find_patients(patient)
    with pytest.raises(InputError, match=r"another kind of result, and its dvh\.csv"):
        claim_folders(predicted.parent, records, (), PLAN_FILES)
    replace_files(tmp_path / predicted.name, {"fluences/research-1.csv": b"", "report.html": b""})
    with pytest.raises(InputError, match=r"its fluences/research-1\.csv"):
        claim_folders(tmp_path, records, (), TASK.patient_files)
    claim_folders(tmp_path, records, (), PLAN_FILES)


def test_a_model_without_evidence_leaves_no_fluence_or_dose_behind_and_makes_no_plan(
    file, patient, predicted, rtfed, tmp_path
):
    shutil.copytree(predicted.parent, out := tmp_path / "out")
    file.with_card(evidence=Evidence(score=2, untrained=2, gain=0.1, gain_error=0.1)).save(tmp_path / "weak.rtfed")
    assert rtfed("predict", tmp_path / "weak.rtfed", patient, "--out", out).status == 0
    assert {path.name for path in (out / predicted.name).rglob("[!.]*.*")} == {"dvh.csv", "report.html"}
    refused = rtfed("plan", patient, "--model", tmp_path / "weak.rtfed", "--out", tmp_path / "plan")
    assert (refused.status, "Leave --model out" in refused.err) == (2, True)


def test_finishing_meets_a_goal_that_the_prediction_misses_and_its_leaves_give_its_dose(file, patient, rtfed, tmp_path):
    file.save(tmp_path / "model.rtfed")
    (tmp_path / "goals.toml").write_text(GOALS)
    options = "--model", tmp_path / "model.rtfed", "--protocol", tmp_path / "goals.toml", "--out", tmp_path / "out"
    assert rtfed("plan", patient, *options).status == 0
    (folder,) = (page.parent for page in (tmp_path / "out").glob("*/report.html"))
    coverage = pd.read_csv(folder / "tables" / "finishing.csv").iloc[0]
    assert (coverage["Predicted: verdict"], coverage["Finished: verdict"]) == ("MISSED", "met")
    assert "Can the prediction be reached" not in text_of(folder)
    imaging = find_patients(patient)[0].load().imaging
    points_mm = imaging.grid.voxels_to_mm(imaging.body.voxels(imaging.grid)[::50])
    of_leaves_gy = dose_of(read_fields([folder / "plan.dcm"]), medium_of(imaging), points_mm)
    assert of_leaves_gy == pytest.approx(read_dose(folder / "dose.dcm").at(points_mm), abs=0.05)


def test_a_beam_to_which_the_model_gives_nothing_stays_closed_and_has_no_files(file, phantom, monkeypatch):
    predicting = Model.fluences
    monkeypatch.setattr(Model, "fluences", lambda *given: predicting(*given) * np.float32([[[2]], [[0]]]))
    new = SETTINGS.seen(without_dose(phantom))
    made = TASK.plan(file.model, new, request_for(new, None, SETTINGS.region), SETTINGS).plan
    assert [field.name for field in made.fields] == ["RESEARCH 1"]
    assert set(fluence_files(made)) == {"fluences/research-1.csv", "fluences/research-1.optimal_fluence"}


def test_a_patient_of_another_body_site_is_refused_and_nothing_is_exported(file, patient, rtfed, tmp_path):
    file.save(tmp_path / "model.rtfed")
    write_dicom(contoured(load_region("prostate"), 0, 1).patient, tmp_path / "p")
    refused = rtfed("predict", tmp_path / "model.rtfed", tmp_path / "p", "--out", tmp_path / "out")
    assert (refused.status, "another body site" in refused.err) == (2, True)
    refused = rtfed("predict", tmp_path / "model.rtfed", patient, "--export", "eclipse", "--out", tmp_path / "out")
    assert (refused.status, "--export is for models that give objectives" in refused.err) == (2, True)
    assert not (tmp_path / "out").exists()
