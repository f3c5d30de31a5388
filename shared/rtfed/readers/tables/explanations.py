"""Legends that stand apart from their columns: in a title, a footnote or a sheet that explains the table."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rtfed.readers.tables.files import Cell, text_of
from rtfed.readers.tables.headers import Sheet
from rtfed.readers.tables.legends import legend_in
from rtfed.readers.tables.rows import has_values

_LONGEST = 2000
_CODED = re.compile(r"\d ?[=:]|[=:] ?\d")


def explained(part: Sheet, others: Iterable[Sheet]) -> Sheet:
    """With a title for each column whose header begins a legend, as in "status: 0 = alive, 1 = dead".

    `others` are the sheets without patients. A row with a patient's ID or with values explains nothing.
    """
    header = part.header
    without_id = (row for row in part.rows if not row.id or (" " in row.id and _CODED.search(row.id)))
    below = (row.cells for row in without_id if not has_values(row))
    lines = (*header.preamble, *below, *(row.cells for sheet in others for row in sheet.rows))
    if not (texts := [text for text in map(_as_text, lines) if _CODED.search(text)]):
        return part
    indices = {text.casefold(): index for index, text in enumerate(header.texts) if text}
    names = "|".join(map(re.escape, sorted(indices, key=len, reverse=True)))
    beginning = re.compile(rf"(?:^\W*|[;.|] +)({names})(?![\w=])(?! =)", re.IGNORECASE)
    titles = {}
    for text in texts:
        _, *parts = beginning.split(text)
        for name, rest in zip(parts[::2], parts[1::2], strict=True):
            if name.casefold() in indices and legend_in(rest):
                titles[indices[name.casefold()]] = rest.strip(" :,")
    return replace(part, header=replace(header, titles=titles | dict(header.titles)))


def _as_text(cells: Sequence[Cell]) -> str:
    return " ".join(", ".join(text_of(cell) for cell in cells if cell != "")[:_LONGEST].split())
