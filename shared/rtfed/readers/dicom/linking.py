"""Chooses, among all of a patient's files, the plans, their doses and their structure set. It never picks at random."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rtfed.readers.dicom.doses import DoseHeader
from rtfed.readers.dicom.files import listed
from rtfed.readers.dicom.plans import Plan
from rtfed.readers.dicom.structure_sets import StructureSetHeader
from rtfed.schema.cohort_settings import SETTINGS_FILE, PlanChoice
from rtfed.schema.patient import Unusable


@dataclass
class Course:
    """A plan with its dose files. A summed dose has several plans, and a dose whose plan is missing has none."""

    plans: tuple[Plan, ...]
    doses: list[DoseHeader] = field(default_factory=list)

    @property
    def status(self) -> str:
        return self.plans[0].status if self.plans else "NO PLAN"

    def __str__(self) -> str:
        if not self.plans:
            return f"{Path(self.doses[0].path).name} (a dose without its plan)"
        return " + ".join(f'"{plan.label}" ({plan.status.lower()})' for plan in self.plans)


def choose_courses(
    plans: Sequence[Plan], doses: Sequence[DoseHeader], choice: PlanChoice, notes: list[str]
) -> list[Course]:
    """The courses whose doses add up to the patient's; none if there is nothing but structures."""
    singles, sums = _courses(plans, doses, notes)
    if not singles or (not doses and choice == "approved" and len(_by_rule(singles)) != 1):
        if singles:
            notes.append(f"No plan is used: none has a dose, and none stands out ({_names(singles)}).")
        return []
    if choice == "approved":
        chosen = _by_rule(singles)
        if len(sums) == 1 and not any(course.doses for course in singles) and _holds(sums[0], chosen):
            notes.append(f"The only dose is the sum of {sums[0]}.")
            return sums
        if len(chosen) != 1:
            raise Unusable(
                f"{len(chosen)} plans could be the one that was given: {_names(chosen)}. "
                f"Choose one, or their sum, under [plans] in {SETTINGS_FILE}."
            )
    elif choice == "sum":
        chosen = _by_rule(singles)
        if len(chosen) > 1 and chosen[0].status != "APPROVED":
            raise Unusable(f"no plan is approved: {_names(chosen)}. Name those to add in {SETTINGS_FILE}.")
    else:
        chosen = [_labelled(singles, label) for label in dict.fromkeys(label.strip().casefold() for label in choice)]
    if len(singles) > 1:
        notes.append(f"Of {len(singles)} plans, {'the sum of ' if len(chosen) > 1 else ''}{_names(chosen)} is used.")
    if doses and (lacking := [course for course in chosen if not course.doses]):
        if len(ready := [course for course in sums if _holds(course, chosen)]) == 1:
            return ready
        raise Unusable(f"the export has doses, but none of {_names(lacking)}. Export that plan's dose.")
    return chosen


def _courses(plans: Sequence[Plan], doses: Sequence[DoseHeader], notes: list[str]) -> tuple[list[Course], list[Course]]:
    """The single plans and doses without a plan; and the doses that sum several plans."""
    singles, sums, orphans = [Course((plan,)) for plan in plans], [], []
    by_reference = defaultdict(list)
    for dose in doses:
        by_reference[frozenset(dose.plan_uids), "" if dose.plan_uids else dose.frame_uid].append(dose)
    for (uids, _), alike in by_reference.items():
        owners = [course for course in singles if course.plans[0].uid in uids]
        if len(owners) > len({course.plans[0].uid for course in owners}):
            raise Unusable(f"different plans share one UID: {listed([c.plans[0].path for c in owners])}. Keep one.")
        if len(owners) != len(uids) or not uids:
            orphans.append(Course((), alike))
        elif len(uids) == 1:
            owners[0].doses = alike
        else:
            sums.append(Course(tuple(course.plans[0] for course in owners), alike))
    unclaimed = []
    for orphan in orphans:
        frame = orphan.doses[0].frame_uid
        rivals = [other for other in orphans if other.doses[0].frame_uid == frame]
        free = [course for course in singles if not course.doses and course.plans[0].frame_uid in (frame, "")]
        if frame and len(rivals) == len(free) == 1 and len(orphan.doses[0].plan_uids) < 2:
            free[0].doses = orphan.doses
            notes.append(f"The dose and the plan {free[0]} are linked by frame of reference.")
        else:
            unclaimed.append(orphan)
    return singles + unclaimed, sums


