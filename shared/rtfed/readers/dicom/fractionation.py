"""Whether a dose is that of all its fractions, or of one. Its label alone does not tell."""

import math
from dataclasses import dataclass

import numpy as np

from rtfed.dosimetry.grid import Volume
from rtfed.dosimetry.radiobiology import bed_gy
from rtfed.readers.dicom.plans import Point
from rtfed.readers.dicom.prescriptions import LEAST_FRACTION_GY, MOST_BED_GY, about
from rtfed.schema.cohort_settings import settled_by

PEAK_OVER_PRESCRIPTION = 0.8, 2.0
"""Where the highest dose of a whole course lies, up to that of radiosurgery."""
CLOSE_PEAK_OVER_PRESCRIPTION = 0.95, 1.6
"""The same, where other evidence speaks against the dose's label."""
LEAST_PEAK_OVER_STATED = 0.93
"""Of a stated prescription: above a first phase of 60 Gy in 70, and below the physical dose of protons."""
HOT_SPOT = 1.15
"""Of a prescription, where an ordinary plan's highest dose ends."""
LEAST_COURSE_GY = 3.5
FEW_FRACTIONS = 5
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
    hinted_gy: float | None = None
    """What the highest target is named for or, of a phase, its share of the total if all fractions were alike."""
    in_phases: bool = False
    """The fractions are not all alike, so no one of them can be multiplied."""
    named_groups_gy: float | None = None
    """The prescription of the fraction groups that the file names, if it leaves some out."""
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
    scale = _Scale(float(dose.values.max()), expected)
    if label.endswith("_SESSION"):
        if scale.wanted_gy and scale.count > 1 and not scale.may_be_one_fraction:
            raise Doubt(
                f"its {scale.peak_gy:.3g} Gy are not one of {scale.count} fractions of {scale.wanted_gy:.4g} Gy"
            )
        return scale.count
    return _of_unclear_label(scale) if label in _UNCLEAR and fractions != 1 else _labelled_whole(scale)


@dataclass(frozen=True)
class _Scale:
    """The highest dose, held against what is expected."""

    peak_gy: float
    expected: Expected

    @property
    def wanted_gy(self) -> float:
        """By the best evidence; 0 if there is none."""
        return self.expected.prescribed_gy or self.expected.beams_gy or self.expected.hinted_gy or 0

    @property
    def count(self) -> int:
        """Of the fractions that are like each other."""
        return 1 if self.expected.in_phases else self.expected.fractions or 1

    @property
    def beams_fall_short(self) -> bool:
        """The plan states the total of a course of which it is a part."""
        return bool(self.expected.beams_gy and self.expected.beams_gy < 0.9 * self.wanted_gy)

    @property
    def by_beams_alone(self) -> bool:
        """Each beam may state its dose at a point of its own, so their sum may be a few times any real dose."""
        return bool(self.expected.beams_gy and not self.expected.prescribed_gy)

    @property
    def least_gy(self) -> float:
        """The lowest peak of the dose of all fractions."""
        if self.expected.in_phases or self.beams_fall_short:
            return CLOSE_PEAK_OVER_PRESCRIPTION[0] * self.wanted_gy
        if self.expected.prescribed_gy:
            return LEAST_PEAK_OVER_STATED * self.wanted_gy
        is_loose = self.by_beams_alone and self.count > FEW_FRACTIONS
        return PEAK_OVER_PRESCRIPTION[0] * self.wanted_gy / (2 if is_loose else 1)

    def is_one_fraction_within(self, bounds: tuple[float, float]) -> bool:
        return self.count > 1 and bounds[0] * self.wanted_gy <= self.peak_gy * self.count <= bounds[1] * self.wanted_gy

    @property
    def may_be_one_fraction(self) -> bool:
        return self.is_one_fraction_within(PEAK_OVER_PRESCRIPTION)

    @property
    def is_no_boost(self) -> bool:
        """A boost whose plan or targets state the total of the whole course looks like one fraction too."""
        return self.peak_gy / self.count < 1 or (bool(self.expected.beams_gy) and not self.beams_fall_short)


def _of_unclear_label(scale: _Scale) -> int:
    high = PEAK_OVER_PRESCRIPTION[1]
    may_be_whole = scale.least_gy <= scale.peak_gy <= high * scale.wanted_gy
    is_vouched_for = scale.is_no_boost or (scale.expected.prescribed_gy and not scale.beams_fall_short)
    if scale.may_be_one_fraction and not may_be_whole and is_vouched_for:
        return scale.count
    if may_be_whole and not scale.may_be_one_fraction:
        return 1
    count = scale.expected.fractions
    if count and not scale.wanted_gy and bed_gy(scale.peak_gy / high * count, count, alpha_beta_gy=10) > MOST_BED_GY:
        return 1  # Nobody gets this in every fraction.
    raise Doubt(f"no prescription tells whether its {scale.peak_gy:.3g} Gy are one fraction's or the whole course's")


def _labelled_whole(scale: _Scale) -> int:
    peak_gy, wanted_gy, fractions = scale.peak_gy, scale.wanted_gy, scale.expected.fractions
    if not wanted_gy:
        if peak_gy < (LEAST_FRACTION_GY * fractions if fractions else LEAST_COURSE_GY):
            raise Doubt(f"its {peak_gy:.3g} Gy look like one fraction's, and no prescription tells")
        return 1
    if peak_gy > 3 * wanted_gy * (fractions or 30):
        raise Doubt(f"its {peak_gy:.4g} Gy are far above the prescription of {wanted_gy:.4g} Gy, as a dose in cGy is")
    if scale.least_gy <= peak_gy < HOT_SPOT * (scale.expected.named_groups_gy or 0):
        raise Doubt(f"it names only some of the plan's fraction groups, and its {peak_gy:.3g} Gy may be theirs alone")
    if peak_gy >= scale.least_gy:
        return 1
    is_telling = scale.count > (
        FEW_FRACTIONS if scale.by_beams_alone else 2
    )  # Else it may be one beam's, or one site's.
    if is_telling and scale.is_no_boost and scale.is_one_fraction_within(CLOSE_PEAK_OVER_PRESCRIPTION):
        return scale.count
    raise Doubt(
        f"its {peak_gy:.3g} Gy fall short of the prescription of {wanted_gy:.4g} Gy, as one fraction or one phase would"
    )


def _of_sources(dose: Volume, label: str, expected: Expected) -> int:
    """By the dose at the points for which the plan states one."""
    fractions = expected.fractions
    at_points = ((float(dose.at(np.array([point]))[0]), wanted_gy) for point, wanted_gy in expected.at_points_gy)
    found = [(gy, wanted_gy) for gy, wanted_gy in at_points if not math.isnan(gy)]
    if fractions == 1:
        stated = [(expected.beams_gy, expected.prescribed_gy)] if expected.beams_gy and expected.prescribed_gy else []
        if any(gy < 0.6 * wanted_gy for gy, wanted_gy in stated + found):
            raise Doubt("it falls short of the prescription, as one fraction of several would")
        return 1
    if fractions and label.endswith("_SESSION"):
        return fractions
    if fractions and found:
        for times in (1,) if expected.in_phases else (1, fractions):
            if all(about(gy * times, wanted_gy, 0.25) for gy, wanted_gy in found):
                return times
    raise Doubt("no dose at a point tells whether this brachytherapy dose is one fraction's or the whole course's")
