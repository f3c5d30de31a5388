"""The cells of an xlsx workbook."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from itertools import repeat
from pathlib import Path
from typing import IO, Any

from rtfed.errors import InputError
from rtfed.readers.tables.archive import Archive, worksheets
from rtfed.readers.tables.files import MAX_COLUMNS, UNCALCULATED, Budget, Cell, Line, filled, too_large
from rtfed.readers.tables.headers import HeaderSearch, Sheet


def read_workbook(path: Path, search_in: Callable[[str], HeaderSearch]) -> list[Sheet]:
    """`search_in` says, by a sheet's name, how its header is found."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            found = list(_sheets(file, path))
        except (InputError, MemoryError):
            raise
        except Exception:  # openpyxl has no error of its own for a damaged file.
            raise InputError(
                f"{path}: not an xlsx workbook, or it is damaged or has a password. Open it and save it again."
            ) from None
    sheets = []
    for name, hidden, lines in found:
        header = search_in(name).find(lines)
        if header and header.width > MAX_COLUMNS:
            raise too_large(path)
        below = [line for line in lines if header is None or line[0] > header.row]
        sheets.append(Sheet(name, header, below, hidden=hidden))
    return sheets


def _sheets(file: IO[bytes], path: Path) -> Iterator[tuple[str, bool, list[Line]]]:
    budget, archive = Budget(path), Archive(file, path)
    results = worksheets(file, archive, formulas=False)
    formulas = worksheets(file, Archive(file, path), formulas=True) if archive.may_lack_results else None
    for index, sheet in enumerate(results):
        rows = zip(sheet.iter_rows(), formulas[index].iter_rows() if formulas else repeat(()), strict=False)
        yield sheet.title, sheet.sheet_state != "visible", list(_lines(rows, budget))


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
