"""Adds, lists and removes the site's cohorts."""

from dataclasses import dataclass
from pathlib import Path

from rtfed.errors import InputError
from rtfed.readers.tables.telling import id_columns
from rtfed.schema.patient_ids import canonical_id
from rtfed_client.cohorts import AddedCohort, Layout, added_cohorts, changing_cohorts, stored_cohort


@dataclass(frozen=True)
class CohortSummary:
    """The fields' names are the keys of the command's JSON."""

    id: str
    path: str
    layout: Layout | None
    cap: int | None
    id_column: str | None


@dataclass(frozen=True)
class Addition:
    cohort: AddedCohort
    patients: int
    reading: str
    """Who counts as a patient and how the table is read, in words."""
    former_path: Path | None
    """If the name stood for another."""
    former_id_column: str | None
    """If it was another."""


def add_cohort(home: Path, name: str, path: Path, settings: Path | None, most_patients: int | None) -> Addition:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of patients, or a table.")
    earlier = added_cohorts(home).get(name)
    added = AddedCohort(
        path=path.absolute(),
        settings_folder=settings.absolute() if settings else None,
        most_patients=most_patients or (earlier.most_patients if earlier else None),
    ).settled()
    count = len(set(map(canonical_id, added.patient_ids())))
    if count > added.cap:
        raise InputError(
            f"{path} has {count:,} patients, which is past the cap of {added.cap:,}. The coordinator can tell the cap, "
            f"so add it again with a round number, such as: --most-patients {_round_above(count)}"
        )
    with changing_cohorts(home) as cohorts:
        cohorts[name] = added
    former_path = earlier.path if earlier and earlier.path != added.path else None
    former_id_column = None
    if earlier and earlier.table and added.table and id_columns(earlier.table) != id_columns(added.table):
        former_id_column = id_columns(earlier.table)[0]
    return Addition(added, count, added.reading(), former_path, former_id_column)


def _round_above(count: int) -> int:
    return next(bound for zeros in range(2, 9) for step in (1, 2, 5) if (bound := int(step * 10**zeros)) > count)


def remove_cohort(home: Path, name: str) -> None:
    stored_cohort(home, name)
    with changing_cohorts(home) as cohorts:
        cohorts.pop(name, None)


def cohort_summaries(home: Path) -> list[CohortSummary]:
    return [
        CohortSummary(
            id=name,
            path=str(cohort.path),
            layout=cohort.layout,
            cap=cohort.cap if cohort.layout else None,
            id_column=" or ".join(id_columns(cohort.table)) if cohort.table else None,
        )
        for name, cohort in added_cohorts(home).items()
    ]
