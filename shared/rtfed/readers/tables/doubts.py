"""Which signs of a whole column cast doubt on a study's reading of it. A doubt stops the study, and changes no value.

Only the study's declaration and the site's settings are heard here, never a cell.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from rtfed.readers.tables import signs
from rtfed.readers.tables.column_reader import ColumnReader
from rtfed.readers.tables.files import quoted
from rtfed.readers.tables.finding import split_unit
from rtfed.readers.tables.layout import Table
from rtfed.readers.tables.signs import (
    CODES,
    FURTHER_CODES,
    HALF_CONVERTED,
    HARDLY_A_0,
    SMALL_FRACTIONS,
    STATUS,
    THREE_CODES,
    apart_by,
    at_most,
    often_over,
    only,
)
from rtfed.schema import units
from rtfed.schema.cohort_settings import CohortSettings, ColumnSigns
from rtfed.schema.columns import code_key
from rtfed.schema.derived import Flaw, Invalid

OUTCOME_RATIO, OTHER_RATIO, DOSE_RATIO = signs.RATIOS
"""By which a centre's median is apart from the others' before its unit is doubted: an outcome, another time or a
percentage, and a dose."""
_LARGER_UNITS = (
    *(("days", "months", 12), ("days", "months", 240), ("weeks", "years", 12), ("months", "years", 12)),
    *(("%", "fraction", 1), ("cGy", "Gy", 100)),
)
"""A unit, the larger one that is often typed in its place, and the most that such a number is likely to be."""
_SMALLER_UNITS = {"weeks": "days", "months": "days", "years": "months", "fraction": "%"}
_LIKE_A_TIME = re.compile(
    r"(?i)time|surviv|follow|days|months|zeit|dauer|leben|survie|(?<![a-z])(os|fu|[dprem]fs|ttp)(?![a-z])"
)
_WHERE = "under [columns] in cohort.toml"

_Doubt = tuple[str, str]
"""A cause in a few words, and the rest of the sentence that begins with what was found."""


def doubts_about(
    readers: Sequence[tuple[int, ColumnReader]], columns: signs.Columns, settings: CohortSettings, file: str
) -> Iterator[tuple[Flaw, set[str]]]:
    """Of one of a study's columns, given its reader on each numbered sheet: each doubt, and whom it concerns."""
    by_key = {
        key: reader
        for number, reader in readers
        for key, places in columns.places.items()
        if reader.index is not None and places.get(number) == reader.index
    }
    for key, reader in by_key.items():
        feared, is_status = _feared(reader, settings), bool(reader.column.outcome and reader.column.choices)
        if not (feared or is_status):
            continue
        shown = columns.signs(key, settled := settings.column_signs.get(key))
        feared |= _of_further_words(reader, shown) if is_status else {}
        found = [sign for sign in shown.signs if sign.name in feared]
        for sign in [sign for sign in found if sign.centre] or found[:1]:
            cause, rest = feared[sign.name]
            text = f"{', '.join(filter(None, (file, sign.centre)))}: {reader.name} {sign.found}{rest}"
            if shown is settled and columns.has_changed(key, settled):
                text += " If you have corrected the table, add it again: rtfed client add COHORT PATH"
            yield Flaw(cause, reader.name, text, "doubted"), columns.patients(key, sign.centre)


def signs_of(table: Table, settings: CohortSettings, same_patient: Callable[[str], str]) -> dict[str, ColumnSigns]:
    """Of every column, for a site to keep."""
    columns = signs.Columns(table, settings, same_patient)
    return {key: columns.signs(key) for key in columns.places}


