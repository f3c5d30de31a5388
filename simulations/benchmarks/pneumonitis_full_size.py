"""Two private rounds of HybridNet at the paper's size, between a real server and two real clients on loopback.

Usage: OMP_NUM_THREADS=1 python simulations/benchmarks/pneumonitis_full_size.py
"""

import threading
import time
from contextlib import suppress

import numpy as np
import psutil

from rtfed.phantoms.thorax import thorax_records
from rtfed.privacy.release import contribution
from rtfed.privacy.training import Training
from rtfed.studies.extraction import extract
from rtfed.studies.registry import budget_of, changed, load_study, load_task, settings_of
from rtfed_sim.arms import Setup, fit_together
from rtfed_sim.options import Runtime
from rtfed_sim.splitting import Site

SITES, PATIENTS_EACH = 2, 2
TWO_ROUNDS = {"schedule": {"rounds": 2, "steps": 1, "sampling": 1.0}}


def watch(peaks: dict[int, tuple[str, float, float]], done: threading.Event) -> None:
    """By process: its role, its greatest resident memory in GB, and its CPU seconds."""
    coordinator = psutil.Process()
    while not done.wait(0.1):
        for process in (coordinator, *coordinator.children()):
            with suppress(psutil.Error):
                words = process.cmdline()
                if process == coordinator:
                    role = "coordinator"
                elif "client" in words or "start" in words:
                    role = "site" if "client" in words else "server"
                else:
                    continue
                memory = max(peaks.get(process.pid, ("", 0, 0))[1], process.memory_info().rss / 1e9)
                peaks[process.pid] = role, memory, sum(process.cpu_times()[:2])


if __name__ == "__main__":
    study = changed(
        load_study("pneumonitis"), settings={"model": "paper", "baselines": [], "dosiomics": False, "paper": TWO_ROUNDS}
    )
    cases = extract(load_task(study.task), settings_of(study), thorax_records(SITES * PATIENTS_EACH, 0)).cases
    sites = [Site(f"site-{number}", cases[number::SITES], [], []) for number in range(SITES)]
    peaks: dict[int, tuple[str, float, float]] = {}
    done = threading.Event()
    threading.Thread(target=watch, args=(peaks, done), daemon=True).start()
    start = time.perf_counter()
    weights = fit_together(study, sites, 0, Setup(runtime=Runtime.NETWORK)).model.hybrid
    done.set()
    print(f"Two rounds, with start-up and approval: {time.perf_counter() - start:.0f} s")
    for role, memory, seconds in peaks.values():
        print(f"  {role}: {memory:.1f} GB, {seconds:.0f} CPU s")

    (training,) = (item.release for item in budget_of(study).allowances.values() if isinstance(item.release, Training))
    start = time.process_time()
    gradient = contribution(training, cases[0].features, np.append([0, 0], weights))
    assert gradient.any()
    print(
        f"One patient's gradient on {training.objective.built.device}: {time.process_time() - start:.1f} CPU s;"
        f" {training.size:,} weights, {cases[0].features.dose_gy.shape} voxels"
    )
