"""The flow of patients through a study: why some were left out, and how many went where. See docs/patients.md."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.privacy.release import HELD_OUT, LEFT_OUT, Reason, Release
from rtfed.report import cells
from rtfed.schema.columns import Column, Rule
from rtfed.schema.derived import NOT_ELIGIBLE, Clinical
from rtfed.schema.scores import Estimate, around
from rtfed.tabular import summary
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import Columns

COUNT_IS_CLEAR = 3.0
"""A count must be this many times its noise to be given. Otherwise there is only its interval."""


class Stage(StrEnum):
    ELIGIBILITY = "Not eligible"
    VALUES = "A value is missing or invalid"
    OUTCOME = "The outcome is missing or invalid"
    RECORDS = "Unusable records"


@dataclass(frozen=True)
class Ground:
    """One reason to leave a patient out."""

    stage: Stage
    label: str
    column: str = ""


_OTHER_COURSE = Ground(Stage.ELIGIBILITY, "another course of radiotherapy")
_REPEATED = Ground(Stage.RECORDS, "in the table more than once")
_FILES = Ground(Stage.RECORDS, "the files are missing or unusable")


def grounds(declared: Columns) -> list[Ground]:
    """They follow from the study alone."""
    table, rules = declared.table, dict[str, list[str]]()
    for rule in table.eligible:
        rules.setdefault(rule.column, []).extend(_failures(rule, table.columns[rule.column]))
    columns = sorted(table.columns, key=lambda name: name in declared.outcomes)
    return [
        *(
            Ground(Stage.ELIGIBILITY, f"{name} is {' or '.join(dict.fromkeys(how))}", name)
            for name, how in rules.items()
        ),
        *([_OTHER_COURSE] if table.course else []),
        *(Ground(Stage.OUTCOME if name in declared.outcomes else Stage.VALUES, name, name) for name in columns),
        _REPEATED,
        _FILES,
    ]


def _failures(rule: Rule, column: Column) -> list[str]:
    """What a value is that does not meet the rule."""
    sides = ("before", "after") if column.type == "date" else ("below", "above")
    bounds = zip(sides, (rule.at_least, rule.at_most), strict=True)
    failures = [f"{side} {str(bound).removesuffix('.0')}" for side, bound in bounds if bound is not None]
    failures += [f"other than {', '.join(rule.one_of)}"] if rule.one_of else []
    takes_missing = bool(rule.none_of) and not rule.one_of
    fails_missing = not takes_missing and (summary.may_lack(column) or not failures)
    return [*failures, *rule.none_of, *(["missing"] if fails_missing else [])]


def reason_of(row: Clinical, declared: Columns, *, other_course: bool, needed: Sequence[str]) -> Reason:
    """The first of the `grounds` that holds for a patient who was left out.

    `needed` are the columns that cost a patient their place although the table may lack them.
    """
    flaws = {(flaw.cause == NOT_ELIGIBLE, flaw.column) for flaw in row.flaws if flaw.effect == "left out"}
    if not flaws and not other_course:
        flaws = {(False, name) for name in needed if row.values.get(name) is None}
    listed = grounds(declared)
    named = (ground for ground in listed if ground.column)
    otherwise = _OTHER_COURSE if other_course else _REPEATED if row.faults else _FILES
    first = next((one for one in named if (one.stage == Stage.ELIGIBILITY, one.column) in flaws), otherwise)
    return Reason(np.array(listed.index(first)))


def left_out_release(declared: Columns) -> Release[Reason]:
    size = len(grounds(declared))
    return Release(
        name="left out",
        summary="The number of patients who are left out for each reason: a rule of eligibility, a missing or invalid"
        " value in each column, or unusable records.",
        function=lambda reason, _: np.arange(size) == reason.index,
        size=size,
        clip=1.0,
        share=1.0,
        parts=LEFT_OUT,
    )


def held_out_release(declared: Columns, event: summary.Event) -> Release[Row]:
    """For a study without noise. With noise, the share that is held out tells their number better than a sum would."""
    has_it = event.test(declared)

    def counts(row: Row, _: FloatArray) -> tuple[float, float]:
        return 1.0, float(has_it(row))

    text = f"The number of held-out patients, and of those with {event}."
    return Release(name="held out", summary=text, function=counts, size=2, clip=2**0.5, share=1.0, parts=HELD_OUT)


@dataclass(frozen=True)
class Count:
    """A number of patients, as far as a report may know it."""

    known: float = 0.0
    variance: float = 0.0
    small_cells: int = 0
    """Of one to four patients each, who are not among the `known`. So no sum of counts gives such a cell away."""
    least: float = 0.0
    """The sum of its parts that stand out of the noise. A total is never given as less."""

    @classmethod
    def of(cls, patients: float, noise_sd: float) -> "Count":
        if noise_sd:
            return cls(patients, noise_sd**2, least=patients if patients >= COUNT_IS_CLEAR * noise_sd else 0.0)
        return cls(small_cells=1) if 0 < round(patients) < cells.FEWEST else cls(round(patients))

    @property
    def estimate(self) -> Estimate:
        """With noise, the 95% interval. The value is NaN where only the ends can be given."""
        if self.small_cells:
            return Estimate(math.nan, self.known + self.small_cells, self.known + (cells.FEWEST - 1) * self.small_cells)
        sd = math.sqrt(self.variance)
        value, low, high = around(max(self.known, 0), sd, 0)
        if self.least > value:
            value, high = self.least, max(high, self.least)
        return Estimate(value if self.least or value >= COUNT_IS_CLEAR * sd else math.nan, low, high)

    @property
    def is_nobody(self) -> bool:
        """Or none that stand out of the noise."""
        return not (self.small_cells or self.least) and self.known <= COUNT_IS_CLEAR * math.sqrt(self.variance)


HIDDEN = Count(math.nan)


def together(counts: Iterable[Count]) -> Count:
    """Of different patients, with independent noise."""
    listed = list(counts)
    return Count(
        sum(count.known for count in listed),
        sum(count.variance for count in listed),
        sum(count.small_cells for count in listed),
        sum(count.least for count in listed),
    )


def left_out(declared: Columns, total: Total) -> dict[Ground, Count]:
    """From the `total` of `left_out_release`."""
    counts = (Count.of(patients, total.noise_sd) for patients in total.value.tolist())
    return dict(zip(grounds(declared), counts, strict=True))


@dataclass(frozen=True)
class Group:
    patients: Count
    events: Count | None = None


def split_exactly(patients: float, events: float, held_out: Total) -> tuple[Group, Group]:
    """The training and the held-out patients, from the total of `held_out_release`."""
    held, held_events = held_out.value
    sizes, cases = np.array([patients - held, held]), np.array([events - held_events, held_events])
    table = np.transpose([cases, sizes - cases])
    no_size = cells.hidden(sizes)
    no_events = cells.hidden(table).any(axis=1) | no_size | cells.hidden(table.sum(axis=0)).any()
    training, held_back = (
        Group(HIDDEN if hide_size else Count(round(size)), HIDDEN if hide_events else Count(round(with_event)))
        for size, with_event, hide_size, hide_events in zip(sizes, cases, no_size, no_events, strict=True)
    )
    return training, held_back


def split_by_chance(analysed: Count, held_out_share: float) -> tuple[Group, Group]:
    """The training and the held-out patients, if each is held out by the toss of a coin."""
    patients = max(analysed.known, 0)
    chance = patients * held_out_share * (1 - held_out_share)
    training, held_out = (
        Group(Count(share * patients, chance + share**2 * analysed.variance))
        for share in (1 - held_out_share, held_out_share)
    )
    return training, held_out
