"""Finds the header and the patients' rows among a table's titles, footnotes and totals."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from rtfed.errors import InputError
from rtfed.readers.tables.files import HEADER_WITHIN_ROWS, Cell, Line, Sheet, quoted, read_sheets, text_of
from rtfed.schema import units
from rtfed.schema.cohort_settings import TableSettings

ID_HEADERS = (
    *("patient_id", "barcode", "patient #", "patient no", "patient nr", "patient number", "id_patient", "pat_id"),
    *("patienten_id", "mrn", "ipp", "id", "patient"),
)
"""The first of these that a table has is its ID column."""
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|mean|median|average|mittelwert|moyenne)\W*")


@dataclass(frozen=True)
class Row:
    number: int
    id: str
    cells: Sequence[Cell]
    fault: str | None = None
    """Set if the cells cannot be trusted to lie under their headers."""

    def cell(self, index: int) -> Cell:
        return self.cells[index] if index < len(self.cells) else ""


@dataclass(frozen=True)
class Part:
    """One sheet's share of a table."""

    place: str
    sheet: str | None
    separator: str | None
    headers: list[str]
    id_index: int
    units: dict[int, str] = field(default_factory=dict)
    """By column, from a row of units below the header."""
    rows: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Table:
    path: Path
    parts: list[Part]
    notes: list[str]
    """What was passed over."""

    @property
    def ids(self) -> list[str]:
        return [row.id for part in self.parts for row in part.rows]


@lru_cache(maxsize=1 << 14)
def header_key(header: str) -> str:
    """Equal for two headers that differ only in letter case, accents, spaces and punctuation."""
    letters = unicodedata.normalize("NFKD", header).casefold()
    return "".join(re.findall(r"[^\W_]|[%#+<>]|(?<=\d)\.(?=\d)", letters))


def read_table(
    path: Path, settings: TableSettings | None = None, id_headers: Sequence[str] = (), *, several: bool = False
) -> Table:
    """With `several`, a patient may have more than one row."""
    settings = settings or TableSettings()
    id_keys = [header_key(header) for header in ([settings.id] if settings.id else (*id_headers, *ID_HEADERS))]

    def header_width(cells: Sequence[Cell]) -> int:
        keys = [header_key(cell) for cell in cells if cell and isinstance(cell, str)]
        return len(keys) if not set(id_keys).isdisjoint(keys) else 0

    sheets = _chosen(path, read_sheets(path, settings.encoding, header_width), settings.sheets)
    notes: list[str] = []
    parts, others = [], []
    for sheet in sheets:
        widths = [header_width(cells) for _, cells in sheet.lines[:HEADER_WITHIN_ROWS]]
        if sheet.hidden and settings.sheets is None:
            notes.append(f"{_place(path, sheet)} is hidden, and was not read.")
        elif any(widths):
            parts.append(_part(_place(path, sheet), sheet, widths.index(max(widths)), id_keys, notes))
        else:
            others.append(sheet)
    if not parts:
        raise InputError(_no_id_column(str(path), sheets, settings))
    for sheet in others:
        if settings.sheets is not None or _looks_like(sheet, parts[0]):  # A centre is not lost to a misspelt header.
            raise InputError(_no_id_column(_place(path, sheet), [sheet], settings))
        if sheet.lines:
            notes.append(f"{_place(path, sheet)} has no column of patient IDs, and was not read.")
    table = Table(path, [part for part in parts if not _is_glossary(part, parts)], notes)
    if not table.ids:
        raise InputError(f"{path}: there is a header, but no patient below it.")
    _refuse_repeats(table, several=several)
    return table


def _place(path: Path, sheet: Sheet) -> str:
    return path.name if sheet.name is None else f'{path.name}, sheet "{sheet.name}"'


def _chosen(path: Path, sheets: list[Sheet], wanted: Sequence[str] | None) -> list[Sheet]:
    if wanted is None:
        return sheets
    by_name = {(sheet.name or "").casefold().strip(): sheet for sheet in sheets}
    for name in wanted:
        if name.casefold().strip() not in by_name:
            listed = ", ".join(f'"{sheet.name}"' for sheet in sheets if sheet.name) or "none"
            raise InputError(f'{path}: cohort.toml names the sheet "{name}", but the sheets are: {listed}.')
    return [by_name[name.casefold().strip()] for name in wanted]


def _is_glossary(part: Part, parts: Sequence[Part]) -> bool:
    """A data dictionary has a row for "patient_id" too, and below it the other headers instead of IDs."""
    keys = {header_key(header) for other in parts if other is not part for header in other.headers}
    return 2 * sum(header_key(row.id) in keys for row in part.rows) > len(part.rows)


