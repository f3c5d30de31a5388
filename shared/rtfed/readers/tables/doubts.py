"""Misreadings that only a whole column shows. Each cell is sound by itself, so a doubt never changes a value."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from statistics import median, quantiles

from rtfed.readers.tables import cells
from rtfed.readers.tables.column_reader import ColumnReader
from rtfed.readers.tables.files import Cell, Row, quoted, text_of
from rtfed.readers.tables.finding import split_unit
from rtfed.readers.tables.headers import Sheet, header_key
from rtfed.schema import units
from rtfed.schema.columns import code_key
from rtfed.schema.derived import Flaw

FEWEST_AT_A_CENTRE = 5
FEWEST_FOR_A_UNIT = 10
OUTCOME_RATIO, OTHER_RATIO = 5, 20
"""By which a centre's median is apart from the others' before its unit is doubted: a time to an event, and all else."""
_CENTRE = re.compile(
    r"(treating|treatment|study)?(cent(re|er|rum|ro)|zentrum|site|hospital|hopital|institution|institute|clinic|klinik)"
    r"(id|no|nr|name|code)?|redcapdataaccessgroup|dataaccessgroup"
)
_TYPED_DATE = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-]\d\d(\d\d)?\b")
_LARGER_UNITS = (("days", "months", 240), ("months", "years", 12), ("%", "fraction", 1))
"""A unit, the larger one that is often typed in its place, and the most that such a number is likely to be."""


@dataclass(frozen=True)
class Entry:
    reader: ColumnReader
    row: Row
    cell: Cell


def doubts_about(readers: Sequence[ColumnReader], file: str) -> Iterator[tuple[Flaw, list[Entry]]]:
    """Of one column, given its reader on each sheet: each doubt, with the cells that it may concern."""
    name, column, said = readers[0].name, readers[0].column, readers[0].said
    is_measure = units.convertible(column.unit, "days") or units.convertible(column.unit, "%")
    test: Callable[[Sequence[Entry]], tuple[str, str] | None]
    if column.type == "date":
        test = _half_converted
    elif _two_numerals(readers[0]):
        test = _shifted_codes
    elif is_measure and not said.unit:
        test = _in_a_larger_unit
    else:
        return
    centres: dict[str, list[Entry]] = defaultdict(list)
    for reader in readers:
        centre_of = _centres(reader.part)
        for row in reader.part.rows:
            if not row.fault and (cell := reader.cell(row)) != "":
                centres[centre_of(row)].append(Entry(reader, row, cell))
    everyone = [entry for own in centres.values() for entry in own]
    if everyone and (found := test(everyone)):
        yield Flaw(found[0], name, f"{file}: {name} {found[1]}", "doubted"), everyone
        return
    if len(centres) < 2:
        return
    numbers = {centre: _numbers(own) if is_measure else [] for centre, own in centres.items()}
    large = [centre for centre, own in centres.items() if len(own) >= FEWEST_AT_A_CENTRE]
    for centre in large[:100]:
        if is_measure:
            others = [x for other, values in numbers.items() if other != centre for x in values]
            found = _apart(numbers[centre], others, readers[0])
        else:
            found = test(centres[centre])
        if found:
            yield Flaw(found[0], name, f"{file}, {centre}: {name} {found[1]}", "doubted"), centres[centre]


def _centres(part: Sheet) -> Callable[[Row], str]:
    """Names a row's centre: by a column such as "hospital", or else by its sheet."""
    for index, text in enumerate(part.header.texts):
        if _CENTRE.fullmatch(header_key(text)):
            return lambda row: f"where {quoted(text)} is {quoted(row.cell(index))}"
    return lambda _: f"sheet {quoted(part.name or '')}"


def _two_numerals(reader: ColumnReader) -> tuple[int, int] | None:
    """The codes that a column of two values expects, if they are consecutive numbers and not the site's own word."""
    if len(reader.column.choices) != 2:
        return None
    keys = map(code_key, (*reader.column.levels, *reader.column.codes))
    listed = sorted({int(key) for key in keys if key.isdecimal()})
    if len(listed) == 2 and listed[1] == listed[0] + 1:
        return listed[0], listed[1]
    return (0, 1) if 1 not in listed and isinstance(reader.judged("1"), str | float) else None


