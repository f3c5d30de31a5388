"""Tells patients' rows from footnotes, totals and units. Each row is judged by its own cells and the header alone."""

import re
from dataclasses import replace

from rtfed.readers.tables.cells import is_bare_number
from rtfed.readers.tables.files import Row, filled, illegible, text_of
from rtfed.readers.tables.headers import Header, Sheet, has_number, header_key, header_text
from rtfed.readers.tables.legends import legend_in
from rtfed.schema import units

_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|mean|median|average|mittelwert|moyenne)\W*")
_BEGINS_A_NUMBER = re.compile(r"-?\d")
_ROUNDED_ID = re.compile(r"(?i)\d[.,]\d+e\+\d+")
_IN_BRACKETS = re.compile(r"[(\[]\D*")
_UNDER_THE_ID_HEADER = frozenset(
    ("", "#", "unit", "units", "einheit", "einheiten", "unite", "unites", "text", "string", "number", "na", "none")
)
"""What a row of units says in the ID column."""
_ABOUT_IDS = re.compile(
    r"(?i)unnamed: |(?=\D*$).*?((?<![a-z])(id|mrn|no|nr|key|name|char|int|integer|unique|text|string)(?![a-z])"
    r"|code|pseudonym|anonym|identifi|number|nummer|numéro|patient)"
)
"""Or it describes the IDs there, without a digit, and then it must name a unit. pandas writes "Unnamed: 0_level_1"."""


def with_patients_only(sheet: Sheet, units_row: Row | None, notes: list[str]) -> Sheet:
    """`notes` gets the other rows, where a person may have expected a patient."""
    header, rows = sheet.header, []
    for row in sheet.rows:
        if row is units_row or header_key(row.id) == header_key(header.id_name):
            continue  # The header may come again, as on each page of a printout.
        place = f"{sheet.place}, row {row.number}"
        if cause := illegible(row.id):
            notes.append(f"{place} was not read: its ID {cause}")
        elif header.width > 1 and _is_footnote(row, sheet):
            if filled(row.cells) > 1 or len(" ".join(map(text_of, row.cells)).split()) < 4:
                notes.append(f"{place} was taken for a footnote.")
        elif is_units_row(row, header) and (_units_in(row) or _legends_in(row)):
            notes.append(
                f"{place} looks like a row of units, and was not read. If it is one, put it directly below the header "
                "and add the cohort again."
            )
        elif not header_key(row.id) or _SUMMARY.fullmatch(row.id):
            notes.append(f"{place} has no patient ID, and was not read.")
        elif not row.fault and (fault := _fault_in_content(row)):
            rows.append(replace(row, fault=fault))
        else:
            rows.append(row)
    return replace(sheet, rows=rows, units=_said_of_units(units_row) if units_row else {})


def as_if_with_ids(sheet: Sheet) -> Sheet:
    """For a table without IDs: each row gets a stand-in, but for the units, totals and the header again."""
    rows = []
    for row in sheet.rows:
        label = next(text_of(cell) for cell in row.cells if cell != "")
        if row is sheet.rows[0] and looks_like_units(row):
            rows.append(row)
        elif list(map(header_text, row.cells)) != sheet.header.texts:
            rows.append(replace(row, id=label if _SUMMARY.fullmatch(label) else f"row {row.number}"))
    return replace(sheet, rows=rows)


def has_no_id(row: Row) -> bool:
    return header_key(row.id) in _UNDER_THE_ID_HEADER or _IN_BRACKETS.fullmatch(row.id) is not None


def is_units_row(row: Row, header: Header) -> bool:
    """Never a row with a patient's ID, whatever else it holds."""
    is_about_ids = _ABOUT_IDS.match(row.id) or header_key(row.id) == header_key(header.id_name)
    if has_no_id(row) and _has_no_numbers(row):
        return True
    explains = (has_no_id(row) or is_about_ids) and not has_values(row) and _legends_in(row)
    names_a_unit = not row.id and any(len(unit) > 1 for unit in _units_in(row).values()) and not has_values(row)
    return bool(explains or names_a_unit or (is_about_ids and looks_like_units(row)))


def looks_like_units(row: Row) -> bool:
    """One letter is as likely a sex or a yes as a unit."""
    return _has_no_numbers(row) and any(len(unit) > 1 and unit != row.id for unit in _units_in(row).values())


def _units_in(row: Row) -> dict[int, str]:
    return {index: cell for index, cell in enumerate(row.cells) if isinstance(cell, str) and units.is_unit(cell)}


def _said_of_units(row: Row) -> dict[int, str]:
    """Also those among other words, as in "months from diagnosis", those that are not known, and legends."""
    texts = {index: cell for index, cell in enumerate(row.cells) if isinstance(cell, str) and cell not in ("", row.id)}
    if _units_in(row):
        return texts | _units_in(row)
    return _legends_in(row) | {
        index: text
        for index, text in texts.items()
        if units.named_in(text) or text[0] in "([" or units.misspelt_in(text)
    }


def _legends_in(row: Row) -> dict[int, str]:
    return {index: cell for index, cell in enumerate(row.cells) if isinstance(cell, str) and legend_in(cell)}


def has_values(row: Row) -> bool:
    """A legend such as "0/1" or "1 = yes" is none."""
    return any(not isinstance(cell, str) or is_bare_number(cell) for cell in row.cells)


def _has_no_numbers(row: Row) -> bool:
    return not any(map(_BEGINS_A_NUMBER.match, map(text_of, row.cells)))


def _fault_in_content(row: Row) -> str | None:
    if _ROUNDED_ID.fullmatch(row.id):
        return "a spreadsheet has rounded this ID. Enter the IDs again, in a column formatted as text."
    if looks_like_units(row):
        return "it looks like a row of units. If it is one, set units_row = true under [table] in cohort.toml."
    return None


def _is_footnote(row: Row, sheet: Sheet) -> bool:
    """A lone text that is no ID, or a sentence that may have been parted into cells."""
    first = text_of(row.cells[0])
    if filled(row.cells) == 1:
        return not row.id or " " in first or (bool(first) and not first[0].isalnum())
    is_sentence = first.count(" ") >= 2 and (not row.id or " " in row.id)
    parted = row.broken if sheet.separator else not has_number(row.cells)
    return parted and is_sentence and len(row.cells) != sheet.header.width
