"""RTSTRUCT files: the contours of each ROI, plane by plane."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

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
MOST_OUT_OF_PLANE_MM = 0.5
_ROUNDING_MM = 0.02
_CLOSED = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR"
_OPEN = "POINT", "OPEN_PLANAR", "OPEN_NONPLANAR"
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


@dataclass(frozen=True, eq=False)
class Tilted:
    """Contours on parallel planes that are not axial."""

    planes: tuple[Plane, ...]
    """Ascending, in their own frame."""
    rotation: FloatArray
    """Its rows are that frame's z, y and x in the patient's."""

    @property
    def degrees(self) -> float:
        return float(np.degrees(np.arccos(min(abs(self.rotation[0, 0]), 1))))


@dataclass(frozen=True)
class Roi:
    number: int
    name: str
    frame_uid: str
    roi_type: str
    """EXTERNAL, PTV, ORGAN, CONTROL and the like; empty if the file does not say."""
    planes: tuple[Plane, ...] = ()
    """Axial and ascending. None if the ROI encloses nothing, is tilted or has a fault."""
    thickness_mm: float | None = None
    """Of its slices, which few files state."""
    tilted: Tilted | None = None
    fault: str | None = None
    """Why its contours cannot be read. That costs this structure and no other."""

    @property
    def is_external(self) -> bool:
        return self.roi_type == "EXTERNAL"

    @property
    def own_planes(self) -> tuple[Plane, ...]:
        """As they were drawn, tilted or not."""
        return self.tilted.planes if self.tilted else self.planes


class _Odd(Exception):
    """What is wrong with one structure of a sound file."""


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
        types = {
            files.number(observation, "ReferencedROINumber"): roi_type
            for observation in files.items(dataset, "RTROIObservationsSequence")
            if (roi_type := files.text(observation, "RTROIInterpretedType").upper())
        }
        rois = []
        for item in listed:
            number, frame_uid = int(item.ROINumber), files.text(item, "ReferencedFrameOfReferenceUID")
            roi = Roi(number, files.text(item, "ROIName") or f"ROI {number}", frame_uid, types.get(number, ""))
            try:
                rois.append(_with_contours(roi, contours[number], path))
            except _Odd as odd:
                rois.append(replace(roi, fault=str(odd)))
        return rois


def digest(rois: list[Roi]) -> str:
    """The same for the same contours, whatever they and their file are called."""
    planes = sorted(hashlib.sha256(plane.edges.data).digest() for roi in rois for plane in roi.own_planes)
    return hashlib.sha256(b"".join(planes)).hexdigest()


def _check_points(count: int, path: str) -> None:
    if count > MAX_POINTS:
        raise Unusable(f"{path} has more than the limit of {MAX_POINTS:,} contour points.")


def _stored_points(contour: Dataset) -> int:
    return (files.unparsed(contour, "ContourData").count(b"\\") + 1) // 3


def _with_contours(roi: Roi, contours: list[Dataset], path: str) -> Roi:
    if not (outlines := [points for contour in contours if (points := _closed_outline(contour)) is not None]):
        return roi
    where = f'{path}, structure "{roi.name}"'
    roi = replace(roi, thickness_mm=files.number(contours[0], "ContourSlabThickness"))
    if (rotation := _rotation(outlines)) is None:
        return replace(roi, planes=_planes(outlines, where))
    planes = _planes([points @ rotation.T for points in outlines], where)
    return replace(roi, tilted=Tilted(planes, rotation) if planes else None)


def _rotation(outlines: list[FloatArray]) -> FloatArray | None:
    """Into the frame in which the outlines are flat, by their principal axes. None if they are axial as they are."""
    rise_mm = max(np.ptp(points[:, 0]) for points in outlines)
    if rise_mm <= _ROUNDING_MM:
        return None
    centred = np.concatenate([points - points.mean(axis=0) for points in outlines])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    normal = normal if normal[np.abs(normal).argmax()] > 0 else -normal
    out_of_plane_mm = max(np.ptp(points @ normal) for points in outlines)
    # Under a slight tilt each contour is all but axial, and yet two islands of one plane lie at different heights.
    sag_mm = np.ptp(np.concatenate(outlines)[:, 1:] @ normal[1:])
    if rise_mm <= MOST_OUT_OF_PLANE_MM and (sag_mm <= 2 * SAME_POSITION_MM or out_of_plane_mm > rise_mm / 2):
        return None
    if out_of_plane_mm > MOST_OUT_OF_PLANE_MM:
        raise _Odd("its contours do not lie in parallel planes")
    across = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    across /= np.linalg.norm(across)
    return np.array([normal, across, np.cross(normal, across)])


def _planes(outlines: list[FloatArray], where: str) -> tuple[Plane, ...]:
    grouped: list[tuple[float, dict[bytes, FloatArray]]] = []
    for z_mm, points in sorted(((float(points[:, 0].mean()), points) for points in outlines), key=lambda pair: pair[0]):
        if not grouped or z_mm - grouped[-1][0] > 2 * SAME_POSITION_MM:
            grouped.append((round(z_mm, 6), {}))
        grouped[-1][1][points[:, 1:].tobytes()] = points[:, 1:]  # A contour stored twice must not cancel itself.
    planes = [Plane.of_outlines(z_mm, list(distinct.values())) for z_mm, distinct in grouped]
    if any(len(plane.edges) > MAX_POINTS_IN_PLANE for plane in planes):
        raise Unusable(f"{where}: a plane has more than the limit of {MAX_POINTS_IN_PLANE:,} contour points.")
    return tuple(plane for plane in planes if plane.area_mm2 > 1e-9)


def _closed_outline(contour: Dataset) -> FloatArray | None:
    """One row (z, y, x) for each vertex; None for points and lines, which enclose nothing."""
    kind, stored = files.raw_text(contour, "ContourGeometricType"), _stored_points(contour)
    if kind in _OPEN:
        return None
    if not re.fullmatch("[A-Z_ ]+", kind):
        raise files.Damaged("a contour has no type")
    if kind not in _CLOSED:
        raise _Odd(f"a contour is of the unknown type {kind[:20]}")
    if int(files.raw_text(contour, "NumberOfContourPoints") or stored) != stored:
        raise _Odd("a contour does not have its stated number of points")
    if stored < 3:
        return None
    try:
        points = files.numbers(contour, "ContourData", 3 * stored).reshape(-1, 3)
    except files.Damaged:
        raise _Odd("a contour has a coordinate that is no number") from None
    if np.abs(points).max() > MAX_COORDINATE_MM:
        raise _Odd(f"a contour lies more than {MAX_COORDINATE_MM / 1000:g} m from the origin")
    return points[:, ::-1]
