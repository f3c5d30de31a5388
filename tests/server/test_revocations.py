"""A coordinator that is restored from a backup lets no revoked site in."""

import json
import shutil

import pytest

from rtfed_server import serving


@pytest.fixture
def server(rtfed, home, monkeypatch):
    """Runs a `server` command. `start` returns where it would begin to answer the sites."""

    async def return_at_once(*_):
        pass

    monkeypatch.setattr(serving, "_run", return_at_once)
    listen = serving._listen
    monkeypatch.setattr(serving, "_listen", lambda *_: listen("127.0.0.1", 0))
    return lambda *arguments, at=home.folder: rtfed("server", *arguments, "--home", at)


def admitted(server, at):
    return [site["id"] for site in json.loads(server("sites", "--json", at=at).out) if site["state"] != "revoked"]


def test_on_the_same_machine_revocations_and_void_invitations_outlast_a_restore(home, server, tmp_path):
    for name in ("late", "again"):
        home.invite(name, 1, tmp_path / name)
    backup = shutil.copytree(home.folder, tmp_path / "backup")
    for command in (("revoke", "a"), ("revoke", "late"), ("invite", "again", "--out", tmp_path / "again-2")):
        assert server(*command).status == 0
    shutil.rmtree(home.folder)
    assert server("start", at=backup).status == 0
    assert admitted(server, backup) == ["b"]


def test_a_revocation_from_a_shell_with_another_state_folder_outlasts_it_too(home, server, tmp_path, monkeypatch):
    backup = shutil.copytree(home.folder, tmp_path / "backup")
    with monkeypatch.context() as shell:
        shell.setenv("XDG_STATE_HOME", str(tmp_path / "shell"))
        server("revoke", "a")
    assert admitted(server, backup) == ["b"]


@pytest.mark.parametrize("record", ["lost", "restored too"])
def test_on_another_machine_it_does_not_start_until_its_admin_has_confirmed_the_sites(home, server, tmp_path, record):
    (state := tmp_path / "state").mkdir(exist_ok=True)
    backup, old_state = shutil.copytree(home.folder, tmp_path / "backup"), shutil.copytree(state, tmp_path / "old")
    server("revoke", "a")
    shutil.rmtree(state)
    if record == "restored too":
        old_state.rename(state)
    for command in (("sites",), ("revoke", "a"), ("sites",)):
        refused = server("start", at=backup)
        assert (refused.status, "rtfed server restored" in refused.err) == (1, True)
        assert server(*command, at=backup).status == 0
    assert "may connect: b." in server("restored", at=backup).out
    assert server("start", at=backup).status == 0


def test_a_home_that_was_never_restored_needs_no_record_and_writes_it_anew(home, server, tmp_path):
    backup = shutil.copytree(home.folder, tmp_path / "backup")
    server("revoke", "a")
    shutil.rmtree(tmp_path / "state", ignore_errors=True)
    assert server("start").status == 0
    assert admitted(server, backup) == ["b"]
