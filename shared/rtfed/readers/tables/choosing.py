"""Which file of a cohort is its clinical table, and how it is opened."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rtfed.errors import InputError
from rtfed.readers import openkbp
from rtfed.readers.tables.files import SUFFIXES
from rtfed.readers.tables.layout import NoIdColumn, NoTable, Table, read_lone_table, read_settled, read_table
from rtfed.schema.cohort_settings import ADD_AGAIN, SETTINGS_FILE, CohortSettings, TableLayout, settings_folder


def is_table(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and os.path.isfile(path)  # noqa: PTH113 - False if it cannot be reached


def open_table(
    path: Path, settings: CohortSettings, id_headers: Sequence[str] = (), *, alone: bool = False
) -> Table | None:
    """The path itself; the file that the settings name, or that was settled; or else the folder's own table.

    `alone` says that the cohort has no files, so that outside a site it needs no IDs.
    """
    said, layout = settings.table, settings.table_layout
    named = said.file or (layout.file if layout and "file" not in layout.settings else None)
    file = path if is_table(path) else settings_folder(path) / named if named else None
    if file is not None and not file.is_file():
        remedy = f"Correct file under [table] in {SETTINGS_FILE}." if said.file else ADD_AGAIN
        raise InputError(f"{file} does not exist. {remedy}")
    if file and layout and layout.settings == said.on_layout:
        return read_settled(file, said, layout)
    if layout:  # An edit of another setting does not move the ID column.
        id_headers = [sheet.id for sheet in layout.sheets]
    read = partial(read_table, settings=said, id_headers=id_headers, at_site=settings.at_site)
    name = path.resolve().stem
    only = partial(read_lone_table, settings=said, id_headers=id_headers, name=name)
    read_only_one = only if alone and not settings.at_site else read
    return read_only_one(file) if file else _own_table(path, read, read_only_one)


def layout_of(table: Table, settings: CohortSettings) -> TableLayout:
    return TableLayout(
        file=settings.table.file or table.path.name,
        separator=table.parts[0].separator,
        sheets=tuple(part.layout for part in table.parts),
        settings=settings.table.on_layout,
    )


def _own_table(folder: Path, read: Callable[[Path], Table], read_only_one: Callable[[Path], Table]) -> Table | None:
    """The one called "clinical", or else the only one that has a column of patient IDs."""
    beside = [file for file in sorted(folder.glob("[!.~]*")) if is_table(file)]
    texts = [file for file in beside if file.suffix.lower() == ".txt"]  # As likely notes as Excel's "Unicode Text".
    beside = [file for file in beside if file not in texts] or [x for x in texts if x.stem.lower() == "clinical"]
    if openkbp.is_patient(folder):
        beside = [file for file in beside if file.name not in openkbp.FILES and not openkbp.starts_like_a_mask(file)]
    found = [file for file in beside if file.stem.lower() == "clinical"]
    if len(found) == 1:
        return read_only_one(found[0])
    if not found:
        tables, faults = [], []
        for file in beside:
            try:
                tables.append(read(file) if len(beside) > 1 else read_only_one(file))
            except (InputError, OSError) as fault:
                faults.append(fault)
        if faults and not tables:
            raise faults[0] if isinstance(faults[0], NoIdColumn) else NoTable(str(faults[0]))
        if len(tables) < 2:
            for table in tables:
                table.notes.extend(f"Not taken for the clinical table: {fault}" for fault in faults[:3])
            return tables[0] if tables else None
        found = [table.path for table in tables]
    raise InputError(
        f"{folder} holds several tables ({', '.join(file.name for file in found[:6])}). "
        f'Name the clinical one under [table] in {SETTINGS_FILE}: file = "...".'
    )
