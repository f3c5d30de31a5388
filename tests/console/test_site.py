"""The site's console, through plain requests in this process, and its mapping in a browser too."""

import gc
import hashlib
import html
import io
import re
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from html.parser import HTMLParser

import numpy as np
import pydicom
import pytest
from playwright.sync_api import expect

from rtfed.dosimetry.grid import Volume
from rtfed.federation.local import LocalFederation
from rtfed.phantoms.dicom import write_dicom
from rtfed.phantoms.shapes import centred_grid
from rtfed.report.page import Page
from rtfed.schema.cohort_settings import read_settings
from rtfed.schema.patient import Imaging, Patient, Structure, VoxelRegion
from rtfed.schema.stored import write_stored
from rtfed.studies.extraction import extract
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Member, Notice, Packet
from rtfed_client import approval
from rtfed_client.checks import Checked
from rtfed_client.cohorts import stored_cohort
from rtfed_client.console.screens import CONSOLE
from rtfed_client.receiver.inbox import Inbox, Received, key_of
from rtfed_client.service import SiteService
from rtfed_server.results import Made, model_file

STUDY = load_study("outcome")
ODD = '"><script>alert(1)</script>{{ 7 * 7 }}'
HEADER = "patient_id,age,smoker,dental_extraction,Mandible:D30%,osteoradionecrosis"
STABLE = "The patient IDs are stable"
_KEYS = Keys(b"b" * 32)
PEER = Member(name="b", signing=_KEYS.public_signing, exchange=_KEYS.public_exchange)
_measured = []


@dataclass
class Control:
    attributes: dict
    form: int
    label: str = ""
    options: dict = field(default_factory=dict)
    value: str | None = None


class Shown(HTMLParser):
    """A page as its reader has it: the text, and the controls by their labels."""

    def __init__(self, answer):
        super().__init__()
        self.html, self.status, self.address = answer.text, answer.status_code, answer.url
        self.controls, self.links, self.actions, self._labels = [], {}, [], {}
        self._texts, self._open = [], {}
        self.feed(self.html)
        self.text = " ".join("".join(self._texts).split())
        for control in self.controls:
            control.label = self._labels.get(control.attributes.get("id"), control.label)

    def handle_starttag(self, tag, attributes):
        self._open[tag] = attributes = dict(attributes), len(self._texts)
        attributes = attributes[0]
        if tag == "form":
            self.actions.append(attributes["action"])
        elif tag in ("input", "select", "textarea", "button"):
            is_sent = tag != "button" and (attributes.get("type") != "checkbox" or "checked" in attributes)
            value = attributes.get("value", "") if is_sent and tag != "select" else None
            self.controls.append(Control(attributes, len(self.actions) - 1, value=value))

    def handle_endtag(self, tag):
        attributes, start = self._open.pop(tag, ({}, 0))
        text = "".join(self._texts[start:]).strip() if tag in ("a", "label", "button", "option") else ""
        if tag == "a":
            self.links[text] = attributes["href"]
        elif tag == "label" and "for" in attributes:
            self._labels[attributes["for"]] = text
        elif tag in ("label", "button"):
            self.controls[-1].label = attributes.get("aria-label", text)
        elif tag == "option":
            (select := self.controls[-1]).options[text] = attributes["value"]
            if select.value is None or "selected" in attributes:
                select.value = attributes["value"]

    def handle_data(self, data):
        self._texts.append(data)


