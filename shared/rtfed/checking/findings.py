"""Everything that a check finds out about a cohort."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.checking import outliers
from rtfed.checking.name_uses import NameUse, name_uses
from rtfed.checking.remarks import Remark
from rtfed.checking.sections import Section
from rtfed.checking.survey import Survey, measured_as, sections_of, survey_all
from rtfed.errors import InputError
from rtfed.readers import cohort
from rtfed.readers.tables.choosing import layout_of
from rtfed.readers.tables.draft import draft_schema
from rtfed.readers.tables.layout import Table
from rtfed.schema.body_region import BodyRegion
from rtfed.schema.cohort_settings import SETTINGS_FILE, CohortSettings
from rtfed.schema.columns import TableSchema
from rtfed.schema.derived import Clinical
from rtfed.schema.patient import Record, Value
from rtfed.schema.study import Study
from rtfed.studies.extraction import extract
from rtfed.studies.registry import load_task, settings_of

MOST_SECTIONS = 60
MOST_CHARTS = 48
_VOLUME = " (cc)"


@dataclass(frozen=True)
class Verdict:
    id: str
    reason: Remark | None
    """Why the patient is left out; None if they are usable."""
    remarks: Sequence[Remark]
    lacks: str | None
    """In a cohort that has files and a table: "files" or "row", if they have only the other."""
    clinical: Mapping[str, Value]
    course: str | None
    targets_gy: Mapping[str, float]

    @property
    def in_question(self) -> list[str]:
        """The names of the structures that any remark is about."""
        return [name for remark in self.remarks for name in remark.structures]

    @property
    def chief_doubt(self) -> str:
        """In a few words, of a patient who is left out or has a structure in question."""
        first = self.reason or next(remark for remark in self.remarks if remark.structures)
        return f"{first.subject}, {first.cause}." if first.structures else "left out, as told above."


@dataclass(frozen=True)
class Findings:
    path: Path
    study: Study | None
    verdicts: list[Verdict]
    surveys: list[Survey]
    """Of the patients who have files."""
    names: list[NameUse]
    columns: TableSchema
    """The study's or, without a study, a draft from the table."""
    measures: Mapping[str, Mapping[str, float]]
    """By label, then by patient."""
    curves_gy: Mapping[str, Mapping[str, FloatArray]]
    """The DVHs, by organ and then by patient."""
    curve_outliers: Mapping[str, Sequence[str]]
    sections: Mapping[str, Section]
    not_drawn: Sequence[str]
    """The doubtful patients beyond `MOST_SECTIONS`."""
    doubts: Sequence[tuple[str, Remark]]
    """About whole columns, with each patient whom they touch. They are among those patients' remarks too."""
    notes: list[str]
    reading: str
    """How the table is read; empty if there is none."""
    files: Sequence[Record]

    @property
    def left_out(self) -> list[tuple[str, Remark]]:
        return [(verdict.id, verdict.reason) for verdict in self.verdicts if verdict.reason]

    @property
    def remarks(self) -> list[tuple[str, Remark]]:
        return [(verdict.id, remark) for verdict in self.verdicts for remark in verdict.remarks]

    @property
    def lesser_remarks(self) -> list[tuple[str, Remark]]:
        """Without the `doubts`, which are shown first."""
        doubts = set(self.doubts)
        return [pair for pair in self.remarks if pair not in doubts]


