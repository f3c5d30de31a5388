"""Lays a table out: its sheets, their headers and ID columns, and their units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, product
from pathlib import Path

from rtfed.errors import InputError
from rtfed.readers.tables import files, redcap
from rtfed.readers.tables.explanations import explained
from rtfed.readers.tables.files import Row, filled, quoted, text_of
from rtfed.readers.tables.headers import HEADER_WITHIN_ROWS, ID_HEADERS, NO_HEADER, HeaderSearch, Sheet, header_key
from rtfed.readers.tables.headings import with_headings
from rtfed.readers.tables.merges import unmerged
from rtfed.readers.tables.rows import as_if_with_ids, is_units_row, looks_like_units, with_patients_only
from rtfed.readers.tables.text import SEPARATORS, read_text
from rtfed.schema.cohort_settings import ADD_AGAIN, SheetLayout, TableLayout, TableSettings

_LIKE_IDS = frozenset(
    map(
        "".join,
        product(
            ("patient", "patienten", "pat", "pt", "subject", "subj", "participant", "person", "case", "fall", "record"),
            ("", "id", "no", "nr", "number", "nummer", "code", "name", "key"),
        ),
    )
) | {"pseudonym", "name", "pid", "studyid", "usubjid"}
"""Where the site need not say who a patient is, any of these is better than the rows' numbers."""


class NoTable(InputError):
    """Files are named like tables, but none can be read as one."""


class NoIdColumn(NoTable):
    """A table does not say who its patients are."""


@dataclass(frozen=True)
class Table:
    path: Path
    parts: list[Sheet]
    """The sheets with patients."""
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
    sheets = _chosen(path, _read_sheets(path, settings, lambda _: search), settings.sheets)
    notes: list[str] = []
    parts, others = [], []
    for sheet in sheets:
        if sheet.hidden and settings.sheets is None:
            notes.append(f"{sheet.place} is hidden, and was not read.")
        elif sheet.header is NO_HEADER:
            others.append(sheet)
        else:
            sheet = explained(unmerged(with_headings(sheet)), _without_patients(sheets, sheet))
            parts.append(with_patients_only(sheet, _units_row(sheet, settings, at_site=at_site), notes))
    if not parts:
        raise NoIdColumn(_no_id_column(str(path), sheets, settings))
    for sheet in others:
        if settings.sheets is not None or _alike(sheet, parts[0]):  # A centre is not lost to a misspelt header.
            raise InputError(_no_id_column(sheet.place, [sheet], settings))
        if sheet.rows:
            notes.append(f"{sheet.place} has no column of patient IDs, and was not read.")
    return Table(path, [part for part in parts if not _is_glossary(part, parts)] or parts, notes)


def read_lone_table(path: Path, settings: TableSettings, id_headers: Sequence[str], name: str) -> Table:
    """For a table that is joined to no files and is not a site's. Without IDs, its patients are `name`-1 and so on."""
    try:
        return read_table(path, settings, id_headers)
    except NoIdColumn:
        search = HeaderSearch((), settings.header_row)
        sheets = _chosen(path, _read_sheets(path, settings, lambda _: search), settings.sheets)
        sheets = [x for x in sheets if x.header is not NO_HEADER and (settings.sheets is not None or not x.hidden)]
        if settings.id or not sheets or not (first := max(sheets, key=lambda x: len(x.rows) * x.header.named)).rows:
            raise
    texts = first.header.texts
    if like_ids := texts[:1] if redcap.row_keys(first.header) else [x for x in texts if header_key(x) in _LIKE_IDS]:
        table = read_table(path, settings, like_ids)
        table.notes.append(f"{path.name}: the column {quoted(like_ids[0])} is taken for the patients' IDs.")
        return table
    notes = [f"{path.name} has no column of patient IDs. Each row is taken for one patient, from {name}-1 on."]
    parts, numbers = [], count(1)
    for sheet in sheets:
        if sheet is first or _alike(sheet, first):
            sheet = as_if_with_ids(unmerged(with_headings(sheet)))
            part = with_patients_only(sheet, _units_row(sheet, settings, at_site=False), notes)
            parts.append(replace(part, rows=[replace(row, id=f"{name}-{next(numbers)}") for row in part.rows]))
        else:
            notes.append(f"{sheet.place} has other columns, and was not read.")
    return Table(path, parts, notes)


def read_settled(path: Path, settings: TableSettings, layout: TableLayout) -> Table:
    """Reads only the sheets, ID columns and units of `layout`. It fails for a changed header, and never for a row."""
    searches = {known.name: HeaderSearch([known.id], settings.header_row, known.columns) for known in layout.sheets}
    unsettled = HeaderSearch([known.id for known in layout.sheets], settings.header_row)
    found = _read_sheets(path, settings, lambda name: searches.get(name, unsettled), layout.separator)
    sheets = {sheet.name: sheet for sheet in found}
    notes: list[str] = []
    parts = []
    for known in layout.sheets:
        if (sheet := sheets.pop(known.name, None)) is None:
            raise InputError(f"{path}: the sheet {quoted(known.name or '')} is gone. {ADD_AGAIN}")
        if sheet.header is NO_HEADER:
            raise InputError(f"{sheet.place}: the ID column {quoted(known.id)} is gone. {ADD_AGAIN}")
        sheet = explained(unmerged(with_headings(sheet, known.header_rows)), _without_patients(found, sheet))
        if sheet.header.rows < known.header_rows:
            raise InputError(f"{sheet.place}: a row of the header is gone. {ADD_AGAIN}")
        parts.append(with_patients_only(sheet, _settled_units_row(sheet, known), notes))
    for sheet in sheets.values():
        if sheet.header is not NO_HEADER and not sheet.hidden and settings.sheets is None and _alike(sheet, parts[0]):
            notes.append(f"{sheet.place} is new, and was not read. To read it, add the cohort again.")
    return Table(path, parts, notes)


