"""Small studies of adaptation, pneumonitis and plan-review, at epsilon 4 and with five seeds.

python simulations/benchmarks/task_sizes.py arms|forecast STUDY GRID [OPENKBP_FOLDER] [--seed FIRST]

GRID is sites and their patients, held out or not, as in 4x10,4x50. Each seed deals them anew, and the patients who are
left over score exactly. Without a folder the patients are generated, from the first seed.

arms: the untrained model, alone, pooled, private and adapted, and two paired differences with standard errors.
forecast: whether the forecast's verdict is right. A study answers if its exact score is on average half way from the
untrained model's to that of all the training patients pooled, and if four of the five seeds report a gain of 1.645
standard errors.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import sem
from threadpoolctl import threadpool_limits

from rtfed.federation.local import LocalFederation
from rtfed.federation.task import Fitted
from rtfed.readers.cohort import find_patients
from rtfed.schema.scores import GAIN, UNTRAINED, Scores
from rtfed.schema.study import Study
from rtfed.studies.evidence import evidence_of
from rtfed.studies.extraction import Case, extract
from rtfed.studies.forecast import Assumed, Forecaster, Trust, under
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed_sim.arms import fit_arms, fit_together
from rtfed_sim.splitting import Site

SEEDS, SHOWN_IN = 5, 4
MOST_SCORED = 600
ARMS = "alone", "pooled", "private", "adapted"
RIVALS = {"private": UNTRAINED, "adapted": "alone"}
GENERATED_SETTINGS = {"pneumonitis": {"model": "regional", "dosiomics": False, "baselines": ["dvh"]}}
"""Every arm then has the same kind of model."""
FOR_FORECASTS = {"adaptation": {"dqn_steps": 20}}
"""The Brier score does not depend on the agents."""
ASSUMED = {"pneumonitis": Assumed(best=0.9)}
"""The phantoms are easier than the forecast takes real patients to be."""


@dataclass(frozen=True)
class Trial:
    study: Study
    training: Sequence[Case]
    others: Sequence[Case]
    """They only ever score."""
    seeds: range

    def sites(self, count: int, size: int, seed: int) -> list[Site]:
        order = np.random.default_rng([seed, count, size]).permutation(len(self.training))
        cases, held_out = [self.training[index] for index in order], round(self.study.held_out * size)
        scored = [*self.others, *cases[count * size :]][:MOST_SCORED]
        own = [cases[turn : count * size : count] for turn in range(count)]
        return [Site(f"site-{turn}", some[held_out:], some[:held_out], scored) for turn, some in enumerate(own)]

    def score(self, fitted: Fitted, cases: Sequence[Case]) -> Scores:
        """Exact."""
        held_out = LocalFederation.of([], [case.features for case in cases])
        return load_task(self.study.task).score_briefly(fitted.model, held_out, fitted.settings)

    def scores(self, fitted: Fitted, cases: Sequence[Case]) -> dict[str, Scores]:
        """By each of the task's metrics that these patients allow."""
        task, variants = load_task(self.study.task), [fitted.settings]
        if len(getattr(cases[0].features, "truth", ())):
            variants.append(fitted.settings.model_copy(update={"score_by": "truth"}))
        return {task.metric(each).name: self.score(Fitted(fitted.model, each), cases) for each in variants}

    def arms(self, count: int, size: int) -> None:
        values = defaultdict(lambda: defaultdict(list))
        for seed in self.seeds:
            sites = self.sites(count, size, seed)
            for arm, models in fit_arms(self.study, sites, ARMS, seed, quiet=True):
                distinct = {id(fitted.model): fitted for fitted in models}.values()
                scored = [self.scores(fitted, sites[0].scored) for fitted in distinct]
                for name, first in scored[0].items():
                    values[name][arm].append(np.mean([scores[name][name].value for scores in scored]))
                    if arm == "private":
                        values[name][UNTRAINED].append(first[UNTRAINED].value if GAIN in first else 0.5)
        for name, by_arm in values.items():
            means = ", ".join(f"{arm} {np.mean(each):.4f}" for arm, each in by_arm.items())
            pairs = [(arm, rival, np.subtract(by_arm[arm], by_arm[rival])) for arm, rival in RIVALS.items()]
            gaps = "; ".join(f"{arm} - {rival} {gap.mean():+.4f} ± {sem(gap):.4f}" for arm, rival, gap in pairs)
            print(f"{count} x {size}, {name}: {means}; {gaps}", flush=True)

    def forecast(self, grid: Sequence[tuple[int, int]]) -> None:
        metric = load_task(self.study.task).metric(settings_of(self.study))
        whole_gain, right = self.attainable(), []
        for count, size in grid:
            for trust in Trust:
                study, gains, shown, errors = under(self.study, trust), [], 0, []
                for seed in self.seeds:
                    sites, reported = self.sites(count, size, seed), {}
                    fitted = fit_together(study, sites, seed, reported=reported)
                    gains.append(evidence_of(metric, self.score(fitted, sites[0].scored)).gain)
                    if (told := evidence_of(metric, reported[study.arm].scores)) and told.gain_error is not None:
                        shown += told.gain > 1.645 * told.gain_error
                        errors.append(told.gain_error)
                answers = bool(np.mean(gains) >= whole_gain / 2 and shown >= SHOWN_IN)
                forecaster = Forecaster(study, count, ASSUMED.get(study.task, Assumed()))
                expected = forecaster.expect(count * size)
                right.append(forecaster.answers(count * size) == answers)
                print(
                    f"{count} x {size}, {trust}: gain {np.mean(gains):.4f}, forecast"
                    f" {forecaster.gain(expected.score, expected.untrained):.4f}; its error"
                    f" {np.median(errors) if errors else np.inf:.4f}, forecast {expected.gain_error:.4f}; shown in"
                    f" {shown}; answers: {answers}; the verdict is {'right' if right[-1] else 'WRONG'}",
                    flush=True,
                )
        print(f"The attainable gain is {whole_gain:.4f}. Right in {sum(right)} of {len(right)} cells.")

    def attainable(self) -> float:
        """The gain of four fifths of the training patients pooled, on the others. Few patients take turns."""
        task, settings = load_task(self.study.task), settings_of(changed(self.study, privacy="none"))
        metric, gains = task.metric(settings), []
        for fold in range(1 if len(self.others) >= MOST_SCORED else 5):
            training = [case.features for number, case in enumerate(self.training) if number % 5 != fold]
            fitted = Fitted(task.fit(LocalFederation.of(training), settings), settings)
            scored = [*self.others, *self.training[fold::5]][:MOST_SCORED]
            gains.append(evidence_of(metric, self.score(fitted, scored)).gain)
        return float(np.mean(gains))