def examine(
    path: Path,
    study: Study | None,
    settings: CohortSettings,
    *,
    wanted: Callable[[str], bool] = lambda patient_id: True,
    files: Sequence[Record] | None = None,
) -> Findings:
    """Reads the cohort as a site would.

    Args:
        path: Of the cohort.
        study: Without one, it finds who can be read.
        settings: The cohort's.
        wanted: Whether to look at the patient with this ID. The findings have nothing of the others.
        files: Those of `find_files`, if the path has been searched already.
    """
    columns, settings = study.table if study else TableSchema(), replace(settings, at_site=True)
    notes: list[str] = []
    files = cohort.find_files(path, settings, notes.append) if files is None else files
    try:
        table = cohort.table_for(path, settings, columns, alone=not files, note=notes.append)
    except InputError as error:
        if columns.columns or not files:
            raise
        table = None
        notes.append(f"No clinical table was read. {error}")
    cohort.require_patients(path, files, table)
    joined = cohort.join(path, files, table, columns, settings)
    rows = joined.clinical
    if table and study is None:
        columns, rows = _drafted(table, files, rows, settings, notes)
    elif table and columns.columns:
        known = {name.casefold() for name in columns.columns}
        if unused := [name for name in settings.columns if name.casefold() not in known]:
            notes.append(f"{SETTINGS_FILE} has columns that this study does not: {', '.join(unused)}.")

    records, has_files = [record for record in joined.records if wanted(record.id)], bool(files)
    files = sorted((one for one in files if wanted(one.id)), key=lambda record: cohort.natural_order(record.id))
    rows = {id_: row for id_, row in rows.items() if wanted(id_)}
    region = getattr(settings_of(study), "region", None) if study else None
    surveys = {survey.id: survey for survey in survey_all(files, region)}
    without_table = surveys if study and not columns.columns else ()  # Such a study does not open it for them.
    reasons = {id_: row.faults[0] for id_, row in rows.items() if row.faults and id_ not in without_table}
    if study:
        reasons |= _unusable_for(study, records, notes)
        reasons |= {id_: found[0].text for id_, row in rows.items() if (found := _of_row(row, doubted=True))}
    else:
        reasons |= {survey.id: survey.fault for survey in surveys.values() if survey.fault}
    measures, curves_gy = _measures([*surveys.values()], rows, columns), _curves([*surveys.values()])
    away_gy = {organ: outliers.far_curves(by_patient) for organ, by_patient in curves_gy.items()}
    doubts = [(id_, remark) for id_, row in rows.items() for remark in _of_row(row, doubted=True)]
    remarks: dict[str, list[Remark]] = defaultdict(list)
    for patient_id, remark in (
        *doubts,
        *((survey.id, remark) for survey in surveys.values() for remark in survey.remarks),
        *((id_, remark) for id_, row in rows.items() for remark in _of_row(row, doubted=False)),
        *_twins([*surveys.values()]),
        *_outlying_numbers(measures, surveys),
        *_outlying_curves(away_gy, surveys),
    ):
        remarks[patient_id].append(remark)
    verdicts = []
    for id_ in (record.id for record in records):
        lacks = "files" if has_files and id_ not in surveys else "row" if table and id_ not in rows else None
        verdicts.append(_verdict(id_, reasons.get(id_), remarks[id_], lacks, rows.get(id_), surveys.get(id_)))
    sections, not_drawn = _sections(verdicts, surveys, files, rows, region)
    return Findings(
        path,
        study,
        verdicts,
        [*surveys.values()],
        name_uses([*surveys.values()], settings.structures),
        columns,
        measures,
        curves_gy,
        {organ: [*far] for organ, far in away_gy.items()},
        sections,
        not_drawn,
        doubts,
        notes,
        layout_of(table, settings).in_words(settings.table) if table else "",
        files,
    )


def _of_row(row: Clinical, *, doubted: bool) -> list[Remark]:
    flaws = [flaw for flaw in row.flaws if (flaw.effect == "doubted" if doubted else flaw.text in row.remarks)]
    return [Remark(flaw.text, flaw.cause, flaw.column) for flaw in flaws]


def _verdict(
    id_: str, reason: str | None, remarks: list[Remark], lacks: str | None, row: Clinical | None, survey: Survey | None
) -> Verdict:
    """A reason takes the cause of the remark or the flaw that it starts with, which is then not said twice."""
    why = None
    if reason is not None:
        known = (*remarks, *(Remark(flaw.text, flaw.cause, flaw.column) for flaw in (row.flaws if row else ())))
        why = replace(next((remark for remark in known if reason.startswith(remark.text)), Remark("")), text=reason)
        remarks = [remark for remark in remarks if not reason.startswith(remark.text)]
    targets_gy = {one.name: one.prescription_gy for one in (survey.structures if survey else ()) if one.prescription_gy}
    course = str(survey.course) if survey and survey.course else None
    return Verdict(id_, why, remarks, lacks, row.values if row else {}, course, targets_gy)


def _sections(
    verdicts: Sequence[Verdict],
    surveys: Mapping[str, Survey],
    files: Sequence[Record],
    rows: Mapping[str, Clinical],
    region: BodyRegion | None,
) -> tuple[dict[str, Section], list[str]]:
    """Slices through the doubtful patients, those first whom the survey itself doubted; and who gets none."""

    def is_doubtful(verdict: Verdict) -> bool:
        survey, row = surveys.get(verdict.id), rows.get(verdict.id)
        if survey is None or survey.fault:
            return bool(survey and survey.section and verdict.reason)
        for_their_row = verdict.lacks == "row" or bool(row and row.faults)
        return bool(verdict.in_question or (verdict.reason and not for_their_row))

    doubtful = sorted(filter(is_doubtful, verdicts), key=lambda one: (not one.reason, not surveys[one.id].section))
    records, chosen = {record.id: record for record in files}, doubtful[:MOST_SECTIONS]
    again = [verdict for verdict in chosen if not surveys[verdict.id].section]
    drawn = sections_of([(records[verdict.id], verdict.in_question) for verdict in again], region)
    later = {verdict.id: section for verdict, section in zip(again, drawn, strict=True)}
    sections = {one.id: section for one in chosen if (section := surveys[one.id].section or later[one.id])}
    return sections, [verdict.id for verdict in doubtful[MOST_SECTIONS:]]


