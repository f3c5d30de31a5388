"""The kbp models on OpenKBP's validation patients, at 4 even sites: means and ranges over five seeds.

Usage: python simulations/benchmarks/kbp_accuracy.py OPENKBP PLOT.svg
The plot is of the default model with the first seed, as the README shows it.
"""

import sys
from pathlib import Path

import numpy as np

from rtfed.report.arms import comparison
from rtfed.studies.registry import changed, load_study
from rtfed.tasks.kbp.methods.scoring import COVERAGE, METRIC, PRIOR
from rtfed_sim.options import Options
from rtfed_sim.simulation import run_simulation

SEEDS = range(5)


def spread(values: list[float], decimals: int) -> str:
    return f"{np.mean(values):.{decimals}f} ({min(values):.{decimals}f} to {max(values):.{decimals}f})"


if __name__ == "__main__":
    data = {"data": Path(sys.argv[1], "train-pats"), "test_data": Path(sys.argv[1], "validation-pats")}
    default = load_study("kbp")
    for name, study in (("default", default), ("paper", changed(default, settings={"model": "paper"}))):
        runs = []
        for seed in SEEDS:
            outcome = run_simulation(study, Options(**data, seed=seed))
            runs.append(outcome.scores)
            if study is default and seed == 0:
                plot, *_ = comparison(METRIC, outcome.estimates)
                Path(sys.argv[2]).write_bytes(plot.svg)
        print(f"{name} model; the untrained prior has {runs[0]['pooled'][PRIOR].value:.2f} Gy")
        for arm in runs[0]:
            error, coverage = ([run[arm][score].value for run in runs] for score in (METRIC.name, COVERAGE))
            print(f"  {arm:<10} {spread(error, 3)} Gy, band holds {spread(coverage, 1)}%", flush=True)
