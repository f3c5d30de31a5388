"""Whether the private intervals of a survival study cover, on simulated patients with and without a competing event.

python simulations/benchmarks/times.py validation|fit [DRAWS]

`validation` scores one model on new patients, in whom its predictors matter less and events come later. `fit` fits both
cause-specific hazards. Each draw has new patients and new noise, which is the gate's at the default epsilon.
"""

import math
import sys
from collections import defaultdict

import numpy as np
from threadpoolctl import threadpool_limits

from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Total, as_parameters
from rtfed.privacy.release import clipped_sum
from rtfed.schema.patient import Patient
from rtfed.schema.scores import around
from rtfed.scores import incidence, kaplan_meier
from rtfed.scores.calibration import INTERCEPT, SLOPE
from rtfed.scores.decision import OVER_NONE
from rtfed.scores.kaplan_meier import COMPETING, EVENT, YEAR_DAYS
from rtfed.studies.registry import budget_of, changed, load_study, load_task, settings_of
from rtfed.tasks.survival.methods.validation import at_time

TASK = load_task("survival")
COLUMNS = {
    "age": {"type": "number", "range": [0, 100]},
    "nodes": {"type": "number", "range": [0, 30]},
    "days": {"type": "number", "unit": "days", "range": [0, 4000], "outcome": True},
    "relapse": {"type": "yes-no", "outcome": True},
    "dead": {"type": "yes-no", "outcome": True},
}
LOG_RATIOS = np.array([[0.03, 0.18], [0.05, 0.0]])
"""(relapse and death, per year of age and per node). The nodes are skewed."""
HALF_RANGES = np.array([50, 15])
POPULATION = 12_000


class Noisy:
    """Some of the `population`, at sites that each add their noise. All are in whichever part a release asks for."""

    def __init__(self, study, population, patients, sites, seed):
        self.rng, self.start = np.random.default_rng(seed), None
        self._allowances, self._sites = budget_of(study.among(sites)).allowances, sites
        self._rows = [population[place] for place in self.rng.integers(len(population), size=patients)]

    def sum(self, release, parameters=()):
        allowance = self._allowances[release.name]
        total = clipped_sum(release, self._rows, as_parameters(release, parameters), bound=allowance.bound)
        noise_sd = allowance.noise_sd * math.sqrt(self._sites)
        return Total(total + self.rng.normal(0, noise_sd, release.size), noise_sd)


def studies(**model):
    """With noise and without."""
    settings = {"at_years": 2, "models": [{"event": "relapse", **model}]}
    private = changed(load_study("survival"), table={"columns": COLUMNS}, settings=settings)
    return private, changed(private, privacy="none")


def generated(study, count, seed, *, strength=1.0, level=1.0):
    rng, settings = np.random.default_rng(seed), settings_of(study)
    x = np.array([rng.normal(60, 10, count).clip(0, 100), rng.exponential(3, count).clip(0, 30)])
    rates = level * np.exp(strength * LOG_RATIOS @ (x - [[60], [3]])) / [[2200], [3500]]
    times = np.vstack([rng.uniform(100, 3400, count), rng.exponential(1 / rates)])
    values = np.vstack([x, times.min(axis=0), times.argmin(axis=0) == [[EVENT], [COMPETING]]]).T.tolist()
    patients = (Patient("p", None, dict(zip(COLUMNS, row, strict=True))) for row in values)
    return [TASK.features(patient, settings, labelled=True) for patient in patients]


