"""The cells of a CSV or TSV file. A broken line costs that line, and the next is read as if it were not there."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from rtfed.errors import InputError
from rtfed.readers.tables.files import ENCODING_REMEDY, MAX_COLUMNS, Budget, Row, filled, is_undecoded, too_large
from rtfed.readers.tables.headers import HEADER_WITHIN_ROWS, NO_HEADER, Header, HeaderSearch, Sheet

MAX_LINE_LENGTH = 1 << 17
SEPARATORS = ",;\t|"
_BLANK = f'{SEPARATORS}" \r\n'
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")
_INCHES = re.compile(r"\d' ?\d\d?\"")


def read_text(path: Path, encoding: str | None, separators: Sequence[str], search: HeaderSearch) -> Sheet:
    """Of `separators`, the one that parts the header into the most columns counts; of equals, the first."""
    budget = Budget(path)
    named = encoding.removesuffix("-sig").upper() if encoding else "UTF-8, UTF-16 or Windows-1252"
    not_text = InputError(f"{path}: not a table in {named} text. {ENCODING_REMEDY}")
    try:
        lines = list(_lines(path, encoding, budget))
    except UnicodeError:
        raise not_text from None

    def best_reading(start: int) -> tuple[list[str], str]:
        readings = [(_Parser(lines, separator).lenient_record(start)[0], separator) for separator in separators]
        return max(readings, key=lambda reading: (search.id_index(reading[0]) is not None, filled(reading[0])))

    starts = (start for start, line in enumerate(lines) if line.strip(_BLANK))
    readings = {start + 1: best_reading(start) for start in islice(starts, max(HEADER_WITHIN_ROWS, search.row or 0))}
    top = [(number, cells) for number, (cells, _) in readings.items()]
    header = search.find(top)
    if any(map(is_undecoded, header.texts or lines[:5])):
        raise not_text
    if header is NO_HEADER:
        return Sheet(path.name, None, header, header.rows_below(top))
    if len(header.texts) > MAX_COLUMNS or _is_cut(lines[header.row - 1]):
        raise too_large(path)
    separator = readings[header.row][1]
    for line in lines:
        budget.spend(cells=line.count(separator))
    return Sheet(path.name, None, header, list(_Parser(lines, separator).rows_below(header)), separator)


def _lines(path: Path, encoding: str | None, budget: Budget) -> Iterator[str]:
    """Of a line that is too long, only the start.

    Unless the encoding is named, each line is decoded by itself. One call for the whole file would let a stray byte in
    one patient's row change the letters in all the others'.
    """
    with path.open("rb") as start:
        unicode_form = json.detect_encoding(start.read(4))
    errors = "surrogateescape" if encoding is None and unicode_form.startswith("utf-8") else "replace"
    with path.open(encoding=encoding or unicode_form, errors=errors, newline="") as file:
        while line := file.readline(MAX_LINE_LENGTH):
            rest = line
            while _is_cut(rest):
                rest = file.readline(MAX_LINE_LENGTH)
            budget.spend(rows=bool(line.strip(_BLANK)), cells=1)
            yield line if line.isascii() or _is_cut(line) or not _NOT_UTF_8.search(line) else _decoded(line)


def _decoded(line: str) -> str:
    from ftfy import guess_bytes  # It takes a sixth of a second to import.

    return guess_bytes(b" " + line.encode(errors="surrogateescape"))[0][1:]  # A line's start is no byte order mark.


def _is_cut(line: str) -> bool:
    return len(line) == MAX_LINE_LENGTH and not line.endswith(("\n", "\r"))


class _Parser:
    def __init__(self, lines: Sequence[str], separator: str) -> None:
        self._lines, self._separator = lines, separator

    def lenient_record(self, start: int) -> tuple[list[str], int]:
        return self._record(start) or self._unquoted(start)

    def rows_below(self, header: Header) -> Iterator[Row]:
        number, expected = header.row, len(header.texts)
        _, start = self.lenient_record(header.row - 1)
        while start < len(self._lines):
            number += 1
            record = self._record(start)
            if record and self._swallows_rows(start, *record, header):
                record = None
            cells, end = record or self._unquoted(start)
            fault = None
            if is_cut := _is_cut(self._lines[start]):
                fault = f"the line is longer than the limit of {MAX_LINE_LENGTH:,} characters."
            elif record is None:
                fault = "a quotation mark is not closed, or text follows it."
            elif not header.aligns(cells):
                fault = f"the row has {len(cells)} cells, but the header has {expected}. Look for a stray separator."
            if any(cells):
                broken = len(cells) > expected or (len(cells) < header.width and not is_cut)
                yield Row(number, header.id_in(cells), cells[: expected + 1], fault, broken)
            start = end

    def _record(self, start: int) -> tuple[list[str], int] | None:
        """The cells of the record that begins on a line, and the line after it; None if its quotes do not pair up."""
        following = map(self._lines.__getitem__, range(start, len(self._lines)))
        reader = csv.reader(following, delimiter=self._separator, skipinitialspace=True, strict=True)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:
            return None
        end = start + reader.line_num
        return None if any(map(_is_cut, self._lines[start:end])) else (cells, end)

    def _unquoted(self, start: int) -> tuple[list[str], int]:
        return [cell.strip(' \t\r\n"') for cell in self._lines[start].split(self._separator)], start + 1

    def _swallows_rows(self, start: int, cells: Sequence[str], end: int, header: Header) -> bool:
        """Tells a cell with line breaks from a stray quotation mark that a later patient's happens to close.

        One line of a note can have as many commas as a row. So a sound record is doubted only if two of its later
        lines read as rows, or if the mark that ends it stands for inches.
        """

        def begins_row(line: int) -> bool:
            record = self._record(line)
            return record is not None and header.aligns(record[0]) and len(header.id_in(record[0]).split()) in (1, 2)

        later = range(start + 1, end)
        if not later or not header.aligns(cells):
            return any(map(begins_row, later))
        return begins_row(end - 1) and (bool(_INCHES.search(self._lines[end - 1])) or any(map(begins_row, later[:-1])))