def open_questions(settings: CohortSettings) -> list[str]:
    """What a site can settle before any study asks. Small numbers are told only under a header like a time's."""
    said = {text.casefold(): own for name, own in settings.columns.items() for text in (name, own.header or name)}
    coded, timed, dated = [], [], []
    for column in settings.column_signs.values():
        names, own = {sign.name for sign in column.signs}, said.get(column.header.casefold())
        numbers = sum(count for kind, count in column.counts.items() if kind.startswith("size"))
        if column.counts.get("1", 0) + column.counts.get("2", 0) >= 0.9 * numbers:
            coded += [column.header] if "coded 1 and 2" in names and not (own and own.codes) else []
        elif _LIKE_A_TIME.search(column.header) and not (own and own.unit):
            is_small = at_most(240) in names and _may_be_an_outcome_in_days(column.header)
            timed += [column.header] if is_small or apart_by(OUTCOME_RATIO) in names else []
        if HALF_CONVERTED in names and settings.table.swapped_dates is None:
            dated.append(column.header)
    kinds = (
        (coded, "Coded 1 and 2", "as yes and no", f'it has codes {_WHERE}, such as {{ 1 = "no", 2 = "yes" }}'),
        (timed, "Perhaps not in days, or not at every centre", "as a time", f"it has a unit {_WHERE}"),
        (dated, "Perhaps with days and months swapped", "", "it is imported again as text"),
    )
    return [
        f"{what}: {', '.join(map(quoted, headers[:12]))}. A study that reads such a column {how}".rstrip()
        + f" waits until {remedy}."
        for headers, what, how, remedy in kinds
        if headers
    ]


def _may_be_an_outcome_in_days(header: str) -> bool:
    """As "OS" and "os_days" may, whose "days" can come from a study's template; not "OS (days)" or "rt_days"."""
    named = units.named_in(header)
    if split_unit(header)[1] or not all(units.same(unit, "days") for unit in named):
        return False
    return bool(_LIKE_A_TIME.search(re.sub("(?i)days", "", header)))


def _feared(reader: ColumnReader, settings: CohortSettings) -> dict[str, _Doubt]:
    """By the name of a sign, the doubt that it would cast."""
    if reader.column.type == "date":
        rest = (
            ". A spreadsheet has probably swapped their days and months. Import the column again as text, and set "
            "date_order under [table] in cohort.toml. If they are right, set swapped_dates = false there."
        )
        return {HALF_CONVERTED: (HALF_CONVERTED, rest)} if settings.table.swapped_dates is None else {}
    if reader.column.choices:
        two = CODES if len(reader.column.choices) == 2 else ()
        doubts = [*(_of_codes(reader, name) for name in two), _of_ones(reader)]
        return dict(filter(None, doubts)) | _of_further_codes(reader)
    if reader.column.range and not reader.said.unit:
        return dict(_of_units(reader))
    return {}


def _of_codes(reader: ColumnReader, sign: str) -> tuple[str, _Doubt] | None:
    """The two codes that a column has should read as its two values. If only one is read, it may mean the other.

    A study may well merge them, as with grades 0 and 1 below a rare 2. That is doubted only if no other code is there.
    """
    first, second = pair = sorted(CODES[sign][:2])
    readings = [reader.judged(code) for code in pair]
    values = {reading for reading in readings if not isinstance(reading, Invalid)}
    if None in values or len(values) != 1 or set(pair) <= set(map(code_key, reader.said.codes)):
        return None
    no, yes = reader.column.choices
    meanings = {code_key(code): code_key(meaning) for code, meaning in reader.column.codes.items()}
    are_merged = first in meanings and meanings[first] == meanings.get(second)
    rest = (
        f", which the study does not read as {no} and {yes}, so a code may mean the opposite of what is read. Say what "
        f'each means {_WHERE}, as in "{reader.name}" = {{ codes = {{ {first} = "{no}", {second} = "{yes}" }} }}.'
    )
    return only(sign) if are_merged else sign, (sign, rest)


def _of_ones(reader: ColumnReader) -> tuple[str, _Doubt] | None:
    """An outcome that everyone seems to have had, where nothing says that the table counts from 0."""
    is_explained = reader.legend or "1" in map(code_key, reader.said.codes)
    if is_explained or not reader.column.outcome or len(reader.column.choices) != 2:
        return None
    if not isinstance(reader.judged("2"), Invalid) or isinstance(reader.judged("1"), Invalid):
        return None
    no, yes = reader.column.choices
    rest = (
        f", so the table may count from 1. Say what 1 means {_WHERE}, as in "
        f'"{reader.name}" = {{ codes = {{ 1 = "{yes}" }} }} or {{ codes = {{ 1 = "{no}", 2 = "{yes}" }} }}.'
    )
    return HARDLY_A_0, (HARDLY_A_0, rest)


