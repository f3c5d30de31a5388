"""Starter files for a cohort's settings. They are all comments, so they change nothing until a person edits them."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from rtfed.checking.name_uses import NameUse
from rtfed.checking.remarks import patients_in_words
from rtfed.files import write_whole
from rtfed.schema.columns import TableSchema
from rtfed.schema.documents import MAX_DOCUMENT_BYTES, as_toml
from rtfed.terminal import printable

MOST_NAMES = 2000
_SEAL = "# rtfed check renews this file until you edit it. "

_MAPPING = """\
# What this cohort's structure names mean. To use a line, remove its first "#". A name can be:
#   an organ, by its TG-263 name     "Speicheldr li" = "Parotid_L"
#   a target, with its dose in Gy    "PTV_high" = 70
#   a target that the plan doses     "Tumor Bed" = "target"
#   the patient's outline            "Skin" = "body"
#   nothing that a study should use  "L parotid old" = "ignore"
# An entry beats the built-in rules. One under [patients."ID"], at the end of the file, holds for that patient only,
# and beats their plan too. A line that starts with "# #" has no proposal: write its meaning yourself.
version = 1

[names]"""

_SETTINGS = """\
# How to read this cohort. To use a line, remove its first "#".
version = 1

[plans]
# For a patient with several plans: "approved" takes the only approved one, "sum" adds up the approved ones,
# and a list adds up the plans with those labels.
# use = "approved"
# dose = "course"               # or "fraction": what a dose file holds, where the files do not settle it
# dose_type = "physical"        # or "effective", which is the default for protons and ions alone
# fractions = 30                # of the whole course, in place of what any plan says
# structure_set = "CT_1"        # its label, where the references do not settle it
# without = ["old/*"]           # files that are not to be read

[plans.patients]
# "patient ID" = ["Phase 1", "Boost"]
# "another ID" = { use = "sum", dose = "course" }

[table]
# file = "clinical.xlsx"        # if the folder holds several tables
# sheets = ["2019", "2020"]     # by default, every visible sheet with the ID column
# id = "Hospital number"        # the header of the ID column
# header_row = 3                # by default, the first row that names the ID column
# units_row = true              # whether the row below the header holds units
# separator = ";"               # of a CSV file; by default, the one that parts the header
# encoding = "cp1250"           # of a CSV file that is not UTF-8, UTF-16 or Windows-1252
# date_order = "day-first"      # or "month-first": how to read 03/04/2020
# decimal = ","                 # or ".": how to read 1,234 and 1.234
# missing = ["999", "pending"]  # further ways of saying that a value is missing

[columns]
# One line for each of a study's columns that this table has in another form, with any of these keys:
#   header = "Gesamtdosis"        what the table calls it
#   unit = "cGy"                  what the table measures it in
#   codes = { "2" = "female" }    from what the table says to what the study calls it
#   missing = ["999"]             what the table says for a missing value
#   absent = true                 the site does not record it
"""
_EXAMPLE_COLUMN = '# dose = { header = "Gesamtdosis", unit = "cGy" }'


def mapping_text(uses: Sequence[NameUse]) -> str:
    """It proposes "ignore" only for a structure whose dose shows that it is no target."""
    lines = [_MAPPING]
    for heading, section in (
        ("Targets in doubt. Give each its dose in Gy, unless it is no target.", filter(None, map(_target_line, uses))),
        (
            "Rivals for one organ in the same patient. Use the line of the right one.",
            (_line(use, len(use.rivalled), sorted(use.meanings)) for use in uses if use.rivalled),
        ),
        (
            "Not matched. Check each suggestion before you use it.",
            (_unmatched_line(use) for use in uses if use.unmatched),
        ),
    ):
        if chosen := [*islice(section, MOST_NAMES)]:
            lines += ["", f"# {heading}", *chosen]
    if own := [*islice((line for use in uses for line in _patient_lines(use)), MOST_NAMES)]:
        lines += ["", "[patients]", "# Targets that the patient's plan contradicts.", *own]
    return "\n".join(lines) + "\n"


def _target_line(use: NameUse) -> str | None:
    if not (patients := [patient_id for patient_id, verdict in use.doubts.items() if not verdict.against_plan]):
        return None
    proposals = {use.proposed_gy(patient_id) for patient_id in patients}
    return _line(use, len(patients), [*filter(None, proposals)] if len(proposals) == 1 else [])


def _unmatched_line(use: NameUse) -> str:
    return _line(use, len(use.patients), use.suggestions or (["ignore"] if use.is_cold else []))


def _line(use: NameUse, patients: int, proposals: Sequence[str | float]) -> str:
    facts = [patients_in_words(patients)]
    facts += [] if use.volume_cc is None else [f"{use.volume_cc:.1f} cc"]
    facts += [] if use.mean_gy is None else [f"mean dose {use.mean_gy:.1f} Gy"]
    return _entry(as_toml(use.name), proposals, "; or ".join([", ".join(facts), *map(str, proposals[1:])]))


def _patient_lines(use: NameUse) -> Iterator[str]:
    for patient_id, verdict in use.doubts.items():
        if verdict.against_plan:
            gy = use.proposed_gy(patient_id)
            yield _entry(f"{as_toml(patient_id)}.{as_toml(use.name)}", [gy] if gy else [], printable(verdict.why))


def _entry(key: str, proposals: Sequence[str | float], remark: str) -> str:
    if not proposals:
        return f"# # {key} =   # {remark}"
    return f"# {key} = {as_toml(first) if isinstance(first := proposals[0], str) else f'{first:g}'}  # {remark}"


def settings_text(columns: TableSchema) -> str:
    lines = [
        f"# {as_toml(name)} = {{ header = {as_toml(name)}{f', unit = {as_toml(column.unit)}' if column.unit else ''} }}"
        f"  # {column.expected}"
        for name, column in columns.columns.items()
        if not column.sources
    ]
    return "\n".join([_SETTINGS, *(lines or [_EXAMPLE_COLUMN]), ""])


def write_starter(path: Path, text: str) -> bool:
    """Writes the file unless a person has made or edited it, and says whether it did."""
    if path.is_symlink() or (path.exists() and not is_unedited(path)):
        return False
    write_whole(path, _seal(text.encode()) + b"\n" + text.encode())
    return True


def is_unedited(path: Path) -> bool:
    with path.open("rb") as file:
        seal, _, body = file.read(MAX_DOCUMENT_BYTES + 1).partition(b"\n")
    return seal == _seal(body)


def _seal(body: bytes) -> bytes:
    return f"{_SEAL}{hashlib.sha256(body).hexdigest()[:16]}".encode()
