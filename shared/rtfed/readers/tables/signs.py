"""What a whole column shows of how it is kept, such as codes of 1 and 2. No study has a say, so none can probe with it.

A site finds the signs when a cohort is added. They stand until more than one patient's cell has changed its kind.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache, cached_property
from statistics import median, quantiles
from typing import NamedTuple

from rtfed.readers.tables import cells
from rtfed.readers.tables.files import Cell, Row, quoted
from rtfed.readers.tables.headers import Sheet, header_key
from rtfed.readers.tables.layout import Table
from rtfed.schema import units
from rtfed.schema.cohort_settings import ColumnSigns, Sign

FEWEST_AT_A_CENTRE = 5
FEWEST_FOR_A_UNIT = 10
MOST_CENTRES = 100
CODES = {"coded 1 and 2": ("1", "2", "0"), "coded 0 and 1": ("1", "0", "2"), "coded 2 and 3": ("2", "3", "1")}
"""A code that two ways of counting share, the one that only this way has, and the one that only the other has."""
BOUNDS = (1, 12, 50, 100, 240, 600)
RATIOS = (5, 20, 50)
HALF_CONVERTED, SMALL_FRACTIONS, THREE_CODES = "dates half converted", "small and not whole", "coded 0, 1 and 2"
_CENTRE = re.compile(
    r"(treating|treatment|study|source|data)?(cent(re|er|rum|ro)|zentrum|site|hosp(ital)?|hopital|ospedale|inst(itut\w*)?"
    r"|clinic|klinik(um)?|krankenhaus|standort|facility|country|cohort|dataset|source)(id|no|nr|#|num(ber)?|name|code)?"
    r"|(redcap)?dataaccessgroup"
)
_PREFIX = re.compile(r"[^\W_]+(?:[-_/][^\W\d_]+)?(?=[-_/]\d)|[^\W\d_]+(?=\d)")
"""Of an ID such as "CHUM007", "HN-HGJ-001" or "02-117"."""
_TYPED_DATE = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-]\d\d(\d\d)?\b")
_ISO_DATE = re.compile(r"\d{4}-(\d\d)-(\d\d)")
_NO_NUMBER = (999, 9999, 99999)
"""Often typed for a missing value."""


def at_most(bound: int) -> str:
    return f"at most {bound}"


def often_over(bound: int) -> str:
    return f"often over {bound}"


def apart_by(ratio: int) -> str:
    return f"apart by {ratio}"


class _Seen(NamedTuple):
    kinds: frozenset[str]
    number: float = 0.0
    """If it is positive and has no unit of its own."""


@dataclass
class _Patients:
    """Their cells in one column. One who has several counts once in each kind, and with their largest number."""

    seen: dict[str, _Seen] = field(default_factory=dict)

    def add(self, patient: str, cell: _Seen) -> None:
        earlier = self.seen.get(patient)
        self.seen[patient] = _Seen(earlier.kinds | cell.kinds, max(earlier.number, cell.number)) if earlier else cell

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(kind for cell in self.seen.values() for kind in cell.kinds)

    @cached_property
    def numbers(self) -> list[float]:
        return sorted(cell.number for cell in self.seen.values() if cell.number)


class Columns:
    """A table's columns. Those of several sheets are one if they have the same header and say the same of a unit."""

    def __init__(self, table: Table, decimal: str | None, same_patient: Callable[[str], str]) -> None:
        self._table, self._decimal, self._same_patient = table, decimal, same_patient
        self.places: dict[str, dict[int, int]] = defaultdict(dict)
        """By a column's key, and then by the number of the sheet, its index."""
        for number, part in enumerate(table.parts):
            for index, text in enumerate(part.header.texts):
                if text and index != part.header.id_index:
                    key = _key(part, index)
                    while number in self.places[key]:
                        key += "'"
                    self.places[key][number] = index
        self._whose = cache(self._patients_and_centres)

    def patients(self, key: str, centre: str) -> set[str]:
        """Who has a cell in this column, at this centre if it is one."""
        return {patient for patient, centres, _ in self._cells(key) if not centre or centre in centres.values()}

    def signs(self, key: str, settled: ColumnSigns | None = None) -> ColumnSigns:
        """Those that were `settled`, as long as all that has changed since may be one patient's doing."""
        everyone, seen = _Patients(), cache(self._seen)
        groupings: dict[str, dict[str, _Patients]] = defaultdict(lambda: defaultdict(_Patients))
        for patient, centres, cell in self._cells(key):
            everyone.add(patient, seen(cell))
            for grouping, centre in centres.items():
                groupings[grouping][centre].add(patient, seen(cell))
        counts = everyone.counts
        if settled and all(abs(counts[kind] - settled.counts.get(kind, 0)) <= 1 for kind in {*counts, *settled.counts}):
            return settled
        found = [*_of_codes_and_dates(everyone, ""), *_of_numbers(everyone)]
        for grouped in groupings.values():
            found += [sign for sign in _of_centres(grouped) if sign.name not in {known.name for known in found}]
        number, index = next(iter(self.places[key].items()))
        header = self._table.parts[number].header.texts[index]
        return ColumnSigns(header=header, counts=dict(sorted(counts.items())), signs=tuple(found))

    def _cells(self, key: str) -> Iterator[tuple[str, Mapping[str, str], Cell]]:
        for number, index in self.places[key].items():
            for patient, centres, row in self._whose(number):
                if (cell := row.cell(index)) != "":
                    yield patient, centres, cell

    def _patients_and_centres(self, number: int) -> list[tuple[str, Mapping[str, str], Row]]:
        """A row's centre may be told by a column such as "hospital", by its sheet, or by how its ID begins."""
        part = self._table.parts[number]
        texts = part.header.texts
        indices = [index for index, text in enumerate(texts) if _CENTRE.fullmatch(header_key(text))][:3]

        @cache
        def named(prefix: str, *own: Cell) -> dict[str, str]:
            centres = {
                header_key(texts[index]): f"where {quoted(texts[index])} is {quoted(cell)}"
                for index, cell in zip(indices, own, strict=True)
            }
            if len(self._table.parts) > 1:
                centres["a sheet"] = f"sheet {quoted(part.name or '')}"
            return centres | ({"an ID": f"where the ID begins with {quoted(prefix)}"} if prefix else {})

        return [
            (self._same_patient(row.id), named(_prefix(row.id), *map(row.cell, indices)), row)
            for row in part.rows
            if not row.fault
        ]

    def _seen(self, cell: Cell) -> _Seen:
        if isinstance(cell, date):
            return _Seen(frozenset(("stored date", _day_kind(cell.day, cell.month))))
        if isinstance(cell, float):
            return _seen_number(cell)
        if not isinstance(cell, str):
            return _Seen(frozenset())
        if cell.isdecimal() or re.fullmatch(r"\d+\.(\d\d?|\d{4,})", cell):  # Most are, and these have one reading.
            return _seen_number(float(cell[:60]))
        if typed := _TYPED_DATE.match(cell):
            return _Seen(frozenset(["typed date"] if max(int(typed[1]), int(typed[2])) > 12 else []))
        if iso := _ISO_DATE.match(cell):
            return _Seen(frozenset([_day_kind(int(iso[2]), int(iso[1]))]))
        if cell.casefold() in cells.NO:
            return _Seen(frozenset(["no"]))
        try:
            number, unit = cells.number_in(cell, self._decimal, lambda _: False)
        except (ValueError, cells.Ambiguous):
            return _Seen(frozenset())
        return _Seen(frozenset()) if unit else _seen_number(number)


