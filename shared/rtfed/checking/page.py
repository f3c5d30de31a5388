"""The page of a check, on which a physicist curates a cohort."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rtfed.checking import pictures
from rtfed.checking.findings import Findings
from rtfed.checking.name_uses import NameUse
from rtfed.checking.remarks import Summary, some_of, summed_up
from rtfed.checking.showing import column_doubts, headline, unpaired
from rtfed.checking.survey import Survey
from rtfed.report.files import Cell, as_csv
from rtfed.report.page import Block, Heading, Notice, Page, Table, Text
from rtfed.report.written import Written, replace_files

_PAGE = "check.html"
_TABLES = (
    *("targets", "left-out-by-cause", "worth-a-look-by-cause", "unpaired-by-cause", "structure-names", "courses"),
    *("columns", "measures", "patients", "left-out", "worth-a-look", "unpaired"),
)
_TABLE_FILES = [f"tables/check-{name}.csv" for name in _TABLES]
_MOST_USABLE_NAMED = 300
_STATUSES = {"doubtful": "In doubt", "used": "Used", "ignored": "Ignored"}


def claim_page(folder: Path) -> None:
    """Before the work, which can take hours: refuses a folder in which `write_page` may meet a user's file."""
    written = Written(folder)
    for name in (_PAGE, *_TABLE_FILES):
        written.require_free(name)