def _read_sheets(
    path: Path, settings: TableSettings, search_in: Callable[[str | None], HeaderSearch], separator: str | None = None
) -> list[Sheet]:
    if path.suffix.lower() in files.UNREAD_SUFFIXES:
        raise InputError(f"{path}: rtfed does not read {path.suffix} files. Save it as .xlsx or as CSV.")
    if path.stat().st_size > files.MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {files.MAX_FILE_BYTES >> 20} MB for a table.")
    if path.suffix.lower() in files.WORKBOOK_SUFFIXES:
        from rtfed.readers.tables.workbook import read_workbook  # openpyxl takes a fifth of a second to import.

        return read_workbook(path, search_in)
    if path.suffix.lower() == files.XLS_SUFFIX:
        from rtfed.readers.tables.xls import read_xls

        return read_xls(path, search_in)
    if path.suffix.lower() == files.SPSS_SUFFIX:
        from rtfed.readers.tables.spss import read_spss

        return [read_spss(path, search_in(None))]
    encoding = settings.encoding if "encoding" in settings.model_fields_set else None
    # A spreadsheet saves with the separator of its own language, so the settled one is only the first choice.
    separators = settings.separator or sorted(SEPARATORS, key=lambda other: other != separator)
    return [read_text(path, encoding, separators, search_in(None))]


def _chosen(path: Path, sheets: list[Sheet], wanted: Sequence[str] | None) -> list[Sheet]:
    if wanted is None:
        return sheets
    by_name = {(sheet.name or "").casefold().strip(): sheet for sheet in sheets}
    for name in wanted:
        if name.casefold().strip() not in by_name:
            listed = ", ".join(f'"{sheet.name}"' for sheet in sheets if sheet.name) or "none"
            raise InputError(f'{path}: cohort.toml names the sheet "{name}", but the sheets are: {listed}.')
    return [by_name[name] for name in dict.fromkeys(name.casefold().strip() for name in wanted)]


def _without_patients(sheets: Sequence[Sheet], part: Sheet) -> list[Sheet]:
    """The visible sheets that may explain this one's columns: those without IDs, and data dictionaries."""
    shown = (sheet for sheet in sheets if sheet is not part and not sheet.hidden)
    return [sheet for sheet in shown if sheet.header is NO_HEADER or _is_glossary(sheet, [part])]


def _is_glossary(part: Sheet, parts: Sequence[Sheet]) -> bool:
    """A data dictionary has a row for "patient_id" too, but the other headers lie below it and not beside it."""
    keys = {header_key(text) for other in parts if other is not part for text in other.header.texts} - {""}
    if len(keys.intersection(map(header_key, part.header.texts))) > 1:
        return False
    return 2 * sum(header_key(row.id) in keys for row in part.rows) > len(part.rows)


def _alike(sheet: Sheet, part: Sheet) -> bool:
    """Whether the sheet's header, or else one of its first rows, has most of the part's headers, and two at least."""
    keys = set(map(header_key, part.header.texts)) - {""}
    top = [sheet.header.texts] if sheet.header.texts else [row.cells for row in sheet.rows[:HEADER_WITHIN_ROWS]]
    return any(len(keys.intersection(header_key(text_of(x)) for x in cells)) > max(len(keys) / 2, 1) for cells in top)


def _no_id_column(place: str, sheets: Sequence[Sheet], settings: TableSettings) -> str:
    top = [row.cells for sheet in sheets for row in sheet.rows[:5]]
    if not top:
        return f"{place} is empty."
    seen = ", ".join(quoted(cell) for cell in max(top, key=filled)[:8])
    wanted = f'"{settings.id}"' if settings.id else '"patient_id" or "barcode"'
    row = f" in row {settings.header_row}" if settings.header_row else ""
    return (
        f"{place}: no column of patient IDs; expected the header {wanted}{row}, but found {seen}. "
        'Name it under [table] in cohort.toml: id = "...".'
    )


def _units_row(sheet: Sheet, settings: TableSettings, *, at_site: bool) -> Row | None:
    if not sheet.rows or settings.units_row is False:
        return None
    first = sheet.rows[0]
    if settings.units_row or is_units_row(first, sheet.header):
        return first
    if not looks_like_units(first) or (at_site and any(map(str.isdigit, first.id))):
        return None
    if at_site:
        raise InputError(
            f"{sheet.place}, row {first.number} may give the units, or be the patient {quoted(first.id)}."
            " Set units_row = true or false under [table] in cohort.toml."
        )
    return first


def _settled_units_row(sheet: Sheet, layout: SheetLayout) -> Row | None:
    """The row that still says what was settled, wherever sorting has put it."""
    settled = {header_key(name): unit for name, unit in layout.units.items()}
    wanted = {i: settled[key] for i, key in enumerate(map(header_key, sheet.header.texts)) if key and key in settled}
    if not wanted:
        return None
    alike = [row for row in sheet.rows if all(row.cell(index) == unit for index, unit in wanted.items())]
    if not alike:
        raise InputError(f"{sheet.place}: the row of units below the header has changed. {ADD_AGAIN}")
    return next((row for row in alike if is_units_row(row, sheet.header)), alike[0])
