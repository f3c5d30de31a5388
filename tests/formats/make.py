"""Makes the fixtures of the stored formats, by real studies on loopback with generated patients.

Usage: python tests/formats/make.py NEW_FOLDER
"""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from rtfed_client.approval import approve, draw_up_timetable, propose
from rtfed_client.cohorts import AddedCohort, changing_cohorts
from rtfed_client.erasure import exclude
from rtfed_client.offers import Offered
from rtfed_client.policy import Policy
from rtfed_server.journal import Journal, each_journal, study_ids
from rtfed_sim.network_parties import Parties

PATIENTS = 30
STUDY = """format = 1
task = "outcome"
title = "Fixture, from generated patients"
epsilon = 8.0

[[settings.models]]
learners = [{ kind = "logistic", steps = 3 }]

[table.columns]
age = { type = "number", unit = "years", range = [18, 100] }
smoker = { type = "yes-no" }
event = { type = "yes-no", outcome = true }
"""


def table(seed):
    rng = np.random.default_rng(seed)
    rows = [(number, rng.integers(30, 90), rng.integers(2)) for number in range(PATIENTS)]
    lines = [f"generated-{n},{age},{smoker},{int(age + 15 * smoker > rng.normal(70, 8))}\n" for n, age, smoker in rows]
    return "".join(["patient_id,age,smoker,event\n", *lines])


def begin(parties, out):
    earlier = set(study_ids(parties.server.studies_folder))
    parties.start("run", "study", "run", parties.folder / "study.toml", "--out", parties.folder / out)
    parties.wait_until(lambda: set(study_ids(parties.server.studies_folder)) - earlier)
    (study,) = set(study_ids(parties.server.studies_folder)) - earlier
    for home in parties.sites.values():
        parties.wait_until((home.studies_folder / study / "offer.json").exists)
        offered = Offered(home, study)
        approve(home, offered, propose(home, offered, draw_up_timetable(home, offered)).able)
    return closing(Journal(parties.server.studies_folder / study))


def run_studies(parties):
    """One to its end; then a patient is excluded, and a second is cut off."""
    (parties.folder / "study.toml").write_text(STUDY)
    parties.enrol(["north", "south"], Policy())
    for seed, (name, home) in enumerate(parties.sites.items()):
        (parties.folder / f"{name}.csv").write_text(table(seed))
        with changing_cohorts(home.folder) as cohorts:
            cohorts["outcome"] = AddedCohort(path=parties.folder / f"{name}.csv")
        parties.start(name)
    north = parties.sites["north"]
    with begin(parties, "first") as journal:
        parties.wait_until(lambda: parties.processes["run"].poll() == 0)
        north.save_trusted(frozenset({journal.terms.roster_fingerprint}))
    exclude(north, "generated-0")
    with begin(parties, "second") as journal:
        parties.wait_until(lambda: north.ledger.study(journal.terms.id).round >= 2)
        parties.kill("run")


def make(work, out):
    with Parties(work) as parties:
        run_studies(parties)
    with changing_cohorts(work / "north") as cohorts:
        cohorts["outcome"] = AddedCohort(path=Path("patients.csv"))
    for journal in each_journal(parties.server.studies_folder):
        journal.move_to(Path(journal.out.name))
    for home, name in (("north", "site"), ("server", "coordinator")):
        shutil.copytree(work / home, out / name, ignore=shutil.ignore_patterns("*.lock", "cache", "door.json"))
    for file in out.rglob("*.sqlite"):
        with closing(sqlite3.connect(file)) as database:
            database.executescript("PRAGMA page_size = 1024; VACUUM;")  # Also drops the paths that were replaced.
    files = {"study.toml": "study.toml", "north.csv": "patients.csv", "north.invitation": "invitation.json"}
    for source, name in (files | {"first/model.rtfed": "model.rtfed"}).items():
        shutil.copy(work / source, out / name)


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch:
        make(Path(scratch), Path(sys.argv[1]))
