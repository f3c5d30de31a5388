"""What the patients look like as a whole: the columns worth keeping, and courses generated to resemble theirs."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Federation
from rtfed.federation.settling import settled
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout
from rtfed.tasks.adaptation.methods import courses
from rtfed.tasks.adaptation.methods.blankets import extended_blankets
from rtfed.tasks.adaptation.methods.courses import CHANGES, FINAL, FIRST_DOSE, LEVELS, RATE, Course, state_size
from rtfed.tasks.adaptation.methods.scaling import Scaling, recipe_shape, scaled
from rtfed.tasks.adaptation.settings import Settings

_USUAL_BEND = 0.5
_USUAL_CORRELATION = 0.3
"""Its size between two markers. Noise of this size in one of their moments halves it."""


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal distribution of profiles."""

    mean: FloatArray
    covariance: FloatArray

    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        definite = self.covariance + 1e-6 * np.eye(len(self.mean))
        return rng.multivariate_normal(self.mean, definite, count, method="cholesky")


@cache
def profile_layout(markers: int) -> Layout:
    """A profile sums up a course to week 4: its scaled state, and how far each marker bends away from its line."""
    return Layout(state=state_size(markers), bends=markers)


def profile_of(values: FloatArray, known: FloatArray, markers: int) -> FloatArray:
    """From what `scaled` gives for so many markers."""
    layout = courses.variables(markers)
    periods, seen = layout.unpack(values), layout.unpack(known).steps
    bends = (periods.steps[..., 0, :] - periods.steps[..., 1, :]) / 2 * seen[..., 0, :] * seen[..., 1, :]
    return np.concatenate([periods.state[..., 2, :], bends], axis=-1)


def courses_from(profiles: FloatArray, scales: Scaling) -> Course:
    """Courses to week 4 with these profiles, and one column for each slot."""
    profile = profile_layout(len(scales.chosen)).unpack(profiles)
    state, bend = scales.centre + scales.scale * profile.state, profile.bends * scales.scale[CHANGES]
    ends, change = state[:, LEVELS] - bend / 3, state[:, CHANGES]
    markers = np.stack([ends - change / 2, ends + bend, ends + change / 2, np.full_like(ends, np.nan)], axis=1)
    markers[:, :, scales.chosen == scales.columns] = np.nan
    first_gy = np.exp(state[:, FIRST_DOSE])
    geud_gy = np.array([0, 1, 2, np.nan])[:, None] * (np.exp(state[:, RATE]) * courses.period_gy(first_gy))[:, None]
    return courses.course_of(markers, np.outer(first_gy, [1, 1, np.nan]), geud_gy)


def release(settings: Settings) -> Release[Course]:
    count, (row, first, second) = settings.examined, _products(settings)
    pairs, shape = first * row.size + second, recipe_shape(count)

    def products(course: Course, recipe: FloatArray) -> FloatArray:
        values, known = scaled(course, recipe.reshape(shape))
        signs = courses.variables(count).unpack(2 * values[2] - known[2]).outcomes
        terms = np.concatenate([profile_of(values, known, count), signs, [1]])
        return np.asarray(np.outer(terms, terms).take(pairs))

    subject = "markers, doses and outcomes" if settings.all_moments else "markers"
    return Release(
        name="moments",
        summary=f"The products of every two of the scaled {subject}.",
        function=products,
        size=len(pairs),
        parameters=shape[0] * shape[1],
        clip=0.9 * np.sqrt(len(pairs)),
        share=22,
    )


def fit(federation: Federation, settings: Settings, scales: Scaling, patients: float) -> tuple[Scaling, Normal]:
    """From the `scales` of every examined column: those of the chosen ones, and the distribution of their profiles."""
    everything, effective_size = _moments(federation, settings, scales, patients)
    row = _products(settings)[0]
    at, chosen = row.unpack(np.arange(row.size, dtype=float)), list(range(len(settings.markers)))
    if settings.examined > len(chosen):
        lines = np.column_stack([at.state[LEVELS], at.state[CHANGES]]).astype(int).tolist()
        outcomes = [([int(outcome)], [int(geud)]) for outcome, geud in zip(at.outcomes, at.state[FINAL], strict=True)]
        found = extended_blankets(everything.covariance, effective_size, lines, outcomes, most=settings.slots)
        chosen = list(dict.fromkeys([*chosen, *settled(found, arbitrary=True).tolist()]))[: settings.slots]
    # A slot that stays blank has the blank column, and points past the ends, to a value that never varies.
    blanks = settings.slots - len(chosen)
    state = np.append(courses.state_index(np.array(chosen, dtype=np.int64)), np.full(2 * blanks, -1))
    rows = np.concatenate([state, at.bends[chosen].astype(int), np.full(blanks, -1)])
    normal = Normal(np.append(everything.mean, 0)[rows], np.pad(everything.covariance, (0, 1))[np.ix_(rows, rows)])
    columns = np.array([*chosen, *[scales.columns] * blanks], dtype=np.int64)
    centre, scale = np.append(scales.centre, 0)[state], np.append(scales.scale, 1)[state]
    return Scaling(columns, scales.columns, centre, scale), normal


def _products(settings: Settings) -> tuple[Layout, IntArray, IntArray]:
    """A profile with the outcomes, as -1 and 1, and a constant 1; and the pairs in it whose products are released."""
    count = settings.examined
    row = Layout(state=state_size(count), bends=count, outcomes=2, constant=())
    if settings.all_moments:
        first, second = np.triu_indices(row.size)
        return row, first, second
    first, second = (np.append(courses.DOSING + index, row.size - 1) for index in np.triu_indices(2 * count, 1))
    return row, first, second


def _moments(federation: Federation, settings: Settings, scales: Scaling, patients: float) -> tuple[Normal, float]:
    """Of the profile and the outcomes, and their effective sample size under the noise.

    What is not released is taken to be as scaling leaves it: centred, of unit variance and uncorrelated.
    """
    total = federation.sum(release(settings), scales.recipe)
    row, first, second = _products(settings)
    moments = np.diag(row.pack(state=1, bends=_USUAL_BEND**2, outcomes=1, constant=1))
    blur = total.noise_sd / patients
    kept = 1 / (1 + (blur / _USUAL_CORRELATION) ** 2)
    moments[first, second] += kept * (total.value / patients - moments[first, second])
    moments[second, first] = moments[first, second]
    mean = moments[-1, :-1]
    variances, directions = np.linalg.eigh(moments[:-1, :-1] - np.outer(mean, mean))
    covariance = (directions * np.maximum(variances, kept * blur)) @ directions.T
    return Normal(mean, covariance), patients / (1 + total.noise_sd**2 / patients)
