"""Crashes, a full disk, a second client and an old backup, with real processes."""

import shutil
import signal
import time
from contextlib import closing

import pytest

from rtfed.schema import tensors
from rtfed.schema.stored import write_stored
from rtfed.studies.model_file import load_model
from rtfed.studies.registry import budget_of, load_study
from rtfed.tasks.kbp.task import Kbp
from rtfed_client.home import SiteHome
from rtfed_client.offers import Offered
from rtfed_client.timetable import Timetable
from rtfed_server.opening import open_study
from rtfed_server.results import fit_and_score
from rtfed_server.status import study_statuses
from rtfed_sim.consortium import run_consortium
from rtfed_sim.network import UNHURRIED, approve_as_dealt

resource = pytest.importorskip("resource", reason="freezes processes and limits their files, as only POSIX can")

HOLD_SECONDS = 0.6
STUDY = 'task = "kbp"\nprivacy = "none"\n[settings]\norgans = ["Parotid_L", "SpinalCord"]\nsteps = 30\n'


class Trial:
    """One study under way. Site c holds each answer for a while, which lets a test catch a round at any stage."""

    def __init__(self, parties, dealt):
        self.parties = parties
        file, self.out = parties.folder / "study.toml", parties.folder / "out"
        file.write_text(STUDY)
        self.study = load_study(file)
        self.command = "study", "run", file, "--out", self.out
        parties.enrol(list(dealt), UNHURRIED)
        parties.set_policy("c", UNHURRIED.model_copy(update={"reply_step_seconds": HOLD_SECONDS}))
        with closing(open_study(parties.server, self.study, self.out)) as journal:
            self.id = journal.terms.id
            for name, cases in dealt.items():
                approve_as_dealt(parties.sites[name], journal.terms, cases)
        seconds = dict.fromkeys(budget_of(self.study).allowances, 0.0)
        timetable = Timetable(
            cap=9, reply_seconds=seconds, load_seconds=0, total_seconds=0, memory_bytes=0, disk_bytes=0
        )
        write_stored(Offered(parties.sites["c"], self.id).timetable_file, timetable)
        shutil.copytree(parties.folder / "c", parties.folder / "backup")
        for name in (*dealt, "run"):
            self.start(name)

    def start(self, name):
        self.parties.start(name, *(self.command if name == "run" else ()))

    def send(self, number, *names):
        for name in names:
            self.parties.processes[name].send_signal(number)

    def answered(self):
        return self.parties.sites["c"].ledger.study(self.id).round

    def status(self):
        (row,) = study_statuses(self.parties.server)
        return row

    def reach(self, stage):
        before = self.answered()
        self.parties.wait_until(lambda: self.answered() > before)
        if stage == "stored":
            self.send(signal.SIGSTOP, "c")
            return
        self.send(signal.SIGSTOP, "run")
        time.sleep(HOLD_SECONDS + 0.2)
        if stage == "asked":
            self.send(signal.SIGSTOP, "c")
            self.send(signal.SIGCONT, "run")
            if not any(time.sleep(0.1) or self.status().round > self.answered() for _ in range(30)):
                self.send(signal.SIGCONT, "c")  # On a busy machine c was frozen too early.
                self.reach(stage)


@pytest.fixture(scope="module")
def trial(parties, dealt):
    return Trial(parties, dealt)


@pytest.mark.parametrize("stage", ["asked", "stored", "answered"])
@pytest.mark.parametrize("victim", ["c", "server", "run"])
def test_the_study_goes_on_after_a_kill(trial, parties, victim, stage):
    """The request is on its way; the site has stored its reply but not sent it; the reply is at the server."""
    trial.reach(stage)
    before = trial.answered()
    parties.kill(victim)
    trial.send(signal.SIGCONT, *parties.processes)
    trial.start(victim)
    parties.wait_until(lambda: trial.answered() > before)
    assert parties.failure() is None