def _by_rule(courses: list[Course]) -> list[Course]:
    """The approved plans; without any, those that are neither rejected nor for quality assurance."""
    approved = [course for course in courses if course.status == "APPROVED"]
    possible = approved or [course for course in courses if course.status not in ("REJECTED", "QA")]
    if not possible and any(course.doses for course in courses):
        raise Unusable(f"no plan was meant for treatment: {_names(courses)}. To use one, name it in {SETTINGS_FILE}.")
    return possible


def _holds(summed: Course, courses: list[Course]) -> bool:
    return set(summed.plans) == {plan for course in courses for plan in course.plans}


def _labelled(courses: list[Course], label: str) -> Course:
    found = [
        course
        for course in courses
        if any(label in (plan.label.casefold(), plan.name.casefold(), plan.uid) for plan in course.plans)
    ]
    found = [course for course in found if course.status == "APPROVED"] or found
    if len(found) != 1:
        count = f"{len(found)} plans have" if found else "no plan has"
        raise Unusable(f'{SETTINGS_FILE} asks for the plan "{label}", and {count} that label: {_names(courses)}.')
    return found[0]


def _names(courses: Sequence[Course]) -> str:
    return listed([str(course) for course in courses])


def dose_files(course: Course) -> list[DoseHeader]:
    """The files that add up to a course's dose: the plan dose, or else a complete set of beams."""
    for labels in (("PLAN", "MULTI_PLAN"), ("FRACTION", "")):
        whole = [dose for dose in course.doses if dose.summation in labels]
        if len(whole) > 1:
            raise Unusable(f"{len(whole)} different doses could be the plan's: {_paths(whole)}. Keep one.")
        if whole:
            return whole
    beams = [dose for dose in course.doses if dose.summation == "BEAM"]
    if not beams:
        kinds = ", ".join(sorted({dose.summation for dose in course.doses}))
        raise Unusable(f"{_paths(course.doses)}: a dose of type {kinds} is not a whole course. Export the plan dose.")
    needed = {beam for plan in course.plans for beam in plan.beams} or {beam for dose in beams for beam in dose.beams}
    # Some systems add a file that names all beams and holds nothing, so files of one beam come first.
    for candidates in ([dose for dose in beams if len(dose.beams) == 1], beams):
        held = [beam for dose in candidates for beam in dose.beams]
        if candidates and needed <= set(held) and len(held) == len(set(held)) and all(d.beams for d in candidates):
            return candidates
    missing = needed - {beam for dose in beams for beam in dose.beams}
    numbers = listed([str(number) for _, number in sorted(missing)])
    fault = f"the dose of beam {numbers} is missing" if missing else "they overlap, or do not say which beam they hold"
    raise Unusable(f"there are beam doses only ({_paths(beams)}), and {fault}. Export the plan dose.")


def _paths(headers: Sequence[DoseHeader | StructureSetHeader]) -> str:
    return listed([header.path for header in headers])


def choose_structure_set(
    sets: Sequence[StructureSetHeader], courses: Sequence[Course], notes: list[str]
) -> tuple[StructureSetHeader, str]:
    """The structure set that the courses were planned on, and the frame of reference that they share."""
    plans = [plan for course in courses for plan in course.plans]
    doses = [dose for course in courses for dose in course.doses]
    frames = {dose.frame_uid for dose in doses} - {""} or {plan.frame_uid for plan in plans} - {""}
    if len(frames) > 1:
        raise Unusable(f"{_names(courses)} lie on different scans, so their doses cannot be added.")
    frame = next(iter(frames), "")
    wanted = {uid for plan in plans for uid in plan.structure_set_uids}
    wanted |= {uid for dose in doses for uid in dose.structure_set_uids}
    found = [header for header in sets if header.uid in wanted]
    if not found:
        found = [header for header in sets if frame in header.frame_uids or not (frame or doses)]
        if doses or plans:
            notes.append(f"The {'dose' if doses else 'plan'} and the structures are linked by frame of reference.")
    if not found and doses:
        raise Unusable(
            f"the dose ({_paths(doses)}) and the structures ({_paths(sets)}) do not belong together: "
            "they share neither a reference nor a frame of reference."
        )
    if not found:
        raise Unusable(f"the plan and the structures ({_paths(sets)}) are in different frames of reference.")
    if len(found) > 1:
        named = listed([f'"{header.label}" in {header.path}' for header in found])
        raise Unusable(f"{len(found)} structure sets could be the right one: {named}. Keep one.")
    if frame and found[0].frame_uids and frame not in found[0].frame_uids:
        raise Unusable(f"the structures ({found[0].path}) are not in the frame of reference of the plan and its dose.")
    return found[0], frame or next(iter(found[0].frame_uids), "")
