"""When replies leave, and what a study may ask of the machine. The clock is the tests' own."""

import io
import re
import sys
import time

import numpy as np
import psutil
import pytest

from rtfed.errors import InputError, RtfedError
from rtfed.phantoms.dicom import write_dicom
from rtfed.privacy import release
from rtfed.readers.cohort import find_patients
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed_client import trial

STUDY = load_study("outcome")
PATIENT_SECONDS = 0.3


@pytest.fixture
def clock(monkeypatch):
    """Only sleeping moves it."""
    now = [0.0]

    def start():
        monkeypatch.setattr(time, "monotonic", lambda: now[0])
        monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))

    return start


def slowed(monkeypatch, effect):
    numbers = release._numbers
    monkeypatch.setattr(release, "_numbers", lambda *arguments: (effect(), numbers(*arguments))[1])


@pytest.fixture
def slow_machine(monkeypatch):
    """As if generated patients had been timed at `PATIENT_SECONDS` each."""
    from rtfed_client import approval

    measure = approval.measure

    def slower(*arguments):
        found = measure(*arguments)
        paces = {
            name: pace.model_copy(update={"patient_seconds": PATIENT_SECONDS}) for name, pace in found.paces.items()
        }
        return found.model_copy(update={"paces": paces})

    monkeypatch.setattr(approval, "measure", slower)


def seconds_for(hospital, terms, name, number):
    began = time.monotonic()
    kind = hospital.ask(terms, name, number).header.kind
    return kind, round(time.monotonic() - began, 6)


@pytest.fixture
def paced(hospital, slow_machine):
    hospital.home.policy_file.write_text("")
    return hospital


def test_a_reply_leaves_at_the_same_time_whoever_is_in_the_cohort(paced, table, clock, monkeypatch):
    studies = []
    for patients in (1, 2, 9, 200):
        table(range(patients))
        studies.append(paced.approved(changed(STUDY, epsilon=1.0)))
    clock()
    slowed(monkeypatch, lambda: time.sleep(PATIENT_SECONDS))
    times = {
        (seconds_for(paced, terms, "summary", 1), seconds_for(paced, terms, "model: means", 2)) for terms in studies
    }
    assert len(times) == 1
    assert [kind for kind, _ in times.pop()] == ["reply", "reply"]


def test_a_fault_leaves_at_the_time_of_the_reply(paced, clock, monkeypatch):
    def no_memory():
        raise MemoryError

    terms = paced.approved(STUDY)
    clock()
    paced.ask(terms, "nothing")
    with monkeypatch.context() as patch:
        slowed(patch, no_memory)
        kind, seconds = seconds_for(paced, terms, "summary", 1)
    assert (kind, seconds_for(paced, terms, "summary", 1)) == ("declined", ("reply", seconds))


def test_a_reply_that_misses_its_time_leaves_at_a_doubling_of_it_and_is_logged(paced, clock, monkeypatch):
    punctual, late = paced.approved(STUDY), paced.approved(STUDY)
    clock()
    for terms in (punctual, late):
        paced.ask(terms, "nothing")
    _, seconds = seconds_for(paced, punctual, "summary", 1)
    slowed(monkeypatch, lambda: time.sleep(3 * seconds / 20))
    assert seconds_for(paced, late, "summary", 1) == ("reply", pytest.approx(4 * seconds))
    assert [entry["study"] for entry in paced.listed("log") if entry["event"] == "late"] == [late.id]


def test_subnormal_numbers_cannot_slow_a_patient_down(hospital, clock, monkeypatch):
    hospital.home.policy_file.write_text("")
    terms, products = hospital.approved(STUDY), set()
    clock()
    tiny = np.full(8, 1e-20, np.float32)
    slowed(monkeypatch, lambda: products.update((tiny * tiny).view(np.int32).tolist()))
    assert hospital.ask(terms, "summary").payload
    assert products == {0}
    assert (tiny * tiny).all()


