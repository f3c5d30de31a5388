"""A study without noise, between real processes, under faults. It must give the in-process model, bit for bit.

Usage: python simulations/benchmarks/network_faults.py OPENKBP_TRAIN_PATS kills|outage|sites
  kills   3 sites; 20 times, a site, the server or `study run` is killed at a random moment
  outage  3 sites; the server is killed and stays down for two minutes
  sites   16 sites, and no fault
"""

import random
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from rtfed.privacy.release import Part
from rtfed.readers.cohort import find_patients
from rtfed.schema import tensors
from rtfed.studies.extraction import extract
from rtfed.studies.model_file import load_model
from rtfed.studies.registry import budget_of, load_study, load_task, settings_of
from rtfed_server.journal import Journal
from rtfed_server.opening import open_study
from rtfed_server.results import fit_and_score
from rtfed_sim.consortium import run_consortium
from rtfed_sim.network import UNHURRIED, approve_as_dealt
from rtfed_sim.network_parties import SERVER, Parties

PATIENTS = 48
KILLS = 20
OUTAGE_SECONDS = 120


def disturb(fault: str, parties: Parties, journal: Journal, command: tuple[object, ...]) -> None:
    def kill_and_restart(victim: str, pause: float) -> None:
        assert journal.stage == "training", "the study was over before its faults were"
        parties.kill(victim)
        time.sleep(pause)
        parties.start(victim, *(command if victim == "run" else ()))

    def until_round(number: int) -> None:
        parties.wait_until(lambda: journal.round >= number)

    if fault == "outage":
        until_round(10)
        kill_and_restart(SERVER, OUTAGE_SECONDS)
    if fault == "kills":
        rng, victims = random.Random(0), Counter[str]()
        for _ in range(KILLS):
            until_round(journal.round + 1)
            time.sleep(rng.uniform(0, 0.1))
            victims[victim := rng.choice([SERVER, "run", rng.choice(list(parties.sites))])] += 1
            kill_and_restart(victim, 0)
        print(f"killed: {dict(victims)}")


def main(data: Path, fault: str, folder: Path) -> None:
    file, out = folder / "study.toml", folder / "out"
    file.write_text('task = "kbp"\nprivacy = "none"\n')
    study, count = load_study(file), 16 if fault == "sites" else 3
    cases = extract(load_task("kbp"), settings_of(study), find_patients(data)[:PATIENTS]).cases
    hands = {f"site-{number:02}": cases[number::count] for number in range(count)}
    sites = {name: {Part.TRAINING: own[1:], Part.HELD_OUT: own[:1]} for name, own in hands.items()}
    with Parties(folder) as parties:
        parties.enrol(list(sites), UNHURRIED)
        with closing(open_study(parties.server, study, out)) as journal:
            for name, own in sites.items():
                approve_as_dealt(parties.sites[name], journal.terms, own)
                parties.start(name)
            parties.start("run", *(command := ("study", "run", file, "--out", out)))
            disturb(fault, parties, journal, command)
            assert parties.processes["run"].wait(900) == 0, parties.log("run")
            rounds = journal.round
        logs = [Counter(entry.event for entry in home.ledger.log()) for home in parties.sites.values()]
    expected = run_consortium(study, budget_of(study), sites, lambda federation: fit_and_score(study, federation), 0)
    same = tensors.to_bytes(load_model(out / "model.rtfed").model, "") == tensors.to_bytes(expected.model, "")
    once = all(log["released"] == rounds for log in logs)
    print(f"{count} sites, {rounds} rounds; stored replies sent again: {sum(log['repeated'] for log in logs)}")
    print(f"the in-process model: {same}; each round charged once at each site: {once}")
    sys.exit(not (same and once))


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[2] not in ("kills", "outage", "sites"):
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), sys.argv[2], Path(scratch))
