"""A site's decisions and books, with no network: packets are handed to it directly."""

import io
import json
import secrets
import shutil
import time
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from rtfed.errors import RtfedError
from rtfed.federation.extraction import extract
from rtfed.federation.studies import changed, load_study, load_task, settings_of, task_names
from rtfed.privacy.masking import total_of
from rtfed.privacy.plan import fixed_point_step
from rtfed.schema.invitation import Coordinator, Invitation
from rtfed.schema.keys import Keys
from rtfed.schema.messages import Notice, Offer, Packet, Receipt, Request, Terms, Welcome, open_packet
from rtfed_client import approval, backups, site
from rtfed_client.home import SiteHome
from rtfed_client.offers import Offered
from rtfed_client.site import FAULT, Site, held_for

STUDY = changed(load_study("kbp"), settings={"organs": ["SpinalCord"], "steps": 2}, held_out=0.0)
POLICY = "reply_step_seconds = 0\nstudy_epsilon = 1000\n"


@pytest.fixture(scope="module")
def cases():
    task, settings = load_task("kbp"), settings_of(STUDY)
    return extract(task, settings, task.demo(settings, 0)[:4]).cases


class Hospital:
    def __init__(self, folder, rtfed):
        self.home, self.rtfed = SiteHome.open(folder), rtfed
        self.site = Site(self.home)

    def command(self, *arguments):
        return self.rtfed("client", *arguments, "--home", self.home.folder)

    def listed(self, name):
        return json.loads(self.command(name, "--json").out)

    def offer(self, **changes):
        terms = Terms(
            study=changed(STUDY, **changes), roster=(self.home.membership.member,), nonce=secrets.token_hex(32)
        )
        self.site.handle(Packet(Offer(terms=terms)))
        return terms

    def approved(self, *options, **changes):
        terms = self.offer(**changes)
        done = self.command("approve", terms.id, "--yes", *options)
        assert done.status == 0, done.err
        return terms

    def ask(self, terms, number=1, release="count"):
        return self.site.handle(Packet(Request(study=terms.id, round=number, release=release)))

    def count(self, terms):
        release = Offered(self.home, terms.id).plan().allowances["count"].release
        words = np.frombuffer(self.ask(terms).payload, "<u8")
        return total_of([words], fixed_point_step(release, private=True))[0]


@pytest.fixture
def cohort(cases, monkeypatch):
    """The patients whom the site finds in its cohort. A test may change the list."""
    present = list(cases)
    found = type("Found", (), {"records": lambda self, columns: present})()
    monkeypatch.setattr(approval, "added_cohort", lambda home, name: found)
    monkeypatch.setattr(
        approval, "extract", lambda task, _, records, cache: replace(extract(task, _, []), cases=records)
    )
    return present


@pytest.fixture
def hospital(tmp_path, rtfed, cohort):
    home, coordinator = SiteHome(tmp_path / "home"), Coordinator(host="hub.test", port=1, key="0" * 64, authorities="")
    home.begin_joining(Invitation(site="a", coordinator=coordinator, secret="1" * 64, expires=datetime.now(UTC)))
    home.finish_joining()
    assert home.policy == type(home.policy)(), "the commented policy file states the defaults"
    home.policy_file.write_text(POLICY)
    return Hospital(home.folder, rtfed)


@pytest.fixture
def precise(hospital):
    """Allows studies with so little noise that a count can be read."""
    hospital.home.policy_file.write_text(POLICY + "lifetime_epsilon = 1e6\n")
    return hospital


@pytest.mark.parametrize("task", task_names())
def test_an_offer_keeps_its_hash_on_the_wire_and_can_be_reviewed_before_joining(task, rtfed, tmp_path):
    keys = Keys()
    member = {"name": "a", "signing": keys.public_signing, "exchange": keys.public_exchange}
    sent = Packet(Offer(terms=Terms(study=load_study(task), roster=(member,), nonce="0" * 64)))
    received = open_packet(sent.signed(keys), keys.public_signing)
    assert (received.digest, received.header.terms.id) == (sent.digest, sent.header.terms.id)
    assert rtfed("client", "review", task, "--out", tmp_path).status == 0
    page = (tmp_path / "report.html").read_text()
    assert all(topic in page for topic in ("Purpose", "Responsible", "Ethics reference", "Recipients", "Epsilon"))
    assert all(f"<td>{column}</td>" in page for column in load_study(task).table.columns)


