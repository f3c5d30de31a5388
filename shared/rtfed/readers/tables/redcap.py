"""REDCap's exports, which spread one record over a row for each event and for each repeat of a form."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rtfed.readers.tables.files import Cell, Row, quoted, text_of
from rtfed.readers.tables.headers import Header, header_key

_ROW_KEYS = frozenset(
    map(
        header_key,
        (
            *("redcap_event_name", "redcap_repeat_instrument", "redcap_repeat_instance"),
            *("Event Name", "Repeat Instrument", "Repeat Instance"),
        ),
    )
)


def row_keys(header: Header) -> list[int]:
    """The columns that tell a record's rows apart; none if the table is no such export."""
    return [index for index, text in enumerate(header.texts) if header_key(text) in _ROW_KEYS]


def gathered(rows: Sequence[Row], header: Header, used: Sequence[int], visit: int | None) -> list[Row]:
    """One record's rows as one, or as one for each value in the column `visit`. Only the `used` columns count.

    Rows that name no visit hold what is true at every visit. Two rows with the same keys are two records under one ID,
    and stay apart.
    """
    keys = row_keys(header)
    if faulty := [row for row in rows if row.fault]:
        return faulty[:1]
    if len({tuple(map(row.cell, keys)) for row in rows}) < len(rows):
        return list(rows)
    visits: dict[Cell, list[Row]] = defaultdict(list)
    for row in rows:
        if any(row.cell(index) != "" for index in used if index not in keys and index != header.id_index):
            visits["" if visit is None else row.cell(visit)].append(row)
    always = visits.pop("", [])
    return [_as_one([*own, *always] or rows[:1], header, used) for own in visits.values() or [[]]]


def _as_one(rows: Sequence[Row], header: Header, used: Sequence[int]) -> Row:
    cells = [rows[0].cell(index) for index in range(len(header.texts))]
    for index in used:
        given = {text_of(row.cell(index)): row for row in reversed(rows) if row.cell(index) != ""}
        if len(given) > 1:
            first, second, *_ = sorted(given.values(), key=lambda row: row.number)
            fault = (
                f"{quoted(header.texts[index])} is {quoted(first.cell(index))} here and {quoted(second.cell(index))} "
                f"in row {second.number} of the same record. Export only the event or instance that is meant. "
                "Only a study with rows_by reads several."
            )
            return replace(first, fault=fault)
        cells[index] = next((row.cell(index) for row in given.values()), "")
    return replace(rows[0], cells=cells)
