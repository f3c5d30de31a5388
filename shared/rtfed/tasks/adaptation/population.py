"""What the patients look like as a whole: the columns worth keeping, and courses generated to resemble theirs.

A course to week 4 is summed up as a profile: its state, and how far each marker bends away from its line.
"""

from dataclasses import dataclass

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Federation
from rtfed.federation.settling import settled
from rtfed.privacy.release import Release
from rtfed.tasks.adaptation import scaling
from rtfed.tasks.adaptation.blankets import extended_blankets
from rtfed.tasks.adaptation.courses import DOSING, FIRST_DOSE, GIVEN, RATE, Course, course_of, period_gy
from rtfed.tasks.adaptation.scaling import Scaling, recipe_size, scaled
from rtfed.tasks.adaptation.settings import Settings

_USUAL_BEND = 0.5


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal distribution of profiles."""

    mean: FloatArray
    covariance: FloatArray

    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        root = np.linalg.cholesky(self.covariance + 1e-6 * np.eye(len(self.mean)))
        return np.asarray(self.mean + rng.normal(size=(count, len(self.mean))) @ root.T)


def profile_of(values: FloatArray, known: FloatArray, slots: int) -> FloatArray:
    """From what `scaled` gives."""
    state = DOSING + 2 * slots
    steps = slice(state + GIVEN, state + GIVEN + slots)
    bend = (values[..., 0, steps] - values[..., 1, steps]) / 2 * known[..., 0, steps] * known[..., 1, steps]
    return np.concatenate([values[..., 2, :state], bend], axis=-1)


def courses_from(profiles: FloatArray, scales: Scaling) -> Course:
    """Courses to week 4 with these profiles, and one column for each slot."""
    size = len(scales.centre)
    state = scales.centre + scales.scale * profiles[:, :size]
    level, change = state[:, DOSING::2], state[:, DOSING + 1 :: 2]
    bend = profiles[:, size:] * scales.scale[DOSING + 1 :: 2]
    ends = level - bend / 3
    markers = np.stack([ends - change / 2, ends + bend, ends + change / 2, np.full_like(level, np.nan)], axis=1)
    markers[:, :, scales.chosen == scales.columns] = np.nan
    first_gy = np.exp(state[:, FIRST_DOSE])
    geud_gy = np.array([0, 1, 2, np.nan])[:, None] * (np.exp(state[:, RATE]) * period_gy(first_gy))[:, None]
    return course_of(markers, np.outer(first_gy, [1, 1, np.nan]), geud_gy, np.full((len(state), 2), np.nan))


def release(settings: Settings) -> Release[Course]:
    count = scaling.examined(settings)
    size, pairs = _pairs(settings)
    upper = np.ravel_multi_index(pairs, (size, size))

    def products(course: Course, recipe: FloatArray) -> FloatArray:
        values, known = scaled(course, recipe)
        row = np.concatenate([profile_of(values, known, count), 2 * values[2, -2:] - known[2, -2:], [1]])
        return np.asarray(np.outer(row, row).take(upper))

    return Release(
        name="moments",
        summary=f"The products of every two of the scaled markers{', doses and outcomes' * settings.all_moments}.",
        function=products,
        size=len(upper),
        parameters=recipe_size(count),
        clip=0.9 * np.sqrt(len(upper)),
        share=22,
    )


def fit(federation: Federation, settings: Settings, patients: float) -> tuple[Scaling, Normal]:
    """The chosen columns with their scales, and the distribution of their profiles."""
    scales = scaling.fit(federation, settings, patients)
    count, chosen = len(scales.chosen), list(range(len(settings.markers)))
    state = DOSING + 2 * count
    everything, worth = _moments(federation, settings, scales, patients)
    if count > len(chosen):
        variables = [[DOSING + 2 * column, DOSING + 2 * column + 1] for column in range(count)]
        outcomes = [([state + count + which], [which]) for which in range(2)]
        found = extended_blankets(everything.covariance, worth, variables, outcomes, most=settings.slots)
        chosen = list(dict.fromkeys([*chosen, *settled(found, arbitrary=True).tolist()]))[: settings.slots]
    blanks = settings.slots - len(chosen)
    lines = [DOSING + 2 * column + which for column in chosen for which in range(2)]
    rows = [*range(DOSING), *lines, *[-1] * (2 * blanks), *(state + column for column in chosen), *[-1] * blanks]
    normal = Normal(np.append(everything.mean, 0)[rows], np.pad(everything.covariance, (0, 1))[np.ix_(rows, rows)])
    return scales.of(np.array([*chosen, *[scales.columns] * blanks], dtype=np.int64)), normal


def _pairs(settings: Settings) -> tuple[int, tuple[IntArray, IntArray]]:
    """The length of a row of profile, outcomes and 1, and the pairs in it whose products are released."""
    count = scaling.examined(settings)
    size = DOSING + 3 * count + 3
    if settings.all_moments:
        first, second = np.triu_indices(size)
        return size, (first, second)
    first, second = np.triu_indices(2 * count, 1)
    return size, (np.append(DOSING + first, size - 1), np.append(DOSING + second, size - 1))


def _moments(federation: Federation, settings: Settings, scales: Scaling, patients: float) -> tuple[Normal, float]:
    """Of the profile and the outcomes, and how many patients' worth they are once the noise is allowed for.

    What is not released is taken to be as scaling leaves it: centred, of unit variance and uncorrelated.
    """
    total = federation.sum(release(settings), scales.recipe)
    _, (first, second) = _pairs(settings)
    moments = np.diag(np.repeat([1, _USUAL_BEND**2, 1], [len(scales.centre), len(scales.chosen), 3]))
    moments[first, second] = moments[second, first] = total.value / patients
    mean = moments[-1, :-1]
    variances, directions = np.linalg.eigh(moments[:-1, :-1] - np.outer(mean, mean))
    covariance = (directions * np.maximum(variances, total.noise_sd / patients)) @ directions.T
    return Normal(mean, covariance), patients / (1 + total.noise_sd**2 / patients)
