"""RTPLAN files: approval, fractions, beams and prescriptions."""

from dataclasses import dataclass

from pydicom.dataset import Dataset

from rtfed.anatomy.names import MAX_PRESCRIPTION_GY
from rtfed.readers.dicom import files


@dataclass(frozen=True)
class Prescription:
    dose_gy: float
    roi_number: int | None
    description: str
    at_point: bool


@dataclass(frozen=True)
class Plan:
    path: str
    uid: str
    frame_uid: str
    label: str
    name: str
    status: str
    """APPROVED, UNAPPROVED or REJECTED; or QA for a plan that is not meant for the patient."""
    structure_set_uids: tuple[str, ...]
    fractions: int | None
    beams: frozenset[tuple[int, int]]
    """The fraction group and the number of each beam that gives dose."""
    prescriptions: tuple[Prescription, ...]

    @property
    def levels_gy(self) -> set[float]:
        """The prescribed doses. Those at points count only if there are no others: most are calculation points."""
        of_volumes = {entry.dose_gy for entry in self.prescriptions if not entry.at_point}
        return of_volumes or {entry.dose_gy for entry in self.prescriptions}

    def prescription_gy(self, roi_number: int | None, roi_name: str) -> float | None:
        """What the plan ties to one ROI, by its number or else by its name."""
        by_number = {
            entry.dose_gy for entry in self.prescriptions if roi_number is not None and entry.roi_number == roi_number
        }
        found = by_number or {
            entry.dose_gy
            for entry in self.prescriptions
            if not entry.at_point and entry.description.casefold() == roi_name.casefold() != ""
        }
        return found.pop() if len(found) == 1 else None


def read_plan(path: str) -> Plan:
    with files.reading(path):
        dataset = files.read(path)
        geometry = files.text(dataset, "RTPlanGeometry")
        groups = files.items(dataset, "FractionGroupSequence")
        if not (geometry or groups):
            raise files.Damaged("it is cut short")
        counts = [files.number(group, "NumberOfFractionsPlanned") or 0 for group in groups]
        for_checks = files.text(dataset, "PlanIntent") in ("VERIFICATION", "MACHINE_QA")
        return Plan(
            path,
            files.text(dataset, "SOPInstanceUID"),
            files.text(dataset, "FrameOfReferenceUID"),
            files.text(dataset, "RTPlanLabel"),
            files.text(dataset, "RTPlanName"),
            "QA" if for_checks else files.text(dataset, "ApprovalStatus").upper() or "UNAPPROVED",
            files.referenced_uids(dataset, "ReferencedStructureSetSequence"),
            int(sum(counts)) if counts and min(counts) > 0 else None,
            _treatment_beams(dataset, groups),
            _prescriptions(dataset, groups),
        )


def _treatment_beams(dataset: Dataset, groups: list[Dataset]) -> frozenset[tuple[int, int]]:
    for_imaging = {
        files.number(beam, "BeamNumber")
        for keyword in ("BeamSequence", "IonBeamSequence")
        for beam in files.items(dataset, keyword, opaque_parts=True)
        if files.text(beam, "TreatmentDeliveryType") in ("SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM")
    }
    return frozenset(
        (int(files.number(group, "FractionGroupNumber") or 1), int(beam.ReferencedBeamNumber))
        for group in groups
        for beam in files.items(group, "ReferencedBeamSequence")
        if beam.ReferencedBeamNumber not in for_imaging and files.number(beam, "BeamMeterset") != 0
    )


def _prescriptions(dataset: Dataset, groups: list[Dataset]) -> tuple[Prescription, ...]:
    found = []
    for reference in files.items(dataset, "DoseReferenceSequence"):
        dose_gy = files.number(reference, "TargetPrescriptionDose") or sum(
            files.number(share, "TargetPrescriptionDose") or 0
            for group in groups
            for share in files.items(group, "ReferencedDoseReferenceSequence")
            if files.number(share, "ReferencedDoseReferenceNumber") == files.number(reference, "DoseReferenceNumber")
        )
        if 0 < dose_gy <= MAX_PRESCRIPTION_GY and files.text(reference, "DoseReferenceType") != "ORGAN_AT_RISK":
            roi_number = files.number(reference, "ReferencedROINumber")
            at_point = files.text(reference, "DoseReferenceStructureType") in ("POINT", "COORDINATES")
            description = files.text(reference, "DoseReferenceDescription")
            found.append(Prescription(dose_gy, None if roi_number is None else int(roi_number), description, at_point))
    return tuple(found)
