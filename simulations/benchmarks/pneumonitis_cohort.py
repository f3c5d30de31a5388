"""Writes thorax phantoms as DICOM-RT with their clinical table, to try the pneumonitis task on files.

Usage: python simulations/benchmarks/pneumonitis_cohort.py FOLDER COUNT
"""

import sys
from pathlib import Path

from rtfed.phantoms.thorax import write_cohort

if __name__ == "__main__":
    write_cohort(Path(sys.argv[1]), int(sys.argv[2]), seed=0)
