"""What a site says about one of its cohorts: `cohort.toml` for the table and the plans, `structures.toml` for names."""

import codecs
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from rtfed.anatomy import names
from rtfed.errors import InputError
from rtfed.schema.columns import Label
from rtfed.schema.documents import Document, read_toml, validated

SETTINGS_FILE = "cohort.toml"
MAPPING_FILE = "structures.toml"
ADD_AGAIN = "Put it back as it was, or settle the table anew with: rtfed client add COHORT PATH"
_ON_LAYOUT = {"file", "sheets", "id", "header_row", "units_row", "separator"}
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_KEYWORDS = ("ignore", "body", "target")


def _meaning(value: object) -> str | float:
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in _KEYWORDS:
            return text.lower()
        if text.upper() == names.TARGET:
            return "target"
        if found := names.standard_name(text):
            return found
        if sided := names.standard_name(f"{text} L"):
            raise ValueError(f"expected a side: {sided} or {sided.removesuffix('L')}R")
        if re.fullmatch(r"[A-Z][\w^~+-]*", text, re.ASCII):  # TG-263 has more names than the rules know.
            return text
    elif isinstance(value, int | float) and not isinstance(value, bool) and 1 <= value <= names.MAX_PRESCRIPTION_GY:
        return float(value)
    raise ValueError(
        'expected a TG-263 name such as "Parotid_L", "body", "ignore", "target", '
        f"or a prescription from 1 to {names.MAX_PRESCRIPTION_GY:g} Gy, without quotes"
    )


def name_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _by_key(entries: dict[str, str | float]) -> dict[str, str | float]:
    keyed: dict[str, str | float] = {}
    for name, meaning in entries.items():
        if keyed.setdefault(name_key(name), meaning) != meaning:
            raise ValueError(f'"{name}" is listed twice with different meanings; letter case and spacing do not count')
    return keyed


def _plan_choice(value: object) -> object:
    if value not in ("approved", "sum") and not (isinstance(value, list | tuple) and value):
        raise ValueError('expected "approved", "sum", or a list of plan labels such as ["Phase 1", "Boost"]')
    return value


_Entries = Annotated[dict[str, Annotated[str | float, PlainValidator(_meaning)]], AfterValidator(_by_key)]
PlanChoice = Annotated[Literal["approved", "sum"] | tuple[Label, ...], BeforeValidator(_plan_choice)]
"""The only plan, else the only approved one; the sum of the approved plans; or the sum of those with these labels."""


class StructureMapping(Document):
    """`structures.toml`: the site's word on names that the rules cannot settle."""

    version: Literal[1] = 1
    names: _Entries = Field(default_factory=dict)
    patients: dict[str, _Entries] = Field(default_factory=dict)
    """By patient ID. These come before `names`."""

    def meaning(self, patient_id: str, name: str) -> str | float | None:
        key = name_key(name)
        return self.patients.get(patient_id, {}).get(key, self.names.get(key))

    def under(self, other: "StructureMapping") -> "StructureMapping":
        """Both mappings. Where they differ, the other's word counts."""
        patients = {
            patient_id: {key: said for key, said in self.patients.get(patient_id, {}).items() if key not in other.names}
            | other.patients.get(patient_id, {})
            for patient_id in self.patients | other.patients
        }
        return self.model_copy(update={"names": self.names | other.names, "patients": patients})

    def with_targets(self, targets_gy: Mapping[str, float]) -> "StructureMapping":
        """These prescriptions, by structure name, beat every entry."""
        return self.under(StructureMapping(names=dict(targets_gy)))


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError('expected an encoding such as "utf-8", "cp1252" or "utf-16"') from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