class Admin:
    """Fills in forms by their labels, and waits for long work. Every page must keep text as text, and label all."""

    def __init__(self, client):
        self.client = client

    def _arrive(self, answer):
        above = "".join(re.findall(r'</h1>(.*?id="mistake".*?</div>)', answer.text, re.DOTALL))  # A browser keeps it.
        first = answer
        while 'class="working"' in answer.text or "Trying your choices</p>" in answer.text:
            time.sleep(0.02)
            answer = self.client.get(str(answer.url).partition("told=")[0])
        self.page = page = Shown(answer)
        assert "<script>alert" not in page.html
        assert "fault in rtfed" not in page.text
        assert all(one.label for one in page.controls if one.attributes.get("type") != "hidden")
        if answer is not first:
            page.status, page.text = first.status_code, f"{html.unescape(above)} {page.text}"
        return page.text

    def open(self, path):
        return self._arrive(self.client.get(path))

    def follow(self, link):
        return self._arrive(self.client.get(self.page.address.join(self.page.links[link])))

    def fetch(self, link):
        return self.client.get(self.page.address.join(self.page.links[link]))

    def press(self, button, filled=(), files=None, on=None):
        """`on` is a page that was opened earlier."""
        page, data = on or self.page, {}
        pressed = next(one for one in page.controls if one.label == button and one.value is None)
        controls, values = [one for one in page.controls if one.form == pressed.form], {}
        for label, value in dict(filled).items():
            one = next(one for one in sorted(controls, key=lambda one: len(one.label)) if one.label.startswith(label))
            values[id(one)] = one.attributes["value"] if value is True else one.options.get(value, str(value))
        for one in controls:
            if (value := one.attributes["value"] if one is pressed else values.get(id(one), one.value)) is not None:
                data.setdefault(one.attributes["name"], []).append(value)
        return self._arrive(self.client.post(page.address.join(page.actions[pressed.form]), data=data, files=files))

    def check(self, cohort, purpose):
        self.open(f"cohorts/{cohort}")
        return self.press("Check the cohort", {"Check who": purpose})

    def prepare(self, terms):
        self.open(f"studies/{terms.id}")
        return self.press("Read the patients")

    def approve(self, more=(), on=None):
        text = self.press("Approve", {STABLE: True, **dict(more)}, on=on)
        return self.press("Approve the study") if self.page.status == 200 else text


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    """Timing a study starts a process, so it is done once. An exclusion marks the cache, so each test has its own."""
    measure = vars(approval)["measure"]

    def once(*arguments):
        if not _measured:
            _measured.append(measure(*arguments))
        return _measured[0]

    monkeypatch.setitem(vars(approval), "measure", once)
    monkeypatch.setenv("RTFED_CACHE", str(tmp_path / "cache"))


def write_table(folder, header=HEADER, smoker="01", more=""):
    rows = [f"P{n},{40 + n % 37},{smoker[n % 2]},{n // 3 % 2},{20 + n % 41},{n // 2 % 2}\n" for n in range(1, 61)]
    folder.mkdir(exist_ok=True)
    (folder / "clinical.csv").write_text("".join([header, "\n", *rows, more]), encoding="utf-8")
    return folder / "clinical.csv"


def write_plans(folder):
    """A has an unknown name, and B a target in doubt. C has two plans."""
    grid = centred_grid((24, 48, 48), (3, 3, 3))
    voxels = np.arange(np.prod(grid.shape)).reshape(grid.shape)
    body, target, organ = (
        VoxelRegion(voxels[box].ravel()) for box in (np.s_[:], np.s_[2:6, 8:, 8:], np.s_[2:6, :4, :4])
    )
    for number, (patient_id, name) in enumerate({"A": ODD, "B": "PTV_5600-03", "C": "Larynx"}.items()):
        structures = Structure("PTV70", None, target, 70), Structure(name, None, organ)
        dose = Volume(grid, np.full(grid.shape, 70 + number / 10, np.float32))
        write_dicom(Patient(patient_id, Imaging(grid, structures, body, dose, 35)), folder / patient_id)
    plan, dose = (pydicom.dcmread(folder / "C" / name) for name in ("RP.dcm", "RD.dcm"))
    plan.SOPInstanceUID = dose.ReferencedRTPlanSequence[0].ReferencedSOPInstanceUID = "2.25.1"
    plan.RTPlanLabel, dose.SOPInstanceUID, dose.DoseGridScaling = (
        "Other",
        "2.25.2",
        f"{dose.DoseGridScaling * 1.01:.6g}",
    )
    plan.save_as(folder / "C" / "RP2.dcm")
    dose.save_as(folder / "C" / "RD2.dcm")
    return folder


@pytest.fixture
def hospital(new_hospital, tmp_path):
    made = new_hospital()
    assert made.command("add", "outcome", write_table(tmp_path / "export")).status == 0
    return made


@pytest.fixture
def admin(visitor, hospital):
    return Admin(visitor(CONSOLE, hospital.home.folder))


@pytest.fixture(scope="module")
def model():
    task, settings = load_task(STUDY.task), settings_of(STUDY)
    patients = [case.features for case in extract(task, settings, task.demo(settings, 0)[:60]).cases]
    return model_file(STUDY, ["a"], Made(task.fit(LocalFederation.of(patients), settings), {}), None).to_bytes()


@pytest.fixture
def signed(hospital, model, tmp_path):
    (file := tmp_path / "model.rtfed").write_bytes(model)
    assert hospital.command("sign-off", "orn", file, "--by", "physicist", "--note", "Generated.").status == 0


