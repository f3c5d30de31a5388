"""The work of `rtfed dvh`: measures each patient on all cores, and prints or writes the table."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from joblib import Parallel, cpu_count, delayed

from rtfed.errors import InputError
from rtfed.events import progress, say
from rtfed.readers.cohort import find_files, natural_order
from rtfed.readers.dicom.linking import SeveralPlans
from rtfed.readers.dicom.patients import DoubtfulDose, Export
from rtfed.report.files import Cell, write_csv
from rtfed.report.folder import claim_table
from rtfed.schema.cohort_settings import read_settings
from rtfed.schema.patient import Imaging, Patient, Record, Structure, Unusable
from rtfed.terminal import printable

COLUMNS = (
    *("structure", "standard_name", "volume_cc", "min_gy", "mean_gy", "max_gy"),
    *("d99_gy", "d95_gy", "d5_gy", "d1_gy", "d0.03cc_gy", "outside_percent"),
)
_HEADINGS = "cc", "min", "mean", "max", "D99", "D95", "D5", "D1", "D0.03cc", "outside%"
PATIENTS_FOR_A_PROCESS = 4
"""Starting a process takes about as long as measuring this many patients."""


@dataclass(frozen=True)
class Wanted:
    """The plans to show. By default the course or, where the settings do not settle that, every plan."""

    plans: tuple[str, ...] = ()
    all_plans: bool = False


@dataclass(frozen=True)
class Row:
    cells: tuple[Cell, ...]
    """As in `COLUMNS`."""
    plan: str | None = None
    """Set where plans are shown side by side."""


@dataclass(frozen=True)
class Measured:
    id: str
    rows: tuple[Row, ...] = ()
    notes: tuple[str, ...] = ()
    fault: str | None = None
    course: str | None = None

    @property
    def has_plans(self) -> bool:
        return any(row.plan for row in self.rows)


def run(path: Path, csv: Path | None, as_json: bool, settings_folder: Path | None, wanted: Wanted) -> None:
    if wanted.plans and wanted.all_plans:
        raise InputError("Give either --plan or --all-plans.")
    if csv is not None:
        claim_table(csv, b"patient_id,structure,standard_name")
    records = find_files(path, read_settings(path, settings_folder))
    if not records:
        raise InputError(f"{path}: no patients found. Expected DICOM-RT, or folders in OpenKBP's layout.")
    records.sort(key=lambda record: natural_order(record.id))
    workers = Parallel(max(min(cpu_count(), len(records) // PATIENTS_FOR_A_PROCESS), 1), return_as="generator")
    jobs = (delayed(measure)(record, wanted) for record in records)
    patients = list(progress(workers(jobs), "Measuring patients", len(records)))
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
        header = ("patient_id", *COLUMNS, *(["plan"] if any(patient.has_plans for patient in measured) else []))
        rows = ((patient.id, *row.cells, row.plan)[: len(header)] for patient in measured for row in patient.rows)
        write_csv(csv, header, rows)
        say(f"Wrote {len(measured)} of {len(patients)} patients to {csv}.")


def measure(record: Record, wanted: Wanted) -> Measured:
    try:
        return _as_wanted(record, wanted)
    except Unusable as fault:
        return Measured(record.id, fault=str(fault))
    except OSError as error:
        return Measured(record.id, fault=f"{error.filename}: {error.strerror}.")


def _as_wanted(record: Record, wanted: Wanted) -> Measured:
    export = record.load
    if not isinstance(export, Export):
        measured = _one_dose(export)
        return replace(measured, rows=(), fault="--plan needs DICOM, which has plans.") if wanted.plans else measured
    if len(wanted.plans) == 1:
        return _one_dose(export.using(wanted.plans[0]))
    if wanted.plans:
        return _side_by_side({name: export.using(name) for name in wanted.plans}, record.id)
    if wanted.all_plans and (plans := export.each_plan()):
        return _side_by_side(plans, record.id)
    try:
        return _one_dose(export)
    except SeveralPlans as conflict:
        if not (plans := export.each_plan()):
            raise
        each = _side_by_side(plans, record.id)
        note = f"Each plan is shown by itself, and a study would leave the patient out: {conflict}"
        return replace(each, notes=(note, *each.notes))


def _side_by_side(plans: Mapping[str, Export], patient_id: str) -> Measured:
    """A structure's rows follow each other, one for each plan."""
    by_structure: dict[tuple[Cell, int], list[Row]] = defaultdict(list)
    notes, faults = [], []
    for name, export in plans.items():
        try:
            one = _one_dose(export)
        except Unusable as fault:
            faults.append(fault)
            notes.append(f'"{name}" is not shown: {fault}')
            continue
        notes += [f'"{name}": {note}' for note in one.notes]
        seen: Counter[Cell] = Counter()
        for row in one.rows:
            seen[row.cells[0]] += 1
            by_structure[row.cells[0], seen[row.cells[0]]].append(replace(row, plan=name))
    if not by_structure:
        raise faults[0]
    return Measured(patient_id, tuple(row for rows in by_structure.values() for row in rows), tuple(notes))


def _one_dose(load: Callable[[], Patient]) -> Measured:
    try:
        patient = load()
        notes = patient.notes
    except DoubtfulDose as doubt:
        patient = doubt.patient
        notes = (*patient.notes, f"The dose is shown as stored, and a study would leave the patient out: {doubt}")
    imaging = patient.require_imaging()
    rows = [_row(structure, imaging) for structure in imaging.structures]
    if imaging.dose is None:
        notes += ("There is no dose, so only volumes are shown.",)
    if partial := [f'"{row[0]}"' for row in rows if isinstance(row[-1], float) and row[-1] >= 0.01]:
        notes += (f"Doses are those of the part inside the dose grid for {', '.join(partial)}.",)
    return Measured(patient.id, tuple(map(Row, rows)), notes, course=str(patient.course) if patient.course else None)


def _row(structure: Structure, imaging: Imaging) -> tuple[Cell, ...]:
    if imaging.dose is not None:
        dvh = structure.region.dvh(imaging.dose)
        numbers = [dvh.volume_cc, dvh.min_gy, dvh.mean_gy, dvh.max_gy, *dvh.dose_at_percent_gy([99, 95, 5, 1])]
        numbers += [float(dvh.dose_at_cc_gy(0.03)), dvh.outside_percent]
    else:
        numbers = [imaging.volume_cc(structure), *[math.nan] * 9]
    return structure.name, structure.standard_name, *(None if math.isnan(x) else round(float(x), 4) for x in numbers)


def _as_object(patient: Measured) -> dict[str, object]:
    structures = [
        dict(zip(COLUMNS, row.cells, strict=True)) | ({"plan": row.plan} if row.plan else {}) for row in patient.rows
    ]
    return {
        "id": patient.id,
        "course": patient.course,
        "structures": structures,
        "notes": patient.notes,
        "left_out": patient.fault,
    }


def _lines(patient: Measured) -> Iterator[str]:
    texts = ["structure", "standard name", *(["plan"] if patient.has_plans else [])]
    table = [[*texts, *_HEADINGS]]
    for row in patient.rows:
        name, standard_name, *numbers = row.cells
        words = [printable(str(word or "-")) for word in (name, standard_name, row.plan)[: len(texts)]]
        table.append([*words, *("-" if number is None else f"{number:.2f}" for number in numbers)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield printable(f"{patient.id} (doses in Gy)" + (f": {patient.course}" if patient.course else ""))
    for cells in table:
        yield "  ".join(
            cell.ljust(widths[i]) if i < len(texts) else cell.rjust(widths[i]) for i, cell in enumerate(cells)
        )