def _drafted(
    table: Table, files: Sequence[Record], plain: Mapping[str, Clinical], settings: CohortSettings, notes: list[str]
) -> tuple[TableSchema, Mapping[str, Clinical]]:
    """Without a study no column is needed, so a value that does not fit its column is a remark and no more."""
    draft = draft_schema(table)
    lenient = {"if_missing": "keep", "if_invalid": "missing"}
    columns = TableSchema(columns={name: column.model_copy(update=lenient) for name, column in draft.columns.items()})
    as_written = CohortSettings(table=settings.table, at_site=True)  # A site's codes and units are for a study.
    try:
        rows = cohort.join(table.path, files, table, columns, as_written).clinical
    except InputError as error:
        notes.append(f"A study that uses this column would stop. {error}")
        return TableSchema(), plain
    return columns, {
        id_: row if plain[id_].faults else replace(row, faults=(), remarks=(*row.faults, *row.remarks))
        for id_, row in rows.items()
    }


def _unusable_for(study: Study, records: Sequence[Record], notes: list[str]) -> dict[str, str]:
    """By the very code that a study runs, which then finds the features in the cache."""
    task, settings = load_task(study.task), settings_of(study)
    extraction = extract(task, settings, records)
    if extraction.cases:
        notes += task.notices([case.features for case in extraction.cases], settings)
    return {out.id: out.reason for out in extraction.left_out}


def _measures(
    surveys: Sequence[Survey], rows: Mapping[str, Clinical], columns: TableSchema
) -> dict[str, dict[str, float]]:
    measures: dict[str, dict[str, float]] = defaultdict(dict)
    for survey in surveys:
        for named in survey.structures:
            if (subject := measured_as(named)) and named.volume_cc is not None:
                volumes_cc = measures[subject + _VOLUME]
                volumes_cc[survey.id] = volumes_cc.get(survey.id, 0) + named.volume_cc
        if survey.highest_gy is not None:
            measures["Maximum dose (Gy)"][survey.id] = survey.highest_gy
    for name, column in columns.columns.items():
        numbers = {id_: x for id_, row in rows.items() if isinstance(x := row.values.get(name), float)}
        if column.type == "number" and numbers:
            measures[f"{name} ({column.unit})" if column.unit else name] = numbers
    return dict(measures)


def _curves(surveys: Sequence[Survey]) -> dict[str, dict[str, FloatArray]]:
    """Of the `MOST_CHARTS` organs and levels of target that most patients have, by name."""
    curves_gy: dict[str, dict[str, FloatArray]] = defaultdict(dict)
    for survey in surveys:
        for organ, curve_gy in survey.curves_gy.items():
            curves_gy[organ][survey.id] = curve_gy
    commonest = sorted(curves_gy, key=lambda organ: -len(curves_gy[organ]))[:MOST_CHARTS]
    return {organ: curves_gy[organ] for organ in sorted(commonest)}


def _outlying_numbers(
    measures: Mapping[str, Mapping[str, float]], surveys: Mapping[str, Survey]
) -> Iterator[tuple[str, Remark]]:
    for label, by_patient in measures.items():
        median = np.median([*by_patient.values()])
        for id_ in outliers.far_numbers(by_patient, is_volume=label.endswith(_VOLUME)):
            text = f"{label} is {by_patient[id_]:.5g}, where the cohort's median is {median:.5g}."
            structures = surveys[id_].names_of(label.removesuffix(_VOLUME)) if id_ in surveys else ()
            yield id_, Remark(text, "outlier", label, structures)


def _outlying_curves(
    away_gy: Mapping[str, Mapping[str, float]], surveys: Mapping[str, Survey]
) -> Iterator[tuple[str, Remark]]:
    for organ, by_patient in away_gy.items():
        for id_, gy in by_patient.items():
            text = f"The DVH of {organ} lies {gy:.1f} Gy from the cohort's median one, on average."
            yield id_, Remark(text, "outlying DVH", organ, surveys[id_].names_of(organ))


def _twins(surveys: Sequence[Survey]) -> Iterator[tuple[str, Remark]]:
    owners: dict[str, str] = {}
    for survey in surveys:
        for other in sorted({owners.setdefault(mark, survey.id) for mark in survey.marks} - {survey.id}):
            text = f"has the same files, contours or dose as {other}. Is this one patient under two IDs?"
            yield survey.id, Remark(text, "one patient under two IDs")
