"""Files that an earlier rtfed wrote still open, and mean the same. Nothing here connects to anything."""

import csv
import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from rtfed.errors import RtfedError
from rtfed.privacy.release import Part
from rtfed.schema import tensors
from rtfed.schema.cohort_settings import read_settings
from rtfed.schema.stored import read_stored
from rtfed.studies.model_file import load_model
from rtfed.studies.registry import budget_of, load_study, load_task
from rtfed.wire.invitation import Invitation
from rtfed_client import backups
from rtfed_client.cohorts import added_cohorts
from rtfed_client.home import SiteHome
from rtfed_client.offers import Offered, all_offered
from rtfed_client.snapshot import read_snapshot
from rtfed_server.federation import GridFederation
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal, each_journal
from rtfed_server.replay import Journaled

FIXTURES = Path(__file__).with_name("1")
FINISHED = "d6b9374ce482b2bd95c9376214b9cc3a0460d690853cd286647ffb7c141c1b70"
CUT_OFF = "a5fb089937d63153e14fc7e0f2c82df0edba88fddbfc42db3ea69216bfdb5669"
UNVERSIONED = {"README.md", "patients.csv", "authority.pem", "ca.pem", "certificate.pem"}
VERSIONED = sorted(
    file.relative_to(FIXTURES).as_posix()
    for file in FIXTURES.rglob("*")
    if file.is_file() and file.name not in UNVERSIONED and FIXTURES / "models" not in file.parents
)


@pytest.fixture
def kept(tmp_path):
    """A copy, since opening a home may write to it."""
    return shutil.copytree(FIXTURES, tmp_path / "kept", ignore=shutil.ignore_patterns("models"))


@pytest.fixture
def site(kept):
    home = SiteHome.open(kept / "site")
    with closing(home.ledger):
        yield home


def rows_of(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))


def test_each_patient_has_still_spent_what_the_logged_noise_costs(site):
    releases = [entry.detail for entry in site.ledger.log() if (entry.study, entry.event) == (FINISHED, "released")]
    clip, noise = np.array([re.search(r"clip (\S+), noise (\S+),", one).groups() for one in releases], float).T
    one_study = 2.5 / 2 * ((clip / noise)[:-1] ** 2).sum()  # The last release is of the held-out patients alone.
    spent = site.ledger.spent()
    assert len(spent) == 30
    assert spent[site.pseudonyms.key("generated-0")] == pytest.approx(one_study, rel=1e-3)
    assert spent[site.pseudonyms.key("generated-1")] == pytest.approx(2 * one_study, rel=1e-3)
    assert site.ledger.excluded() == {site.pseudonyms.key("generated-0")}


def test_the_sites_commands_show_its_log_its_studies_and_its_budget(kept, rtfed):
    def listed(command):
        return json.loads(rtfed("client", command, "--json", "--home", kept / "site").out)

    begun = ["offered", "approved", "released", "released"]
    events = ["joined", *begun, *["released"] * 6, "finished", "closed", "excluded", *begun]
    assert [entry["event"] for entry in listed("log")] == events
    studies = [(row["id"], row["state"], row["round"]) for row in listed("studies")]
    assert studies == [(FINISHED, "finished", 8), (CUT_OFF, "approved", 2)]
    assert [(row["patients"], round(row["epsilon"], 6)) for row in listed("ledger")] == [(30, 8), (29, 8)]
    assert [(row["id"], row["path"]) for row in listed("cohorts")] == [("outcome", "patients.csv")]


def test_the_patients_keep_their_pseudonyms_their_parts_and_their_values(kept, site):
    patients = read_snapshot(Offered(site, FINISHED).features_file, load_task("outcome").features_type)
    assert [(one.key, one.part, one.features.values.tolist()) for one in patients] == [
        (site.pseudonyms.key(name), site.pseudonyms.part(name, 0.2), [*map(float, values)])
        for name, *values in map(dict.values, rows_of(kept / "patients.csv"))
        if name != "generated-0"
    ]
    assert {one.part for one in patients} == set(Part)


def test_the_site_and_the_coordinator_still_know_each_other(kept, site):
    server = ServerHome.open(kept / "coordinator")
    with closing(server.roster) as roster, closing(Journal(server.studies_folder / FINISHED)) as journal:
        assert [one.member for one in roster.sites()] == list(journal.terms.roster)
        assert site.membership.member == journal.terms.roster[0]
        assert site.trusted == {journal.terms.roster_fingerprint}
        (receipt,) = backups.own_receipts(site, [journal.files.record(name).receipt for name in journal.files.sites])
    assert (receipt.study, receipt.round) == (FINISHED, 8)
    assert site.membership.coordinator == read_stored(Invitation, kept / "invitation.json").coordinator
    assert site.membership.coordinator.key == server.keys.public_signing
    assert server.issues_its_own()


