"""The folder that a command writes into."""

import json
from pathlib import Path

from rtfed.errors import InputError

METRICS_FILE = "metrics.json"
MODEL_FILE = "model.rtfed"


def claim(out: Path, *, replace_simulation: bool = False) -> None:
    """Makes the folder, and refuses one that holds a study's results, which may not be repeatable."""
    out.mkdir(parents=True, exist_ok=True)
    holds_results = (out / METRICS_FILE).exists() or (replace_simulation and (out / MODEL_FILE).exists())
    if holds_results and not (replace_simulation and _is_simulation(out)):
        raise InputError(f"{out} holds the results of a study, which this would overwrite. Choose another --out.")


def _is_simulation(out: Path) -> bool:
    try:
        return json.loads((out / METRICS_FILE).read_bytes())["simulation"] is True
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
