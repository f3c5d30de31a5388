"""The cells of an xlsx workbook, read in bounded time and memory.

openpyxl makes an object of every style, name, link and shared string, so a small file can cost gigabytes. Each part
that it asks for is therefore counted first, by a parser that keeps nothing and stops at the limit.
"""

import re
import sys
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from itertools import pairwise, repeat
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

from openpyxl.reader.excel import ExcelReader
from openpyxl.xml.constants import SHEET_MAIN_NS

from rtfed.errors import InputError
from rtfed.readers.tables.files import MAX_CELLS, MAX_COLUMNS, UNCALCULATED, Budget, Cell, Line, filled, too_large
from rtfed.readers.tables.headers import HeaderSearch, Sheet

MAX_UNPACKED_BYTES = 100 << 20
MAX_PARTS = 5_000
MAX_EXTRAS = 150_000
"""XML elements that are neither cells nor their texts: styles, names, links, merged ranges and the like."""
MAX_STRINGS = 1_000_000
SPARE_STRINGS = 100_000
"""Shared strings beyond one for each cell."""
_EXCEL_ROWS, _EXCEL_COLUMNS = 1 << 20, 1 << 14
_LONGEST_ELEMENT_BYTES = 1 << 20
_CELL_TAGS = (b"<c ", b"<c>", b"<c/", b"<x:c ")
_FAR_ROW = re.compile(rb'<row r="[1-9]\d{7}')
_NO_RESULT = re.compile(rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f\b[^<>]*/>)(?!<(?:\w+:)?v>[^<])")


def _nesting(*pairs: str) -> frozenset[tuple[str, ...]]:
    return frozenset(tuple(f"{SHEET_MAIN_NS} {name}" for name in pair.split("/")) for pair in pairs)


_IN_SHEET = _nesting("sheetData/row", "row/c", "c/v", "c/f", "c/is", "is/t")
_IN_STRINGS = _nesting("sst/si", "si/t")
_ROW, _STRING = f"{SHEET_MAIN_NS} row", f"{SHEET_MAIN_NS} si"


