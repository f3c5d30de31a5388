"""RTPLAN files, as they are written: approval, fraction groups, beams and dose references."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from pydicom.dataset import Dataset
from pydicom.uid import RTIonPlanStorage

from rtfed.readers.dicom import files
from rtfed.readers.dicom.beams import BRACHY_TECHNIQUES, Delivery, deliveries
from rtfed.readers.dicom.people import Person
from rtfed.schema.course import Modality, Technique, total

MISSING = "MISSING"
"""The status of a plan that is known only by its dose."""

Point = tuple[float, ...]
"""(z, y, x) in mm."""
Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Reference:
    """A dose for a target or a point. It may be the course's, a phase's, a beam's or a fraction's."""

    number: int | None
    dose_gy: float
    roi_number: int | None = None
    description: str = ""
    at_point: bool = False
    point_mm: Point | None = None


@dataclass(frozen=True)
class Group:
    """A fraction group."""

    number: int
    fractions: int | None = None
    beams: frozenset[int] = frozenset()
    """The numbers of the beams, or of the brachytherapy set-ups, that give dose."""
    beam_dose_gy: float | None = None
    """The sum of their stated doses, which by the standard is that of one fraction."""
    point_mm: Point | None = None
    """Where a lone brachytherapy set-up gives that dose."""
    shares_gy: Mapping[int | None, float | None] = field(default_factory=dict)
    """The dose references that it names, by number, each with this group's share if that is stated."""
    modalities: frozenset[Modality] = frozenset()
    techniques: frozenset[Technique] = frozenset()


@dataclass(frozen=True, eq=False)
class Plan:
    path: str
    uid: str
    frame_uid: str
    label: str
    name: str = ""
    status: str = MISSING
    """APPROVED, UNAPPROVED or REJECTED; or QA for a plan that is not meant for the patient."""
    structure_set_uids: tuple[str, ...] = ()
    groups: tuple[Group, ...] = (Group(1),)
    """Never none."""
    references: tuple[Reference, ...] = ()
    relations: Mapping[str, str] = field(default_factory=dict)
    """By another plan's UID, what that plan is to this one: PREDECESSOR, PRIOR, CONCURRENT or ALTERNATIVE."""
    person: Person = field(default_factory=Person)

    @property
    def fractions(self) -> int | None:
        return total([group.fractions for group in self.groups])

    @property
    def modalities(self) -> frozenset[Modality]:
        return frozenset().union(*(group.modalities for group in self.groups))

    @property
    def is_brachytherapy(self) -> bool:
        return "brachytherapy" in self.modalities


def read_plan(path: str) -> Plan:
    with files.reading(path):
        dataset = files.read(path)
        geometry = files.text(dataset, "RTPlanGeometry")
        stated = files.items(dataset, "FractionGroupSequence")
        if not (geometry or stated):
            raise files.Damaged("it is cut short")
        beams = deliveries(dataset)
        groups = tuple(_group(item, place, dataset, beams) for place, item in enumerate(stated or [Dataset()], 1))
        groups = (
            tuple(group for group in groups if group.beams) or groups
        )  # Set-up fields may have a group of their own.
        relations = {
            files.text(other, "ReferencedSOPInstanceUID"): files.text(other, "RTPlanRelationship").upper()
            for other in files.items(dataset, "ReferencedRTPlanSequence")
        }
        intent = files.text(dataset, "PlanIntent")
        for_checks = intent in ("VERIFICATION", "MACHINE_QA") or "VERIFIED_PLAN" in relations.values()
        return Plan(
            path,
            files.text(dataset, "SOPInstanceUID"),
            files.text(dataset, "FrameOfReferenceUID"),
            files.text(dataset, "RTPlanLabel"),
            files.text(dataset, "RTPlanName"),
            "QA" if for_checks else files.text(dataset, "ApprovalStatus").upper() or "UNAPPROVED",
            files.referenced_uids(dataset, "ReferencedStructureSetSequence"),
            groups,
            _references(dataset, groups),
            relations,
            Person.of(dataset),
        )


def _group(item: Dataset, place: int, plan: Dataset, beams: Mapping[float | None, Delivery]) -> Group:
    setups = files.items(item, "ReferencedBrachyApplicationSetupSequence")
    doses_gy = {
        int(beam.ReferencedBeamNumber): files.number(beam, "BeamDose")
        for beam in files.items(item, "ReferencedBeamSequence")
        if not beams.get(beam.ReferencedBeamNumber, Delivery()).for_imaging and files.number(beam, "BeamMeterset") != 0
    }
    used = [beams.get(number, Delivery()) for number in doses_gy] or [b for b in beams.values() if not b.for_imaging]
    if setups or files.text(plan, "BrachyTreatmentType"):
        used = [Delivery("brachytherapy", BRACHY_TECHNIQUES.get(files.text(plan, "BrachyTreatmentType").upper()))]
        for setup in setups:
            number = files.integer(setup, "ReferencedBrachyApplicationSetupNumber") or 0
            doses_gy[number] = files.number(setup, "BrachyApplicationSetupDose")
    modalities = _all_stated(delivery.modality for delivery in used)
    if not modalities and files.text(plan, "SOPClassUID") == RTIonPlanStorage:
        modalities = frozenset(["ion"])
    return Group(
        files.integer(item, "FractionGroupNumber") or place,
        max(files.integer(item, "NumberOfFractionsPlanned") or 0, 0) or None,
        frozenset(doses_gy),
        total([dose_gy if dose_gy and dose_gy > 0 else None for dose_gy in doses_gy.values()]),
        _point(setups[0], "BrachyApplicationSetupDoseSpecificationPoint") if len(setups) == 1 else None,
        {
            files.integer(share, "ReferencedDoseReferenceNumber"): files.number(share, "TargetPrescriptionDose")
            for share in files.items(item, "ReferencedDoseReferenceSequence")
        },
        modalities,
        _all_stated(delivery.technique for delivery in used),
    )


def _all_stated(kinds: Iterable[Kind | None]) -> frozenset[Kind]:
    found = set(kinds)
    return frozenset() if None in found else frozenset(kind for kind in found if kind is not None)


def _point(item: Dataset, keyword: str) -> Point | None:
    return tuple(files.numbers(item, keyword, 3)[::-1].tolist()) if item.get(keyword) else None


def _references(dataset: Dataset, groups: tuple[Group, ...]) -> tuple[Reference, ...]:
    found = []
    for item in files.items(dataset, "DoseReferenceSequence"):
        number = files.integer(item, "DoseReferenceNumber")
        shares_gy = sum(group.shares_gy.get(number) or 0 for group in groups)
        dose_gy = files.number(item, "TargetPrescriptionDose") or shares_gy
        if dose_gy > 0 and files.text(item, "DoseReferenceType") != "ORGAN_AT_RISK":
            found.append(
                Reference(
                    number,
                    dose_gy,
                    files.integer(item, "ReferencedROINumber"),
                    files.text(item, "DoseReferenceDescription"),
                    files.text(item, "DoseReferenceStructureType") in ("POINT", "COORDINATES"),
                    _point(item, "DoseReferencePointCoordinates"),
                )
            )
    return tuple(found)
