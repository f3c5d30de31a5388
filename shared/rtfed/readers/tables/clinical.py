"""A study's columns, read from a site's table."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from typing import Any

from rtfed.errors import InputError
from rtfed.readers.tables import cells
from rtfed.readers.tables.files import Cell, Row, illegible, quoted, text_of
from rtfed.readers.tables.headers import Sheet, header_key
from rtfed.readers.tables.layout import Table
from rtfed.schema import units
from rtfed.schema.cohort_settings import CohortSettings
from rtfed.schema.columns import SHEET, Column, TableSchema, code_key
from rtfed.schema.derived import Clinical, Completion, Invalid
from rtfed.schema.patient import Value
from rtfed.schema.patient_ids import canonical_id

_BRACKETS = re.compile(r"(.*?)[(\[]([^()\[\]]+)[)\]]$")


@dataclass(frozen=True)
class _Read:
    part: Sheet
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
            faults = (f"{place}: {' '.join(read.faults)}",) if read.faults else ()
            remarks = tuple(f"{place}: {remark}" for remark in read.remarks)
            found[same_patient(row.id)].append(_Read(part, row, place, Clinical(read.values, faults, remarks)))
    return dict(_one_patient(reads, schema) for reads in found.values())


def _one_patient(reads: Sequence[_Read], schema: TableSchema) -> tuple[str, Clinical]:
    """In a broken row another patient's value can slip into the ID column, so it never unseats a whole one.

    Among a patient's several rows, though, a broken one that begins with their ID is theirs.
    """
    kept = [read for read in reads if not read.row.broken or (schema.rows_by and read.part.header.id_index == 0)]
    kept = kept or [reads[0]]
    first, places = kept[0], {read.place for read in kept}
    if schema.rows_by:
        clinical = _together(kept, schema.rows_by, schema.columns[schema.rows_by].levels)
    elif len(kept) > 1 and not first.row.fault:
        clinical = Clinical({}, (_repeated(first, kept[1]),))
    else:
        clinical = first.clinical
    passed_over = [f"{read.clinical.faults[0]} That row was not read." for read in reads if read.place not in places]
    return first.row.id, replace(clinical, remarks=(*clinical.remarks, *passed_over))


def _repeated(first: _Read, second: _Read) -> str:
    spelt = "" if first.row.id == second.row.id else f", as {quoted(first.row.id)}"
    where, advice = "", ""
    if first.part is not second.part:
        where, advice = f'sheet "{first.part.name}", ', ", or choose the sheets under [table] in cohort.toml"
    return (
        f"{second.place}: the ID {quoted(second.row.id)} is also in {where}row {first.row.number}{spelt}. "
        f"Keep one row for each patient{advice}. Only a study with rows_by reads several."
    )


def _together(reads: Sequence[_Read], name: str, levels: Sequence[str]) -> Clinical:
    """One patient's rows, in the order of the column that tells them apart."""
    faults = [fault for read in reads for fault in read.clinical.faults]
    by_key: dict[Any, _Read] = {}
    for read in reads:
        if not read.clinical.faults and (first := by_key.setdefault(read.clinical.values[name], read)) is not read:
            faults.append(f"{read.place}: {name} is the same as in {first.place}. Keep one of the two rows.")
    ordered = tuple(by_key[key].clinical.values for key in sorted(by_key, key=levels.index if levels else None))
    remarks = tuple(remark for read in reads for remark in read.clinical.remarks)
    return Clinical(ordered[0] if ordered else reads[0].clinical.values, tuple(faults), remarks, ordered)


def column_texts(table: Table, header: str) -> dict[str, str]:
    """One column as it is written, by patient ID, such as each patient's centre. "sheet" gives the sheet's name."""
    texts: dict[str, str] = {}
    for part in table.parts:
        index = _find_column(part, [header])
        if index is None and not _is_sheet(part, [header]):
            hint = f' For one centre on each sheet, use "{SHEET}".' if part.name else ""
            raise InputError(f'{part.place}: there is no column "{header}".{_did_you_mean(part, header)}{hint}')
        for row in part.rows:  # Of a patient's several rows, the first that says.
            texts[row.id] = texts.get(row.id) or text_of(part.name or "" if index is None else row.cell(index))
    return texts


def split_unit(header: str) -> tuple[str, str | None]:
    """The name and the unit of a header such as "Dose (cGy)"."""
    found = _BRACKETS.match(header)
    return (found[1].strip(), found[2]) if found and units.is_unit(found[2]) else (header, None)


