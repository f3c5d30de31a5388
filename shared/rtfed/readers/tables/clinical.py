"""A study's columns, read from a site's table."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from rtfed.errors import InputError
from rtfed.readers.tables import cells
from rtfed.readers.tables.files import Cell, illegible, quoted, text_of
from rtfed.readers.tables.headers import header_key
from rtfed.readers.tables.layout import Part, Table
from rtfed.readers.tables.rows import Row
from rtfed.schema import units
from rtfed.schema.cohort_settings import CohortSettings, ColumnSettings
from rtfed.schema.columns import SHEET, Column, TableSchema, code_key
from rtfed.schema.derived import Clinical, Completion, Invalid
from rtfed.schema.patient import Value
from rtfed.schema.patient_ids import canonical_id

_BRACKETS = re.compile(r"(.*?)[(\[]([^()\[\]]+)[)\]]$")


@dataclass(frozen=True)
class _Read:
    part: Part
    row: Row
    place: str
    clinical: Clinical


def read_clinical(table: Table, schema: TableSchema, settings: CohortSettings) -> dict[str, Clinical]:
    """By patient ID, as their first row spells it. Whatever a row holds, it costs at most its own patient.

    Only the header can stop the table, by lacking a column or giving it a unit that does not fit.
    """
    complete = Completion(schema)
    same_patient = canonical_id if settings.at_site else str.casefold
    found: dict[str, list[_Read]] = defaultdict(list)
    for part in table.parts:
        readers = _readers(part, schema, settings)
        for row in part.rows:
            place = f"{part.place}, row {row.number}"
            read = Clinical({}, (row.fault,)) if row.fault else complete({r.name: r.read(row) for r in readers})
            placed = replace(
                read,
                faults=(f"{place}: {' '.join(read.faults)}",) if read.faults else (),
                remarks=tuple(f"{place}: {remark}" for remark in read.remarks),
            )
            found[same_patient(row.id)].append(_Read(part, row, place, placed))
    return dict(_one_patient(rows, schema) for rows in found.values())


def _one_patient(rows: Sequence[_Read], schema: TableSchema) -> tuple[str, Clinical]:
    """In a broken row another patient's value can slip into the ID column, so it never unseats a whole one.

    Among a patient's several rows, though, a broken one that begins with their ID is theirs.
    """
    own = [one for one in rows if not one.row.broken or (schema.rows_by and one.part.id_index == 0)] or rows[:1]
    first, kept = own[0], {one.place for one in own}
    if schema.rows_by:
        read = _together([(one.place, one.clinical) for one in own], schema.rows_by, schema.columns[schema.rows_by])
    elif len(own) > 1 and not first.row.fault:
        read = Clinical({}, (_repeated(first, own[1]),))
    else:
        read = first.clinical
    passed_over = [f"{one.clinical.faults[0]} That row was not read." for one in rows if one.place not in kept]
    return first.row.id, replace(read, remarks=(*read.remarks, *passed_over))


def _repeated(first: _Read, second: _Read) -> str:
    spelt = "" if first.row.id == second.row.id else f", as {quoted(first.row.id)}"
    where, advice = "", ""
    if first.part is not second.part:
        where, advice = f'sheet "{first.part.sheet}", ', ", or choose the sheets under [table] in cohort.toml"
    return (
        f"{second.place}: the ID {quoted(second.row.id)} is also in {where}row {first.row.number}{spelt}. "
        f"Keep one row for each patient{advice}. Only a study with rows_by reads several."
    )


def _together(rows: Sequence[tuple[str, Clinical]], name: str, column: Column) -> Clinical:
    """One patient's rows, each with its place, in the order of the column that tells them apart."""
    faults = [fault for _, row in rows for fault in row.faults]
    by_key: dict[Any, tuple[str, Clinical]] = {}
    for place, row in rows:
        if not row.faults:
            key = row.values[name]
            first_place, first = by_key.setdefault(column.levels.index(key) if column.levels else key, (place, row))
            if first is not row:
                faults.append(f"{place}: {name} is the same as in {first_place}. Keep one of the two rows.")
    ordered = tuple(by_key[key][1].values for key in sorted(by_key))
    remarks = tuple(remark for _, row in rows for remark in row.remarks)
    return Clinical(ordered[0] if ordered else rows[0][1].values, tuple(faults), remarks, ordered)


