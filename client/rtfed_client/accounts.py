"""The site's cohorts, studies and budgets. The fields' names are the keys of the commands' JSON."""

from dataclasses import dataclass

from rtfed_client.cohorts import Layout, added_cohorts
from rtfed_client.home import SiteHome
from rtfed_client.ledger import Charge, StudyEntry
from rtfed_client.offers import State, all_offered


@dataclass(frozen=True)
class CohortSummary:
    id: str
    path: str
    layout: Layout | None
    cap: int | None
    id_column: str | None


@dataclass(frozen=True)
class StudySummary:
    id: str
    state: State
    task: str
    cohort: str
    epsilon: float | None
    round: int
    offered: str
    """The date."""
    title: str


@dataclass(frozen=True)
class StudyCost:
    id: str
    cohort: str
    open: bool
    rounds: int
    patients: int
    only_counted: int
    noise: bool
    epsilon: float | None
    epsilon_if_peers_collude: float | None
    budget_percent: float | None
    """Of a patient's lifetime budget."""


@dataclass(frozen=True)
class Spending:
    studies: list[StudyCost]
    patients: int
    excluded: int
    without_guarantee: int
    """The patients who were in a study without noise."""
    lifetime_epsilon: float
    largest_share: float | None
    """The most that a patient has spent, as a share of the lifetime budget."""


def cohort_summaries(home: SiteHome) -> list[CohortSummary]:
    return [
        CohortSummary(
            id=name,
            path=str(cohort.path),
            layout=cohort.layout,
            cap=cohort.cap if cohort.layout else None,
            id_column=" or ".join(cohort.table.id_columns) if cohort.table else None,
        )
        for name, cohort in added_cohorts(home.folder).items()
    ]


def study_summaries(home: SiteHome) -> list[StudySummary]:
    rounds = {entry.id: entry.round for entry in home.ledger.studies()}
    return [
        StudySummary(
            id=offered.terms.id,
            state=offered.state,
            task=offered.terms.study.task,
            cohort=offered.terms.study.cohort_name,
            epsilon=offered.terms.study.epsilon if offered.terms.study.private else None,
            round=rounds.get(offered.terms.id, 0),
            offered=f"{offered.received:%Y-%m-%d}",
            title=offered.terms.study.title,
        )
        for offered in all_offered(home)
    ]


def spending(home: SiteHome) -> Spending:
    ledger, policy = home.ledger, home.policy
    spent, lifetime_budget = ledger.spent(), ledger.lifetime_budget(policy)
    entries, charges = ledger.studies(), ledger.charges()
    return Spending(
        studies=[_cost(entry, charges[entry.id], lifetime_budget) for entry in entries],
        patients=len(spent),
        excluded=len(ledger.excluded_patients()),
        without_guarantee=len(ledger.without_guarantee()),
        lifetime_epsilon=policy.lifetime_epsilon,
        largest_share=max(spent.values()) / lifetime_budget if spent and lifetime_budget > 0 else None,
    )


def _cost(entry: StudyEntry, charge: Charge, lifetime_budget: float) -> StudyCost:
    return StudyCost(
        id=entry.id,
        cohort=entry.cohort,
        open=entry.open,
        rounds=entry.round,
        patients=charge.patients,
        only_counted=charge.counted,
        noise=charge.cost is not None,
        epsilon=entry.epsilon,
        epsilon_if_peers_collude=entry.colluding_epsilon,
        budget_percent=None if charge.cost is None or lifetime_budget <= 0 else 100 * charge.cost / lifetime_budget,
    )
