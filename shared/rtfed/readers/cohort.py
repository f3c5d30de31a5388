"""Finds the patients under a path."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from rtfed.errors import InputError
from rtfed.readers import openkbp
from rtfed.schema.patient import Record


def find_patients(path: Path) -> list[Record]:
    """One patient or a folder of them, in natural order of ID. A patient's faults show when they are loaded."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give one patient's folder, or a folder of patients.")
    folders = [path] if openkbp.is_patient(path) else [*filter(openkbp.is_patient, path.glob("*"))]
    if not folders:
        raise InputError(f"{path}: no patients found. Expected folders in OpenKBP's layout.")
    records = [
        Record(folder.resolve().name, partial(openkbp.read_patient, folder), stamp_of(folder.glob("*.csv")))
        for folder in folders
    ]
    return sorted(records, key=lambda record: re.sub(r"\d+", lambda digits: digits[0].zfill(20), record.id))


def stamp_of(files: Iterable[Path]) -> str:
    """Changes when any of the files is added, removed, moved or written."""
    found = [(file.resolve(), file.stat()) for file in sorted(files)]
    return repr([(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns) for file, status in found])
