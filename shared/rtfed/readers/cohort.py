"""Finds the patients under a path, and joins their files to their rows in the clinical table."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rtfed.console import say
from rtfed.errors import InputError
from rtfed.readers import openkbp
from rtfed.readers.tables.clinical import column_texts, read_clinical
from rtfed.readers.tables.files import TEXT_SUFFIXES, UNREAD_SUFFIXES, WORKBOOK_SUFFIXES
from rtfed.readers.tables.layout import Table, read_table
from rtfed.schema.cohort_settings import SETTINGS_FILE, CohortSettings, read_settings
from rtfed.schema.columns import TableSchema
from rtfed.schema.derived import Clinical, Completion
from rtfed.schema.patient import Patient, Record, Unusable

_TABLE_SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, *UNREAD_SUFFIXES)


@dataclass(frozen=True)
class Cohort:
    records: list[Record]
    """Everyone who has files or a row, in natural order of ID."""
    clinical: Mapping[str, Clinical]
    """By ID, for those with a row."""
    without_files: list[str]
    without_row: list[str]
    """Both are empty unless the cohort has files and a table."""


def find_patients(
    path: Path, *, columns: TableSchema | None = None, settings: CohortSettings | None = None
) -> list[Record]:
    """One patient, a folder of them, or a table, in natural order of ID. A patient's faults show when they are loaded.

    `Patient.clinical` holds the study's `columns` and nothing else; a table beside the files is not even opened for a
    study that has none. Without `settings`, those beside the data apply.
    """
    columns, settings = columns or TableSchema(), settings or read_settings(path)
    files = find_files(path, settings)
    table = find_table(path, settings, columns) if columns.columns or not files else None
    for note in table.notes if table else ():
        say(note)
    return join(path, files, table, columns, settings).records


def find_centres(
    path: Path, header: str, *, columns: TableSchema | None = None, settings: CohortSettings | None = None
) -> dict[str, str]:
    """Each patient's centre as the table writes it, from the column with this header or, for "sheet", the sheet."""
    settings = settings or read_settings(path)
    table = find_table(path, settings, columns or TableSchema())
    if table is None:
        raise InputError(f'{path}: there is no clinical table to take the column "{header}" from.')
    return column_texts(table, settings.column(header).header or header)


def find_files(path: Path, settings: CohortSettings, note: Callable[[str], None] = say) -> list[Record]:
    """The patients in OpenKBP's layout or else in DICOM, without their clinical columns."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give one patient's folder, a folder of patients, or a table.")
    if _is_table(path):
        return []
    if folders := openkbp_folders(path):
        return [
            Record(folder.resolve().name, partial(openkbp.read_patient, folder), stamp_of(folder.glob("*.csv")))
            for folder in folders
        ]
    from rtfed.readers.dicom import find_records  # pydicom and numba are slow to import.

    return find_records(path, settings, note)


def openkbp_folders(path: Path) -> list[Path]:
    return [path] if openkbp.is_patient(path) else [*filter(openkbp.is_patient, path.glob("*"))]


def find_table(path: Path, settings: CohortSettings, columns: TableSchema) -> Table | None:
    """The path itself; the file that the settings name; or the folder's only table, or the one called "clinical"."""
    if _is_table(path):
        found = [path]
    elif settings.table.file:
        found = [(path if path.is_dir() else path.parent) / settings.table.file]
        if not found[0].is_file():
            raise InputError(f"{found[0]} does not exist. Correct file under [table] in {SETTINGS_FILE}.")
    else:
        beside = [] if openkbp.is_patient(path) else sorted(filter(_is_table, path.glob("[!.~]*")))
        found = [file for file in beside if file.suffix.lower() != ".txt"]
        found = [file for file in found if file.stem.lower() == "clinical"] or found
    if len(found) > 1:
        raise InputError(
            f"{path} holds several tables ({', '.join(file.name for file in found[:6])}). "
            f'Name the clinical one under [table] in {SETTINGS_FILE}: file = "...".'
        )
    return read_table(found[0], settings.table, columns.id_headers, several=bool(columns.rows_by)) if found else None


def join(
    path: Path, files: Sequence[Record], table: Table | None, columns: TableSchema, settings: CohortSettings
) -> Cohort:
    if not files and table is None:
        raise InputError(f"{path}: no patients found. Expected DICOM-RT, folders in OpenKBP's layout, or a table.")
    needed = [name for name, column in columns.columns.items() if not (column.optional or column.sources)]
    if table is None and needed:
        raise InputError(
            f"{path}: the study needs a clinical table, with {', '.join(needed[:6])}. "
            f"Put it in this folder, or name it under [table] in {SETTINGS_FILE}."
        )
    rows = read_clinical(table, columns, settings) if table else {}
    by_id = {record.id: record for record in files}
    without_files = sorted(rows.keys() - by_id.keys(), key=natural_order) if files else []
    without_row = sorted(by_id.keys() - rows.keys(), key=natural_order) if table else []
    near = {_loosely(patient_id): patient_id for patient_id in without_files}
    no_row = Completion(columns)({})

    def record(patient_id: str) -> Record:
        own, row = by_id.get(patient_id), rows.get(patient_id, no_row)
        if own and not columns.columns:
            return own
        if patient_id not in rows and needed:
            like = near.get(_loosely(patient_id))
            hint = f' It has "{like}"; IDs must agree in their zeros and letter case too.' if like else ""
            row = Clinical({}, (f"the clinical table has no row with this ID.{hint}",))
        # A row alone gets no stamp: it is read already, so caching its features would only cost time.
        stamp = own.stamp + repr(row) if own and own.stamp else None
        return Record(patient_id, partial(_load, patient_id, own, row), stamp)

    everyone = [*by_id, *(patient_id for patient_id in rows if patient_id not in by_id)]
    return Cohort([*map(record, sorted(everyone, key=natural_order))], rows, without_files, without_row)


def natural_order(patient_id: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), patient_id), patient_id


def stamp_of(files: Iterable[Path]) -> str:
    """Changes when any of the files is added, removed, moved or written."""
    found = [(file.resolve(), file.stat()) for file in sorted(files)]
    return repr([(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns) for file, status in found])


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLE_SUFFIXES and path.is_file()


def _loosely(patient_id: str) -> str:
    return re.sub(r"(?<!\d)0+|\.0$|[\W_]", "", patient_id.casefold())


def _load(patient_id: str, files: Record | None, row: Clinical) -> Patient:
    if row.faults:
        raise Unusable(" ".join(row.faults))
    return replace(files.load() if files else Patient(patient_id), clinical=row.values, rows=row.rows)