def stored(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".lock")
    return {file: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def states(hospital):
    return [study["state"] for study in hospital.listed("studies")]


# The connection


def test_every_page_opens_before_the_home_exists_and_does_not_make_it(visitor, tmp_path):
    admin = Admin(visitor(CONSOLE, tmp_path / "none"))
    for part, label in CONSOLE.menu.items():
        assert label in admin.open(part)
        assert admin.page.status == 200
    assert "has not joined" in admin.open("budget")
    assert 'no cohort "kbp" here. Add it under Cohorts.' in admin.open("cohorts/kbp")
    assert not (tmp_path / "none").exists()


def test_joining_names_what_is_wrong_with_the_invitation_or_the_proxy(visitor, tmp_path):
    admin, wrong = Admin(visitor(CONSOLE, tmp_path / "none")), {"invitation": ("notes.txt", b"Dear colleague")}
    admin.open("connection")
    assert "Attach the file" in admin.press("Join")
    assert "not of the form http://HOST:PORT" in admin.press("Join", {"Proxy's address": "ftp://x"}, wrong)
    assert " notes.txt is damaged" in admin.press("Join", {"Proxy's address": ""}, wrong)
    assert not (tmp_path / "none").exists()


def test_the_coordinator_is_greeted_only_on_request_and_a_proxys_password_is_not_shown(admin, hospital):
    assert "client is not running" in admin.open("")
    assert "reached" not in admin.page.text.lower()
    assert "No answer from port 1 of 127.0.0.1" in admin.press("Check the connection and the site")
    assert "tick the box" in admin.press("Join again", files={"invitation": ("other.json", b"{}")})
    admin.open("connection")
    admin.press("Save the proxy", {"Way out": "Through this proxy", "Proxy's address": "me:secret@127.0.0.1:2"})
    assert "through the proxy 127.0.0.1:2" in admin.page.text
    assert "secret" not in admin.page.html
    assert hospital.home.route.proxy == "http://me:secret@127.0.0.1:2"
    with hospital.home.as_only_client():
        assert "not running" not in admin.open("").lower()


# Cohorts


def test_adding_a_cohort_explains_each_mistake_and_offers_the_headers_for_its_ids(admin, hospital, tmp_path):
    table = write_table(tmp_path / "other", "Person,,Befund,,,\n" + HEADER.replace("patient_id", "Fallnummer"))
    admin.open("cohorts")
    assert "up to 64 letters" in admin.press("Add the cohort", {"Name": "a b", "Folder or table": table})
    assert "does not exist" in admin.press("Add the cohort", {"Name": "more", "Folder or table": tmp_path / "no"})
    assert "Choose the ID column" in admin.press("Add the cohort", {"Folder or table": f'"{table}"'})
    assert "such as 100." in admin.press("Add the cohort", {"ID column": "Fallnummer", "Most patients": 10})
    assert "Patients: 60 now, and at most 100" in admin.press("Add the cohort", {"Most patients": 100})
    assert [cohort["id_column"] for cohort in hospital.listed("cohorts")] == ["patient_id", "Fallnummer"]
    admin.open("cohorts")
    admin.press("Remove more")
    assert len(hospital.listed("cohorts")) == 2
    admin.press("Remove it")
    assert [cohort["id"] for cohort in hospital.listed("cohorts")] == ["outcome"]


def test_the_id_column_changes_only_after_a_warning_and_never_as_a_mapping(admin, hospital, tmp_path):
    admin.check("outcome", "outcome")
    key = b'["table", "id"]'.hex()
    answer = admin.client.post(
        "cohorts/outcome/columns", data={"do": "save", f"was:{key}": "null", f"set:{key}": '"age"'}
    )
    assert "settled when the cohort is added" in answer.text
    admin.open("cohorts/outcome/ids")
    assert "fresh budget" in admin.press("Change the ID column", {"ID column": "age"})
    assert not (tmp_path / "export" / "cohort.toml").exists()
    assert 'The ID column was "patient_id"' in admin.press("Use this column")
    assert hospital.listed("cohorts")[0]["id_column"] == "age"


def test_columns_are_tried_before_they_are_saved_and_undo_no_edit_made_meanwhile(admin, hospital, rtfed, tmp_path):
    header = HEADER.replace("smoker", "Tabak").replace("age", "Alter")
    table = write_table(tmp_path / "export", header, ("Nie", "Raucher"))
    (settings := table.with_name("cohort.toml")).write_text('# Ours\n[table]\ndecimal = ","\n')
    assert 'no column "age"' in admin.check("outcome", "outcome")
    admin.follow("Columns")
    assert "is not understood" in admin.press("Try", {"Header for smoker": "Tabak", "Header for age": "Alter"})
    assert "30 of the 60 patients concerned would be usable" in admin.press("Try", {"Meaning of Raucher": "yes"})
    assert " 0 of the 60" in admin.press("Try", {"Unit of age": "months"})
    assert "Tabak" not in settings.read_text()
    settings.write_text('# Ours\n[table]\ndecimal = "."  # by hand\n')
    admin.press("Save", {"Meaning of Nie": "no", "Unit of age": "years"})
    assert "60 of 60 patients usable" in admin.page.text
    assert settings.read_text().startswith('# Ours\n[table]\ndecimal = "."  # by hand\n')
    assert "60 of 60 patients usable" in rtfed("check", table, "--study", "outcome", "--out", tmp_path / "out").out


def test_a_read_only_export_gets_its_settings_in_the_home_for_good(admin, hospital, tmp_path):
    table = write_table(tmp_path / "export", HEADER.replace("smoker", "Tabak"))
    table.with_name("cohort.toml").write_text("# Ours\n")
    table.parent.chmod(0o555)
    admin.check("outcome", "outcome")
    admin.follow("Columns")
    assert "cannot be written" in admin.press("Save", {"Header for smoker": "Tabak"})
    assert "60 of 60 patients usable" in admin.press("Keep them in the home")
    assert table.with_name("cohort.toml").read_text() == "# Ours\n"
    assert (hospital.home.folder / "settings" / "outcome" / "cohort.toml").read_text().startswith("# Ours\n")
    hospital.command("add", "outcome", table)
    assert "Taking part: 60" in admin.prepare(hospital.offer(STUDY))


@pytest.mark.parametrize("choice", ["unit", "ID column"])
def test_a_choice_for_one_table_does_not_change_another_cohort_in_its_folder(admin, hospital, tmp_path, choice):
    table = write_table(tmp_path / "export")
    other = table.with_name("other.csv")
    other.write_text(table.read_text().replace("patient_id", "patient_id" if choice == "unit" else "Person"))
    admin.open("cohorts")
    admin.press("Add the cohort", {"Name": "other", "Folder or table": other})
    if choice == "unit":
        assert 'also those of "outcome"' in admin.check("other", "outcome")
        admin.follow("Columns")
        assert 'also those of "outcome"' in admin.press("Save", {"Unit of age": "months"})
        admin.press("Keep them in the home")
    else:
        admin.press("Add the cohort", {"ID column": "age"})
    ours, theirs = (stored_cohort(hospital.home.folder, name).settings() for name in ("other", "outcome"))
    assert (ours.column("age").unit, ours.table.id) == (("months", None) if choice == "unit" else (None, "age"))
    assert (theirs.column("age").unit, theirs.table.id) == (None, None)
    admin.open("cohorts")
    assert str(hospital.home.folder / "settings" / "other") in admin.press("Remove other")


def test_a_page_shows_what_will_be_read_where_two_settings_disagree(admin, hospital, tmp_path):
    hospital.command("add", "plans", folder := write_plans(tmp_path / "plans"))
    (folder / "cohort.toml").write_text('[plans.patients]\nC = "sum"\n')
    admin.check("plans", "")
    assert "With none ticked, the approved plans are added up" in admin.open("cohorts/plans/patient?id=C")
    admin.follow("Structure names")
    assert "not both" in admin.press("Save", {"What PTV_5600-03": "Nothing: ignore it", "Dose of PTV_5600-03": 56})
    assert not (folder / "structures.toml").exists()
    admin.check("outcome", "outcome")
    admin.follow("Columns")
    assert "read all the same" in admin.press("Try", {"Header for smoker": "Not recorded here"})


def test_names_and_plans_are_chosen_for_the_cohort_or_for_one_patient(admin, hospital, tmp_path):
    hospital.command("add", "plans", folder := write_plans(tmp_path / "plans"))
    assert "2 of 3 patients can be read. A target is in doubt in 1" in admin.check("plans", "")
    assert ODD in admin.follow("Structure names")
    assert '"x" is not a number' in admin.press("Save", {"Dose of PTV_5600-03": "x"})
    assert "would be target, 56 Gy" in admin.press("Try", {"Dose of PTV_5600-03": 56})
    assert "would be target, 56 Gy" in admin.open("cohorts/plans/names")
    assert "in doubt" not in admin.press("Save", {f"What {ODD}": "Larynx"})
    assert "2 plans could be" in admin.follow("Plans")
    admin.follow("C")
    assert "Newly usable: C" in admin.press("Save", {'"Other"': True})
    admin.open("cohorts/plans/patient?id=A")
    admin.press("Save", {f"What {ODD}": "Nothing: ignore it"})
    settings = read_settings(folder)
    assert settings.plans.of("C").use == ("Other",)
    assert [settings.structures.meaning(patient, ODD) for patient in "AB"] == ["ignore", "Larynx"]
    assert settings.structures.meaning("B", "PTV_5600-03") == 56
    assert "Dose-volume histograms" in admin.follow("DVHs and slices")


def test_in_a_browser_a_choice_shows_its_effect_at_once_and_survives_a_reload(
    open_page, start_console, hospital, tmp_path
):
    table = write_table(tmp_path / "export", HEADER.replace("smoker", "Tabak"), ("Nie", "Raucher"))
    page = open_page(f"{start_console('client', hospital.home.folder).url}cohorts/outcome")
    page.get_by_role("button", name="Check the cohort").click()
    expect(page.get_by_text('There is no column "smoker"')).to_be_visible()
    page.get_by_role("link", name="Columns").click()
    page.get_by_label("Header for smoker").select_option(label="Tabak")
    page.get_by_label("Meaning of Raucher in smoker").press("y")
    expect(page.get_by_label("Effect")).to_contain_text("30 of the 60 patients concerned would be usable")
    expect(page.get_by_label("Meaning of Raucher in smoker")).to_be_focused()
    with page.expect_event("load"):
        page.get_by_role("button", name="Try").click()
    with page.expect_event("load"):
        page.get_by_role("link", name="ID column").click()
    page.go_back()
    expect(page.get_by_label("Effect")).to_contain_text("30 of the 60")
    page.reload()
    page.get_by_label("Meaning of Nie in smoker").select_option(label="no")
    expect(page.get_by_label("Effect")).to_contain_text("60 of the 60")
    expect(page.get_by_role("button", name="Save")).to_be_in_viewport()
    assert not table.with_name("cohort.toml").exists()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("60 of 60 patients usable")).to_be_visible()
    assert read_settings(table).column("smoker").codes == {"Raucher": "yes", "Nie": "no"}


