"""Studies of tables at the sizes that hospitals have: what they report, what joining gains, and the forecast.

python simulations/benchmarks/small_tables.py DATA reported|sizes|forecast [DRAWS]

Each draw deals random patients of one table to the sites, and scores the models exactly on the others. The sums are
clipped and noised as the gate does it, without its ledger, masks and messages.
"""

import math
import sys
from functools import cache
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from rtfed.federation.local import LocalFederation, in_parts
from rtfed.federation.protocol import Total, as_parameters
from rtfed.learners.validation import at_a_site
from rtfed.privacy.release import Part, clipped_sum
from rtfed.readers.cohort import find_patients
from rtfed.schema.scores import Z95
from rtfed.studies.extraction import extract
from rtfed.studies.forecast import Forecaster, Trust, under
from rtfed.studies.registry import budget_of, changed, load_study, load_task, settings_of

STUDIES = Path(__file__).parents[1] / "studies"
RADCURE, GLIOMA = "radcure/RADCURE_Clinical_v04_20241219.xlsx", "tcga-glioma/cohort.csv"
TABLES = {
    "metastasis": (STUDIES / "radcure-metastasis.toml", RADCURE),
    "survival": (STUDIES / "radcure-survival.toml", RADCURE),
    "glioma": ("survival", GLIOMA),
    "describe": ("describe", GLIOMA),
}
GRID = [(3, 12), (3, 40), (8, 25), (4, 100), (16, 25), (3, 250), (16, 50), (8, 156)]
"""Sites, and the patients of each."""
SCORED = 1500
"""The most patients that a model is scored on."""


class Consortium:
    def __init__(self, study, sites, seed):
        self.rng, self.start = np.random.default_rng(seed), None
        self._allowances, self._sites = budget_of(study.among(len(sites))).allowances, sites

    def sum(self, release, parameters=()):
        allowance, flat = self._allowances[release.name], as_parameters(release, parameters)
        patients = [row for site in self._sites for row in in_parts(site, release.parts)]
        noise_sd = allowance.noise_sd * math.sqrt(len(self._sites))
        total = clipped_sum(release, patients, flat, bound=allowance.bound)
        return Total(total + self.rng.normal(0, noise_sd, release.size), noise_sd)


@cache
def table(data, name):
    source, file = TABLES[name]
    study = load_study(source)
    cases = extract(load_task(study.task), settings_of(study), find_patients(data / file, columns=study.table)).cases
    return study, [case.features for case in cases]


def dealt(study, rows, sites, each, seed):
    """Each site's parts, and the patients to score on: the others, or for a description the same."""
    rng = np.random.default_rng([1, seed, sites, each])
    rows = [rows[place] for place in rng.permutation(len(rows))]
    parts = [{Part.TRAINING: [], Part.HELD_OUT: []} for _ in range(sites)]
    for place, row in enumerate(rows[: sites * each]):
        parts[place % sites][Part.HELD_OUT if rng.random() < study.held_out else Part.TRAINING].append(row)
    return parts, rows[: sites * each] if study.task == "describe" else rows[sites * each :][:SCORED]


def exactly(study, model, rows):
    task, settings = load_task(study.task), settings_of(study)
    scores = task.score_briefly(model, LocalFederation.of(held_out=rows), settings)
    return scores[task.metric(settings).name].value


def run(study, sites, seed):
    """The model, and the scores that the study reports."""
    task, settings, consortium = load_task(study.task), settings_of(study), Consortium(study, sites, seed)
    model = task.fit(consortium, settings)
    return model, {} if task.describes else task.validate(model, consortium, settings)


