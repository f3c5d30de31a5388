"""Fits the five arms. All of them run the same task code."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rtfed.events import say
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Federation
from rtfed.federation.task import Fitted
from rtfed.privacy.release import Part
from rtfed.schema.scores import Scores
from rtfed.schema.study import Study
from rtfed.studies.counting import Count, why_hopeless
from rtfed.studies.registry import budget_of, changed, load_task, settings_of
from rtfed_server.results import fit_only, scored
from rtfed_sim.consortium import SiteCases, run_consortium
from rtfed_sim.options import Runtime
from rtfed_sim.splitting import Site

T = TypeVar("T")
AnyFitted = Fitted[Any, Any]


@dataclass(frozen=True)
class Setup:
    start: Any = None
    """The model that training starts from."""
    runtime: Runtime = Runtime.PROCESS
    most_held_out: float | None = None
    """For each training patient. Patients from outside may score the models, but real sites would have no more."""

    def run(self, study: Study, sites: Mapping[str, SiteCases], conduct: Callable[[Federation], T], seed: int) -> T:
        study = study.among(len(sites))
        if self.runtime == Runtime.NETWORK:
            from rtfed_sim.network import run_on_network

            return run_on_network(study, sites, conduct, seed, self.start)
        return run_consortium(study, budget_of(study), sites, conduct, seed, self.start)


AFRESH = Setup()


@dataclass(frozen=True)
class Reported:
    """What a real coordinator would have been told."""

    scores: Scores
    hopeless: str
    """Why the study would have stopped at its first count, if so."""


def fit_arms(
    study: Study,
    sites: Sequence[Site],
    arms: Collection[str],
    seed: int,
    *,
    quiet: bool = False,
    setup: Setup = AFRESH,
    reported: dict[str, Reported] | None = None,
) -> Iterator[tuple[str, list[AnyFitted]]]:
    """Each arm with the model that each site would use. The arms that cross sites are entered in any `reported`."""
    task = load_task(study.task)
    exact = changed(study, privacy="none")
    settings = settings_of(exact)

    def local(members: Sequence[Site]) -> LocalFederation[Any]:
        return LocalFederation({site.name: site.features for site in members}, seed, setup.start)

    def begins(arm: str) -> bool:
        wanted = arm in arms or (arm in ("alone", "private") and "adapted" in arms)
        if wanted and not quiet:
            say(f"Training: {arm}")
        return wanted

    if begins("alone"):
        alone = [task.alone(local([site]), settings) for site in sites]
        if "alone" in arms:
            yield "alone", [Fitted(model, settings) for model in alone]
    if begins("pooled"):
        yield "pooled", [Fitted(task.fit(local(sites), settings), settings)] * len(sites)
    if begins("federated"):
        yield "federated", [fit_together(exact, sites, seed, setup, reported)] * len(sites)
    if begins("private"):
        private = fit_together(changed(study, privacy="private"), sites, seed, setup, reported)
        if "private" in arms:
            yield "private", [private] * len(sites)
        if begins("adapted"):
            tuned = (
                task.adapted(private.model, own, local([site]), settings)
                for site, own in zip(sites, alone, strict=True)
            )
            yield "adapted", [Fitted(model, settings) for model in tuned]


def fit_together(
    study: Study, sites: Sequence[Site], seed: int, setup: Setup = AFRESH, reported: dict[str, Reported] | None = None
) -> AnyFitted:
    """Through each site's gate, as a real study runs. With `reported` it is scored so too, and entered there."""
    study = study.among(len(sites))

    def conduct(federation: Federation) -> Any:
        counts: list[Count] = []
        made = fit_only(study, federation, counts.append)
        if reported is not None:
            hopeless = why_hopeless(study, len(sites), *counts) if counts and study.stop_if_hopeless else ""
            reported[study.arm] = Reported(scored(study, made, federation).scores, hopeless)
        return made.model

    def parts(site: Site) -> SiteCases:
        most = None if setup.most_held_out is None else round(setup.most_held_out * len(site.training))
        return {**site.parts, Part.HELD_OUT: site.held_out[:most]}

    return Fitted(setup.run(study, {site.name: parts(site) for site in sites}, conduct, seed), settings_of(study))
