"""How a study declares its clinical columns: the `[table]` section of a study file.

All of it is public and written before any patient is seen. No range, level, unit or filling comes from a cohort.
"""

import re
import unicodedata
from datetime import date
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from rtfed.schema import units
from rtfed.schema.course import CourseSelection
from rtfed.schema.documents import Document

MAX_COLUMNS = 500
MAX_LEVELS = 200
SHEET = "sheet"
"""As a header, the name of the workbook's sheet that a row is on."""


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value) if isinstance(value, int | float) else value


Label = Annotated[
    str, StringConstraints(max_length=200, pattern=r"^[^\p{Cc}\u202a-\u202e\u2066-\u2069]*$"), BeforeValidator(_as_text)
]
"""A header, a level or a code, which people write with quotes or without."""
Number = Annotated[float, Field(strict=True)]
_YES_NO = {"no": 0.0, "0": 0.0, "yes": 1.0, "1": 1.0}
_WHOLE_NUMBER = re.compile(r"-?\d+[.,]0")
_DERIVATIONS = ("difference", "first_of", "log", "group", "present")


def code_key(text: str) -> str:
    """Equal for two spellings of a code that differ only in letter case, spaces or a trailing ".0"."""
    key = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return key[:-2] if key.endswith("0") and _WHOLE_NUMBER.fullmatch(key) else key


@lru_cache(maxsize=MAX_COLUMNS)
def _by_key(levels: tuple[str, ...]) -> dict[str, str]:
    return {code_key(level): level for level in levels}


