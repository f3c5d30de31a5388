"""Each of a study's columns beside a site's table, with what a person needs to map it."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rtfed.errors import InputError
from rtfed.readers.tables.choosing import is_table
from rtfed.readers.tables.column_reader import ColumnReader
from rtfed.readers.tables.files import Cell, Labelled, text_of
from rtfed.readers.tables.finding import find_column, is_sheet
from rtfed.readers.tables.headers import Sheet
from rtfed.readers.tables.layout import Table, read_lone_table
from rtfed.schema import units
from rtfed.schema.cohort_settings import CohortSettings, ColumnSettings, settings_folder
from rtfed.schema.columns import SHEET, Column, TableSchema, code_key
from rtfed.schema.derived import Invalid
from rtfed.schema.patient import Value

MOST_CODES = 30
_EXAMPLES = 3
_MOST_TABLES = 8
_USUAL_UNITS = (
    *("Gy", "cGy", "mGy", "hours", "days", "weeks", "months", "years", "mm", "cm", "m", "inches", "mm3", "cc", "l"),
    *("g", "kg", "lb", "%", "fraction", "g/dl", "g/l", "mg/dl", "mg/l", "ng/ml", "mmol/l", "umol/l"),
)


@dataclass(frozen=True)
class CellUse:
    code: str
    """As the settings name it."""
    rows: int
    read_as: str | None
    """None if it is not understood."""


@dataclass
class ColumnUse:
    name: str
    column: Column
    said: ColumnSettings
    header: str | None = None
    """The table's, if it has the column."""
    fault: str = ""
    """Why the table is refused."""
    codes: list[CellUse] = field(default_factory=list)
    """The commonest that may need the site's word: all of a category, and of a number those that are not understood."""
    examples: list[CellUse] = field(default_factory=list)
    """Of a number or a date."""

    @property
    def units(self) -> list[str]:
        """Those that the table could have it in."""
        return [unit for unit in _USUAL_UNITS if self.column.unit and units.convertible(unit, self.column.unit)]


def headers_of(table: Table) -> list[str]:
    return list(dict.fromkeys(text for part in table.parts for text in part.header.texts if text))


def tables_in(path: Path, settings: CohortSettings) -> dict[str, list[str]]:
    """The headers of each file that could be a cohort's table, whether or not it has a known column of IDs."""
    folder, found = settings_folder(path), {}
    beside = [file.name for file in sorted(path.glob("[!.~]*")) if is_table(file)][:_MOST_TABLES]
    for name in [path.name] if is_table(path) else dict.fromkeys(filter(None, (settings.table.file, *beside))):
        with suppress(InputError, OSError):
            known = [settings.table.id] if settings.table.id else []
            table = read_lone_table(folder / name, settings.table.model_copy(update={"id": None}), known, name)
            own = (  # The ID column is sought by one cell, and not with a heading above it.
                part.header.headings[index].below or text if index in part.header.headings else text
                for part in table.parts
                for index, text in enumerate(part.header.texts)
            )
            found[name] = list(dict.fromkeys(filter(None, own)))
    return found


def column_use(
    name: str, schema: TableSchema, table: Table, settings: CohortSettings, is_shown: Callable[[str], bool]
) -> ColumnUse:
    """From the rows of the patients whose IDs are `is_shown`. A cell is read as on the first sheet that has it."""
    use = ColumnUse(name, schema.columns[name], settings.column(name))
    headers = [use.said.header] if use.said.header else [name, *use.column.headers]
    counts, readers = Counter[Cell](), dict[Cell, ColumnReader]()
    for part in table.parts:
        try:
            index = find_column(part, headers, use.column.unit)
            if index is None and not is_sheet(part, headers):
                continue
            use.header = use.header or (SHEET if index is None else part.header.text(index))
            cells = _cells(part, index, is_shown)
            counts.update(cells)
            readers = dict.fromkeys(cells, ColumnReader(name, schema, part, index, settings)) | readers
        except InputError as error:
            use.fault = use.fault or str(error)

    def judged(cell: Cell) -> CellUse:
        code = text_of(cell.code if isinstance(cell, Labelled) else cell)
        return CellUse(code, counts[cell], _in_words(readers[cell], cell) if cell in readers else None)

    commonest = [cell for cell, _ in counts.most_common() if cell != ""]
    if use.column.choices:
        found = list(map(judged, commonest[:MOST_CODES]))
    else:
        words = [cell for cell in commonest if isinstance(cell, str) and not cell[0].isdigit()]
        sample = list(map(judged, dict.fromkeys([*commonest[:MOST_CODES], *words[:MOST_CODES]])))
        settled = set(map(code_key, (*use.said.codes, *use.said.missing)))
        use.examples = [one for one in sample if one.read_as][:_EXAMPLES]
        found = [one for one in sample if code_key(one.code) in settled or not (one.read_as or use.fault)]
    alike: dict[str, CellUse] = {}
    for one in found:
        first = alike.get(key := code_key(one.code))
        alike[key] = CellUse(first.code, first.rows + one.rows, first.read_as) if first else one
    use.codes = [*alike.values()][:MOST_CODES]
    return use


def _cells(part: Sheet, index: int | None, is_shown: Callable[[str], bool]) -> list[Cell]:
    rows = (row for row in part.rows if not row.broken and is_shown(row.id))
    return [part.name or "" if index is None else row.cell(index) for row in rows]


def _in_words(reader: ColumnReader, cell: Cell) -> str | None:
    return None if isinstance(value := reader.judged(cell), Invalid) else value_in_words(reader.column, value)


def value_in_words(column: Column, value: Value) -> str:
    if value is None:
        return "missing"
    if column.type == "yes-no":
        return "yes" if value else "no"
    return f"{value:g} {column.unit}".strip() if isinstance(value, float) else str(value)