def _key(part: Sheet, index: int) -> str:
    heading = part.header.headings.get(index)
    said = units.named_in(f"{heading.above if heading else ''} {part.units.get(index, '')}")
    return " ".join([header_key(part.header.texts[index]), *said])


def _prefix(patient_id: str) -> str:
    return found[0].upper() if (found := _PREFIX.match(patient_id)) else ""


def _day_kind(day: int, month: int) -> str:
    return "late day" if day > 12 else "day as month" if day == month else "early day"


def _seen_number(number: float) -> _Seen:
    kinds = [f"{number:.0f}"] if number in (0, 1, 2, 3) else []
    if not 0 < number < 1e15 or number in _NO_NUMBER:
        return _Seen(frozenset(kinds))
    kinds += [f"size {bisect_left(BOUNDS, number)}", *([] if number.is_integer() else ["not whole"])]
    return _Seen(frozenset(kinds), number)


def _of_codes_and_dates(patients: _Patients, centre: str) -> Iterator[Sign]:
    counts = patients.counts
    for name, (shared, own, other) in CODES.items():
        if counts[shared] and counts[own] > 10 * (counts[other] + (counts["no"] if other == "0" else 0)):
            yield Sign(name=name, centre=centre, found=f"is {name}")
    if not centre and counts["1"] and counts["2"] >= max(3, (counts["0"] + counts["no"] + counts["1"]) / 9):
        yield Sign(name=THREE_CODES, found=f"is 2 in {counts['2']} patients, beside 0 and 1")
    # A spreadsheet that expects the other order swaps day and month where it can, and leaves the rest as text.
    early = counts["early day"] + counts["day as month"]
    days = early + counts["late day"]  # Six in ten of all days are late.
    may_be_typed = days < FEWEST_AT_A_CENTRE and not counts["stored date"]
    if counts["typed date"] and counts["early day"] and 5 * counts["late day"] <= days and not may_be_typed:
        found = f"has dates as text, such as 25/03/2020, while the others fall on days 1 to 12 ({early} of {days})"
        yield Sign(name=HALF_CONVERTED, centre=centre, found=found)