def _find_column(part: Sheet, headers: Sequence[str]) -> int | None:
    """The first of these headers that the table has, as it is or with a unit in brackets after it."""
    texts = part.header.texts
    for header in headers:
        key = header_key(header)
        alike = [i for i, text in enumerate(texts) if text and header_key(text) == key]
        found = [i for i in alike if texts[i] == header] or alike
        found = found or [i for i, text in enumerate(texts) if text and header_key(split_unit(text)[0]) == key]
        if len(found) > 1:
            listed = " and ".join(f'{index + 1} ("{texts[index]}")' for index in found[:5])
            raise InputError(f'{part.place}: columns {listed} could each be "{header}". Rename all but one.')
        if found:
            return found[0]
    return None


def _is_sheet(part: Sheet, headers: Sequence[str]) -> bool:
    return part.name is not None and SHEET in map(header_key, headers)


def _did_you_mean(part: Sheet, name: str) -> str:
    by_key = {header_key(text): text for text in part.header.texts}
    close = get_close_matches(header_key(name), by_key, n=1, cutoff=0.65)
    return f' Is it "{by_key[close[0]]}"?' if close else ""


def _readers(part: Sheet, schema: TableSchema, settings: CohortSettings) -> list["_ColumnReader"]:
    readers, lost = [], []
    for name, column in schema.columns.items():
        if column.sources:
            continue
        said = settings.column(name)
        headers = [said.header] if said.header else [name, *column.headers]
        index = _find_column(part, headers)
        if index is not None or _is_sheet(part, headers):
            readers.append(_ColumnReader(name, schema, part, index, settings))
        elif not (said.absent or (column.optional and not said.header)):
            lost.append((name, headers[0]))
    if lost:
        listed = " ".join(f'There is no column "{header}".{_did_you_mean(part, header)}' for _, header in lost[:8])
        title = f" If row {part.header.row} is not the header, set header_row under [table]."
        raise InputError(
            f"{part.place}: {listed} Under [columns] in cohort.toml, give the table's own header, "
            f'as in "{lost[0][0]}" = {{ header = "..." }}, or absent = true if the site does not record it.'
            f"{title if len(lost) >= len(readers) else ''}"
        )
    return readers


class _ColumnReader:
    """Reads one column of one sheet. `index` is None for the sheet's name."""

    def __init__(self, name: str, schema: TableSchema, part: Sheet, index: int | None, site: CohortSettings) -> None:
        column, said = schema.columns[name], site.column(name)
        self.name = name
        self._column, self._part, self._index, self._settings = column, part, index, site.table
        self._judged = cache(self._judge)
        self._unit = column.unit
        if column.type == "number" and index is not None:
            self._unit = self._table_unit(said.unit, index)
        # Later entries win: a level beats the usual marks for a missing value, and the site's word beats the study's.
        self._meanings: dict[str, Value] = dict.fromkeys(cells.MISSING)
        self._meanings |= _usual_words(column) if column.choices else dict.fromkeys(cells.MISSING_QUANTITY)
        self._meanings |= dict.fromkeys(map(code_key, (*schema.missing, *site.table.missing)))
        self._meanings |= {code_key(level): column.value_of(level) for level in column.choices}
        for source in (column, said):
            self._meanings |= dict.fromkeys(map(code_key, source.missing)) | self._coded(source.codes)

    def read(self, row: Row) -> Value | Invalid:
        return self._judged(self._part.name or "" if self._index is None else row.cell(self._index))

    def _judge(self, cell: Cell) -> Value | Invalid:
        if cause := illegible(cell):
            return Invalid(f"{self.name} {cause}", for_the_site=True)
        try:
            return self._value(cell)
        except ValueError as hint:
            return Invalid(f"{self.name} is {quoted(cell)}; expected {self._column.expected}. {hint}".strip())
        except cells.Ambiguous as error:
            return Invalid(f"{self.name} is {quoted(cell)}, {error}", for_the_site=True)

    def _table_unit(self, said: str | None, index: int) -> str:
        stated = split_unit(self._part.header.texts[index])[1] or self._part.units.get(index)
        unit = said or (stated if self._column.unit else None) or self._column.unit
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
            return self._quantity(cell, self._settings.decimal)
        if self._column.other is not None and not key.startswith("#"):  # #REF! and its kin are no level.
            return self._column.value_of(self._column.other)
        raise ValueError("If it is the site's own code, add it to the codes under [columns] in cohort.toml.")

    def _quantity(self, cell: Cell, decimal: str | None) -> Value:
        column = self._column
        if column.type == "date":
            return cells.date_in(cell, self._settings.date_order)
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
            for words, opposites in ((cells.NO, cells.YES), (cells.FEMALE, cells.MALE)):
                if code_key(first) in words and code_key(second) in opposites and not first.isdigit():
                    return {word: column.value_of(first if word in words else second) for word in words | opposites}
    return {}
