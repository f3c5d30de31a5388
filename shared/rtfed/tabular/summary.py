"""A paper's first table: the number of patients, and each column's mean or shares, in all and in groups."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray, IntArray
from rtfed.dosimetry.metrics import metric_named
from rtfed.federation.protocol import Sites, Total
from rtfed.privacy.release import EVERYONE, Release
from rtfed.report import cells
from rtfed.schema.columns import Column
from rtfed.schema.layout import Layout, Parts
from rtfed.scores.groups import pooled
from rtfed.scores.ratios import share_variance
from rtfed.tabular.rows import MISSING, Row
from rtfed.tabular.settings import Columns, EndpointSettings

SHARE_IS_CLEAR, MEAN_IS_CLEAR = 3.0, 4.0
"""The patients must be this many times the noise for such a figure to be given."""


@dataclass(frozen=True, eq=False)
class Summary:
    """A model's first fields."""

    centres: IntArray
    """Their names, as the bytes of a JSON list, since a model file holds only arrays. Empty unless it is by centre."""
    sums: FloatArray
    """(all and then each centre, number)."""
    sums_noise_sd: FloatArray
    contrast: FloatArray = field(default_factory=partial(np.zeros, 0), kw_only=True)
    """The sums of those with the event, less the others'. Like the next ones it is `kept`, or else empty."""
    filled: FloatArray = field(default_factory=partial(np.zeros, 0), kw_only=True)
    """For each of the `filled_columns`, the patients whose value was filled in."""
    reasons: FloatArray = field(default_factory=partial(np.zeros, 0), kw_only=True)
    """The patients who were left out for each of `flow.grounds`."""
    held_out: FloatArray = field(default_factory=partial(np.zeros, 0), kw_only=True)
    """Their number, and their events."""

    @property
    def centre_names(self) -> list[str]:
        return [str(name) for name in json.loads(self.centres.tobytes())]

    @property
    def total(self) -> Total:
        return Total(self.sums[0], float(self.sums_noise_sd[0]))

    @property
    def by_centre(self) -> list[Total]:
        return list(map(Total, self.sums[1:], self.sums_noise_sd[1:]))

    @property
    def by_outcome(self) -> list[Total]:
        """Of those with the event, and of the others."""
        if (contrast := total_of(self.contrast)) is None:
            return []
        noise_sd = group_noise_sd(self.total.noise_sd, contrast.noise_sd)
        return [Total((self.total.value + sign * contrast.value) / 2, noise_sd) for sign in (1, -1)]

    @property
    def noisy(self) -> bool:
        return self.total.noise_sd > 0


def kept(total: Total) -> FloatArray:
    """As one array, for a model file."""
    return np.append(total.value, total.noise_sd)


def total_of(array: FloatArray) -> Total | None:
    """The inverse of `kept`."""
    return Total(array[:-1], float(array[-1])) if array.size else None


def group_noise_sd(of_all: float, of_contrast: float) -> float:
    return math.hypot(of_all, of_contrast) / 2


@dataclass(frozen=True)
class Statistic:
    column: str
    level: str | None
    """None for a number's mean. Otherwise the value is a percentage of all patients."""
    value: float = math.nan
    error: float = math.nan
    sd_or_count: float = math.nan
    """A number's standard deviation, or a level's count."""
    patients: float = 0.0
    """Those with the level, or with a number."""


@dataclass(frozen=True)
class Event:
    """The outcome by which a report parts the patients."""

    column: str
    level: str = "yes"

    @classmethod
    def of(cls, declared: Columns, column: str, level: str | None) -> "Event":
        """A `level` may be in any spelling. A yes-no column has none."""
        return cls(column) if level is None else cls(column, str(declared.columns[column].value_of(level)))

    def __str__(self) -> str:
        return f"{self.column} = {self.level}"

    def test(self, declared: Columns) -> Callable[[Row], bool]:
        position, index = declared.position(self.column), declared.columns[self.column].choices.index(self.level)
        return lambda row: bool(row.values[position] == index)


def may_lack(column: Column) -> bool:
    """Whether a patient who is analysed can be without it."""
    return column.fill is None and (column.optional or column.if_missing == "keep")


def is_always_there(declared: Columns, name: str) -> bool:
    """Whether it is a predictor that the table may lack, but that every patient who is analysed has from the dose."""
    is_predictor = isinstance(declared, EndpointSettings) and name in declared.predictor_columns
    return is_predictor and metric_named(name) is not None and declared.columns[name].if_missing == "leave-out"


def is_listed(declared: Columns, name: str) -> bool:
    """Of the columns that only stand for one DVH, a report lists the mean dose."""
    return declared.group_of(name) == name or ":mean" in name


