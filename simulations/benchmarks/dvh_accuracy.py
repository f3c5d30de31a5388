"""The Nelms benchmark and the Eclipse breast plan.

Usage: python simulations/benchmarks/dvh_accuracy.py NELMS_FOLDER ECLIPSE_BREAST_FOLDER
"""

import csv
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pydicom

from rtfed.readers.cohort import find_patients
from rtfed.readers.dicom.doses import read_dose
from rtfed.schema.patient import Imaging

DOSES = "Dmin", "Dmax", "Dmean", "D99", "D95", "D5", "D1", "D0.03cc"
VOLUME = "Total Volume (cc)"


@cache
def imaging_of(path: Path) -> Imaging:
    return find_patients(path)[0].load().require_imaging()


def nelms(folder: Path) -> None:
    errors: dict[str, dict[str, float]] = {"Test 1": {}, "Test 2": {}, "Shifted shapes": {}}
    for row in csv.DictReader((folder / "analytical_points.csv").read_text().splitlines()):
        name, grid = row["Structure name"], row["Dose Voxel (mm)"]
        if "x" in grid:  # The paper's finest grids are not in the public copy.
            continue
        gradient = "AntPost" if "AP" in row["Gradient direction"] else "SupInf"
        region = imaging_of(folder / "structures" / f"{name}.dcm").structures[0].region
        dvh = region.dvh(read_dose(folder / "dose" / f"Linear_{gradient}_{grid}mm_Aligned.dcm"))
        ours = [dvh.min_gy, dvh.max_gy, dvh.mean_gy, *dvh.dose_at_percent_gy([99, 95, 5, 1]), dvh.dose_at_cc_gy(0.03)]
        test = errors["Shifted shapes" if "X" in name else "Test 1" if "_02_" in name else "Test 2"]
        test[f"{name}, {grid} mm grid, volume"] = dvh.volume_cc / float(row[VOLUME]) - 1
        for key, dose_gy in zip(DOSES, ours, strict=True):
            test[f"{name}, {grid} mm grid, {gradient}, {key}"] = 100 * dose_gy / float(row[key]) - 1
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


if __name__ == "__main__":
    nelms(Path(sys.argv[1]))
    eclipse(Path(sys.argv[2]))
