"""What a plan prescribes in all.

A plan's dose references do not say what they are doses of. Planning systems list the total, each phase, each beam's
share or one fraction, and only the fraction groups, the beams' doses and the targets' names tell these apart.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from rtfed.anatomy.names import MAX_PRESCRIPTION_GY
from rtfed.dosimetry.radiobiology import bed_gy
from rtfed.readers.dicom.plans import Group, Plan, Reference
from rtfed.schema.course import total

LEAST_FRACTION_GY = 0.45
"""Below that of benign disease, 0.5 Gy."""
LEAST_CURATIVE_FRACTION_GY = 1.1
MOST_BED_GY = 190.0
"""With alpha/beta 10 Gy. 60 Gy in 3 fractions has 180."""
MOST_BRACHY_BED_GY = 130.0


@dataclass(frozen=True)
class Prescribed:
    """Every dose here is a total over fractions. What cannot be told is None, or empty."""

    references: tuple[Reference, ...]
    """With no shares among them."""
    levels_gy: tuple[float, ...]
    """Highest first."""
    at_points: bool
    """The levels are those of points, and may differ from any target's."""
    groups_gy: tuple[float | None, ...]
    """The highest prescription of each fraction group."""
    beams_gy: tuple[float | None, ...]
    """What the beams' own doses add up to, in each fraction group."""

    @property
    def highest_gy(self) -> float | None:
        return max(self.levels_gy, default=None)


def about(dose_gy: float | None, other_gy: float | None, tolerance: float = 0.02) -> bool:
    return dose_gy is not None and other_gy is not None and math.isclose(dose_gy, other_gy, rel_tol=tolerance)


def prescribed_by(plan: Plan, named_gy: float) -> Prescribed:
    """`named_gy` is the highest dose that a target is named or mapped for; 0 if none is."""
    references = _without_shares(plan.references, plan)
    beams_gy = tuple(_beams_gy(group, references) for group in plan.groups)
    if (fractions := plan.fractions) and len(plan.groups) == 1 and _of_one_fraction(references, plan, named_gy):
        references = [replace(reference, dose_gy=reference.dose_gy * fractions) for reference in references]
    references = [reference for reference in references if reference.dose_gy <= MAX_PRESCRIPTION_GY]
    # Doses at points count only if there are no others: most are calculation points.
    leading = _leading(references)
    levels = tuple(sorted({reference.dose_gy for reference in leading}, reverse=True))
    groups_gy: tuple[float | None, ...] = (max(levels, default=None),)
    if len(plan.groups) > 1:
        groups_gy, levels = _phases(plan, leading, levels, beams_gy, named_gy)
        references = [one for one in references if one.dose_gy in levels and one.dose_gy not in groups_gy]
    at_points = any(reference.at_point for reference in leading)
    return Prescribed(tuple(references), levels, at_points, groups_gy, beams_gy)


def _leading(references: Sequence[Reference]) -> list[Reference]:
    return [reference for reference in references if not reference.at_point] or list(references)


def could_be_given(total_gy: float, group: Group) -> bool:
    most_gy = MOST_BRACHY_BED_GY if "brachytherapy" in group.modalities else MOST_BED_GY
    return float(bed_gy(total_gy, group.fractions or 1, alpha_beta_gy=10)) <= most_gy


def _beams_gy(group: Group, references: Sequence[Reference]) -> float | None:
    """Some systems state the beams' doses over all fractions, which shows when no patient could get it each time."""
    if not (group.beam_dose_gy and group.fractions):
        return None
    if could_be_given(group.beam_dose_gy * group.fractions, group):
        return group.beam_dose_gy * group.fractions
    return group.beam_dose_gy if any(about(group.beam_dose_gy, one.dose_gy) for one in references) else None


