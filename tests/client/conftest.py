import numpy as np
import pytest

from rtfed.federation.local import LocalFederation
from rtfed.privacy.randomness import Keystream
from rtfed.studies.extraction import extract
from rtfed.studies.registry import load_task, settings_of
from rtfed.wire.messages import Notice, Packet, Welcome
from rtfed_client import approval
from rtfed_server.results import Made, model_file

_measured = {}


@pytest.fixture(autouse=True)
def each_study_is_timed_once(monkeypatch):
    """Timing a study starts a process, which takes seconds."""
    measure = vars(approval).get("measure")

    def once(study, *more):
        key = study.task, repr(settings_of(study)), study.honest_sites, study.evaluate_only, more
        if key not in _measured:
            _measured[key] = measure(study, *more)
        return _measured[key]

    monkeypatch.setitem(vars(approval), "measure", once)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An exclusion marks the cache, so each test has its own."""
    monkeypatch.setenv("RTFED_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def table(tmp_path):
    """`table(ids, more)` writes generated rows for the default `outcome` study, and then the lines `more`."""

    def write(ids, more="", name="clinical.csv"):
        rng = np.random.default_rng(0)
        rows = [
            f"{patient},{rng.integers(40, 80)},{n % 2},{rng.integers(2)},{rng.integers(20, 70)},{n // 2 % 2}\n"
            for n, patient in enumerate(ids)
        ]
        header = "patient_id,age,smoker,dental_extraction,Mandible:D30%,osteoradionecrosis\n"
        (tmp_path / name).write_text("".join([header, *rows, more]), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def hospital(new_hospital, table):
    """With the patients P1 to P20."""
    made = new_hospital()
    assert made.command("add", "outcome", table(f"P{n}" for n in range(1, 21))).status == 0
    return made


@pytest.fixture
def count(monkeypatch):
    """The number of patients in the first reply of an `outcome` study. The test's gates add no noise."""
    monkeypatch.setattr(Keystream, "add_noise", lambda self, values, sd: values)
    return lambda hospital, terms: round(hospital.read(terms, "summary", hospital.ask(terms, "summary"))[0])


@pytest.fixture
def welcome():
    return lambda receipts=(), stopped=(): Welcome(request="0" * 64, receipts=tuple(receipts), stopped=tuple(stopped))


@pytest.fixture
def deliver():
    """Hands a site a model of the study, fitted to generated patients. The keywords change its card."""

    def finish(hospital, terms, **card):
        task, settings = load_task(terms.study.task), settings_of(terms.study)
        patients = [case.features for case in extract(task, settings, task.demo(settings, 0)[:60]).cases]
        file = model_file(terms.study, ["a"], Made(task.fit(LocalFederation.of(patients), settings), {}), None)
        content = type(file)(file.card.model_copy(update=card), file.model).to_bytes()
        assert hospital.site.handle(Packet(Notice(kind="finish", study=terms.id), content)).header.kind == "received"

    return finish
