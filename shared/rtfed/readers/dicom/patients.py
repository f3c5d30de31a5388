"""Reads one patient from their DICOM files."""

from dataclasses import dataclass, replace
from functools import partial

from rtfed.readers.dicom import anatomy, choosing, copies, courses, images, linking, naming, people, structure_sets
from rtfed.readers.dicom.control_points import read_fields, read_position
from rtfed.readers.dicom.doses import read_dose_header, with_planes_stacked
from rtfed.readers.dicom.linking import Part
from rtfed.readers.dicom.people import Person, Sighting
from rtfed.readers.dicom.plans import MISSING, read_plan
from rtfed.readers.dicom.structure_sets import StructureSetHeader
from rtfed.schema.beams import Field
from rtfed.schema.cohort_settings import CourseSettings, StructureMapping
from rtfed.schema.patient import DicomOrigin, Patient, Unusable
from rtfed.schema.targets import Planned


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


@dataclass(frozen=True)
class Export:
    """One patient's files, with their own settings. Calling it reads them."""

    patient_id: str
    found: tuple[Found, ...]
    mapping: StructureMapping
    settings: CourseSettings
    dose_optional: bool = False
    """For a prediction: a fault of the dose, or of the choice among plans, costs only the dose."""

    def __call__(self) -> Patient:
        try:
            return self._read()
        except MemoryError as error:
            raise Unusable("their files do not fit into this computer's memory.") from error
        except Unusable as fault:
            undosed = tuple(file for file in self.found if file.kind != "RTDOSE")
            if not self.dose_optional or undosed == self.found:
                raise
            patient = replace(self, found=undosed)()
            return replace(patient, imaging=replace(patient.require_imaging(), dose_fault=str(fault)))

    def using(self, name: str) -> "Export":
        """With this plan alone, whatever the settings choose or say of their choice."""
        return replace(self, settings=self.settings.model_copy(update={"use": (name,), "fractions": None}))

    def each_plan(self) -> dict[str, "Export"]:
        """Every plan and every planning system's sum that has a dose, by a name that tells it from the others."""
        return {name: self.using(part.path) for name, part in self.dosed_plans().items()}

    def dosed_plans(self) -> dict[str, Part]:
        """The same, from the files' headers alone."""
        _, singles, sums = self._linked([])
        dosed = [part for part in (*singles, *sums) if part.doses]
        return {choosing.name_of(part, dosed): part for part in dosed}

    def plan_paths(self) -> tuple[str, ...]:
        return self._paths("RTPLAN")

    def _wanted(self) -> list[Found]:
        return [file for file in self.found if not any(naming.lies_in(file.path, no) for no in self.settings.without)]

    def _paths(self, kind: str) -> tuple[str, ...]:
        return tuple(file.path for file in self._wanted() if file.kind == kind and not file.fault)

    def _linked(self, notes: list[str]) -> tuple[list[StructureSetHeader], list[Part], list[Part]]:
        """The structure sets, the single plans and the sums, from the files' headers."""
        sets = copies.distinct(self._paths("RTSTRUCT"), structure_sets.read_structure_set_header)
        doses = with_planes_stacked(copies.distinct(self._paths("RTDOSE"), read_dose_header))
        plans = copies.distinct(self._paths("RTPLAN"), read_plan)
        for file in (file for file in self._wanted() if file.fault):
            if file.kind.startswith("RT") or not (file.kind or (sets and doses and plans)):
                raise Unusable(file.fault)
            notes.append(f"Not used: {file.fault}")
        if not sets:
            raise Unusable("there is no structure set (RTSTRUCT). Export it too.")
        if not self.settings.one_person:
            seen = [Sighting(one.path, Person.described(one.details), "".join(one.frame_uids[:1])) for one in sets]
            seen += [Sighting(plan.path, plan.person, plan.frame_uid) for plan in plans]
            seen += [Sighting(dose.path, dose.person, dose.frame_uid) for dose in doses]
            people.require_one_person(self.patient_id, seen)
        if not doses and self._paths("RTDOSE"):
            notes.append("The dose files hold DVHs or errors alone, and no dose grid.")
        return sets, *linking.link_doses(plans, doses, notes)

    def _read(self) -> Patient:
        notes: list[str] = []
        settings, alike = self.settings, partial(courses.treat_the_same_place, self.settings)
        sets, singles, sums = self._linked(notes)
        parts = choosing.choose_parts(singles, sums, settings.use, alike, notes)
        parts.sort(key=lambda part: -sum(plan.fractions or 0 for plan in part.plans))  # The main phase comes first.
        used, frame_uid = linking.structure_sets_of(sets, parts, settings.structure_set, notes)
        rois, roi_names = copies.joined_rois(used, notes)
        on_this_scan = [roi for roi in rois if roi.frame_uid in (frame_uid, "")]
        named_gy = anatomy.highest_named_gy(self.patient_id, on_this_scan, self.mapping)
        if settings.use == "sum":
            choosing.require_each_once(parts, alike, named_gy)
        given = courses.work_out(parts, roi_names, named_gy, settings, notes)

        course, main = given.course, used[0]
        tied_gy = {
            place: course.targets_gy[roi.name] for place, roi in enumerate(rois) if roi.name in course.targets_gy
        }
        counts = course.fractions, *(phase.fractions for phase in course.phases)
        ct, pet = (
            images.Scans(kind, self._paths(kind), frame_uid, main.series_uids, settings.without)
            for kind in ("CT", "PT")
        )
        imaging = anatomy.imaging_of(
            self.patient_id,
            rois,
            self.mapping,
            Planned(tied_gy, course.levels_gy, course.at_points, {*filter(None, counts)}),
            frame_uid=frame_uid,
            path=main.path,
            ct=ct,
            dose=given.dose,
            notes=notes,
        )
        plan_uids = tuple(plan.uid for part in parts for plan in part.plans if plan.status != MISSING)
        dosed = [plan for part in parts if part.doses or given.dose is None for plan in part.plans]
        plan_paths = [plan.path for plan in dosed if plan.status != MISSING]
        load_fields = partial(_fields, plan_paths, len(dosed), course.fractions, ct)
        imaging = replace(
            imaging,
            load_fields=load_fields if plan_paths else None,
            load_position=partial(read_position, plan_paths, ct.position),
            fractions=course.even_fractions,
            load_ct=ct.read if ct.paths else None,
            load_pet=pet.read if pet.paths else None,
            origin=DicomOrigin(frame_uid, main.study_uid, main.uid, plan_uids, main.details),
        )
        exported = {part.plan.uid for part in singles if part.plan.status != MISSING}
        # Not the doses' UIDs: planning systems give one to different doses, and anonymisers give a dose new ones.
        marks = {header.uid for header in sets} | exported | {structure_sets.digest(rois)} | given.marks
        patient = Patient(
            self.patient_id,
            imaging,
            marks=frozenset(marks - {""}),
            notes=tuple(dict.fromkeys(notes)),
            course=course if exported or course.fractions else None,
        )
        if given.doubts:
            doubt = DoubtfulDose(given.doubts[0])
            doubt.patient = patient
            raise doubt
        return patient


def _fields(paths: list[str], plans: int, fractions: int | None, ct: images.Scans) -> tuple[Field, ...]:
    if len(paths) < plans:
        raise Unusable("the dose holds plans that were not exported. Export every RTPLAN of it.")
    return read_fields(paths, fractions, ct.position)