def write_page(findings: Findings, folder: Path) -> Path:
    """As check.html, so that it replaces no study's report. A table that is now empty does not stay from before."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    page = Page(f"Check of {findings.path.resolve().name}", [*_blocks(findings)])
    replace_files(folder, _full_lists(findings) | page.files(_PAGE), stale=_TABLE_FILES)
    return folder / _PAGE


def _full_lists(findings: Findings) -> dict[str, bytes]:
    """What the page sums up, one row for each patient."""
    lists: dict[tuple[str, str], Sequence[Sequence[Cell]]] = {
        ("left-out", "Why"): [(patient_id, reason.text) for patient_id, reason in findings.left_out],
        ("worth-a-look", "What"): [(patient_id, remark.text) for patient_id, remark in findings.remarks],
        ("unpaired", "Has"): [(patient_id, heading) for heading, listed in unpaired(findings) for patient_id in listed],
    }
    return {f"tables/check-{name}.csv": as_csv(("Patient", last), rows) for (name, last), rows in lists.items() if rows}


def _blocks(findings: Findings) -> Iterator[Block]:
    yield Notice("This page names patients and is not private. Keep it at the site.")
    yield Text(f"{findings.path.resolve()}\n{headline(findings)}")
    yield from map(Notice, (*column_doubts(findings), *findings.notes))
    yield from _section(
        "Targets",
        "targets",
        ("Name", "Verdict", "Patients", "Why"),
        _target_rows(findings.names),
        "A target in doubt leaves its patient out of every study that needs targets, until structures.toml settles it.",
    )
    yield from _section(
        "Left out",
        "left-out-by-cause",
        ("Patients", "Who", "Why"),
        _summary_rows(summed_up(findings.left_out)),
        "tables/check-left-out.csv has each patient's own reason.",
    )
    yield from _section(
        "Worth a look",
        "worth-a-look-by-cause",
        ("Patients", "Who", "What"),
        _summary_rows(summed_up(findings.lesser_remarks)),
        "No value is changed for any of these. tables/check-worth-a-look.csv has each patient's own remarks.",
    )
    pairs = [(len(listed), some_of(listed), heading) for heading, listed in unpaired(findings) if listed]
    yield from _section("Files and rows that do not pair up", "unpaired-by-cause", ("Patients", "Who", "Have"), pairs)
    yield from _section(
        "Structure names",
        "structure-names",
        ("Name", "Patients", "Volume (cc)", "Mean dose (Gy)", "Taken as", "To settle in structures.toml"),
        [
            (use.name, len(use.patients), use.volume_cc, use.mean_gy, use.taken_as, to_settle(use))
            for use in sorted(findings.names, key=lambda use: not use.needs_a_person)
        ],
        "Those to be mapped come first. Volumes and doses are medians over the patients who have the name.",
    )
    headers: Sequence[str] = "Modality", "Technique", "Phases", "Fractions", "Prescribed (Gy)", "Patients", "Who"
    yield from _section("Courses", "courses", headers, _course_rows(findings.surveys))
    yield from picture_blocks(findings)
    headers = "Column", "Expected", "With a value", "Levels"
    yield from _section("Clinical columns", "columns", headers, _column_rows(findings), findings.reading)
    if findings.reading and not findings.columns.columns:
        yield from (Heading("Clinical table"), Text(findings.reading))
    yield from _section(
        "Volumes, doses and numbers",
        "measures",
        ("Measure", "Patients", "Least", "Median", "Greatest"),
        [
            (label, len(values), *map(float, np.percentile(list(values.values()), [0, 50, 100])))
            for label, values in findings.measures.items()
        ],
    )
    yield from _patients(findings)


def _section(
    heading: str, name: str, headers: Sequence[str], rows: Sequence[Sequence[Cell]], text: str = ""
) -> list[Block]:
    told: list[Block] = [Text(text)] if text else []
    return [Heading(heading), *told, Table(f"check-{name}", headers, rows, decimals=1)] if rows else []


def _summary_rows(summaries: Sequence[Summary]) -> list[tuple[Cell, ...]]:
    return [(len(summary.patients), summary.who, summary.what) for summary in summaries]


def _target_rows(uses: Sequence[NameUse]) -> list[tuple[Cell, ...]]:
    rows: list[tuple[Cell, ...]] = []
    for status, label in _STATUSES.items():
        for use in uses:
            whys = {id_: verdict.why for id_, verdict in use.verdicts.items() if verdict.status == status}
            if not whys:
                continue
            why, count = Counter(whys.values()).most_common(1)[0]
            why = f"{why[0].upper()}{why[1:]}{'' if count == len(whys) else f' (so in {count} of them)'}."
            doses = sorted(meaning.removeprefix("target, ") for meaning in use.meanings if "target, " in meaning)
            verdict = {"used": f"Used at {some_of(doses, 4)}", "doubtful": f"In doubt in {some_of([*whys], 4)}"}
            rows.append((use.name, verdict.get(status, label), len(whys), why))
    return rows


def to_settle(use: NameUse) -> str:
    if doubts := use.doubts:
        proposals = sorted({f"{gy:g}" for patient_id in doubts if (gy := use.proposed_gy(patient_id))})
        perhaps = f", perhaps of {' or '.join(proposals)} Gy" if proposals else ""
        return f"A target in doubt in {some_of([*doubts], 3)}{perhaps}"
    if use.rivalled:
        return f"Has a rival in {some_of(use.rivalled, 3)}"
    if not use.unmatched:
        return ""
    return f"Perhaps {' or '.join(use.suggestions)}" if use.suggestions else "Not matched"


def _course_rows(surveys: Sequence[Survey]) -> list[tuple[Cell, ...]]:
    kinds: dict[tuple[Cell, ...], list[str]] = defaultdict(list)
    for survey in surveys:
        if (course := survey.course) and course.phases:
            words = (", ".join(sorted(found)) or None for found in (course.modalities, course.techniques))
            gy = course.prescribed_gy and round(course.prescribed_gy, 1)
            kinds[*words, len(course.phases), course.fractions, gy].append(survey.id)
    return [(*kind, len(ids), some_of(ids, 4)) for kind, ids in sorted(kinds.items(), key=lambda item: -len(item[1]))]


def picture_blocks(findings: Findings) -> Iterator[Block]:
    if findings.curves_gy:
        yield Heading("Dose-volume histograms")
        yield Text(
            "Each organ's patients overlaid, with their number in brackets. Outliers are in colour. Of the others, at "
            f"most {pictures.MOST_ORDINARY_CURVES} are drawn, evenly from the lowest mean dose to the highest."
        )
        yield from pictures.dvh_rows(findings.curves_gy, findings.curve_outliers)
    if findings.sections:
        yield Heading("Slices through doubtful patients")
        rest = f" There is no room for {some_of(findings.not_drawn)}." if findings.not_drawn else ""
        yield Text(
            "Axial, with the patient's left on the right. The dose is orange, the body grey, the accepted targets "
            f"black, and the structures in question have the colours of their names.{rest}"
        )
        reasons = {verdict.id: verdict.chief_doubt for verdict in findings.verdicts if verdict.id in findings.sections}
        yield from pictures.section_rows(findings.sections, reasons)


def _column_rows(findings: Findings) -> list[tuple[Cell, ...]]:
    rows: list[tuple[Cell, ...]] = []
    for name, column in findings.columns.columns.items():
        counts = Counter(value for verdict in findings.verdicts if (value := verdict.clinical.get(name)) is not None)
        levels = "; ".join(f"{level}: {counts[column.value_of(level)]}" for level in column.choices)
        rows.append((name, "a level" if column.levels else column.expected, counts.total(), levels))
    return rows


def _patients(findings: Findings) -> Iterator[Block]:
    usable = dict.fromkeys(verdict.id for verdict in findings.verdicts if verdict.reason is None)
    rows = [
        (
            survey.id,
            "yes" if survey.id in usable else "no",
            str(survey.course) if survey.course else None,
            "; ".join(f"{one.name} ({one.prescription_gy:g} Gy)" for one in survey.structures if one.prescription_gy),
            *("; ".join(v.name for v in survey.verdicts if v.status == status) for status in ("ignored", "doubtful")),
        )
        for survey in findings.surveys
    ]
    headers = "Patient", "Usable" if findings.study else "Read", "Course", "Targets used", "Ignored", "In doubt"
    yield from _section("Each patient's course and targets", "patients", headers, rows)
    surveyed = {survey.id for survey in findings.surveys}
    if without_files := [patient_id for patient_id in usable if patient_id not in surveyed]:
        yield Heading("Usable, with a row alone" if rows else "Usable")
        yield Text(some_of(without_files, _MOST_USABLE_NAMED))
