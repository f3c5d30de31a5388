"""One cell as a number or a date. What a cell means never depends on the cells of other patients."""

import re
import unicodedata
from collections.abc import Callable
from datetime import date

from rtfed.readers.tables.files import Cell, Labelled, Quantity, text_of
from rtfed.schema.columns import code_key

MISSING = frozenset(
    code_key(text)
    for text in (
        *("", "NA", "N/A", "#N/A", "#NV", "n.a.", "NaN", "NaT", "<NA>", "NULL", "?", "missing", "unknown", "unk"),
        *("not available", "not applicable", "not done", "not reported", "TBD", "k.A.", "unbekannt", "inconnu"),
        *("not recorded", "not known", "not assessed", "no data", "refused", "fehlend", "keine Angabe"),
        *("[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Unknown]", "[Pending]"),
    )
)
MISSING_QUANTITY = frozenset(("-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none"))
"""Missing in a column of numbers or dates only: elsewhere a dash can mean negative."""
YES = frozenset(("yes", "y", "true", "1", "ja", "j", "wahr", "oui", "vrai", "checked"))
NO = frozenset(("no", "n", "false", "0", "nein", "falsch", "non", "faux", "unchecked"))
FEMALE = frozenset(("female", "f", "woman", "w", "weiblich", "femme", "féminin"))
MALE = frozenset(("male", "m", "man", "männlich", "homme", "masculin"))
NO_EVENT = re.compile(
    r"(?i)alive|living|surviv(ed|ing|or)|censored|zensiert|censuré|lebt|lebend|vivant|(?<![a-z])free(?![a-z])|^no[ _]"
)
"""Words that say of a patient that the event has not happened."""

_MONTHS = (
    *("january januar janvier janv jän", "february februar février fevrier févr fevr", "march märz mrz mars mär"),
    *("april avril avr", "may mai", "june juni juin", "july juli juillet juil", "august août aout"),
    *("september septembre sept", "october oktober octobre okt", "november novembre"),
    "december dezember décembre decembre dez déc",
)
_MONTH_NUMBERS = {name: number for number, names in enumerate(_MONTHS, 1) for name in (*names.split(), names[:3])}
_NUMBER = re.compile(r"([+-]?[\d.,][\d.,' ]*?)(e[+-]?\d{1,3})? ?((?:[^\W\d]|%)\S*)?", re.IGNORECASE)
_ONE_READING = {
    None: re.compile(r"-?[0-9]+(\.([0-9]{1,2}|[0-9]{4,}))?"),
    ".": re.compile(r"-?[0-9]+(\.[0-9]+)?"),
    ",": re.compile(r"-?[0-9]+"),
}
"""By the decimal mark, the plain numbers that most cells are."""
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_TIME = re.compile(r"[t ]\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m|z|[+-]\d\d:?\d\d)?$")
_LONGEST = 60


class Ambiguous(Exception):
    """A cell has two readings. The message says which setting chooses between them."""


def _plain(text: str) -> str:
    if len(text) > _LONGEST:
        raise ValueError
    return unicodedata.normalize("NFKC", text).translate(_SIGNS)


def number_in(cell: Cell, decimal: str | None, possible: Callable[[float], bool]) -> tuple[float, str | None]:
    """The number, and the unit written after it. Raises ValueError if it is none.

    Without a `decimal` mark, 1,234 is read as a fraction only if 1234 is not `possible`. 6,000 never is.
    """
    if isinstance(cell, float):
        return cell, None
    if isinstance(cell, Quantity):
        return cell.number, cell.unit
    if isinstance(cell, Labelled):
        return number_in(cell.code, decimal, possible)
    if isinstance(cell, str) and len(cell) <= _LONGEST and _ONE_READING[decimal].fullmatch(cell):
        return float(cell), None
    if not isinstance(cell, str) or not (found := _NUMBER.fullmatch(_plain(cell))):
        raise ValueError
    digits, exponent, unit = found.groups()
    readings = set()
    for mark in decimal or ".,":
        thousands = "[' ,]" if mark == "." else "[' .]"
        whole = r"\d*" if exponent else rf"(\d*|[1-9]\d{{0,2}}({thousands}\d{{3}})+)"
        if re.fullmatch(rf"[+-]?{whole}([{mark}]\d*)?", digits):
            readings.add(float(re.sub(thousands, "", digits).replace(",", ".") + (exponent or "")))
    if not readings:
        raise ValueError
    if len(readings) > 1 and (digits.endswith("00") or possible(max(readings, key=abs))):
        small, large = sorted(readings, key=abs)
        raise Ambiguous(
            f'which could be {small:g} or {large:g}. Set decimal = "." or decimal = "," under [table] in cohort.toml.'
        )
    return min(readings, key=abs), unit


def is_bare_number(text: str) -> bool:
    return re.fullmatch(r"[+-]?[\d.,' ]*\d", text) is not None


def date_in(cell: Cell, order: str | None) -> date:
    """Raises ValueError, with a hint if there is one. Dates with dots are day-first unless `order` says otherwise."""
    found = cell if isinstance(cell, date) else _written_date(cell, order)
    if not 1901 <= found.year <= 2200:
        raise ValueError
    return found


def _written_date(cell: Cell, order: str | None) -> date:
    text = _TIME.sub("", _plain(text_of(cell)).lower())
    if re.fullmatch(r"\d{5}(\.\d+)?", text):
        raise ValueError("It looks like a spreadsheet's serial number: format the column as dates.")
    if re.fullmatch(r"(19|20)\d{6}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)(st|nd|rd|th|er)\b", "", text))
    years = [part for part in parts if len(part) == 4 and part.isdigit()]
    if len(parts) != 3 or len(years) != 1 or parts[1] == years[0]:
        raise ValueError("Write the year with four digits." if len(parts) == 3 and not years else "")
    first, second = (part for part in parts if part != years[0])
    try:
        if first in _MONTH_NUMBERS or second in _MONTH_NUMBERS:
            name, day = (first, second) if first in _MONTH_NUMBERS else (second, first)
            return date(int(years[0]), _MONTH_NUMBERS[name], int(day))
        a, b = int(first), int(second)
        if parts[0] == years[0]:
            order = "month-first"
        elif order is None and "." not in text:
            if a != b and 1 <= a <= 12 and 1 <= b <= 12:
                raise Ambiguous(
                    "which could have the day or the month first. "
                    'Set date_order = "day-first" or "month-first" under [table] in cohort.toml.'
                )
            order = "month-first" if b > 12 else "day-first"
        return date(int(years[0]), a, b) if order == "month-first" else date(int(years[0]), b, a)
    except (ValueError, OverflowError):
        raise ValueError from None