def _of_further_codes(reader: ColumnReader) -> dict[str, _Doubt]:
    """A code that recurs is no slip. Of an outcome, to leave out even a few such patients would bias the rest."""
    if not isinstance(reader.judged("1"), str | float):
        return {}
    unknown = {sign: code for sign, code in FURTHER_CODES.items() if isinstance(reader.judged(code), Invalid)}
    if reader.column.outcome:
        advice = " If some rows count from 1, correct them."
        return {sign: _further_outcome(reader, code, advice) for sign, code in unknown.items()}
    if len(reader.column.choices) == 2 and "2" in unknown.values():
        rest = ", so some rows may be coded 1 and 2. Correct those rows. If 2 means something else, say what "
        return {THREE_CODES: (THREE_CODES, rest + _settled_by(reader, "2"))}
    return {}


def _of_further_words(reader: ColumnReader, shown: ColumnSigns) -> dict[str, _Doubt]:
    """As for codes. If the study can read nothing in the column, each patient's own fault says so."""
    words = [sign.name.removeprefix(STATUS) for sign in shown.signs if sign.name.startswith(STATUS)]
    written = [*words, *(code for code in "01" if shown.counts.get(code, 0) > 1)]
    if not any(isinstance(reader.judged(cell), str | float) for cell in written):
        return {}
    unknown = (word for word in words if isinstance(read := reader.judged(word), Invalid) and not read.for_the_site)
    return {STATUS + word: _further_outcome(reader, quoted(word)) for word in unknown}


def _further_outcome(reader: ColumnReader, code: str, advice: str = "") -> _Doubt:
    return "a further outcome", (
        f"; expected {reader.column.expected}. To leave them out would bias every figure. If it is a competing event, "
        f"such as death before relapse, the study must declare {reader.name} as a category with that level, and name "
        f"it under competing.{advice} Otherwise say what it means {_settled_by(reader, code)}"
    )


def _settled_by(reader: ColumnReader, code: str) -> str:
    return f'{_WHERE}: "{reader.name}" = {{ missing = [{code}] }}, or give its codes.'


def _of_units(reader: ColumnReader) -> Iterator[tuple[str, _Doubt]]:
    column, unit = reader.column, reader.unit
    assert column.range is not None
    is_time = units.convertible(unit, "days")
    is_dose = units.convertible(unit, "Gy")
    if is_time or is_dose or units.convertible(unit, "%"):
        rest = (
            ". One of them may be typed in another unit, such as months for days or Gy for cGy. Convert those cells, "
            f"or write the unit after each number. If all are right, say so {_WHERE}: "
            f'"{reader.name}" = {{ unit = "{unit}" }}.'
        )
        ratio = DOSE_RATIO if is_dose else OUTCOME_RATIO if column.outcome else OTHER_RATIO
        yield apart_by(ratio), ("another unit at one centre", rest)
    header, index = reader.part.header, reader.index or 0
    bracketed = (split_unit(text)[1] for text in (header.text(index), header.titles.get(index, "")))
    is_stated = any(bracketed) or units.is_unit(reader.part.units.get(index, ""))
    if (is_time and not column.outcome) or (is_stated and not units.same(unit, "%")):
        return
    most = units.converted(column.range[1], column.unit, unit)

    def typed_in(other: str) -> _Doubt:
        return f"{other} typed as {unit}", (
            f", where the study allows {column.expected}. It may be in {other} and not in {unit}. Say which {_WHERE}, "
            f'as in "{reader.name}" = {{ unit = "{other}" }}.'
        )

    for smaller, larger, bound in _LARGER_UNITS:
        if units.same(unit, smaller) and most > 2 * bound:
            yield at_most(bound), typed_in(larger)
    if units.same(unit, "days") and most > 800:
        yield SMALL_FRACTIONS, typed_in("months")
    for larger, smaller in _SMALLER_UNITS.items():
        if units.same(unit, larger):
            yield from ((often_over(bound), typed_in(smaller)) for bound in signs.BOUNDS if bound >= most)
