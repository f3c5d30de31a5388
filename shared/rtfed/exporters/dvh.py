"""Predicted DVHs as a table."""

import math
from pathlib import Path

from rtfed.report.files import Cell, write_csv
from rtfed.schema.prediction import Dvhs


def write_dvhs(prediction: Dvhs, folder: Path) -> None:
    """Writes `dvh.csv` into `folder`, with a row for each structure and volume. A band that is NaN stays blank."""
    rows: list[list[Cell]] = []
    for name, dvh in prediction.structures.items():
        for percent, *doses_gy in zip(dvh.volume_percent, dvh.dose_gy, dvh.low_gy, dvh.high_gy, strict=True):
            rows.append([name, f"{percent:g}", *(None if math.isnan(gy) else round(float(gy), 3) for gy in doses_gy)])
    write_csv(folder / "dvh.csv", ["structure", "volume_percent", "dose_gy", "low_gy", "high_gy"], rows)