def release(declared: Columns, *, share: float, by_site: bool) -> Release[Row]:
    """A number is summed as u, its range brought to -1 to 1, and as u^2 - 1/2, which is shorter than u^2."""
    size = _layout(declared).size
    patient_at, parts = _unpack(declared, np.arange(size, dtype=float))
    columns = list(zip(declared.columns.values(), parts.values(), strict=True))
    is_number = np.array([column.range is not None for column, _ in columns], dtype=bool)
    low, high = np.array([column.range or (0, 1) for column, _ in columns]).reshape(-1, 2).T
    missing_at = np.array([part.missing for _, part in columns], dtype=np.intp)
    value_at = np.array([part.values if column.range else part.levels[0] for column, part in columns], dtype=np.intp)
    square_at = np.array([part.squares if column.range else 0 for column, part in columns], dtype=np.intp)

    def numbers(row: Row, _: FloatArray) -> FloatArray:
        sums, known = np.zeros(size), np.isfinite(row.values)
        sums[int(patient_at)], sums[missing_at] = 1, ~known
        levels, measured = known & ~is_number, known & is_number
        sums[value_at[levels] + row.values[levels].astype(np.intp)] = 1
        scaled = (2 * (row.values - low) / (high - low) - 1)[measured]
        sums[value_at[measured]], sums[square_at[measured]] = scaled, scaled**2 - 0.5
        return sums

    return Release(
        name="summary",
        summary="The number of patients and each column's missing values, and its levels or its sum and squares.",
        function=numbers,
        size=size,
        clip=math.sqrt(1 + len(columns) + 0.25 * is_number.sum()),
        share=share,
        parts=EVERYONE,
        by_site=by_site,
        count_at=int(patient_at),
    )


def contrast_release(declared: Columns, event: Event, *, share: float) -> Release[Row]:
    """With the total of `release` it gives both groups' sums, with less noise than a sum over one group would."""
    of_all, has_it = release(declared, share=share, by_site=False), event.test(declared)

    def numbers(row: Row, parameters: FloatArray) -> FloatArray:
        return np.multiply(of_all.function(row, parameters), 1.0 if has_it(row) else -1.0)

    text = f"The sums of the summary over the patients with {event}, less those over the others."
    return replace(of_all, name="summary by outcome", summary=text, function=numbers, count_at=None)


def filled_columns(declared: Columns) -> list[str]:
    return [name for name, column in declared.columns.items() if column.fill is not None]


def filled_release(declared: Columns, *, share: float) -> Release[Row]:
    names = filled_columns(declared)
    places = [declared.position(name) for name in names]
    return Release(
        name="filled in",
        summary=f"The number of patients whose missing value is filled in, for each of: {', '.join(names)}.",
        function=lambda row, _: row.filled[places] if row.filled.size else np.zeros(len(places)),
        size=len(places),
        clip=math.sqrt(len(places)),
        share=share,
        parts=EVERYONE,
    )


def measure(federation: Sites, summary: Release[Row]) -> Summary:
    by_site = federation.sum_by_site(summary) if summary.by_site else {}
    totals = [pooled(by_site.values()) if by_site else federation.sum(summary), *by_site.values()]
    names = np.frombuffer(json.dumps(list(by_site)).encode(), dtype=np.uint8)
    return Summary(names, np.array([total.value for total in totals]), np.array([total.noise_sd for total in totals]))


def patient_count(declared: Columns, total: Total) -> float:
    """With noise it may be below 0."""
    return _unpack(declared, total.value)[0]


def level_count(declared: Columns, total: Total, name: str, level: str) -> tuple[float, float]:
    """The patients with this level of a column, which may be `MISSING`, and the noise in that."""
    patients, parts = _unpack(declared, total.value)
    counts, part = _level_counts(declared.columns[name], parts[name], patients)
    return dict(counts)[level], total.noise_sd * math.sqrt(1 - part + part**2)


def _level_counts(column: Column, sums: Parts, patients: float) -> tuple[list[tuple[str, float]], float]:
    """A category's counts add up to the patients. Each takes a part of the shortfall, which removes some noise."""
    counts = [] if column.range else list(zip(column.choices, sums.levels.tolist(), strict=True))
    if may_lack(column):
        counts.append((MISSING, float(sums.missing)))
    part = 1 / len(counts) if column.choices else 0.0
    shortfall = patients - sum(count for _, count in counts)
    return [(level, count + part * shortfall) for level, count in counts], part


def estimates(declared: Columns, total: Total, *, to_show: bool = False) -> Iterator[Statistic]:
    """From the `total` of `release`. An estimate that rests on no patients, or on too few for the noise, is NaN.

    Noise can put a count below 0, which is then given as 0. In figures that are `to_show`, the other levels make up
    for that, and a column that `is_always_there` has no missing values.
    """
    patients, parts = _unpack(declared, total.value)
    for name, column in declared.columns.items():
        if to_show and not is_listed(declared, name):
            continue
        counts, part = _level_counts(column, parts[name], patients)
        if column.range:
            counts = [] if to_show and is_always_there(declared, name) else counts
            yield _mean(name, column.range, patients - sum(count for _, count in counts), parts[name], total.noise_sd)
        surplus = excess([count for _, count in counts]) if to_show and column.choices and total.noise_sd else 0.0
        for level, count in counts:
            yield _share(name, level, count - surplus, patients, total.noise_sd, part)