def validation(draws, patients=600, sites=3):
    for label, model in (("one event", {}), ("competing", {"competing": ["dead"]})):
        private, exact = studies(**model)
        fitted = TASK.fit(LocalFederation.of(generated(exact, 1000, 0)), settings_of(exact))
        population = generated(exact, POPULATION, 1, strength=0.7, level=0.8)
        truths = TASK.score(fitted, LocalFederation.of(held_out=population), settings_of(exact))
        for seed in range(draws):
            scores = TASK.evaluate(fitted, Noisy(private, population, patients, sites, seed), settings_of(private))
            for name in ("c_index", "auc_at_2y", SLOPE, INTERCEPT):
                found = around(scores[name].value, scores[name].error) if name in scores else [math.nan] * 3
                yield f"{label}, {name}", *found, truths[name].value
            name = at_time(OVER_NONE, 2)
            true_curve = np.transpose([point[:2] for point in truths[name].curve])
            for point in scores[name].curve if name in scores else [None] * 4:
                found = (point.y, point.low, point.high, np.interp(point.x, *true_curve)) if point else [math.nan] * 4
                yield f"{label}, net benefit", *found


def fit(draws, patients=400):
    """At one site. The truth of a curve is that of the whole population, and of an absolute risk its formula."""
    private, exact = studies(competing=["dead"], steps=12)
    settings, population = settings_of(private), generated(exact, POPULATION, 2)
    hazard, counting = TASK.methods(settings)[0].regression, TASK.methods(settings_of(exact))[0].regression.counts
    whole = counting.found(LocalFederation.of(population).sum(counting.release("curve", share=1))).value
    true_curves = [incidence.curve(whole, cause).share for cause in (EVENT, COMPETING)]
    true_follow_up = kaplan_meier.median_follow_up_days(whole, counting.grid).value / YEAR_DAYS
    x = np.array([row.x for row in population[:500]])
    rates = np.exp(LOG_RATIOS @ ((x + 1) * HALF_RANGES - [60, 3]).T) / [[2200], [3500]]
    true_risks = rates[0] / rates.sum(axis=0) * -np.expm1(-2 * YEAR_DAYS * rates.sum(axis=0))
    for seed in range(draws):
        model = TASK.fit(Noisy(private, population, patients, 1, seed), settings)
        for label, ratios, truths in zip(
            ("event", "competing"), (model.ratios, model.competing_ratios), LOG_RATIOS, strict=True
        ):
            for (value, error), truth in zip(ratios[0] / HALF_RANGES[:, None], truths, strict=True):
                yield f"log ratios, {label}", *around(value, error), truth
        grid, total = hazard.counts.stored(model.curve[0])
        stated, fine = (kaplan_meier.points_at(days, settings.years) for days in (grid, counting.grid))
        for cause, truths in enumerate(true_curves, EVENT):
            curve = incidence.reported(total.value, cause, stated, total.noise_sd)
            for point, truth in zip(stated, truths[fine], strict=True):
                yield "cumulative incidence", curve.share[point], curve.low[point], curve.high[point], truth
        median = np.divide(kaplan_meier.median_follow_up_days(total.value, grid, total.noise_sd), YEAR_DAYS)
        yield "median follow-up (years)", *median, true_follow_up
        gaps = hazard.incidence(model.weights[0], x, np.array([2 * YEAR_DAYS]))[0, :, 0] - true_risks
        yield "mean error of a patient's risk by 2 years, without an interval", np.abs(gaps).mean(), 0, 1, 0


if __name__ == "__main__":
    part, *count = sys.argv[1:]
    results = defaultdict(list)
    with threadpool_limits(1):
        for figure, *numbers in {"validation": validation, "fit": fit}[part](int(count[0]) if count else 200):
            results[figure].append(numbers)
    for figure, rows in results.items():
        given = np.array([row for row in rows if math.isfinite(row[0])]).reshape(-1, 4)
        value, low, high, truth = given.T
        covered = ~(truth < low) & ~(truth > high)  # An end that is not reached is open.
        print(
            f"{figure}: truth {truth.mean():.3f}, bias {(value - truth).mean():+.3f}, RMSE"
            f" {math.sqrt(np.mean((value - truth) ** 2)):.3f}; {covered.mean():.1%} of {len(given)} cover,"
            f" {len(rows) - len(given)} withheld"
        )
