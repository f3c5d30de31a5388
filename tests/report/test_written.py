"""rtfed overwrites and deletes only what it wrote, and only while the user has not edited it."""

import hashlib
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from rtfed import load_model
from rtfed.errors import InputError
from rtfed.phantoms.dicom import write_dicom
from rtfed.readers.cohort import find_patients
from rtfed.report.files import write_csv
from rtfed.report.page import Page, Table

MODELS = Path(__file__).parents[1] / "formats" / "1" / "models"
RECORD = ".rtfed-written.json"
LOGISTIC, REVIEW = "outcome/logistic-exact", "plan-review/review-exact"


def mine(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("mine")
    return file


def page(value):
    return Page("A page", [Table(name, ["Value"], [[value]]) for name in ("first", "second")])


@pytest.mark.parametrize(
    "name", ["report.html", "tables/scores.csv", "tables/arms.csv", "models/pooled.rtfed", "tables", "models"]
)
def test_a_simulation_is_refused_before_it_trains_if_a_users_file_is_in_the_way(simulate, contents, tmp_path, name):
    file = mine(tmp_path / "out" / name)
    done = simulate(tmp_path / "out")
    assert (done.status, contents(tmp_path / "out")) == (2, {file: b"mine"})
    assert str(file) in done.err
    assert "Training" not in done.err


@pytest.mark.parametrize("name", ["methods.txt", "figures", "figures/flow.svg"])
def test_a_study_with_a_paper_is_refused_at_once_if_the_user_has_a_file_of_it(rtfed, contents, tmp_path, name):
    file = mine(tmp_path / "out" / name)
    done = rtfed("simulate", "survival", "--out", tmp_path / "out")
    assert (done.status, contents(tmp_path / "out")) == (2, {file: b"mine"})
    assert str(file) in done.err
    assert "Training" not in done.err


def test_a_second_simulation_replaces_the_first_and_leaves_the_users_files(simulate, tmp_path):
    out = tmp_path / "out"
    assert simulate(out, "--arms", "alone,private").status == 0
    kept = [mine(out / name) for name in ("notes.txt", "tables/notes.csv", "models/alone-2.rtfed")]
    copy = shutil.copy(out / "model.rtfed", out / "models" / "private-best.rtfed")
    assert simulate(out).status == 0
    assert sorted((out / "models").iterdir()) == [kept[-1], out / "models" / "pooled.rtfed", copy]
    assert {file.read_text() for file in kept} == {"mine"}
    assert not (out / "model.rtfed").exists()


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (LOGISTIC, "report.html"),
        (LOGISTIC, "predictions.csv"),
        (LOGISTIC, "tables/listed.csv"),
        ("survival/hazard-exact", "what-if.csv"),
        ("kbp/paper-exact", "simulated_0001/plan-check.csv"),
        (REVIEW, "simulated_0002/report.html"),
        (REVIEW, "simulated_0002/tables/reasons.csv"),
    ],
)
def test_a_prediction_writes_nothing_if_a_users_file_is_in_the_way(predict, contents, tmp_path, model, name):
    file = mine(tmp_path / name)
    assert (predict(model, tmp_path).status, contents(tmp_path)) == (2, {file: b"mine"})


@pytest.mark.parametrize(
    "model",
    ["adaptation/exact", "describe/exact", "dose/voxel-exact", "kbp/paper-exact", "survival/svr-exact", LOGISTIC],
)
def test_a_task_declares_every_file_of_its_predictions(predict, tmp_path, model):
    assert predict(model, tmp_path).status == 0
    task = load_model(MODELS / f"{model}.rtfed").task
    assert {file.name for file in tmp_path.glob("*.csv")} <= set(task.prediction_files)
    for folder in (page.parent for page in tmp_path.glob("*/report.html")):
        assert task.patient_files
        assert {file.relative_to(folder).as_posix() for file in folder.rglob("*.csv")} <= set(task.patient_files)


def test_any_file_that_the_user_has_edited_is_the_users(predict, contents, tmp_path):
    assert [predict(REVIEW, tmp_path).status for _ in range(2)] == [0, 0]
    files = [file for file in contents(tmp_path) if file.name != RECORD and "simulated_0001" not in file.parts]
    assert len(files) == 6
    for file in files:
        original = file.read_bytes()
        file.write_bytes(original.replace(b"e", b"E", 1))
        before = contents(tmp_path)
        assert (predict("plan-review/review-private", tmp_path).status, contents(tmp_path)) == (2, before)
        file.write_bytes(original)


@pytest.mark.parametrize("name", ["report.html", "tables", "simulated_0001", "simulated_0002/tables"])
def test_nothing_is_written_through_a_link(predict, contents, tmp_path, name):
    other, link = mine(tmp_path / "elsewhere" / "report.html"), tmp_path / "out" / name
    link.parent.mkdir(parents=True)
    link.symlink_to(other if name == "report.html" else other.parent)
    assert predict(REVIEW, tmp_path / "out").status == 2
    assert (link.is_symlink(), contents(other.parent)) == (True, {other: b"mine"})


