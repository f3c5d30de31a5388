"""A spreadsheet's number as its format shows it."""

import re
from functools import lru_cache

from rtfed.readers.tables.files import Cell, Quantity
from rtfed.schema import units

_LITERAL = re.compile(r'"([^"]*)"|\\(.)|[_*].|\[[^\]]*\]')
"""Quoted or escaped text, padding, and a colour or locale."""


def as_shown(number: float, number_format: str) -> Cell:
    """0.25 shown as 25% is 25%, 6000 shown as 6000 cGy has that unit, and 7 shown as 007 is that ID."""
    is_share, unit, digits = _meaning(number_format)
    if is_share:
        return Quantity(float(f"{number * 100:.14e}"), "%")
    if unit:
        return Quantity(number, unit)
    return str(int(number)).zfill(digits) if digits and number.is_integer() else number


@lru_cache(maxsize=1 << 10)
def _meaning(number_format: str) -> tuple[bool, str, int]:
    """Whether the format multiplies by 100, the unit that it appends, and the digits to which it pads with zeros."""
    positive = number_format.split(";")[0]
    code = _LITERAL.sub("", positive)
    text = "".join(quoted or escaped for quoted, escaped in _LITERAL.findall(positive)).strip()
    is_padded = len(positive) > 1 and not positive.strip("0")
    return (
        "%" in code,
        text if units.is_unit(text) or units.misspelt_in(text) else "",
        len(positive) if is_padded else 0,
    )