def test_threads_that_a_tasks_features_start_flush_subnormal_numbers_too(monkeypatch):
    """A thread takes the setting over from the one that starts it, and keeps it."""
    task, tiny, products = load_task("outcome"), np.full(8, 1e-20, np.float32), set()
    features = task.features

    def probing(*arguments, **more):
        products.update((tiny * tiny).view(np.int32).tolist())
        return features(*arguments, **more)

    monkeypatch.setattr(task, "features", probing)
    trial.warm_up(STUDY)
    assert products == {0}


def test_a_studys_time_and_memory_are_shown_before_the_question(hospital, monkeypatch):
    terms = hospital.offer(STUDY)
    monkeypatch.setattr("rtfed_client.commands.client._asks", lambda _: False)
    for command in ("review", "approve"):
        text = " ".join(hospital.command(command, terms.id).out.split())
        assert re.search(r"\d+ (second|minute).* \d+ MB of memory", text)
    assert "measured here" in text


@pytest.mark.parametrize("limit", ["most_hours = 0.001", "most_hours = 0.1", "most_memory_gb = 0.01"])
def test_a_study_past_the_policys_limits_is_not_approved(paced, limit):
    paced.home.policy_file.write_text(limit)
    terms = paced.offer(STUDY)
    done = paced.command("approve", terms.id, "--yes")
    assert (done.status, f"({limit.split()[0]})" in done.err, paced.standing(terms).state) == (2, True, "pending")


def test_a_trial_that_takes_too_much_memory_is_stopped():
    with pytest.raises(InputError, match="most_memory_gb"):
        trial.measure(STUDY, 20e6)


def test_a_cohort_that_has_grown_past_its_cap_must_be_declared_again(hospital, table):
    hospital.command("add", "outcome", table(range(20)), "--most-patients", 20)
    terms, grown = hospital.offer(STUDY), table(range(21))
    assert "--most-patients" in hospital.command("approve", terms.id, "--yes").err
    hospital.command("add", "outcome", grown, "--most-patients", 50)
    assert "cap of 50 patients" in " ".join(hospital.command("approve", terms.id, "--yes").out.split())


@pytest.mark.parametrize(
    ("end", "cause"), [("os._exit(137)", "was ended (status 137)"), ("raise ImportError('no torch')", "no torch")]
)
def test_a_trial_that_dies_says_how_and_not_what_it_last_warned_of(monkeypatch, end, cause):
    script = f"import os, sys; print('a warning', file=sys.stderr, flush=True); {end}"
    start = psutil.Popen
    monkeypatch.setattr(psutil, "Popen", lambda _, **files: start([sys.executable, "-c", script], **files))
    with pytest.raises(RtfedError, match=re.escape(cause)):
        trial.measure(STUDY, 1e9)


def test_a_trial_names_a_fault_of_the_machine(monkeypatch, capsys):
    def no_gpu():
        raise RuntimeError("CUDA error: unknown\nCompile with TORCH_USE_CUDA_DSA")

    slowed(monkeypatch, no_gpu)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(STUDY.model_dump_json().encode())))
    trial._main()
    assert re.search("machine has a fault.*CUDA error", capsys.readouterr().out.splitlines()[-1])


def test_a_dicom_cohort_is_timed_on_as_many_voxels_as_dicom_is_read_onto(hospital, tmp_path, monkeypatch):
    study, folder = changed(load_study("kbp"), settings={"organs": ["SpinalCord"]}), tmp_path / "plans"
    patient = load_task("kbp").demo(settings_of(study), 0)[0].load()
    folder.mkdir()
    write_dicom(patient, folder)
    read = find_patients(folder, columns=study.table)[0].load().imaging
    timed = trial._on_dicom_grid(patient).imaging
    assert len(timed.body.voxels(timed.grid)) == pytest.approx(len(read.body.voxels(read.grid)), rel=0.05)

    def stop(study, memory, as_dicom=False):
        raise RtfedError(f"as DICOM: {as_dicom}")

    monkeypatch.setattr("rtfed_client.approval.measure", stop)
    hospital.command("add", "kbp", folder)
    assert "as DICOM: True" in hospital.command("approve", hospital.offer(study).id).err
    assert "as DICOM: False" in hospital.command("approve", hospital.offer(STUDY).id).err
