"""Finds a table's header. A row with a number never unseats it, so no patient's row has a say in it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from rtfed.readers.tables.files import Cell, Line, Row, filled, text_of
from rtfed.schema.cohort_settings import SheetLayout

HEADER_WITHIN_ROWS = 50
ID_HEADERS = (
    *("patient_id", "barcode", "patient #", "patient no", "patient nr", "patient number", "id_patient", "pat_id"),
    *("patienten_id", "mrn", "ipp", "id", "patient"),
)
"""The first of these that a table has is its ID column."""


@lru_cache(maxsize=1 << 14)
def header_key(header: str) -> str:
    """Equal for two headers that differ only in letter case, accents, spaces and punctuation."""
    letters = unicodedata.normalize("NFKD", header).casefold()
    return "".join(re.findall(r"[^\W_]|[%#+<>]|(?<=\d)\.(?=\d)", letters))


@dataclass(frozen=True)
class Header:
    row: int
    texts: list[str]
    id_index: int

    @property
    def id_name(self) -> str:
        return self.texts[self.id_index]

    @cached_property
    def width(self) -> int:
        """Up to the last column that has a name."""
        return max((number for number, text in enumerate(self.texts, 1) if text), default=0)

    def aligns(self, cells: Sequence[Cell]) -> bool:
        """Whether a line of text has as many cells as this header, with or without its final separators."""
        return self.width <= len(cells) <= len(self.texts)

    def id_in(self, cells: Sequence[Cell]) -> str:
        return id_text(cells[self.id_index]) if self.id_index < len(cells) else ""

    def rows_below(self, lines: Sequence[Line]) -> list[Row]:
        return [Row(number, self.id_in(cells), cells) for number, cells in lines if number > self.row]


NO_HEADER = Header(0, [], 0)


@dataclass(frozen=True)
class Sheet:
    place: str
    name: str | None
    """None in a text file."""
    header: Header
    rows: list[Row]
    """Those below the header; with `NO_HEADER`, the first ones. In a `Table`, only the patients' rows."""
    separator: str | None = None
    hidden: bool = False
    units: Mapping[int, str] = field(default_factory=dict)
    """By column, from a row of units below the header."""

    @property
    def layout(self) -> SheetLayout:
        row, texts = self.header.row, self.header.texts
        units = {text: self.units[index] for index, text in enumerate(texts) if index in self.units}
        return SheetLayout(name=self.name, header_row=row, columns=filled(texts), id=self.header.id_name, units=units)


@dataclass(frozen=True)
class HeaderSearch:
    id_headers: Sequence[str]
    """In order of preference."""
    row: int | None = None
    """The site's word."""
    columns: int | None = None
    """How many named columns the header had when the table was settled."""

    def id_index(self, cells: Sequence[Cell]) -> int | None:
        keys = [header_key(cell) if isinstance(cell, str) else "" for cell in cells]
        return next((keys.index(key) for key in map(header_key, self.id_headers) if key and key in keys), None)

    def find(self, lines: Sequence[Line]) -> Header:
        """The first row that names the ID column, unless it is a title over a fuller header without numbers.

        It is a title by its own form, or if the fuller row `_outranks` it, as one with "MRN" does "Patient".
        """
        top = lines[:HEADER_WITHIN_ROWS] if self.row is None else [line for line in lines if line[0] == self.row]
        found, may_be_title = None, False
        for at, (number, cells) in enumerate(top):
            if (id_index := self.id_index(cells)) is None:
                continue
            if has_number(cells) and (found or any(filled(above) >= filled(cells) for _, above in top[:at])):
                continue  # A patient's row, with a word such as "patient" in it.
            if found and not (filled(cells) > filled(found.texts) and (may_be_title or self._outranks(cells, found))):
                may_be_title = False
                continue
            found = Header(number, [" ".join(text_of(cell).split()) for cell in cells], id_index)
            if filled(cells) == self.columns:
                break
            may_be_title = _may_be_title(found, stands_apart=at + 1 < len(top) and top[at + 1][0] > number + 1)
        return found or NO_HEADER

    def _outranks(self, cells: Sequence[Cell], header: Header) -> bool:
        """Whether a row has a better name for the IDs than a doubtful header, and nothing like an ID below that."""
        is_doubtful = header_key(header.id_name) == "patient" or filled(header.texts) <= 2
        is_better = self.id_index([header.id_name, *cells]) != 0
        return is_doubtful and is_better and not re.search(r"\d", header.id_in(cells))


def id_text(cell: Cell) -> str:
    return unicodedata.normalize("NFC", text_of(cell)).strip("\u200b\ufeff")


def has_number(cells: Sequence[Cell]) -> bool:
    return any(re.fullmatch(r"-?\d[\d.,/: -]*", text_of(cell)) for cell in cells)


def _may_be_title(header: Header, *, stands_apart: bool) -> bool:
    """A lone word, a label with its value ("Patient ID: all"), or headings that each span several columns."""
    count = filled(header.texts)
    if count == 1 or (count == 2 and stands_apart) or header.id_name.endswith(":"):
        return True
    return header.texts[header.id_index + 1 : header.id_index + 2] == [""] and 3 * count <= 2 * header.width
