"""Starter files for a cohort's settings. They are all comments, so they change nothing until a person edits them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from rtfed.anatomy import names
from rtfed.checking.findings import NameUse
from rtfed.files import write_whole
from rtfed.schema.columns import TableSchema
from rtfed.schema.documents import MAX_DOCUMENT_BYTES, as_toml

MOST_NAMES = 2000
_SEAL = "# rtfed check renews this file until you edit it. "

_MAPPING = """\
# What this cohort's structure names mean. To use a line, remove its first "#". A name can be:
#   an organ, by its TG-263 name     "Speicheldr li" = "Parotid_L"
#   a target, with its dose in Gy    "PTV_high" = 70
#   a target that the plan doses     "Tumor Bed" = "target"
#   the patient's outline            "Skin" = "body"
#   nothing that a study should use  "L parotid old" = "ignore"
# An entry beats the built-in rules. One under [patients."ID"], at the end of the file, holds for that patient only.
version = 1

[names]"""

_SETTINGS = """\
# How to read this cohort. To use a line, remove its first "#".
version = 1

[plans]
# For a patient with several plans: "approved" takes the only approved one, "sum" adds up the approved ones,
# and a list adds up the plans with those labels.
# use = "approved"

[plans.patients]
# "patient ID" = ["Phase 1", "Boost"]

[table]
# file = "clinical.xlsx"        # if the folder holds several tables
# sheets = ["2019", "2020"]     # by default, every visible sheet with the ID column
# id = "Hospital number"        # the header of the ID column
# header_row = 3                # by default, the first row that names the ID column
# units_row = true              # whether the row below the header holds units
# separator = ";"               # of a CSV file; by default, the one that parts the header
# encoding = "cp1252"           # of a CSV file that is not UTF-8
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
    lines = [_MAPPING]
    rivals = [use for use in uses if use.doubted and not any(m.startswith("target") for m in use.meanings)]
    for heading, chosen in (
        ("Rivals for one organ in the same patient. Use the line of the right one.", rivals),
        ("Targets without a prescription.", [use for use in uses if use.doubted and use not in rivals]),
        ("Not matched. Check each suggestion before you use it.", [use for use in uses if use.unmatched]),
    ):
        lines += ["", f"# {heading}"] if chosen else []
        for use in chosen[:MOST_NAMES]:
            proposed = sorted(use.meanings) if use in rivals else [] if use.doubted else names.suggestions(use.name)
            others = ["its dose in Gy"] if use.doubted and not proposed else proposed[1:]
            count = len(use.doubted or use.patients)
            remark = "; or ".join(["1 patient" if count == 1 else f"{count} patients", *others])
            lines.append(f"# {as_toml(use.name)} = {as_toml(proposed[0] if proposed else 'ignore')}  # {remark}")
    return "\n".join(lines) + "\n"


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
