import secrets
import sqlite3

import pytest

from rtfed.errors import InputError, Refusal
from rtfed.privacy.budget import allocate_budget
from rtfed.privacy.release import Part, Release
from rtfed.schema.study import Study
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Member, Packet, Request, Terms
from rtfed_client.gate import Gate
from rtfed_client.ledger import Ledger, LedgerError
from rtfed_client.patients import Participant, Pseudonyms
from rtfed_client.policy import Policy

KEYS = Keys()
COUNT = Release(name="count", summary="", function=lambda *_: 1, size=1, clip=1, calls=4, share=1)


def patient(key, *marks):
    return Participant(key, Part.TRAINING, None, frozenset(marks))


def approve(ledger, patients, policy=None, **study):
    roster = [Member(name="site", signing=KEYS.public_signing, exchange=KEYS.public_exchange)]
    terms = Terms(study=Study(task="kbp", **study), roster=roster, nonce=secrets.token_hex(32))
    budget = allocate_budget([COUNT], epsilon=terms.study.epsilon if terms.study.private else None, delta=1e-5)
    ledger.reserve(terms, budget, patients, policy or Policy())
    return terms, budget


def test_a_patient_can_afford_eight_default_studies_and_a_ninth_charges_no_one():
    ledger = Ledger.create(None)
    for _ in range(8):
        _, budget = approve(ledger, [patient("a")])
    with pytest.raises(InputError, match="1 patients have too little"):
        approve(ledger, [patient("a"), patient("b")])
    assert ledger.over_budget(budget, [patient("a"), patient("b")], Policy()) == {"a"}
    assert ledger.spent() == {"a": pytest.approx(8 * 2.5 / 2 / 1.08116**2, rel=1e-4)}


def test_a_stopped_study_returns_what_it_never_released_and_answers_no_more():
    ledger = Ledger.create(None)
    terms, budget = approve(ledger, [patient("a")])
    reserved = ledger.spent()["a"]
    gate = Gate(terms, budget, [patient("a")], ledger=ledger, keys=KEYS)
    gate.answer(Packet(Request(study=terms.id, round=1, release="count")))
    ledger.settle(terms.id, budget)
    assert ledger.spent()["a"] == pytest.approx(reserved / 4)
    with pytest.raises(Refusal, match="not open"):
        gate.answer(Packet(Request(study=terms.id, round=2, release="count")))


@pytest.mark.parametrize("study", [{"epsilon": 8.5}, {"privacy": "none"}])
def test_the_default_policy_refuses_less_noise(study):
    with pytest.raises(Refusal):
        approve(Ledger.create(None), [patient("a")], **study)


def test_a_study_without_noise_ends_the_guarantee_of_its_patients():
    ledger = Ledger.create(None)
    approve(ledger, [patient("a"), patient("b")])
    approve(ledger, [patient("a")], Policy(allow_no_noise=True), privacy="none")
    assert ledger.without_guarantee() == {"a"}


def test_the_same_dose_under_a_new_id_is_blocked():
    ledger = Ledger.create(None)
    approve(ledger, [patient("a", "dose")])
    with pytest.raises(InputError, match="under another ID"):
        approve(ledger, [patient("renamed", "dose")])


def test_a_missing_or_damaged_ledger_is_never_replaced_by_a_new_one(tmp_path):
    with pytest.raises(LedgerError, match="missing or damaged"):
        Ledger.open(tmp_path / "ledger")
    assert not (tmp_path / "ledger").exists()
    for content in (b"", b"scribble" * 1000):
        (tmp_path / "ledger").write_bytes(content)
        with pytest.raises(LedgerError, match="missing or damaged"):
            Ledger.open(tmp_path / "ledger")


@pytest.mark.parametrize("statement", ["DELETE FROM log", "UPDATE log SET detail = ''"])
def test_the_log_is_append_only(tmp_path, statement):
    approve(Ledger.create(tmp_path / "ledger"), [patient("a")])
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        sqlite3.connect(tmp_path / "ledger").execute(statement)


def test_the_split_follows_from_the_site_key_and_holds_out_the_share():
    def held_out(secret):
        pseudonyms = Pseudonyms(Keys(secret))
        return {n for n in range(4000) if pseudonyms.part(f"id{n}", 0.2) is Part.HELD_OUT}

    assert len(held_out(b"one")) == pytest.approx(800, abs=80)
    assert held_out(b"one") == held_out(b"one")
    assert len(held_out(b"one") & held_out(b"other")) == pytest.approx(160, abs=50)