def _without_shares(references: Sequence[Reference], plan: Plan) -> list[Reference]:
    """The smallest doses that are tied to no structure are the beams' shares, if they add up to a total."""
    if len(plan.groups) > 1:
        return list(references)
    leading, group = _leading(references), plan.groups[0]
    untied = sorted((one for one in leading if one.roi_number is None), key=lambda one: one.dose_gy)
    sums_gy = list(accumulate(one.dose_gy for one in untied))
    for count in range(len(untied), 1, -1):
        rest = [one for one in references if one not in untied[:count]]
        if any(about(sums_gy[count - 1], one.dose_gy, 0.005) for one in rest):
            return rest
    if group.fractions and 1 < len(untied) == len(leading) == len(group.beams):
        too_small = untied[-1].dose_gy / group.fractions < LEAST_CURATIVE_FRACTION_GY
        stated = group.beam_dose_gy or 0
        if too_small or about(sums_gy[-1], stated) or about(sums_gy[-1], stated * group.fractions):
            return [Reference(None, round(sums_gy[-1], 4), at_point=untied[0].at_point)]
    return list(references)


def _of_one_fraction(references: Sequence[Reference], plan: Plan, named_gy: float) -> bool:
    group = plan.groups[0]
    highest_gy, fractions = max((one.dose_gy for one in _leading(references)), default=0), group.fractions or 1
    if fractions == 1 or not highest_gy or not could_be_given(highest_gy * fractions, group):
        return False
    if about(highest_gy, named_gy):
        return False
    if about(highest_gy * fractions, named_gy) and highest_gy / fractions < LEAST_CURATIVE_FRACTION_GY:
        return True
    return about(highest_gy, group.beam_dose_gy, 0.15) or highest_gy / fractions < LEAST_FRACTION_GY


def _phases(
    plan: Plan,
    references: Sequence[Reference],
    levels: tuple[float, ...],
    beams_gy: tuple[float | None, ...],
    named_gy: float,
) -> tuple[tuple[float | None, ...], tuple[float, ...]]:
    """The prescription of each fraction group, and the levels of the whole plan."""
    own_gy = tuple(_own_gy(group, plan, references) for group in plan.groups)
    # A group that names the course's total as its own would count it twice.
    if all(own_gy) and not any(
        own and beams and own > 1.5 * beams for own, beams in zip(own_gy, beams_gy, strict=True)
    ):
        shares = own_gy
    elif all(beams_gy):
        shares = tuple(next((gy for gy in levels if about(gy, beams, 0.06)), beams) for beams in beams_gy)
        if not levels:
            return (None,) * len(shares), ()
    else:
        shares = _matched_by_fraction_size(plan, levels)
    summed_gy, highest_gy = total(shares), max(levels, default=None)
    if summed_gy and about(summed_gy, highest_gy, 0.06):
        return shares, tuple(gy for gy in levels if gy >= max(filter(None, shares)))
    if summed_gy and summed_gy <= MAX_PRESCRIPTION_GY and (highest_gy is None or highest_gy in shares):
        return shares, (round(summed_gy, 4),)
    unknown = (None,) * len(plan.groups)
    if about(sum(levels), named_gy):
        return unknown, (named_gy,)
    is_total = highest_gy and (len(levels) == 1 or about(highest_gy, named_gy) or 2 * levels[1] > highest_gy)
    return unknown, levels if is_total and not summed_gy else ()


def _own_gy(group: Group, plan: Plan, references: Sequence[Reference]) -> float | None:
    """Its stated share of a dose reference, or the whole of one that no other group names."""
    others = {number for other in plan.groups if other is not group for number in other.shares_gy}
    doses_gy = [
        group.shares_gy[one.number] or (0 if one.number in others else one.dose_gy)
        for one in references
        if one.number in group.shares_gy
    ]
    return max(doses_gy, default=0) or None


def _matched_by_fraction_size(plan: Plan, levels: tuple[float, ...]) -> tuple[float | None, ...]:
    """The levels that give groups of different lengths one size of fraction, as 50 and 10 Gy do for 25 and 5."""
    counts = [group.fractions or 0 for group in plan.groups]
    if all(counts) and len(set(counts)) == len(counts):
        for size_gy in (gy / max(counts) for gy in levels):
            shares = tuple(next((gy for gy in levels if about(gy / n, size_gy, 0.12)), None) for n in counts)
            if all(shares) and len(set(shares)) == len(shares):
                return shares
    return (None,) * len(counts)