def column_texts(table: Table, header: str) -> dict[str, str]:
    """One column as it is written, by patient ID, such as each patient's centre. "sheet" gives the sheet's name."""
    texts: dict[str, str] = {}
    for part in table.parts:
        index = find_column(part, [header])
        if index is None and not _is_sheet(part, [header]):
            hint = f' For one centre on each sheet, use "{SHEET}".' if part.sheet else ""
            raise InputError(f'{part.place}: there is no column "{header}".{did_you_mean(part, header)}{hint}')
        for row in part.rows:  # Of a patient's several rows, the first that says.
            texts[row.id] = texts.get(row.id) or text_of(part.sheet or "" if index is None else row.cell(index))
    return texts


def split_unit(header: str) -> tuple[str, str | None]:
    """The name and the unit of a header such as "Dose (cGy)"."""
    found = _BRACKETS.match(header)
    return (found[1].strip(), found[2]) if found and units.is_unit(found[2]) else (header, None)


def find_column(part: Part, headers: Sequence[str]) -> int | None:
    """The first of these headers that the table has, as it is or with a unit in brackets after it."""
    for header in headers:
        key = header_key(header)
        alike = [i for i, text in enumerate(part.headers) if text and header_key(text) == key]
        found = (
            [i for i in alike if part.headers[i] == header]
            or alike
            or [i for i, text in enumerate(part.headers) if text and header_key(split_unit(text)[0]) == key]
        )
        if len(found) > 1:
            listed = " and ".join(f'{index + 1} ("{part.headers[index]}")' for index in found[:5])
            raise InputError(f'{part.place}: columns {listed} could each be "{header}". Rename all but one.')
        if found:
            return found[0]
    return None


def _is_sheet(part: Part, headers: Sequence[str]) -> bool:
    return part.sheet is not None and SHEET in map(header_key, headers)


def close_header(part: Part, name: str) -> str | None:
    by_key = {header_key(header): header for header in part.headers}
    close = get_close_matches(header_key(name), by_key, n=1, cutoff=0.65)
    return by_key[close[0]] if close else None


def did_you_mean(part: Part, name: str) -> str:
    return f' Is it "{close}"?' if (close := close_header(part, name)) else ""


def _readers(part: Part, schema: TableSchema, settings: CohortSettings) -> list["ColumnReader"]:
    readers, lost = [], []
    for name, column in schema.columns.items():
        if column.sources:
            continue
        own = settings.column(name)
        headers = [own.header] if own.header else [name, *column.headers]
        index = find_column(part, headers)
        if index is not None or _is_sheet(part, headers):
            readers.append(ColumnReader(name, column, part, index, settings, schema.missing))
        elif not (own.absent or (column.optional and not own.header)):
            lost.append((name, headers[0]))
    if lost:
        listed = " ".join(f'There is no column "{header}".{did_you_mean(part, header)}' for _, header in lost[:8])
        title = f" If row {part.header_row} is not the header, set header_row under [table]."
        raise InputError(
            f"{part.place}: {listed} Under [columns] in cohort.toml, give the table's own header, "
            f'as in "{lost[0][0]}" = {{ header = "..." }}, or absent = true if the site does not record it.'
            f"{title if len(lost) >= len(readers) else ''}"
        )
    return readers


