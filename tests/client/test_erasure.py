"""`exclude` erases a patient everywhere, whatever else is running or was killed."""

import errno
import hashlib
import os
import sqlite3
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import filelock
import pydicom
import pytest

from rtfed.phantoms.dicom import write_dicom
from rtfed.readers.dicom import files
from rtfed.schema import tensors
from rtfed.schema.card import Evidence
from rtfed.studies.model_file import load_model
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed_client.offers import Offered

STUDY = load_study("outcome")


def copied(hospital):
    """How many patients each file that holds features has, drafts included."""
    counts = []
    for file in sorted(hospital.home.folder.rglob("features.sqlite*")):
        with closing(sqlite3.connect(file)) as database:
            counts.append(database.execute("SELECT count(*) FROM patients").fetchone()[0])
    return counts


def cached(*folders):
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    return [file for file in files if b'"__metadata__"' in file.read_bytes()[:200]]


@pytest.fixture
def planned(hospital, tmp_path):
    """Adds three patients as DICOM-RT, and gives a study of them, its file and their folder."""
    study, folder = changed(load_study("describe"), table={}, settings={"organs": ["Brainstem"]}), tmp_path / "plans"
    for record in load_task("kbp").demo(settings_of(load_study("kbp")), 0)[:3]:
        (folder / record.id).mkdir(parents=True)
        write_dicom(record.load(), folder / record.id)
    (tmp_path / "study.toml").write_text('task = "describe"\n[settings]\norgans = ["Brainstem"]\n')
    hospital.command("add", "describe", folder)
    return study, tmp_path / "study.toml", folder


@pytest.mark.parametrize("fault", [MemoryError(), OSError(errno.ESTALE, "Stale file handle")])
def test_dicom_that_the_machine_fails_to_read_is_not_taken_for_unusable(hospital, planned, monkeypatch, fault):
    read = files.read

    def failing(path, *rest):
        if not rest:  # The search for patients reads only headers.
            raise fault
        return read(path, *rest)

    monkeypatch.setattr(files, "read", failing)
    done = hospital.command("approve", hospital.offer(planned[0]).id, "--yes")
    assert (done.status, "machine failed" in done.err) == (1, True)


def test_check_and_approve_share_one_cache_which_exclude_erases_for_good(hospital, planned, cache, rtfed, tmp_path):
    study, file, folder = planned
    check = "check", folder, "--study", file, "--out", tmp_path / "check"
    assert rtfed(*check).status == 0
    hospital.approved(study)
    assert len(cached(cache, hospital.home.folder)) == 3
    hospital.command("exclude", "SIMULATED-2")
    assert len(cached(cache, hospital.home.folder)) == 2
    rtfed(*check)
    assert len(cached(cache, hospital.home.folder)) == 2


def test_exclude_finds_the_cache_that_an_approval_used(hospital, planned, cache, monkeypatch, tmp_path):
    hospital.approved(planned[0])
    monkeypatch.setenv("RTFED_CACHE", str(tmp_path / "elsewhere"))
    hospital.command("exclude", "simulated_0002")
    assert len(cached(cache, hospital.home.folder)) == 2


def test_an_excluded_patient_is_no_longer_shown_as_a_similar_case(hospital, planned, rtfed, tmp_path):
    stored, folder = load_model(Path(__file__).parents[1] / "formats/1/models/kbp/voxel-exact.rtfed"), planned[2]
    stored.with_card(evidence=Evidence(score=2, untrained=4, gain=2)).save(model := tmp_path / "model.rtfed")
    hospital.command("exclude", "simulated_0002")
    lent = "--cohort", "describe", "--home", hospital.home.folder
    assert rtfed("predict", model, folder / "simulated_0001", "--out", tmp_path / "out", *lent).status == 0
    pages = "".join(file.read_text() for file in (tmp_path / "out").rglob("*.html"))
    assert ("simulated_0002" in pages, "simulated_0003" in pages) == (False, True)


def test_the_cache_holds_no_plain_hash_of_a_dicom_uid(hospital, planned, cache):
    study, _, folder = planned
    hospital.approved(study)
    uid = pydicom.dcmread(folder / "simulated_0001" / "RS.dcm").SOPInstanceUID
    entries = [file.read_bytes() for file in cached(cache, hospital.home.folder)]
    assert len(entries) == 3
    assert not any(hashlib.sha256(uid.encode()).hexdigest().encode() in entry for entry in entries)


def test_exclude_empties_the_caches_of_format_1_and_leaves_other_programs_files(hospital, cache):
    folders = [hospital.home.folder / "cache", cache / "features"]
    for folder in folders:
        (folder / "numba").mkdir(parents=True)
        (folder / ("a" * 64)).write_bytes(b"features")
    hospital.command("exclude", "P1")
    assert [((folder / ("a" * 64)).exists(), (folder / "numba").exists()) for folder in folders] == [(False, True)] * 2


def test_another_programs_old_folder_in_the_cache_does_not_stop_an_approval(hospital, cache):
    for folder in (hospital.home.folder / "cache" / "numba", cache / "features" / "numba"):
        folder.mkdir(parents=True)
        os.utime(folder, (0, 0))
    hospital.approved(STUDY)


def test_a_patient_excluded_while_approve_waits_at_its_prompt_is_neither_copied_nor_charged(hospital, monkeypatch):
    terms = hospital.offer(STUDY)
    monkeypatch.setattr("rtfed_client.commands.client._asks", lambda _: hospital.command("exclude", "P7"))
    assert hospital.command("approve", terms.id).status == 0
    assert (copied(hospital), hospital.listed("ledger")[0]["patients"]) == ([19], 19)


