"""What the main job costs: cold and with cached features, `--help`, and an empty round. Linux only.

Usage: python simulations/benchmarks/kbp_cost.py OPENKBP
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from rtfed.privacy.budget import allocate_budget
from rtfed.privacy.release import Release
from rtfed.schema.study import Study
from rtfed_sim.consortium import run_consortium

ROUNDS = 500


def cost(*arguments: object) -> tuple[float, float, float]:
    """Wall seconds, and the CPU seconds and peak megabytes of the process and its workers together."""
    start, cpu_start, peak = time.perf_counter(), children_cpu_seconds(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, children_cpu_seconds() - cpu_start, peak / 2**20


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def empty_round_ms(sites: int) -> float:
    """Signed, serialised, checked, noised, stored in a ledger in memory, and masked."""
    release = Release(name="empty", summary="", function=lambda *_: 0, size=1, clip=1, calls=ROUNDS, share=1)

    def conduct(federation):
        start = time.process_time()
        for _ in range(ROUNDS):
            federation.sum(release)
        return 1000 * (time.process_time() - start) / ROUNDS

    budget = allocate_budget([release], epsilon=4, delta=1e-5)
    return run_consortium(Study(task="kbp"), budget, {str(site): {} for site in range(sites)}, conduct, 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RTFED_CACHE"] = scratch
        data = ["--data", Path(sys.argv[1], "train-pats"), "--test-data", Path(sys.argv[1], "validation-pats")]
        for state in ("cold", "cached"):
            seconds, cpu_seconds, megabytes = cost(
                "-m", "rtfed", "simulate", "kbp", *data, "--out", Path(scratch, "out")
            )
            print(f"simulate kbp, {state}: {seconds:.0f} s, {cpu_seconds:.0f} CPU s, {megabytes:.0f} MB", flush=True)
    ours, peer = (min(cost("-m", module, "--help")[1] for _ in range(5)) for module in ("rtfed", "pip"))
    print(f"rtfed --help: {ours:.2f} CPU s, {ours / peer:.1f} times pip --help")
    print(f"an empty round with 4 sites in one process: {empty_round_ms(4):.1f} CPU ms")