def reported(data, draws, cells=((8, 156, "private"), (4, 75, "none")), names=("metastasis", "survival")):
    """The truth has an error of its own, since it is from the other patients. An interval is widened by that."""
    for name in names:
        study, rows = table(data, name)
        task = load_task(study.task)
        for sites, each, privacy in cells:
            variant, found = changed(study, privacy=privacy), {}
            for seed in range(draws):
                parts, others = dealt(variant, rows, sites, each, seed)
                model, scores = run(variant, parts, seed)
                exact = task.score(model, LocalFederation.of(held_out=others), settings_of(variant))
                for figure in at_a_site(task.metric(settings_of(study)).name):
                    if figure in scores and figure in exact:
                        told, true = scores[figure], exact[figure]
                        found.setdefault(figure, []).append((told.value, told.error, true.value, true.error))
            for figure, numbers in found.items():
                told, errors, true, true_errors = np.transpose(numbers)
                covering = np.sum(np.abs(told - true) <= Z95 * np.hypot(errors, true_errors))
                print(
                    f"{name}, {sites} x {each}, privacy {privacy}, {figure}: exact {true.mean():.3f}"
                    f" +/- {true_errors.mean():.3f}, bias {(told - true).mean():+.3f},"
                    f" RMSE {np.sqrt(np.mean((told - true) ** 2)):.3f}, stated error {errors.mean():.3f},"
                    f" {covering} of {len(told)} intervals cover; {draws} draws",
                    flush=True,
                )


def sizes(data, draws, cells=((3, 4), (8, 10), (8, 50), (8, 200)), names=("metastasis", "survival", "glioma")):
    """`alone` and `adapted` are the means of the first three sites. `fixed` is alone with the study's own penalty."""
    for name in names:
        study, rows = table(data, name)
        task, exact = (
            load_task(study.task),
            changed(study, privacy="none", settings=study.settings | {"findings": False}),
        )
        settings = settings_of(exact)
        for sites, each in cells:
            if sites * each > 0.7 * len(rows):
                continue
            found = []
            for seed in range(draws):
                parts, others = dealt(study, rows, sites, each, seed)
                shared = task.fit(Consortium(study, parts, seed), settings_of(study))
                private = exactly(study, shared, others)
                for site in parts[:3]:
                    local = LocalFederation({"here": site})
                    alone = task.alone(local, settings)
                    models = task.fit(local, settings), alone, task.adapted(shared, alone, local, settings)
                    found.append([private, *(exactly(exact, model, others) for model in models)])
            means = "private {:.3f}, fixed {:.3f}, alone {:.3f}, adapted {:.3f}".format(*np.mean(found, axis=0))
            print(f"{name}, {sites} x {each}: {means}", flush=True)


def answers(study, rows, sites, each, best, draws):
    """Whether the model is half way to the `best`, and four studies in five show its gain; and its mean score."""
    scores, shown = [], []
    for seed in range(draws):
        parts, others = dealt(study, rows, sites, each, seed)
        model, told = run(study, parts, seed)
        scores.append(exactly(study, model, others))
        main = told.get(load_task(study.task).metric(settings_of(study)).name)
        shown.append(main is not None and main.value - 0.5 > 1.645 * main.error)
    return np.mean(scores) >= (0.5 + best) / 2 and np.mean(shown) >= 0.8, np.mean(scores), np.mean(shown)


def forecast(data, draws, names=tuple(TABLES), grid=GRID):
    for name in names:
        study, rows = table(data, name)
        task, exact, right = load_task(study.task), changed(study, privacy="none"), []
        best = exactly(exact, task.fit(LocalFederation.of(rows), settings_of(exact)), rows)
        for sites, each in grid:
            for trust in Trust if sites * each < 0.7 * len(rows) else ():
                variant = under(study, trust)
                forecaster = Forecaster(variant, sites)
                expected = forecaster.expect(sites * each)
                if task.describes:
                    drawn = [dealt(study, rows, sites, each, seed) for seed in range(draws)]
                    score = np.mean([exactly(variant, run(variant, d[0], s)[0], d[1]) for s, d in enumerate(drawn)])
                    truth, shown = score <= expected.enough, math.nan
                else:
                    truth, score, shown = answers(variant, rows, sites, each, best, draws)
                right.append(truth == forecaster.answers(sites * each))
                print(
                    f"{name}, {sites} x {each}, {trust}: expected {expected.score:.3f} +/- {expected.error:.3f}, found"
                    f" {score:.3f}, shown {shown:.1f}; answers {truth}{'' if right[-1] else ', FORECAST WRONG'}",
                    flush=True,
                )
        print(f"{name}: best {best:.3f}; the forecast is right in {sum(right)} of {len(right)} cells", flush=True)


if __name__ == "__main__":
    folder, part, *count = sys.argv[1:]
    with threadpool_limits(1):
        function = {"reported": reported, "sizes": sizes, "forecast": forecast}[part]
        function(Path(folder) / "outcomes", int(count[0]) if count else 40 if part == "reported" else 5)
