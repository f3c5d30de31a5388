"""One of a study's columns on one sheet. What a cell means never depends on the cells of other patients."""

import re
from collections.abc import Mapping
from functools import cache

from rtfed.errors import InputError
from rtfed.readers.tables import cells, legends
from rtfed.readers.tables.files import (
    ENCODING_REMEDY,
    MERGED,
    UNCALCULATED,
    Cell,
    Labelled,
    Quantity,
    Row,
    illegible,
    quoted,
    text_of,
)
from rtfed.readers.tables.finding import did_you_mean, find_column, is_sheet, stated_legend, stated_unit
from rtfed.readers.tables.headers import Sheet
from rtfed.schema import units
from rtfed.schema.cohort_settings import CohortSettings
from rtfed.schema.columns import Column, TableSchema, code_key
from rtfed.schema.derived import OUT_OF_RANGE, Invalid
from rtfed.schema.patient import Value

_UNKNOWN_CODE = "unknown code"
_ILLEGIBLE = {UNCALCULATED: "formula without a result", MERGED: "merged cells"}


def readers_of(part: Sheet, schema: TableSchema, settings: CohortSettings) -> list["ColumnReader"]:
    """For the columns that are read from the table and that it has. Raises InputError if it lacks a needed one."""
    readers, lost = [], []
    for name, column in schema.columns.items():
        if column.sources:
            continue
        said = settings.column(name)
        headers = [said.header] if said.header else [name, *column.headers]
        index = find_column(part, headers, column.unit)
        if index is not None or is_sheet(part, headers):
            readers.append(ColumnReader(name, schema, part, index, settings))
        elif not (said.absent or (column.optional and not said.header)):
            lost.append((name, headers[0]))
    if lost:
        listed = " ".join(f'There is no column "{header}".{did_you_mean(part, header)}' for _, header in lost[:8])
        title = f" If row {part.header.row} is not the header, set header_row under [table]."
        raise InputError(
            f"{part.place}: {listed} Under [columns] in cohort.toml, give the table's own header, "
            f'as in "{lost[0][0]}" = {{ header = "..." }}, or absent = true if the site does not record it.'
            f"{title if len(lost) >= len(readers) else ''}"
        )
    return readers


