"""From what one patient's row says to what a study uses: derived columns, missing values and eligibility."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Any

from rtfed.schema import units
from rtfed.schema.columns import Column, Rule, TableSchema
from rtfed.schema.patient import Value


@dataclass(frozen=True)
class Invalid:
    """In place of a value that cannot be used."""

    reason: str
    for_the_site: bool = False
    """The value may well be sound, and only the site can make it legible. So no study takes it as missing."""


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


class Completion:
    """Completes one row at a time, and keeps nothing from one to the next."""

    def __init__(self, schema: TableSchema) -> None:
        self._schema = schema
        self._order = [(name, schema.columns[name]) for name in schema.working_order()]
        self._groups = {
            name: self._grouping(column, schema.columns[column.group])
            for name, column in self._order
            if column.group and column.groups
        }

    def __call__(self, row: Mapping[str, Value | Invalid]) -> Clinical:
        values: dict[str, Value] = {}
        faults: dict[str, str] = {}
        remarks = []
        for name, column in self._order:
            if any(source in faults for source in column.sources):
                values[name], faults[name] = None, ""  # The cause is told once, at the source.
                continue
            value = self._derived(name, column, values) if column.sources else row.get(name)
            if isinstance(value, Invalid):
                if column.if_invalid == "missing" and not value.for_the_site:
                    remarks.append(f"{value.reason} It is taken as missing.")
                else:
                    faults[name] = value.reason
                value = None
            if value is None and name not in faults:
                if column.fill is not None:
                    value = column.value_of(column.fill) if column.choices else column.fill
                elif column.if_missing == "leave-out" and not column.optional:
                    faults[name] = f"{name} is missing, and the study needs it."
            values[name] = value
        ordered = {name: values[name] for name in self._schema.columns}
        for rule in self._schema.eligible:
            if rule.column not in faults and not _meets(rule, self._schema.columns[rule.column], values[rule.column]):
                return Clinical(ordered, (f"not eligible: the study asks that {rule}.",))
        return Clinical(ordered, (*filter(None, faults.values()), *self._out_of_order(values)), tuple(remarks))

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
            if given[0] <= 0:
                return Invalid(f"{column.log} is {given[0]:g}, which has no logarithm.")
            value = math.log(given[0])
        elif isinstance(given[0], date):
            value = units.converted(float((given[0] - given[1]).days), "days", column.unit)
            if value < 0 and not column.allows(value):
                return Invalid(_before(column.sources[0], given[0], column.sources[1], given[1]))
        else:
            first, second = (
                units.converted(values[source], self._schema.columns[source].unit, column.unit)
                for source in column.sources
            )
            value = first - second
        if isinstance(value, float) and column.range and not column.allows(value):
            return Invalid(f"{name}, from {' and '.join(column.sources)}, is {value:g}; expected {column.expected}.")
        return value  # type: ignore[no-any-return]

    @staticmethod
    def _grouping(column: Column, source: Column) -> dict[Value, Value]:
        rest = None if column.other is None else column.value_of(column.other)
        grouping: dict[Value, Value] = dict.fromkeys(source.levels, rest)
        grouping.update({source.value_of(level): None for level in column.missing})
        for group, members in column.groups.items():
            grouping.update({source.value_of(level): column.value_of(group) for level in members})
        return grouping

    def _out_of_order(self, values: Mapping[str, Any]) -> list[str]:
        return [
            _before(later, values[later], earlier, values[earlier])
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
