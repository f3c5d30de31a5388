"""The coordinator's use cases, as a front end other than the commands calls them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from rtfed.errors import InputError
from rtfed.studies.registry import load_study, load_task
from rtfed_server.opening import open_study
from rtfed_server.service import CoordinatorService, Stopped


def test_threads_that_change_and_read_the_roster_at_once_lose_nothing(home, tmp_path):
    service, names = CoordinatorService(home.folder), list("cdefgh")
    assert len(service.sites()) == 2
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(service.invite, name, tmp_path / name, days=1) for name in names]
        calls += [pool.submit(service.revoke, "a"), pool.submit(service.sites), pool.submit(service.studies)]
    for call in calls:
        call.result()
    states = {site.id: site.state for site in service.sites()}
    assert states == {"a": "revoked", "b": "server not running"} | dict.fromkeys(names, "invited")


def test_a_users_own_methods_are_found_before_any_site_is_asked(home, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "methods.txt").write_text("mine")
    with pytest.raises(InputError, match=r"methods\.txt"):
        open_study(home, load_study("outcome"), tmp_path / "out")
    assert CoordinatorService(home.folder).studies() == []
    open_study(home, load_study("kbp"), tmp_path / "out").close()


def test_a_stop_is_told_to_the_sink_and_prints_nothing(home, tmp_path, capsys):
    notes = []
    service = CoordinatorService(home.folder, SimpleNamespace(note=notes.append))
    with closing(open_study(home, load_study("outcome"), tmp_path / "out")) as journal:
        assert service.stop_study() == Stopped(journal.terms.id, has_results=False)
    assert [study.state for study in service.studies()] == ["stopped"]
    assert ["server is not running" in note for note in notes] == [True]
    assert tuple(capsys.readouterr()) == ("", "")


@pytest.mark.parametrize("command", [("check",), ("run", "--out", "out")])
def test_a_setting_that_needs_a_simulator_is_refused_in_a_real_study(home, rtfed, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    text = load_task("adaptation").study_file.read_text().replace("[settings]", '[settings]\nscore_by = "truth"')
    (tmp_path / "study.toml").write_text(text)
    done = rtfed("study", *command, "study.toml", "--home", home.folder)
    assert (done.status, 'score_by = "truth"' in done.err, done.out) == (2, True, "")
    assert CoordinatorService(home.folder).studies() == []


def test_the_help_loads_neither_service():
    script = "import sys, rtfed.cli; rtfed.cli.build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "rtfed_sim.study_command" in loaded
    assert not {"rtfed_client.service", "rtfed_server.service", "numpy", "pydantic"} & set(loaded)
