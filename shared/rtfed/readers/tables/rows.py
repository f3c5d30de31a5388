"""Tells patients' rows from footnotes, totals and units. Each row is judged by its own cells and the header alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rtfed.readers.tables.files import Cell, filled, illegible, text_of
from rtfed.readers.tables.headers import Header, Sheet, has_number, header_key
from rtfed.schema import units

_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|mean|median|average|mittelwert|moyenne)\W*")
_UNDER_THE_ID_HEADER = frozenset(
    ("", "#", "unit", "units", "einheit", "einheiten", "unite", "unites", "text", "string", "number", "na", "none")
)
"""What a row of units says in the ID column."""
_ABOUT_IDS = re.compile(
    r"(?i)unnamed: |(?=\D*$).*?((?<![a-z])(id|mrn|no|nr|key|name|char|int|integer|unique|text|string)(?![a-z])"
    r"|code|pseudonym|anonym|identifi|number|nummer|numéro|patient)"
)
"""Or it describes the IDs there, without a digit, and then it must name a unit. pandas writes "Unnamed: 0_level_1"."""


@dataclass(frozen=True)
class Row:
    number: int
    id: str
    cells: Sequence[Cell]
    fault: str | None = None
    """Why the row cannot be used."""
    broken: bool = False
    """The cells cannot be trusted to lie under their headers, so `id` may be some other value."""

    def cell(self, index: int) -> Cell:
        return self.cells[index] if index < len(self.cells) else ""


def patient_rows(place: str, sheet: Sheet, header: Header, units_row: int | None, notes: list[str]) -> list[Row]:
    rows = []
    for number, cells in sheet.lines:
        patient_id, fault = header.id_in(cells), sheet.faults.get(number)
        broken = number in sheet.misaligned
        parted = broken if sheet.separator else not has_number(cells)
        if number == units_row or header_key(patient_id) == header_key(header.texts[header.id_index]):
            continue  # The header may come again, as on each page of a printout.
        if cause := illegible(patient_id):
            notes.append(f"{place}, row {number} was not read: its ID {cause}")
        elif header.width > 1 and _is_footnote(cells, header, parted=parted):
            if filled(cells) > 1 or len(" ".join(map(text_of, cells)).split()) < 4:
                notes.append(f"{place}, row {number} was taken for a footnote.")
        elif is_units_row(cells, header) and units_in(cells):
            notes.append(
                f"{place}, row {number} looks like a row of units, and was not read. If it is one, put it directly "
                "below the header and add the cohort again."
            )
        elif not header_key(patient_id) or _SUMMARY.fullmatch(patient_id):
            notes.append(f"{place}, row {number} has no patient ID, and was not read.")
        else:
            rows.append(Row(number, patient_id, cells, fault or _own_fault(patient_id, cells), broken))
    return rows


def is_units_row(cells: Sequence[Cell], header: Header) -> bool:
    """Never a row with a patient's ID, whatever else it holds."""
    said = header.id_in(cells)
    no_id = header_key(said) in _UNDER_THE_ID_HEADER or re.fullmatch(r"[(\[]\D*", said) is not None
    is_about_ids = _ABOUT_IDS.match(said) or header_key(said) == header_key(header.texts[header.id_index])
    return (no_id and _has_no_numbers(cells)) or (bool(is_about_ids) and looks_like_units(cells, said))


def looks_like_units(cells: Sequence[Cell], patient_id: str) -> bool:
    """One letter is as likely a sex or a yes as a unit."""
    return _has_no_numbers(cells) and any(len(unit) > 1 and unit != patient_id for unit in units_in(cells).values())


def units_in(cells: Sequence[Cell]) -> dict[int, str]:
    return {index: cell for index, cell in enumerate(cells) if isinstance(cell, str) and units.is_unit(cell)}


def _has_no_numbers(cells: Sequence[Cell]) -> bool:
    return not any(re.match(r"-?\d", text_of(cell)) for cell in cells)


def _own_fault(patient_id: str, cells: Sequence[Cell]) -> str | None:
    if re.fullmatch(r"(?i)\d[.,]\d+e\+\d+", patient_id):
        return "a spreadsheet has rounded this ID. Enter the IDs again, in a column formatted as text."
    if looks_like_units(cells, patient_id):
        return "it looks like a row of units. If it is one, set units_row = true under [table] in cohort.toml."
    return None


def _is_footnote(cells: Sequence[Cell], header: Header, *, parted: bool) -> bool:
    """A lone text that is no ID, or a sentence that may have been `parted` into cells."""
    first, patient_id = text_of(cells[0]), header.id_in(cells)
    if filled(cells) == 1:
        return not patient_id or " " in first or (bool(first) and not first[0].isalnum())
    is_sentence = first.count(" ") >= 2 and (not patient_id or " " in patient_id)
    return parted and is_sentence and len(cells) != header.width
