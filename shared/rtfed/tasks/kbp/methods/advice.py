"""What a planner takes from a band: objectives before planning, and a check afterwards."""

import numpy as np

from rtfed.arrays import BoolArray, FloatArray
from rtfed.planning.objectives import Objective
from rtfed.tasks.kbp.methods.predictor import Curves
from rtfed.voxel_dose.anatomy import PERCENTS

NEAR_MAXIMUM = 2
"""The percent of an organ's volume at which its hottest part is read."""
_SERIAL = ("Brainstem", "SpinalC", "Optic", "Brachial", "Cauda", "SacralPlex")
_PLACES = (0.05, 0.25, 0.5, 0.75)
"""Of the objectives, in the part of an organ that lies outside the targets."""
_PRIORITY, _SERIAL_PRIORITY = 50, 100
_LEAST_OBJECTIVE_GY = 1.0
_LEAST_MEAN_EXCESS_GY = 1.0
_HOT_ALLOWANCE_GY = 2.0


def dose_at(dose_gy: FloatArray, percent: int) -> FloatArray:
    """Of DVHs whose last axis is `PERCENTS`."""
    return dose_gy[..., percent - PERCENTS[0]]


def objectives(organ: str, dose_gy: FloatArray, overlap: float) -> list[Objective]:
    """Upper objectives on a DVH. None lies in the share that overlaps a target, save a serial organ's near-maximum."""
    priorities = {min(int(np.ceil(100 * (overlap + (1 - overlap) * place))), 99): _PRIORITY for place in _PLACES}
    if organ.startswith(_SERIAL):
        priorities = {int(PERCENTS[0]): _SERIAL_PRIORITY} | priorities
    points = [
        Objective(organ, f"D{percent}%", round(float(dose_at(dose_gy, percent)), 2), priority=priority)
        for percent, priority in priorities.items()
    ]
    return [points[0], *(point for point in points[1:] if point.limit >= _LEAST_OBJECTIVE_GY)]


def excesses(predicted: Curves, planned_gy: FloatArray) -> tuple[BoolArray, BoolArray]:
    """For each organ, whether the plan's mean dose is above the band, and whether its near-maximum is.

    A single point leaves the band far more often than a mean does, so it gets an allowance.
    """
    most_gy = np.maximum(predicted.high_gy.mean(axis=1), predicted.dose_gy.mean(axis=1) + _LEAST_MEAN_EXCESS_GY)
    over_gy = dose_at(planned_gy - predicted.high_gy, NEAR_MAXIMUM)
    return planned_gy.mean(axis=1) > most_gy, over_gy > _HOT_ALLOWANCE_GY
