"""A patient's row: their declared columns, with those of the DVH computed where the table does not give them."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from rtfed.anatomy.names import TARGET, standard_name
from rtfed.arrays import FloatArray
from rtfed.dosimetry.dvh import MOST_OUTSIDE_PERCENT, Dvh
from rtfed.dosimetry.metrics import DvhMetric, metric_named, together
from rtfed.learners.encoding import encode
from rtfed.privacy.release import Release
from rtfed.schema import units
from rtfed.schema.columns import Column
from rtfed.schema.patient import LUNGS, Imaging, Patient, Unusable, Value
from rtfed.schema.patient_ids import canonical_id
from rtfed.scores.histograms import bins_of
from rtfed.tabular.settings import Columns

MISSING = "missing"
_LOTS = 30
"""Enough to part patients with equal values evenly over the usual numbers of folds, and too few to tell an ID by."""


@dataclass(frozen=True, eq=False)
class Row:
    values: FloatArray
    """For each column: the number, the index of the level, or NaN."""
    x: FloatArray
    """The encoded inputs."""
    doses_gy: FloatArray = field(default_factory=lambda: np.zeros(0))
    """Points of whole DVHs, for `describe`."""
    lot: FloatArray = field(default_factory=lambda: np.zeros(()))
    """One of 30 numbers, by a hash of the patient's ID. It parts patients with equal values in folds and resamples."""
    filled: FloatArray = field(default_factory=lambda: np.zeros(0))
    """For each column, 1 if the study's `fill` stands for a missing value. A row of the first release has none."""


def row_of(patient: Patient, declared: Columns, *, needed: frozenset[str] = frozenset()) -> Row:
    """Raises `Unusable` if a `needed` DVH column is in neither the table nor the dose, and may not be missing."""
    values = {name: patient.clinical.get(name) for name in declared.columns}
    dvhs: dict[str, Dvh] = {}
    for name, column in declared.columns.items():
        if values[name] is None and (metric := metric_named(name)):
            try:
                values[name] = _computed(patient, name, column, metric, dvhs)
            except Unusable as error:
                if name in needed and column.if_missing == "leave-out":
                    raise Unusable(f"{name} is not in the table, and {error}") from None
    digest = hashlib.sha256(canonical_id(patient.id).encode(errors="backslashreplace")).digest()
    filled = np.array([name in patient.filled for name in declared.columns], dtype=float)
    return replace(encoded(values, declared), lot=np.array(float(int.from_bytes(digest) % _LOTS)), filled=filled)


def encoded(values: Mapping[str, Value], declared: Columns) -> Row:
    def number(value: Value, column: Column) -> float:
        return column.levels.index(value) if isinstance(value, str) else value if isinstance(value, float) else math.nan

    numbers = [number(values.get(name), column) for name, column in declared.columns.items()]
    return Row(np.array(numbers, dtype=np.float64), encode(declared.inputs, values))


def decoded(row: Row, declared: Columns) -> dict[str, Value]:
    return {
        name: None if math.isnan(value) else column.levels[int(value)] if column.levels else float(value)
        for (name, column), value in zip(declared.columns.items(), row.values, strict=True)
    }


def texts_of(row: Row, declared: Columns) -> dict[str, str]:
    return {name: as_text(value, declared.columns[name]) for name, value in decoded(row, declared).items()}


def as_text(value: Value, column: Column, *, digits: int = 4) -> str:
    if isinstance(value, float):
        return column.choices[int(value)] if column.choices else f"{value:.{digits}g} {column.unit}".strip()
    return MISSING if value is None else str(value)


def histogram_release(name: str, declared: Columns, numbers: Sequence[str], *, bins: int) -> Release[Row]:
    places = np.array([declared.position(number) for number in numbers], dtype=np.intp)
    low, high = np.array([declared.columns[number].range for number in numbers]).reshape(-1, 2).T

    def counts(row: Row, _: FloatArray) -> FloatArray:
        fractions = (row.values[places] - low) / (high - low)
        filled, known = np.zeros((len(places), bins)), np.isfinite(fractions)
        filled[known, bins_of(fractions[known], bins)] = 1
        return filled

    summary = f"A histogram of {bins} bins for each of: {', '.join(numbers)}."
    return Release(
        name=name, summary=summary, function=counts, size=len(places) * bins, clip=math.sqrt(len(places)), share=1
    )


def dvh_of(imaging: Imaging | None, name: str) -> Dvh:
    """Of an organ by any spelling, the lungs by their halves too, or the target with the highest prescription."""
    if imaging is None or imaging.dose is None:
        raise Unusable("there is no dose to compute it from.")
    standard = standard_name(name) or name
    if name.upper() in (TARGET, "TARGET"):
        highest = max((target.prescription_gy or 0 for target in imaging.targets), default=0)
        parts = [target for target in imaging.targets if target.prescription_gy == highest]
        if len(parts) > 1:
            raise Unusable(f"{len(parts)} targets share the highest prescription. Keep one in structures.toml.")
    else:
        parts = imaging.parts(LUNGS if standard == "Lungs" else [[standard]])
    if not parts:
        raise Unusable(f"no structure is {standard}. If one is, name it in structures.toml.")
    dvhs = [part.region.dvh(imaging.dose) for part in parts]
    for part, dvh in zip(parts, dvhs, strict=True):
        if dvh.outside_percent > MOST_OUTSIDE_PERCENT:
            raise Unusable(f'{dvh.outside_percent:.0f}% of "{part.name}" lies outside the dose grid.')
    return reduce(together, dvhs)


def column_notices(rows: Sequence[Row], declared: Columns, names: Sequence[str]) -> list[str]:
    """What a site's admin should know about these columns before approving."""
    notices = []
    for name in names:
        column = declared.columns[name]
        values = np.array([row.values[declared.position(name)] for row in rows])
        known = np.unique(values[np.isfinite(values)])
        if not len(known):
            notices.append(f"{name} is missing for every patient here. They count as missing, and not as any value.")
        elif len(known) == 1 and np.isfinite(values).all() and len(rows) > 1:
            value = column.choices[int(known[0])] if column.choices else f"{known[0]:g}"
            filled = column.fill is not None and value in (column.fill, f"{column.fill}".removesuffix(".0"))
            cause = ", which is what the study fills in for a missing value" if filled else ""
            notices.append(
                f"{name} is {value} for every patient here{cause}. If that is right, nothing is wrong: what it means"
                " for the outcome is learnt from the other sites."
            )
    return notices


def _computed(patient: Patient, name: str, column: Column, metric: DvhMetric, dvhs: dict[str, Dvh]) -> float:
    if metric.structure not in dvhs:
        dvhs[metric.structure] = dvh_of(patient.imaging, metric.structure)
    fractions = patient.require_imaging().fractions
    if metric.scale and not fractions:
        raise Unusable("the plan does not give the number of fractions to compute it with.")
    unit = next(unit for unit in metric.units if units.convertible(unit, column.unit))
    value = round(units.converted(metric.of(dvhs[metric.structure], fractions or 1, unit), unit, column.unit), 9)
    if not column.allows(value):
        raise Unusable(f"the dose gives {value:.4g}; expected {column.expected}.")
    return value
