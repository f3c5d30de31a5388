"""A first draft of a study's columns from a table, for a person to confirm."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rtfed.readers.tables import cells, redcap
from rtfed.readers.tables.files import Cell, Labelled, illegible, text_of
from rtfed.readers.tables.finding import split_unit, stated_legend
from rtfed.readers.tables.headers import ID_HEADERS, Sheet, header_key
from rtfed.readers.tables.layout import Table
from rtfed.readers.tables.legends import labelled, without_legend
from rtfed.schema import units
from rtfed.schema.columns import MAX_COLUMNS, SHEET, TableSchema, code_key
from rtfed.schema.documents import as_toml, validated

MOST_LEVELS = 30
_READABLE_SHARE = 0.8
_ENDS_IN_A_PARAMETER = re.compile(
    r"(?<![a-z])(d[ _]?[0-9][0-9._]*\s*(%|pct|percent|cc|ccm|cm3|ml)|v[ _]?[0-9][0-9._]*\s*c?gy)$", re.IGNORECASE
)
"""D30% and D2 cc are doses, and V20 Gy is a volume. The unit that ends such a heading is not that of its values."""
_PREAMBLE = """\
# Drafted from a table. A study file is public: confirm that each range and level is common knowledge,
# and delete the columns that the study does not need. Give outcome = true to those known only afterwards."""


def draft_schema(table: Table) -> TableSchema:
    """Every column that holds numbers, dates, yes and no, or a few recurring levels. Free text is passed over."""
    gathered: dict[str, tuple[str, list[Cell]]] = {}
    below: dict[str, str] = {}
    holders: Counter[str] = Counter()
    for part in table.parts:
        keys = list(map(header_key, part.header.texts))
        counts = Counter(keys)
        for index, key in enumerate(keys):
            if key and index != part.header.id_index and counts[key] == 1 and _is_label(part.header.texts[index]):
                holders[key] += 1
                values = gathered.setdefault(key, (part.header.texts[index], []))[1]
                legend = stated_legend(part, index, is_yes_no=False)
                values += [labelled(cell, legend) for cell in _cells(part, index)]
                title = split_unit(part.header.titles.get(index, ""))[1]
                below.setdefault(key, part.units.get(index, title or ""))
    columns: dict[str, dict[str, Any]] = {}
    if len(table.parts) > 1 and SHEET not in gathered:
        columns[SHEET] = {"type": "category", "levels": [part.name for part in table.parts]}
    for key, (header, values) in gathered.items():
        name = _name(bare := without_legend(header))
        if name not in columns and len(columns) < MAX_COLUMNS and (column := _column(bare, below[key], values)):
            columns[name] = column | {"optional": holders[key] < len(table.parts)}
            if header_key(name) != header_key(bare):
                columns[name]["headers"] = [header]
    id_names = {part.header.id_name for part in table.parts} - {""}
    id_headers = sorted(header for header in id_names if header_key(header) not in map(header_key, ID_HEADERS))
    return validated(TableSchema, {"id_headers": id_headers, "columns": columns}, f"The draft from {table.path}")


def draft_toml(schema: TableSchema, remarks: Mapping[str, str], left_out: Mapping[str, str]) -> str:
    """The `[table]` section of a study file. `remarks` are by column, and so are the reasons of those `left_out`."""
    content = schema.model_dump(exclude_defaults=True)
    lines = [_PREAMBLE, "[table]"]
    if "id_headers" in content:
        lines.append(f"id_headers = {as_toml(content['id_headers'])}")
    for name, column in content.get("columns", {}).items():
        declared = [f"[table.columns.{name if name.isascii() else as_toml(name)}]"]
        declared += [f"{key} = {as_toml(value)}" for key, value in column.items()]
        if name in left_out:
            lines += ["", f"# Left out: {left_out[name]}.", *(f"# {line}" for line in declared)]
        else:
            lines += ["", *([f"# {remarks[name]}"] if name in remarks else []), *declared]
    return "\n".join(lines) + "\n"


