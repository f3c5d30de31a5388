"""A DataFrame as a table, with nothing written to disk."""

from datetime import date, datetime
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

from rtfed.readers.tables.files import Cell, Row
from rtfed.readers.tables.headers import NO_ID, Header, Sheet, header_text
from rtfed.readers.tables.layout import Table

_PLACE = "The DataFrame"


def table_of(frame: pd.DataFrame) -> Table:
    """Each row is one patient, whose ID is their place from 1. The index plays no part."""
    header = Header(0, [header_text(str(name)) for name in frame.columns], NO_ID, named=len(frame.columns))
    values = frame.itertuples(index=False, name=None)
    rows = [Row(number, str(number), list(map(_cell, row))) for number, row in enumerate(values, 1)]
    return Table(Path(_PLACE), [Sheet(_PLACE, None, header, rows)], [])


def _cell(value: object) -> Cell:
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    return float(value) if isinstance(value, Real) else str(value).strip()
