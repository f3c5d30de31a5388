"""What the server does by itself: receipts, deliveries, stops and standings.

The server and `study run` are real processes. The sites are real too, but take one message at a time from the test.
"""

import itertools
import json
import shutil
import signal
import time
from contextlib import ExitStack, closing

import httpx
import pytest

from rtfed.privacy.release import Part
from rtfed.studies.extraction import extract
from rtfed.studies.registry import load_study, load_task, settings_of
from rtfed.wire.messages import Notice, Offer, Request
from rtfed_client import backups, node, serving
from rtfed_client.app import client_app
from rtfed_client.connection import Connection, Unreachable
from rtfed_client.offers import find_offered
from rtfed_client.site import Site
from rtfed_server.opening import open_study
from rtfed_server.status import study_statuses
from rtfed_sim.network import UNHURRIED, approve_as_dealt

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="suspends processes, as only POSIX can")

NUMBERS = itertools.count()
LONG_POLLS = 6
"""On a busy machine, `study run` takes longer than one to start."""
STUDY = """
task = "outcome"
stop_if_hopeless = false
sites = {sites}
[table.columns]
age = {{ type = "number", range = [18, 100] }}
toxicity = {{ type = "yes-no", outcome = true }}
[[settings.models]]
learners = [{{ steps = 2 }}]
"""


class Stepped:
    def __init__(self, home, stack):
        self.home, self._stack, self.site, self.replies = home, stack, Site(home), []
        self.connect()

    def connect(self):
        self.connection = self._stack.enter_context(closing(Connection(self.home.membership, self.home.route)))
        self.site.welcomed(self.connection.hello())
        self._node = node.Node(self.connection)

    def answer(self, kind, meanwhile=lambda: None, instead=None):
        """Answers messages up to the next of this kind, and returns its header."""
        seen, member = [], self.home.membership

        def handle(packet):
            seen.append(packet.header)
            self.replies.append(self.site.handle(packet))
            if isinstance(packet.header, kind):
                meanwhile()
                return instead or self.replies[-1]
            return self.replies[-1]

        while not (seen and isinstance(seen[-1], kind)):
            app = client_app(handle, member.keys, member.coordinator.key)
            assert any(self._node.answer_next(app) for _ in range(LONG_POLLS)), "nothing came"
        return seen[-1]

    def rounds_shown(self):
        return [receipt.round for receipt in backups.own_receipts(self.home, self.connection.hello().receipts)]


class Trial:
    """A study that both its sites have approved."""

    def __init__(self, parties, rtfed, folder, stack):
        self.parties, self._rtfed, self.out = parties, rtfed, folder / "out"
        number = next(NUMBERS)
        self.names = [f"a{number}", f"b{number}"]
        parties.enrol(self.names, UNHURRIED)
        (file := folder / "study.toml").write_text(STUDY.format(sites=json.dumps(self.names)))
        self.command = "study", "run", file, "--out", self.out
        self.run = parties.start("run", *self.command)
        study, task = load_study(file), load_task("outcome")
        cases = extract(task, settings_of(study), task.demo(settings_of(study), 0)[:20]).cases
        with closing(open_study(parties.server, study, self.out)) as journal:
            self.id, self.rounds = journal.terms.id, journal.most_rounds
            for name in self.names:
                approve_as_dealt(parties.sites[name], journal.terms, {Part.TRAINING: cases})
        self.a, self.b = (Stepped(parties.sites[name], stack) for name in self.names)
        self.both(Offer)

    def both(self, kind, times=1):
        for site in (self.a, self.b) * times:
            site.answer(kind)

    def restart_server(self):
        self.parties.kill("server")
        self.parties.enrol([], UNHURRIED)

    def coordinator(self, *arguments):
        return self._rtfed(*arguments, "--home", self.parties.server.folder)

    def status(self):
        return next(row for row in study_statuses(self.parties.server) if row.id == self.id)

    def leave(self, site):
        assert self._rtfed("client", "reject", self.id, "--home", site.home.folder).status == 0


@pytest.fixture
def trial(parties, rtfed, tmp_path):
    with ExitStack() as stack:
        stack.callback(lambda: "run" in parties.processes and parties.kill("run"))
        yield Trial(parties, rtfed, tmp_path, stack)


def test_a_receipt_is_kept_with_no_run_alive_and_the_round_open_and_no_earlier_one_replaces_it(trial, parties):
    trial.both(Request)
    first = trial.a.replies[-1]
    assert trial.a.answer(Request, meanwhile=lambda: parties.kill("run")).round == 2
    trial.restart_server()
    assert trial.a.rounds_shown() == [2]
    parties.start("run", *trial.command)
    for site in (trial.a, trial.b):
        site.connect()
    trial.b.answer(Request)
    assert trial.a.answer(Request, instead=first).round == 3
    assert trial.a.rounds_shown() == [2]


