"""The folder that a command writes into."""

import hashlib
import json
import unicodedata
from pathlib import Path

from rtfed.errors import InputError
from rtfed.files import safe_name, write_whole

METRICS_FILE = "metrics.json"
MODEL_FILE = "model.rtfed"
_OWN_NAMES = (METRICS_FILE, MODEL_FILE, "models", "predictions.csv", "report.html", "tables")


def claim(out: Path, *, replace_simulation: bool = False) -> None:
    """Makes the folder, and refuses one that holds a study's results, which may not be repeatable."""
    out.mkdir(parents=True, exist_ok=True)
    holds_results = (out / METRICS_FILE).exists() or (replace_simulation and (out / MODEL_FILE).exists())
    if holds_results and not (replace_simulation and _is_simulation(out)):
        raise InputError(f"{out} holds the results of a study, which this would overwrite. Choose another --out.")


def write_output(path: Path, content: bytes) -> None:
    """Writes a file that a user asked for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)


def patient_folder(out: Path, patient_id: str) -> Path:
    """Makes the patient's own folder. Where Windows or macOS would take its name for another's, a hash is added."""
    name = safe_name(patient_id)
    taken = [*_OWN_NAMES, *(entry.name for entry in out.iterdir() if entry.name != name or not entry.is_dir())]
    if _folded(name) in map(_folded, taken):
        name = f"{name}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    (out / name).mkdir(exist_ok=True)
    return out / name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.upper().casefold())


def _is_simulation(out: Path) -> bool:
    try:
        return json.loads((out / METRICS_FILE).read_bytes())["simulation"] is True
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
