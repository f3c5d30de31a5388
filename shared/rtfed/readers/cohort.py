"""Finds the patients under a path, and joins their files to their rows in the clinical table."""

import contextlib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rtfed.errors import InputError
from rtfed.events import say
from rtfed.readers import openkbp
from rtfed.readers.tables.choosing import is_table, open_table
from rtfed.readers.tables.clinical import column_texts, read_clinical, refuse_doubted
from rtfed.readers.tables.headers import header_key
from rtfed.readers.tables.layout import NoIdColumn, NoTable, Table
from rtfed.schema.cohort_settings import SETTINGS_FILE, CohortSettings, read_settings
from rtfed.schema.columns import TableSchema
from rtfed.schema.course import CourseSelection
from rtfed.schema.derived import Clinical, Completion
from rtfed.schema.patient import OtherCourse, Patient, Record, Unusable
from rtfed.schema.patient_ids import canonical_id


@dataclass(frozen=True)
class Cohort:
    records: list[Record]
    """Everyone who has files or a row, in natural order of ID."""
    clinical: Mapping[str, Clinical]
    """By the records' IDs, for those with a row."""

    def for_use(self) -> list[Record]:
        """The records, unless a column that the study reads looks wrong as a whole."""
        refuse_doubted(self.clinical.values())
        return self.records


def find_patients(
    path: Path, *, columns: TableSchema | None = None, settings: CohortSettings | None = None
) -> list[Record]:
    """One patient, a folder of them, or a table, in natural order of ID. A patient's faults show when they are loaded.

    `Patient.clinical` holds the study's `columns` and nothing else; a table beside the files is not even opened for a
    study that has none. Without `settings`, those beside the data apply.
    """
    columns, settings = columns or TableSchema(), settings or read_settings(path)
    files = find_files(path, settings)
    table = table_for(path, settings, columns, alone=not files) if columns.columns or not files else None
    require_patients(path, files, table)
    return join(path, files, table, columns, settings).for_use()


def find_centres(
    path: Path, header: str, *, columns: TableSchema | None = None, settings: CohortSettings | None = None
) -> dict[str, str]:
    """Each patient's centre as the table writes it, from the column with this header or, for "sheet", the sheet."""
    settings = settings or read_settings(path)
    table = open_table(path, settings, columns.id_headers if columns else (), alone=True)
    if table is None:
        raise InputError(f'{path}: there is no clinical table to take the column "{header}" from.')
    return column_texts(table, settings.column(header).header or header)


def find_files(path: Path, settings: CohortSettings, note: Callable[[str], None] = say) -> list[Record]:
    """The patients in OpenKBP's layout and those in DICOM, without their clinical columns. Neither hides the other."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give one patient's folder, a folder of patients, or a table.")
    if is_table(path):
        return []
    folders = openkbp_folders(path)
    found = _in_openkbp_layout(folders, settings)
    if may_hold_dicom(path, folders):
        from rtfed.readers.dicom.discovery import find_records  # pydicom and numba are slow to import.

        found += find_records(path, settings, note)
    by_patient: dict[str, list[Record]] = defaultdict(list)
    for record in found:
        by_patient[_identity(record.id, settings)].append(record)
    return [records[0] if len(records) == 1 else _several_sets(records) for records in by_patient.values()]


def _in_openkbp_layout(folders: Sequence[Path], settings: CohortSettings) -> list[Record]:
    mapping, said = settings.structures, hashlib.sha256(repr(settings.structures).encode()).hexdigest()
    return [
        Record(openkbp.id_of(folder), partial(openkbp.read_patient, folder, mapping), _stamp(folder) + said)
        for folder in folders
    ]


def under_settings(record: Record, settings: CohortSettings) -> Record:
    """One that `find_files` has given, as it would give it under these."""
    load = record.load
    if isinstance(load, partial):  # Of several sets of files, none is read under any settings.
        return _in_openkbp_layout(load.args[:1], settings)[0] if load.func is openkbp.read_patient else record
    from rtfed.readers.dicom.discovery import record_of
    from rtfed.readers.dicom.patients import Export

    assert isinstance(load, Export)
    return record_of(record.id, list(load.found), settings)


def openkbp_folders(path: Path) -> list[Path]:
    return [*filter(openkbp.is_patient, (path, *sorted(path.glob("*"))))]


def may_hold_dicom(path: Path, openkbp_patients: Sequence[Path]) -> bool:
    """False if there is nothing but tables, settings and folders of CSV files in OpenKBP's layout."""
    folders = {path, *openkbp_patients}
    entries = (entry for folder in folders for entry in folder.glob("*") if entry not in folders)
    return path.is_file() or not all(is_table(entry) or entry.suffix == ".toml" for entry in entries)


def table_for(
    path: Path, settings: CohortSettings, columns: TableSchema, *, alone: bool, note: Callable[[str], None] = say
) -> Table | None:
    """The cohort's clinical table, with its notes told. At a site, the study's `columns` have no say in it.

    A stray file stops nothing that can go on without a table. `alone` says that the cohort has no files.
    """
    unheeded = columns.id_headers if settings.at_site else ()
    try:
        table = open_table(path, settings, () if unheeded else columns.id_headers, alone=alone)
    except InputError as error:
        fault = str(error)
        if unheeded and isinstance(error, NoIdColumn):
            listed = " or ".join(f'"{header}"' for header in unheeded[:5])
            fault += f" A study's id_headers, here {listed}, do not count at a site."
        if alone or _needed(columns) or not isinstance(error, NoTable):
            raise type(error)(fault) from None
        note(f"No clinical table was read. {fault}")
        return None
    for text in (*table.notes, *_other_id_column(table, unheeded)) if table else ():
        note(text)
    return table


