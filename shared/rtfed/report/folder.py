"""The folder or file that a command writes into. `written` decides what may be replaced there."""

import hashlib
import json
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from rtfed.errors import InputError
from rtfed.files import safe_name
from rtfed.report.written import PAGE_FILE as PAGE_FILE
from rtfed.report.written import RECORD_FILE, Written, replace_files, require_plain_folder

METRICS_FILE = "metrics.json"
MODEL_FILE = "model.rtfed"
_PARTS = ("figures", "models", "tables")
"""Folders that belong to the one around them, and share its record."""
_OWN_NAMES = (METRICS_FILE, MODEL_FILE, PAGE_FILE, "predictions.csv", *_PARTS)


def claim(out: Path, *, replace_simulation: bool = False, files: Iterable[str] = ("tables/scores.csv",)) -> None:
    """Makes the folder before any work. Refuses one that holds a study's results, which may not be repeatable.

    Refuses too if a user's file has the name of the page, or of one of the `files` that the command will write.
    """
    holds_results = (out / METRICS_FILE).exists() or (replace_simulation and (out / MODEL_FILE).exists())
    if holds_results and not (replace_simulation and _is_simulation(out)):
        raise InputError(f"{out} holds the results of a study, which this would overwrite. Choose another --out.")
    require_free(out, (PAGE_FILE, METRICS_FILE, *files))
    out.mkdir(parents=True, exist_ok=True)


def require_free(folder: Path, files: Iterable[str]) -> None:
    """Refuses if a user's file has one of these names, or if the user has edited one of the page's tables or figures.

    A page's tables are known only after the work, but a second run mostly has those of the first.
    """
    written = Written(folder)
    require_plain_folder(folder / "tables")
    tables = [name for name in written.digests if name.startswith("tables/")]
    for name in (*files, *tables, *written.of_the_page):
        written.require_free(name)


def claim_table(path: Path, start: bytes) -> None:
    """For `--csv`, before any work: a slip of the hand must not replace even rtfed's own file of another kind.

    `start` is how this command's tables begin. One that is on no record can still turn out to equal the new table.
    """
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --csv the name of a file.")
    folder, name = _place(path)
    written = Written(folder)
    if path.is_file() and not path.is_symlink():
        with path.open("rb") as file:
            if file.read(len(start)) not in (start, b""):
                raise InputError(f"{path} exists and is not a table of this command. Give --csv another name.")
        if name not in written.digests or not path.stat().st_size:
            return
    written.require_free(name)


def write_output(path: Path, content: bytes, *, instead_of: bytes = b"") -> None:
    """Writes a file that a user asked for. It replaces only rtfed's own, or one that holds just `instead_of`."""
    folder, name = _place(path)
    replace_files(folder, {name: content}, expendable=[instead_of])


def remove_output(path: Path) -> None:
    """Deletes the file if it is as rtfed wrote it."""
    folder, name = _place(path)
    if path.exists():
        replace_files(folder, {}, stale=[name])


def copy_outputs(source: Path, out: Path) -> None:
    """Copies all of a folder of results, or nothing if a user's file is in the way."""
    files = sorted(file for file in source.rglob("[!.]*") if file.is_file())
    replace_files(out, {file.relative_to(source).as_posix(): file.read_bytes() for file in files})


def patient_folder(out: Path, patient_id: str) -> Path:
    """Makes the patient's own folder."""
    (folder,) = patient_folders(out, [patient_id])
    require_plain_folder(folder)
    folder.mkdir(exist_ok=True)
    return folder


def patient_folders(out: Path, patient_ids: Iterable[str]) -> list[Path]:
    """Where their folders are or would be. If Windows or macOS would take a name for another's, a hash is added."""
    entries = os.listdir(out) if out.is_dir() else []  # noqa: PTH208 (far quicker than a Path for each)
    present, reserved = set(entries), set(map(_folded, _OWN_NAMES))
    taken = Counter(map(_folded, entries))
    folders = []
    for name in map(safe_name, patient_ids):
        itself = int(name in present and (out / name).is_dir())
        if _folded(name) in reserved or taken[_folded(name)] > itself:
            name = f"{name}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        folders.append(out / name)
    return folders


def _place(path: Path) -> tuple[Path, str]:
    """The folder whose record has the file, and its name there."""
    folder = path.parent
    if folder.name in _PARTS and not (folder / RECORD_FILE).exists() and (folder.parent / RECORD_FILE).exists():
        return folder.parent, f"{folder.name}/{path.name}"
    return folder, path.name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.upper().casefold())


def _is_simulation(out: Path) -> bool:
    try:
        return json.loads((out / METRICS_FILE).read_bytes())["simulation"] is True
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