class ColumnReader:
    """Reads one column of one sheet. `index` is None for the sheet's name."""

    def __init__(
        self,
        name: str,
        column: Column,
        part: Part,
        index: int | None,
        site: CohortSettings,
        missing: Sequence[str] = (),
    ) -> None:
        own = site.column(name)
        self.name = name
        self._column, self._part, self._index, self._date_order = column, part, index, site.table.date_order
        self._decimal = site.table.decimal
        self._known: dict[Cell, Value | Invalid] = {}
        self._unit = column.unit
        if column.type == "number" and index is not None:
            self._unit = self._table_unit(own, index)
        # Later entries win: a level beats the usual marks for a missing value, and the site's word beats the study's.
        self._meanings: dict[str, Value] = dict.fromkeys(cells.MISSING)
        self._meanings |= _usual_words(column) if column.choices else dict.fromkeys(cells.MISSING_QUANTITY)
        self._meanings |= dict.fromkeys(map(code_key, (*missing, *site.table.missing)))
        self._meanings |= {code_key(level): column.value_of(level) for level in column.choices}
        for source in (column, own):
            self._meanings |= dict.fromkeys(map(code_key, source.missing)) | self._coded(source.codes)

    def read(self, row: Row) -> Value | Invalid:
        cell = self._part.sheet or "" if self._index is None else row.cell(self._index)
        if cell not in self._known:
            self._known[cell] = self._judged(cell)
        return self._known[cell]

    def _judged(self, cell: Cell) -> Value | Invalid:
        if cause := illegible(cell):
            return Invalid(f"{self.name} {cause}", for_the_site=True)
        try:
            return self._value(cell)
        except ValueError as hint:
            return Invalid(f"{self.name} is {quoted(cell)}; expected {self._column.expected}. {hint}".strip())
        except cells.Ambiguous as error:
            return Invalid(f"{self.name} is {quoted(cell)}, {error}", for_the_site=True)

    def _table_unit(self, own: ColumnSettings, index: int) -> str:
        stated = split_unit(self._part.headers[index])[1] or self._part.units.get(index)
        unit = own.unit or (stated if self._column.unit else None) or self._column.unit
        if not units.convertible(unit, self._column.unit):
            raise InputError(
                f'{self._part.place}: {self.name} is in "{unit}", which cannot be converted to the study\'s unit '
                f'"{self._column.unit}". Correct its unit under [columns] in cohort.toml.'
            )
        return unit

    def _coded(self, codes: Mapping[str, str]) -> dict[str, Value]:
        meanings: dict[str, Value] = {}
        for code, meaning in codes.items():
            try:
                value = self._column.value_of(meaning) if self._column.choices else self._quantity(meaning, ".")
            except (ValueError, cells.Ambiguous):
                raise InputError(
                    f'The codes of {self.name} turn "{code}" into "{meaning}"; expected {self._column.expected}.'
                ) from None
            if meanings.setdefault(code_key(code), value) != value:
                raise InputError(f'The codes of {self.name} give "{code}" two meanings; letter case does not count.')
        return meanings

    def _value(self, cell: Cell) -> Value:
        key = code_key(text_of(cell))
        if key in self._meanings:
            return self._meanings[key]
        if not self._column.choices:
            return self._quantity(cell, self._decimal)
        if self._column.other is not None and not key.startswith("#"):  # #REF! and its kin are no level.
            return self._column.value_of(self._column.other)
        raise ValueError("If it is the site's own code, add it to the codes under [columns] in cohort.toml.")

    def _quantity(self, cell: Cell, decimal: str | None) -> Value:
        column = self._column
        if column.type == "date":
            return cells.date_in(cell, self._date_order)
        if decimal is None and self._part.separator == "," and "," not in text_of(cell):
            decimal = "."  # Between commas, a point is a decimal point.
        try:
            number, unit = cells.number_in(cell, decimal, lambda x: column.allows(self._converted(x, None)))
            value = self._converted(number, unit)
        except ValueError:
            raise ValueError from None
        if column.allows(value):
            return value
        if units.convertible("cGy", column.unit) and column.allows(self._converted(number, "cGy")):
            raise ValueError('If the column is in cGy, give it unit = "cGy" under [columns] in cohort.toml.')
        raise ValueError

    def _converted(self, number: float, unit: str | None) -> float:
        return units.converted(number, unit or self._unit, self._column.unit)


def _usual_words(column: Column) -> dict[str, Value]:
    """Yes and no, or the sexes, in the spellings that need no codes."""
    if len(column.choices) == 2:
        for first, second in (column.choices, column.choices[::-1]):
            for one, other in ((cells.NO, cells.YES), (cells.FEMALE, cells.MALE)):
                if code_key(first) in one and code_key(second) in other and not first.isdigit():
                    return {word: column.value_of(first if word in one else second) for word in one | other}
    return {}
