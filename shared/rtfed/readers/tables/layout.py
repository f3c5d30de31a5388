"""Lays a table out: its sheets, their headers and ID columns, and their units."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rtfed.errors import InputError
from rtfed.readers.tables import files
from rtfed.readers.tables.files import filled, quoted, text_of
from rtfed.readers.tables.headers import HEADER_WITHIN_ROWS, ID_HEADERS, Header, HeaderSearch, Sheet, header_key
from rtfed.readers.tables.rows import Row, is_units_row, looks_like_units, patient_rows, units_in
from rtfed.readers.tables.text import SEPARATORS, read_text
from rtfed.schema.cohort_settings import TableSettings
from rtfed.schema.table_layout import ADD_AGAIN, SheetLayout, TableLayout

__all__ = ["ID_HEADERS", "Part", "Table", "header_key", "read_settled", "read_table"]


@dataclass(frozen=True)
class Part:
    """One sheet's share of a table."""

    place: str
    sheet: str | None
    separator: str | None
    header_row: int
    headers: list[str]
    id_index: int
    units: dict[int, str]
    """By column, from a row of units below the header."""
    rows: list[Row]

    @property
    def layout(self) -> SheetLayout:
        units = {header: self.units[index] for index, header in enumerate(self.headers) if index in self.units}
        return SheetLayout(
            name=self.sheet,
            header_row=self.header_row,
            columns=filled(self.headers),
            id=self.headers[self.id_index],
            units=units,
        )


@dataclass(frozen=True)
class Table:
    path: Path
    parts: list[Part]
    notes: list[str]
    """What was passed over."""

    @property
    def ids(self) -> list[str]:
        return [row.id for part in self.parts for row in part.rows]


def read_table(
    path: Path, settings: TableSettings | None = None, id_headers: Sequence[str] = (), *, at_site: bool = False
) -> Table:
    """Works the layout out from the settings and the headers. `id_headers` come before the usual ones.

    `at_site`, a row that may have a patient's ID never gives the units.
    """
    settings = settings or TableSettings()
    search = HeaderSearch([settings.id] if settings.id else (*id_headers, *ID_HEADERS), settings.header_row)
    sheets = _chosen(path, _read_sheets(path, settings, search), settings.sheets)
    notes: list[str] = []
    parts, others = [], []
    for sheet in sheets:
        if sheet.hidden and settings.sheets is None:
            notes.append(f"{_place(path, sheet)} is hidden, and was not read.")
        elif sheet.header:
            units_row = _units_row(path, sheet, sheet.header, settings, at_site=at_site)
            parts.append(_part(path, sheet, sheet.header, units_row, notes))
        else:
            others.append(sheet)
    if not parts:
        raise InputError(_no_id_column(str(path), sheets, settings))
    for sheet in others:
        if settings.sheets is not None or _looks_like(sheet, parts[0]):  # A centre is not lost to a misspelt header.
            raise InputError(_no_id_column(_place(path, sheet), [sheet], settings))
        if sheet.lines:
            notes.append(f"{_place(path, sheet)} has no column of patient IDs, and was not read.")
    return Table(path, [part for part in parts if not _is_glossary(part, parts)] or parts, notes)


def read_settled(path: Path, settings: TableSettings, layout: TableLayout) -> Table:
    """Reads only the sheets, ID columns and units of `layout`. It fails for a changed header, and never for a row."""
    searches = {own.name: HeaderSearch([own.id], settings.header_row, own.columns) for own in layout.sheets}
    unsettled = HeaderSearch([own.id for own in layout.sheets], settings.header_row)
    sheets = {sheet.name: sheet for sheet in _read_sheets(path, settings, unsettled, searches, layout.separator)}
    notes: list[str] = []
    parts = []
    for own in layout.sheets:
        if (sheet := sheets.pop(own.name, None)) is None:
            raise InputError(f"{path}: the sheet {quoted(own.name or '')} is gone. {ADD_AGAIN}")
        if sheet.header is None:
            raise InputError(f"{_place(path, sheet)}: the ID column {quoted(own.id)} is gone. {ADD_AGAIN}")
        parts.append(_part(path, sheet, sheet.header, _settled_units_row(path, sheet, sheet.header, own), notes))
    for sheet in sheets.values():
        if sheet.header and not sheet.hidden and settings.sheets is None and _looks_like(sheet, parts[0]):
            notes.append(f"{_place(path, sheet)} is new, and was not read. To read it, add the cohort again.")
    return Table(path, parts, notes)


