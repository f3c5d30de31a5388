"""What a table's file holds, and how much of it is read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from rtfed.errors import InputError
from rtfed.terminal import printable

MAX_FILE_BYTES = 50 << 20
MAX_ROWS = 200_000
MAX_COLUMNS = 4_000
MAX_CELLS = 5_000_000
MAX_UNPACKED_BYTES = 100 << 20
MAX_STRINGS = 1_000_000
"""That a workbook's cells share."""
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
XLS_SUFFIX, SPSS_SUFFIX = ".xls", ".sav"
UNREAD_SUFFIXES = (".xlsb", ".ods", ".numbers", ".zsav")
SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, XLS_SUFFIX, SPSS_SUFFIX, *UNREAD_SUFFIXES)
UNCALCULATED = "#UNCALCULATED!"
"""Stands for a formula without a stored result, which would otherwise read as an empty cell."""
MERGED = "#MERGED!"
"""Stands for a value that merged cells leave in doubt."""
ENCODING_REMEDY = (
    'Save it as "CSV UTF-8" or as .xlsx, or name its encoding under [table] in cohort.toml, '
    'such as encoding = "cp1250".'
)
_UNDECODED = re.compile("[\0\x81\x8d\x8f\x90\x9d\ud800-\udfff\N{REPLACEMENT CHARACTER}]")


@dataclass(frozen=True)
class Quantity:
    """A number whose format shows a unit."""

    number: float
    unit: str

    def __str__(self) -> str:
        return f"{self.number:.15g}{'' if self.unit == '%' else ' '}{self.unit}"


@dataclass(frozen=True)
class Labelled:
    """A code, with the label that an SPSS file or a header gives it."""

    code: str | float
    label: str
    legend: Mapping[str, str] = field(compare=False)
    """All of its column's labels, by `code_key`."""

    def __str__(self) -> str:
        return self.label


Cell = str | float | date | Quantity | Labelled
"""Text has no spaces at its ends, and an empty cell is "". A text file has nothing but text."""
Line = tuple[int, Sequence[Cell]]
"""A row that is not empty, under the number that a spreadsheet shows."""


@dataclass(frozen=True)
class Span:
    """Merged cells, with all four ends included. Rows are numbered as in a `Line`, and columns from 0."""

    top: int
    bottom: int
    left: int
    right: int


@dataclass(frozen=True)
class Row:
    number: int
    id: str
    cells: Sequence[Cell]
    fault: str | None = None
    """Why the row cannot be used."""
    broken: bool = False
    """The cells cannot be trusted to lie under their headers, so `id` may be some other value."""

    def cell(self, index: int) -> Cell:
        return self.cells[index] if index < len(self.cells) else ""


def text_of(cell: Cell) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def quoted(cell: Cell) -> str:
    return f'"{printable(text_of(cell)[:60])}"'


def filled(cells: Sequence[Cell]) -> int:
    return len(cells) - list(cells).count("")


def is_undecoded(cell: Cell) -> bool:
    return isinstance(cell, str) and _UNDECODED.search(cell) is not None


def illegible(cell: Cell) -> str | None:
    """Why the file does not tell what the cell holds, as the end of a sentence about it."""
    if cell == UNCALCULATED:
        return "is a formula that has no stored result. Open the workbook, calculate it and save it again."
    if cell == MERGED:
        return "is merged across columns, or its header is. Give each column its own header and its own value."
    return f"has a byte that is no text in the table's encoding. {ENCODING_REMEDY}" if is_undecoded(cell) else None


def too_large(path: Path | str) -> InputError:
    return InputError(
        f"{path}: past the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. "
        "Copy the rows and columns that are needed into a new file."
    )


def too_rich(path: Path) -> InputError:
    return InputError(
        f"{path}: its styles, names, links or stored texts are past the limit for a workbook. "
        "Paste only the values into a new workbook, or save it as CSV."
    )


class Budget:
    """Counts a file's rows and cells. No one row, however wide, counts for more than the widest header."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows = self._cells = 0

    def spend(self, *, rows: int = 0, cells: int = 0) -> None:
        self._rows += rows
        self._cells += min(cells, MAX_COLUMNS)
        if self._rows > MAX_ROWS or self._cells > MAX_CELLS:
            raise too_large(self._path)
