"""The cohorts that a site's admin has added. A study names a cohort, never a path, and has no say in how it is read."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from rtfed.errors import InputError
from rtfed.files import private_folder, safe_name
from rtfed.locks import in_turn
from rtfed.readers.cohort import find_files, join, openkbp_folders, table_for
from rtfed.readers.tables.choosing import is_table, layout_of, open_table
from rtfed.readers.tables.doubts import open_questions, signs_of
from rtfed.readers.tables.headers import header_key, id_text
from rtfed.readers.tables.layout import Table
from rtfed.schema.cohort_settings import CohortSettings, ColumnSigns, TableLayout, read_settings, settings_folder
from rtfed.schema.columns import TableSchema
from rtfed.schema.documents import Document, validated
from rtfed.schema.patient import Record
from rtfed.schema.patient_ids import canonical_id
from rtfed.schema.stored import MOST_STORED_BYTES, read_stored, write_stored
from rtfed.schema.study import Name
from rtfed.terminal import printable

CAP_WITH_FILES = 200
CAP_OF_A_TABLE = 2000
SAME_IDS = "Budgets and exclusions hold only for IDs that stay the same."
OWN_SETTINGS = "settings"
_FILE = "cohorts.json"

Layout = Literal["DICOM", "OpenKBP", "table only"]


class AddedCohort(Document):
    path: Path
    settings_folder: Path | None = None
    most_patients: int | None = Field(None, ge=1)
    """The cap, if the admin has declared one."""
    layout: Layout | None = None
    """None until the cohort holds something. It sets the default cap; patients of either layout are always read."""
    table: TableLayout | None = None
    """None until there is a table that can be read."""
    signs: dict[str, ColumnSigns] | None = None
    """Of that table's columns, when it was settled."""

    @property
    def cap(self) -> int:
        """The most patients that replies are timed for. It is never derived from the cohort's size."""
        return self.most_patients or (CAP_OF_A_TABLE if self._is_table_alone else CAP_WITH_FILES)

    @property
    def settings_place(self) -> Path:
        """The folder of cohort.toml and structures.toml."""
        return self.settings_folder or settings_folder(self.path)

    def settings(self, said: CohortSettings | None = None) -> CohortSettings:
        """With what is settled. `said` stands in for the two files."""
        said = said or read_settings(self.path, self.settings_folder)
        return replace(said, at_site=True, table_layout=self.table, column_signs=self.signs or {})

    def records(self, columns: TableSchema) -> list[Record]:
        """One for each canonical ID, usable or not.

        It fails for a column whose settled signs cast doubt on the study's reading, but no one patient's row or files,
        added, removed or changed since then, decide that while the others stay as they were. A table beside the files
        is not opened for a study that has no columns.
        """
        settings, alone = self.settings(), self._is_table_alone
        files = find_files(self.path, settings)
        table = table_for(self.path, settings, columns, alone=alone) if columns.columns or alone else None
        return join(self.path, files, table, columns, settings).for_use()

    def patient_ids(self) -> list[str]:
        """Everyone with files or a row, in each spelling, whatever any study reads."""
        files = find_files(self.path, replace(self.settings(), at_site=False), _unsaid)
        table = self._open_table()
        return list(dict.fromkeys([*(record.id for record in files), *(table.ids if table else ())]))

    def cells(self, headers: Sequence[str]) -> dict[str, list[str]]:
        """By patient ID as the table spells it, the texts under those of these headers that the table has."""
        table, keys = self._open_table(), set(map(header_key, headers))
        found: dict[str, list[str]] = {}
        for part in table.parts if table else ():
            indices = [index for index, header in enumerate(part.header.texts) if header_key(header) in keys]
            for row in part.rows:
                found.setdefault(row.id, []).extend(filter(None, (id_text(row.cell(index)) for index in indices)))
        return found

    def reading(self) -> str:
        """Who counts as a patient and how the table is read, for the admin."""
        settings = self.settings()
        if (layout := self.settled().table) and layout.settings == settings.table.on_layout:
            return printable(layout.in_words(settings.table))
        try:
            open_table(self.path, settings)
        except (InputError, OSError) as error:
            return printable(f"The clinical table cannot be read yet. {error}")
        return "There is no clinical table. The patients' files give their IDs."

    def questions(self) -> list[str]:
        """The columns that may hold up a study until the site's settings say how they are kept."""
        return list(map(printable, open_questions(self.settings())))

    def settled(self) -> "AddedCohort":
        """With what can be settled by now. What is settled stays, until the site's own settings say otherwise."""
        settings, table, signs = self.settings(), self.table, self.signs
        if not self.path.exists():
            return self
        if table is None or signs is None or table.settings != settings.table.on_layout:
            with contextlib.suppress(InputError, OSError):  # A study that needs the table meets the same error.
                found = open_table(self.path, settings)
                table = layout_of(found, settings) if found else None
                signs = signs_of(found, settings, canonical_id) if found else None
        layout = self.layout or self._layout(settings)
        return self.model_copy(update={"layout": layout, "table": table, "signs": signs})

    @property
    def _is_table_alone(self) -> bool:
        return (self.layout or self._layout(self.settings())) == "table only"

    def _layout(self, settings: CohortSettings) -> Layout | None:
        if is_table(self.path):
            return "table only"
        files = find_files(self.path, settings, _unsaid) if self.path.exists() else []
        if not files:
            tables = [self.path / settings.table.file] if settings.table.file else self.path.glob("[!.~]*")
            return "table only" if any(map(is_table, tables)) else None
        return "OpenKBP" if 2 * len(openkbp_folders(self.path)) > len(files) else "DICOM"

    def _open_table(self) -> Table | None:
        """Beside files, a table that could never be read has given no study a patient."""
        try:
            return open_table(self.path, self.settings())
        except InputError:
            if self.table or self._is_table_alone:
                raise
            return None


