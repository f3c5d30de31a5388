"""A plan's guarantee and its releases, for readers who do not know differential privacy."""

import math

from scipy.special import ndtr, ndtri

from rtfed.privacy.plan import Plan
from rtfed.privacy.release import Part
from rtfed.report.files import Cell
from rtfed.report.page import Table

_FALSE_ALARMS = 0.01


def epsilon_in_words(plan: Plan) -> str:
    if not math.isfinite(plan.epsilon()):
        return "No noise is added. The sums are exact, and carry no privacy guarantee."
    caught = ndtr(ndtri(_FALSE_ALARMS) + max(map(plan.mu, Part)))
    return (
        f"Epsilon {plan.epsilon():.3g} (at delta {plan.delta:g}) limits what all that leaves a site can tell about any"
        " one patient. Suppose that someone already has a patient's whole record, and everyone else's, and wants to"
        f" know whether that patient took part. A test that wrongly names {_FALSE_ALARMS:.0%} of those who did not"
        f" can find at most {math.ceil(100 * caught)}% of those who did."
    )


def plan_table(plan: Plan) -> Table:
    rows: list[list[Cell]] = [
        [
            name,
            item.release.summary + " Each site's own sum is visible." * item.release.by_site,
            " and ".join(part for part in Part if part in item.release.parts),
            item.release.size,
            item.release.calls,
            item.noise_sd / item.bound,
        ]
        for name, item in plan.allowances.items()
    ]
    headers = ["Release", "What is summed", "Patients", "Numbers", "Times", "A site's noise, in patients' worth"]
    return Table("plan", headers, rows, decimals=1)
