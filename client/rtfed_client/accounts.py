"""The site's studies and budgets, as its admin is shown them."""

from rtfed_client.home import SiteHome
from rtfed_client.offers import all_offered


def study_rows(home: SiteHome) -> list[dict[str, object]]:
    rounds = {entry.id: entry.round for entry in home.ledger.studies()}
    return [
        {
            "id": one.terms.id,
            "state": one.state,
            "task": one.terms.study.task,
            "cohort": one.terms.study.cohort_name,
            "epsilon": one.terms.study.epsilon if one.terms.study.private else None,
            "round": rounds.get(one.terms.id, 0),
            "offered": f"{one.received:%Y-%m-%d}",
            "title": one.terms.study.title,
        }
        for one in all_offered(home)
    ]


def ledger_rows(home: SiteHome) -> list[dict[str, object]]:
    lifetime_budget = home.ledger.lifetime_budget(home.policy)
    return [
        {
            "id": entry.id,
            "cohort": entry.cohort,
            "open": entry.open,
            "rounds": entry.round,
            "patients": charge.patients,
            "noise": charge.cost is not None,
            "epsilon": entry.epsilon,
            "epsilon_if_peers_collude": entry.colluding_epsilon,
            "budget_percent": None
            if charge.cost is None or lifetime_budget <= 0
            else 100 * charge.cost / lifetime_budget,
        }
        for entry in home.ledger.studies()
        for charge in [home.ledger.charge(entry.id)]
    ]


def budget_lines(home: SiteHome) -> list[str]:
    spent, lifetime_budget = home.ledger.spent(), home.ledger.lifetime_budget(home.policy)
    lines = [f"\nPatients in the ledger: {len(spent)}. Excluded: {len(home.ledger.excluded_patients())}."]
    if spent and lifetime_budget > 0:
        lines.append(
            f"The most that a patient has spent is {max(spent.values()) / lifetime_budget:.0%} of the lifetime budget"
            f" (epsilon {home.policy.lifetime_epsilon:g})."
        )
    if exact := home.ledger.without_guarantee():
        lines.append(f"No lifetime guarantee is claimed for {len(exact)} patients, who were in a study without noise.")
    return lines