def test_the_journal_replays_its_totals(kept):
    with closing(Journal(kept / "coordinator" / "journals" / FINISHED)) as journal:
        assert (journal.terms.id, journal.stage, journal.round) == (FINISHED, "finished", 8)
        assert journal.terms.study == load_study(kept / "study.toml")
        federation = GridFederation(journal.terms, Journaled(journal, live=None), 0)
        total = federation.sum(budget_of(journal.terms.study).allowances["summary"].release)
    assert total.value[0] == pytest.approx(58.703, abs=1e-3)  # The 60 patients of both sites, with noise.
    assert total.noise_sd == pytest.approx(5.67 * 2**0.5, rel=1e-3)
    assert total.value.tolist() == load_file(kept / "model.rtfed")["sums"][0].tolist()


def test_a_study_that_was_cut_off_is_still_open_on_both_sides(kept, site, rtfed):
    status = json.loads(rtfed("study", "status", "--json", "--home", kept / "coordinator").out)
    assert [(row["id"], row["round"]) for row in status] == [(FINISHED, 8), (CUT_OFF, 2)]
    assert site.ledger.value("SELECT request FROM replies WHERE study = ?", CUT_OFF).startswith("5cdb563f58072109")
    assert rtfed("client", "reject", CUT_OFF, "--home", site.folder).status == 0
    assert not site.ledger.study(CUT_OFF).open


def test_the_model_predicts_by_the_formula_of_its_stored_weights(kept, rtfed):
    (kept / "new.csv").write_text("patient_id,age,smoker\nnew,80,yes\n")
    assert rtfed("predict", kept / "model.rtfed", kept / "new.csv", "--out", kept / "out").status == 0
    standardised = (np.array([(80 - 59) / 41, 1]) - [0.06931265, 0.47229835]) / [0.63618529, 0.5]
    (row,) = rows_of(kept / "out" / "predictions.csv")
    assert float(row["prediction"]) == pytest.approx(expit(-0.02164044 + standardised @ [0.38472032, 0.50159284]))
    assert load_model(kept / "model.rtfed").card.sites == ("north", "south")


def open_whole(folder):
    load_study(folder / "study.toml")
    load_model(folder / "model.rtfed")
    read_stored(Invitation, folder / "invitation.json")
    read_settings(folder)
    site, server = SiteHome.open(folder / "site"), ServerHome.open(folder / "coordinator")
    with closing(site.ledger), closing(server.roster):
        assert (site.policy.lifetime_epsilon, site.route.proxy, len(site.trusted)) == (16, "", 1)
        assert added_cohorts(site.folder)
        for offered in all_offered(site):
            read_snapshot(offered.features_file, load_task("outcome").features_type)
        load_model(Offered(site, FINISHED).model_file)
        assert server.coordinator.host == "127.0.0.1"
        assert len([journal.terms for journal in each_journal(server.studies_folder)]) == 2


def make_later(file):
    """As a later release would write it: with a higher version, and a key that this one does not know."""
    if file.suffix == ".sqlite":
        with closing(sqlite3.connect(file)) as database:
            assert database.execute("PRAGMA user_version").fetchone() == (1,)
            database.execute("PRAGMA user_version = 99")
    elif file.suffix == ".toml":
        assert "format = 1\n" in file.read_text()
        file.write_text(file.read_text().replace("format = 1\n", "format = 99\nnovel = 1\n"))
    else:
        content = json.loads(tensors.read_note(file.read_bytes()) if file.suffix == ".rtfed" else file.read_bytes())
        assert content["format"] == 1
        later = json.dumps(content | {"format": 99, "novel": 1})
        if file.suffix == ".rtfed":
            save_file({"novel": np.zeros(1)}, file, {"rtfed": later})
        else:
            file.write_text(later)


def test_every_file_opens(kept):
    open_whole(kept)


@pytest.mark.parametrize("name", VERSIONED)
def test_each_file_has_a_version_and_a_later_one_is_refused_by_name_and_left_alone(kept, name):
    make_later(file := kept / name)
    before = file.read_bytes()
    with pytest.raises(RtfedError, match=f"{re.escape(str(file))} .* a later rtfed.* Upgrade rtfed"):
        open_whole(kept)
    assert file.read_bytes() == before


@pytest.mark.parametrize("name", ["cohort.toml", "structures.toml"])
def test_a_later_version_of_a_cohorts_settings_is_refused_by_name(tmp_path, name):
    (tmp_path / name).write_text("version = 99\nnovel = 1\n")
    with pytest.raises(RtfedError, match=f"{name} is for a later rtfed"):
        read_settings(tmp_path)
