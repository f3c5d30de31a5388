"""What a table's file holds, and how much of it is read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from rtfed.errors import InputError
from rtfed.terminal import printable

MAX_FILE_BYTES = 50 << 20
MAX_ROWS = 200_000
MAX_COLUMNS = 4_000
MAX_CELLS = 5_000_000
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
UNCALCULATED = "#UNCALCULATED!"
"""Stands for a formula without a stored result, which would otherwise read as an empty cell."""
ENCODING_REMEDY = (
    'Save it as "CSV UTF-8" or as .xlsx, or name its encoding under [table] in cohort.toml, '
    'such as encoding = "cp1252".'
)
_UNDECODED = re.compile("[\0\N{REPLACEMENT CHARACTER}]")

Cell = str | float | date
"""Text has no spaces at its ends, and an empty cell is "". Only workbooks have numbers and dates."""
Line = tuple[int, Sequence[Cell]]
"""A row that is not empty, under the number that a spreadsheet shows."""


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
        return "is a formula that has no stored result. Open the workbook in a spreadsheet program and save it again."
    return f"has a byte that is no text in the table's encoding. {ENCODING_REMEDY}" if is_undecoded(cell) else None


def too_large(path: Path) -> InputError:
    return InputError(
        f"{path}: past the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. "
        "Copy the rows and columns that are needed into a new file."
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