def test_a_waiting_patient_is_accepted_or_discarded_after_a_question(admin, hospital):
    inbox = Inbox(hospital.home.folder, "outcome")
    for patient_id in (ODD, "../N2"):
        inbox.folder_of(key_of(patient_id)).mkdir(parents=True)
        record = Received(id=patient_id, last=datetime.now(UTC), judged=1, waiting_for="its dose")
        write_stored(inbox.folder_of(key_of(patient_id)) / "patient.json", record)
    admin.open("")
    assert ODD in admin.follow("2 patients")
    admin.press(f"Accept {ODD}")
    admin.press("Accept")
    admin.press("Discard ../N2")
    assert len(inbox.patients()) == 2
    assert "N2" not in admin.press("Discard")
    assert [inbox.record(key).accepted for key in inbox.patients()] == [True]


# Studies


def test_an_offer_is_reviewed_approved_and_left_and_its_words_stay_text(admin, hospital):
    terms = hospital.offer(changed(STUDY, title=ODD, purpose=f"{ODD} in structures.toml"))
    assert f"{ODD} {terms.id[:12]} awaits your decision" in admin.open("")
    assert f"{ODD} in structures.toml" in admin.follow(ODD)
    assert "11% of each patient's lifetime budget" in admin.page.text
    assert "&lt;script&gt;" in admin.fetch("Save this review for the data protection officer").text
    assert "Taking part: 60" in admin.press("Read the patients")
    assert "AUC to expect" in admin.page.text
    assert "rtfed client" not in admin.page.text
    assert "Tick the box" in admin.press("Approve")
    admin.press("Approve", {STABLE: True})
    assert states(hospital) == ["pending"]
    assert "Approved." in admin.press("Approve the study")
    assert "has spent is 11%" in admin.open("budget")
    admin.follow(ODD)
    admin.press("Leave the study")
    admin.press("Leave the study")
    assert states(hospital) == ["rejected"]
    assert "has spent is 0%" in admin.open("budget")
    admin.open("log")
    events = re.findall("offered|approved|rejected|closed", admin.fetch("Save it as a table").text)
    assert events == ["offered", "approved", "rejected", "closed"]