def _unsaid(note: str) -> None:
    """For a look at the files that is not the one that a study takes."""


@dataclass(frozen=True)
class Addition:
    cohort: AddedCohort
    patients: int
    earlier: AddedCohort | None
    """What the name stood for before."""

    def in_words(self, name: str) -> Iterator[str]:
        added, earlier = self.cohort, self.earlier
        before = f", in place of {earlier.path}" if earlier and earlier.path != added.path else ""
        yield printable(f'The cohort "{name}" is {added.path}{before}.')
        layout = added.layout or "settled at its first use"
        yield f"Layout: {layout}. Patients: {self.patients:,} now, and at most {added.cap:,}."
        if earlier and earlier.table and added.table and earlier.table.id_columns != added.table.id_columns:
            yield printable(f'The ID column was "{earlier.table.id_columns[0]}". {SAME_IDS}')


class _Cohorts(Document):
    format: Literal[1, 2, 3] = 3
    """Format 1 had only the paths, and format 2 no signs."""
    cohorts: dict[Name, AddedCohort] = Field(default_factory=dict)


def added_cohorts(home: Path) -> dict[str, AddedCohort]:
    """As they are stored. No patient's file is opened."""
    return read_stored(_Cohorts, home / _FILE).cohorts if (home / _FILE).exists() else {}


def check_name(name: str) -> None:
    try:
        validated(_Cohorts, {"cohorts": {name: AddedCohort(path=Path())}}, "")
    except InputError:
        raise InputError("A cohort's name has up to 64 letters, digits, dots, hyphens and underscores.") from None


def check_path(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of patients, or a table.")


def add_cohort(home: Path, name: str, path: Path, settings: Path | None, most_patients: int | None) -> Addition:
    check_name(name)
    check_path(path)
    earlier = added_cohorts(home).get(name)
    added = AddedCohort(
        path=path.absolute(),
        settings_folder=settings_for(home, name, path, settings),
        most_patients=most_patients or (earlier.most_patients if earlier else None),
    ).settled()
    count = len(set(map(canonical_id, added.patient_ids())))
    if count > added.cap:
        bounds = (step * 10**zeros for zeros in range(2, 9) for step in (1, 2, 5))
        raise InputError(
            f"{path} has {count:,} patients, which is past the cap of {added.cap:,}. The coordinator can tell the cap, "
            f"so add it again with a round number, such as: --most-patients {next(n for n in bounds if n > count)}"
        )
    with changing_cohorts(home) as cohorts:
        cohorts[name] = added
    return Addition(added, count, earlier)


def own_settings(home: Path, name: str) -> Path:
    """Where the home keeps the settings of a cohort that cannot have them beside its data."""
    return home.absolute() / OWN_SETTINGS / safe_name(name)


def settings_for(home: Path, name: str, path: Path, given: Path | None) -> Path | None:
    """The folder for a new `add`. One that the home keeps for this export stays, since the admin never named it."""
    if given:
        return given.absolute()
    earlier, own = added_cohorts(home).get(name), own_settings(home, name)
    return own if earlier and (earlier.path, earlier.settings_folder) == (path.absolute(), own) else None


def sharing_settings(home: Path, name: str, cohort: AddedCohort) -> list[str]:
    """The cohorts of other data that have the same files of settings, as tables do that lie side by side."""

    def data_of(one: AddedCohort) -> set[Path]:
        return {one.path.resolve(), *([(settings_folder(one.path) / one.table.file).resolve()] if one.table else [])}

    place, others = cohort.settings_place.resolve(), added_cohorts(home).items()
    alike = {other: one for other, one in others if other != name and one.settings_place.resolve() == place}
    return [other for other, one in alike.items() if not data_of(one) & data_of(cohort)]


def added_cohort(home: Path, name: str) -> AddedCohort:
    """For use: what was still open, such as a table that came later, is settled and stored now."""
    stored = stored_cohort(home, name)
    if (settled := stored.settled()) != stored:
        with changing_cohorts(home) as cohorts:
            if cohorts.get(name) == stored:
                cohorts[name] = settled
    return settled


def expect_dicom(home: Path, name: str) -> None:
    """For a cohort that is to receive it. Replies are then timed for DICOM, whether or not a patient has come."""
    with changing_cohorts(home) as cohorts:
        if (cohort := cohorts.get(name)) and cohort.layout != "DICOM":
            outgrown = cohort.layout == "table only" and len(cohort.patient_ids()) > CAP_WITH_FILES
            cap = cohort.cap if outgrown else cohort.most_patients
            cohorts[name] = cohort.model_copy(update={"layout": "DICOM", "most_patients": cap})


def stored_cohort(home: Path, name: str) -> AddedCohort:
    cohorts = added_cohorts(home)
    if name not in cohorts:
        known = f" This site has: {', '.join(cohorts)}." if cohorts else ""
        raise InputError(f'There is no cohort "{name}" here.{known} Add it with: rtfed client add {name} PATH')
    return cohorts[name]


@contextlib.contextmanager
def changing_cohorts(home: Path) -> Iterator[dict[str, AddedCohort]]:
    """Stores the dictionary at the end, with no other process's change lost."""
    with in_turn(private_folder(home) / "cohorts.lock", "another `rtfed` command"):
        cohorts = added_cohorts(home)
        yield cohorts
        content = _Cohorts(cohorts=cohorts)
        if len(content.model_dump_json(indent=2).encode()) >= MOST_STORED_BYTES:
            raise InputError(
                "This site's tables have more columns than it can keep notes on, so nothing was changed. Export the"
                " table without the columns that no study needs."
            )
        write_stored(home / _FILE, content)
