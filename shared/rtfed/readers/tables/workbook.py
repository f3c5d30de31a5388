"""The cells of an xlsx workbook, read in bounded time and memory.

openpyxl makes an object of every style, name, link and shared string, so a small file can cost gigabytes. Each part
that it asks for is therefore counted first, by a parser that keeps nothing and stops at the limit.
"""

import io
import re
import sys
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date, datetime
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse
from xml.parsers import expat

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import column_index_from_string, range_boundaries
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import REL_NS, SHEET_MAIN_NS

from rtfed.errors import InputError
from rtfed.readers.tables.files import (
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_STRINGS,
    MAX_UNPACKED_BYTES,
    UNCALCULATED,
    Budget,
    Cell,
    Line,
    Span,
    filled,
    too_large,
    too_rich,
)
from rtfed.readers.tables.formats import as_shown
from rtfed.readers.tables.headers import HeaderSearch, Sheet, sheet_of

MAX_PARTS = 5_000
MAX_EXTRAS = 150_000
"""XML elements that are neither cells nor their texts: styles, names, links, merged ranges and the like."""
SPARE_STRINGS = 100_000
"""Shared strings beyond one for each cell."""
_EXCEL_ROWS, _EXCEL_COLUMNS = 1 << 20, 1 << 14
_LONGEST_ELEMENT_BYTES = 1 << 20
_CELL_TAGS = (b"<c ", b"<c>", b"<c/", b"<x:c ")
_FAR_ROW = re.compile(rb'<row r="[1-9]\d{7}')
_ROW_TAG, _FORMULA_TAG, _VALUE_TAG, _MERGE_TAG = (f"{{{SHEET_MAIN_NS}}}{x}" for x in ("row", "f", "v", "mergeCell"))
_STRICT = {
    b"http://purl.oclc.org/ooxml/spreadsheetml/main": SHEET_MAIN_NS.encode(),
    b"http://purl.oclc.org/ooxml/officeDocument/relationships": REL_NS.encode(),
}
"""Strict Open XML has the same cells, under these names."""


def _nesting(*pairs: str) -> frozenset[tuple[str, ...]]:
    return frozenset(tuple(f"{SHEET_MAIN_NS} {name}" for name in pair.split("/")) for pair in pairs)


_IN_SHEET = _nesting("sheetData/row", "row/c", "c/v", "c/f", "c/is", "is/t")
_IN_STRINGS = _nesting("sst/si", "si/t")
_MOST_KNOWN = 100_000
_column_number = cache(column_index_from_string)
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
    reader = _CellsOnly(file, read_only=True, data_only=True, keep_links=False)
    reader.archive = archive
    reader.read()
    for sheet in reader.wb.worksheets:
        cells = _SheetReader(sheet, archive.calculation)
        lines, hidden = list(cells.lines(budget)), sheet.sheet_state != "visible"
        yield sheet_of(path, sheet.title, lines, search_in(sheet.title), cells.merged, hidden=hidden)


