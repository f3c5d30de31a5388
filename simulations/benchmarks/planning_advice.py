"""How well kbp models check plans and find trade-offs, on patients whom they have not seen.

Usage: python simulations/benchmarks/planning_advice.py PATIENTS COHORT MODEL...
COHORT lends the similar cases.
"""

import sys
from pathlib import Path

import numpy as np

from rtfed.readers.cohort import find_patients
from rtfed.studies.extraction import extract
from rtfed.studies.model_file import ModelFile, load_model
from rtfed.tasks.kbp.methods import advice, tradeoffs

RAISES_GY = 0, 4, 8
RANDOM_DRAWS = 100


def cases(file: ModelFile, path: str) -> list:
    return [(case.id, case.features) for case in extract(file.task, file.settings, find_patients(Path(path))).cases]


def explained(directions: np.ndarray, residual: np.ndarray) -> float:
    """The sum of squares of the residual's projection on the directions."""
    basis = np.linalg.qr(directions.reshape(len(directions), -1).T)[0]
    return float(((residual.ravel() @ basis) ** 2).sum())


def measure(file: ModelFile, patients: list, cohort: list) -> None:
    model, settings, rng = file.model, file.settings, np.random.default_rng(0)
    flags, squares, random = [], [], []
    offered = monotone = 0
    for _, features in patients:
        prediction, planned = model.curves(features, settings), features.planned
        planned_gy = settings.reference_gy * features.dvh
        flags.append([np.logical_or(*advice.excesses(prediction, planned_gy + gy))[planned] for gy in RAISES_GY])
        residual = (planned_gy - prediction.dose_gy)[planned]
        similar = [case for _, case in tradeoffs.similar_cases(features, cohort)]
        among = tradeoffs.among(similar, model, model.tradeoffs, settings)
        correlations = model.tradeoffs, among, tradeoffs.usual_correlation(len(planned))
        found = [tradeoffs.directions(correlation, prediction, planned) for correlation in correlations]
        squares.append([(residual**2).sum(), *(explained(directions[:, planned], residual) for directions in found)])
        curves = tradeoffs.basis(prediction)[0][planned]
        loadings = rng.normal(size=(RANDOM_DRAWS, tradeoffs.DIRECTIONS, len(curves), 2))
        random.append([explained(np.einsum("opk,dok->dop", curves, draw), residual) for draw in loadings])
        for direction in (*found[0], *found[1]):
            for step in tradeoffs.STEPS:
                dose_gy = tradeoffs.offered_gy(prediction, direction, step)[planned]
                offered += len(dose_gy)
                monotone += ((np.diff(dose_gy) <= 0).all(axis=1) & (dose_gy >= 0).all(axis=1)).sum()
    flagged, (total, shared, local, assumed) = np.hstack(flags), np.sum(squares, axis=0)
    chance = np.sum(random, axis=0) / total
    print(f"{file.card.arm}: {len(patients)} patients, {flagged.shape[1]} organs")
    print("  flagged: " + ", ".join(f"+{gy} Gy {row.mean():.1%}" for gy, row in zip(RAISES_GY, flagged, strict=True)))
    print(
        f"  variance explained: model {shared / total:.1%}, similar cases {local / total:.1%}, assumed correlations"
        f" {assumed / total:.1%}, random {chance.mean():.1%} (best of {RANDOM_DRAWS}: {chance.max():.1%})"
    )
    print(f"  monotone and not negative: {monotone} of {offered} offered DVHs")


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    files = [load_model(Path(path)) for path in sys.argv[3:]]
    scored, lent = cases(files[0], sys.argv[1]), cases(files[0], sys.argv[2])
    for file in files:
        measure(file, scored, lent)
