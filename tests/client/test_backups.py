"""A site's home that is put back from a backup."""

import shutil

import pytest

from rtfed.errors import RtfedError
from rtfed.studies.registry import load_study
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Packet, Receipt
from rtfed_client import backups

STUDY = load_study("outcome")


@pytest.fixture
def back_up(hospital, new_hospital, tmp_path):
    def copy():
        shutil.copytree(hospital.home.folder, tmp_path / "backup")
        return new_hospital("backup")

    return copy


def test_a_backup_that_never_saw_a_study_is_charged_for_it_again(hospital, back_up, welcome):
    old = back_up()
    shown = welcome([hospital.ask(hospital.approved(STUDY), "summary").header.receipt])
    with pytest.raises(RtfedError, match="old copy"):
        old.site.welcomed(shown)
    assert "old copy" in old.command().err
    assert old.command("restored").status == 0
    assert old.home.ledger.spent() == pytest.approx(hospital.home.ledger.spent())
    old.site.welcomed(shown)
    old.approved(STUDY)


def test_restored_closes_the_open_studies_while_the_coordinator_is_away(hospital, back_up):
    terms = hospital.approved(STUDY)
    old = back_up()
    assert hospital.ask(terms, "summary").payload
    old.command("restored")
    assert old.ask(terms, "summary").payload == b""
    assert old.home.ledger.spent() == hospital.home.ledger.spent()
    assert not list(old.home.folder.rglob("features.sqlite"))


def test_a_restored_site_approves_nothing_until_it_has_seen_its_receipts(hospital, back_up, welcome):
    old = back_up()
    shown = welcome([hospital.ask(hospital.approved(STUDY), "summary").header.receipt])
    old.command("restored")
    terms = old.offer(STUDY)
    assert "restored" in old.command("approve", terms.id, "--yes").err
    old.site.welcomed(shown)
    assert old.home.ledger.spent() == pytest.approx(hospital.home.ledger.spent())
    assert old.command("approve", terms.id, "--yes").status == 0


def test_a_ledger_put_back_under_a_running_client_stops_it(hospital):
    terms = hospital.approved(STUDY)
    before = hospital.home.ledger_file.read_bytes()
    assert hospital.ask(terms, "summary").payload
    hospital.home.ledger_file.write_bytes(before)
    assert hospital.ask(terms, "summary").payload == b""
    assert hospital.home.old_copy_file.exists()


def test_nobody_else_can_stop_a_site_with_a_receipt(hospital):
    forged = Packet(Receipt(study="0" * 64, round=9, cohort="kbp", id_headers=None, cost=9.0)).signed(Keys()).hex()
    assert backups.own_receipts(hospital.home, [forged]) == []


def test_a_site_that_has_paid_gets_the_model_though_it_has_closed_the_study(hospital, deliver, tmp_path):
    terms = hospital.approved(STUDY)
    hospital.command("restored")
    deliver(hospital, terms)
    assert hospital.command("results", terms.id, "--out", tmp_path / "out").status == 0
    assert (tmp_path / "out" / "model.rtfed").exists()
