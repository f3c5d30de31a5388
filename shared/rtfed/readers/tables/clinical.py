"""A study's columns, read from a site's table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from rtfed.errors import InputError
from rtfed.readers.tables import redcap
from rtfed.readers.tables.column_reader import ColumnReader, readers_of
from rtfed.readers.tables.doubts import doubts_about
from rtfed.readers.tables.files import Row, quoted, text_of
from rtfed.readers.tables.finding import did_you_mean, find_column, is_sheet
from rtfed.readers.tables.headers import Sheet
from rtfed.readers.tables.layout import Table
from rtfed.readers.tables.signs import Columns
from rtfed.schema.cohort_settings import CohortSettings
from rtfed.schema.columns import SHEET, TableSchema
from rtfed.schema.derived import UNREADABLE_ROW, Clinical, Completion, Flaw
from rtfed.schema.patient_ids import canonical_id

_REPEATED = "repeated ID"


@dataclass(frozen=True)
class _Read:
    part: Sheet
    row: Row
    place: str
    clinical: Clinical


def read_clinical(table: Table, schema: TableSchema, settings: CohortSettings) -> dict[str, Clinical]:
    """By patient ID, as their first row spells it. Whatever a row holds, it costs at most its own patient.

    Only the header can stop the table, by lacking a column or giving it a unit that does not fit. A column that looks
    wrong as a whole is read as written, and its patients have a flaw that is "doubted": see `refuse_doubted`.
    """
    complete = Completion(schema)
    same_patient = cache(canonical_id) if settings.at_site else str.casefold
    found: dict[str, list[_Read]] = defaultdict(list)
    by_column: dict[str, list[tuple[int, ColumnReader]]] = defaultdict(list)
    for number, part in enumerate(table.parts):
        readers = readers_of(part, schema, settings)
        for reader in readers:
            by_column[reader.name].append((number, reader))
        for row in _rows(part, readers, schema, same_patient):
            place = f"{part.place}, row {row.number}"
            if row.fault:
                read = Clinical.flawed({}, [Flaw(UNREADABLE_ROW, "", row.fault)])
            else:
                read = complete({reader.name: reader.read(row) for reader in readers})
            found[same_patient(row.id)].append(_Read(part, row, place, _placed(read, place)))
    doubts = _doubts(table, by_column.values(), settings, same_patient)
    patients = {}
    for key, reads in found.items():
        patient_id, clinical = _one_patient(reads, schema)
        patients[patient_id] = replace(clinical, flaws=(*clinical.flaws, *doubts[key])) if key in doubts else clinical
    return patients


def refuse_doubted(rows: Iterable[Clinical]) -> None:
    """Before any value is used: a column in doubt is never taken as it is written."""
    if doubts := dict.fromkeys(flaw.text for row in rows for flaw in row.flaws if flaw.effect == "doubted"):
        raise InputError(" ".join([*doubts][:3]))


def _rows(
    part: Sheet, readers: Sequence[ColumnReader], schema: TableSchema, same_patient: Callable[[str], str]
) -> list[Row]:
    if not redcap.row_keys(part.header):
        return part.rows
    used = {reader.name: reader.index for reader in readers if reader.index is not None}
    records: dict[str, list[Row]] = defaultdict(list)
    for row in part.rows:
        if not row.broken or part.header.id_index == 0:
            records[same_patient(row.id)].append(row)
    visit = used.get(schema.rows_by or "")
    whole = [row for own in records.values() for row in redcap.gathered(own, part.header, [*used.values()], visit)]
    return whole + [row for row in part.rows if row.broken and part.header.id_index != 0]


def _placed(read: Clinical, place: str) -> Clinical:
    if not read.flaws:
        return read
    flaws = [replace(flaw, text=f"{place}: {flaw.text}") for flaw in read.flaws]
    placed = Clinical.flawed(read.values, flaws, read.filled)
    return replace(placed, faults=(f"{place}: {' '.join(read.faults)}",)) if read.faults else placed


def _doubts(
    table: Table,
    by_column: Iterable[Sequence[tuple[int, ColumnReader]]],
    settings: CohortSettings,
    same_patient: Callable[[str], str],
) -> dict[str, list[Flaw]]:
    """By patient."""
    columns = Columns(table, settings, same_patient)
    doubts: dict[str, list[Flaw]] = defaultdict(list)
    for readers in by_column:
        for doubt, patients in doubts_about(readers, columns, settings, table.path.name):
            for patient in patients:
                doubts[patient].append(doubt)
    return doubts


def _one_patient(reads: Sequence[_Read], schema: TableSchema) -> tuple[str, Clinical]:
    """In a broken row another patient's value can slip into the ID column, so it never unseats a whole one.

    Among a patient's several rows, though, a broken one that begins with their ID is theirs.
    """
    kept = [read for read in reads if not read.row.broken or (schema.rows_by and read.part.header.id_index == 0)]
    kept = kept or [reads[0]]
    first, places = kept[0], {read.place for read in kept}
    if schema.rows_by:
        clinical = _together(kept, schema.rows_by, schema.columns[schema.rows_by].levels)
    elif len(kept) > 1 and not first.row.fault:
        clinical = Clinical.flawed({}, [Flaw(_REPEATED, "", _repeated(first, kept[1]))])
    else:
        clinical = first.clinical
    for read in reads:
        if read.place not in places:
            flaw = Flaw(UNREADABLE_ROW, "", f"{read.clinical.faults[0]} That row was not read.", "passed over")
            clinical = replace(clinical, remarks=(*clinical.remarks, flaw.text), flaws=(*clinical.flaws, flaw))
    return first.row.id, clinical


def _repeated(first: _Read, second: _Read) -> str:
    spelt = "" if first.row.id == second.row.id else f", as {quoted(first.row.id)}"
    where, advice = "", ""
    if first.part is not second.part:
        where, advice = f'sheet "{first.part.name}", ', ", or choose the sheets under [table] in cohort.toml"
    return (
        f"{second.place}: the ID {quoted(second.row.id)} is also in {where}row {first.row.number}{spelt}. "
        f"Keep one row for each patient{advice}. Only a study with rows_by reads several."
    )


def _together(reads: Sequence[_Read], name: str, levels: Sequence[str]) -> Clinical:
    """One patient's rows, in the order of the column that tells them apart."""
    flaws = [flaw for read in reads for flaw in read.clinical.flaws]
    by_key: dict[Any, _Read] = {}
    for read in reads:
        if not read.clinical.faults and (first := by_key.setdefault(read.clinical.values[name], read)) is not read:
            text = f"{read.place}: {name} is the same as in {first.place}. Keep one of the two rows."
            flaws.append(Flaw(_REPEATED, name, text))
    ordered = tuple(by_key[key].clinical.values for key in sorted(by_key, key=levels.index if levels else None))
    return replace(Clinical.flawed(ordered[0] if ordered else reads[0].clinical.values, flaws), rows=ordered)


def column_texts(table: Table, header: str) -> dict[str, str]:
    """One column as it is written, by patient ID, such as each patient's centre. "sheet" gives the sheet's name."""
    texts: dict[str, str] = {}
    for part in table.parts:
        index = find_column(part, [header])
        if index is None and not is_sheet(part, [header]):
            hint = f' For one centre on each sheet, use "{SHEET}".' if part.name else ""
            raise InputError(f'{part.place}: there is no column "{header}".{did_you_mean(part, header)}{hint}')
        for row in part.rows:  # Of a patient's several rows, the first that says.
            texts[row.id] = texts.get(row.id) or text_of(part.name or "" if index is None else row.cell(index))
    return texts
