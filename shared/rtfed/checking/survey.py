"""Reads every patient's contours and dose once, and keeps the little that a check needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import joblib

from rtfed.anatomy.names import BODY_NAMES, TARGET, unsided
from rtfed.events import progress
from rtfed.schema.patient import Imaging, Record, Structure, Unusable

TARGET_MEAN_OVER_PRESCRIPTION = (0.9, 1.35)
"""The upper end allows for stereotactic plans, and for a boost inside the target."""
OUTSIDE_PERCENT = 1.0
_FEWEST_FOR_WORKERS = 12


@dataclass(frozen=True)
class Named:
    name: str
    standard_name: str | None
    prescription_gy: float | None
    doubt: str | None
    """Why a study that needs this structure would lose the patient."""


@dataclass(frozen=True)
class Survey:
    id: str
    fault: str | None = None
    structures: tuple[Named, ...] = ()
    measures: Mapping[str, float] = field(default_factory=dict)
    """Volumes and doses, by a label with the unit."""
    remarks: tuple[str, ...] = ()
    marks: frozenset[str] = frozenset()


def survey_all(records: Sequence[Record]) -> list[Survey]:
    if not records:
        return []
    workers = joblib.Parallel(n_jobs=-1 if len(records) >= _FEWEST_FOR_WORKERS else 1, return_as="generator")
    return list(progress(workers(map(joblib.delayed(survey), records)), "Looking at contours and doses", len(records)))


def survey(record: Record) -> Survey:
    try:
        patient = record.load()
        imaging = patient.require_imaging()
        named = tuple(Named(s.name, s.standard_name, s.prescription_gy, _doubt(s, imaging)) for s in imaging.structures)
        sound = [structure for structure, name in zip(imaging.structures, named, strict=True) if not name.doubt]
        measures, remarks = _measured(imaging, sound)
    except Unusable as error:
        return Survey(record.id, str(error))
    except OSError as error:
        return Survey(record.id, f"{error.filename}: {error.strerror}.")
    doubts = dict.fromkeys(structure.doubt for structure in named if structure.doubt)
    return Survey(record.id, None, named, measures, (*patient.notes, *doubts, *remarks), patient.marks)


def _doubt(structure: Structure, imaging: Imaging) -> str | None:
    try:
        if structure.standard_name == TARGET:
            Imaging(imaging.grid, (structure,)).targets  # noqa: B018
        elif structure.standard_name and structure.standard_name not in BODY_NAMES:
            imaging.organ(structure.standard_name)
    except Unusable as error:
        return str(error)
    return None


def _measured(imaging: Imaging, structures: Sequence[Structure]) -> tuple[dict[str, float], list[str]]:
    measures: dict[str, float] = {}
    leftward_mm: dict[str, float] = {}
    remarks = []
    dose = imaging.dose
    highest_gy = max((s.prescription_gy or 0 for s in structures), default=0)
    for structure in structures:
        organ, prescription_gy = structure.standard_name, structure.prescription_gy
        if not prescription_gy and (organ is None or organ in BODY_NAMES):
            continue
        voxels = structure.region.voxels(imaging.grid)
        label = "All targets (cc)" if prescription_gy else f"{organ} (cc)"
        measures[label] = measures.get(label, 0) + len(voxels) * imaging.grid.voxel_cc
        if organ and organ != unsided(organ):
            leftward_mm[organ] = float(imaging.grid.voxels_to_mm(voxels)[:, 2].mean())
        if dose is None:
            continue
        dvh = structure.region.dvh(dose)
        if dvh.outside_percent > OUTSIDE_PERCENT:
            remarks.append(f'{dvh.outside_percent:.0f}% of "{structure.name}" lies outside the dose grid.')
        least, most = TARGET_MEAN_OVER_PRESCRIPTION
        if prescription_gy and (dvh.mean_gy < least * prescription_gy or dvh.mean_gy > most * highest_gy):
            remarks.append(
                f'"{structure.name}" is prescribed {prescription_gy:g} Gy, but its mean dose is {dvh.mean_gy:.1f} Gy.'
            )
    if dose is None:
        remarks.append("there is no dose.")
    else:
        measures["Maximum dose (Gy)"] = float(dose.values.max())
    for organ, left_mm in leftward_mm.items():
        right = f"{unsided(organ)}_R"
        # The heart's chambers lie one behind the other as much as side by side.
        if left_mm < leftward_mm.get(right, left_mm) and not organ.startswith(("Atrium", "Ventricle")):
            remarks.append(f"{organ} lies to the patient's right of {right}. Are their names swapped?")
    return measures, remarks
