"""Runs a simulation: every arm on every fold, scored on the same held-out patients."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from rtfed.errors import InputError
from rtfed.events import progress
from rtfed.federation.task import AnyTask
from rtfed.schema.scores import Estimate, Metric, Scores, value_of
from rtfed.schema.study import Study
from rtfed.studies.bootstrap import DRAWS, Bootstrap, Scored, estimate, mean_draws, mean_scores
from rtfed.studies.registry import budget_of, changed, load_task, settings_of
from rtfed.studies.starting import Start
from rtfed_sim.arms import AnyFitted, Setup, fit_arms, fit_together
from rtfed_sim.options import Options
from rtfed_sim.population import Population, gather, with_demo_settings
from rtfed_sim.splitting import Site

SWEEP_NOISE_DRAWS = 3


@dataclass(frozen=True)
class Outcome:
    study: Study
    options: Options
    population: Population
    models: Mapping[str, Sequence[AnyFitted]]
    """By arm, each site's model of the first fold."""
    scored: Mapping[str, Mapping[str, Sequence[Scored]]]
    """By arm and site, for each fold."""
    sweep: Mapping[float, Sequence[float]]
    """By epsilon, the private arm's score for each draw of the noise."""
    start: Start | None = None

    @property
    def task(self) -> AnyTask:
        return load_task(self.study.task)

    @cached_property
    def metric(self) -> Metric:
        return self.task.metric(settings_of(self.study))

    @cached_property
    def scores(self) -> dict[str, Scores]:
        return {arm: mean_scores(self._all(arm)) for arm in self.scored}

    @property
    def arms(self) -> dict[str, float]:
        """Each arm's main score."""
        return {arm: scores[self.metric.name].value for arm, scores in self.scores.items()}

    @property
    def estimates(self) -> dict[str, Estimate]:
        return {arm: self.estimate(arm) for arm in self.scores}

    def estimate(self, arm: str) -> Estimate:
        found = estimate(self.scores[arm][self.metric.name].value, mean_draws(self._all(arm)))
        return found._replace(low=max(found.low, 0.0)) if self.task.describes else found

    def gain(self, arm: str, over: str) -> Estimate:
        """By how much `arm` is the better, on the same patients."""
        sign = 1 if self.metric.higher_is_better else -1
        difference = self.scores[arm][self.metric.name].value - self.scores[over][self.metric.name].value
        return estimate(sign * difference, sign * (mean_draws(self._all(arm)) - mean_draws(self._all(over))))

    def at_site(self, arm: str, site: str) -> float | None:
        return value_of(mean_scores(self.scored[arm][site]), self.metric.name)

    def _all(self, arm: str) -> list[Scored]:
        return [fold for folds in self.scored[arm].values() for fold in folds]


def run_simulation(study: Study, options: Options, start: Start | None = None) -> Outcome:
    setup = Setup(start.file.model if start else None, options.runtime)
    study = with_demo_settings(study, options)
    swept = {epsilon: changed(study, privacy="private", epsilon=epsilon) for epsilon in sorted(set(options.sweep))}
    for privacy in ("private", "none"):
        budget_of(changed(study, privacy=privacy))
    task = load_task(study.task)
    arms = [arm for arm in options.arms if arm in task.arms]
    if not arms:
        raise InputError(f"{study.task} has no arm {', '.join(options.arms)}.")
    population = gather(study, options)
    folds = population.folds
    if study.honest_sites > len(folds[0]):
        raise InputError(f"honest_sites is {study.honest_sites}, but there are {len(folds[0])} sites.")
    bootstrap = Bootstrap((case.id for sites in folds for site in sites for case in site.scored), options.seed)
    models: dict[str, Sequence[AnyFitted]] = {}
    scored: dict[str, dict[str, list[Scored]]] = defaultdict(lambda: defaultdict(list))
    # The sums are too small to gain from threads, and with one the result does not depend on the number of cores.
    with threadpool_limits(1, user_api="blas"):
        several = len(folds) > 1
        for fold, sites in enumerate(progress(folds, "Training on each fold", len(folds)) if several else folds):
            # Resampling the same patients in a later repeat would tell nothing new.
            draws = DRAWS if fold < len(folds) // options.repeats else 0
            for arm, fitted in fit_arms(
                _for_scores(study) if fold else study, sites, arms, _seed(options, fold), quiet=several, setup=setup
            ):
                models.setdefault(arm, fitted)
                for site, result in zip(sites, _score_sites(task, bootstrap, sites, fitted, draws), strict=True):
                    scored[arm][site.name].append(result)
        sweep = _sweep(swept, folds, bootstrap, options, setup) if swept else {}
    outcome = Outcome(study, options, population, models, scored, sweep, start)
    if any(outcome.metric.name not in scores for scores in outcome.scores.values()):
        raise InputError(f"The held-out patients are too few, or too alike, to give the {outcome.metric.label}.")
    return outcome


def _for_scores(study: Study) -> Study:
    """Only the first fold's models are shown, so the others need no more than their predictions."""
    return changed(study, settings={**study.settings, **load_task(study.task).for_scores})


def _score_sites(
    task: AnyTask, bootstrap: Bootstrap, sites: Sequence[Site], fitted: Sequence[AnyFitted], draws: int
) -> list[Scored]:
    """Sites that have the same model and the same patients are scored once."""
    pairs = {(id(model), id(site.scored)): (model, site.scored) for model, site in zip(fitted, sites, strict=True)}
    results = {key: bootstrap.score(task, *pair, draws=draws, whole=bool(draws)) for key, pair in pairs.items()}
    return [results[id(model), id(site.scored)] for model, site in zip(fitted, sites, strict=True)]


def _sweep(
    studies: Mapping[float, Study],
    folds: Sequence[Sequence[Site]],
    bootstrap: Bootstrap,
    options: Options,
    setup: Setup,
) -> dict[float, list[float]]:
    runs = [(epsilon, draw) for epsilon in studies for draw in range(SWEEP_NOISE_DRAWS)]
    values = defaultdict(list)
    for epsilon, draw in progress(runs, "Sweeping epsilon", len(runs)):
        study, scored = _for_scores(studies[epsilon]), []
        task = load_task(study.task)
        for fold, sites in enumerate(folds):
            fitted = fit_together(study, sites, _seed(options, fold, draw), setup)
            scored += _score_sites(task, bootstrap, sites, [fitted] * len(sites), draws=0)
        values[epsilon].append(mean_scores(scored)[task.metric(settings_of(study)).name].value)
    return dict(values)


def _seed(options: Options, fold: int, draw: int = 0) -> int:
    return int(np.random.SeedSequence([options.seed, fold, draw]).generate_state(1)[0])
