"""The work of `rtfed dvh`: measures each patient on all cores, and prints or writes the table."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from joblib import Parallel, cpu_count, delayed

from rtfed.dosimetry.contours import ContourRegion
from rtfed.errors import InputError
from rtfed.events import progress, say
from rtfed.readers.cohort import find_files, natural_order
from rtfed.readers.dicom.patients import DoubtfulDose
from rtfed.report.files import Cell, write_csv
from rtfed.report.folder import claim_table
from rtfed.schema.cohort_settings import read_settings
from rtfed.schema.patient import Imaging, Record, Structure, Unusable
from rtfed.terminal import printable

COLUMNS = (
    *("structure", "standard_name", "volume_cc", "min_gy", "mean_gy", "max_gy"),
    *("d99_gy", "d95_gy", "d5_gy", "d1_gy", "d0.03cc_gy", "outside_percent"),
)
_HEADINGS = "cc", "min", "mean", "max", "D99", "D95", "D5", "D1", "D0.03cc", "outside%"
PATIENTS_FOR_A_PROCESS = 4
"""Starting a process takes about as long as measuring this many patients."""


@dataclass(frozen=True)
class Measured:
    id: str
    rows: tuple[tuple[Cell, ...], ...] = ()
    """One for each structure, as in `COLUMNS`."""
    notes: tuple[str, ...] = ()
    fault: str | None = None


def run(path: Path, csv: Path | None, as_json: bool, settings_folder: Path | None) -> None:
    if csv is not None:
        claim_table(csv, b"patient_id,structure,standard_name")
    records = find_files(path, read_settings(path, settings_folder))
    if not records:
        raise InputError(f"{path}: no patients found. Expected DICOM-RT, or folders in OpenKBP's layout.")
    records.sort(key=lambda record: natural_order(record.id))
    workers = Parallel(max(min(cpu_count(), len(records) // PATIENTS_FOR_A_PROCESS), 1), return_as="generator")
    patients = list(progress(workers(map(delayed(measure), records)), "Measuring patients", len(records)))
    measured = [patient for patient in patients if patient.fault is None]
    if as_json:
        print(json.dumps([_as_object(patient) for patient in patients], indent=2))
    elif csv is None:
        for patient in measured:
            print("\n".join(_lines(patient)), end="\n\n")
    for patient in patients:
        for note in patient.notes if patient.fault is None else (f"left out: {patient.fault}",):
            say(f"{patient.id}: {note}")
    if not measured:
        raise InputError(f"{path}: no patient could be read.")
    if csv is not None:
        write_csv(csv, ("patient_id", *COLUMNS), ((patient.id, *row) for patient in measured for row in patient.rows))
        say(f"Wrote {len(measured)} of {len(patients)} patients to {csv}.")


def measure(record: Record) -> Measured:
    try:
        patient = record.load()
        notes = patient.notes
    except DoubtfulDose as doubt:
        patient = doubt.patient
        notes = (*patient.notes, f"The dose is shown as stored, and a study would leave the patient out: {doubt}")
    except Unusable as fault:
        return Measured(record.id, fault=str(fault))
    except OSError as error:
        return Measured(record.id, fault=f"{error.filename}: {error.strerror}.")
    imaging = patient.require_imaging()
    rows = tuple(_row(structure, imaging) for structure in imaging.structures)
    if imaging.dose is None:
        notes += ("There is no dose, so only volumes are shown.",)
    if partial := [f'"{row[0]}"' for row in rows if isinstance(row[-1], float) and row[-1] >= 0.01]:
        notes += (f"Doses are those of the part inside the dose grid for {', '.join(partial)}.",)
    return Measured(record.id, rows, notes)


def _row(structure: Structure, imaging: Imaging) -> tuple[Cell, ...]:
    region = structure.region
    if imaging.dose is not None:
        dvh = region.dvh(imaging.dose)
        numbers = [dvh.volume_cc, dvh.min_gy, dvh.mean_gy, dvh.max_gy, *dvh.dose_at_percent_gy([99, 95, 5, 1])]
        numbers += [float(dvh.dose_at_cc_gy(0.03)), dvh.outside_percent]
    elif isinstance(region, ContourRegion):
        numbers = [region.volume_cc, *[math.nan] * 9]
    else:
        numbers = [len(region.voxels(imaging.grid)) * imaging.grid.voxel_cc, *[math.nan] * 9]
    return structure.name, structure.standard_name, *(None if math.isnan(x) else round(float(x), 4) for x in numbers)


def _as_object(patient: Measured) -> dict[str, object]:
    structures = [dict(zip(COLUMNS, row, strict=True)) for row in patient.rows]
    return {"id": patient.id, "structures": structures, "notes": patient.notes, "left_out": patient.fault}


def _lines(patient: Measured) -> Iterator[str]:
    table = [["structure", "standard name", *_HEADINGS]]
    for name, standard_name, *numbers in patient.rows:
        shown = ["-" if number is None else f"{number:.2f}" for number in numbers]
        table.append([printable(str(name)), printable(str(standard_name or "-")), *shown])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield f"{printable(patient.id)} (doses in Gy)"
    for row in table:
        yield "  ".join(cell.ljust(widths[i]) if i < 2 else cell.rjust(widths[i]) for i, cell in enumerate(row))
