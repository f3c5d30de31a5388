"""Everything that a check finds out about a cohort."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rtfed.anatomy import names
from rtfed.arrays import BoolArray, FloatArray
from rtfed.checking.survey import Survey, survey_all
from rtfed.errors import InputError
from rtfed.readers import cohort
from rtfed.readers.tables.choosing import layout_of
from rtfed.readers.tables.draft import draft_schema
from rtfed.readers.tables.layout import Table
from rtfed.schema.cohort_settings import SETTINGS_FILE, CohortSettings, name_key
from rtfed.schema.columns import TableSchema
from rtfed.schema.derived import Clinical
from rtfed.schema.patient import Record, Value
from rtfed.schema.study import Study
from rtfed.studies.extraction import extract
from rtfed.studies.registry import load_task, settings_of

OUTLIER_SPREADS = 5.0
"""In robust standard deviations from the median."""
FEWEST_FOR_OUTLIERS = 10


@dataclass(frozen=True)
class Verdict:
    """Its fields are those of `rtfed check --json`."""

    id: str
    reason: str | None
    """Why the patient is left out; None if they are usable."""
    remarks: Sequence[str]
    lacks: str | None
    """In a cohort that has files and a table: "files" or "row", if they have only the other."""
    clinical: Mapping[str, Value]


@dataclass
class NameUse:
    """One structure name, over the cohort."""

    name: str
    patients: set[str] = field(default_factory=set)
    meanings: set[str] = field(default_factory=set)
    doubted: list[str] = field(default_factory=list)
    """The patients in whom it has a rival or, as a target, no prescription."""
    settled: bool = False
    """The mapping has a word on it, or the name says that it is a margin or a helper."""

    @property
    def unmatched(self) -> bool:
        return not self.meanings and not self.settled


@dataclass(frozen=True)
class Findings:
    path: Path
    study: Study | None
    verdicts: list[Verdict]
    names: list[NameUse]
    columns: TableSchema
    """The study's or, without a study, a draft from the table."""
    measures: Mapping[str, Mapping[str, float]]
    """By label, then by patient."""
    notes: list[str]
    reading: str
    """How the table is read; empty if there is none."""

    @property
    def left_out(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.reason]


def examine(path: Path, study: Study | None, settings: CohortSettings) -> Findings:
    """Reads the cohort as a site would."""
    columns, settings = study.table if study else TableSchema(), replace(settings, at_site=True)
    notes: list[str] = []
    files = cohort.find_files(path, settings, notes.append)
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

    surveys = survey_all(files)
    imaged = {record.id for record in files}
    without_table = imaged if study and not columns.columns else ()  # Such a study does not open it for them.
    reasons = {id_: row.faults[0] for id_, row in rows.items() if row.faults and id_ not in without_table}
    reasons |= _unusable_for(study, joined.records, notes) if study else {s.id: s.fault for s in surveys if s.fault}
    measures = _measures(surveys, rows, columns)
    remarks: dict[str, list[str]] = defaultdict(list)
    for patient_id, remark in (
        *((s.id, remark) for s in surveys for remark in s.remarks),
        *((id_, remark) for id_, row in rows.items() for remark in row.remarks),
        *_twins(surveys),
        *_outliers(measures),
    ):
        if remark != reasons.get(patient_id):
            remarks[patient_id].append(remark)
    verdicts = []
    for id_ in (record.id for record in joined.records):
        lacks = "files" if files and id_ not in imaged else "row" if table and id_ not in rows else None
        verdicts.append(Verdict(id_, reasons.get(id_), remarks[id_], lacks, rows[id_].values if id_ in rows else {}))
    reading = layout_of(table, settings).in_words(settings.table) if table else ""
    return Findings(path, study, verdicts, _name_uses(surveys, settings), columns, measures, notes, reading)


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
        for label, value in survey.measures.items():
            measures[label][survey.id] = value
    for name, column in columns.columns.items():
        numbers = {id_: x for id_, row in rows.items() if isinstance(x := row.values.get(name), float)}
        if column.type == "number" and numbers:
            measures[f"{name} ({column.unit})" if column.unit else name] = numbers
    return dict(measures)


def _outliers(measures: Mapping[str, Mapping[str, float]]) -> Iterator[tuple[str, str]]:
    """Far from the rest both as they are and on a log scale, so that a long tail of volumes or times is not listed."""
    for label, by_patient in measures.items():
        values = np.array(list(by_patient.values()))
        if len(values) < FEWEST_FOR_OUTLIERS:
            continue
        median = float(np.median(values))
        far = _far(np.arcsinh(values / (0.01 * abs(median) or 1)))  # Unlike a logarithm, it takes zero and below.
        far &= _far(values) | ((values < median) & label.endswith("(cc)"))  # Only the log scale shows a tiny volume.
        for (patient_id, value), is_far in zip(by_patient.items(), far, strict=True):
            if is_far:
                yield patient_id, f"{label} is {value:.5g}, where the cohort's median is {median:.5g}."


def _far(values: FloatArray) -> BoolArray:
    low, middle, high = np.percentile(values, [10, 50, 90])
    spread = (high - low) / 2.56  # The standard deviation, if they are normal.
    return np.asarray((spread > 0) & (np.abs(values - middle) > OUTLIER_SPREADS * spread))


def _twins(surveys: Sequence[Survey]) -> Iterator[tuple[str, str]]:
    owners: dict[str, str] = {}
    for survey in surveys:
        for other in sorted({owners.setdefault(mark, survey.id) for mark in survey.marks} - {survey.id}):
            yield survey.id, f"has the same files, contours or dose as {other}. Is this one patient under two IDs?"


def _name_uses(surveys: Sequence[Survey], settings: CohortSettings) -> list[NameUse]:
    uses: dict[str, NameUse] = {}
    for survey in surveys:
        for structure in survey.structures:
            use = uses.setdefault(name_key(structure.name), NameUse(structure.name))
            use.patients.add(survey.id)
            if structure.doubt and survey.id not in use.doubted[-1:]:
                use.doubted.append(survey.id)
            if structure.prescription_gy:
                use.meanings.add(f"target, {structure.prescription_gy:g} Gy")
            elif structure.standard_name:
                use.meanings.add("target" if structure.standard_name == names.TARGET else structure.standard_name)
            said = settings.structures.meaning(survey.id, structure.name)
            use.settled |= said is not None or names.is_derived(structure.name)
    return sorted(uses.values(), key=lambda use: (-len(use.patients), use.name.casefold()))