class ColumnReader:
    """`index` is None for the sheet's name."""

    def __init__(self, name: str, schema: TableSchema, part: Sheet, index: int | None, site: CohortSettings) -> None:
        column, said = schema.columns[name], site.column(name)
        self.name, self.column, self.said, self.part, self.index = name, column, said, part, index
        self._settings = site.table
        self._shared = part.header.shared.get(-1 if index is None else index)
        self.legend = {} if index is None else stated_legend(part, index, is_yes_no=column.type == "yes-no")
        self.judged = cache(self._judge)
        self.unit = column.unit
        """That of the table's numbers, unless a cell has its own."""
        if column.type == "number" and index is not None:
            self.unit = self._table_unit(said.unit, index)
        # Later entries win: a level beats the usual marks for a missing value, and the site's word beats the study's.
        self._usual = _usual_words(column)
        self._no_and_yes = (self._usual["no"], self._usual["yes"]) if "yes" in self._usual else None
        self._meanings: dict[str, Value] = dict.fromkeys(cells.MISSING)
        self._meanings |= self._usual if column.choices else dict.fromkeys(cells.MISSING_QUANTITY)
        self._meanings |= dict.fromkeys(map(code_key, (*schema.missing, *site.table.missing)))
        self._meanings |= {code_key(level): column.value_of(level) for level in column.choices}
        self._codes: dict[str, Value] = {}
        for source in (column, said):
            self._codes |= dict.fromkeys(map(code_key, source.missing)) | self._coded(source.codes)
        self._meanings |= self._codes
        self._turned = self._if_turned_round(index) if self._no_and_yes and index is not None else None
        # The study's codes were written for the study's headers.
        self._vouched = set(map(code_key, (*said.codes, *(() if said.header else column.codes))))
        may_be_explained = column.codes or said.codes or index in part.header.titles
        if self._turned and not may_be_explained and legends.is_yes_and_no(self.legend):
            raise InputError(f"{part.place}: {self._turned}")

    def _if_turned_round(self, index: int) -> str | None:
        """What to say if the header, or an SPSS variable's label, asks the opposite of the column's name."""
        header, title = self.part.header.texts[index], self.part.header.titles.get(index, "")
        texts = (header, "" if legends.legend_in(title) else title)
        if opposite := next((text for text in texts if legends.asks_the_opposite(text, self.name)), None):
            return (
                f'yes under "{opposite}" may mean no for {self.name}. Say what its values mean under [columns] in '
                f'cohort.toml, as in "{self.name}" = {{ header = "{header}", codes = {{ 0 = "yes", 1 = "no" }} }}.'
            )
        return None

    def cell(self, row: Row) -> Cell:
        if self.index is None:
            return self.part.name or ""
        if self._shared and any(cell != "" for cell in row.cells[self._shared.start : self._shared.stop]):
            return MERGED
        return row.cell(self.index)

    def read(self, row: Row) -> Value | Invalid:
        return self.judged(self.cell(row))

    def _judge(self, cell: Cell) -> Value | Invalid:
        if cause := illegible(cell):
            return Invalid(f"{self.name} {cause}", True, _ILLEGIBLE.get(str(cell), "another encoding"))
        cell = legends.labelled(cell, self.legend)
        try:
            return self._labelled(cell) if isinstance(cell, Labelled) else self._value(cell)
        except ValueError as hint:
            return self._unexpected(cell, str(hint), "unreadable")
        except cells.Ambiguous as error:
            return Invalid(f"{self.name} is {quoted(cell)}, {error}", for_the_site=True, cause="ambiguous")

    def _unexpected(self, cell: Cell, hint: str, cause: str) -> Invalid:
        return Invalid(f"{self.name} is {quoted(cell)}; expected {self.column.expected}. {hint}".strip(), cause=cause)

    def _table_unit(self, said: str | None, index: int) -> str:
        wanted = self.column.unit
        unit = said or (stated_unit(self.part, index, wanted) if wanted else None) or wanted
        if not units.convertible(unit, wanted):
            raise InputError(
                f'{self.part.place}: {self.name} is in "{unit}", which cannot be converted to the study\'s unit '
                f'"{wanted}". Correct its unit under [columns] in cohort.toml.'
            )
        return unit

    def _coded(self, codes: Mapping[str, str]) -> dict[str, Value]:
        meanings: dict[str, Value] = {}
        for code, meaning in codes.items():
            try:
                value = self.column.value_of(meaning) if self.column.choices else self._quantity(meaning, ".")
            except (ValueError, cells.Ambiguous):
                value = None
            if value is None or isinstance(value, Invalid):
                raise InputError(
                    f'The codes of {self.name} turn "{code}" into "{meaning}"; expected {self.column.expected}.'
                )
            if meanings.setdefault(code_key(code), value) != value:
                raise InputError(f'The codes of {self.name} give "{code}" two meanings; letter case does not count.')
        return meanings

    def _labelled(self, cell: Labelled) -> Value | Invalid:
        """The site's word on the code, else the label, else the code, unless that could swap yes and no."""
        code, label = code_key(text_of(cell.code)), code_key(cell.label)
        if code in map(code_key, (*self.said.codes, *self.said.missing)) and label not in self._codes:
            return self._meanings[code]
        self._require_polarity(label)
        if label == legends.OTHERWISE and legends.is_yes_and_no(cell.legend):
            self._require_polarity(code)
        if label in self._meanings and (self.column.choices or label not in cells.MISSING_QUANTITY):
            return self._meanings[label]
        if self.column.type == "number" and re.fullmatch(r"-?\d+(\.\d+)?", label):  # R saves a factor so.
            return self._value(float(label))
        is_mark = code != "0" and code not in self._meanings and text_of(cell.code) not in cell.label
        if self.column.unit and is_mark and label != legends.OTHERWISE:
            raise cells.Ambiguous(
                f"with the code {text_of(cell.code)}, which may be no number of {self.unit}. Under [columns] in "
                f'cohort.toml, set "{self.name}" = {{ missing = [{text_of(cell.code)}] }}, or give its codes.'
            )
        if self._no_and_yes is None:
            if self._usual and self._codes.get(code) is not None:  # The sexes, which sites number either way.
                raise cells.Ambiguous(
                    f"with the code {text_of(cell.code)}, which could be either sex. Say which under [columns] in "
                    f'cohort.toml: "{self.name}" = {{ codes = {{ {text_of(cell.code)} = "..." }} }}.'
                )
            return self._value(cell.code)
        no, yes = self._no_and_yes
        if (coded := self._meanings.get(code, "")) is None:
            return self._value(cell.code)
        is_yes = legends.means_yes(code, cell.legend, self.name, {no: False, yes: True}.get(coded))
        if is_yes is None and self._is_as_the_study_says(code, cell.legend):
            return coded
        if is_yes is None:
            example = ", ".join(f'{key} = "..."' for key in sorted(cell.legend)[:4])
            raise cells.Ambiguous(
                f"with the code {text_of(cell.code)}, which could mean yes or no. "
                f'Say which under [columns] in cohort.toml: "{self.name}" = {{ codes = {{ {example} }} }}.'
            )
        return yes if is_yes else no

    def _is_as_the_study_says(self, code: str, legend: Mapping[str, str]) -> bool:
        """The study lists this code, and no label speaks against that."""
        return code in self._codes and not legends.says_anything(legend, self.name)

    def _require_polarity(self, key: str) -> None:
        if self._turned and key in self._usual and key not in self._vouched and self._meanings[key] is not None:
            raise cells.Ambiguous(f"and {self._turned}")

    def _value(self, cell: Cell) -> Value | Invalid:
        key = code_key(text_of(cell))
        self._require_polarity(key)
        if key in self._meanings:
            return self._meanings[key]
        if not self.column.choices:
            return self._quantity(cell, self._settings.decimal)
        if self._may_be_misspelt_by_its_encoding(text_of(cell)):
            raise cells.Ambiguous(f"which may be one of its levels or codes in another encoding. {ENCODING_REMEDY}")
        if self.column.other is not None and not key.startswith("#"):  # #REF! and its kin are no level.
            return self.column.value_of(self.column.other)
        hint = "If it is the site's own code, add it to the codes under [columns] in cohort.toml."
        return self._unexpected(cell, hint, _UNKNOWN_CODE)

    def _may_be_misspelt_by_its_encoding(self, text: str) -> bool:
        """Polish or Russian text that is read as Western European differs from a known word in its accents alone."""
        is_western = text.encode("cp1252", "ignore").decode("cp1252") == text
        if text.isascii() or self.part.separator is None or not is_western:
            return False
        return code_key(_unaccented(text)) in map(_unaccented, self._meanings.keys() - cells.MISSING)

    def _quantity(self, cell: Cell, decimal: str | None) -> Value | Invalid:
        column = self.column
        if column.type == "date":
            return cells.date_in(cell, self._settings.date_order)
        if column.allows(value := self._number(cell, decimal)):
            return value
        written = units.converted(value, column.unit, self.unit)
        if units.convertible("cGy", column.unit) and column.allows(self._converted(written, "cGy")):
            hint = 'If the column is in cGy, give it unit = "cGy" under [columns] in cohort.toml.'
            return self._unexpected(cell, hint, OUT_OF_RANGE)
        return self._unexpected(cell, "", OUT_OF_RANGE)

    def _number(self, cell: Cell, decimal: str | None) -> float:
        if decimal is None and self.part.separator == "," and "," not in text_of(cell):
            decimal = "."  # Between commas, a point is a decimal point.
        if isinstance(cell, Quantity) and not self.column.unit and cell.unit != "%":
            return cell.number
        try:
            return self._converted(*cells.number_in(cell, decimal, lambda x: self.column.allows(self._converted(x))))
        except ValueError:
            raise ValueError from None

    def _converted(self, number: float, unit: str | None = None) -> float:
        unit = unit or self.unit
        return number if unit == self.column.unit else units.converted(number, unit, self.column.unit)


def _unaccented(text: str) -> str:
    return re.sub(r"[^\0-\x7f][^!-\x7f]*", "?", text)


def _usual_words(column: Column) -> dict[str, Value]:
    """Yes and no, or the sexes, in the spellings that need no codes."""
    if len(column.choices) == 2:
        for first, second in (column.choices, column.choices[::-1]):
            for words, opposites in ((cells.NO, cells.YES), (cells.FEMALE, cells.MALE)):
                if code_key(first) in words and code_key(second) in opposites and not first.isdigit():
                    return {word: column.value_of(first if word in words else second) for word in words | opposites}
    return {}