def _read_sheets(
    path: Path,
    settings: TableSettings,
    search: HeaderSearch,
    by_sheet: dict[str | None, HeaderSearch] | None = None,
    separator: str | None = None,
) -> list[Sheet]:
    searches = by_sheet or {}
    if path.suffix.lower() in files.UNREAD_SUFFIXES:
        raise InputError(f"{path}: rtfed does not read {path.suffix} files. Save it as .xlsx or as CSV.")
    if path.stat().st_size > files.MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {files.MAX_FILE_BYTES >> 20} MB for a table.")
    if path.suffix.lower() in files.WORKBOOK_SUFFIXES:
        from rtfed.readers.tables.workbook import read_workbook  # openpyxl takes a fifth of a second to import.

        return read_workbook(path, lambda name: searches.get(name, search))
    # A spreadsheet saves with the separator of its own language, so the settled one is only the first choice.
    separators = settings.separator or sorted(SEPARATORS, key=lambda other: other != separator)
    return [read_text(path, settings.encoding, separators, searches.get(None, search))]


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
    return [by_name[name] for name in dict.fromkeys(name.casefold().strip() for name in wanted)]


def _is_glossary(part: Part, parts: Sequence[Part]) -> bool:
    """A data dictionary has a row for "patient_id" too, but the other headers lie below it and not beside it."""
    keys = {header_key(header) for other in parts if other is not part for header in other.headers} - {""}
    if len(keys.intersection(map(header_key, part.headers))) > 1:
        return False
    return 2 * sum(header_key(row.id) in keys for row in part.rows) > len(part.rows)


def _looks_like(sheet: Sheet, part: Part) -> bool:
    keys = set(map(header_key, part.headers)) - {""}
    top = [sheet.header.texts] if sheet.header else [cells for _, cells in sheet.lines[:HEADER_WITHIN_ROWS]]
    return any(len(keys) < 2 * len(keys.intersection(header_key(text_of(x)) for x in cells)) > 2 for cells in top)


def _no_id_column(place: str, sheets: Sequence[Sheet], settings: TableSettings) -> str:
    top = [cells for sheet in sheets for _, cells in sheet.lines[:5]]
    if not top:
        return f"{place} is empty."
    seen = ", ".join(quoted(cell) for cell in max(top, key=filled)[:8])
    wanted = f'"{settings.id}"' if settings.id else '"patient_id" or "barcode"'
    row = f" in row {settings.header_row}" if settings.header_row else ""
    return (
        f"{place}: no column of patient IDs; expected the header {wanted}{row}, but found {seen}. "
        'Name it under [table] in cohort.toml: id = "...".'
    )


def _units_row(
    path: Path, sheet: Sheet, header: Header, settings: TableSettings, *, at_site: bool
) -> files.Line | None:
    if not sheet.lines or settings.units_row is False:
        return None
    number, cells = first = sheet.lines[0]
    if settings.units_row or is_units_row(cells, header):
        return first
    if not looks_like_units(cells, said := header.id_in(cells)):
        return None
    if not at_site:
        return first
    if any(map(str.isdigit, said)):
        return None
    raise InputError(
        f"{_place(path, sheet)}, row {number} may give the units, or be the patient {quoted(said)}."
        " Set units_row = true or false under [table] in cohort.toml."
    )


def _settled_units_row(path: Path, sheet: Sheet, header: Header, layout: SheetLayout) -> files.Line | None:
    """The row that still says what was settled, wherever sorting has put it."""
    settled = {header_key(name): unit for name, unit in layout.units.items()}
    wanted = {index: settled[key] for index, key in enumerate(map(header_key, header.texts)) if key and key in settled}
    if not wanted:
        return None
    alike = [line for line in sheet.lines if all(line[1][i : i + 1] == [unit] for i, unit in wanted.items())]
    if not alike:
        raise InputError(f"{_place(path, sheet)}: the row of units below the header has changed. {ADD_AGAIN}")
    return next((line for line in alike if is_units_row(line[1], header)), alike[0])


def _part(path: Path, sheet: Sheet, header: Header, units_row: files.Line | None, notes: list[str]) -> Part:
    place = _place(path, sheet)
    rows = patient_rows(place, sheet, header, units_row[0] if units_row else None, notes)
    units = units_in(units_row[1]) if units_row else {}
    return Part(place, sheet.name, sheet.separator, header.row, header.texts, header.id_index, units, rows)
