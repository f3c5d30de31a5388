"""Reads one patient from their DICOM files."""

import filecmp
import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from rtfed.dosimetry.grid import Volume
from rtfed.readers.dicom import anatomy, files, images, linking, structure_sets, volumes
from rtfed.readers.dicom.doses import DoseHeader, read_dose, read_dose_header
from rtfed.readers.dicom.linking import Course
from rtfed.readers.dicom.plans import Plan, read_plan
from rtfed.readers.dicom.structure_sets import Roi, StructureSetHeader
from rtfed.schema.cohort_settings import PlanChoice, StructureMapping
from rtfed.schema.patient import DicomOrigin, Patient, Unusable
from rtfed.schema.targets import Planned

PEAK_OVER_PRESCRIPTION = 0.8, 2.0
"""Where the highest dose of a whole course lies, up to that of radiosurgery."""

_SERIES_TAGS = 0x0020_000E, 0x0020_0011, 0x0020_0013

Header = TypeVar("Header", DoseHeader, Plan, StructureSetHeader)
Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Found:
    """A file, by its first tags."""

    path: str
    state: str
    """Changes when the file is written."""
    kind: str
    """The modality, if known."""
    patient_id: str = ""
    fault: str = ""
    """Of a file that is too damaged to say whose it is."""


class DoubtfulDose(Unusable):
    """The dose may not be that of the whole course. `patient` has it as stored: fit to show, not to learn from."""

    patient: Patient


def read_patient(patient_id: str, found: list[Found], mapping: StructureMapping, choice: PlanChoice) -> Patient:
    try:
        return _read(patient_id, found, mapping, choice)
    except MemoryError as error:
        raise Unusable("their files do not fit into this computer's memory.") from error


def read_for_prediction(patient_id: str, found: list[Found], mapping: StructureMapping, choice: PlanChoice) -> Patient:
    """As `read_patient`, but a fault of the dose, or of the choice among plans, costs only the dose."""
    try:
        return read_patient(patient_id, found, mapping, choice)
    except Unusable as fault:
        undosed = [file for file in found if file.kind != "RTDOSE"]
        if undosed == found:
            raise
        patient = read_patient(patient_id, undosed, mapping, choice)
        return replace(patient, imaging=replace(patient.require_imaging(), dose_fault=str(fault)))


def _read(patient_id: str, found: list[Found], mapping: StructureMapping, choice: PlanChoice) -> Patient:
    def paths(kind: str) -> tuple[str, ...]:
        return tuple(file.path for file in found if file.kind == kind and not file.fault)

    sets = _distinct(paths("RTSTRUCT"), structure_sets.read_structure_set_header)
    doses = _distinct(paths("RTDOSE"), read_dose_header)
    plans = _distinct(paths("RTPLAN"), read_plan)
    for file in found:
        if file.fault and (file.kind.startswith("RT") or not (file.kind or (sets and doses and plans))):
            raise Unusable(file.fault)
    if not sets:
        raise Unusable("there is no structure set (RTSTRUCT). Export it too.")
    notes = [f"Not used: {file.fault}" for file in found if file.fault]
    courses = linking.choose_courses(plans, doses, choice, notes)
    chosen, frame_uid = linking.choose_structure_set(sets, courses, notes)
    used = [plan for course in courses for plan in course.plans]
    origin = DicomOrigin(frame_uid, chosen.study_uid, chosen.uid, tuple(plan.uid for plan in used), chosen.details)
    ct, pet = (images.Scans(kind, paths(kind), frame_uid, chosen.series_uids) for kind in ("CT", "PT"))

    rois = structure_sets.read_rois(chosen.path)
    planned = _planned(rois, used, chosen)
    highest_gy = anatomy.highest_named_gy(patient_id, rois, mapping) if len(courses) == 1 else 0
    doubts: list[str] = []
    parts = [_course_dose(course, highest_gy, notes, doubts) for course in courses if course.doses]
    dose = reduce(volumes.add, parts) if parts else None
    imaging = replace(
        anatomy.imaging_of(
            patient_id, rois, mapping, planned, frame_uid=frame_uid, path=chosen.path, ct=ct, dose=dose, notes=notes
        ),
        fractions=_total([plan.fractions for plan in used]),
        load_ct=ct.read if ct.paths else None,
        load_pet=pet.read if pet.paths else None,
        origin=origin,
    )
    # Not the doses' UIDs: planning systems give one to different doses, and anonymisers give a dose new ones.
    marks = {header.uid for header in sets} | {plan.uid for plan in plans} | {structure_sets.digest(rois)}
    marks |= {hashlib.sha256(part.values.data).hexdigest() for part in parts}
    patient = Patient(patient_id, imaging, marks=frozenset(marks - {""}), notes=tuple(notes))
    if doubts:
        doubt = DoubtfulDose(doubts[0])
        doubt.patient = patient
        raise doubt
    return patient


