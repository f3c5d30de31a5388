"""`rtfed dvh` on 100 and on 1,000 simulated patients in DICOM, on one core: CPU time and peak memory. POSIX only.

Usage: python simulations/benchmarks/dvh_scaling.py
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from rtfed.phantoms.dicom import write_dicom
from rtfed.phantoms.planned import make_phantom

ORGANS = "Parotid_L", "Parotid_R"
ANATOMIES = 10
"""Written again under further IDs. Nothing is kept from one patient to the next, so repeats cost as much."""


def cost(folder: Path, table: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    arguments = [sys.executable, "-m", "rtfed", "dvh", str(folder), "--csv", str(table)]
    one_core = {**os.environ, "LOKY_MAX_CPU_COUNT": "1", "OMP_NUM_THREADS": "1"}
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, arguments, one_core), 0)
    if status:
        sys.exit("rtfed dvh failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write_cohort(root: Path) -> None:
    """1,000 patients, of whom the first 100 are in `root / "0"`."""
    for anatomy in range(ANATOMIES):
        write_dicom(replace(make_phantom(ORGANS, [70], 0, anatomy), id="sim_XXXX"), root.parent / "template")
        contents = {path.name: path.read_bytes() for path in (root.parent / "template").iterdir()}
        for number in range(anatomy, 1000, ANATOMIES):
            folder = root / str(number // 100) / str(number)
            folder.mkdir(parents=True)
            for name, content in contents.items():
                (folder / name).write_bytes(content.replace(b"sim_XXXX", b"sim_%04d" % number))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        cohort, table = Path(scratch, "cohort"), Path(scratch, "dvh.csv")
        write_cohort(cohort)
        cost(cohort / "0" / "0", table)  # Compiles, if that is still to do.
        (few_s, few_mb), (many_s, many_mb) = cost(cohort / "0", table), cost(cohort, table)
    print(f"100 patients: {few_s:.1f} s, {few_mb:.0f} MB. 1,000 patients: {many_s:.1f} s, {many_mb:.0f} MB.")
    print(f"{many_s / few_s:.1f} times the time, {many_mb / few_mb:.2f} times the memory")
