"""Prints an SPSS file's variables as JSON. It is a process of its own, since a damaged file can crash pyreadstat."""

import json
import sys
from pathlib import Path
from typing import Any

import pyreadstat

from rtfed.readers.tables.files import MAX_CELLS, MAX_COLUMNS, MAX_ROWS, MAX_UNPACKED_BYTES


def variables_of(path: Path) -> list[tuple[str, str, str, list[tuple[Any, str]], list[Any]]] | None:
    """Each one's name, label, print format, values' labels and values; None if the file is past the limits."""
    _, described = _read(path, metadataonly=True)
    count, row_bytes = described.number_columns, sum(described.variable_storage_width.values())
    most_rows = min(MAX_ROWS, MAX_CELLS // max(count, 1), MAX_UNPACKED_BYTES // max(row_bytes, 1))
    if count > MAX_COLUMNS:
        return None
    first = described.column_names[0]
    rows = described.number_rows or len(_read(path, usecols=[first], row_limit=most_rows + 1)[0][first])
    if rows > most_rows:
        return None
    columns, described = _read(path)
    labels, formats = described.variable_value_labels, described.original_variable_types
    titles = described.column_names_to_labels
    return [
        (name, titles.get(name) or "", formats[name] or "", [*labels.get(name, {}).items()], [*columns[name]])
        for name in columns
    ]


def _read(path: Path, **options: Any) -> tuple[dict[str, Any], Any]:
    return pyreadstat.read_sav(path, output_format="dict", disable_datetime_conversion=True, **options)


if __name__ == "__main__":
    print(json.dumps(variables_of(Path(sys.argv[1]))))