def _distinct(paths: Sequence[str], read: Callable[[str], Header | None]) -> list[Header]:
    """Each object once. Content decides: different files share a UID, and each export may give a dose a new one."""
    kept: dict[object, list[Header]] = defaultdict(list)
    for header in filter(None, map(read, paths)):
        alike = kept[replace(header, path="", uid="") if isinstance(header, DoseHeader) else header.uid]
        if not any(_same_content(header.path, other.path) for other in alike):
            alike.append(header)
    return [header for headers in kept.values() for header in headers]


def _same_content(path: str, other: str) -> bool:
    with files.reading(path):
        if filecmp.cmp(path, other, shallow=False):
            return True
        elements = [element for element in files.read(path) if _is_content(element.tag)]
    with files.reading(other):
        return elements == [element for element in files.read(other) if _is_content(element.tag)]


def _is_content(tag: int) -> bool:
    """A second export differs in its dates, its series, its groups' lengths and its private tags."""
    group, element = divmod(tag, 0x10000)
    return group > 0x0008 and group % 2 == 0 and element != 0 and tag not in _SERIES_TAGS


def _total(parts: Sequence[Number | None]) -> Number | None:
    """Over sequential plans; None unless every plan states its part."""
    return sum(filter(None, parts)) if parts and all(parts) else None


def _planned(rois: list[Roi], plans: list[Plan], header: StructureSetHeader) -> Planned:
    def planned_gy(roi: Roi, plan: Plan) -> float | None:
        return plan.prescription_gy(roi.number if header.uid in plan.structure_set_uids else None, roi.name)

    totals = [_total([planned_gy(roi, plan) for plan in plans]) for roi in rois]
    top_gy = _total([max(plan.levels_gy, default=None) for plan in plans])
    return Planned(
        {position: total for position, total in enumerate(totals) if total},
        tuple(plans[0].levels_gy) if len(plans) == 1 else (top_gy,) if top_gy else (),
        any(all(entry.at_point for entry in plan.prescriptions) for plan in plans),
    )


def _course_dose(course: Course, target_gy: float, notes: list[str], doubts: list[str]) -> Volume:
    """The dose of all fractions. `target_gy` stands in for a prescription that the plan lacks; 0 is unknown."""
    headers = linking.dose_files(course)
    dose = reduce(volumes.add, (read_dose(header.path) for header in headers))
    path, label, peak_gy = headers[0].path, headers[0].summation, float(dose.values.max())
    if not peak_gy:
        raise Unusable(f"{path}: the dose is zero everywhere. Calculate it, and export it again.")
    if headers[0].dose_type == "EFFECTIVE":
        notes.append("The dose is biologically weighted (EFFECTIVE), not physical.")
    if label == "BEAM":
        notes.append(f"The dose is the sum of {len(headers)} beam doses.")
        if not any(plan.beams for plan in course.plans):
            doubts.append(f"{path} is a beam dose, and no plan says whether all beams are there. Export the plan.")
    fractions = _total([plan.fractions for plan in course.plans])
    prescribed_gy = _total([max(plan.levels_gy, default=None) for plan in course.plans]) or target_gy
    low, high = (prescribed_gy * factor for factor in PEAK_OVER_PRESCRIPTION)
    whole = fractions == 1 or low <= peak_gy <= high
    single = fractions is not None and fractions > 1 and low <= peak_gy * fractions <= high
    if label not in ("FRACTION", ""):
        if single and not whole:
            doubts.append(f"{path} is labelled {label}, but its {peak_gy:.3g} Gy are one fraction's. Export the total.")
    elif whole == single:
        doubts.append(
            f"{path} is labelled {label or 'with no summation type'}, and no prescription tells whether its "
            f"{peak_gy:.3g} Gy are one fraction's or the whole course's. Export the plan and its total dose."
        )
    elif single and fractions:
        notes.append(f"The {label} dose is one fraction's, by the prescription, and is multiplied by {fractions}.")
        return Volume(dose.grid, dose.values * np.float32(fractions))
    else:
        notes.append(f"The {label} dose is the whole course's, by the plan or the prescription.")
    return dose