class TableSettings(Document):
    file: str | None = None
    """The clinical table, relative to the cohort's folder. Needed only if that folder holds several tables."""
    sheets: tuple[Label, ...] | None = None
    """The sheets to read. By default, every visible sheet that has the ID column."""
    id: str | None = None
    """The header of the column of patient IDs."""
    header_row: Annotated[int, Field(ge=1, le=1000, strict=True)] | None = None
    """By default, the first row that names the ID column."""
    units_row: bool | None = None
    """Whether the row below the header holds units. By default it does if it has no numbers and no patient's ID."""
    separator: Literal[",", ";", "\t", "|"] | None = None
    """Of a CSV or TSV file. By default, the one that parts the header."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8-sig"
    """Of a CSV or TSV file that is not in UTF-8, UTF-16 or Windows-1252."""
    date_order: Literal["day-first", "month-first"] | None = None
    """How to read 03/04/2020."""
    swapped_dates: Literal[False] | None = None
    """False is the site's word that no spreadsheet has swapped days and months, however it looks."""
    decimal: Literal[".", ","] | None = None
    """How to read 1,234 and 1.234."""
    missing: tuple[Label, ...] = ()
    """Further ways in which the table says that a value is missing."""

    @property
    def on_layout(self) -> dict[str, Any]:
        """Those that are set, of the settings that say where the patients' rows are."""
        return self.model_dump(include=_ON_LAYOUT, exclude_none=True)


class SheetLayout(Document):
    name: str | None
    """None in a text file."""
    header_row: int
    """Where the header was. It is found again by its ID column, so titles may come and go."""
    columns: int
    """How many of them had a name."""
    header_rows: int = 1
    """More than 1 if the rows below name the columns that a heading spans."""
    id: str
    """The header of the column of patient IDs."""
    units: dict[str, str] = Field(default_factory=dict)
    """By header, from a row of units."""

    def __str__(self) -> str:
        name = "" if self.name is None else f'sheet "{self.name}", '
        units = ", ".join(f"{header} in {unit}" for header, unit in self.units.items())
        first = self.header_row
        rows = f"row {first}" if self.header_rows == 1 else f"{self.header_rows} rows from row {first}"
        return f"{name}header in {rows}" + (f", with a row of units: {units}" if units else "")


class TableLayout(Document):
    """How a site's table is laid out, as `rtfed client add` settles it. Nothing in it comes from a patient's row."""

    file: str
    """Relative to the cohort's folder."""
    separator: str | None
    sheets: tuple[SheetLayout, ...] = Field(min_length=1)
    settings: dict[str, str | int | bool | tuple[str, ...]]
    """The site's own word on the layout at the time. When that changes, the table is settled anew."""

    @property
    def id_columns(self) -> list[str]:
        return list(dict.fromkeys(sheet.id for sheet in self.sheets))

    def in_words(self, settings: TableSettings) -> str:
        """How the table is read, for the person who has to confirm it."""
        columns = " or ".join(f'"{header}"' for header in self.id_columns)
        places = [f"between {_SEPARATORS[self.separator]}"] if self.separator else []
        places += map(str, self.sheets)
        sentences = [f"A patient is known by the column {columns} of {self.file} ({'; '.join(places)})."]
        unset = []
        if settings.decimal:
            sentences.append(f'The decimal mark is "{settings.decimal}".')
        else:
            unset.append(('"1,500"' if self.separator == "," else '"1,500" or "1.500"', "decimal"))
        if settings.date_order:
            sentences.append(f"Dates are {settings.date_order}.")
        else:
            unset.append(('"03/04/2020"', "date_order"))
        if unset:
            cells, keys = zip(*unset, strict=True)
            sentences.append(
                f"A cell such as {' or '.join(cells)} leaves its patient out, unless {SETTINGS_FILE} sets "
                f"{' and '.join(keys)}."
            )
        return " ".join(sentences)


class Sign(Document):
    """Something that a whole column shows of how it is kept."""

    name: str
    centre: str = ""
    """In words, if it shows at one centre only."""
    found: str
    """As the end of a sentence about the column."""


class ColumnSigns(Document):
    header: str
    counts: dict[str, int]
    """Of the patients who have each kind of cell, such as a 0 or a number from 12 to 50."""
    signs: tuple[Sign, ...]


class ColumnSettings(Document):
    header: str | None = None
    """What the table calls this column."""
    unit: str | None = None
    """The unit in the table, if it is not the study's."""
    codes: dict[str, Label] = Field(default_factory=dict)
    """From what the table says to what the study calls it."""
    missing: tuple[Label, ...] = ()
    absent: bool = False
    """The site does not record this: where the table has no such column, every value is missing."""


