"""Fits the five arms. All of them run the same task code."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rtfed.events import say
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Federation
from rtfed.federation.task import Fitted
from rtfed.schema.study import Study
from rtfed.studies.registry import budget_of, changed, load_task, settings_of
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

    def run(self, study: Study, sites: Mapping[str, SiteCases], conduct: Callable[[Federation], T], seed: int) -> T:
        if self.runtime == Runtime.NETWORK:
            from rtfed_sim.network import run_on_network

            return run_on_network(study, sites, conduct, seed, self.start)
        return run_consortium(study, budget_of(study), sites, conduct, seed, self.start)


AFRESH = Setup()


def fit_arms(
    study: Study, sites: Sequence[Site], arms: Collection[str], seed: int, *, quiet: bool = False, setup: Setup = AFRESH
) -> Iterator[tuple[str, list[AnyFitted]]]:
    """Each arm with the model that each site would use."""
    task = load_task(study.task)
    exact = changed(study, privacy="none")
    settings = settings_of(exact)

    def local(members: Sequence[Site]) -> LocalFederation[Any]:
        return LocalFederation({site.name: site.features for site in members}, seed, setup.start)

    def begins(arm: str) -> bool:
        wanted = arm in arms or (arm == "private" and "adapted" in arms)
        if wanted and not quiet:
            say(f"Training: {arm}")
        return wanted

    if begins("alone"):
        yield "alone", [Fitted(task.fit(local([site]), settings), settings) for site in sites]
    if begins("pooled"):
        yield "pooled", [Fitted(task.fit(local(sites), settings), settings)] * len(sites)
    if begins("federated"):
        yield "federated", [fit_together(exact, sites, seed, setup)] * len(sites)
    if begins("private"):
        private = fit_together(changed(study, privacy="private"), sites, seed, setup)
        if "private" in arms:
            yield "private", [private] * len(sites)
        if begins("adapted"):
            yield "adapted", [Fitted(task.adapt(private.model, local([site]), settings), settings) for site in sites]


def fit_together(study: Study, sites: Sequence[Site], seed: int, setup: Setup = AFRESH) -> AnyFitted:
    """Through each site's gate, as a real study runs."""
    task, settings = load_task(study.task), settings_of(study)
    cases = {site.name: site.parts for site in sites}
    return Fitted(setup.run(study, cases, lambda federation: task.fit(federation, settings), seed), settings)
