"""Whether a dose is that of all its fractions, or of one. Its label alone does not tell."""

import math
from dataclasses import dataclass

import numpy as np

from rtfed.dosimetry.grid import Volume
from rtfed.readers.dicom.plans import Point
from rtfed.readers.dicom.prescriptions import LEAST_FRACTION_GY, about
from rtfed.schema.cohort_settings import settled_by

PEAK_OVER_PRESCRIPTION = 0.8, 2.0
"""Where the highest dose of a whole course lies, up to that of radiosurgery."""
CLOSE_PEAK_OVER_PRESCRIPTION = 0.95, 1.6
"""The same, where other evidence speaks against the dose's label."""
LEAST_COURSE_GY = 3.5
_UNCLEAR = "FRACTION", ""
"""Systems put the whole course under this label, or one fraction."""
REMEDY = "If you know which it is, " + settled_by('dose = "course"', '"fraction"')


class Doubt(Exception):
    """What speaks against a dose, as the end of a sentence about its file."""


@dataclass(frozen=True)
class Expected:
    """What the plan and the names say of a dose. Every dose here is the total over `fractions`."""

    fractions: int | None = None
    prescribed_gy: float | None = None
    beams_gy: float | None = None
    """What the beams' own doses add up to."""
    named_gy: float | None = None
    """What the highest target is named for, if this dose is the course's only one."""
    in_phases: bool = False
    """The fractions are not all alike, so no one of them can be multiplied."""
    of_sources: bool = False
    """It is brachytherapy's, whose highest dose says nothing."""
    at_points_gy: tuple[tuple[Point, float], ...] = ()


def times_to_give(dose: Volume, label: str, expected: Expected) -> int:
    """1 for the dose of all fractions, and their number for that of one. Raises `Doubt` unless it is certain."""
    fractions = expected.fractions
    if label.endswith("_SESSION") and (not fractions or expected.in_phases):
        raise Doubt("it is one fraction's by that label, and no plan says how many like it there are")
    if expected.of_sources:
        return _of_sources(dose, label, expected)
    peak_gy = float(dose.values.max())
    wanted_gy = expected.prescribed_gy or expected.beams_gy or expected.named_gy or 0
    low, high = PEAK_OVER_PRESCRIPTION
    beams_fall_short = bool(expected.beams_gy and expected.beams_gy < 0.9 * wanted_gy)
    if expected.in_phases or beams_fall_short:
        low = CLOSE_PEAK_OVER_PRESCRIPTION[0]
    elif expected.beams_gy and not expected.prescribed_gy:
        low = 0.4  # Each beam may state its dose at a point of its own.
    whole = low * wanted_gy <= peak_gy <= high * wanted_gy
    count = 1 if expected.in_phases else fractions or 1
    single = count > 1 and max(low, PEAK_OVER_PRESCRIPTION[0]) * wanted_gy <= peak_gy * count <= high * wanted_gy
    # A boost whose plan or targets state the total of the whole course looks like one fraction too.
    no_boost = peak_gy / count < 1 or (bool(expected.beams_gy) and not beams_fall_short)

    if label.endswith("_SESSION"):
        if wanted_gy and count > 1 and not single:
            raise Doubt(f"its {peak_gy:.3g} Gy are not one of {count} fractions of {wanted_gy:.4g} Gy in all")
        return count
    if label in _UNCLEAR and fractions != 1:
        if single and not whole and (no_boost or (expected.prescribed_gy and not beams_fall_short)):
            return count
        if whole and not single:
            return 1
        raise Doubt(f"no prescription tells whether its {peak_gy:.3g} Gy are one fraction's or the whole course's")
    if not wanted_gy:
        if peak_gy < (LEAST_FRACTION_GY * fractions if fractions else LEAST_COURSE_GY):
            raise Doubt(f"its {peak_gy:.3g} Gy look like one fraction's, and no prescription tells")
        return 1
    if peak_gy > 3 * wanted_gy * (fractions or 30):
        raise Doubt(f"its {peak_gy:.4g} Gy are far above the prescription of {wanted_gy:.4g} Gy, as a dose in cGy is")
    if peak_gy >= low * wanted_gy:
        return 1
    least, most = CLOSE_PEAK_OVER_PRESCRIPTION
    if count > 2 and no_boost and least * wanted_gy <= peak_gy * count <= most * wanted_gy:
        return count
    raise Doubt(
        f"its {peak_gy:.3g} Gy fall short of the prescription of {wanted_gy:.4g} Gy, as one fraction or one phase would"
    )


def _of_sources(dose: Volume, label: str, expected: Expected) -> int:
    """By the dose at the points for which the plan states one."""
    fractions = expected.fractions
    if label.endswith("_SESSION") or fractions == 1:
        return fractions or 1
    if fractions:
        found = [(float(dose.at(np.array([point]))[0]), wanted_gy) for point, wanted_gy in expected.at_points_gy]
        found = [(gy, wanted_gy) for gy, wanted_gy in found if not math.isnan(gy)]
        for times in (1,) if expected.in_phases else (1, fractions):
            if found and all(about(gy * times, wanted_gy, 0.25) for gy, wanted_gy in found):
                return times
    raise Doubt("no dose at a point tells whether this brachytherapy dose is one fraction's or the whole course's")
