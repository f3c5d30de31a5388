"""Patients who take no part are counted through the gate, pay for that alone, and keep every right of the others."""

import pytest

from rtfed.privacy.randomness import Keystream
from rtfed.studies.registry import changed, load_study, settings_of
from rtfed.tabular.flow import grounds
from rtfed.wire.messages import Notice, Packet
from rtfed_client.approval import decide, propose
from rtfed_client.offers import Offered

DEFAULT = load_study("outcome")
STUDY = changed(DEFAULT, table=DEFAULT.table.model_dump() | {"eligible": [{"column": "age", "at_most": 85.0}]})
LEFT_OUT = """old,91,1,0,55,1
older,95,,0,55,1
no-habit,60,,0,55,1
no-dose,60,1,0,,1
no-outcome,60,1,0,55,
twin,60,1,0,55,1
twin,61,1,0,55,1
stray,broken,60,1,0,55,1
"""
BY_REASON = {
    "age is above 85": 2,
    "smoker": 1,
    "Mandible:D30%": 1,
    "osteoradionecrosis": 1,
    "in the table more than once": 1,
}


@pytest.fixture
def site(hospital, table, monkeypatch):
    monkeypatch.setattr(Keystream, "add_noise", lambda self, values, sd: values)
    table((f"P{n}" for n in range(1, 21)), LEFT_OUT)
    return hospital


def counted(site, terms):
    counts = site.read(terms, "left out", site.ask(terms, "left out")).round()
    return {ground.label: count for ground, count in zip(grounds(settings_of(STUDY)), counts, strict=True) if count}


def spent(site, patient_id):
    return site.home.ledger.spent().get(site.home.pseudonyms.patient(patient_id), 0)


def test_each_is_counted_once_and_charged_a_tenth_and_the_admin_is_told(site):
    terms = site.offer(STUDY)
    told = " ".join(site.command("approve", terms.id, "--yes").out.split())
    assert "That takes 1.1% of their lifetime budget" in told
    assert "counted by reason and charged for that alone: 6" in told
    assert spent(site, "old") == pytest.approx(spent(site, "P1") / 10)
    assert spent(site, "stray") == 0
    assert [(row["patients"], row["only_counted"]) for row in site.listed("ledger")] == [(20, 6)]
    assert counted(site, terms) == BY_REASON


def test_one_who_is_excluded_before_or_after_the_approval_is_not_counted(site):
    site.command("exclude", "old")
    terms = site.approved(STUDY)
    site.command("exclude", "no-habit")
    assert counted(site, terms) == {name: 1 for name in BY_REASON if name != "smoker"}
    assert spent(site, "old") == 0


def test_one_who_cannot_afford_it_is_not_counted(site):
    site.approved(
        changed(DEFAULT, table=DEFAULT.table.model_dump() | {"eligible": [{"column": "age", "at_least": 91.0}]})
    )
    site.home.policy_file.write_text("reply_step_seconds = 0\nlifetime_epsilon = 7.65\n")
    before = spent(site, "old")
    assert counted(site, site.approved(STUDY, "--leave-out")) == BY_REASON | {"age is above 85": 1}
    assert spent(site, "old") == before


def test_one_whose_budget_goes_while_the_admin_reads_does_not_hold_the_study_up(site):
    offered = Offered(site.home, site.offer(STUDY).id)
    proposal = propose(site.home, offered, None)
    oldest = DEFAULT.table.model_dump() | {"eligible": [{"column": "age", "at_least": 91.0}]}
    site.approved(changed(DEFAULT, table=oldest, settings={**DEFAULT.settings, "count_left_out": False}))
    site.home.policy_file.write_text("reply_step_seconds = 0\nlifetime_epsilon = 7.65\n")
    before = spent(site, "old")
    decide(site.home, proposal, leave_out=True, unattended=True)
    assert counted(site, offered.terms) == BY_REASON | {"age is above 85": 1}
    assert spent(site, "old") == before


def test_a_study_that_stops_before_it_counts_returns_the_cost(site):
    terms = site.approved(STUDY)
    site.ask(terms, "summary")
    site.site.handle(Packet(Notice(kind="stop", study=terms.id)))
    assert spent(site, "old") == 0 < spent(site, "P1")


def test_a_study_can_spare_them(site):
    terms = site.approved(changed(STUDY, settings={**STUDY.settings, "count_left_out": False}))
    assert spent(site, "old") == 0
    assert "not in the approved plan" in site.ask(terms, "left out").header.reason