@pytest.mark.parametrize("change", ["exclusion", "mapping", "table", "policy", "approval", "rejection", "other tab"])
def test_a_proposal_that_no_longer_holds_is_not_approved(admin, hospital, tmp_path, change):
    terms = hospital.offer(STUDY)
    admin.prepare(terms)
    admin.press("Approve", {STABLE: True})
    question = admin.page
    {
        "exclusion": lambda: hospital.command("exclude", "P1"),
        "mapping": lambda: (tmp_path / "export" / "cohort.toml").write_text('[table]\nmissing = ["41"]\n'),
        "table": lambda: write_table(tmp_path / "export", more="P61,50,1,1,30,1\n"),
        "policy": lambda: hospital.home.policy_file.write_text("reply_margin = 5\n"),
        "approval": lambda: hospital.approved(STUDY),
        "rejection": lambda: hospital.command("reject", terms.id),
        "other tab": lambda: (admin.open(f"studies/{terms.id}"), admin.press("Read the patients again")),
    }[change]()
    assert re.search("nothing was approved|rejected already", admin.press("Approve the study", on=question))
    assert hospital.home.ledger.study(terms.id) is None
    assert ("Taking part" in admin.page.text) == (change == "other tab")


def test_a_proposal_is_not_approved_once_a_patients_files_have_gone(admin, hospital, tmp_path):
    write_plans(tmp_path / "export")
    hospital.command("add", "outcome", tmp_path / "export")
    admin.prepare(hospital.offer(STUDY))
    for file in (tmp_path / "export" / "A").iterdir():
        file.unlink()
    assert "have changed since the patients were read" in admin.approve()
    assert states(hospital) == ["pending"]