def _shifted_codes(entries: Sequence[Entry]) -> tuple[str, str] | None:
    """1 and 2 where 0 and 1 are expected, or the reverse. The code that both have then means the opposite."""
    reader, counts = entries[0].reader, Counter[str]()
    for cell, count in Counter(entry.cell for entry in entries).items():
        counts[code_key(text_of(cell))] += count
    low, high = _two_numerals(reader) or (0, 1)
    for absent, shared, stranger in ((low, high, high + 1), (high, low, low - 1)):
        if str(shared) in map(code_key, reader.said.codes) or stranger < 0 or reader.judged(str(stranger)) is None:
            continue
        usual = sum(count for key, count in counts.items() if reader.judged(key) == reader.judged(str(absent)))
        if counts[str(shared)] and counts[str(stranger)] > 10 * usual:
            first, second = sorted((shared, stranger))
            example = ", ".join(f'{n} = "{x}"' for n, x in zip((first, second), reader.column.choices, strict=True))
            return f"coded {first} and {second}", (
                f"is coded {first} and {second}, where the study expects {low} and {high}, so {shared} may mean the "
                f"opposite of what is read. Say what each means under [columns] in cohort.toml, as in "
                f'"{reader.name}" = {{ codes = {{ {example} }} }}.'
            )
    return None


def _half_converted(entries: Sequence[Entry]) -> tuple[str, str] | None:
    """A spreadsheet that expects the other order swaps day and month where it can, and leaves the rest as text."""
    stored, typed = [], []
    for entry in entries:
        text = entry.cell if isinstance(entry.cell, str) else ""
        if found := _TYPED_DATE.match(text):
            typed += [entry] if max(int(found[1]), int(found[2])) > 12 else []
        elif (not text or re.match(r"\d{4}-", text)) and isinstance(day := entry.reader.judged(entry.cell), date):
            stored.append(day)
    late = sum(day.day > 12 for day in stored)  # Six in ten of all days are.
    if not typed or 5 * late > len(stored) or all(day.day == day.month or day.day > 12 for day in stored):
        return None
    if len(stored) < FEWEST_AT_A_CENTRE and all(isinstance(entry.cell, str) for entry in entries):
        return None  # In a text file they may as well have been typed.
    return "dates half converted", (
        f"has dates as text, such as {quoted(typed[0].cell)} in row {typed[0].row.number}, while the others fall on "
        f"days 1 to 12 ({len(stored) - late} of {len(stored)}). A spreadsheet has probably "
        "swapped their days and months. Import the column again as text, and set date_order under [table] in "
        "cohort.toml. If the other dates are right, enter all in their form."
    )


def _numbers(entries: Sequence[Entry]) -> list[float]:
    return [number for entry in entries if (number := entry.reader.number(entry.cell)) is not None and number > 0]


def _in_a_larger_unit(entries: Sequence[Entry]) -> tuple[str, str] | None:
    """Months typed as days, or fractions as percentages: all are small, and in the larger unit they fit the range."""
    reader = entries[0].reader
    column, header = reader.column, reader.part.header.text(reader.index or 0)
    if split_unit(header)[1] and not units.same(reader.unit, "%"):
        return None
    for unit, larger, most in _LARGER_UNITS:
        if not units.same(reader.unit, unit) or not (column.outcome or unit == "%"):
            continue
        plain = [entry for entry in entries if _is_plain(entry.cell)]
        written = [units.converted(number, column.unit, unit) for number in _numbers(plain)]
        if len(written) < FEWEST_FOR_A_UNIT or max(written) > most:
            continue
        if column.allows(units.converted(quantiles(written, n=10, method="inclusive")[-1], larger, column.unit)):
            return f"{larger} typed as {unit}", (
                f"is at most {max(written):g}, where the study allows {column.expected}. It may be in {larger} and not "
                f'in {unit}. Say which under [columns] in cohort.toml, as in "{reader.name}" = {{ unit = "{larger}" }}.'
            )
    return None


def _is_plain(cell: Cell) -> bool:
    return isinstance(cell, float) or (isinstance(cell, str) and cells.is_bare_number(cell))


def _apart(own: Sequence[float], others: Sequence[float], reader: ColumnReader) -> tuple[str, str] | None:
    """One centre's numbers, many times smaller or larger than all the others' and hardly overlapping with them."""
    if min(len(own), len(others)) < FEWEST_AT_A_CENTRE:
        return None
    small, large = sorted((own, others), key=median)
    ratio = OUTCOME_RATIO if reader.column.outcome else OTHER_RATIO
    if median(large) < ratio * median(small) or quantiles(small, n=10)[-1] >= median(large):
        return None
    unit = reader.column.unit
    return "another unit at one centre", (
        f"has a median of {median(own):.4g} {unit}, against {median(others):.4g} in the other rows. One of them may be "
        f"typed in another unit, such as months for days. Convert those cells, or write the unit after each number. "
        f'If all are right, say so under [columns] in cohort.toml: "{reader.name}" = {{ unit = "{reader.unit}" }}.'
    )
