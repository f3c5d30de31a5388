"""The Nelms benchmark and the Eclipse breast plan, as they are and with their contours tilted or thinned out.

Usage: python simulations/benchmarks/dvh_accuracy.py NELMS_FOLDER ECLIPSE_BREAST_FOLDER
"""

import csv
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pydicom
from scipy.spatial.transform import Rotation

from rtfed.readers.cohort import find_patients
from rtfed.readers.dicom.doses import read_dose
from rtfed.schema.patient import Imaging

DOSES = "Dmin", "Dmax", "Dmean", "D99", "D95", "D5", "D1", "D0.03cc"
VOLUME = "Total Volume (cc)"
TILT_DEGREES = 20
LEAST_CC = 10


@cache
def imaging_of(path: Path) -> Imaging:
    return find_patients(path)[0].load().require_imaging()


def rewritten(path: Path, change: Callable[[str, list[pydicom.Dataset]], list[pydicom.Dataset]]) -> Imaging:
    """The structure set, after `change` has had each structure's name and contours."""
    dataset = pydicom.dcmread(path, force=True)
    names = {roi.ROINumber: roi.ROIName for roi in dataset.StructureSetROISequence}
    for roi in dataset.ROIContourSequence:
        if roi.get("ContourSequence"):
            roi.ContourSequence = change(names[roi.ReferencedROINumber], list(roi.ContourSequence))
    with tempfile.TemporaryDirectory() as folder:
        dataset.save_as(Path(folder, "rs.dcm"))
        return find_patients(Path(folder))[0].load().require_imaging()


def tilted(_: str, contours: list[pydicom.Dataset]) -> list[pydicom.Dataset]:
    """About the front-to-back axis, which leaves the DVH in a front-to-back gradient as it is."""
    points = [np.reshape(np.array(contour.ContourData, float), (-1, 3)) for contour in contours]
    centre, turn = np.concatenate(points).mean(axis=0), Rotation.from_euler("y", TILT_DEGREES, degrees=True)
    for contour, own in zip(contours, points, strict=True):
        contour.ContourData = [f"{mm:.3f}" for mm in (turn.apply(own - centre) + centre).ravel()]
    return contours


def thinned(every: float) -> Callable[[str, list[pydicom.Dataset]], list[pydicom.Dataset]]:
    """Keeps the planes nearest to each `every`-th one, and the last, of all but the body."""

    def change(name: str, contours: list[pydicom.Dataset]) -> list[pydicom.Dataset]:
        z_mm = np.unique([float(contour.ContourData[2]) for contour in contours])
        kept = {z_mm[-1], *z_mm[np.rint(np.arange(0, len(z_mm) - 1, every)).astype(int)]}
        return [contour for contour in contours if name == "BODY" or float(contour.ContourData[2]) in kept]

    return change


def nelms(folder: Path) -> None:
    errors: dict[str, dict[str, float]] = {"Test 1": {}, "Test 2": {}, "Shifted shapes": {}, "Test 2, tilted": {}}
    for row in csv.DictReader((folder / "analytical_points.csv").read_text().splitlines()):
        name, grid = row["Structure name"], row["Dose Voxel (mm)"]
        if "x" in grid:  # The paper's finest grids are not in the public copy.
            continue
        gradient = "AntPost" if "AP" in row["Gradient direction"] else "SupInf"
        path = folder / "structures" / f"{name}.dcm"
        title = "Shifted shapes" if "X" in name else "Test 1" if "_02_" in name else "Test 2"
        forms = {title: imaging_of(path)}
        if title == "Test 2" and gradient == "AntPost":
            forms["Test 2, tilted"] = rewritten(path, tilted)
        for title, imaging in forms.items():
            dvh = imaging.structures[0].region.dvh(
                read_dose(folder / "dose" / f"Linear_{gradient}_{grid}mm_Aligned.dcm")
            )
            ours = [
                dvh.min_gy,
                dvh.max_gy,
                dvh.mean_gy,
                *dvh.dose_at_percent_gy([99, 95, 5, 1]),
                dvh.dose_at_cc_gy(0.03),
            ]
            errors[title][f"{name}, {grid} mm grid, volume"] = dvh.volume_cc / float(row[VOLUME]) - 1
            for key, dose_gy in zip(DOSES, ours, strict=True):
                errors[title][f"{name}, {grid} mm grid, {gradient}, {key}"] = 100 * dose_gy / float(row[key]) - 1
    for title, test in errors.items():
        failed = {value: error for value, error in test.items() if not abs(error) <= 0.03}
        print(f"Nelms, {title}: {len(failed)} of {len(test)} values are more than 3% off")
        for value, error in failed.items():
            print(f"  {value}: {error:+.1%}")


def eclipse(folder: Path) -> None:
    imaging = imaging_of(folder)
    assert imaging.dose is not None
    names = {roi.ROINumber: roi.ROIName for roi in pydicom.dcmread(folder / "rtss.dcm").StructureSetROISequence}
    regions = {structure.name: structure.region for structure in imaging.structures}
    print(f"{'':16}{'cc':>10}{'Eclipse':>10}{'':8}{'mean Gy':>10}{'Eclipse':>10}")
    for embedded in pydicom.dcmread(folder / "rtdose.dcm").DVHSequence:
        name = names[embedded.DVHReferencedROISequence[0].ReferencedROINumber]
        widths_gy, volumes_cc = np.reshape(embedded.DVHData, (-1, 2)).T
        mean_gy = np.trapezoid(volumes_cc, np.cumsum(widths_gy)) / volumes_cc[0]
        dvh = regions[name].dvh(imaging.dose)
        print(
            f"{name:16}{dvh.volume_cc:10.2f}{volumes_cc[0]:10.2f}{dvh.volume_cc / volumes_cc[0] - 1:+8.2%}"
            f"{dvh.mean_gy:10.3f}{mean_gy:10.3f}{dvh.mean_gy / mean_gy - 1:+8.2%}"
        )


def eclipse_in_other_forms(folder: Path) -> None:
    imaging = imaging_of(folder)
    assert imaging.dose is not None
    whole_cc = {structure.name: structure.region.dvh(imaging.dose).volume_cc for structure in imaging.structures}
    forms = {"Every second slice": thinned(2), "Every 2.5 slices, snapped": thinned(2.5), "Tilted": tilted}
    for title, change in forms.items():
        changes = [
            f"{structure.name} {structure.region.dvh(imaging.dose).volume_cc / whole_cc[structure.name] - 1:+.1%}"
            for structure in rewritten(folder / "rtss.dcm", change).structures
            if whole_cc[structure.name] > LEAST_CC
        ]
        print(f"{title}, change of volume: {', '.join(changes)}")


if __name__ == "__main__":
    nelms(Path(sys.argv[1]))
    eclipse(Path(sys.argv[2]))
    eclipse_in_other_forms(Path(sys.argv[2]))
