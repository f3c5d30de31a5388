"""Headers of several rows, in which a heading such as "Dose" spans columns such as "per fraction" and "total"."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rtfed.readers.tables.files import Cell, Row, Span, filled
from rtfed.readers.tables.headers import Header, Heading, Sheet, has_number, header_key, header_text
from rtfed.readers.tables.rows import has_no_id
from rtfed.schema import units

MOST_HEADER_ROWS = 4
_UNNAMED = "Unnamed: "
"""What pandas writes for an empty name."""


def with_headings(sheet: Sheet, most_rows: int = MOST_HEADER_ROWS) -> Sheet:
    """The sheet with each column named in full, by the rows below the ID's name or else by the row above."""
    while sheet.header.rows < most_rows and sheet.rows and _goes_on(sheet, sheet.rows[0]):
        sheet = replace(sheet, header=_over(sheet.header, sheet.rows[0]), rows=sheet.rows[1:])
    if sheet.header.rows > 1:
        return sheet
    header = sheet.header
    merged = [span for span in sheet.merged if span.top == header.row - 1]
    is_title = filled(header.above) == 1 and header.above[0] != ""
    if filled(header.above) and not is_title:
        header = _under(header, merged)
    wide = [span for span in sheet.merged if span.top == header.row and span.left < span.right]
    shared = {span.left: range(span.left + 1, span.right + 1) for span in wide}
    return replace(sheet, header=replace(header, shared=shared))


def _goes_on(sheet: Sheet, row: Row) -> bool:
    """Whether the header goes on in the row below it. It never does in one with a patient's ID."""
    header = sheet.header
    above, below = _texts(header.texts), _texts(row.cells)
    if header_key(row.id) == header_key(header.id_name) != "":  # It may repeat the ID's name, but not the others.
        if (set(map(header_key, below)) - {"", header_key(row.id)}) & set(map(header_key, above)):
            return False
    elif row.fault or not (has_no_id(row) or row.id.startswith(_UNNAMED)):
        return False
    if any(
        span.top == header.row and span.bottom >= row.number and span.left == header.id_index for span in sheet.merged
    ):
        return True
    starts = _starts(above, len(below), ())
    spanning = {start for index, start in enumerate(starts) if start not in (None, index) and below[index]}
    others = [text for text, start in zip(below, starts, strict=True) if start not in spanning]
    return bool(spanning) and not has_number([text for text in others if not re.fullmatch(r"\d/\d", text)])


def _over(header: Header, row: Row) -> Header:
    width = max(len(header.texts), len(row.cells))
    above, below = (_texts([*cells, *[""] * (width - len(cells))]) for cells in (header.texts, row.cells))
    texts, headings = list(above), dict(header.headings)
    for index, start in enumerate(_starts(above, width, ())):
        if below[index] and index != header.id_index:
            heading = "" if start in (None, header.id_index) else above[start or 0]
            name = f"({below[index].strip('()[]')})" if heading and units.is_unit(below[index]) else below[index]
            texts[index], headings[index] = f"{heading} {name}".strip(), Heading(heading, below[index])
    return replace(header, texts=texts, headings=headings, rows=header.rows + 1)


def _under(header: Header, merged: Sequence[Span]) -> Header:
    width = max(len(header.texts), len(header.above))
    above = _texts([*header.above, *[""] * (width - len(header.above))])
    texts, headings = [header.text(index) for index in range(width)], {}
    counts = Counter(map(header_key, texts))
    for index, start in enumerate(_starts(above, width, merged)):
        if start is None or index == header.id_index:
            continue
        if not texts[index]:
            texts[index] = above[index]
            continue
        headings[index] = Heading(above[start], texts[index], is_certain=bool(merged or above[index]))
        if counts[header_key(texts[index])] > 1 or units.is_unit(texts[index]):
            texts[index] = f"{above[start]} {texts[index]}"
    return replace(header, texts=texts, headings=headings)


def _texts(cells: Sequence[Cell]) -> list[str]:
    return ["" if text.startswith(_UNNAMED) else text for text in map(header_text, cells)]


def _starts(headings: Sequence[str], width: int, merged: Sequence[Span]) -> list[int | None]:
    """For each column, where its heading begins. Unless cells are merged, a heading reaches to the next one."""
    ends = {span.left: span.right for span in merged}
    starts: list[int | None] = []
    start = None
    for index in range(width):
        text = headings[index] if index < len(headings) else ""
        if text and (start is None or text != headings[start]):
            start = index
        elif not text and merged and start is not None and index > ends.get(start, start):
            start = None
        starts.append(start)
    return starts
