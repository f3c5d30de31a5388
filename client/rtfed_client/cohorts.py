"""The cohorts that a site's admin has added. A study names a cohort, never a path."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from rtfed.errors import InputError
from rtfed.files import private_folder
from rtfed.readers.cohort import find_files, find_patients, find_table
from rtfed.readers.tables.files import text_of
from rtfed.readers.tables.layout import header_key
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

    @property
    def cap(self) -> int:
        """The most patients that the admin has declared. It is never derived from the cohort's size."""
        return 200 if self.path.is_dir() else 2000

    def patient_ids(self) -> list[str]:
        """Everyone with files or a row, as spelt, whatever any study reads."""
        table = find_table(self.path, self.settings(), TableSchema())
        files = [record.id for record in find_files(self.path, self.settings())]
        return list(dict.fromkeys([*files, *(table.ids if table else ())]))

    def cells(self, headers: Sequence[str]) -> dict[str, list[str]]:
        """By patient ID as the table spells it, the texts under those of these headers that the table has."""
        table = find_table(self.path, self.settings(), TableSchema())
        keys = set(map(header_key, headers))
        found: dict[str, list[str]] = {}
        for part in table.parts if table else ():
            indices = [index for index, header in enumerate(part.headers) if header_key(header) in keys]
            for row in part.rows:
                texts = (unicodedata.normalize("NFC", text_of(row.cell(i))).strip("\u200b\ufeff") for i in indices)
                found.setdefault(row.id, []).extend(filter(None, texts))
        return found

    def reading(self) -> str:
        """How the table is read, for the admin."""
        table = find_table(self.path, self.settings(), TableSchema())
        if table is None:
            return "There is no clinical table."
        return f'The patient ID is the column "{table.parts[0].headers[table.parts[0].id_index]}" of {table.path.name}.'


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