class Column(Document):
    """A column of the site's table or, with one of the last keys, one that is worked out from others."""

    type: Literal["number", "category", "yes-no", "date"]
    """In `Patient.clinical` these are a float, one of the levels, 1.0 or 0.0, and a date."""
    description: Label = ""
    unit: Label = ""
    range: tuple[Number, Number] | None = None
    """Of a number. A value outside it is reported, never clipped."""
    levels: tuple[Label, ...] = Field((), max_length=MAX_LEVELS)
    """Of a category; the first is the reference."""
    other: Label | None = None
    """The level for any text that is no level, code or missing value."""
    headers: tuple[Label, ...] = ()
    """Accepted beside the column's own name."""
    codes: dict[Label, Label] = Field(default_factory=dict)
    """From what tables say to what it means here."""
    missing: tuple[Label, ...] = ()
    """Further ways of saying that the value is missing."""
    if_missing: Literal["leave-out", "keep"] = "leave-out"
    fill: Number | Label | None = Field(None, union_mode="left_to_right")
    """Stands in for a missing value."""
    if_invalid: Literal["leave-out", "missing"] = "leave-out"
    """For a value that cannot be read or lies outside the range. `rtfed check` reports it either way."""
    optional: bool = False
    """A table need not have this column."""
    outcome: bool = False
    """Known only afterwards, so `predict` needs neither this column nor those made from it."""

    difference: tuple[Label, Label] | None = None
    """The first minus the second: two dates, or two numbers."""
    first_of: tuple[Label, ...] = ()
    """The first that is not missing."""
    log: Label | None = None
    """The natural logarithm."""
    plus: Number = Field(0.0, ge=0)
    """Added before the `log`: 1 gives log(x + 1), which keeps a zero."""
    present: Label | None = None
    """Yes if that column has a value, as with the date of an event."""
    group: Label | None = None
    """A category with its levels merged by `groups`, or a number parted by `cuts`."""
    groups: dict[Label, tuple[Label, ...]] = Field(default_factory=dict)
    cuts: tuple[Number, ...] = ()
    """Each is the least value of the next level."""

    @model_validator(mode="before")
    @classmethod
    def _groups_are_levels(cls, content: Any) -> Any:
        if isinstance(content, dict) and content.get("type") == "category" and isinstance(content.get("groups"), dict):
            return {"levels": list(content["groups"])} | content
        return content

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.type == "number") != (self.range is not None) or (self.range and self.range[0] >= self.range[1]):
            raise ValueError("a number, and nothing else, has a range = [least, greatest]")
        if (self.type == "category") != bool(self.levels):
            raise ValueError("a category, and nothing else, has levels")
        if len(set(map(code_key, self.levels))) < len(self.levels):
            raise ValueError("two levels differ only in letter case or spaces")
        if sum(bool(getattr(self, key)) for key in _DERIVATIONS) > 1:
            raise ValueError(f"use only one of {', '.join(_DERIVATIONS)}")
        if self.plus and not self.log:
            raise ValueError("plus goes with log")
        if len(set(self.first_of)) < len(self.first_of):
            raise ValueError("first_of names a column twice")
        if bool(self.group) != (bool(self.groups) != bool(self.cuts)) or (self.groups and self.cuts):
            raise ValueError("group goes with either groups or cuts")
        if self.choices:
            for level in (*self.codes.values(), *self.groups, self.other, self.fill):
                if level is not None:
                    self.value_of(level)
        elif self.other is not None:
            raise ValueError("only a category or a yes-no column has other")
        elif self.fill is not None and not (isinstance(self.fill, float) and self.allows(self.fill)):
            raise ValueError("fill must be a number within the range")
        return self

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns that this one is worked out from; none if it is read from the table."""
        return self.difference or self.first_of or tuple(filter(None, (self.log, self.present, self.group)))

    @property
    def choices(self) -> tuple[str, ...]:
        return ("no", "yes") if self.type == "yes-no" else self.levels

    @property
    def expected(self) -> str:
        if self.range:
            return f"a number{f' of {self.unit}' if self.unit else ''} from {self.range[0]:g} to {self.range[1]:g}"
        if self.type == "category":
            return f"one of {', '.join(self.levels)}"
        return "yes or no" if self.type == "yes-no" else "a date such as 2020-03-14"

    def allows(self, number: float) -> bool:
        return self.range is not None and self.range[0] <= number <= self.range[1]

    def value_of(self, choice: str | float) -> str | float:
        """One of `choices`, as `Patient.clinical` holds it."""
        key = code_key(str(choice))
        if self.type == "yes-no" and key in _YES_NO:
            return _YES_NO[key]
        if key in (levels := _by_key(self.levels)):
            return levels[key]
        raise ValueError(f'"{choice}" is not {self.expected}')


class Rule(Document):
    """A patient is eligible if their value meets all of this. A missing value meets nothing but `none_of`."""

    column: Label
    at_least: Number | date | None = None
    at_most: Number | date | None = None
    one_of: tuple[Label, ...] = ()
    none_of: tuple[Label, ...] = ()

    def __str__(self) -> str:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        parts = [f"{word} {str(bound).removesuffix('.0')}" for word, bound in bounds if bound is not None]
        parts += [" or ".join(self.one_of)] if self.one_of else []
        parts += [f"not {' or '.join(self.none_of)}"] if self.none_of else []
        return f"{self.column} is {' and '.join(parts) or 'known'}"


class TableSchema(Document):
    id_headers: tuple[Label, ...] = ()
    """For the ID column in `simulate` and `predict`, before the usual headers. A site ignores them."""
    missing: tuple[Label, ...] = ()
    """Further ways of saying, in any column, that a value is missing."""
    columns: dict[Label, Column] = Field(default_factory=dict, max_length=MAX_COLUMNS)
    eligible: tuple[Rule, ...] = Field((), max_length=MAX_COLUMNS)
    in_order: tuple[tuple[Label, ...], ...] = Field((), max_length=MAX_COLUMNS)
    """Lists of dates or times, none of which may come before the one ahead of it."""
    rows_by: Label | None = None
    """If a patient has several rows, the column that tells them apart, such as the week of a visit."""
    course: CourseSelection = CourseSelection()
    """The courses of radiotherapy that the study takes, judged from each patient's own plans."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        named = [source for column in self.columns.values() for source in column.sources]
        for name in (*named, *(rule.column for rule in self.eligible), *(n for run in self.in_order for n in run)):
            if name not in self.columns:
                raise ValueError(f'"{name}" is used, but is not among the columns')
        if self.rows_by is not None:
            key = self.columns.get(self.rows_by)
            if key is None or key.if_missing == "keep" or key.optional or key.outcome:
                raise ValueError("rows_by must name one of the columns, which is never missing and is no outcome")
        try:
            self.working_order()
        except CycleError as error:
            raise ValueError(f"{error.args[1][0]} is worked out from itself") from None
        for name, column in self.columns.items():
            if column.sources and (fault := _derivation_fault(column, [self.columns[s] for s in column.sources])):
                raise ValueError(f"{name}: {fault}")
        for rule in self.eligible:
            _check_rule(rule, self.columns[rule.column])
        for run in self.in_order:
            if len({(self.columns[n].type, self.columns[n].unit) for n in run}) != 1 or self.columns[run[0]].choices:
                raise ValueError("in_order needs lists of dates, or of numbers in one unit")
        return self

    def working_order(self) -> list[str]:
        """Every column's name, after those that it is worked out from."""
        return list(TopologicalSorter({name: column.sources for name, column in self.columns.items()}).static_order())

    def without_outcomes(self) -> "TableSchema":
        """What can be known of a new patient."""
        later: set[str] = set()
        for name in self.working_order():
            if self.columns[name].outcome or later.intersection(self.columns[name].sources):
                later.add(name)
        runs = (tuple(name for name in run if name not in later) for run in self.in_order)
        return TableSchema(
            id_headers=self.id_headers,
            missing=self.missing,
            columns={name: column for name, column in self.columns.items() if name not in later},
            eligible=tuple(rule for rule in self.eligible if rule.column not in later),
            in_order=tuple(filter(None, runs)),
            rows_by=self.rows_by,
            course=self.course,
        )