def test_patients_who_cannot_afford_a_study_are_left_out_only_by_choice(admin, hospital, tmp_path):
    hospital.home.policy_file.write_text("reply_step_seconds = 0\nlifetime_epsilon = 8\n")
    hospital.approved(STUDY)
    write_table(tmp_path / "export", more="P61,50,1,1,30,1\n")
    assert "Without enough budget left: 60" in admin.prepare(hospital.offer(STUDY))
    assert "Tick the box that leaves them out" in admin.approve()
    admin.approve({"Go on without the 60 patients": True})
    assert [study["patients"] for study in hospital.listed("ledger")] == [60, 1]


def test_rejecting_an_offer_does_not_end_it_if_a_command_has_approved_it_meanwhile(admin, hospital):
    terms = hospital.offer(STUDY)
    admin.open(f"studies/{terms.id}")
    admin.press("Reject")
    hospital.command("approve", terms.id, "--yes")
    assert "nothing was changed" in admin.press("Reject the study")
    assert states(hospital) == ["approved"]


def test_a_peer_is_pinned_only_by_typing_its_fingerprint(admin, hospital):
    hospital.home.policy_file.write_text("reply_step_seconds = 0\nallow_shared_noise = true\n")
    terms = hospital.offer(changed(STUDY, honest_sites=2), [PEER])
    assert "not pinned under Peers" in admin.open(f"studies/{terms.id}")
    assert "not pinned, for: b" in admin.follow("Pin them")
    assert PEER.fingerprint not in admin.page.html
    assert "Each site sees its own under Peers" in admin.press("Pin", {"Fingerprint": PEER.fingerprint[:-1]})
    assert "Pinned: b" in admin.press("Pin", {"Fingerprint": PEER.fingerprint.upper().replace("-", " ")})
    assert "Every peer is pinned" in admin.open(f"studies/{terms.id}")
    admin.open("peers")
    admin.press("Unpin b")
    admin.press("Unpin")
    assert hospital.home.trusted == frozenset()


