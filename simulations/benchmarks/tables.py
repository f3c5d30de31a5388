"""Loading a clinical table, beside pandas merely opening it: python simulations/benchmarks/tables.py TABLE..."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from rtfed.readers.cohort import find_patients
from rtfed.readers.tables.draft import draft_schema
from rtfed.readers.tables.layout import read_table


def best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def compare(path: Path) -> None:
    table = read_table(path)
    columns = draft_schema(table)
    ours = best_seconds(lambda: find_patients(path, columns=columns))
    peer = best_seconds(lambda: pd.read_excel(path, sheet_name=None) if path.suffix == ".xlsx" else pd.read_csv(path))
    size = f"{len(table.ids)} rows, {len(columns.columns)} columns"
    print(f"{path.name} ({size}): rtfed {ours:.2f} s, pandas {peer:.3f} s, ratio {ours / peer:.1f}")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        compare(Path(name))
