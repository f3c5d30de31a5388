"""Tables as CSV files that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from rtfed.report.folder import write_output

Cell = str | float | None


def write_csv(path: Path, headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    write_output(path, as_csv(headers, rows))


def as_csv(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in (headers, *rows))
    return text.getvalue().encode(errors="backslashreplace")  # A path need not be UTF-8.


def _inert(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula; after an apostrophe it is shown."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
