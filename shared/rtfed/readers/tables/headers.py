"""Finds a table's header. A row with a number never unseats it, so no patient's row has a say in it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from rtfed.readers.tables.files import MAX_COLUMNS, Cell, Labelled, Line, Row, Span, filled, text_of, too_large
from rtfed.schema.cohort_settings import SheetLayout

HEADER_WITHIN_ROWS = 50
ID_HEADERS = (
    *("patient_id", "barcode", "patient #", "patient no", "patient nr", "patient number", "id_patient", "pat_id"),
    *("patienten_id", "mrn", "ipp", "id", "patient", "record_id"),
)
"""The first of these that a table has is its ID column."""
NO_ID = -1
"""As the index of the ID column."""
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
"""The brackets, signs and letters of an East Asian keyboard."""


@lru_cache(maxsize=1 << 14)
def header_key(header: str) -> str:
    """Equal for two headers that differ only in letter case, accents, spaces and punctuation."""
    letters = unicodedata.normalize("NFKD", header).casefold()
    return "".join(re.findall(r"[^\W_]|[%#+<>]|(?<=\d)\.(?=\d)", letters))


def header_text(cell: Cell) -> str:
    return " ".join(text_of(cell).translate(_FULL_WIDTH).split())


@dataclass(frozen=True)
class Heading:
    """The two names of a column under a header of several rows: the last, and all above it."""

    above: str
    below: str
    is_certain: bool = True
    """False if the upper name may just as well end before this column."""


@dataclass(frozen=True)
class Header:
    row: int
    """The one that names the ID column."""
    texts: list[str]
    id_index: int
    named: int = 0
    """How many cells of that row are filled."""
    above: Sequence[Cell] = ()
    """The row directly above it."""
    rows: int = 1
    """That one and those below it that belong to the header."""
    headings: Mapping[int, Heading] = field(default_factory=dict)
    shared: Mapping[int, range] = field(default_factory=dict)
    """By column, the further ones that its name is merged across."""
    titles: Mapping[int, str] = field(default_factory=dict)
    """By column, what else describes it: the label of an SPSS file's variable, or a legend that stands apart."""
    preamble: Sequence[Sequence[Cell]] = ()
    """The rows above it."""

    def text(self, index: int) -> str:
        return self.texts[index] if 0 <= index < len(self.texts) else ""

    @property
    def id_name(self) -> str:
        return self.text(self.id_index)

    @cached_property
    def width(self) -> int:
        """Up to the last column that has a name."""
        return max((number for number, text in enumerate(self.texts, 1) if text), default=0)

    def aligns(self, cells: Sequence[Cell]) -> bool:
        """Whether a line of text has as many cells as this header, with or without its final separators."""
        return self.width <= len(cells) <= len(self.texts)

    def id_in(self, cells: Sequence[Cell]) -> str:
        return id_text(cells[self.id_index]) if 0 <= self.id_index < len(cells) else ""

    def rows_below(self, lines: Sequence[Line]) -> list[Row]:
        return [Row(number, self.id_in(cells), cells) for number, cells in lines if number > self.row]


NO_HEADER = Header(0, [], 0)


@dataclass(frozen=True)
class Sheet:
    place: str
    name: str | None
    """None unless it is a workbook's."""
    header: Header
    rows: list[Row]
    """Those below the header; with `NO_HEADER`, the first ones. In a `Table`, only the patients' rows."""
    separator: str | None = None
    hidden: bool = False
    units: Mapping[int, str] = field(default_factory=dict)
    """By column, from a row of units below the header."""
    merged: Sequence[Span] = ()

    @property
    def layout(self) -> SheetLayout:
        header = self.header
        return SheetLayout(
            name=self.name,
            header_row=header.row,
            columns=header.named,
            header_rows=header.rows,
            id=header.id_name,
            units={text: self.units[index] for index, text in enumerate(header.texts) if index in self.units},
        )


@dataclass(frozen=True)
class HeaderSearch:
    id_headers: Sequence[str]
    """In order of preference. None at all, for a table without IDs."""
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
        if not self.id_headers:
            most = max((filled(cells) for _, cells in top), default=0)
            full = next((line for line in top if 3 * filled(line[1]) >= 2 * most), None)
            return NO_HEADER if full is None or has_number(full[1]) else _header(full, NO_ID, lines)
        found, may_be_title = None, False
        for at, (number, cells) in enumerate(top):
            if (id_index := self.id_index(cells)) is None:
                continue
            if has_number(cells) and (found or any(filled(above) >= filled(cells) for _, above in top[:at])):
                continue  # A patient's row, with a word such as "patient" in it.
            if found and not (filled(cells) > filled(found.texts) and (may_be_title or self._outranks(cells, found))):
                may_be_title = False
                continue
            found = _header(top[at], id_index, lines)
            if filled(cells) == self.columns:
                break
            may_be_title = _may_be_title(found, stands_apart=at + 1 < len(top) and top[at + 1][0] > number + 1)
        return found or NO_HEADER

    def _outranks(self, cells: Sequence[Cell], header: Header) -> bool:
        """Whether a row has a better name for the IDs than a doubtful header, and nothing like an ID below that."""
        is_doubtful = header_key(header.id_name) == "patient" or filled(header.texts) <= 2
        is_better = self.id_index([header.id_name, *cells]) != 0
        return is_doubtful and is_better and not re.search(r"\d", header.id_in(cells))


def _header(line: Line, id_index: int, lines: Sequence[Line]) -> Header:
    number, cells = line
    above = next((cells for other, cells in lines[:number] if other == number - 1), ())
    preamble = [cells for other, cells in lines[:number] if other < number]
    return Header(number, list(map(header_text, cells)), id_index, filled(cells), above, preamble=preamble)


def sheet_of(
    path: Path,
    name: str | None,
    lines: Sequence[Line],
    search: HeaderSearch,
    merged: Sequence[Span] = (),
    *,
    hidden: bool = False,
) -> Sheet:
    """From a file that holds its cells apart, as all but text files do."""
    header = search.find(lines)
    if header.width > MAX_COLUMNS:
        raise too_large(path)
    place = path.name if name is None else f'{path.name}, sheet "{name}"'
    return Sheet(place, name, header, header.rows_below(lines), hidden=hidden, merged=merged)


def id_text(cell: Cell) -> str:
    text = text_of(cell.code if isinstance(cell, Labelled) else cell)
    return unicodedata.normalize("NFC", text).strip("\u200b\ufeff")


def has_number(cells: Sequence[Cell]) -> bool:
    return any(re.fullmatch(r"-?\d[\d.,/: -]*", text_of(cell)) for cell in cells)


def _may_be_title(header: Header, *, stands_apart: bool) -> bool:
    """A lone word, a label with its value ("Patient ID: all"), or headings that each span several columns."""
    count = filled(header.texts)
    if count == 1 or (count == 2 and stands_apart) or header.id_name.endswith(":"):
        return True
    return header.texts[header.id_index + 1 : header.id_index + 2] == [""] and 3 * count <= 2 * header.width
