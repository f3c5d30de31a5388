"""The cohorts that a site's admin has added. A study names a cohort, never a path."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from rtfed.errors import InputError
from rtfed.files import private_folder
from rtfed.readers.cohort import find_patients
from rtfed.schema.cohort_settings import CohortSettings, read_settings
from rtfed.schema.columns import TableSchema
from rtfed.schema.documents import Document, validated
from rtfed.schema.patient import Record
from rtfed.schema.stored import read_stored, write_stored
from rtfed.schema.study import Name

_FILE = "cohorts.json"


class AddedCohort(Document):
    path: Path
    settings_folder: Path | None = None

    def settings(self) -> CohortSettings:
        return read_settings(self.path, self.settings_folder)

    def records(self, columns: TableSchema) -> list[Record]:
        return find_patients(self.path, columns=columns, settings=self.settings())


class _Cohorts(Document):
    format: Literal[1] = 1
    cohorts: dict[Name, AddedCohort] = Field(default_factory=dict)


def added_cohorts(home: Path) -> dict[str, AddedCohort]:
    return read_stored(_Cohorts, home / _FILE).cohorts if (home / _FILE).exists() else {}


def added_cohort(home: Path, name: str) -> AddedCohort:
    cohorts = added_cohorts(home)
    if name not in cohorts:
        known = f" This site has: {', '.join(cohorts)}." if cohorts else ""
        raise InputError(f'There is no cohort "{name}" here.{known} Add it with: rtfed client add {name} PATH')
    return cohorts[name]


def save_cohorts(home: Path, cohorts: dict[str, AddedCohort]) -> None:
    try:
        content = validated(_Cohorts, {"cohorts": cohorts}, "")
    except InputError:
        raise InputError("A cohort's name has up to 64 letters, digits, dots, hyphens and underscores.") from None
    write_stored(private_folder(home) / _FILE, content)
