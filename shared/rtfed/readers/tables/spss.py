"""The cases of an SPSS file, read by pyreadstat. Its variables' names are the header, in row 1."""

import json
import math
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from rtfed.errors import InputError
from rtfed.readers.tables.files import Cell, Labelled, Line, Quantity, filled, text_of, too_large
from rtfed.readers.tables.formats import as_shown
from rtfed.readers.tables.headers import NO_HEADER, HeaderSearch, Sheet, header_text, sheet_of
from rtfed.schema.columns import code_key

MAX_DICTIONARY_BYTES = 2 << 20
"""Of the variables and their labels."""
_DICTIONARY_ENDS = (999).to_bytes(4, "little") + bytes(4), (999).to_bytes(4, "big") + bytes(4)
_FIRST_DAY = date(1582, 10, 14)
_DATE_FORMAT = re.compile(r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR")
_DURATION_FORMAT = re.compile(r"[DM]?TIME")


def read_spss(path: Path, search: HeaderSearch) -> Sheet:
    """Values that the file declares as missing are empty cells."""
    _glance(path)
    command = sys.executable, "-P", "-m", "rtfed.readers.tables.spss_process", path
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].rpartition(": ")[2]
        raise InputError(
            f"{path}: not an SPSS file, or it is damaged or has a password ({cause[:200] or 'its reader crashed'}). "
            "Open it and save it again."
        )
    if (variables := json.loads(done.stdout)) is None:
        raise too_large(path)
    cells = [map(_reader(dict(labels), print_format), values) for *_, print_format, labels, values in variables]
    lines: list[Line] = [(1, [name or "" for name, *_ in variables])]
    lines += [(number, row) for number, row in enumerate(zip(*cells, strict=False), 2) if filled(row)]
    sheet = sheet_of(path, None, lines, search)
    titles = {index: header_text(title) for index, (_, title, *_) in enumerate(variables) if title}
    return sheet if sheet.header is NO_HEADER else replace(sheet, header=replace(sheet.header, titles=titles))


def _glance(path: Path) -> None:
    content = path.read_bytes()
    if content.startswith(b"$FL3"):  # Its blocks may unpack to any size.
        raise InputError(f"{path}: rtfed does not read compressed .zsav files. Save it as an ordinary .sav file.")
    if content.startswith(b"$FL2") and max(map(content.rfind, _DICTIONARY_ENDS)) > MAX_DICTIONARY_BYTES:
        raise InputError(
            f"{path}: its variables and labels are past the limit of {MAX_DICTIONARY_BYTES >> 20} MB. "
            "Save only the variables that are needed."
        )


def _reader(labels: Mapping[Any, str], print_format: str) -> Callable[[Any], Cell]:
    padded = re.fullmatch(r"N(\d+)(\.0)?", print_format)
    legend = {code_key(text_of(code)): (label or "").strip() for code, label in labels.items()}

    @cache
    def read(value: Any) -> Cell:
        if value is None or (not isinstance(value, str) and math.isnan(value)):
            return ""
        code = value.strip() if isinstance(value, str) else float(value)
        if label := (labels.get(value) or "").strip():
            return Labelled(code, label, legend)
        if isinstance(code, str):
            return code
        if _DATE_FORMAT.match(print_format):
            return _FIRST_DAY + timedelta(seconds=code) if 0 <= code < 1e11 else "#VALUE!"
        if _DURATION_FORMAT.match(print_format):
            return Quantity(code / 86_400, "days")
        if print_format.startswith("PCT"):
            return Quantity(code, "%")
        return as_shown(code, "0" * int(padded[1])) if padded else code

    return read
