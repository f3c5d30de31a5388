"""Budget that was spent yields its model: on a machine that rounds differently, and after a stop.

The coordinator's commands are real, and so are the sites' gates. They meet in this process.
"""

import asyncio
import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rtfed.learners import newton
from rtfed.privacy.release import HELD_OUT, Part
from rtfed.schema.scores import Score
from rtfed.schema.stored import read_stored
from rtfed.studies.extraction import extract
from rtfed.studies.model_file import load_model
from rtfed.studies.registry import budget_of, load_study, load_task, settings_of
from rtfed.wire.messages import Hello, Packet
from rtfed_server import federation, making, running, serving
from rtfed_server.dispatch import Dispatcher
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal, study_folder, study_ids
from rtfed_server.link.superlink import SuperLink
from rtfed_sim.consortium import run_consortium

KBP = 'task = "kbp"\nstop_if_hopeless = false\n[settings]\norgans = ["SpinalCord"]\nsteps = 4\n'
OUTCOME = "stop_if_hopeless = false\n" + load_task("outcome").study_file.read_text()
LOGISTIC = 'privacy = "none"\n' + "\n".join(line for line in OUTCOME.splitlines() if not line.startswith("privacy"))
FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"


class Killed(BaseException):
    pass


class Sites:
    """Stands in for the broadcaster. The coordinator is killed once the sites have answered the round `fatal`."""

    def __init__(self, inner):
        self._inner, self.fatal, self.asked = inner, None, []

    def answers(self, *_):
        return ()

    tell = answers

    def sums(self, packet, size, *, by_site):
        self.asked.append(packet.header)
        request = packet.header.model_copy(update={"study": self._inner._terms.id})
        sums = self._inner._rounds.sums(Packet(request, packet.payload), size, by_site=by_site)
        if self.fatal and self.fatal(packet.header):
            self.fatal = None
            raise Killed
        return sums


@cache
def dealt(text, file):
    study = load_study(file)
    task, settings = load_task(study.task), settings_of(study)
    cases = extract(task, settings, task.demo(settings, 0)[: 9 if study.task == "kbp" else 150]).cases
    return {name: {Part.TRAINING: cases[n:-3:3], Part.HELD_OUT: [cases[n - 3]]} for n, name in enumerate("abc")}


@pytest.fixture
def consortium(home, enrol, rtfed, tmp_path, tmp_path_factory, monkeypatch):
    """`consortium(text, test)` calls the test with new sites, and a function that runs a `study` command."""
    enrol(home, "c")
    monkeypatch.setattr(running, "_await_delivery", lambda home, folder: folder.end(), raising=False)

    def with_sites(text, test):
        (file := tmp_path_factory.getbasetemp() / "resumed.toml").write_text(text)

        def command(name, *arguments):
            return rtfed("study", name, *([file] if name == "run" else []), *arguments, "--home", home.folder)

        def conduct(inner):
            with monkeypatch.context() as patch:
                sites = Sites(inner)
                patch.setattr(running, "Broadcaster", lambda *_: sites)
                return test(sites, command)

        shutil.rmtree(home.studies_folder, ignore_errors=True)
        return run_consortium(study := load_study(file), budget_of(study), dealt(text, file), conduct, 0)

    return with_sites


@contextmanager
def another_machine(close_enough=newton._CLOSE_ENOUGH):
    """Its last digits differ, its eigenvectors point the other way, and Newton's method may end elsewhere."""
    eigh, total_of = np.linalg.eigh, federation.total_of
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np.linalg, "eigh", lambda matrix: (eigh(matrix)[0], -(1 + 1e-14) * eigh(matrix)[1]))
        patch.setattr(federation, "total_of", lambda *arguments: total_of(*arguments) * (1 + 1e-14))
        patch.setattr(newton, "_CLOSE_ENOUGH", close_enough)
        yield


def killed(sites, command, out, fatal):
    sites.fatal = fatal
    with pytest.raises(Killed):
        command("run", "--out", out)


def assert_alike(first, second):
    def compare(expected, found):
        for name, value in vars(expected).items():
            if is_dataclass(value):
                compare(value, getattr(found, name))
            elif np.size(value):  # A file of the first release lacks the later fields.
                np.testing.assert_allclose(getattr(found, name), value, rtol=1e-4, atol=1e-4, err_msg=name)

    compare(load_model(first).model, load_model(second).model)


def undisturbed(consortium, text, out):
    """The same seed gives the same noise again."""

    def run(sites, command):
        assert command("run", "--out", out).status == 0
        return sites.asked

    return consortium(text, run)


@pytest.mark.parametrize(
    ("text", "from_the_end", "close_enough"),
    [(KBP, 1, 1e-8), (KBP, 9, 1e-8), (LOGISTIC, 1, 1e-1), (LOGISTIC, 1, 1e-30)],
    ids=["kbp in scoring", "kbp in training", "Newton would end earlier", "Newton would go on"],
)
def test_a_study_finishes_on_another_machine_with_the_same_model(
    consortium, tmp_path, text, from_the_end, close_enough
):
    last = len(undisturbed(consortium, text, tmp_path / "first")) - from_the_end

    def resumed(sites, command):
        killed(sites, command, tmp_path / "out", lambda request: request.round == last)
        with another_machine(close_enough):
            if text == KBP:
                checkpoint = command("checkpoint", "--out", tmp_path / "checkpoint.rtfed")
                assert checkpoint.status == 0, checkpoint.err
            done = command("run", "--out", tmp_path / "out")
        assert done.status == 0, done.err
        assert [request.round for request in sites.asked][: last + 1] == [*range(1, last + 1), last]

    consortium(text, resumed)
    assert_alike(tmp_path / "first" / "model.rtfed", tmp_path / "out" / "model.rtfed")