class _SheetReader:
    """Hands openpyxl the cells alone: it fails on some filters, and its read-only sheets forget merged cells."""

    def __init__(self, sheet: Any, calculation: bytes) -> None:
        book = sheet.parent
        self.merged: list[Span] = []
        self._known: dict[tuple[str | None, ...], Cell] = {}
        self._source = sheet._get_source
        self._parser: Any = WorkSheetParser(
            "", sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
        )
        self._format = cache(lambda style: ReadOnlyCell(sheet, 0, 0, None, style_id=style or 0).number_format or "")
        self._is_stale = re.search(rb'calc(OnSave|Completed)="(0|false)"', calculation) is not None
        # Programs that cannot calculate store 0 for each formula, and ask the next to calculate all of them.
        self._has_zeros = re.search(rb'fullCalcOnLoad="(1|true)"', calculation) is not None

    def lines(self, budget: Budget) -> Iterator[Line]:
        last = 0
        with self._source() as source:
            for _, element in iterparse(source):
                if element.tag == _ROW_TAG:
                    number, cells = int(float(element.get("r") or last + 1)), self._row(element)
                    budget.spend(rows=filled(cells) > 0, cells=max(len(cells), 1))
                    if number <= last:
                        raise ValueError("rows come in order")
                    last = number
                    element.clear()
                    if filled(cells):
                        yield number, cells
                elif element.tag == _MERGE_TAG:
                    left, top, right, bottom = range_boundaries(element.get("ref", ""))
                    self.merged.append(Span(top or 1, bottom or _EXCEL_ROWS, (left or 1) - 1, (right or 1) - 1))

    def _row(self, element: Element) -> list[Cell]:
        cells: list[Cell] = []
        column = 0
        for stored in element:
            place = stored.get("r")
            column = _column_number(place.rstrip("0123456789")) if place else column + 1
            if column > len(cells):
                cells += [""] * (min(column, MAX_COLUMNS + 1) - len(cells))
            if len(stored) and column <= len(cells):
                cells[column - 1] = self._stored(stored)
        return cells

    def _stored(self, element: Element) -> Cell:
        """Most cells repeat another's type, style and value, and openpyxl parses each such cell once."""
        first = element[0]
        if first.tag == _FORMULA_TAG and self._lacks_result(element):
            return UNCALCULATED
        key = (
            (element.get("t"), element.get("s"), first.text) if first.tag == _VALUE_TAG and len(element) == 1 else None
        )
        if key is None or (cell := self._known.get(key)) is None:
            parsed = self._parser.parse_cell(element)
            cell = self._cell(parsed["value"], parsed["style_id"])
            if key and len(self._known) < _MOST_KNOWN:
                self._known[key] = cell
        return cell

    def _lacks_result(self, formula: Element) -> bool:
        result = formula.findtext(_VALUE_TAG)
        if self._is_stale or result is None:
            return self._is_stale or formula.get("t") != "inlineStr"
        return (result == "" and formula.get("t") != "str") or (result == "0" and self._has_zeros)

    def _cell(self, value: object, style: int) -> Cell:
        if value is None:
            return ""
        if isinstance(value, date):
            return value.date() if isinstance(value, datetime) else value
        if isinstance(value, bool) or not isinstance(value, int | float) or abs(value) > sys.float_info.max:
            return str(value).strip()
        return as_shown(float(value), self._format(style))


class _Archive(zipfile.ZipFile):
    """A workbook's parts. Raises InputError for one that is past a limit, before anything is made of it."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file)
        self.path = path
        self.streams_strings = False
        self.calculation = b""
        """The workbook's calcPr element, once it has been read."""
        self._is_strict = False
        self._opened: Counter[str] = Counter()
        self._extras = self._cells = 0
        self._glance()

    def read(self, name: str | zipfile.ZipInfo, pwd: bytes | None = None) -> bytes:
        """For a part that openpyxl parses whole."""
        self._count(str(name), frozenset(), 0)
        content = self._content(self.getinfo(str(name)))
        if found := re.search(rb"<(?:\w+:)?calcPr\b[^<>]*", content):
            self.calculation = found[0]
        return content

    def open(self, name: str | zipfile.ZipInfo, *arguments: Any, **options: Any) -> IO[bytes]:
        """For a part that openpyxl streams: the shared strings once, and a sheet for its size and for its rows."""
        self._opened[str(name)] += 1
        if self._opened[str(name)] > 2:
            raise zipfile.BadZipFile("two sheets share one part")
        if self.streams_strings:
            self._count(str(name), _IN_STRINGS, 2 * min(MAX_STRINGS, self._cells + SPARE_STRINGS))
        elif self._opened[str(name)] == 1:
            self._count(str(name), _IN_SHEET, _EXCEL_ROWS + 3 * self._cells)
        return self._stream(str(name))

    def _stream(self, name: str) -> IO[bytes]:
        return io.BytesIO(self._content(self.getinfo(name))) if self._is_strict else super().open(name)

    def _content(self, part: zipfile.ZipInfo) -> bytes:
        with super().open(part) as file:
            content = file.read(part.file_size)  # Without a size, all would be unpacked, whatever the archive states.
        if self._is_strict:
            for strict, usual in _STRICT.items():
                content = content.replace(strict, usual, MAX_PARTS)
        return content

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
        is_strict = False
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
            is_strict = is_strict or any(name in content[: 1 << 12] for name in _STRICT)
        self._is_strict = is_strict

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
        with self._stream(name) as file:
            while block := file.read(1 << 16):
                before = seen, self._extras
                parser.Parse(block)
                quiet_bytes = quiet_bytes + len(block) if (seen, self._extras) == before else 0
                too_long = quiet_bytes > _LONGEST_ELEMENT_BYTES or in_item > 4 * _EXCEL_COLUMNS
                if self._extras > MAX_EXTRAS or seen > most_streamed or too_long:
                    raise too_rich(self.path)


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
