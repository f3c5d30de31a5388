"""Works out a patient's course, and its dose, from all the evidence in their plans, doses and names."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rtfed.dosimetry.grid import Volume
from rtfed.readers.dicom import summing
from rtfed.readers.dicom.copies import RoiNames
from rtfed.readers.dicom.doses import dose_of
from rtfed.readers.dicom.fractionation import (
    LEAST_PEAK_OVER_STATED,
    PEAK_OVER_PRESCRIPTION,
    REMEDY,
    Doubt,
    Expected,
    times_to_give,
)
from rtfed.readers.dicom.linking import Part, described
from rtfed.readers.dicom.pieces import Piece, pieces_of
from rtfed.readers.dicom.plans import MISSING, Plan, Point
from rtfed.readers.dicom.prescriptions import Prescribed, about, could_be_given, prescribed_by
from rtfed.schema.cohort_settings import CourseSettings, settled_by
from rtfed.schema.course import Course, Phase, total
from rtfed.schema.patient import Unusable

ALIKE = 0.9
"""The `summing.likeness` from which two doses treat the same place."""
LEAST_OVERLAP = 0.3
"""Of the main dose's peak, where a lesser dose has its own. With less, they treat different places."""
_ONE_INSERTION = re.compile(r"(?<![a-z])(fx|fr(ac(tion)?)?|ins(ertion)?|implant|application)[\s_.#:]*\d", re.IGNORECASE)


@dataclass(frozen=True)
class Given:
    course: Course
    dose: Volume | None
    doubts: tuple[str, ...]
    """Why the dose may not be that of the whole course."""
    marks: frozenset[str]
    """A hash of each part's dose."""


def treat_the_same_place(settings: CourseSettings, one: Part, other: Part) -> bool:
    """True also where there are no doses to tell."""
    if not (one.doses and other.doses) or one.frame_uid != other.frame_uid:
        return True
    doses = [_stored(part, pieces_of(part, settings, [], [])[0], []) for part in (one, other)]
    return min(summing.likeness(*doses), summing.likeness(*doses[::-1])) >= ALIKE


def work_out(
    parts: Sequence[Part], roi_names: RoiNames, named_gy: float, settings: CourseSettings, notes: list[str]
) -> Given:
    """`named_gy` is the highest dose that a target is named or mapped for; 0 if none is."""
    plans = [plan for part in parts for plan in part.plans]
    prescribed = _own_prescriptions(plans, named_gy)
    doubts: list[str] = []
    doses, effective = [], False
    for part in (part for part in parts if part.doses):
        pieces, totals = pieces_of(part, settings, notes, doubts), []
        for piece in pieces:
            expected = _expected(part, piece, prescribed, named_gy)
            if len(parts) == len(pieces) == 1:
                fractions = settings.fractions or expected.fractions
                expected = replace(expected, hinted_gy=named_gy or None, fractions=fractions)
            totals.append(_over_all_fractions(part, piece, expected, settings, notes, doubts))
            effective |= piece.doses[0].dose_type == "EFFECTIVE"
        doses.append(summing.add(totals, notes, zero_beyond=settings.beyond_grid == "zero"))
    dose = summing.add(doses, notes, zero_beyond=settings.beyond_grid == "zero") if doses else None

    places = _by_place(parts, doses)
    course = _course(plans, places, prescribed, roi_names)
    course = replace(course, fractions=settings.fractions or course.fractions, effective=effective)
    if len(places) > 1:
        notes.append("The plans treat different places, and prescriptions and fractions are added only within each.")
    elif dose and len(plans) > len(doses) and dose.values.max() < 0.9 * (course.prescribed_gy or 0):
        side_by_side = len({plan.fractions for plan in plans}) == 1
        fractions = settings.fractions if side_by_side else course.fractions
        course = replace(course, fractions=fractions, levels_gy=(), targets_gy={})
        notes.append("The sum does not reach its plans' added prescriptions, so these are not used.")
        if settings.dose == "auto" and any(part.assumed for part in parts):
            doubts.append(
                f"{described(parts)} does not name its plans, and is too low to hold them all. Export theirs."
            )
    if dose and settings.dose == "auto" and not isinstance(settings.use, tuple):
        doubts += _signs_of_more(parts, course, dose, named_gy)
    marks = frozenset(hashlib.sha256(part.values.data).hexdigest() for part in doses)
    return Given(course, dose, tuple(doubts), marks)