def read_workbook(path: Path, search_in: Callable[[str], HeaderSearch]) -> list[Sheet]:
    """`search_in` says, by a sheet's name, how its header is found."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            return list(_sheets(file, path, search_in))
        except (InputError, MemoryError):
            raise
        except Exception:  # openpyxl has no error of its own for a damaged file.
            raise InputError(
                f"{path}: not an xlsx workbook, or it is damaged or has a password. Open it and save it again."
            ) from None


def _sheets(file: IO[bytes], path: Path, search_in: Callable[[str], HeaderSearch]) -> Iterator[Sheet]:
    budget, archive = Budget(path), _Archive(file, path)
    results = _worksheets(file, archive, formulas=False)
    formulas = _worksheets(file, _Archive(file, path), formulas=True) if archive.may_lack_results else None
    for index, sheet in enumerate(results):
        rows = zip(sheet.iter_rows(), formulas[index].iter_rows() if formulas else repeat(()), strict=False)
        lines = list(_lines(rows, budget))
        header = search_in(sheet.title).find(lines)
        if header.width > MAX_COLUMNS:
            raise too_large(path)
        place = f'{path.name}, sheet "{sheet.title}"'
        yield Sheet(place, sheet.title, header, header.rows_below(lines), hidden=sheet.sheet_state != "visible")


def _lines(rows: Iterable[tuple[Sequence[Any], Sequence[Any]]], budget: Budget) -> Iterator[Line]:
    for number, (results, formulas) in enumerate(rows, 1):
        if not results:
            budget.spend(cells=1)
            continue
        cells = list(map(_cell, results[: MAX_COLUMNS + 1]))
        for index, (result, formula) in enumerate(zip(results[: len(cells)], formulas, strict=False)):
            # A formula whose result is empty text has the type "str".
            if formula.data_type == "f" and result.value is None and result.data_type == "n":
                cells[index] = UNCALCULATED
        budget.spend(rows=filled(cells) > 0, cells=len(cells))
        if filled(cells):
            yield number, cells


def _cell(cell: Any) -> Cell:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    if isinstance(value, bool) or not isinstance(value, int | float) or abs(value) > sys.float_info.max:
        return str(value).strip()
    shown = cell.number_format or ""
    if shown.endswith("0%"):
        return f"{float(value) * 100:.14e}%"
    if len(shown) > 1 and not shown.strip("0") and value == int(value):  # How a spreadsheet keeps an ID's zeros.
        return str(int(value)).zfill(len(shown))
    return float(value)


class _Archive(zipfile.ZipFile):
    """A workbook's parts. Raises InputError for one that is past a limit, before anything is made of it."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file)
        self.path = path
        self.streams_strings = False
        self.may_lack_results = False
        """Whether some formula may have no stored result."""
        self._opened: Counter[str] = Counter()
        self._extras = self._cells = 0
        self._glance()

    def read(self, name: str | zipfile.ZipInfo, pwd: bytes | None = None) -> bytes:
        """For a part that openpyxl parses whole."""
        self._count(str(name), frozenset(), 0)
        return self._content(self.getinfo(str(name)))

    def open(self, name: str | zipfile.ZipInfo, *arguments: Any, **options: Any) -> IO[bytes]:
        """For a part that openpyxl streams: the shared strings once, and a sheet for its size and for its rows."""
        self._opened[str(name)] += 1
        if self._opened[str(name)] > 2:
            raise zipfile.BadZipFile("two sheets share one part")
        if self.streams_strings:
            self._count(str(name), _IN_STRINGS, 2 * min(MAX_STRINGS, self._cells + SPARE_STRINGS))
        elif self._opened[str(name)] == 1:
            self._count(str(name), _IN_SHEET, _EXCEL_ROWS + 3 * self._cells)
        return super().open(name)

    def _content(self, part: zipfile.ZipInfo) -> bytes:
        with super().open(part) as file:
            return file.read(part.file_size)  # Without a size, all would be unpacked, whatever the archive states.

    def _glance(self) -> None:
        """The limits that show in the bytes, which is many times as fast as parsing them."""
        parts = self.infolist()
        if len(parts) > MAX_PARTS or sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{self.path}: unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MB or {MAX_PARTS:,} parts "
                "for a workbook."
            )
        if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in parts):
            raise zipfile.BadZipFile("no workbook is packed in this way")
        for part in parts:
            if "sheet" not in part.filename.lower():
                continue
            content = self._content(part)
            self._cells += sum(map(content.count, _CELL_TAGS))
            if content.count(b"<row") > _EXCEL_ROWS or _FAR_ROW.search(content):
                raise too_large(self.path)
            rows = pairwise(found.start() for found in re.finditer(rb"<(?:x:)?row\b|</(?:x:)?sheetData", content))
            long_rows = (row for row in rows if row[1] - row[0] > 4 * _EXCEL_COLUMNS)
            widths = (sum(content.count(tag, *row) for tag in _CELL_TAGS) for row in long_rows)
            if self._cells > MAX_CELLS or any(width > _EXCEL_COLUMNS for width in widths):
                raise too_large(self.path)
            self.may_lack_results |= _NO_RESULT.search(content) is not None

    def _count(self, name: str, streamed: frozenset[tuple[str, ...]], most_streamed: int) -> None:
        """`streamed` has the (parent, child) pairs of the elements that openpyxl forgets after each row or string."""
        parser = expat.ParserCreate(namespace_separator=" ")
        parents, seen, in_item = [""], 0, 0

        def start(tag: str, attributes: dict[str, str]) -> None:
            nonlocal seen, in_item
            if (parents[-1], tag) in streamed and len(attributes) < 16:
                seen += 1
                in_item = 0 if tag in (_ROW, _STRING) else in_item + 1
                parents.append(tag)
            else:  # One attribute can list any number of ranges.
                self._extras += 1 + len(attributes) // 16 + sum(text.count(" ") for text in attributes.values()) // 4
                is_item = tag in (_ROW, _STRING) or in_item > 0
                parents.append("" if is_item else tag)

        def refuse_entities(*_: object) -> None:
            raise zipfile.BadZipFile("no workbook declares entities")

        parser.StartElementHandler, parser.EndElementHandler = start, lambda _: parents.pop()
        parser.StartDoctypeDeclHandler = refuse_entities
        quiet_bytes = 0
        with super().open(name) as file:
            while block := file.read(1 << 16):
                before = seen, self._extras
                parser.Parse(block)
                quiet_bytes = quiet_bytes + len(block) if (seen, self._extras) == before else 0
                too_long = quiet_bytes > _LONGEST_ELEMENT_BYTES or in_item > 4 * _EXCEL_COLUMNS
                if self._extras > MAX_EXTRAS or seen > most_streamed or too_long:
                    raise InputError(
                        f"{self.path}: its styles, names, links or stored texts are past the limit for a workbook. "
                        "Paste only the values into a new workbook, or save it as CSV."
                    )


class _CellsOnly(ExcelReader):
    archive: _Archive

    def read_strings(self) -> None:
        self.archive.streams_strings = True
        super().read_strings()
        self.archive.streams_strings = False

    def read_theme(self) -> None:
        """Colours and fonts hold no cells."""

    def read_chartsheet(self, sheet: Any, rel: Any) -> None:
        """Nor does a chart."""


def _worksheets(file: IO[bytes], archive: _Archive, *, formulas: bool) -> list[Any]:
    """openpyxl's read-only sheets, with the formulas or else with their stored results."""
    reader = _CellsOnly(file, read_only=True, data_only=not formulas, keep_links=False)
    reader.archive = archive
    reader.read()
    for sheet in reader.wb.worksheets:
        sheet.reset_dimensions()  # Some programs state a size that is too small.
    return list(reader.wb.worksheets)