def require_patients(path: Path, files: Sequence[Record], table: Table | None) -> None:
    """For a person who has named the path. A site never asks this, since its last patient would decide the answer."""
    if not files and table is None:
        raise InputError(f"{path}: no patients found. Expected DICOM-RT, folders in OpenKBP's layout, or a table.")
    if not files and table and not table.ids:
        raise InputError(f"{table.path}: there is a header, but no patient below it.")


def join(
    path: Path, files: Sequence[Record], table: Table | None, columns: TableSchema, settings: CohortSettings
) -> Cohort:
    """One record for each patient, under the ID of their files or else of their first row."""
    needed = _needed(columns)
    if table is None and needed:
        raise InputError(
            f"{path}: the study needs a clinical table, with {', '.join(needed[:6])}. "
            f"Put it in this folder, or name it under [table] in {SETTINGS_FILE}."
        )
    by_id = {record.id: record for record in files}
    spellings = {_identity(patient_id, settings): patient_id for patient_id in by_id}
    rows = {
        spellings.get(_identity(patient_id, settings), patient_id): row
        for patient_id, row in (read_clinical(table, columns, settings) if table else {}).items()
    }
    everyone = sorted(by_id | rows, key=natural_order)
    near = {canonical_id(patient_id): patient_id for patient_id in everyone if files and patient_id not in by_id}
    no_row = Completion(columns)({})

    def record(patient_id: str) -> Record:
        imaged, row = by_id.get(patient_id), rows.get(patient_id, no_row)
        if imaged and not columns.columns:
            return imaged
        if patient_id not in rows and needed:
            like = near.get(canonical_id(patient_id))
            hint = f' It has "{like}"; IDs must agree in their zeros and letter case too.' if like else ""
            row = Clinical({}, (f"the clinical table has no row with this ID.{hint}",))
        # A row alone gets no stamp: it is read already, so caching its features would only cost time.
        stamp = imaged.stamp + repr(row) if imaged and imaged.stamp else None
        return Record(patient_id, partial(_load, patient_id, imaged, row), stamp, rows.get(patient_id))

    records = [*map(record, everyone)]
    if columns.course:
        records = [_selected(one, columns.course, settings) for one in records]
    return Cohort(records, rows)


def natural_order(patient_id: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), patient_id), patient_id


def _stamp(folder: Path) -> str:
    """Changes when any of its CSV files is added, removed, moved or written."""
    states = []
    for file in sorted(folder.glob("*.csv")):
        with contextlib.suppress(OSError):  # A file that cannot be reached is its patient's fault, when they are read.
            status = file.stat()
            states.append((os.path.realpath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return repr(states)


def _identity(patient_id: str, settings: CohortSettings) -> str:
    return canonical_id(patient_id) if settings.at_site else patient_id


def _needed(columns: TableSchema) -> list[str]:
    return [name for name, column in columns.columns.items() if not (column.optional or column.sources)]


def _several_sets(records: Sequence[Record]) -> Record:
    spellings = sorted(record.id for record in records)
    listed = " and ".join(f'"{spelling}"' for spelling in spellings[:5])
    fault = f"there are {len(records)} sets of files for this patient, under {listed}. Keep one, under one ID."
    return Record(spellings[0], partial(_load, spellings[0], None, Clinical({}, (fault,))))


def _other_id_column(table: Table, id_headers: Sequence[str]) -> list[str]:
    for part in table.parts:
        keys, used = set(map(header_key, part.header.texts)), part.header.id_name
        wanted = next((header for header in id_headers if header_key(header) in keys), used)
        if header_key(wanted) != header_key(used):
            return [
                f'The study\'s id_headers name the column "{wanted}", but a site alone says who a patient is, and '
                f'{part.place} is read by "{used}". Only id under [table] in {SETTINGS_FILE} changes that.'
            ]
    return []


def _selected(record: Record, selection: CourseSelection, settings: CohortSettings) -> Record:
    load = partial(_load_selected, record, selection, may_be_unplanned=settings.dose_optional)
    return replace(record, load=load, stamp=record.stamp and record.stamp + repr(selection))


def _load_selected(record: Record, selection: CourseSelection, *, may_be_unplanned: bool) -> Patient:
    """A prediction may be for contours that have no plan yet, and so no course to be judged."""
    patient = record.load()
    imaging = patient.imaging
    unplanned = patient.course is None and imaging is not None and imaging.dose is None and not imaging.dose_fault
    if not (unplanned and may_be_unplanned) and (fault := selection.fault(patient.course)):
        raise OtherCourse(fault)
    return replace(patient, course=replace(patient.course, selection=selection)) if patient.course else patient


def _load(patient_id: str, files: Record | None, row: Clinical) -> Patient:
    if row.faults:
        raise Unusable(" ".join(row.faults))
    patient = files.load() if files else Patient(patient_id)
    return replace(patient, clinical=row.values, rows=row.rows, filled=row.filled)