def _own_prescriptions(plans: Sequence[Plan], named_gy: float) -> dict[Plan, Prescribed]:
    """Each plan of a course may state the course's total. Its beams' doses then say what its own part is."""
    prescribed = {plan: prescribed_by(plan, named_gy) for plan in plans}
    beams_gy = total([gy for one in prescribed.values() for gy in one.beams_gy])
    highest = {one.highest_gy for one in prescribed.values()}
    if len(plans) > 1 and len(highest) == 1 and about(beams_gy, highest.pop(), 0.06):
        scale = (prescribed[plans[0]].highest_gy or 0) / (beams_gy or 1)
        for plan, one in prescribed.items():
            groups_gy = tuple(scale * (gy or 0) for gy in one.beams_gy)
            prescribed[plan] = replace(one, references=(), levels_gy=(sum(groups_gy),), groups_gy=groups_gy)
    return prescribed


def _expected(part: Part, piece: Piece, prescribed: Mapping[Plan, Prescribed], named_gy: float) -> Expected:
    own, group = prescribed[part.plan], piece.group
    of_sources = all(plan.is_brachytherapy for plan in part.plans) or piece.doses[0].summation.startswith("BRACHY")
    if len(part.plans) > 1:  # Whether its plans' prescriptions add up cannot be told, but it holds the highest.
        if any(plan.is_brachytherapy for plan in part.plans):
            return Expected()
        return Expected(prescribed_gy=max(prescribed[plan].highest_gy or 0 for plan in part.plans) or None)
    if group is None:
        whole = Expected(
            part.plan.fractions, own.highest_gy, total(own.beams_gy), in_phases=True, of_sources=of_sources
        )
        named = [
            (one, gy)
            for one, gy in zip(part.plan.groups, own.groups_gy, strict=True)
            if one.number in piece.doses[0].groups
        ]
        if not 0 < len(named) < len(part.plan.groups):
            return whole
        share = (total([one.fractions for one, _ in named]) or 0) / (part.plan.fractions or 1)
        return replace(whole, named_groups_gy=total([gy for _, gy in named]) or share * (own.highest_gy or named_gy))
    if group not in part.plan.groups:
        return Expected(of_sources=of_sources)
    place = part.plan.groups.index(group)
    prescribed_gy, beams_gy = own.groups_gy[place], own.beams_gy[place]
    points: list[tuple[Point, float]] = [(group.point_mm, beams_gy)] if group.point_mm and beams_gy else []
    if len(part.plan.groups) == 1 and prescribed_gy:
        # Without more evidence, a point's dose that could be given in every fraction may be one fraction's.
        is_total = group.fractions == 1 or about(prescribed_gy, beams_gy, 0.15) or about(prescribed_gy, named_gy)
        if is_total or not could_be_given(prescribed_gy * (group.fractions or 1), group):
            points += [(one.point_mm, one.dose_gy) for one in own.references if one.point_mm]
    hinted_gy = None
    if len(part.plan.groups) > 1 and group.fractions and part.plan.fractions:
        total_gy = own.highest_gy or named_gy or sum({reference.dose_gy for reference in part.plan.references})
        hinted_gy = total_gy * group.fractions / part.plan.fractions
    return Expected(
        group.fractions, prescribed_gy, beams_gy, hinted_gy, of_sources=of_sources, at_points_gy=tuple(points)
    )


def _stored(part: Part, piece: Piece, notes: list[str]) -> Volume:
    of_sources = any(plan.is_brachytherapy for plan in part.plans)
    return summing.add((dose_of(header, of_sources=of_sources, notes=notes) for header in piece.doses), notes)


def _over_all_fractions(
    part: Part, piece: Piece, expected: Expected, settings: CourseSettings, notes: list[str], doubts: list[str]
) -> Volume:
    """As stored, if it is doubtful."""
    dose, path, label = _stored(part, piece, notes), piece.doses[0].path, piece.doses[0].summation
    if not dose.values.any():
        raise Unusable(f"{path}: the dose is zero everywhere. Calculate it, and export it again.")
    if len(piece.doses) > 1:
        notes.append(f"The dose is the sum of {len(piece.doses)} beam doses.")
    if settings.dose == "course":
        return dose
    if settings.dose == "fraction":
        if expected.in_phases or not expected.fractions:
            remedy = "Export each phase's dose." if expected.in_phases else f"To say so, {settled_by('fractions = N')}"
            raise Unusable(f"{path} is set to be one fraction's, and no plan says how many like it there are. {remedy}")
        times, grounds = expected.fractions, "the settings"
    else:
        try:
            times, grounds = times_to_give(dose, label, expected), "the plan or the prescription"
        except Doubt as doubt:
            doubts.append(f"{path} is labelled {label or 'with no summation type'}, and {doubt}. {REMEDY}")
            return dose
    if times > 1:
        notes.append(f"The {label} dose is one fraction's, by {grounds}, and is multiplied by {times}.")
        return Volume(dose.grid, dose.values * np.float32(times))
    if label in ("FRACTION", ""):
        notes.append(f"The {label} dose is that of all its fractions, by {grounds}.")
    return dose