def trial_of(study: Study, most: int, folder: Path | None, seed: int) -> Trial:
    study = changed(study, settings=study.settings | GENERATED_SETTINGS.get(study.task, {}))
    task, settings = load_task(study.task), settings_of(study)
    if folder:
        parts = [find_patients(folder / part) for part in ("train-pats", "validation-pats")]
    elif study.task == "adaptation":
        from rtfed.tasks.adaptation.demo import sites

        made = sites(settings, seed, trained=most + 400, scored=MOST_SCORED + 5)
        parts = [[record for records in made.training.values() for record in records], made.scored]
    else:
        from rtfed.tasks.pneumonitis.demo import demo

        everyone = demo(settings, seed, MOST_SCORED + most + 200)
        parts = [everyone[MOST_SCORED:], everyone[:MOST_SCORED]]
    return Trial(study, *(extract(task, settings, part).cases for part in parts), seeds=range(seed, seed + SEEDS))


def main(what: str, source: str, sizes: str, folder: Path | None, seed: int) -> None:
    grid = [(int(count), int(size)) for count, size in (cell.split("x") for cell in sizes.split(","))]
    study = load_study(source)
    if what == "forecast":
        study = changed(study, settings=study.settings | FOR_FORECASTS.get(study.task, {}))
    trial = trial_of(study, max(count * size for count, size in grid), folder, seed)
    if what == "forecast":
        trial.forecast(grid)
    else:
        for cell in grid:
            trial.arms(*cell)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["arms", "forecast"])
    parser.add_argument("source", metavar="STUDY")
    parser.add_argument("sizes", metavar="GRID")
    parser.add_argument("folder", type=Path, nargs="?", metavar="OPENKBP_FOLDER")
    parser.add_argument("--seed", type=int, default=0, metavar="FIRST")
    with threadpool_limits(1):
        main(**vars(parser.parse_args()))
