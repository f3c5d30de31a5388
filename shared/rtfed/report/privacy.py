"""A plan's guarantee and its releases, for readers who do not know differential privacy."""

import math

from rtfed.privacy.budget import PrivacyBudget
from rtfed.privacy.release import ALL_PARTS
from rtfed.report.files import Cell
from rtfed.report.page import Table

_FALSE_ALARMS = 0.01


def epsilon_in_words(budget: PrivacyBudget) -> str:
    if not math.isfinite(epsilon := budget.epsilon()):
        return "No noise is added. The sums are exact, and carry no privacy guarantee."
    caught = budget.most_found(_FALSE_ALARMS)
    return (
        f"Epsilon {epsilon:.3g} (at delta {budget.delta:g}) limits what all that leaves a site can tell about any"
        " one patient. Suppose that someone already has a patient's whole record, and everyone else's, and wants to"
        f" know whether that patient took part. A test that wrongly names {_FALSE_ALARMS:.0%} of those who did not"
        f" can find at most {math.ceil(100 * caught)}% of those who did."
    )


def budget_table(budget: PrivacyBudget) -> Table:
    rows: list[list[Cell]] = []
    for name, item in budget.allowances.items():
        release, summary = item.release, item.release.summary
        if release.by_site:
            summary += " Each site's own sum is visible."
        if release.steps > 1:
            summary += f" Each time, a site takes {release.steps} steps and adds noise in each."
        if release.sampling < 1:
            summary += f" A step uses a secret sample of about {release.sampling:.1%} of the patients."
        parts = " and ".join(part for part in ALL_PARTS if part in release.parts)
        rows.append([name, summary, parts, release.size, release.calls, item.noise_sd / item.bound])
    headers = ["Release", "What is summed", "Patients", "Numbers", "Times", "A site's noise, in patients' worth"]
    return Table("plan", headers, rows, decimals=1)
