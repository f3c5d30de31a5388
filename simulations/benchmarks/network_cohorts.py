"""A task's generated patients as a hospital would hold them: DICOM-RT and a spreadsheet. For network_tasks.py."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from openpyxl import Workbook

from rtfed.phantoms.dicom import write_dicom
from rtfed.phantoms.planned import phantom_records
from rtfed.phantoms.thorax import thorax_records
from rtfed.schema.columns import Column
from rtfed.schema.patient import Patient, Value
from rtfed.schema.study import Study
from rtfed.studies.registry import load_task, settings_of


def generated(study: Study, count: int, seed: int) -> list[Patient]:
    """Each seed has its own IDs. Where the task generates only rows, a phantom gives the contours and dose."""
    records = load_task(study.task).demo(settings_of(study), seed)[:count]
    if study.task == "adaptation":
        phantoms = thorax_records(count, seed)
    else:
        phantoms = phantom_records(["Brainstem", "Bone_Mandible"], [70.0], count=count, seed=seed)
    patients = []
    for number, (record, phantom) in enumerate(zip(records, phantoms, strict=True)):
        patient = record.load()
        imaging = patient.imaging if patient.imaging and patient.imaging.body else phantom.load().imaging
        patients.append(replace(patient, id=f"generated-{seed}-{number:03}", imaging=imaging))
    return patients


def export(study: Study, patients: Sequence[Patient], folder: Path) -> None:
    """The spreadsheet has no optional column, so that a DVH column must come from the dose files."""
    for patient in patients:
        for visit in ("week-0", "week-4") if study.table.rows_by else ("",):
            (own := folder / visit / patient.id).mkdir(parents=True)
            write_dicom(patient, own)
    if columns := {name: column for name, column in study.table.columns.items() if not column.optional}:
        book = Workbook()
        book.active.append(["patient_id", *columns])
        for patient in patients:
            for row in patient.rows or [patient.clinical]:
                book.active.append([patient.id, *(_cell(row.get(name), column) for name, column in columns.items())])
        book.save(folder / "clinical.xlsx")


def _cell(value: Value, column: Column) -> Value:
    return ("yes" if value else "no") if column.type == "yes-no" and value is not None else value
