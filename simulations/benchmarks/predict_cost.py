"""`rtfed predict` on one DICOM patient, from command to page, beside `rtfed dvh` on the same files. POSIX only.

Usage: python simulations/benchmarks/predict_cost.py MODEL PATIENT [OPTIONS OF PREDICT]
A patient in OpenKBP's layout is written as DICOM first.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rtfed.phantoms.dicom import write_dicom
from rtfed.readers import openkbp


def cost(*arguments: object, compiled: Path) -> tuple[float, float, float]:
    """Seconds on the clock, CPU seconds and peak megabytes, on one core."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": "1", "NUMBA_CACHE_DIR": str(compiled)}
    start = time.perf_counter()
    command = [sys.executable, "-m", "rtfed", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"rtfed {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    model, patient = map(Path, sys.argv[1:3])
    with tempfile.TemporaryDirectory() as scratch:
        if openkbp.is_patient(patient):
            write_dicom(openkbp.read_patient(patient), patient := Path(scratch, "dicom"))
        prediction = "predict", model, patient, "--out", Path(scratch, "out"), *sys.argv[3:]
        runs = {"predict, first after installing": prediction, "predict": prediction, "dvh": ("dvh", patient)}
        costs = {name: cost(*arguments, compiled=Path(scratch, "compiled")) for name, arguments in runs.items()}
    for name, (wall_s, cpu_s, peak_mb) in costs.items():
        print(f"{name}: {wall_s:.1f} s, {cpu_s:.1f} CPU s, {peak_mb:.0f} MB")
    print(f"predict takes {costs['predict'][1] / costs['dvh'][1]:.1f} times the CPU time of dvh")