def excess(counts: ArrayLike) -> float:
    """What each count gives up, so that those still above 0 have the sum of all: the projection onto the simplex."""
    falling = np.sort(np.asarray(counts))[::-1]
    return float(np.max((falling.cumsum() - falling.sum()) / np.arange(1, len(falling) + 1)))


def reported(declared: Columns, patients: Summary) -> list[tuple[float, list[Statistic]]]:
    """For all sites and then for each centre, the number of patients and the `estimates`, as a report may give them."""
    return reported_among(declared, patients.total, patients.by_centre)


def reported_among(declared: Columns, whole: Total, groups: Sequence[Total]) -> list[tuple[float, list[Statistic]]]:
    """As `reported`, for any `groups` that make up the `whole`.

    Without noise, what rests on fewer than five patients is NaN, and so is what would give it away.
    """
    totals = [whole, *groups]
    counts = np.array([patient_count(declared, total) for total in totals])
    found = [list(estimates(declared, total, to_show=True)) for total in totals]
    if whole.noise_sd:
        return list(zip(counts.tolist(), found, strict=True))
    small = np.append(cells.too_few(counts[0]), cells.hidden(counts[1:]))
    for name in dict.fromkeys(statistic.column for statistic in found[0]):
        places = [place for place, statistic in enumerate(found[0]) if statistic.column == name]
        table = np.array([[row[place].patients for place in places] for row in found])
        hidden = np.vstack([cells.hidden(table[0]), cells.hidden(table[1:])]) | small[:, None]
        if name in declared.outcomes | declared.sources:
            # The events, or a column that groups these levels, may tell the one cell that covers a small one.
            hidden |= hidden.any(axis=1, keepdims=True) & (table > 0.5)
        of_few = np.append(cells.too_few(table[0, 0]), cells.hidden(table[1:, 0])) | small
        for row, marks, rests_on_few in zip(found, hidden | hidden[0], of_few | of_few[0], strict=True):
            for place in np.array(places)[marks]:
                row[place] = _hidden(row[place], keeps_its_mean=not rests_on_few)
    return list(zip(np.where(small, np.nan, counts).tolist(), found, strict=True))


def _hidden(statistic: Statistic, *, keeps_its_mean: bool) -> Statistic:
    """A mean of many does not tell how few lack the number, but its standard error would."""
    if keeps_its_mean and statistic.level is None:
        return replace(statistic, error=math.nan)
    return Statistic(statistic.column, statistic.level)


def _share(name: str, level: str, count: float, patients: float, noise_sd: float, part: float) -> Statistic:
    if patients < max(SHARE_IS_CLEAR * noise_sd, 0.5):
        return Statistic(name, level)
    share = min(max(count / patients, 0.0), 1.0)
    variance = share_variance(share, patients) + noise_sd**2 * (1 - part + (share - part) ** 2) / patients**2
    return Statistic(name, level, 100 * share, 100 * math.sqrt(variance), share * patients, share * patients)


def _mean(name: str, bounds: tuple[float, float], patients: float, sums: Parts, noise_sd: float) -> Statistic:
    if patients < max(MEAN_IS_CLEAR * noise_sd, 0.5):
        return Statistic(name, None)
    mean, noise = float(np.clip(sums.values / patients, -1, 1)), noise_sd / patients
    variance = float(sums.squares / patients + 0.5 - mean**2) * patients / max(patients - 1, 1)
    error = math.sqrt(max(variance, noise, 0) / patients + noise**2 * (1 + 2 * mean**2))
    half = (bounds[1] - bounds[0]) / 2
    # A variance is shown only when it is clear of its own noise.
    sd = half * math.sqrt(max(variance, 0)) if variance >= 4 * noise * math.hypot(1, 2 * mean) - 1e-7 else math.nan
    return Statistic(name, None, bounds[0] + half * (1 + mean), half * error, sd, patients)


def _column_layout(column: Column) -> Layout:
    return Layout(missing=(), values=(), squares=()) if column.range else Layout(missing=(), levels=len(column.choices))


def _layout(declared: Columns) -> Layout:
    return Layout(patients=(), **{f"of {name}": _column_layout(column) for name, column in declared.columns.items()})


def _unpack(declared: Columns, sums: FloatArray) -> tuple[float, dict[str, Parts]]:
    """The number of patients, and each column's parts."""
    parts = _layout(declared).unpack(sums)
    return float(parts.patients), {
        name: _column_layout(column).unpack(getattr(parts, f"of {name}")) for name, column in declared.columns.items()
    }