def test_old_totals_are_never_applied_to_other_parameters_and_the_study_can_still_go_on(consortium, tmp_path):
    def resumed(sites, command):
        killed(sites, command, tmp_path / "out", lambda request: request.round == 9)
        with pytest.MonkeyPatch.context() as patch:
            total_of = federation.total_of
            patch.setattr(federation, "total_of", lambda *arguments: total_of(*arguments) * 1.5 + 1)
            refused = command("run", "--out", tmp_path / "out")
        assert (refused.status, "does not replay" in refused.err, len(sites.asked)) == (1, True, 9)
        assert command("run", "--out", tmp_path / "out").status == 0

    consortium(KBP, resumed)


@pytest.mark.parametrize("text", [KBP, OUTCOME], ids=["kbp", "outcome"])
def test_a_study_that_is_stopped_during_its_scoring_yields_its_model(consortium, tmp_path, text):
    asked = undisturbed(consortium, text, tmp_path / "first")
    allowances = budget_of(load_model(tmp_path / "first" / "model.rtfed").card.study).allowances
    scoring = next(request.round for request in asked if allowances[request.release].release.parts == HELD_OUT)

    def stopped(sites, command):
        killed(sites, command, tmp_path / "out", lambda request: request.round == scoring)
        assert command("stop").status == 0
        assert (tmp_path / "out" / "model.rtfed").exists()
        assert command("run", "--out", tmp_path / "out").status == 0
        assert len(sites.asked) == scoring

    consortium(text, stopped)
    assert_alike(tmp_path / "first" / "model.rtfed", tmp_path / "out" / "model.rtfed")
    assert "has no scores" in (tmp_path / "out" / "report.html").read_text()


def test_the_only_study_has_its_checkpoint_after_a_stop_without_being_named(consortium, tmp_path):
    def stopped(sites, command):
        killed(sites, command, tmp_path / "out", lambda request: request.round == 3)
        assert command("stop").status == 0
        assert command("checkpoint", "--out", tmp_path / "checkpoint.rtfed").status == 0

    consortium(KBP, stopped)


def test_results_are_written_again_anywhere_with_no_replay_and_no_new_study(consortium, home, tmp_path, monkeypatch):
    def again(sites, command):
        killed(sites, command, tmp_path / "first", lambda request: request.round == 2)
        assert command("run", "--out", tmp_path / "second").status == 0
        model, rounds = (tmp_path / "second" / "model.rtfed").read_bytes(), len(sites.asked)
        monkeypatch.setattr(type(load_task("outcome")), "fit", None)
        assert command("run", "--out", tmp_path / "first").status == 0
        assert command("results", "--out", tmp_path / "third").status == 0
        shutil.rmtree(tmp_path / "first")
        assert command("run", "--out", tmp_path / "fourth").status == 0
        assert {(tmp_path / out / "model.rtfed").read_bytes() for out in ("third", "fourth")} == {model}
        assert (len(sites.asked), len(study_ids(home.studies_folder))) == (rounds, 1)

    consortium(OUTCOME, again)


def test_a_journal_of_format_1_gives_its_results_on_another_machine(rtfed, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "coordinator", tmp_path / "home")
    finished, cut_off = (row["id"] for row in json.loads(rtfed("study", "status", "--json", "--home", folder).out))
    with another_machine():
        done = rtfed("study", "results", finished, "--out", tmp_path / "out", "--home", folder)
    assert (done.status, "kept only a hash" in done.out + done.err) == (0, True)
    assert_alike(FORMAT_1 / "model.rtfed", tmp_path / "out" / "model.rtfed")
    with closing(Journal(folder / "journals" / cut_off)) as journal:
        assert (journal.stage, journal.round) == ("training", 2)
        records = [journal.files.record(site) for site in journal.files.sites]
        assert all(record.receipt and record.standing == "approved" for record in records)


@pytest.mark.parametrize("stage", ["delivery", "stopped"])
def test_the_server_makes_the_model_that_a_journal_of_format_1_had_yet_to_deliver(tmp_path, stage):
    home = ServerHome.open(shutil.copytree(FORMAT_1 / "coordinator", tmp_path / "home"))
    for study in study_ids(home.studies_folder):
        with closing(sqlite3.connect(home.studies_folder / study / "journal.sqlite")) as sql, sql:
            if sql.execute("UPDATE study SET stage = ? WHERE stage = 'finished'", (stage,)).rowcount:
                folder_id = study
    folder, endpoints = study_folder(home.studies_folder, folder_id), SimpleNamespace(closing=False)
    site, link = home.roster.sites()[0], SuperLink()
    dispatcher = Dispatcher(home, link)
    dispatcher.attend(site)  # Until it is known whether there is a model, a site is told nothing.
    assert not any(topic.startswith(folder.id) for topic in link.awaited(site))
    assert folder.id not in dispatcher.welcome(site, Packet(Hello(nonce="0" * 64))).stopped

    async def serve():
        salvaging = asyncio.create_task(serving._keep_salvaging(home, endpoints))
        while folder.salvage_due.exists() and not salvaging.done():
            await asyncio.sleep(0.05)
        endpoints.closing = True
        await salvaging

    asyncio.run(serve())
    assert_alike(FORMAT_1 / "model.rtfed", folder.made / "model.rtfed")
    dispatcher.attend(site)
    assert f"{folder.id} finish" in link.awaited(site)


def test_scores_that_were_kept_as_lists_still_open(tmp_path):
    (notes := tmp_path / "notes.json").write_text(
        '{"format": 1, "scores": {"auc": [0.7, 90, 0.02]}, "cut_short": false}'
    )
    assert read_stored(making._Scored, notes).scores == {"auc": Score(0.7, weight=90, noise_sd=0.02)}
