"""Private studies between real processes, one of which is killed with SIGKILL at each of many random moments.

The victims are the server, `study run`, three clients, and the admins' `approve` and `exclude`. They are forked from a
process that has rtfed imported, so that the kills fall in its work and not in Python's start.

Usage: python simulations/benchmarks/kills.py [KILLS]
"""

import hashlib
import multiprocessing
import os
import random
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from rtfed.cli import main as rtfed
from rtfed.privacy.release import Part
from rtfed.studies.registry import budget_of, load_study
from rtfed.wire.messages import Reply
from rtfed_client import approval
from rtfed_client.offers import all_offered
from rtfed_client.site import Site
from rtfed_client.trial import Measured, measure
from rtfed_server.journal import each_journal
from rtfed_sim.network import UNHURRIED
from rtfed_sim.network_parties import SERVER, Parties

SITES, PATIENTS = ("north", "south", "west"), 400
MEAN_SECONDS_APART = 0.4
PRELOADED = [
    "__main__",
    "rtfed_server.serving",
    "rtfed_server.running",
    "rtfed.tasks.outcome.task",
    "matplotlib.figure",
]
STUDY = """task = "outcome"
stop_if_hopeless = false
[[settings.models]]
learners = [{ kind = "logistic", steps = 12 }]
[table.columns]
age = { type = "number", range = [18, 100] }
event = { type = "yes-no", outcome = true }
"""


def command(folder: Path, home: str, arguments: list[str], measured: Measured) -> None:
    """Writes down each reply before it leaves. Timing the study, which stores nothing, is done once for all."""
    log = os.open(folder / f"{home}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    overheard = os.open(folder / "replies", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    handle = Site.handle

    def handled(site, packet):
        answer = handle(site, packet)
        if isinstance(answer.header, Reply):
            sent = hashlib.sha256(packet.digest.encode() + answer.payload).hexdigest()
            os.write(overheard, f"{home} {packet.header.study} {packet.header.round} {sent}\n".encode())
        return answer

    Site.handle, approval.measure = handled, lambda *_: measured
    rtfed([*arguments, "--home", str(folder / home)])


class Consortium:
    def __init__(self, parties: Parties) -> None:
        self.parties, self.folder, self.rng = parties, parties.folder, random.Random(0)
        self.file, table = self.folder / "study.toml", self.folder / "simulated.csv"
        self.file.write_text(STUDY)
        rows = (f"{n},{self.rng.randint(30, 90)},{self.rng.randint(0, 1)}\n" for n in range(PATIENTS))
        table.write_text("".join(["patient_id,age,event\n", *rows]))
        self.measured = measure(load_study(self.file), 8e9)
        self.forks = multiprocessing.get_context("forkserver")
        self.forks.set_forkserver_preload(PRELOADED)
        self.running, self.studies = {}, 1
        self.excluded = dict.fromkeys(SITES, 0)
        """At each site the patients are excluded in order, each until the command has come to its end."""
        parties.enrol(SITES, UNHURRIED)
        parties.kill(SERVER)
        for site in SITES:
            self.start(("add", site), site, "client", "add", "outcome", table).join()
        self.running.clear()

    def start(self, key, home, *arguments):
        process = self.forks.Process(target=command, args=(self.folder, home, [*map(str, arguments)], self.measured))
        process.start()
        self.running[key] = process
        return process

    def keep_going(self, *, more: bool) -> bool:
        """Starts whatever should be running and is not. False once the last study is over."""
        for key, process in list(self.running.items()):
            if process.exitcode is not None:
                del self.running[key]
                assert process.exitcode in (0, -9), f"{key} failed: {self.parties.log(key[1])[-3000:]}"
                if process.exitcode == 0 and key[0] == "exclude":
                    self.excluded[key[1]] += 1
                if process.exitcode == 0 and key[0] == "study run":
                    if not more:
                        return False
                    self.studies += 1
        wanted = {("server", SERVER): ("server", "start")}
        wanted["study run", SERVER] = "study", "run", self.file, "--out", self.folder / f"out-{self.studies}"
        for site, home in self.parties.sites.items():
            wanted["client", site] = ("client",)
            if pending := [one.terms.id for one in all_offered(home) if one.state == "pending"]:
                wanted["approve", site] = "client", "approve", pending[0], "--yes"
            if more and self.rng.random() < 0.05:
                wanted["exclude", site] = "client", "exclude", self.excluded[site]
        for key in wanted.keys() - self.running.keys():
            self.start(key, key[1], *wanted[key])
        return True

    def kill_one(self) -> str | None:
        key = self.rng.choice(sorted(self.running))
        self.running[key].kill()
        self.running[key].join()
        return key[0] if self.running[key].exitcode == -9 else None


def faults(consortium: Consortium) -> dict[str, int]:
    parties, answers = consortium.parties, defaultdict(list)
    for line in (consortium.folder / "replies").read_text().splitlines():
        site, study, number, sent = line.split()
        answers[site, study, int(number)].append(sent)
    print(f"{len(answers)} requests, of which {sum(len(sent) > 1 for sent in answers.values())} were answered again")
    found = Counter({"requests with two different answers": sum(len(set(sent)) > 1 for sent in answers.values())})
    budget, stages = budget_of(load_study(consortium.file)), []
    for journal in each_journal(parties.server.studies_folder):
        study = journal.terms.id
        stages.append(journal.stage)
        for site, home in parties.sites.items():
            sums, calls = sum(key[:2] == (site, study) for key in answers), home.ledger.calls(study)
            cost = max(budget.cost(part, order=home.ledger.order, calls=calls) for part in Part)
            is_right = sums == journal.round == sum(calls.values()) and home.ledger.charges()[study].cost == cost
            found["ledgers that differ from what left"] += not is_right
            model = home.studies_folder / study / "model.rtfed"
            found["models that a site lacks"] += not model.exists() or model.read_bytes() != journal.files.model()
    for site, home in parties.sites.items():
        keys = [home.pseudonyms.patient(str(number)).encode() for number in range(consortium.excluded[site])]
        copies = [file.read_bytes() for file in home.studies_folder.glob("*/features.sqlite*")]
        found["copies of excluded patients"] += sum(key in copy for key in keys for copy in copies)
    print(f"studies: {dict(Counter(stages))}; exclusions: {sum(consortium.excluded.values())}")
    found["studies begun twice"] = len(stages) - consortium.studies
    found["studies unfinished"] = len(stages) - stages.count("finished")
    return found


def main(kills: int, folder: Path) -> None:
    os.environ |= {"RTFED_CACHE": str(folder / "cache"), "XDG_STATE_HOME": str(folder), "OMP_NUM_THREADS": "1"}
    with Parties(folder) as parties:
        consortium, victims = Consortium(parties), Counter()
        try:
            while victims.total() < kills:
                consortium.keep_going(more=True)
                time.sleep(consortium.rng.expovariate(1 / MEAN_SECONDS_APART))
                if victim := consortium.kill_one():
                    victims[victim] += 1
            parties.wait_until(lambda: not consortium.keep_going(more=False))
        finally:
            for process in consortium.running.values():
                process.kill()
        print(f"{kills} kills: {dict(victims)}")
        found = faults(consortium)
    print(*(f"{name}: {count}" for name, count in found.items()), sep="\n")
    sys.exit(any(found.values()))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000, Path(scratch))
