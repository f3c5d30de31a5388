"""Who is one patient, what they may spend, and that neither shows in the site's standing."""

import errno
import shutil
from pathlib import Path

import pytest

from rtfed.phantoms.dicom import write_dicom
from rtfed.schema.patient import Patient
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed.wire.messages import Notice, Packet
from rtfed_client.cohorts import AddedCohort, changing_cohorts

STUDY = load_study("outcome")
TWO_STUDIES = "reply_step_seconds = 0\nlifetime_epsilon = 9\n"
RESPELLINGS = [("{:04}", "{}"), ("HN{}", "hn{}"), ("{}", "{}.0"), ("HN-{:03}", "HN {}")]
FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"
TARGET = "X,91,1,0,55,1\n"


def only(**rule):
    return changed(STUDY, table=STUDY.table.model_dump() | {"eligible": [{"column": "age", **rule}]})


@pytest.fixture
def thrifty(hospital):
    hospital.home.policy_file.write_text(TWO_STUDIES)
    return hospital


@pytest.mark.parametrize(("first", "second"), RESPELLINGS)
def test_respellings_of_an_id_share_one_budget(thrifty, table, first, second):
    table(map(first.format, range(1, 21)))
    thrifty.approved(STUDY)
    thrifty.approved(STUDY)
    table([*map(second.format, range(1, 21)), "newcomer"])
    third = thrifty.offer(STUDY)
    assert "--leave-out" in thrifty.command("approve", third.id, "--yes").err
    assert thrifty.command("approve", third.id, "--yes", "--leave-out").status == 0
    assert [row["patients"] for row in thrifty.listed("ledger")] == [20, 20, 1]


@pytest.mark.parametrize(("first", "second"), RESPELLINGS)
def test_respellings_of_an_id_share_one_exclusion(hospital, table, count, first, second):
    hospital.command("exclude", first.format(7))
    table(map(second.format, range(1, 21)))
    assert count(hospital, hospital.approved(STUDY)) == 19


def test_a_patient_stays_in_their_part_under_any_spelling(hospital, table):
    held_out = []
    for spelling in RESPELLINGS[0]:
        table(map(spelling.format, range(1, 61)))
        terms = hospital.approved(STUDY)
        held_out.append(hospital.home.ledger.held_out(terms.id))
    assert held_out[0] == held_out[1] != set()


def test_a_cohort_of_other_patients_has_budgets_of_its_own(thrifty, table):
    for ids in (range(20), range(20), range(20, 40)):
        table(ids)
        thrifty.approved(STUDY)


def test_a_rule_that_only_one_patient_could_meet_does_not_show_in_the_standing(hospital, table):
    standings = []
    for more in ("", TARGET):
        table(range(20), more)
        terms = hospital.offer(only(at_least=91.0))
        standings.append((hospital.command("approve", terms.id, "--yes").status, hospital.standing(terms).state))
    assert standings == [(0, "approved")] * 2


@pytest.mark.parametrize("options", [(), ("--leave-out",)])
def test_using_up_one_patients_budget_does_not_show_in_the_standing(thrifty, table, options):
    standings = []
    for more in ("", TARGET):
        table(range(20), more)
        probes = [thrifty.offer(only(at_least=91.0)) for _ in range(2)] + [thrifty.offer(STUDY)]
        for terms in probes:
            thrifty.command("approve", terms.id, "--yes", *options)
        standings.append([thrifty.standing(terms).state for terms in probes])
        for terms in probes:
            thrifty.site.handle(Packet(Notice(kind="stop", study=terms.id)))
    assert standings[0] == standings[1]


def test_a_patient_whose_features_fail_in_any_way_is_left_out_alone(hospital, count, monkeypatch):
    task = load_task("outcome")
    features = task.features
    monkeypatch.setattr(
        task,
        "features",
        lambda patient, *rest, **more: 1 / 0 if patient.id == "P3" else features(patient, *rest, **more),
    )
    assert count(hospital, hospital.approved(STUDY)) == 19


def test_the_same_dose_under_a_new_id_is_named_and_left_out(hospital, tmp_path):
    study = changed(load_study("kbp"), settings={"organs": ["SpinalCord"]}, cohort="plans")
    first, second = (record.load().imaging for record in load_task("kbp").demo(settings_of(study), 0)[:2])

    def approved_with(**plans):
        for name, imaging in plans.items():
            (tmp_path / "plans" / name).mkdir(parents=True)
            write_dicom(Patient(name, imaging), tmp_path / "plans" / name)
        hospital.command("add", "plans", tmp_path / "plans")
        return hospital.command("approve", hospital.offer(study).id, "--yes")

    approved_with(first=first)
    assert "another ID: 3 (again, one, twin)" in " ".join(
        approved_with(again=first, one=second, twin=second).out.split()
    )
    assert [row["patients"] for row in hospital.listed("ledger")] == [1, 1]


@pytest.fixture
def upgraded(new_hospital, tmp_path):
    """A home of format 1, in which 29 patients have been in two studies, and generated-0 in one and is excluded."""
    shutil.copytree(FORMAT_1 / "site", tmp_path / "home")
    hospital = new_hospital()
    hospital.home.policy_file.write_text("reply_step_seconds = 0\nlifetime_epsilon = 30\n")
    return hospital


