"""The coordinator's home, journal and study files, with no network."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from rtfed import locks
from rtfed.errors import InputError, Refusal, RtfedError
from rtfed.files import file_sha256
from rtfed.locks import only_process
from rtfed.privacy.release import HELD_OUT
from rtfed.studies.model_file import load_model
from rtfed.studies.registry import budget_of, changed, load_study, load_task, task_names
from rtfed.studies.starting import with_start
from rtfed.tasks.kbp.task import Kbp
from rtfed.wire.invitation import certificates_in
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Enrolment, Member, Packet, Request
from rtfed_server import certificates
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal
from rtfed_server.opening import open_study
from rtfed_server.replay import Journaled
from rtfed_server.results import privacy_of
from rtfed_server.rounds import ALL_SITES, Sum

SMALL = 'task = "kbp"\n{top}\n[settings]\norgans = ["SpinalCord"]\nsteps = 2\n'


@pytest.fixture
def institution(tmp_path, monkeypatch):
    """Writes a certificate with its key for a host, and returns the options that name them."""
    named = certificates._name
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "_name", lambda text: named(text.replace("rtfed authority", "An institution")))
        authority = certificates.new_authority("hub.test")
    (tmp_path / "ca.pem").write_text(certificates_in(authority, ""))

    def options(host, name="issued.pem"):
        (tmp_path / name).write_bytes(certificates.issue(authority, host))
        return "--certificate", tmp_path / name, "--key", tmp_path / name

    return options


def test_an_institutions_certificate_is_taken_only_if_sites_would_accept_it(institution, rtfed, tmp_path):
    at = "--home", tmp_path / "home"
    init = "server", "init", "--host", "hub.test", *at
    assert "Sites would refuse" in rtfed(*init, *institution("hub.test")).err
    init = *init, "--ca", tmp_path / "ca.pem"
    assert "mismatch" in rtfed(*init, *institution("other.test")).err
    assert "together" in rtfed(*init, *institution("hub.test")[:2], *institution("hub.test", "2.pem")[2:]).err
    assert rtfed(*init, *institution("hub.test")).status == 0
    assert rtfed("server", "renew", *at).status == 2
    assert rtfed("server", "renew", *at, *institution("hub.test")).status == 0
    served = (tmp_path / "home" / "certificate.pem").read_bytes()
    assert rtfed("server", "renew", *at, *institution("other.test")).status == 2
    assert (tmp_path / "home" / "certificate.pem").read_bytes() == served


def test_the_coordinators_authority_can_vouch_for_no_other_host(home, tmp_path):
    for other in ("bank.example", "192.0.2.1"):
        (tmp_path / "other.pem").write_bytes(certificates.issue((home.folder / "authority.pem").read_bytes(), other))
        with pytest.raises(InputError, match="subtree"):
            certificates.check_as_a_site(tmp_path / "other.pem", home.coordinator.model_copy(update={"host": other}))


def test_mistakes_in_setting_up_lose_nothing(home, rtfed, tmp_path):
    at, key = ("--home", home.folder), home.coordinator.key
    for mistake in (
        ("init", "--host", "hub.test", *at),
        ("init", "--host", "https://hub.test", "--home", tmp_path / "new"),
        ("invite", "A", "--out", tmp_path / "new.json", *at),
        ("invite", "../c", "--out", tmp_path / "new.json", *at),
        ("invite", "c", "--out", tmp_path / "a", *at),
        ("revoke", "c", *at),
        ("sites", "--home", tmp_path / "new"),
    ):
        assert rtfed("server", *mistake).status == 2, mistake
    assert ServerHome.open(home.folder).coordinator.key == key
    assert [site["id"] for site in json.loads(rtfed("server", "sites", "--json", *at).out)] == ["a", "b"]


def test_running_a_study_again_resumes_it_and_a_changed_one_is_never_mixed_in(home, rtfed, tmp_path):
    def study_id(study, out):
        with closing(open_study(home, study, tmp_path / out)) as journal:
            return journal.terms.id

    study = load_study("kbp")
    first = study_id(study, "out")
    assert study_id(study, "out") == study_id(study, "moved") == first
    with pytest.raises(InputError, match="differs"):
        study_id(changed(study, epsilon=2.0), "moved")
    assert rtfed("study", "stop", "--home", home.folder).status == 0
    assert study_id(study, "moved") != first


def test_a_majority_is_of_the_roster_and_its_study_resumes_after_more_sites_have_joined(home, enrol, tmp_path):
    (file := tmp_path / "study.toml").write_text('task = "kbp"\nhonest_sites = "majority"\n')
    for name in "cde":
        enrol(home, name)
    with closing(open_study(home, load_study(file), tmp_path / "out")) as first:
        assert first.terms.study.honest_sites == 3
    enrol(home, "f")
    with closing(open_study(home, load_study(file), tmp_path / "out")) as again:
        assert again.terms == first.terms


@pytest.mark.parametrize(
    ("change", "message"),
    [({"privacy": "none"}, "at least 3"), ({"honest_sites": 3}, "2 sites"), ({"sites": ["z"]}, "not enrolled: z")],
)
def test_a_study_that_does_not_fit_the_roster_is_refused_before_any_site_sees_it(home, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        open_study(home, changed(load_study("kbp"), **change), tmp_path / "out")


def test_the_journal_replays_totals_and_refuses_a_request_that_has_changed(home, tmp_path):
    class Live:
        asked = 0

        def sums(self, packet, size, *, by_site):
            self.asked += 1
            if packet.header.round == 2:
                raise KeyboardInterrupt
            return {ALL_SITES: Sum(np.array([2**63 + 5], "<u8"), 1.5)}

    def ask(journal, number, payload=b"parameters" * 100_000):
        packet = Packet(Request(study=journal.terms.id, round=number, release="count"), payload)
        return Journaled(journal, live).sums(packet, 1, by_site=False)[ALL_SITES]

    live = Live()
    with closing(open_study(home, load_study("kbp"), tmp_path / "out")) as journal, pytest.raises(KeyboardInterrupt):
        ask(journal, 1), ask(journal, 2)
    with closing(Journal(journal.files.path)) as again:
        replayed = ask(again, 1)
        assert (replayed.words.tolist(), replayed.noise_sd) == ([2**63 + 5], 1.5)
        with pytest.raises(RtfedError, match="does not replay"):
            ask(again, 2, b"other")
    assert live.asked == 2
    assert (journal.files.path / "journal.sqlite").stat().st_size < 100_000


def test_a_change_of_one_among_many_parameters_is_not_taken_for_rounding(home, tmp_path):
    class Live:
        def sums(self, packet, size, *, by_site):
            return {ALL_SITES: Sum(np.array([7], "<u8"), 0.0)}

    def ask(parameters, live):
        packet = Packet(Request(study=journal.terms.id, round=1, release="count"), parameters.tobytes())
        return Journaled(journal, live).sums(packet, 1, by_site=False)[ALL_SITES].words.tolist()

    weights = np.append(np.random.default_rng(0).normal(size=300_000), 1e9)
    with closing(open_study(home, load_study("kbp"), tmp_path / "out")) as journal:
        assert ask(weights, Live()) == ask(weights.astype(np.float32).astype(np.float64), None) == [7]
        for altered in (weights + 0.01 * (np.arange(len(weights)) == 1234), -weights, np.roll(weights, 256)):
            with pytest.raises(RtfedError, match="more than rounding"):
                ask(altered, None)


def test_a_second_run_that_is_refused_changes_nothing(home, rtfed, tmp_path):
    with closing(open_study(home, load_study("outcome"), tmp_path / "first")) as journal:
        with only_process(journal.files.lock_file, ""):
            second = rtfed("study", "run", "outcome", "--out", tmp_path / "second", "--home", home.folder)
        assert (second.status, "another process" in second.err) == (1, True)
        assert journal.out == tmp_path / "first"
    assert not (tmp_path / "second").exists()


def test_a_stop_takes_effect_and_says_why_it_waits_while_a_suspended_process_holds_every_lock(
    home, rtfed, tmp_path, monkeypatch
):
    monkeypatch.setattr(locks, "PATIENCE_SECONDS", 1.5, raising=False)
    with closing(open_study(home, load_study("outcome"), tmp_path / "out")) as journal:
        with (
            closing(sqlite3.connect(journal.files.path / "journal.sqlite")) as other,
            only_process(journal.files.lock_file, ""),
        ):
            other.execute("BEGIN EXCLUSIVE")
            stop = rtfed("study", "stop", "--home", home.folder)
            assert (stop.status, "Waiting for" in stop.out + stop.err) == (0, True)
            status = rtfed("study", "status", "--home", home.folder)
            assert (status.status, "suspended" in status.err) == (1, True)
        assert journal.stage == "stopped"


@pytest.mark.parametrize("exchange", ["00" * 32, "01" + "00" * 31, "ec" + "ff" * 30 + "7f"])
def test_an_exchange_key_of_small_order_is_refused_at_enrolment(home, tmp_path, exchange):
    invitation = Keys(bytes.fromhex(home.invite("c", 1, tmp_path / "c").secret)).public_signing
    member = Member(name="c", signing=Keys().public_signing, exchange=exchange)
    with pytest.raises(Refusal, match="small order"):
        home.roster.enrol(invitation, Enrolment(member=member, node_key="00"))


@pytest.mark.parametrize("task", task_names())
def test_a_new_study_file_is_valid_as_it_is(task, rtfed, tmp_path):
    (tmp_path / "study.toml").write_text(rtfed("study", "new", task).out, encoding="utf-8")
    assert load_study(tmp_path / "study.toml") == load_study(task)


class TestStartingFromAModel:
    @pytest.fixture
    def model(self, rtfed, tmp_path, monkeypatch):
        demo = load_task("kbp").demo
        monkeypatch.setattr(Kbp, "demo", lambda _, *arguments: demo(*arguments)[:8])
        (tmp_path / "first.toml").write_text(SMALL.format(top="epsilon = 100.0"))
        rtfed("simulate", tmp_path / "first.toml", "--arms", "private", "--sites", "2", "--out", tmp_path / "first")
        return tmp_path / "first" / "model.rtfed"

    def test_an_evaluation_scores_everyone_and_plans_nothing_else(self, model, rtfed, tmp_path):
        file = tmp_path / "evaluation.toml"
        file.write_text(rtfed("study", "new", "kbp", "--model", model, "--evaluate-only").out.replace("4.0", "1000.0"))
        study, _ = with_start(load_study(file), model)
        assert {item.release.parts for item in budget_of(study).allowances.values()} == {HELD_OUT}
        assert budget_of(study).epsilon() == pytest.approx(1000)
        assert rtfed("simulate", file, "--out", tmp_path / "out").status == 2
        assert rtfed("simulate", file, "--model", model, "--out", tmp_path / "out").status == 0
        assert json.loads((tmp_path / "out" / "metrics.json").read_text())["arms"]["private"] > 0
        assert "ran to its end" in rtfed("study", "check", file, "--model", model).out
        with pytest.raises(InputError, match=r"differs from .* in organs"):
            with_start(changed(load_study(file), settings={"organs": ["Brainstem"]}), model)
        with pytest.raises(InputError, match="does not name"):
            with_start(changed(study, start_from="0" * 64), model)

    def test_every_arm_starts_from_it_and_the_card_says_so(self, model, rtfed, tmp_path, monkeypatch):
        file = tmp_path / "second.toml"
        file.write_text(SMALL.format(top=f'start_from = "{file_sha256(model)}"'))
        command = "simulate", file, "--model", model, "--arms", "alone,private", "--out", tmp_path / "out"
        monkeypatch.setattr(Kbp, "starts_from_a_model", False)
        assert "always trains afresh" in rtfed(*command).err
        monkeypatch.setattr(Kbp, "starts_from_a_model", True)
        for method in ("fit", "alone"):
            monkeypatch.setattr(Kbp, method, lambda self, federation, settings: federation.start)
        assert rtfed(*command).status == 0
        for arm in ("alone-1", "private"):
            second = load_model(tmp_path / "out" / "models" / f"{arm}.rtfed")
            assert second.card.weights_sha256 == load_model(model).card.weights_sha256
            assert second.card.started_from.sha256 == file_sha256(model)

    def test_not_private_is_inherited_unless_the_patients_were_generated_or_public(self, model, monkeypatch):
        def is_private(**declared):
            return privacy_of(*with_start(changed(load_study("kbp"), start_from=file_sha256(model), **declared), model))

        monkeypatch.setattr(type(load_task("kbp")), "starts_from_a_model", True)
        assert is_private().private
        file = load_model(model)
        type(file)(file.card.model_copy(update={"generated": False}), file.model).save(model)
        assert not is_private().private
        assert is_private(start_is_public=True).private