def test_a_studys_own_words_cannot_pose_as_the_summarys(hospital):
    terms = hospital.offer(purpose="<script>x</script>\n\nWhat it costs\n  Nothing.")
    text = hospital.command("review", terms.id[:6]).out
    assert text.splitlines().count("What it costs") == 1
    assert "<script>" not in (Offered(hospital.home, terms.id).folder / "review" / "report.html").read_text()


@pytest.mark.parametrize(
    ("typed", "state"), [("", "pending"), ("\n", "pending"), ("no\n", "pending"), ("y\n", "approved")]
)
def test_approval_needs_a_yes(hospital, monkeypatch, typed, state):
    terms = hospital.offer()
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert (hospital.command("approve", terms.id).status == 0) == (state == "approved")
    assert [study["state"] for study in hospital.listed("studies")] == [state]


def test_an_offer_that_cannot_be_run_cannot_steer_the_admins_terminal(hospital):
    done = hospital.command("approve", hospital.offer(settings={"\x1b[2J": 1}).id, "--yes")
    assert (done.status, "unknown key" in done.err, "\x1b" in done.err) == (2, True, False)


def test_the_cohort_is_fixed_at_approval_but_for_exclusions(precise, cohort):
    first, second = precise.approved(epsilon=1000.0), precise.approved(epsilon=1000.0)
    withdrawn = cohort.pop()
    assert precise.count(first) == pytest.approx(4, abs=0.95)
    assert "been in 2 studies" in precise.command("exclude", withdrawn.id).out
    assert precise.count(second) == pytest.approx(3, abs=0.95)
    kept = Offered(precise.home, second.id).features_file.read_bytes()
    assert [precise.home.pseudonyms.key(case.id).encode() in kept for case in (cohort[0], withdrawn)] == [True, False]


def test_the_ninth_default_study_is_declined_or_runs_without_those_who_cannot_afford_it(hospital, cohort):
    newcomer = cohort.pop()
    for _ in range(8):
        hospital.approved()
    ninth = hospital.offer()
    assert "No patient has enough" in hospital.command("approve", ninth.id, "--yes", "--leave-out").err
    cohort.append(newcomer)
    assert "--leave-out" in hospital.command("approve", ninth.id, "--yes").err
    assert hospital.command("approve", ninth.id, "--yes", "--leave-out").status == 0
    assert [row["patients"] for row in hospital.listed("ledger")] == [3] * 8 + [1]


def test_the_same_dose_under_a_new_id_is_named_and_blocked(hospital, cohort):
    cohort[0] = replace(cohort[0], traits=cohort[0].traits.model_copy(update={"marks": frozenset({"dose"})}))
    hospital.approved()
    cohort[0] = replace(cohort[0], id="renamed")
    terms = hospital.offer()
    assert "They are: renamed." in hospital.command("approve", terms.id, "--yes").err
    assert not Offered(hospital.home, terms.id).features_file.exists()


def test_leaving_a_study_returns_what_it_has_not_used(hospital):
    terms = hospital.approved()
    (reserved,) = hospital.listed("ledger")
    hospital.ask(terms)
    hospital.command("reject", terms.id)
    assert 0 < hospital.listed("ledger")[0]["budget_percent"] < reserved["budget_percent"] / 10
    assert hospital.ask(terms, 2, "range").payload == b""
    assert not Offered(hospital.home, terms.id).features_file.exists()


def test_a_stricter_policy_holds_from_the_next_request(hospital):
    terms = hospital.approved()
    assert hospital.ask(terms).payload
    hospital.home.policy_file.write_text("reply_step_seconds = 0\nstudy_epsilon = 1\n")
    assert "this site allows 1" in hospital.ask(terms, 2, "range").header.reason


