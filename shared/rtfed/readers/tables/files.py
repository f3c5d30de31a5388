"""The cells of a CSV, TSV or xlsx file, within limits."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from rtfed.console import printable
from rtfed.errors import InputError

MAX_FILE_BYTES = 50 << 20
MAX_UNPACKED_BYTES = 100 << 20
MAX_ROWS = 200_000
MAX_COLUMNS = 4_000
MAX_CELLS = 5_000_000
MAX_LINE_LENGTH = 1 << 20
HEADER_WITHIN_ROWS = 50
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?: s="\d+")?(?: t="n")?><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
"""A formula that would read as an empty cell. One whose result is empty text is marked t="str"."""

Cell = str | float | date
"""Text has no spaces at its ends, and an empty cell is "". Only workbooks have numbers and dates."""
Line = tuple[int, Sequence[Cell]]
"""A row that is not empty, under the number that a spreadsheet shows."""


@dataclass(frozen=True)
class Sheet:
    name: str | None
    """None in a text file."""
    lines: list[Line]
    separator: str | None = None
    hidden: bool = False


def text_of(cell: Cell) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def quoted(cell: Cell) -> str:
    return f'"{printable(text_of(cell)[:60])}"'


def read_sheets(path: Path, encoding: str, header_width: Callable[[Sequence[Cell]], int]) -> list[Sheet]:
    """A text file's separator is the one that gives the widest header; `header_width` is 0 for any other row."""
    if path.suffix.lower() in UNREAD_SUFFIXES:
        raise InputError(f"{path}: rtfed does not read {path.suffix} files. Save it as .xlsx or as CSV.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MB for a table.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _read_workbook(path)
    return [_read_text(path, encoding, header_width)]


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path}: past the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. "
        "Copy the rows and columns that are needed into a new file."
    )


class _Budget:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows = self._cells = 0

    def lines(self, rows: Iterable[Sequence[Any]], cell_of: Callable[[Any], Cell]) -> list[Line]:
        lines: list[Line] = []
        for number, row in enumerate(rows, 1):
            self._cells += len(row) or 1
            if self._rows > MAX_ROWS or self._cells > MAX_CELLS or len(row) > MAX_COLUMNS:
                raise _too_large(self._path)
            cells = list(map(cell_of, row))
            if cells.count("") < len(cells):
                self._rows += 1
                lines.append((number, cells))
        return lines


def _read_text(path: Path, encoding: str, header_width: Callable[[Sequence[Cell]], int]) -> Sheet:
    def text_lines() -> Iterator[str]:
        with path.open(encoding=encoding, newline="") as file:
            while line := file.readline(MAX_LINE_LENGTH):
                if len(line) == MAX_LINE_LENGTH:
                    raise InputError(f"{path}: a line is longer than the limit of {MAX_LINE_LENGTH:,} characters.")
                if "\0" in line:
                    raise UnicodeError
                yield line

    def widest_header(separator: str) -> int:
        rows = csv.reader(io.StringIO(top, newline=""), delimiter=separator, skipinitialspace=True)
        return max((header_width([cell.strip() for cell in row[: MAX_COLUMNS + 1]]) for row in rows), default=0)

    reader = None
    try:
        top = "".join(islice(text_lines(), HEADER_WITHIN_ROWS))[:MAX_LINE_LENGTH]
        separator = max(",;\t|", key=lambda separator: (widest_header(separator), top.count(separator)))
        with path.open("rb") as file:
            if sum(chunk.count(separator.encode()) for chunk in iter(lambda: file.read(1 << 20), b"")) > MAX_CELLS:
                raise _too_large(path)
        reader = csv.reader(text_lines(), delimiter=separator, skipinitialspace=True, strict=True)
        return Sheet(None, _Budget(path).lines(reader, str.strip), separator)
    except UnicodeError:
        raise InputError(
            f'{path}: not a table in {encoding.removesuffix("-sig").upper()} text. Save it as "CSV UTF-8" or as .xlsx, '
            'or name its encoding under [table] in cohort.toml, such as encoding = "cp1252".'
        ) from None
    except csv.Error as error:
        place = f", line {reader.line_num}" if reader else ""
        raise InputError(f"{path}{place}: {error}. Look for a quotation mark that is not closed.") from None


def _read_workbook(path: Path) -> list[Sheet]:
    import openpyxl  # A fifth of a second, which cohorts without a workbook need not pay.

    budget = _Budget(path)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            _check_archive(path, zipfile.ZipFile(file))
            sheets = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets:
                sheet.reset_dimensions()  # Some programs state a size that is too small.
                lines = budget.lines(sheet.iter_rows(), _workbook_cell)
                sheets.append(Sheet(sheet.title, lines, hidden=sheet.sheet_state != "visible"))
        except InputError:
            raise
        except Exception:  # openpyxl has no error of its own for a damaged file.
            raise InputError(
                f"{path}: not an xlsx workbook, or it is damaged or has a password. Open it and save it again."
            ) from None
    return sheets


def _check_archive(path: Path, archive: zipfile.ZipFile) -> None:
    """Looks at the bytes, since openpyxl would take a minute and gigabytes to reach the same limits."""
    if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"{path}: unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MB for a workbook.")
    cells = 0
    for part in archive.infolist():
        if not part.filename.startswith("xl/worksheets/"):
            continue
        with archive.open(part) as file:
            content = file.read(part.file_size)
        cells += sum(content.count(tag) for tag in (b"<c ", b"<c>", b"<c/", b"<x:c "))
        row_starts = (found.start() for found in re.finditer(rb"<(?:x:)?row\b|</(?:x:)?sheetData", content))
        if cells > MAX_CELLS or any(end - start > MAX_LINE_LENGTH for start, end in pairwise(row_starts)):
            raise _too_large(path)
        if found := _UNCALCULATED.search(content):
            raise InputError(
                f"{path}: the formula in cell {found[1].decode()} has no stored result. "
                "Open the workbook in a spreadsheet program and save it again."
            )


def _workbook_cell(cell: Any) -> Cell:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).strip()
    shown = cell.number_format or ""
    if shown.endswith("0%"):
        return f"{value * 100:.14e}%"
    if len(shown) > 1 and not shown.strip("0") and value == int(value):  # How a spreadsheet keeps an ID's zeros.
        return str(int(value)).zfill(len(shown))
    return float(value)
