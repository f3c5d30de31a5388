"""RTSTRUCT files: the contours of each ROI, plane by plane."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydicom.dataset import Dataset

from rtfed.arrays import FloatArray
from rtfed.dosimetry.contours import Plane
from rtfed.readers.dicom import files
from rtfed.readers.dicom.volumes import MAX_COORDINATE_MM, SAME_POSITION_MM
from rtfed.schema.patient import Unusable

MAX_ROIS = 2000
MAX_POINTS = 20_000_000
MAX_POINTS_IN_PLANE = 200_000
MAX_CONTOUR_TILT_MM = 0.5
_BEFORE_CONTOURS = 0x3006_0038
_DETAILS = (
    *("PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)


@dataclass(frozen=True)
class StructureSetHeader:
    path: str
    uid: str
    frame_uids: tuple[str, ...]
    """Of its ROIs, the most common first."""
    label: str
    study_uid: str
    series_uids: tuple[str, ...]
    """Of the images on which it was drawn."""
    details: Mapping[str, str]


@dataclass(frozen=True)
class Roi:
    number: int
    name: str
    frame_uid: str
    is_external: bool
    planes: tuple[Plane, ...]
    """Ascending. None if the ROI encloses nothing."""
    thickness_mm: float | None
    """Of its slices, which few files state."""


def read_structure_set_header(path: str) -> StructureSetHeader:
    with files.reading(path):
        dataset = files.read(path, _BEFORE_CONTOURS)
        if "StructureSetROISequence" not in dataset:
            raise files.Damaged("it has no list of structures")
        rois = files.items(dataset, "StructureSetROISequence")
        if len(rois) > MAX_ROIS:
            raise Unusable(f"{path} has {len(rois):,} structures; the limit is {MAX_ROIS:,}.")
        frames = files.items(dataset, "ReferencedFrameOfReferenceSequence")
        used = Counter(files.text(roi, "ReferencedFrameOfReferenceUID") for roi in rois)
        stated = [uid for uid, _ in used.most_common() if uid]
        stated = stated or [uid for item in (dataset, *frames) if (uid := files.text(item, "FrameOfReferenceUID"))]
        series_uids = tuple(
            files.text(series, "SeriesInstanceUID")
            for frame in frames
            for study in files.items(frame, "RTReferencedStudySequence")
            for series in files.items(study, "RTReferencedSeriesSequence")
        )
        return StructureSetHeader(
            path,
            files.text(dataset, "SOPInstanceUID"),
            tuple(stated),
            files.text(dataset, "StructureSetLabel"),
            files.text(dataset, "StudyInstanceUID"),
            series_uids,
            {keyword: files.text(dataset, keyword) for keyword in _DETAILS},
        )


def read_rois(path: str) -> list[Roi]:
    """In the file's order. Its three lists are joined by ROI number, never by position."""
    with files.reading(path):
        dataset = files.read(path)
        if "ROIContourSequence" not in dataset:
            raise files.Damaged("it ends before its contours")
        _check_points(files.unparsed(dataset, "ROIContourSequence").count(b"\\") // 3, path)  # Before parsing.
        listed = files.items(dataset, "StructureSetROISequence")
        contours: dict[int, list[Dataset]] = {int(roi.ROINumber): [] for roi in listed}
        if len(contours) < len(listed):
            raise files.Damaged("two of its structures have one number")
        for item in files.items(dataset, "ROIContourSequence"):
            contours.get(int(item.ReferencedROINumber), []).extend(files.items(item, "ContourSequence"))
        _check_points(sum(_stored_points(contour) for of_roi in contours.values() for contour in of_roi), path)
        external = {
            files.number(observation, "ReferencedROINumber")
            for observation in files.items(dataset, "RTROIObservationsSequence")
            if files.text(observation, "RTROIInterpretedType").upper() == "EXTERNAL"
        }
        rois = []
        for item in listed:
            number, name = int(item.ROINumber), files.text(item, "ROIName")
            planes = _planes(contours[number], f'{path}, structure "{name}"')
            thickness_mm = files.number(contours[number][0], "ContourSlabThickness") if planes else None
            frame_uid = files.text(item, "ReferencedFrameOfReferenceUID")
            rois.append(Roi(number, name or f"ROI {number}", frame_uid, number in external, planes, thickness_mm))
        return rois


def digest(rois: list[Roi]) -> str:
    """The same for the same contours, whatever they and their file are called."""
    planes = sorted(hashlib.sha256(plane.edges.data).digest() for roi in rois for plane in roi.planes)
    return hashlib.sha256(b"".join(planes)).hexdigest()


def _check_points(count: int, path: str) -> None:
    if count > MAX_POINTS:
        raise Unusable(f"{path} has more than the limit of {MAX_POINTS:,} contour points.")


def _stored_points(contour: Dataset) -> int:
    return (files.unparsed(contour, "ContourData").count(b"\\") + 1) // 3


def _planes(contours: list[Dataset], where: str) -> tuple[Plane, ...]:
    outlines = [points for contour in contours if (points := _closed_outline(contour, where)) is not None]
    grouped: list[tuple[float, dict[bytes, FloatArray]]] = []
    for z_mm, points in sorted(((float(points[:, 2].mean()), points) for points in outlines), key=lambda pair: pair[0]):
        if not grouped or z_mm - grouped[-1][0] > 2 * SAME_POSITION_MM:
            grouped.append((round(z_mm, 6), {}))
        grouped[-1][1][points[:, :2].tobytes()] = points[:, 1::-1]  # A contour stored twice must not cancel itself.
    planes = [Plane.of_outlines(z_mm, list(distinct.values())) for z_mm, distinct in grouped]
    if any(len(plane.edges) > MAX_POINTS_IN_PLANE for plane in planes):
        raise Unusable(f"{where}: a plane has more than the limit of {MAX_POINTS_IN_PLANE:,} contour points.")
    return tuple(plane for plane in planes if plane.area_mm2 > 1e-9)


def _closed_outline(contour: Dataset, where: str) -> FloatArray | None:
    """One row (x, y, z) for each vertex; None for points and lines, which enclose nothing."""
    kind, stored = files.raw_text(contour, "ContourGeometricType"), _stored_points(contour)
    if kind in ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR"):
        return None
    if kind not in ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR"):
        raise files.Damaged("a contour is of no known type")
    if int(files.raw_text(contour, "NumberOfContourPoints") or stored) != stored:
        raise files.Damaged("a contour does not have its stated number of points")
    if stored < 3:
        return None
    points = files.numbers(contour, "ContourData", 3 * stored).reshape(-1, 3)
    if np.abs(points).max() > MAX_COORDINATE_MM:
        raise files.Damaged(f"a contour lies more than {MAX_COORDINATE_MM / 1000:g} m from the origin")
    if np.ptp(points[:, 2]) > MAX_CONTOUR_TILT_MM:
        raise Unusable(f"{where}: its contours are not in axial planes. Export it on the planning CT's slices.")
    return points
