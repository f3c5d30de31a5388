"""From what one patient's row says to what a study uses: derived columns, missing values and eligibility."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise
from typing import Any, Literal

from rtfed.schema import units
from rtfed.schema.columns import Column, Rule, TableSchema
from rtfed.schema.patient import Value

OUT_OF_RANGE, NOT_ELIGIBLE, UNREADABLE_ROW = "out of range", "not eligible", "unreadable row"
NO_LOGARITHM = "no logarithm"
_OUT_OF_ORDER = "dates out of order"


@dataclass(frozen=True)
class Invalid:
    """In place of a value that cannot be used."""

    reason: str
    for_the_site: bool = False
    """The value may well be sound, and only the site can make it legible. So no study takes it as missing."""
    cause: str = "unreadable"
    """As in `Flaw`."""


@dataclass(frozen=True)
class Flaw:
    """One thing that is wrong with a patient's row."""

    cause: str
    """A few words, the same for every flaw of its kind."""
    column: str
    """The study's name for it; empty for the row as a whole."""
    text: str
    effect: Literal["left out", "passed over", "doubted"] = "left out"
    """The patient is left out; the value or row is passed over; or it is read, but its whole column looks wrong."""


@dataclass(frozen=True)
class Clinical:
    values: dict[str, Value]
    """Every column of the study, in its order."""
    faults: tuple[str, ...] = ()
    """Why the patient is left out; empty if they are not."""
    remarks: tuple[str, ...] = ()
    """Invalid values that the study takes as missing."""
    rows: tuple[dict[str, Value], ...] = ()
    """If the study has `rows_by`, each of the patient's rows, in that column's order; `values` is the first."""
    flaws: tuple[Flaw, ...] = field(default=(), repr=False)
    """The faults and remarks by cause and column, and the doubts about whole columns, which change no value."""
    filled: tuple[str, ...] = ()
    """The columns in which the study's `fill` stands for a missing value."""

    @property
    def is_illegible(self) -> bool:
        """Then not even its ID can be trusted."""
        return any((flaw.cause, flaw.effect) == (UNREADABLE_ROW, "left out") for flaw in self.flaws)

    @classmethod
    def flawed(cls, values: dict[str, Value], flaws: Sequence[Flaw], filled: Sequence[str] = ()) -> "Clinical":
        faults = tuple(flaw.text for flaw in flaws if flaw.effect == "left out")
        remarks = tuple(flaw.text for flaw in flaws if flaw.effect == "passed over")
        return cls(values, faults, remarks, flaws=tuple(flaws), filled=tuple(filled))


class Completion:
    """Completes one row at a time, and keeps nothing from one to the next."""

    def __init__(self, schema: TableSchema) -> None:
        self._schema = schema
        self._order = [(name, schema.columns[name], schema.columns[name].sources) for name in schema.working_order()]
        self._groups = {
            name: self._grouping(column, schema.columns[column.group])
            for name, column in schema.columns.items()
            if column.group and column.groups
        }

    def __call__(self, row: Mapping[str, Value | Invalid]) -> Clinical:
        values: dict[str, Value] = {}
        faulty: set[str] = set()
        flaws, filled = [], []
        for name, column, sources in self._order:
            if not faulty.isdisjoint(sources):  # The cause is told once, at the source.
                values[name] = None
                faulty.add(name)
                continue
            value = self._derived(name, column, values) if sources else row.get(name)
            if isinstance(value, Invalid):
                if column.if_invalid == "missing" and not value.for_the_site:
                    flaws.append(Flaw(value.cause, name, f"{value.reason} It is taken as missing.", "passed over"))
                else:
                    flaws.append(Flaw(value.cause, name, value.reason))
                    faulty.add(name)
                value = None
            if value is None and name not in faulty:
                if column.fill is not None:
                    value = column.value_of(column.fill) if column.choices else column.fill
                    filled.append(name)
                elif column.if_missing == "leave-out" and not column.optional:
                    flaws.append(Flaw("missing", name, f"{name} is missing, and the study needs it."))
                    faulty.add(name)
            values[name] = value
        ordered = {name: values[name] for name in self._schema.columns}
        for rule in self._schema.eligible:
            if rule.column not in faulty and not _meets(rule, self._schema.columns[rule.column], values[rule.column]):
                text = f"not eligible: the study asks that {rule}."
                return Clinical.flawed(ordered, [Flaw(NOT_ELIGIBLE, rule.column, text)])
        return Clinical.flawed(ordered, [*flaws, *self._out_of_order(values)], filled)

    def _derived(self, name: str, column: Column, values: Mapping[str, Any]) -> Value | Invalid:
        given = [values[source] for source in column.sources]
        value: Any
        if column.present:
            return float(given[0] is not None)
        if column.first_of:
            value = next((value for value in given if value is not None), None)
        elif None in given:
            return None
        elif column.groups:
            return self._groups[name][given[0]]
        elif column.cuts:
            return column.value_of(column.choices[bisect_right(column.cuts, given[0])])
        elif column.log:
            if given[0] + column.plus <= 0:
                return Invalid(f"{column.log} is {given[0]:g}, which has no logarithm.", cause=NO_LOGARITHM)
            value = math.log(given[0] + column.plus)
        elif isinstance(given[0], date):
            value = units.converted(float((given[0] - given[1]).days), "days", column.unit)
            if value < 0 and not column.allows(value):
                return Invalid(_before(column.sources[0], given[0], column.sources[1], given[1]), cause=_OUT_OF_ORDER)
        else:
            first, second = (
                units.converted(values[source], self._schema.columns[source].unit, column.unit)
                for source in column.sources
            )
            value = first - second
        if isinstance(value, float) and column.range and not column.allows(value):
            reason = f"{name}, from {' and '.join(column.sources)}, is {value:g}; expected {column.expected}."
            return Invalid(reason, cause=OUT_OF_RANGE)
        return value  # type: ignore[no-any-return]

    @staticmethod
    def _grouping(column: Column, source: Column) -> dict[Value, Value]:
        rest = None if column.other is None else column.value_of(column.other)
        grouping: dict[Value, Value] = dict.fromkeys(source.levels, rest)
        grouping.update({source.value_of(level): None for level in column.missing})
        for group, members in column.groups.items():
            grouping.update({source.value_of(level): column.value_of(group) for level in members})
        return grouping

    def _out_of_order(self, values: Mapping[str, Any]) -> list[Flaw]:
        return [
            Flaw(_OUT_OF_ORDER, later, _before(later, values[later], earlier, values[earlier]))
            for run in self._schema.in_order
            for earlier, later in pairwise(name for name in run if values[name] is not None)
            if values[later] < values[earlier]
        ]


def _before(later: str, later_value: Value, earlier: str, earlier_value: Value) -> str:
    return f"dates out of order: {later} ({later_value}) is before {earlier} ({earlier_value})."


def _meets(rule: Rule, column: Column, value: Any) -> bool:
    if value is None:
        return bool(rule.none_of) and not rule.one_of
    return (
        (rule.at_least is None or value >= rule.at_least)
        and (rule.at_most is None or value <= rule.at_most)
        and (not rule.one_of or value in map(column.value_of, rule.one_of))
        and value not in map(column.value_of, rule.none_of)
    )
