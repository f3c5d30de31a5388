"""The AUC of every pneumonitis model, beyond what `rtfed simulate` shows. All outcomes are simulated.

Usage: OMP_NUM_THREADS=1 python simulations/benchmarks/pneumonitis_accuracy.py [OPENKBP_FOLDER]

Without a folder: 600 thorax phantoms with shuffled labels, scored on 1,000 others.
With one: OpenKBP's real doses in the parotids, the training patients in four sites, scored on the validation patients.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from rtfed.federation.arms import ALL_ARMS
from rtfed.phantoms.thorax import thorax_records
from rtfed.readers.cohort import find_patients
from rtfed.schema.patient import Record
from rtfed.schema.study import Study
from rtfed.scores.delong import placements
from rtfed.studies.extraction import Case, extract
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed.tasks.pneumonitis.demo import with_simulated_columns
from rtfed.tasks.pneumonitis.model import predictors
from rtfed_sim.arms import fit_arms
from rtfed_sim.splitting import Site

SEED, SITES = 0, 4
PAROTIDS = {"organ": [["Parotid_L", "Parotid_R"]], "extent_mm": [96, 96, 192], "small": {"voxel_mm": 8, "shift_mm": 4}}


def cases_of(study: Study, records: Sequence[Record]) -> list[Case]:
    return extract(load_task(study.task), settings_of(study), records).cases


def compare(title: str, study: Study, training: list[Case], scored: list[Case], arms: Sequence[str]) -> None:
    sites = [Site(f"site-{number}", training[number::SITES], [], scored) for number in range(SITES)]
    events = np.array([case.features.event > 0.5 for case in scored])

    def auc(risks: np.ndarray) -> float:
        return float(placements(risks, events)[0].mean())

    def risks_of(fitted) -> dict[str, np.ndarray]:
        models = predictors(fitted.model, fitted.settings)
        return {
            model.label: np.array([model.risk(case.features, model.weights) for case in scored]) for model in models
        }

    table = {}
    for arm, models in fit_arms(study, sites, arms, SEED, quiet=True):
        risks = [risks_of(fitted) for fitted in {id(fitted): fitted for fitted in models}.values()]
        table[arm] = {label: np.mean([auc(by_label[label]) for by_label in risks]) for label in risks[0]}
    best = auc(np.array([case.features.true_risk for case in scored]))
    print(f"\n{title}: {len(training)} to train on, {len(scored)} to score with {events.sum()} events")
    print(pd.DataFrame(table).to_string(float_format="%.3f", na_rep=""), f"true risk: {best:.3f}", sep="\n")


def shuffled(cases: list[Case]) -> list[Case]:
    events = np.random.default_rng(SEED).permutation([case.features.event for case in cases])
    pairs = zip(cases, events, strict=True)
    return [replace(case, features=replace(case.features, event=np.array(event))) for case, event in pairs]


if __name__ == "__main__":
    default = load_study("pneumonitis")
    if len(sys.argv) > 1:
        parotids = changed(default, settings=PAROTIDS)
        parts = [find_patients(Path(sys.argv[1]) / part) for part in ("train-pats", "validation-pats")]
        real = [[with_simulated_columns(record, settings_of(parotids), SEED) for record in part] for part in parts]
        compare("OpenKBP, simulated outcomes", parotids, *(cases_of(parotids, part) for part in real), ALL_ARMS)
    else:
        phantoms = cases_of(default, thorax_records(1600, SEED))
        mixed = shuffled(phantoms)
        compare("Shuffled labels", default, mixed[:600], mixed[600:], ["pooled"])