def test_a_reply_that_was_held_over_a_restart_of_everything_is_not_asked_for_again(trial, parties):
    def restart():
        parties.kill("run")
        trial.restart_server()

    with pytest.raises(Unreachable):
        trial.a.answer(Request, meanwhile=restart)
    assert trial.a.rounds_shown() == [1]
    parties.start("run", *trial.command)
    for site in (trial.a, trial.b):
        site.connect()
    assert [trial.b.answer(Request).round, trial.a.answer(Request).round] == [1, 2]


def test_a_site_that_comes_back_after_a_stop_during_delivery_gets_the_model(trial, parties):
    trial.both(Request, trial.rounds)
    trial.a.answer(Notice)
    parties.wait_until((trial.out / "report.html").exists)
    assert trial.coordinator("study", "stop", trial.id).status == 0
    status = trial.run.wait(60)
    parties.kill("run")
    trial.restart_server()
    trial.b.connect()
    assert find_offered(trial.b.home, trial.id).state == "approved"
    assert (status, trial.status().waiting_for) == (0, trial.names[1:])
    assert trial.b.answer(Notice).kind == "finish"
    assert find_offered(trial.b.home, trial.id).model_file.read_bytes() == (trial.out / "model.rtfed").read_bytes()
    assert (trial.status().state, trial.status().waiting_for) == ("finished", [])


@pytest.mark.parametrize("lost", ["model.rtfed", ""], ids=["the model", "the offer too"])
def test_a_site_that_has_lost_its_model_to_a_restore_gets_it_again(trial, lost):
    trial.both(Request, trial.rounds)
    trial.both(Notice)
    assert trial.run.wait(60) == 0
    folder = trial.a.home.studies_folder / trial.id
    (folder / lost).unlink() if lost else shutil.rmtree(folder)
    trial.a.site.greet(trial.a.connection.hello)
    trial.a.answer(Notice)
    assert (folder / "model.rtfed").read_bytes() == (trial.out / "model.rtfed").read_bytes()
    assert trial.status().state == "finished"


def test_a_stop_yields_the_model_if_the_sites_have_answered_its_last_round_since_the_run_died(trial, parties):
    trial.both(Request, trial.rounds - 2)
    trial.a.answer(Request, meanwhile=lambda: parties.kill("run"))
    trial.b.answer(Request)
    assert trial.coordinator("study", "stop", trial.id).status == 0
    assert trial.a.answer(Notice).kind == "finish"
    assert (trial.out / "model.rtfed").exists()


def test_a_stop_yields_the_model_if_a_site_was_still_holding_its_reply_to_the_last_round(trial):
    trial.both(Request, trial.rounds - 2)
    trial.a.answer(Request)
    trial.b.answer(Request, meanwhile=lambda: (trial.coordinator("study", "stop", trial.id), trial.run.wait(60)))
    assert trial.b.answer(Notice).kind == "finish"
    assert find_offered(trial.b.home, trial.id).model_file.exists()


def test_a_stop_reaches_the_sites_while_the_run_is_suspended(trial, parties):
    trial.a.answer(Request, meanwhile=lambda: parties.wait_until(lambda: trial.status().round))
    parties.wait_until(lambda: trial.status().waiting_for == trial.names[1:])
    trial.run.send_signal(signal.SIGSTOP)
    stop = parties.start("stop", "study", "stop", trial.id)
    assert stop.wait(40) == 0
    assert trial.b.answer(Notice).kind == "stop"
    assert trial.b.home.ledger.study(trial.id).round == 0
    trial.run.send_signal(signal.SIGCONT)
    assert trial.run.wait(60) == 1


def test_a_site_that_leaves_during_training_ends_the_study(trial, parties):
    trial.both(Request)
    trial.leave(trial.b)
    trial.b.answer(Request)
    trial.b.answer(Offer)
    assert trial.run.wait(60) == 1
    assert "The study is stopped" in parties.log("run")
    assert trial.a.answer(Notice).kind == "stop"
    assert trial.status().state == "stopped"


def test_a_site_that_leaves_a_paused_study_shows_so(trial, parties):
    trial.a.answer(Request, meanwhile=lambda: parties.kill("run"))
    trial.leave(trial.a)
    trial.a.answer(Offer)
    assert trial.status().sites[0].state in ("left", "rejected")


def test_nothing_leaves_a_site_between_a_message_and_its_reply(trial, monkeypatch):
    class Done(Exception):
        pass

    def computing(site, packet):
        sent.clear()
        time.sleep(0.5)
        raise Done

    sent, send = [], httpx.Client.send
    monkeypatch.setattr(node, "_HEARTBEAT_SECONDS", 0.02, raising=False)
    monkeypatch.setattr(httpx.Client, "send", lambda *call, **options: sent.append(call) or send(*call, **options))
    monkeypatch.setattr(Site, "handle", computing)
    with pytest.raises(Done):
        serving.serve(trial.a.home)
    assert not sent