class CourseSettings(Document):
    """The site's word on a course, where the files do not settle it."""

    use: PlanChoice = "approved"
    dose: Literal["auto", "course", "fraction"] = "auto"
    """What a dose file holds: what the evidence shows, all of the plan's fractions, or one of them."""
    fractions: int | None = Field(None, ge=1, le=200, strict=True)
    """Of the whole course, in place of what the plans say."""
    dose_type: Literal["auto", "physical", "effective"] = "auto"
    """By default, the effective dose of protons and ions, and the physical dose of all else."""
    beyond_grid: Literal["auto", "zero"] = "auto"
    """In a sum, a dose beyond its own grid. By default it is zero only if it has fallen off at the grid's edge."""
    structure_set: Label | None = None
    """Its label, file name or UID."""
    without: tuple[Label, ...] = ()
    """Files, folders and image series that are not read: by name, with * for any letters, or by series UID."""
    one_person: bool = Field(False, strict=True)
    """All files under the ID are one person's, whatever their names and birth dates."""


def _as_table(value: object) -> object:
    return value if isinstance(value, dict | CourseSettings) else {"use": value}


class PlanSettings(CourseSettings):
    patients: dict[str, Annotated[CourseSettings, BeforeValidator(_as_table)]] = Field(default_factory=dict)
    """By patient ID: the value of `use`, or a table of keys that replace the cohort's."""

    def of(self, patient_id: str) -> CourseSettings:
        own = self.patients.get(patient_id, CourseSettings())
        return self.narrowed(CourseSettings).model_copy(update={key: getattr(own, key) for key in own.model_fields_set})


def settled_by(*entries: str) -> str:
    """The end of a sentence that says which setting settles a conflict."""
    return f"set {' or '.join(entries)} under [plans] in {SETTINGS_FILE}, for the cohort or for this patient."


class _SettingsFile(Document):
    version: Literal[1] = 1
    table: TableSettings = TableSettings()
    columns: dict[str, ColumnSettings] = Field(default_factory=dict)
    plans: PlanSettings = PlanSettings()


@dataclass(frozen=True)
class CohortSettings:
    """Both files. Its `repr` changes whenever a setting does."""

    table: TableSettings = field(default_factory=TableSettings)
    columns: Mapping[str, ColumnSettings] = field(default_factory=dict)
    """By the study's name for the column."""
    plans: PlanSettings = field(default_factory=PlanSettings)
    structures: StructureMapping = field(default_factory=StructureMapping)
    dose_optional: bool = False
    """For a prediction: where the plan or the dose cannot be used, the structures are read alone."""
    at_site: bool = False
    """Read as for a real study: the study has no say in who is a patient, respellings of an ID are one patient, and no
    patient's files bear on another's."""
    table_layout: TableLayout | None = None
    """What `rtfed client add` has settled."""
    column_signs: Mapping[str, ColumnSigns] = field(default_factory=dict, repr=False)
    """What it has found in the table's columns. They can stop a study, and never change a value."""

    def column(self, name: str) -> ColumnSettings:
        alike = (said for key, said in self.columns.items() if key.casefold() == name.casefold())
        return self.columns.get(name) or next(alike, ColumnSettings())


def settings_folder(data: Path) -> Path:
    """Where the two files lie unless the user names another folder: beside the data."""
    return data if data.is_dir() else data.parent


def read_settings(data: Path, folder: Path | None = None) -> CohortSettings:
    """The settings of the cohort at `data`. `folder` holds them instead, for an export that is read-only."""
    if folder is not None and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that holds {SETTINGS_FILE} and {MAPPING_FILE}.")
    folder = folder or settings_folder(data)
    return settings_from(content_of(folder / SETTINGS_FILE), content_of(folder / MAPPING_FILE), folder)


def settings_from(of_settings: Mapping[str, Any], of_mapping: Mapping[str, Any], folder: Path) -> CohortSettings:
    """From the contents of the two files in that folder."""
    settings = validated(_SettingsFile, of_settings, str(folder / SETTINGS_FILE))
    mapping = validated(StructureMapping, of_mapping, str(folder / MAPPING_FILE))
    return CohortSettings(settings.table, settings.columns, settings.plans, mapping)


def content_of(path: Path) -> dict[str, Any]:
    return read_toml(path) if path.exists() else {}