def _of_numbers(patients: _Patients) -> Iterator[Sign]:
    numbers = patients.numbers
    if len(numbers) < FEWEST_FOR_A_UNIT:
        return
    for bound in BOUNDS:
        over = sum(number > bound for number in numbers)
        if 20 * over <= len(numbers):
            found = f"is at most {bound} in {len(numbers) - over} of {len(numbers)} patients"
            yield Sign(name=at_most(bound), found=found)
        elif 5 * over >= len(numbers):
            yield Sign(name=often_over(bound), found=f"is over {bound} in {over} of {len(numbers)} patients")
    if numbers[-1] <= 400 and 2 * patients.counts["not whole"] > len(numbers):
        yield Sign(name=SMALL_FRACTIONS, found="is at most 400, and mostly no whole number")


def _of_centres(centres: Mapping[str, _Patients]) -> Iterator[Sign]:
    large = sorted(centre for centre, own in centres.items() if len(own.seen) >= FEWEST_AT_A_CENTRE)
    for centre in large[:MOST_CENTRES] if len(centres) > 1 else ():
        yield from _of_codes_and_dates(centres[centre], centre)
        if len(own := centres[centre].numbers) >= FEWEST_AT_A_CENTRE:
            others = [number for name, other in centres.items() if name != centre for number in other.numbers]
            yield from _apart(own, others, centre)


def _apart(own: Sequence[float], others: Sequence[float], centre: str) -> Iterator[Sign]:
    """One centre's numbers, many times smaller or larger than all the others' and hardly overlapping with them."""
    if len(others) < FEWEST_AT_A_CENTRE:
        return
    small, large = sorted((own, others), key=median)
    for ratio in RATIOS:
        if median(large) >= ratio * median(small) and quantiles(small, n=10)[-1] < median(large):
            found = f"has a median of {median(own):.5g}, against {median(others):.5g} in the other rows"
            yield Sign(name=apart_by(ratio), centre=centre, found=found)