@pytest.mark.parametrize("spelling", ["generated-{}", "GENERATED_{:03}", "Generated{}"])
def test_a_home_of_format_1_keeps_each_patients_spending_part_and_exclusion(upgraded, tmp_path, spelling):
    header, *rows = (FORMAT_1 / "patients.csv").read_text().splitlines()
    respelt = [f"{spelling.format(n)},{row.partition(',')[2]}" for n, row in enumerate(rows)]
    (tmp_path / "patients.csv").write_text("\n".join([header, *respelt]))
    upgraded.command("add", "outcome", tmp_path / "patients.csv")
    before = sorted(upgraded.home.ledger.spent().values())
    terms = upgraded.approved(load_study(FORMAT_1 / "study.toml"))
    assert sorted(upgraded.home.ledger.spent().values()) == pytest.approx([before[0], *[3 * before[0]] * 29])
    pseudonyms = upgraded.home.pseudonyms
    then = {pseudonyms.patient(f"generated-{n}") for n in range(1, 30) if pseudonyms.draw(f"generated-{n}") < 0.2}
    assert upgraded.home.ledger.held_out(terms.id) == then != set()


@pytest.mark.parametrize("removed", [False, True])
def test_an_upgraded_home_knows_its_patients_before_their_cohort_is_replaced(upgraded, table, removed):
    with changing_cohorts(upgraded.home.folder) as cohorts:
        cohorts["outcome"] = AddedCohort(path=FORMAT_1 / "patients.csv")
    upgraded.command(*(("cohorts", "--remove", "outcome") if removed else ("add", "outcome", table(["other"]))))
    assert upgraded.home.pseudonyms.patient("generated-7") in upgraded.home.ledger.spent()


def test_an_exclusion_under_a_new_spelling_reaches_the_studies_of_format_1(upgraded):
    key = upgraded.home.pseudonyms.key("generated-7").encode()
    copies = list(upgraded.home.studies_folder.glob("*/features.sqlite"))
    assert [key in file.read_bytes() for file in copies] == [True, True]
    assert "been in 2 studies" in upgraded.command("exclude", "Generated 007").out
    assert [key in file.read_bytes() for file in copies] == [False, False]


def test_what_was_spent_under_another_column_of_ids_follows_the_patient(upgraded, tmp_path, monkeypatch):
    """In format 1 a study could name the column of IDs."""
    header, *rows = (FORMAT_1 / "patients.csv").read_text().splitlines()
    lines = [f"patient_id,{header.replace('patient_id', 'study_no')}", *(f"{n},{row}" for n, row in enumerate(rows))]
    (tmp_path / "patients.csv").write_text("\n".join(lines))
    upgraded.command("add", "outcome", tmp_path / "patients.csv")
    study = load_study(FORMAT_1 / "study.toml")
    named = upgraded.offer(changed(study, table=study.table.model_dump() | {"id_headers": ["study_no"]}))
    monkeypatch.setattr("rtfed_client.ledger.Ledger.former_studies", lambda _: {named.id})
    once = min(upgraded.home.ledger.spent().values())
    upgraded.approved(study)
    assert sorted(upgraded.home.ledger.spent().values()) == pytest.approx([once, *[3 * once] * 29])


def test_an_upgraded_home_knows_its_patients_before_their_table_is_exported_anew(upgraded, tmp_path, cache):
    """The new export has lost the column by which alone the old ledger's keys can be found."""
    header, *rows = (FORMAT_1 / "patients.csv").read_text().splitlines()
    file = tmp_path / "patients.csv"
    file.write_text("\n".join([f"barcode,{header}", *(f"{n},{row}" for n, row in enumerate(rows))]))
    with pytest.MonkeyPatch.context() as patch:
        study = load_study(FORMAT_1 / "study.toml")
        named = upgraded.offer(changed(study, table=study.table.model_dump() | {"id_headers": ["barcode"]}))
        patch.setattr("rtfed_client.ledger.Ledger.former_studies", lambda _: {named.id})
        (tmp_path / "settings").mkdir()
        (tmp_path / "settings" / "cohort.toml").write_text('[table]\nid = "barcode"\n')
        upgraded.command("add", "outcome", file, "--settings", tmp_path / "settings")
        once = min(upgraded.home.ledger.spent().values())
        upgraded.command("ledger")
    assert len(list(cache.rglob("*.excluded"))) == 1
    bare = [f"{n},{row.partition(',')[2]}" for n, row in enumerate(rows)]
    file.write_text("\n".join([header.replace("patient_id", "barcode"), *bare]))
    upgraded.approved(study)
    assert sorted(upgraded.home.ledger.spent().values()) == pytest.approx([once, *[3 * once] * 29])


@pytest.mark.parametrize("fault", [MemoryError(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_fault_of_the_machine_is_not_taken_for_unusable_patients(hospital, monkeypatch, fault):
    terms, task = hospital.offer(STUDY), load_task("outcome")
    features = task.features

    def failing(patient, *rest, **more):
        if patient.id == "P3":
            raise fault
        return features(patient, *rest, **more)

    monkeypatch.setattr(task, "features", failing)
    done = hospital.command("approve", terms.id, "--yes")
    assert (done.status, "machine failed while it read P3" in done.err) == (1, True)
    assert hospital.standing(terms).state == "pending"
