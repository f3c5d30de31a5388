"""Generated patients for any study's columns. Their outcomes come from a made-up risk, and mean nothing."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import expit

from rtfed.anatomy.names import standard_name
from rtfed.arrays import FloatArray
from rtfed.dosimetry.grid import Grid, Volume
from rtfed.dosimetry.metrics import metric_named
from rtfed.learners.encoding import encode
from rtfed.schema import units
from rtfed.schema.columns import Column
from rtfed.schema.patient import Imaging, Patient, Record, Structure, Value, VoxelRegion
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.tabular.settings import Columns

PATIENTS = 1200
_EFFECTS = (0.6, 0.25, -0.45, -0.8, 0.5, -0.2, 0.0)
"""On the log odds or log hazard, for a standard deviation of each input in turn. A dose to an organ always harms."""
_MISSING_SHARE = 0.15
_ORGAN_VOXELS = 100


def records(
    declared: Columns, timed: Sequence[tuple[str, str]], seed: int, *, organs: Sequence[str] = (), count: int = PATIENTS
) -> list[Record]:
    """`timed` pairs each time with its event. Any other yes-no outcome follows the same risk, by logistic chance."""
    rng = np.random.default_rng([seed, 6])
    rows = [{name: _drawn(column, rng) for name, column in declared.columns.items()} for _ in range(count)]
    effects = log_ratios(declared, protective_dose=bool(timed))
    for row in rows:
        risk = float((encode(declared.inputs, row) - [0.3 * bool(item.level) for item in declared.inputs]) @ effects)
        for name, column in declared.columns.items():
            if name in declared.outcomes and column.type == "yes-no":
                row[name] = float(rng.random() < expit(risk - 1))
        for time, event in timed:
            column = declared.columns[time]
            longest = units.converted(column.range[1], column.unit, "days") if column.range else math.inf
            days = 2.5 * YEAR_DAYS * (rng.exponential() * math.exp(-risk)) ** (1 / 1.2)
            followed = min(rng.uniform(0.5, 8) * YEAR_DAYS, longest)
            row[time], row[event] = units.converted(min(days, followed), "days", column.unit), float(days <= followed)
    return [
        Record(name := f"generated-{number}", partial(Patient, name, _imaging(organs, rng), row))
        for number, row in enumerate(rows, 1)
    ]


def log_ratios(declared: Columns, *, protective_dose: bool) -> FloatArray:
    """The true effect of one unit of each input."""
    effects = np.resize(_EFFECTS, len(declared.inputs)) / max(1, math.sqrt(len(declared.inputs) / len(_EFFECTS)))
    for index, item in enumerate(declared.inputs):
        if metric_named(item.column):
            effects[index] = (-1 if protective_dose else 1) * (abs(effects[index]) + 0.1)
        effects[index] *= 0 if item.missing else 1.5 if item.level else 3
    return np.asarray(effects)


def _drawn(column: Column, rng: np.random.Generator) -> Value:
    if column.if_missing == "keep" and column.fill is None and rng.random() < _MISSING_SHARE:
        return None
    if column.range:
        return column.range[0] + (column.range[1] - column.range[0]) * float(rng.beta(4, 4))
    shares = np.linspace(1.5, 1, len(column.choices))
    return column.value_of(column.choices[rng.choice(len(shares), p=shares / shares.sum())])


def _imaging(organs: Sequence[str], rng: np.random.Generator) -> Imaging | None:
    """Each organ is a line of voxels along which the dose falls off."""
    if not organs:
        return None
    grid = Grid((1, len(organs), _ORGAN_VOXELS), (5.0, 5.0, 5.0))
    peaks_gy, widths = 66 * rng.beta(5, 2, (len(organs), 1)), rng.uniform(0.3, 1.2, (len(organs), 1))
    dose = peaks_gy * np.exp(-((np.linspace(0, 1, _ORGAN_VOXELS) / widths) ** 2))
    structures = tuple(
        Structure(name, standard_name(name), VoxelRegion(np.arange(_ORGAN_VOXELS) + row * _ORGAN_VOXELS))
        for row, name in enumerate(organs)
    )
    return Imaging(grid, structures, dose=Volume(grid, dose[None]))
