"""CPU time and memory of the private arm in one process, as the sites and the patients grow. Linux only.

Usage: python simulations/benchmarks/scale.py [survival] [kbp]

Each run is a fork that holds its patients, then fits and scores through the real gate. Memory is the peak above the
fork's start. The patients are generated; kbp repeats a few phantoms' features, as reading patients is not measured.
"""

import copy
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from rtfed.privacy.release import Part
from rtfed.studies.extraction import Case, extract
from rtfed.studies.registry import budget_of, load_study, load_task, settings_of
from rtfed.studies.spill import Spill
from rtfed_server.results import fit_and_score
from rtfed_sim.consortium import run_consortium

USUAL = {"survival": 1200, "kbp": 200}
DISTINCT = {"survival": 1200, "kbp": 4}
RUNS = ((4, 1), (16, 1), (64, 1), (4, 10))
"""The sites, and the patients as a multiple of the usual number."""
HELD_OUT_EVERY = 5


@cache
def distinct_cases(name: str) -> list[Case]:
    task, settings = load_task(name), settings_of(load_study(name))
    with TemporaryDirectory() as folder:
        return extract(task, settings, task.demo(settings, 0)[: DISTINCT[name]], Path(folder)).cases


def cost(name: str, sites: int, patients: int) -> tuple[float, float]:
    """CPU seconds and megabytes."""
    study, cases = load_study(name), distinct_cases(name)
    budget, before = budget_of(study), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    dealt = {f"site-{number}": {part: [] for part in Part} for number in range(sites)}
    with TemporaryDirectory() as folder:
        spill = Spill(Path(folder))
        for number in range(patients):
            case, part = cases[number % len(cases)], Part.TRAINING if number % HELD_OUT_EVERY else Part.HELD_OUT
            own = replace(case, id=str(number), features=spill.keep(copy.deepcopy(case.features)))
            dealt[f"site-{number % sites}"][part].append(own)
        began = time.process_time()
        run_consortium(study, budget, dealt, lambda federation: fit_and_score(study, federation), 0)
    return time.process_time() - began, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main(name: str) -> None:
    cost(name, 1, HELD_OUT_EVERY)  # What a process computes once is then there for every fork.
    first = None
    for sites, multiple in RUNS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
            seconds, megabytes = fork.submit(cost, name, sites, multiple * USUAL[name]).result()
        first = first or (seconds, megabytes)
        print(
            f"{name:<9}{sites:3} sites {multiple * USUAL[name]:6} patients: {seconds:5.1f} s ({seconds / first[0]:4.1f}"
            f" times), {megabytes:4.0f} MB ({megabytes / first[1]:4.1f} times)",
            flush=True,
        )


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= USUAL.keys():
        sys.exit(__doc__)
    for chosen in sys.argv[1:] or USUAL:
        main(chosen)