def test_a_folder_may_be_moved_named_by_a_link_and_thinned_out(predict, tmp_path):
    assert predict(REVIEW, tmp_path / "a").status == 0
    (tmp_path / "link").symlink_to((tmp_path / "a").rename(tmp_path / "b"))
    shutil.rmtree(tmp_path / "b" / "tables")
    (tmp_path / "b" / "simulated_0001" / "report.html").unlink()
    assert predict("plan-review/review-private", tmp_path / "link").status == 0


def test_a_dose_is_not_predicted_into_a_folder_that_has_come_to_hold_the_patients_files(predict, patients, tmp_path):
    assert predict("dose/voxel-exact", tmp_path).status == 0
    mine(tmp_path / "simulated_0001" / "notes.txt")
    assert predict("dose/voxel-exact", tmp_path).status == 0
    shutil.copy(patients / "kbp" / "simulated_0001" / "RS.dcm", tmp_path / "simulated_0001" / "1.2.840")
    assert predict("dose/voxel-exact", tmp_path).status == 2


@pytest.mark.parametrize(
    ("command", "name"), [(("client", "review", "outcome"), "report.html"), (("check", "."), "check.html")]
)
def test_a_review_and_a_check_leave_a_users_page(rtfed, patients, tmp_path, monkeypatch, command, name):
    monkeypatch.chdir(shutil.copytree(patients / "outcome", tmp_path / "in"))
    assert [rtfed(*command, "--out", tmp_path / "out").status for _ in range(2)] == [0, 0]
    file = mine(tmp_path / "out" / name)
    assert (rtfed(*command, "--out", tmp_path / "out").status, file.read_text()) == (2, "mine")


def test_dvh_leaves_its_table_once_it_is_edited_and_rtfeds_other_files(rtfed, predict, patients, tmp_path):
    table = tmp_path / "dvh.csv"
    table.touch()  # As mktemp leaves it.
    assert rtfed("dvh", patients / "kbp", "--csv", table).status == predict(LOGISTIC, tmp_path).status == 0
    table.write_bytes(table.read_bytes() + b"checked by me\r\n")
    for file in (table, tmp_path / "predictions.csv"):
        before, done = file.read_bytes(), rtfed("dvh", patients / "kbp", "--csv", file)
        assert (done.status, file.read_bytes()) == (2, before)
        assert "Measuring" not in done.err


def test_a_model_is_saved_over_itself_but_not_over_another_file(tmp_path):
    model = load_model(own := shutil.copy(MODELS / f"{LOGISTIC}.rtfed", tmp_path / "own.rtfed"))
    model.save(own)
    for other in (mine(tmp_path / "a.rtfed"), shutil.copy(MODELS / f"{REVIEW}.rtfed", tmp_path / "b.rtfed")):
        before = other.read_bytes()
        with pytest.raises(InputError, match="would overwrite"):
            model.save(other)
        assert other.read_bytes() == before


def test_a_phantom_replaces_a_phantom_but_not_a_users_dicom(patients, tmp_path):
    patient = find_patients(patients / "plan-review")[0].load()
    for _ in range(2):
        write_dicom(patient, tmp_path)
    file = mine(tmp_path / "RS.dcm")
    with pytest.raises(InputError, match="would overwrite"):
        write_dicom(patient, tmp_path)
    assert file.read_text() == "mine"


def test_a_page_can_be_written_again_wherever_two_runs_in_a_row_were_killed(tmp_path, monkeypatch):
    def killed(value, folder, steps):
        left, replace = itertools.count(steps, -1), Path.replace
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", lambda draft, path: replace(draft, path) if next(left) > 0 else 1 / 0)
            with suppress(ZeroDivisionError):
                page(value).write(folder)

    for first, second in itertools.product(range(4), range(5)):
        killed(1, folder := tmp_path / f"{first}-{second}", first)
        assert not (folder / "report.html").exists()
        killed(2, folder, second)
        page(3).write(folder)
        assert (folder / "tables" / "second.csv").read_text().split() == ["Value", "3"]


def test_commands_that_write_into_one_folder_at_once_keep_each_others_entries(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        for value in (1, 2):
            list(pool.map(lambda n, value=value: write_csv(tmp_path / f"{n}.csv", ["Value"], [[value]]), range(20)))
    assert sorted(os.listdir(tmp_path)) == sorted([RECORD, *(f"{n}.csv" for n in range(20))])  # noqa: PTH208


def test_a_record_names_no_patient_and_forgets_what_is_deleted_or_replaced(predict, tmp_path):
    assert predict(REVIEW, tmp_path).status == 0
    assert not any("simulated" in record.read_text() for record in tmp_path.rglob(RECORD))
    shutil.rmtree(tmp_path / "tables")
    (tmp_path / "predictions.csv").unlink()
    digest = hashlib.sha256(Page("Gone", []).write(tmp_path).read_bytes()).hexdigest()
    assert json.loads((tmp_path / RECORD).read_text()) == {"format": 1, "files": {"report.html": [digest]}}


@pytest.mark.parametrize(("record", "message"), [('{"format": 2}', "later rtfed"), ('{"form', "damaged")])
def test_with_a_record_that_cannot_be_read_nothing_is_replaced(contents, tmp_path, record, message):
    page(1).write(tmp_path)
    (tmp_path / RECORD).write_text(record)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        page(2).write(tmp_path)
    assert contents(tmp_path) == before