def test_results_are_signed_off_withdrawn_and_written_again_after_an_exclusion(admin, hospital, model, tmp_path):
    terms = hospital.approved(STUDY)
    hospital.site.handle(Packet(Notice(kind="finish", study=terms.id), model))
    assert "Work out its results" in admin.open("")
    admin.follow(STUDY.title)
    assert "adapted" in admin.press("Work out the results")
    assert "models/alone.rtfed" in zipfile.ZipFile(io.BytesIO(admin.fetch("Save all files").content)).namelist()
    assert "Fill this in" in admin.press("Sign off", {"Name": "orn"})
    intervals = re.findall(r"<td>alone<.*\n.*?([\d.]+ to [\d.]+)", admin.page.html)  # A rare split gives none.
    admin.press("Sign off", {"Model": "alone", "Signed off by": ODD, "Note": "Generated."})
    assert 'Signed off as "orn"' in admin.press("Sign it off")
    assert re.findall(r"95%[^.]*?([\d.]+ to \d\.\d+)", hospital.listed("models")[0]["evidence"]) == intervals
    before = stored(tmp_path)
    for part in (*CONSOLE.menu, "cohorts/outcome", "cohorts/outcome/ids", f"studies/{terms.id}"):
        admin.open(part)
        assert admin.page.status == 200
    assert stored(tmp_path) == before
    assert "tick the box" in admin.press("Sign off", {"Name": "orn", "Signed off by": "other"})
    held_out = hospital.home.ledger.held_out(terms.id)
    patient = next(f"P{n}" for n in range(60, 9, -1) if hospital.home.pseudonyms.patient(f"P{n}") in held_out)
    assert patient in admin.fetch("residuals/residuals.csv").text
    hospital.command("exclude", patient)
    assert "report has been deleted" in admin.open(f"studies/{terms.id}")
    admin.press("Write the pages without the excluded patients")
    assert patient not in admin.fetch("residuals/residuals.csv").text
    admin.open("models")
    admin.press("Withdraw", {"Withdrawn by": "physicist"})
    admin.press("Withdraw it")
    assert [(one["arm"], one["by"], one["state"]) for one in hospital.listed("models")] == [("alone", ODD, "withdrawn")]


# Advice and exclusions


def advised(admin, filled):
    admin.open("advice")
    text = admin.press("Work out the advice", filled)
    return admin.follow("Open the advice") if "Open the advice" in admin.page.links else text


@pytest.mark.usefixtures("signed")
def test_advice_is_that_of_the_command_and_says_when_its_model_is_withdrawn(admin, hospital, rtfed, tmp_path):
    table = tmp_path / "export" / "clinical.csv"
    assert 'has no patient "P99"' in advised(admin, {"Patient ID": "P99"})
    assert "60 patients who could be meant" in advised(admin, {"Folder or table": table})
    assert 'A target is "PTV"; expected' in advised(admin, {"Patient ID": "P7", "Targets": "PTV"})
    assert "Objectives for a planning system are for" in advised(admin, {"Patient ID": "P7", "Eclipse": True})
    assert "There is none" in admin.page.text
    assert "Advice for P7" in advised(admin, {"Patient ID": " p-007 "})
    assert "Signed off as" in admin.fetch("Open the report").text
    rtfed("predict", "orn", table, "--out", tmp_path / "out", "--home", hospital.home.folder)
    _, ours = admin.fetch("predictions.csv").text.splitlines()
    theirs = (tmp_path / "out" / "predictions.csv").read_text().splitlines()[7]
    assert (ours[:3], float(ours.split(",")[1])) == (theirs[:3], pytest.approx(float(theirs.split(",")[1])))
    hospital.command("withdraw", "orn", "--by", "physicist")
    assert "has since been withdrawn" in admin.open(str(admin.page.address))
    admin.press("Delete")
    assert "There is none" in admin.press("Delete it")


@pytest.mark.usefixtures("signed")
def test_a_new_patients_table_is_read_by_the_cohorts_codes_unless_it_has_its_own(admin, tmp_path):
    (tmp_path / "export" / "cohort.toml").write_text('[columns]\nsmoker = { codes = { 1 = "no", 2 = "yes" } }\n')
    write_table(tmp_path / "export", smoker="21")
    new = write_table(tmp_path / "new", smoker="21")

    def predicted(filled):
        advised(admin, {"Patient ID": "P7", **filled})
        return admin.fetch("predictions.csv").text

    assert (in_the_cohort := predicted({})) == predicted({"Folder or table": new})
    assert 'as those of the cohort "outcome"' in admin.page.text
    new.with_name("cohort.toml").write_text('[columns]\nsmoker = { codes = { 1 = "yes", 2 = "no" } }\n')
    assert predicted({"Folder or table": new}) != in_the_cohort


@pytest.mark.usefixtures("signed")
def test_no_address_and_no_title_names_a_patient(admin, hospital, tmp_path):
    write_table(tmp_path / "export", more="MRN-XY,50,1,1,30,1\n")
    admin.check("outcome", "outcome")
    addresses = []
    for step, label, filled in (
        (admin.press, "Find", [{"Find": "mrn-xy"}]),
        (admin.follow, "MRN-XY", []),
        (admin.follow, "Ask for advice", []),
        (admin.press, "Work out the advice", []),
    ):
        step(label, *filled)
        addresses += [str(admin.page.address), *admin.page.links.values(), *admin.page.actions]
    if "Open the advice" in admin.page.links:
        admin.follow("Open the advice")
    assert "Advice for MRN-XY" in admin.page.text
    (folder := next(hospital.home.advice_folder.glob("*/*")) / "MRN-XY").mkdir(exist_ok=True)
    Page("Patient MRN-XY", []).write(folder)
    admin.open(str(admin.page.address))
    addresses += [*admin.page.links.values(), re.search("<title>.*", admin.fetch("MRN-XY/report.html").text)[0]]
    # The whole ID, however it is spelled: the random part of an address now and then holds any three letters.
    assert [address for address in addresses if re.search("mrn(-|%2d)?xy", address.lower())] == []