def _by_place(parts: Sequence[Part], doses: Sequence[Volume]) -> list[list[Plan]]:
    """The plans that add up, for each place: a breast with its boost, and its nodes."""
    plans = [plan for part in parts for plan in part.plans]
    if len(doses) < 2 or any(plan.is_brachytherapy for plan in plans):
        return [plans]
    places: list[tuple[Volume, list[Plan]]] = []
    for part, dose in sorted(zip(parts, doses, strict=True), key=lambda pair: -pair[1].values.max()):
        peak_mm = dose.grid.voxels_to_mm(np.array([dose.values.argmax()]))
        for main, own in places:
            if main.at(peak_mm)[0] >= LEAST_OVERLAP * main.values.max():
                own += part.plans
                break
        else:
            places.append((dose, [*part.plans]))
    return [own for _, own in places]


def _course(
    plans: Sequence[Plan], places: Sequence[Sequence[Plan]], prescribed: Mapping[Plan, Prescribed], names: RoiNames
) -> Course:
    phases = tuple(
        Phase(plan.label, group.fractions, group_gy, group.modalities, group.techniques)
        for plan in plans
        for group, group_gy in zip(plan.groups, prescribed[plan].groups_gy, strict=True)
    )
    each = [_at_one_place(own, prescribed, names) for own in places]
    side_by_side = len({max((plan.fractions or 0 for plan in own), default=0) for own in places}) == 1
    counts = [one.fractions or 0 for one in each]
    tied = [pair for one in each for pair in one.targets_gy.items()]
    return Course(
        phases,
        max(counts) if side_by_side and all(counts) else None,
        tuple(sorted({gy for one in each for gy in one.levels_gy}, reverse=True)),
        {name: gy for name, gy in tied if sum(name in one.targets_gy for one in each) == 1},
        any(prescribed[plan].at_points for plan in plans),
    )


def _at_one_place(plans: Sequence[Plan], prescribed: Mapping[Plan, Prescribed], names: RoiNames) -> Course:
    tied = [_tied_gy(plan, prescribed[plan], names) for plan in plans]
    counts = [plan.fractions for plan in plans]
    if len(plans) == 1:
        return Course((), counts[0], prescribed[plans[0]].levels_gy, tied[0])
    together = any(plan.relations.get(other.uid) == "CONCURRENT" for plan in plans for other in plans)
    fractions = (counts[0] if len(set(counts)) == 1 else None) if together else total(counts)
    highest_gy = total([prescribed[plan].highest_gy for plan in plans])
    sums_gy = {name: total([own.get(name) for own in tied]) for first in tied[:1] for name in first}
    targets_gy = {name: round(gy, 4) for name, gy in sums_gy.items() if gy}
    return Course((), fractions, (round(highest_gy, 4),) if highest_gy else (), targets_gy)


def _tied_gy(plan: Plan, prescribed: Prescribed, roi_names: RoiNames) -> dict[str, float]:
    """What the plan ties to each structure, by ROI number or else by name."""
    own = next((roi_names[uid] for uid in plan.structure_set_uids if uid in roi_names), {})
    tied = {}
    names = own or next(iter(roi_names.values()))
    for number, name in names.items():
        found = {one.dose_gy for one in prescribed.references if own and one.roi_number == number} or {
            one.dose_gy
            for one in prescribed.references
            if not one.at_point and one.description.casefold() == name.casefold()
        }
        if len(found) == 1 and list(names.values()).count(name) == 1:
            tied[name] = found.pop()
    return tied


def _signs_of_more(parts: Sequence[Part], course: Course, dose: Volume, named_gy: float) -> list[str]:
    """That the course had plans which the export lacks."""
    plan, peak_gy, prescribed_gy = parts[0].plan, float(dose.values.max()), course.prescribed_gy or np.inf
    remedy = "Export all of its plans. If it is the whole course, " + settled_by('dose = "course"')
    plans = [plan for part in parts for plan in part.plans]
    named = {uid for one in plans for uid, relation in one.relations.items() if relation in ("PRIOR", "CONCURRENT")}
    if named - {one.uid for one in plans}:
        return [f"{described(parts)} names a prior or concurrent plan that is not in the course. {remedy}"]
    if course.modalities == {"brachytherapy"}:
        if course.fractions == 1 and plan.status != MISSING and _ONE_INSERTION.search(plan.label):
            return [f"{described(parts)} is labelled as one fraction of a brachytherapy course. {remedy}"]
        falls_short = prescribed_gy < PEAK_OVER_PRESCRIPTION[0] * named_gy
    else:
        falls_short = peak_gy < (0.95 if prescribed_gy < 0.9 * named_gy else LEAST_PEAK_OVER_STATED) * named_gy
    if not falls_short:
        return []
    return [
        f"a target has a prescription of {named_gy:g} Gy, which the dose of {described(parts)} does not reach, so "
        f"that may be one fraction or one phase. {remedy}"
    ]
