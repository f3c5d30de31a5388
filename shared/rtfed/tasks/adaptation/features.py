"""From a patient's rows to their course."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.schema.patient import Patient, Unusable
from rtfed.tasks.adaptation.methods.courses import Course, course_of, period_gy
from rtfed.tasks.adaptation.settings import DOSE, GEUDS, OUTCOMES, WEEK, Settings

WEEKS = (0, 2, 4, 6)
_LEAST_DOSE_GY = 0.5
_RATES = {"tumour_geud": (0.6, 1.5), "lung_geud": (0.01, 1.2)}
"""What a gEUD can be, against the EQD2 of the prescribed dose. Outside, a column has been misunderstood."""


@dataclass(frozen=True, kw_only=True)
class ScoredPatient(Patient):
    """A generated patient with their `scoring.TRUTH`. No model is trained on one."""

    truth: FloatArray


def features_of(patient: Patient, settings: Settings, *, labelled: bool) -> Course:
    """Without `labelled`, nothing after the visit of week 4 is looked at: not even the dose that follows it."""
    markers = np.arcsinh(by_visit(patient, settings.columns))
    dose_gy, geud_gy = by_visit(patient, [DOSE])[:3, 0], by_visit(patient, GEUDS)
    outcomes = by_visit(patient, OUTCOMES)[3]
    if labelled and np.isnan(outcomes).all():
        raise Unusable(f"there is no row for week 6 with {' or '.join(OUTCOMES)}.")
    if not labelled:
        markers[3] = geud_gy[3] = outcomes[:] = np.nan
    if not (labelled and dose_gy[2] >= _LEAST_DOSE_GY):
        dose_gy[2] = np.nan
    dose_gy[:2] = np.where(np.isnan(dose_gy[:2]), dose_gy[1::-1], dose_gy[:2])
    if not (dose_gy[:2] >= _LEAST_DOSE_GY).all():
        raise Unusable(f"{DOSE} must be at least {_LEAST_DOSE_GY} Gy in weeks 0 and 2, and given in one of them.")
    for name, series, expected in zip(GEUDS, geud_gy.T, period_gy(dose_gy[:2]).cumsum(axis=0).T, strict=True):
        _check_geud(name, series, expected)
    course = course_of(markers, dose_gy, geud_gy, outcomes)
    if labelled and np.isnan(course.geud_gy[3]).any():
        raise Unusable(f"the final dose is unknown. Give both gEUDs in week 6, or {DOSE} in week 4.")
    return replace(course, truth=patient.truth) if labelled and isinstance(patient, ScoredPatient) else course


def by_visit(patient: Patient, names: Sequence[str]) -> FloatArray:
    """By visit and name, with NaN for what is missing."""
    values = np.full((len(WEEKS), len(names)), np.nan)
    for row in patient.rows:
        if row[WEEK] not in WEEKS:
            raise Unusable(f"there is a row for week {row[WEEK]:g}; expected the weeks 0, 2, 4 and 6.")
        values[WEEKS.index(row[WEEK])] = np.array([row.get(name) for name in names], dtype=float)
    return values


def _check_geud(name: str, series_gy: FloatArray, expected_gy: FloatArray) -> None:
    if np.isnan(series_gy[1:3]).all():
        raise Unusable(f"{name} is missing in both week 2 and week 4.")
    if series_gy[0] > _LEAST_DOSE_GY or series_gy[2] <= series_gy[1] or (series_gy[3] < series_gy[1:3]).any():
        listed = ", ".join("missing" if np.isnan(gy) else f"{gy:g}" for gy in series_gy)
        raise Unusable(f"{name} is {listed}; expected the dose delivered so far, which rises from 0 in week 0.")
    least, most = _RATES[name]
    for week, gy, expected in zip(WEEKS[1:3], series_gy[1:3], expected_gy, strict=True):
        if gy < least * expected or gy > most * expected:
            raise Unusable(
                f"{name} is {gy:g} Gy in week {week}, which does not fit {DOSE}; "
                f"expected {least * expected:.1f} to {most * expected:.1f} Gy."
            )
