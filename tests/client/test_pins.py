"""A peer is pinned once, by a fingerprint that covers all that its masks rest on."""

import pytest

from rtfed.studies.registry import changed, load_study
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Member, Terms

SHARED = changed(load_study("outcome"), honest_sites=2)


def member(name):
    keys = Keys()
    return Member(name=name, signing=keys.public_signing, exchange=keys.public_exchange)


@pytest.fixture
def hospital(new_hospital):
    return new_hospital(policy="allow_shared_noise = true\n")


def lacking(hospital, *peers):
    """The sites that stand in the way of a new study with these peers."""
    _, found, names = hospital.standing(hospital.offer(SHARED, peers)).note.partition("(rtfed client trust): ")
    return names.rstrip(".").split(", ") if found else []


def test_a_peer_that_is_pinned_before_any_offer_is_pinned_in_every_roster(hospital):
    bern, cork, delft = map(member, ("bern", "cork", "delft"))
    assert hospital.command("trust", bern.fingerprint.upper(), cork.fingerprint.replace("-", " ")).status == 0
    assert lacking(hospital, bern) == lacking(hospital, cork, bern) == []
    assert lacking(hospital, bern, cork, delft) == ["delft"]


def test_a_pin_does_not_cover_a_peer_whose_exchange_key_or_name_was_swapped(hospital):
    bern = member("bern")
    hospital.command("trust", bern.fingerprint)
    assert lacking(hospital, bern.model_copy(update={"exchange": Keys().public_exchange})) == ["bern"]
    assert lacking(hospital, bern.model_copy(update={"name": "cork"})) == ["cork"]


def test_a_roster_pins_its_sites_and_no_longer_vouches_for_one_that_is_unpinned(hospital):
    bern, cork = member("bern"), member("cork")
    terms = hospital.offer(SHARED, (bern, cork))
    assert "bern, cork" in hospital.command("trust", terms.roster_fingerprint).out
    assert lacking(hospital, cork) == []
    assert hospital.command("trust", cork.fingerprint, "--remove").status == 0
    assert lacking(hospital, bern, cork) == ["cork"]


def test_a_roster_that_was_pinned_before_its_offer_pins_its_sites_too(hospital):
    bern, cork = member("bern"), member("cork")
    roster = Terms(study=SHARED, roster=(hospital.home.membership.member, bern, cork), nonce="0" * 64)
    hospital.command("trust", roster.roster_fingerprint)
    assert lacking(hospital, bern, cork) == lacking(hospital, bern) == []
    assert hospital.command("trust", bern.fingerprint, "--remove").status == 0
    assert lacking(hospital, bern, cork) == ["bern"]


def test_a_mistyped_fingerprint_pins_none_of_those_beside_it(hospital):
    bern = member("bern")
    assert hospital.command("trust", bern.fingerprint, "12345").status == 2
    assert lacking(hospital, bern) == ["bern"]


def test_the_review_names_whom_the_guarantee_rests_on(hospital):
    study = changed(SHARED, honest_sites="majority").among(5)
    terms = hospital.offer(study, map(member, ("bern", "cork", "delft", "essen")))
    review = " ".join(hospital.command("review", terms.id).out.split())
    assert "rests on at least 2 of these: bern, cork, delft, essen." in review