def test_an_exclusion_by_command_leaves_no_id_in_the_homes_settings_and_no_check_in_memory(admin, hospital, tmp_path):
    (own := hospital.home.folder / "settings" / "plans").mkdir(parents=True)
    (own / "structures.toml").write_text('# Ours\n[patients.MRN-7]\nx = "ignore"\n[patients.MRN-8]\nx = "body"\n')
    (own / "cohort.toml").write_text('[plans.patients]\n"mrn 07" = "sum"\n')
    admin.check("outcome", "outcome")
    admin.prepare(hospital.offer(STUDY))

    def held():
        gc.collect()
        return [one for one in gc.get_objects() if type(one) is Checked and tmp_path in one.cohort.path.parents]

    assert held()
    assert hospital.command("exclude", "mrn7").status == 0
    admin.open("log")
    assert not held()
    assert (own / "structures.toml").read_text() == '# Ours\n[patients.MRN-8]\nx = "body"\n'
    assert "07" not in (own / "cohort.toml").read_text()


@pytest.mark.usefixtures("signed")
@pytest.mark.parametrize("by", ["command", "console"])
def test_an_exclusion_erases_the_advice_and_ends_the_check(admin, hospital, by):
    advised(admin, {"Patient ID": "P17"})
    report = str(admin.page.address.join(admin.page.links["Open the report"]))
    assert "P17" in admin.check("outcome", "outcome")
    if by == "command":
        assert hospital.command("exclude", "p017").status == 0
    else:
        admin.open("exclusions")
        assert "no study here, so check" in admin.press("Exclude", {"Patient ID": "p017"})
        assert "Excluded so far: 1 patient" in admin.press("Exclude the patient")
    assert [file for file in stored(hospital.home.folder) if "advice" in file.parts[-4:]] == []
    for path in (report, "advice", "cohorts/outcome", "cohorts/outcome/patient?id=P17"):
        assert "P17" not in admin.open(path)
    assert "59 of 59 patients usable" in admin.check("outcome", "outcome")
    assert "Excluded, and not looked at: P17" in admin.page.text
    assert "This patient is excluded" in advised(admin, {"Patient ID": "P17"})


@pytest.mark.usefixtures("signed")
def test_advice_that_an_exclusion_overtakes_is_not_kept(admin, hospital, monkeypatch):
    from rtfed_client import advising

    def overtaken(*arguments, predict_all=advising.predict_all, **keywords):
        SiteService(hospital.home.folder).exclude("P7")
        return predict_all(*arguments, **keywords)

    monkeypatch.setattr(advising, "predict_all", overtaken)
    assert "excluded meanwhile" in advised(admin, {"Patient ID": "P7"})
    assert stored(hospital.home.advice_folder) == {}


def test_the_service_and_two_consoles_at_once_lose_nothing(admin, visitor, hospital, tmp_path):
    other, site = Admin(visitor(CONSOLE, hospital.home.folder)), SiteService(hospital.home.folder)

    def in_console(one, number, choice):
        one.check("outcome", "outcome")
        one.follow("Columns")
        one.press("Save", choice)
        one.open("peers")
        one.press("Pin", {"Fingerprint": str(number) * 40})
        one.open("cohorts")
        one.press("Add the cohort", {"Name": f"c{number}", "Folder or table": tmp_path / "export"})

    def as_commands():
        for number in (3, 4, 5):
            site.set_pinned([str(number) * 40], pinned=True)
            site.add_cohort(f"c{number}", tmp_path / "export")

    with ThreadPoolExecutor(3) as pool:
        first = pool.submit(in_console, admin, 1, {"Unit of age": "years"})
        second = pool.submit(in_console, other, 2, {"Decimal mark": "A point: 1.5"})
        for future in (pool.submit(as_commands), first, second):
            future.result()
    settings = read_settings(tmp_path / "export")
    assert (settings.column("age").unit, settings.table.decimal) == ("years", ".")
    assert hospital.home.trusted == {digit * 40 for digit in "12345"}
    assert len(hospital.listed("cohorts")) == 6