def test_exact_sums_need_three_sites_whatever_the_policy(hospital):
    hospital.home.policy_file.write_text(POLICY + "allow_no_noise = true\n")
    terms = hospital.offer(privacy="none")
    hospital.command("trust", terms.roster_fingerprint)
    assert "at least 3 sites" in hospital.command("approve", terms.id, "--yes").err


def test_the_text_of_an_error_stays_at_the_site(hospital, monkeypatch):
    terms = hospital.approved()
    monkeypatch.setattr(site, "read_snapshot", lambda *_: {}["MRN-1234"])
    assert hospital.ask(terms).header.reason == FAULT
    assert "MRN" not in hospital.command("log").out


def test_answers_and_refusals_leave_on_the_same_coarse_schedule(hospital, monkeypatch):
    assert [held_for(seconds, 0.5) for seconds in (0, 0.3, 0.5, 0.51, 1.7, 100)] == [0.5, 0.5, 0.5, 1, 2, 128]
    terms, pauses = hospital.approved(), []
    hospital.home.policy_file.write_text("reply_step_seconds = 3600\n")
    monkeypatch.setattr(time, "sleep", pauses.append)
    assert [bool(hospital.ask(terms, number).payload) for number in (1, 5)] == [True, False]
    assert pauses == pytest.approx([3600, 3600], abs=60)


def test_offers_cannot_fill_a_sites_disk(hospital, monkeypatch):
    monkeypatch.setattr(site, "OFFERS_A_DAY", 2)
    for _ in range(3):
        hospital.offer()
    assert len(hospital.listed("studies")) == 2


@pytest.mark.parametrize("harm", ["missing", "empty", "garbled"])
def test_a_missing_or_damaged_ledger_stops_the_site(hospital, harm):
    terms, file = hospital.offer(), hospital.home.ledger_file
    hospital.home.ledger.close()
    content = file.read_bytes()
    file.unlink()
    if harm != "missing":
        file.write_bytes(content[:5000] + b"\xff" * 20_000 if harm == "garbled" else b"")
    for done in (hospital.command(), hospital.command("approve", terms.id, "--yes")):
        assert (done.status, "missing or damaged" in done.err) == (1, True)
    assert file.exists() == (harm != "missing")


def test_a_backup_that_never_saw_a_study_is_charged_for_it_again(hospital, cohort, rtfed, tmp_path):
    table = tmp_path / "patients.csv"
    table.write_text("patient_id,age\n" + "".join(f"{case.id},60\n" for case in cohort))
    hospital.command("add", "kbp", table)
    shutil.copytree(hospital.home.folder, tmp_path / "backup")
    receipt = hospital.ask(hospital.approved()).header.receipt
    old = Hospital(tmp_path / "backup", rtfed)
    with pytest.raises(RtfedError, match="old copy"):
        old.site.welcomed(Welcome(request="0" * 64, receipts=(receipt,), stopped=()))
    assert "old copy" in old.command().err
    assert old.command("restored").status == 0
    assert old.home.ledger.spent() == pytest.approx(hospital.home.ledger.spent())
    old.site.welcomed(Welcome(request="0" * 64, receipts=(receipt,), stopped=()))
    old.approved()


def test_a_ledger_put_back_under_a_running_client_stops_it(hospital, tmp_path):
    terms = hospital.approved()
    before = hospital.home.ledger_file.read_bytes()
    assert hospital.ask(terms).payload
    hospital.home.ledger_file.write_bytes(before)
    assert hospital.ask(terms).payload == b""
    assert hospital.home.old_copy_file.exists()


def test_nobody_else_can_stop_a_site_with_a_receipt(hospital):
    forged = Packet(Receipt(study="0" * 64, round=9, cohort="kbp", id_headers=None, cost=9.0)).signed(Keys()).hex()
    assert backups.own_receipts(hospital.home, [forged]) == []


def test_a_site_that_was_away_learns_of_a_stop_when_it_connects(hospital):
    terms = hospital.approved()
    hospital.site.welcomed(Welcome(request="0" * 64, receipts=(), stopped=(terms.id,)))
    assert hospital.listed("ledger")[0]["budget_percent"] == 0
    assert hospital.site.handle(Packet(Notice(kind="stop", study=terms.id))).header.kind == "received"
    assert "stopped" in hospital.command("results", terms.id).err
