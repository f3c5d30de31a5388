"""All DVHs of the Eclipse breast plan, by rtfed and by dicompyler-core: warm, on one core, from the files.

Usage: OMP_NUM_THREADS=1 python simulations/benchmarks/dvh_speed.py ECLIPSE_BREAST_FOLDER
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import pydicom
import pydicom.dicomio

from rtfed.readers.cohort import find_patients

ROUNDS = 5


def with_rtfed(folder: Path) -> None:
    imaging = find_patients(folder)[0].load().require_imaging()
    assert imaging.dose is not None
    for structure in imaging.structures:
        structure.region.dvh(imaging.dose)


def with_dicompyler(folder: Path) -> None:
    vars(pydicom.dicomio)["read_file"] = pydicom.dcmread  # dicompyler-core imports this name, which pydicom 3 dropped.
    from dicompylercore import dvhcalc

    structures, dose = pydicom.dcmread(folder / "rtss.dcm"), pydicom.dcmread(folder / "rtdose.dcm")
    for roi in structures.StructureSetROISequence:
        dvhcalc.get_dvh(structures, dose, roi.ROINumber)


def cpu_seconds(work: Callable[[Path], None], folder: Path) -> float:
    start = time.process_time()
    work(folder)
    return time.process_time() - start


if __name__ == "__main__":
    plan = Path(sys.argv[1])
    rounds = [(cpu_seconds(with_rtfed, plan), cpu_seconds(with_dicompyler, plan)) for _ in range(ROUNDS + 1)]
    ours, theirs = map(median, zip(*rounds[1:], strict=True))
    print(f"rtfed {ours:.2f} s, dicompyler-core {theirs:.2f} s: {theirs / ours:.1f} times as fast")
