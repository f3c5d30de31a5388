"""Merged cells below the header. A workbook stores their value once, in the first, and leaves the rest empty."""

from bisect import bisect_left, bisect_right
from dataclasses import replace

from rtfed.readers.tables.cells import MISSING
from rtfed.readers.tables.files import MAX_CELLS, MERGED, Cell, filled, text_of, too_large
from rtfed.readers.tables.headers import Sheet
from rtfed.schema.columns import code_key


def unmerged(sheet: Sheet) -> Sheet:
    """A cell that spans rows counts in each. One that spans columns says nothing certain of any but the first."""
    if not sheet.merged:
        return sheet
    header, numbers = sheet.header, [row.number for row in sheet.rows]
    width = len(header.texts)
    covered = [
        (span, range(bisect_left(numbers, span.top), bisect_right(numbers, span.bottom)))
        for span in sheet.merged
        if span.top > header.row and span.left < width
    ]
    if sum(len(places) * (min(span.right, width) - span.left + 1) for span, places in covered) > MAX_CELLS:
        raise too_large(sheet.place)
    changed: dict[int, dict[int, Cell]] = {}
    for span, places in covered:
        if not places or numbers[places[0]] != span.top or (value := sheet.rows[places[0]].cell(span.left)) == "":
            continue
        is_title = filled(sheet.rows[places[0]].cells) == 1
        beside = () if is_title or code_key(text_of(value)) in MISSING else range(span.left + 1, span.right + 1)
        cells = {span.left: value} | {index: MERGED for index in beside[:width] if header.text(index)}
        for place in places:
            changed.setdefault(place, {}).update(cells)
    rows = list(sheet.rows)
    for place, cells in changed.items():
        row = rows[place]
        whole = [cells.get(index, row.cell(index)) for index in range(max(len(row.cells), max(cells) + 1))]
        rows[place] = replace(row, id=header.id_in(whole), cells=whole)
    return replace(sheet, rows=rows)
