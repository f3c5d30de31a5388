"""Says how a table is read, for the person who has to confirm it."""

from rtfed.schema.cohort_settings import SETTINGS_FILE, TableSettings
from rtfed.schema.table_layout import SheetLayout, TableLayout

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}


def id_columns(layout: TableLayout) -> list[str]:
    return list(dict.fromkeys(sheet.id for sheet in layout.sheets))


def how_read(layout: TableLayout, settings: TableSettings) -> str:
    columns = " or ".join(f'"{header}"' for header in id_columns(layout))
    places = [f"between {_SEPARATORS[layout.separator]}"] if layout.separator else []
    places += map(_sheet, layout.sheets)
    sentences = [f"A patient is known by the column {columns} of {layout.file} ({'; '.join(places)})."]
    unset = []
    if settings.decimal:
        sentences.append(f'The decimal mark is "{settings.decimal}".')
    else:
        unset.append(('"1,500"' if layout.separator == "," else '"1,500" or "1.500"', "decimal"))
    if settings.date_order:
        sentences.append(f"Dates are {settings.date_order}.")
    else:
        unset.append(('"03/04/2020"', "date_order"))
    if unset:
        cells, keys = zip(*unset, strict=True)
        sentences.append(
            f"A cell such as {' or '.join(cells)} leaves its patient out, unless {SETTINGS_FILE} sets "
            f"{' and '.join(keys)}."
        )
    return " ".join(sentences)


def _sheet(sheet: SheetLayout) -> str:
    name = "" if sheet.name is None else f'sheet "{sheet.name}", '
    units = ", ".join(f"{header} in {unit}" for header, unit in sheet.units.items())
    return f"{name}header in row {sheet.header_row}" + (f", with a row of units: {units}" if units else "")
