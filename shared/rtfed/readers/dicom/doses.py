"""RTDOSE files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from rtfed.arrays import FloatArray
from rtfed.dosimetry.grid import Volume
from rtfed.readers.dicom import files, volumes
from rtfed.schema.patient import Unusable

MAX_DOSE_GY = 2000.0
"""Above the hottest voxel beside a brachytherapy source, and below a curative course in cGy."""


@dataclass(frozen=True)
class DoseHeader:
    path: str
    uid: str
    frame_uid: str
    summation: str
    """PLAN, FRACTION, BEAM and so on; "" if the file does not say."""
    dose_type: str
    plan_uids: tuple[str, ...]
    structure_set_uids: tuple[str, ...]
    beams: frozenset[tuple[int, int]]
    """The fraction group and the number of each beam that it holds."""


def read_dose_header(path: str) -> DoseHeader | None:
    """None for a file without a dose grid: DVHs alone, or a map of errors."""
    with files.reading(path):
        dataset = files.read(path, files.BEFORE_PIXELS)
        if files.text(dataset, "DoseType") == "ERROR":
            return None
        if not dataset.get("Rows"):
            if "DVHSequence" in dataset or "ROIContourSequence" in dataset:
                return None
            raise files.Damaged("it has no dose grid")
        files.pixel_shape(dataset, path)
        beams = frozenset(
            (int(files.number(group, "ReferencedFractionGroupNumber") or 1), int(beam.ReferencedBeamNumber))
            for plan in files.items(dataset, "ReferencedRTPlanSequence")
            for group in files.items(plan, "ReferencedFractionGroupSequence")
            for beam in files.items(group, "ReferencedBeamSequence")
        )
        files.numbers(dataset, "DoseGridScaling", 1)
        return DoseHeader(
            path,
            files.text(dataset, "SOPInstanceUID"),
            files.text(dataset, "FrameOfReferenceUID"),
            files.text(dataset, "DoseSummationType").upper(),
            files.text(dataset, "DoseType").upper(),
            files.referenced_uids(dataset, "ReferencedRTPlanSequence"),
            files.referenced_uids(dataset, "ReferencedStructureSetSequence"),
            beams,
        )


def read_dose(path: Path | str) -> Volume:
    """One file's dose in Gy."""
    with files.reading(path):
        dataset = files.read(path)
        frames = files.pixels(dataset, path)
        del dataset.PixelData
        with np.errstate(all="ignore"):
            frames *= files.numbers(dataset, "DoseGridScaling", 1)[0]
            dose = volumes.upright(frames, dataset, _offsets_mm(dataset, len(frames), path), path)
            dose.values[...] *= _gy_per_unit(dataset, dose, path)
        if not 0 <= dose.values.min() <= dose.values.max() <= MAX_DOSE_GY:
            raise Unusable(f"{path}: expected doses from 0 to {MAX_DOSE_GY:g} Gy. Is it in cGy, or a difference?")
        return dose


def _offsets_mm(dataset: Dataset, frames: int, path: Path | str) -> FloatArray:
    """The standard has two forms: offsets along the normal, from 0, and the z of each frame."""
    if frames == 1:
        return np.zeros(1)
    offsets = files.numbers(dataset, "GridFrameOffsetVector", frames)
    if abs(offsets[0]) < volumes.SAME_POSITION_MM:
        return offsets
    normal_z = volumes.directions(dataset, path)[0, 0]
    if not normal_z or abs(offsets[0] - volumes.position_mm(dataset)[0]) > volumes.SAME_POSITION_MM:
        raise files.Damaged("its frame offsets start neither at 0 nor at the first frame's z")
    return np.asarray((offsets - offsets[0]) * normal_z)


def _gy_per_unit(dataset: Dataset, dose: Volume, path: Path | str) -> float:
    units = files.text(dataset, "DoseUnits").upper()
    if units in ("GY", "CGY"):
        return 1.0 if units == "GY" else 0.01
    if units == "RELATIVE" and (reference_gy := files.number(dataset, "DVHNormalizationDoseValue")):
        for keyword in ("DVHNormalizationPoint", "NormalizationPoint"):
            if dataset.get(keyword):
                relative = float(dose.at(files.numbers(dataset, keyword, 3)[None, ::-1])[0])
                if relative > 0:
                    return reference_gy / relative
    raise Unusable(
        f"{path}: its dose is in {units or 'unstated'} units, not in Gy, and it gives no point with a known dose "
        "to convert them by. Export the absolute dose."
    )
