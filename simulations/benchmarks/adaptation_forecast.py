"""Adaptation's forecast against the chance that a study shows its gain, on simulated patients at epsilon 4.

python simulations/benchmarks/adaptation_forecast.py GRID SEED

GRID is as for task_sizes.py, whose five draws cannot tell a chance of 60% from one of 80%. Here each of three fits is
scored on 400 sets of held-out patients, drawn from 10,000 others, with the clip and the noise of the study's plan.
A cell answers if the gain is half of that of 3,000 pooled patients, and four sets in five show it.
"""

import sys

import numpy as np
from task_sizes import FOR_FORECASTS, Trial
from threadpoolctl import threadpool_limits

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Total
from rtfed.schema.study import Study
from rtfed.studies.evidence import beats_untrained, evidence_of
from rtfed.studies.extraction import extract
from rtfed.studies.forecast import Forecaster, Trust, under
from rtfed.studies.registry import budget_of, changed, load_study, settings_of
from rtfed.tasks.adaptation import demo
from rtfed.tasks.adaptation.methods import scoring
from rtfed.tasks.adaptation.methods.courses import Course, stacked
from rtfed.tasks.adaptation.methods.environment import Environment
from rtfed.tasks.adaptation.methods.nets import OUTCOMES, Nets
from rtfed.tasks.adaptation.methods.untrained import untrained
from rtfed.tasks.adaptation.task import TASK
from rtfed_sim.arms import fit_together

TRAINED, OTHERS = 3000, 10_000
FITS, SETS, SHOWN_IN = 3, 400, 0.8


def brier_scores(nets: Nets, model: Environment, courses: Course) -> FloatArray:
    """Each patient's."""
    errors, known = nets.errors(model.weights, courses, model.scaling(nets.slots).recipe)
    return (errors[:, 2, OUTCOMES] ** 2).sum(axis=1) / known[:, 2, OUTCOMES].sum(axis=1)


def chance_shown(study: Study, count: int, size: int, scores: FloatArray, rng: np.random.Generator) -> float:
    """`scores` has a row for each patient, with the model's Brier score and the untrained one's."""
    paired, noise_sd = scoring.paired(settings_of(study)), 0.0
    rows = np.array([paired.contribution(*pair) for pair in scores])
    if study.private:
        allowance = budget_of(study.among(count)).allowances[scoring.MAIN]
        rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True) / allowance.bound, 1)
        noise_sd = allowance.noise_sd * count**0.5
    sums = rng.choice(rows, (SETS, count * round(study.held_out * size))).sum(axis=1)
    told = (evidence_of(paired.metric, paired.scores(Total(noisy, noise_sd))) for noisy in rng.normal(sums, noise_sd))
    return float(np.mean([bool(evidence and beats_untrained(evidence)) for evidence in told]))


def main(grid: list[tuple[int, int]], seed: int) -> None:
    default, rng = load_study("adaptation"), np.random.default_rng(seed)
    study = changed(default, privacy="none", settings=default.settings | FOR_FORECASTS["adaptation"])
    settings = settings_of(study)
    hospitals = demo.sites(settings, seed, trained=TRAINED + OTHERS, scored=0).training
    found = extract(TASK, settings, [record for records in hospitals.values() for record in records]).cases
    cases = [found[index] for index in rng.permutation(len(found))]
    trial, nets = Trial(study, cases[:TRAINED], [], range(seed, seed + FITS)), Nets.of(settings)
    others = stacked([case.features for case in cases[TRAINED:]])
    of_untrained = brier_scores(nets, untrained(nets), others)
    best = TASK.fit(LocalFederation.of([case.features for case in trial.training]), settings)
    attainable, right = np.mean(of_untrained - brier_scores(nets, best, others)), []
    for count, size in grid:
        for trust in Trust:
            variant, results = under(study, trust), []
            for draw in trial.seeds:
                own = brier_scores(nets, fit_together(variant, trial.sites(count, size, draw), draw).model, others)
                shown = chance_shown(variant, count, size, np.column_stack([own, of_untrained]), rng)
                results.append([np.mean(of_untrained - own), shown])
            (gain, shown), forecaster = np.mean(results, axis=0), Forecaster(variant, count)
            expected, answers = forecaster.expect(count * size), gain >= attainable / 2 and shown >= SHOWN_IN
            right.append(forecaster.answers(count * size) == answers)
            print(
                f"{count} x {size}, {trust}: gain {gain:.4f}, forecast {expected.untrained - expected.score:.4f}; shown"
                f" in {shown:.0%}; answers: {answers}; the verdict is {'right' if right[-1] else 'WRONG'}",
                flush=True,
            )
    print(f"The attainable gain is {attainable:.4f}. Right in {sum(right)} of {len(right)} cells.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with threadpool_limits(1):
        cells = (cell.split("x") for cell in sys.argv[1].split(","))
        main([(int(count), int(size)) for count, size in cells], int(sys.argv[2]))