def _derivation_fault(column: Column, sources: list[Column]) -> str | None:
    first = sources[0]
    if column.difference:
        kinds = {source.type for source in sources}
        same = all(units.convertible("days" if s.type == "date" else s.unit, column.unit) for s in sources)
        if column.type != "number" or kinds not in ({"date"}, {"number"}) or not same:
            return 'a difference is a number with a unit, such as "days", from two dates or two numbers of that kind'
    elif column.log:
        if column.type != "number" or first.type != "number":
            return "a log is a number, from a number"
    elif column.group:
        return _grouping_fault(column, first)
    else:
        if column.present and column.type != "yes-no":
            return 'present gives the type "yes-no"'
        if column.first_of and any(
            (s.type, s.unit) != (column.type, column.unit) or set(s.levels) - set(column.levels) for s in sources
        ):
            return "first_of needs columns of its own type, unit and levels"
        if any(s.if_missing != "keep" or s.fill is not None for s in (sources[:-1] if column.first_of else sources)):
            return 'a column that it looks at could never be missing. Give that one if_missing = "keep", and no fill'
    return None


def _grouping_fault(column: Column, source: Column) -> str | None:
    if column.cuts:
        rising = list(column.cuts) == sorted(set(column.cuts))
        if source.type != "number" or not rising or len(column.choices) != len(column.cuts) + 1:
            return "cuts part a number; they must rise, and be one fewer than the levels"
        return None
    if source.type != "category" or not column.choices:
        return "groups merge the levels of a category into a category or a yes-no column"
    placed = [source.value_of(level) for members in (*column.groups.values(), column.missing) for level in members]
    for level in source.levels:
        if placed.count(level) > 1 or (level not in placed and column.other is None):
            return f'"{level}" must be in exactly one group, or listed under missing'
    return None


def _check_rule(rule: Rule, column: Column) -> None:
    bound_type = {"number": float, "date": date}.get(column.type, type(None))
    if not all(bound is None or isinstance(bound, bound_type) for bound in (rule.at_least, rule.at_most)):
        raise ValueError(f"the rule that {rule} does not suit a column of type {column.type}")
    if (rule.one_of or rule.none_of) and not column.choices:
        raise ValueError(f"one_of and none_of need a category or a yes-no column, which {rule.column} is not")
    for level in (*rule.one_of, *rule.none_of):
        column.value_of(level)
