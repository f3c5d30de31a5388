"""Writes a patient who is made of voxels as DICOM-RT, as a planning system would export them."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.tag import Tag
from pydicom.uid import RTPlanStorage, RTStructureSetStorage

from rtfed.arrays import BoolArray, IntArray
from rtfed.dosimetry.geometry import Shape
from rtfed.dosimetry.grid import Grid
from rtfed.readers.dicom.writing import decimal, item, new_object, reference, save, write_dose
from rtfed.schema.patient import DicomOrigin, Imaging, Patient, Structure

LABEL = "Simulated"


def write_dicom(patient: Patient, folder: Path) -> None:
    """`RS.dcm`, `RP.dcm` and, if there is a dose, `RD.dcm`. Contours follow the voxels' edges, so they read back as
    the same voxels. The body becomes one more structure, "External", unless it is one already."""
    imaging = patient.require_imaging()
    structures = list(imaging.structures)
    if imaging.body is not None and not any(structure.region is imaging.body for structure in structures):
        structures.append(Structure("External", "External", imaging.body))
    voxels = b"".join(structure.region.voxels(imaging.grid).tobytes() for structure in structures)
    seed = hashlib.sha256(patient.id.encode() + voxels).digest()
    frame, study, structure_set, plan = (
        f"2.25.{int.from_bytes(hashlib.sha256(seed + bytes([kind])).digest()[:16])}" for kind in range(4)
    )
    origin = DicomOrigin(frame, study, structure_set, (plan,), {"PatientName": f"{LABEL}^Patient"})
    save(_structure_set(patient.id, origin, imaging, structures), folder / "RS.dcm")
    save(_plan(patient.id, origin, structures, imaging.fractions), folder / "RP.dcm")
    if imaging.dose is not None:
        write_dose(folder / "RD.dcm", imaging.dose, patient.id, origin, comment=f"{LABEL}: not for clinical use")


def _structure_set(patient_id: str, origin: DicomOrigin, imaging: Imaging, structures: Sequence[Structure]) -> Dataset:
    dataset = new_object(RTStructureSetStorage, "RTSTRUCT", origin.structure_set_uid, patient_id, origin)
    dataset.StructureSetLabel, dataset.StructureSetDate, dataset.StructureSetTime = LABEL, "", ""
    dataset.ReferencedFrameOfReferenceSequence = [item(FrameOfReferenceUID=origin.frame_uid)]
    dataset.StructureSetROISequence, dataset.ROIContourSequence, dataset.RTROIObservationsSequence = [], [], []
    for number, structure in enumerate(structures, 1):
        kind = "EXTERNAL" if structure.region is imaging.body else "PTV" if structure.prescription_gy else "ORGAN"
        dataset.StructureSetROISequence.append(
            item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=origin.frame_uid,
                ROIName=structure.name,
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        )
        contours = list(_contours(structure.region.voxels(imaging.grid), imaging.grid))
        dataset.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=contours))
        dataset.RTROIObservationsSequence.append(
            item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=kind, ROIInterpreter="")
        )
    return dataset


def _plan(patient_id: str, origin: DicomOrigin, structures: Sequence[Structure], fractions: int | None) -> Dataset:
    dataset = new_object(RTPlanStorage, "RTPLAN", origin.plan_uids[0], patient_id, origin)
    dataset.RTPlanLabel, dataset.RTPlanDate, dataset.RTPlanTime, dataset.RTPlanGeometry = LABEL, "", "", "PATIENT"
    dataset.PlanIntent, dataset.ApprovalStatus = "RESEARCH", "UNAPPROVED"
    dataset.ReferencedStructureSetSequence = [reference(RTStructureSetStorage, origin.structure_set_uid)]
    dataset.FractionGroupSequence = [
        item(
            FractionGroupNumber=1,
            NumberOfFractionsPlanned=fractions,
            NumberOfBeams=0,
            NumberOfBrachyApplicationSetups=0,
        )
    ]
    dataset.DoseReferenceSequence = [
        item(
            DoseReferenceNumber=number,
            ReferencedROINumber=number,
            DoseReferenceStructureType="VOLUME",
            DoseReferenceType="TARGET",
            TargetPrescriptionDose=decimal(structure.prescription_gy),
        )
        for number, structure in enumerate(structures, 1)
        if structure.prescription_gy
    ]
    return dataset


def _contours(voxels: IntArray, grid: Grid) -> Iterator[Dataset]:
    mask = Shape(grid, voxels).mask
    (z0, y0, x0), (dz, dy, dx) = grid.origin_mm, grid.spacing_mm
    ys = [decimal(y0 + (row - 0.5) * dy) for row in range(grid.shape[1] + 1)]
    xs = [decimal(x0 + (column - 0.5) * dx) for column in range(grid.shape[2] + 1)]
    for layer in np.flatnonzero(mask.any(axis=(1, 2))):
        z = decimal(z0 + layer * dz)
        for outline in _outlines(mask[layer]):
            points = "\\".join(f"{xs[column]}\\{ys[row]}\\{z}" for row, column in outline)
            yield _as_written(
                ContourGeometricType="CLOSED_PLANAR",
                ContourSlabThickness=decimal(dz),
                NumberOfContourPoints=str(len(outline)),
                ContourData=points,
            )


def _as_written(**values: str) -> Dataset:
    """An item that pydicom writes as it is. Parsing each coordinate, only to print it again, would take far longer."""
    padded = {Tag(keyword): (text + " " * (len(text) % 2)).encode() for keyword, text in values.items()}
    dataset = Dataset({tag: RawDataElement(tag, None, len(raw), raw, 0, True, True) for tag, raw in padded.items()})
    dataset.set_original_encoding(True, True, "iso8859")
    return dataset


def _outlines(mask: BoolArray) -> Iterator[list[tuple[int, int]]]:
    """The corners of each outline, as (row, column) of the pixel whose first corner it is.

    Along each grid line the corners pair up into edges. Where two pixels touch diagonally there are two corners.
    """
    padded = np.pad(mask, 1).astype(np.int8)
    counts = np.abs(np.diff(np.diff(padded, axis=0), axis=1))
    rows, columns = (np.repeat(index, counts[counts > 0]) for index in np.nonzero(counts))
    by_column = np.argsort(columns, kind="stable")
    partner_in_column = np.empty_like(by_column)
    partner_in_column[by_column] = by_column[np.arange(len(by_column)) ^ 1]
    corners, vertical = list(zip(rows.tolist(), columns.tolist(), strict=True)), partner_in_column.tolist()
    seen: set[int] = set()
    for corner in range(len(corners)):
        outline = []
        while corner not in seen:
            seen |= {corner, corner ^ 1}
            outline += [corners[corner], corners[corner ^ 1]]
            corner = vertical[corner ^ 1]
        if outline:
            yield outline