def _looks_like(sheet: Sheet, part: Part) -> bool:
    keys = set(map(header_key, part.headers)) - {""}
    return any(
        len(keys) < 2 * len(keys.intersection(header_key(text_of(cell)) for cell in cells)) > 2
        for _, cells in sheet.lines[:HEADER_WITHIN_ROWS]
    )


def _filled(cells: Sequence[Cell]) -> int:
    return len(cells) - list(cells).count("")


def _no_id_column(place: str, sheets: Sequence[Sheet], settings: TableSettings) -> str:
    top = [cells for sheet in sheets for _, cells in sheet.lines[:5]]
    if not top:
        return f"{place} is empty."
    seen = ", ".join(quoted(cell) for cell in max(top, key=_filled)[:8])
    wanted = f'"{settings.id}"' if settings.id else '"patient_id" or "barcode"'
    return (
        f"{place}: no column of patient IDs; expected the header {wanted}, but found {seen}. "
        'Name it under [table] in cohort.toml: id = "...".'
    )


def _part(place: str, sheet: Sheet, header_at: int, id_keys: Sequence[str], notes: list[str]) -> Part:
    headers = [" ".join(text_of(cell).split()) for cell in sheet.lines[header_at][1]]
    keys = [header_key(header) for header in headers]
    id_index = next(keys.index(key) for key in id_keys if key in keys)
    part = Part(place, sheet.name, sheet.separator, headers, id_index)
    lines = sheet.lines[header_at + 1 :]
    width = max(index for index, header in enumerate(headers) if header) + 1
    if lines and _is_units_row(lines[0], id_index):
        part.units.update({i: cell for i, cell in enumerate(lines.pop(0)[1]) if isinstance(cell, str) and cell})
    while lines and width > 1 and _is_footnote(lines[-1][1], id_index, width):
        number, cells = lines.pop()
        if _filled(cells) > 1 or len(" ".join(map(text_of, cells)).split()) < 4:
            notes.append(f"{place}, row {number} was taken for a footnote.")
    for number, cells in lines:
        patient_id = text_of(cells[id_index]) if id_index < len(cells) else ""
        patient_id = unicodedata.normalize("NFC", patient_id).strip("\u200b\ufeff")
        if header_key(patient_id) == keys[id_index]:
            continue  # The header again, as on each page of a printout.
        if not header_key(patient_id) or _SUMMARY.fullmatch(patient_id):
            notes.append(f"{place}, row {number} has no patient ID, and was not read.")
            continue
        fault = None
        if sheet.separator and not width <= len(cells) <= len(headers):
            fault = f"the row has {len(cells)} cells, but the header has {len(headers)}. Look for a stray separator."
        elif re.fullmatch(r"(?i)\d[.,]\d+e\+\d+", patient_id):
            fault = "a spreadsheet has rounded this ID. Enter the IDs again, in a column formatted as text."
        part.rows.append(Row(number, patient_id, cells, fault))
    return part


def _is_units_row(line: Line, id_index: int) -> bool:
    texts = [text_of(cell) for cell in line[1]]
    no_id = id_index >= len(texts) or not header_key(texts[id_index]) or texts[id_index][0] in "(["
    no_numbers = not any(re.match(r"-?\d", text) for text in texts)
    # One letter is as likely a sex or a yes as a unit.
    return no_numbers and (no_id or any(len(text) > 1 and units.is_unit(text) for text in texts))


def _is_footnote(cells: Sequence[Cell], id_index: int, width: int) -> bool:
    """A lone text that is no ID, or a sentence that its own commas have parted."""
    first = text_of(cells[0])
    if _filled(cells) == 1:
        return id_index >= len(cells) or cells[id_index] == "" or " " in first or not first[:1].isalnum()
    return len(cells) != width and first.count(" ") >= 2 and not any(isinstance(cell, float) for cell in cells)


def _refuse_repeats(table: Table, *, several: bool) -> None:
    seen: dict[str, tuple[Part, Row]] = {}
    for part in table.parts:
        for row in part.rows:
            first_part, first = seen.setdefault(row.id.casefold(), (part, row))
            if several and first.id != row.id:
                raise InputError(
                    f"{part.place}, row {row.number}: the ID {quoted(row.id)} is also written {quoted(first.id)}. "
                    "Spell it alike in all of the patient's rows."
                )
            if not several and first is not row:
                where = "" if first_part is part else f'sheet "{first_part.sheet}", '
                advice = "" if first_part is part else ", or choose the sheets under [table] in cohort.toml"
                raise InputError(
                    f"{part.place}, row {row.number}: the ID {quoted(row.id)} is also in {where}row {first.number}. "
                    f"Keep one row for each patient{advice}. Only a study with rows_by reads several."
                )
