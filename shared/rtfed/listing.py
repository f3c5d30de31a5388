"""What listing commands print."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from rtfed.errors import InputError
from rtfed.terminal import printable

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

SHORT_ID = 12


def print_listing(entries: "Sequence[DataclassInstance]", *, as_json: bool, empty: str) -> None:
    """As columns, with digests shortened; or in full as JSON."""
    rows = [asdict(entry) for entry in entries]
    if as_json or not rows:
        print(json.dumps(rows, indent=2) if as_json else empty)
        return
    lines = [[key.replace("_", " ").upper() for key in rows[0]], *([*map(_shown, row.values())] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _shown(value: object) -> str:
    if isinstance(value, str) and len(value) == 64 and set(value) <= set("0123456789abcdef"):
        return value[:SHORT_ID]
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        value = ", ".join(value)
    return "-" if value in (None, "") else printable(f"{value:.3g}" if isinstance(value, float) else str(value))


def one_study(start: str, known: Sequence[str], listed_by: str) -> str:
    """The only known ID that begins with `start`."""
    found = [study for study in known if start and study.startswith(start.lower())]
    if len(found) != 1:
        fault = "Several studies have" if found else "No study has"
        raise InputError(f'{fault} an ID that begins with "{start}". See: {listed_by} --json')
    return found[0]
