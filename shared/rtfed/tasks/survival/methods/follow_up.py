"""How long a model's patients were followed. The model says nothing about any later time."""

from bisect import bisect_left

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.first_release import replays_first_release
from rtfed.federation.protocol import Sites, Total
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release
from rtfed.schema.layout import Parts
from rtfed.scores import kaplan_meier
from rtfed.scores.kaplan_meier import SHORT_YEAR, YEAR_DAYS
from rtfed.tabular.rows import Row

SHARE = 0.02
CLEAR_OF_NOISE = 2.33
"""Noise alone gets this far once in a hundred times."""


def releases(problem: Problem[Row], years: tuple[float, ...]) -> list[Release[Row]]:
    """A curve's many counts have too much noise to tell how far it goes, so with noise there is one for each year."""
    reached_days = [SHORT_YEAR * YEAR_DAYS * stated - 1e-9 for stated in years]

    def last_reached(x: FloatArray, y: float, _: Parts) -> FloatArray:
        return np.asarray(np.arange(1.0, len(years) + 1) == bisect_left(reached_days, abs(y)), dtype=float)

    summary = "The number of patients who were followed to each of the stated years."
    release = problem.release("follow-up", summary, last_reached, size=len(years), clip=1, share=SHARE)
    return [release] if problem.noisy else []


def followed_days(
    problem: Problem[Row], federation: Sites, years: tuple[float, ...], grid_days: FloatArray, curve: Total
) -> float:
    """The last time to which five patients were followed, and at least the first time of the `curve`'s grid.

    With noise it is one of the stated `years`, and the patients must also stand out of the noise.
    """
    if replays_first_release():
        return np.inf
    reached = grid_days[kaplan_meier.is_seen(curve.value, curve.noise_sd)]
    for release in releases(problem, years):
        total, stated = federation.sum(release), kaplan_meier.points_at(grid_days, years)
        counts = [total.value[::-1].cumsum()[::-1], kaplan_meier.followed(curve.value)[stated]]
        of_curve = kaplan_meier.followed(kaplan_meier.noise_variances(curve.value, curve.noise_sd))[stated]
        precisions = 1 / np.maximum([total.noise_sd**2 * np.arange(len(years), 0, -1), of_curve], 1e-12)
        patients, noise_sd = np.average(counts, axis=0, weights=precisions), precisions.sum(axis=0) ** -0.5
        reached = grid_days[stated][kaplan_meier.are_enough(patients, CLEAR_OF_NOISE * noise_sd)]
    return float(reached.max(initial=grid_days[1]))