def _cells(part: Sheet, index: int) -> list[Cell]:
    """One for each patient. Of REDCap's own columns, and of those that vary within a record, none."""
    if not (keys := redcap.row_keys(part.header)):
        return [row.cell(index) for row in part.rows if not row.fault]
    records: dict[str, set[Cell]] = {row.id: set() for row in part.rows}
    for row in part.rows:
        records[row.id] |= set() if row.fault else {row.cell(index)} - {""}
    if (
        index in keys
        or part.header.texts[index].endswith("_complete")
        or max(map(len, records.values()), default=0) > 1
    ):
        return []
    return [next(iter(given), "") for given in records.values()]


def _is_label(text: str) -> bool:
    return len(text) <= 100 and text.isprintable()


def _name(header: str) -> str:
    letters = "".join(x for x in unicodedata.normalize("NFKD", header) if not unicodedata.combining(x))
    return "_".join(re.findall(r"[^\W_]+", letters.replace("%", " pct").lower())) or "column"


def _column(header: str, below: str, values: Sequence[Cell]) -> dict[str, Any] | None:
    """`below` is what a row of units says of it."""
    keys = {value: code_key(text_of(value)) for value in set(values)}
    present = [value for value in values if keys[value] not in cells.MISSING and not illegible(value)]
    column: dict[str, Any] = {"if_missing": "keep"} if len(present) < len(values) else {}
    if not present:
        return None
    if {keys[value] for value in present} <= cells.YES | cells.NO and not _unit(header):
        return column | {"type": "yes-no"}
    quantities = [value for value in present if keys[value] not in cells.MISSING_QUANTITY]
    dashes = {"if_missing": "keep"} if len(quantities) < len(present) else {}
    if _mostly(quantities, lambda value: cells.date_in(value, None)):
        return column | dashes | {"type": "date"}
    if not all(isinstance(value, Labelled) for value in present) and (numbers := _mostly(quantities, _number)):
        written = {unit for _, unit in numbers if unit}
        unit = _unit(header) or _unit(f"({below.strip('()[]')})") or (written.pop() if len(written) == 1 else "")
        return column | dashes | {"type": "number", "unit": unit, "range": _round_range([x for x, _ in numbers])}
    spellings: dict[str, str] = {}
    for text, _ in Counter(map(text_of, present)).most_common():
        spellings.setdefault(code_key(text), " ".join(text.split()))
    if len(spellings) > min(MOST_LEVELS, max(2, len(present) // 2)) or not all(map(_is_label, spellings.values())):
        return None
    return column | {"type": "category", "levels": sorted(spellings.values(), key=str.casefold)}


def _number(value: Cell) -> tuple[float, str | None]:
    number, unit = cells.number_in(value, None, lambda _: False)
    if (unit is not None and not units.is_unit(unit)) or not abs(number) < 1e15:
        raise ValueError
    return number, unit


def _mostly(values: Sequence[Cell], read: Callable[[Cell], Any]) -> list[Any]:
    """The readings of the different values, if most of the cells can be read so. An ambiguous one reads as 0."""
    readings, readable = [], 0
    for value, count in Counter(values).items():
        try:
            readings.append(read(value))
        except cells.Ambiguous:
            readings.append((0.0, None))
        except ValueError:
            continue
        readable += count
    return readings if readable >= _READABLE_SHARE * len(values) else []


def _unit(header: str) -> str:
    if _ENDS_IN_A_PARAMETER.search(header.strip()):
        return ""
    stated, words = split_unit(header)[1], _name(header).split("_")
    unit = stated or (words[-1] if len(words) > 1 and len(words[-1]) > 1 and units.is_unit(words[-1]) else "")
    return {"gy": "Gy", "cgy": "cGy", "pct": "%"}.get(unit.lower(), unit)


def _round_range(numbers: Sequence[float]) -> tuple[float, float]:
    """From zero to a 1, 2 or 5 with zeros, so that neither bound is any patient's value."""

    def beyond(size: float) -> float:
        exponent = math.floor(math.log10(max(size, 1e-9)))
        return next(bound for step in (1, 2, 5, 10, 20) if (bound := float(f"{step}e{exponent}")) > size * 1.05)

    return -beyond(-min(numbers)) if min(numbers) < 0 else 0.0, beyond(max(numbers)) if max(numbers) > 0 else 1.0