def test_a_site_that_is_down_is_named(trial, parties):
    parties.kill("b")
    parties.wait_until(lambda: trial.status().waiting_for == ["b"])
    assert (trial.status().state, trial.status().running) == ("training", True)
    trial.start("b")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_sends_nothing_until_there_is_room(trial, parties):
    trial.reach("answered")
    pid, unlimited = parties.processes["c"].pid, resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, unlimited))
    trial.send(signal.SIGCONT, "run")
    parties.wait_until(lambda: "fault" in trial.status().sites[2].note)
    assert trial.status().round == trial.answered() + 1
    assert "c" in trial.status().waiting_for
    before = trial.answered()
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    parties.wait_until(lambda: trial.answered() > before)


def test_a_second_client_on_one_home_is_refused_and_so_is_a_second_run(trial, parties, rtfed):
    trial.reach("stored")
    second = rtfed("client", "--home", parties.folder / "a")
    run = rtfed(*trial.command, "--home", parties.server.folder)
    trial.send(signal.SIGCONT, "c")
    assert (second.status, run.status) == (1, 1)
    assert "running on" in second.err
    assert "another process" in run.err


def test_a_checkpoint_is_the_model_so_far_and_asks_the_sites_nothing(trial, parties, rtfed, monkeypatch):
    monkeypatch.setattr(Kbp, "starts_from_a_model", True)
    parties.wait_until(lambda: trial.answered() > 3)
    parties.kill("run")
    before, file = trial.status().round, parties.folder / "checkpoint.rtfed"
    assert rtfed("study", "checkpoint", "--out", file, "--home", parties.server.folder).status == 0
    assert (trial.status().round, trial.status().running) == (before, False)
    trial.start("run")
    assert load_model(file).card.arm == "checkpoint"
    assert load_model(file).model.weights.any()


def test_after_all_that_the_model_is_unchanged_and_no_round_was_charged_twice(trial, parties, dealt):
    parties.set_policy("c", UNHURRIED)
    assert parties.processes["run"].wait(120) == 0, parties.log("run")
    study = trial.study
    expected = run_consortium(study, budget_of(study), dealt, lambda federation: fit_and_score(study, federation), 0)
    assert tensors.to_bytes(load_model(trial.out / "model.rtfed").model, "") == tensors.to_bytes(expected.model, "")
    rounds = trial.status().round
    for home in parties.sites.values():
        released = [entry.detail.partition(":")[0] for entry in home.ledger.log() if entry.event == "released"]
        assert released == [f"round {number}" for number in range(1, rounds + 1)]
        assert sum(home.ledger.calls(trial.id).values()) == rounds


def test_running_a_finished_study_again_restores_its_files_and_asks_nothing(trial, parties, rtfed):
    assert parties.processes["run"].wait(120) == 0
    model, entries = (trial.out / "model.rtfed").read_bytes(), len(parties.sites["a"].ledger.log())
    shutil.rmtree(trial.out)
    assert rtfed(*trial.command, "--home", parties.server.folder).status == 0
    assert (trial.out / "model.rtfed").read_bytes() == model
    assert len(parties.sites["a"].ledger.log()) == entries


def test_a_home_from_an_old_backup_stops_the_site_until_it_is_mended(trial, parties, rtfed):
    parties.wait_until(lambda: trial.status().round > 1)
    parties.kill("c")
    backup = parties.folder / "backup"
    old = parties.start("backup")
    assert old.wait(60) == 1
    del parties.processes["backup"]
    assert "rtfed client restored" in parties.log("backup")
    assert rtfed("client", "doctor", "--home", backup).status == 1
    mended = rtfed("client", "restored", "--home", backup).out
    assert ("closed: 1." in mended, "charged in full: 1." in mended) == (True, True)
    assert rtfed("client", "doctor", "--home", backup).status == 0
    assert not SiteHome(backup).ledger.study(trial.id).open