def test_a_patient_excluded_while_approve_writes_its_copy_is_neither_copied_nor_charged(hospital, monkeypatch):
    terms, to_bytes, excluded = hospital.offer(STUDY), tensors.to_bytes, []

    def interrupted(*arguments):
        if not excluded:
            excluded.append(True)
            other = threading.Thread(target=lambda: excluded.append(hospital.command("exclude", "P7")), daemon=True)
            other.start()
            other.join(10)
        return to_bytes(*arguments)

    monkeypatch.setattr(tensors, "to_bytes", interrupted)
    assert hospital.command("approve", terms.id, "--yes").status == 0
    assert (copied(hospital), hospital.listed("ledger")[0]["patients"]) == ([19], 19)


@pytest.mark.parametrize("left", [b"", b"SQLite format 3\0 and no more"])
def test_an_approval_that_was_killed_does_not_stand_in_the_way(hospital, left):
    for _ in range(2):
        hospital.approved(STUDY)
    cut_off = hospital.offer(STUDY)
    Offered(hospital.home, cut_off.id).features_file.write_bytes(left)
    assert hospital.command("exclude", "P7").status == 0
    assert copied(hospital) == [19, 19]
    assert hospital.command("approve", cut_off.id, "--yes").status == 0


def test_the_copy_that_a_killed_reject_left_goes_with_the_next_command(hospital):
    terms = hospital.approved(STUDY)
    file = Offered(hospital.home, terms.id).features_file
    content = file.read_bytes()
    hospital.command("reject", terms.id)
    file.write_bytes(content)
    hospital.command("studies")
    assert copied(hospital) == []


def test_exclude_does_not_wait_for_a_suspended_process(hospital):
    terms, done = hospital.approved(STUDY), []
    folder = Offered(hospital.home, terms.id).folder
    with ExitStack() as suspended:
        for lock in (hospital.home.folder / "decisions.lock", *folder.glob("*.lock")):
            suspended.enter_context(filelock.FileLock(lock))
        reader = suspended.enter_context(closing(sqlite3.connect(folder / "features.sqlite")))
        reading = reader.execute("SELECT * FROM patients")
        assert reading.fetchone()
        exclude = threading.Thread(target=lambda: done.append(hospital.command("exclude", "P7").status), daemon=True)
        exclude.start()
        exclude.join(30)
        assert (done, copied(hospital)) == ([0], [19])


def test_a_locked_ledger_is_waited_for_aloud_and_not_for_ever(hospital, monkeypatch):
    hospital.approved(STUDY)
    monkeypatch.setattr("rtfed.locks.PATIENCE_SECONDS", 1.5)
    with closing(sqlite3.connect(hospital.home.ledger_file, isolation_level=None)) as suspended:
        suspended.execute("BEGIN EXCLUSIVE")
        done = hospital.command("exclude", "P7")
    assert (done.status, done.err.count("Waiting for"), "suspended" in done.err) == (1, 1, True)


def test_a_patient_excluded_while_a_reply_is_held_is_not_in_it(hospital, count, monkeypatch):
    terms, excluded = hospital.approved(STUDY), []
    hospital.home.policy_file.write_text(hospital.home.policy_file.read_text().replace("seconds = 0", "seconds = 9"))
    monkeypatch.setattr(time, "sleep", lambda _: None)
    hospital.ask(terms, "nothing")
    monkeypatch.setattr(time, "sleep", lambda _: excluded or excluded.append(hospital.command("exclude", "P7")))
    assert hospital.ask(terms, "summary").payload == b""
    assert count(hospital, terms) == 19


def test_a_report_that_shows_an_excluded_patient_is_replaced_and_the_scores_stay(hospital, table, deliver):
    table(range(120))
    terms = hospital.approved(STUDY)
    deliver(hospital, terms)
    scores = hospital.command("results", terms.id).out
    folder = Offered(hospital.home, terms.id).results_folder
    held_out = hospital.home.ledger.held_out(terms.id)
    shown, trained_on = (
        next(n for n in range(120) if (hospital.home.pseudonyms.patient(str(n)) in held_out) == wanted)
        for wanted in (True, False)
    )
    hospital.command("exclude", trained_on)
    assert (folder / "report.html").exists()
    assert list(folder.glob("figures/*.svg"))
    hospital.command("exclude", shown)
    assert not [*folder.glob("report.html"), *folder.glob("figures/*"), *folder.glob("tables/*")]
    assert hospital.command("results", terms.id).out == scores
    hospital.command("studies")
    assert "excluded" in (folder / "report.html").read_text()


@pytest.mark.parametrize("content", ["", "[]", '{"patients": {}}'])
def test_a_damaged_file_of_results_is_named_and_keeps_no_other_study_from_an_erasure(hospital, content):
    first, _ = sorted(hospital.approved(STUDY).id for _ in range(2))
    (folder := Offered(hospital.home, first).results_folder).mkdir()
    (folder / "metrics.json").write_text(content)
    done = hospital.command("exclude", "P7")
    assert (done.status, "metrics.json is damaged" in done.err, copied(hospital)) == (1, True, [19, 19])
    assert hospital.command("studies").status == 0


def test_a_sites_own_models_are_not_taken_for_generated_on_the_coordinators_word(hospital, deliver):
    terms = hospital.approved(STUDY)
    deliver(hospital, terms, generated=True)
    assert hospital.command("results", terms.id).status == 0
    files = list(Offered(hospital.home, terms.id).results_folder.rglob("*.rtfed"))
    assert [load_model(file).card.generated for file in files] == [False] * 3
