"""The cells of an Excel 97-2003 workbook, read by xlrd once its records have been counted."""

import io
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import xlrd
from xlrd.compdoc import CompDoc

from rtfed.errors import InputError
from rtfed.readers.tables.files import MAX_CELLS, MAX_STRINGS, Budget, Cell, Line, Span, filled, too_large, too_rich
from rtfed.readers.tables.formats import as_shown
from rtfed.readers.tables.headers import HeaderSearch, Sheet, sheet_of

MAX_XLS_CELLS = 1_000_000
MAX_XLS_EXTRAS = 50_000
"""Records that are neither cells nor rows, and merged ranges."""
_RECORD = struct.Struct("<HH")
# The types of record, as Microsoft's [MS-XLS] names them.
_BOF, _BOUND_SHEET, _SST, _UNCALCED, _FILE_PASS = 0x809, 0x85, 0xFC, 0x5E, 0x2F
_FORMULA, _MUL_RK, _MUL_BLANK, _MERGE_CELLS = 0x6, 0xBD, 0xBE, 0xE5
_ONE_CELL = frozenset((_FORMULA, 0xD6, 0xFD, 0x201, 0x203, 0x204, 0x205, 0x27E))
"""Formula, RString, LabelSst, Blank, Number, Label, BoolErr and RK."""
_WITH_CELLS = frozenset((0x0, 0x3C, 0xD7, 0x207, 0x208, 0x4BC))
"""Padding, Continue, DBCell, String, Row and ShrFmla."""
_BYTES_A_CELL = {_MUL_RK: 6, _MUL_BLANK: 2}


def read_xls(path: Path, search_in: Callable[[str], HeaderSearch]) -> list[Sheet]:
    """`search_in` says, by a sheet's name, how its header is found."""
    content = path.read_bytes()
    try:
        return list(_sheets(_stream(content), path, search_in))
    except (InputError, MemoryError):
        raise
    except Exception:  # On a damaged file xlrd fails in many ways.
        raise InputError(
            f"{path}: not an Excel 97-2003 workbook, or it is damaged or has a password. Open it and save it as .xlsx."
        ) from None


class _Document(CompDoc):  # type: ignore[misc]
    """The container of a workbook's records. xlrd would follow a damaged chain of its sectors for ever."""

    def _get_stream(self, mem: bytes, base: int, sat: Any, step: int, first: int, *more: Any, **named: Any) -> Any:
        sector = first
        for _ in sat:
            sector = sat[sector] if sector >= 0 else sector
        if sector >= 0:
            raise ValueError("a chain of sectors ends")
        return super()._get_stream(mem, base, sat, step, first, *more, **named)


def _stream(content: bytes) -> bytes:
    document = _Document(content, logfile=io.StringIO())
    return bytes(document.get_named_stream("Workbook") or document.get_named_stream("Book"))


def _sheets(stream: bytes, path: Path, search_in: Callable[[str], HeaderSearch]) -> Iterator[Sheet]:
    _count(stream, path)
    book = xlrd.open_workbook(
        file_contents=stream, logfile=io.StringIO(), formatting_info=True, on_demand=True, ragged_rows=True
    )
    budget, places = Budget(path), 0
    for index in range(book.nsheets):
        sheet = book.sheet_by_index(index)
        places += sum(1 + sheet.row_len(row) for row in range(sheet.nrows))  # Empty ones too.
        if places > MAX_CELLS:
            raise too_large(path)
        merged = [Span(top + 1, bottom, left, right - 1) for top, bottom, left, right in sheet.merged_cells]
        lines = list(_lines(book, sheet, budget))
        yield sheet_of(path, sheet.name, lines, search_in(sheet.name), merged, hidden=sheet.visibility != 0)
        book.unload_sheet(index)


def _lines(book: Any, sheet: Any, budget: Budget) -> Iterator[Line]:
    for row in range(sheet.nrows):
        cells = [_cell(book, cell) for cell in sheet.row(row)]
        if filled(cells):
            budget.spend(rows=1)
            yield row + 1, cells


def _cell(book: Any, cell: Any) -> Cell:
    if cell.ctype == xlrd.XL_CELL_NUMBER:
        shown = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return as_shown(float(cell.value), getattr(shown, "format_str", None) or "")
    if cell.ctype == xlrd.XL_CELL_DATE:
        try:
            day: Cell = xlrd.xldate_as_datetime(cell.value, book.datemode).date()
        except (OverflowError, ValueError):
            return "#VALUE!"
        return day
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return str(xlrd.error_text_from_code.get(cell.value, "#VALUE!"))
    return str(bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value).strip()


def _count(stream: bytes, path: Path) -> None:
    """xlrd makes an object of every style and string, so the limits are held before it sees the file."""
    cells = extras = position = 0
    beginnings, sheets, kinds = set(), [], set()
    for _ in range(3 * MAX_XLS_CELLS // 2):
        if position + _RECORD.size > len(stream):
            break
        kind, size = _RECORD.unpack_from(stream, position)
        kinds.add(kind)
        if kind == _FILE_PASS:
            raise ValueError("it is encrypted")
        if kind in _ONE_CELL:
            cells += 1
        elif kind in _BYTES_A_CELL:
            cells += size // _BYTES_A_CELL[kind]
        elif kind not in _WITH_CELLS:
            extras += size // 8 if kind == _MERGE_CELLS else 1
            if kind == _BOF:
                beginnings.add(position)
            elif kind == _BOUND_SHEET:
                sheets.append(struct.unpack_from("<I", stream, position + 4)[0])
            strings = struct.unpack_from("<I", stream, position + 8)[0] if kind == _SST else 0
            if extras > MAX_XLS_EXTRAS or strings > MAX_STRINGS:
                raise too_rich(path)
        if cells > MAX_XLS_CELLS:
            break
        position += _RECORD.size + size
    if position + _RECORD.size <= len(stream):
        raise InputError(f"{path}: past the limit of {MAX_XLS_CELLS:,} cells for an .xls file. Save it as .xlsx.")
    if 0 not in beginnings or len(beginnings.intersection(sheets)) < len(sheets):
        raise ValueError("each sheet has a beginning of its own")
    if {_UNCALCED, _FORMULA} <= kinds:
        raise InputError(
            f"{path}: its formulas were not calculated before it was saved. Open it, calculate it and save it again."
        )
