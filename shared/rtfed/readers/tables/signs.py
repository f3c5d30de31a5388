"""What a whole column shows of how it is kept, such as codes of 1 and 2. No study has a say in the counts.

A site finds the signs when a cohort is added. They stand until more than one patient's cell has changed its kind. A
coordinator sees whether a site approves, so there a code or a kind of date that only one patient has is no sign.
"""

import re
import zlib
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from datetime import date
from functools import cache, cached_property
from operator import itemgetter
from statistics import median, quantiles
from typing import NamedTuple

from rtfed.readers.tables import cells
from rtfed.readers.tables.files import Cell, quoted
from rtfed.readers.tables.finding import stated_legend
from rtfed.readers.tables.headers import Sheet, header_key
from rtfed.readers.tables.layout import Table
from rtfed.schema import units
from rtfed.schema.cohort_settings import CohortSettings, ColumnSigns, Sign
from rtfed.schema.columns import code_key

FEWEST_AT_A_CENTRE = 5
FEWEST_FOR_A_UNIT = 10
FEWEST_OF_A_KIND_AT_A_SITE = 2
FEWEST_FOR_ONLY_TWO_CODES = 30
FEWEST_WITHOUT_A_0 = 20
MOST_CENTRES = 100
CODES = {"coded 1 and 2": ("1", "2", "0"), "coded 0 and 1": ("1", "0", "2"), "coded 2 and 3": ("2", "3", "1")}
"""A code that two ways of counting share, the one that only this way has, and the one that only the other has."""
FURTHER_CODES = {f"also coded {code}": code for code in "234"}
"""A code that is too common to be a slip, though it may be rare."""
STATUS = "status "
"""With a word, the sign of one that recurs in a column of only a few, such as "died" beside "yes" and "no"."""
_MOST_STATUSES, _KINDS_OF_WORD = 8, 16
BOUNDS = (1, 12, 50, 100, 240, 600)
RATIOS = (5, 20, 50)
HALF_CONVERTED, SMALL_FRACTIONS, THREE_CODES = "dates half converted", "small and not whole", "coded 0, 1 and 2"
HARDLY_A_0 = "hardly a 0"
_CENTRE = re.compile(
    r"(treating|treatment|study|source|data)?(cent(re|er|rum|ro)|zentrum|site|hosp(ital)?|hopital|ospedale|inst(itut\w*)?"
    r"|clinic|klinik(um)?|krankenhaus|standort|facility)(id|no|nr|#|num(ber)?|name|code)?"
    r"|(redcap)?dataaccessgroup"
)
_GROUP = re.compile(r"(data)?(country|cohort|set|source)(id|name|code)?")
_BY_ID = "an ID"
LEAST_BETWEEN_GROUPS = 12
"""The ratio of medians, where a group may as well be a diagnosis as a centre: gliomas differ fivefold by grade."""
_PREFIX = re.compile(r"[^\W_]+(?:[-_/][^\W\d_]+)?(?=[-_/]\d)|[^\W\d_]+(?=\d)")
"""Of an ID such as "CHUM007", "HN-HGJ-001" or "02-117"."""
_TYPED_DATE = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-]\d\d(\d\d)?\b")
_ISO_DATE = re.compile(r"\d{4}-(\d\d)-(\d\d)")
_NO_NUMBER = (999, 9999, 99999)
"""Often typed for a missing value."""


def only(coded: str) -> str:
    return f"only {coded}"


def at_most(bound: int) -> str:
    return f"at most {bound}"


def often_over(bound: int) -> str:
    return f"often over {bound}"


def apart_by(ratio: int) -> str:
    return f"apart by {ratio}"


class _Seen(NamedTuple):
    kinds: frozenset[str]
    number: float = 0.0
    """If it is positive and has no unit of its own."""
    word: str = ""


class _Patients:
    """What some patients have in one column."""

    def __init__(self, seen: Sequence[_Seen]) -> None:
        self.numbers = sorted(filter(None, map(itemgetter(1), seen)))
        self.words = Counter(filter(None, map(itemgetter(2), seen)))
        self.counts = Counter[str]()
        for kinds, count in Counter(map(itemgetter(0), seen)).items():
            for kind in kinds:
                self.counts[kind] += count
        self.patients = len(seen)


class Columns:
    """A table's columns. Those of several sheets are one if they have the same header, unit and legend."""

    def __init__(self, table: Table, settings: CohortSettings, same_patient: Callable[[str], str]) -> None:
        self._table, self._decimal, self._same_patient = table, settings.table.decimal, same_patient
        self._fewest = FEWEST_OF_A_KIND_AT_A_SITE if settings.at_site else 1
        self.places: dict[str, dict[int, int]] = defaultdict(dict)
        """By a column's key, and then by the number of the sheet, its index."""
        for number, part in enumerate(table.parts):
            for index, text in enumerate(part.header.texts):
                if text and index != part.header.id_index:
                    key = _key(part, index)
                    while number in self.places[key]:
                        key += "'"
                    self.places[key][number] = index
        self._seen = cache(self._look_at)

    def patients(self, key: str, centre: str) -> set[str]:
        """Who has a cell in this column, at this centre if it is one. A settled sign outlives its centre."""
        there = set(self._by_patient(key))
        own = {patient for centres in self._groupings.values() for patient in centres.get(centre, ())}
        return there & own or there

    def has_changed(self, key: str, settled: ColumnSigns) -> bool:
        return _Patients([*self._by_patient(key).values()]).counts != Counter(settled.counts)

    def signs(self, key: str, settled: ColumnSigns | None = None) -> ColumnSigns:
        """Those that were `settled`, as long as all that has changed since may be one patient's doing."""
        seen = self._by_patient(key)
        everyone = _Patients([*seen.values()])
        counts = everyone.counts
        if settled and all(abs(counts[kind] - settled.counts.get(kind, 0)) <= 1 for kind in {*counts, *settled.counts}):
            return settled
        found = [*_of_codes_and_dates(everyone, "", self._fewest), *_of_two_codes(everyone), *_of_numbers(everyone)]
        found += _of_words(everyone)
        for grouping, centres in self._groupings.items():
            least = LEAST_BETWEEN_GROUPS if grouping == _BY_ID or _GROUP.fullmatch(grouping) else RATIOS[0]
            known = {sign.name for sign in found}
            of_centres = _of_centres(centres, seen, everyone, known, least, self._fewest)
            found += [sign for sign in of_centres if sign.name not in known]
        number, index = next(iter(self.places[key].items()))
        header = self._table.parts[number].header.texts[index]
        return ColumnSigns(header=header, counts=dict(sorted(counts.items())), signs=tuple(found))

    def _by_patient(self, key: str) -> dict[str, _Seen]:
        """One who has several cells counts once in each kind, and with their largest number."""
        found: dict[str, _Seen] = {}
        for number, index in self.places[key].items():
            for patient, row in self._rows[number]:
                if index < len(row) and (cell := row[index]) != "":
                    seen = self._seen(cell)
                    if (earlier := found.setdefault(patient, seen)) is not seen:
                        found[patient] = _Seen(earlier.kinds | seen.kinds, max(earlier.number, seen.number), seen.word)
        return found

    @cached_property
    def _rows(self) -> list[list[tuple[str, Sequence[Cell]]]]:
        parts = self._table.parts
        return [[(self._same_patient(row.id), row.cells) for row in part.rows if not row.fault] for part in parts]

    @cached_property
    def _groupings(self) -> dict[str, dict[str, list[str]]]:
        """The patients of each centre, as told by a column such as "hospital", by sheets, or by how IDs begin."""
        told: dict[str, dict[str, tuple[str, Cell]]] = defaultdict(dict)
        for part in self._table.parts:
            texts = part.header.texts
            indices = [
                index
                for index, text in enumerate(texts)
                if _CENTRE.fullmatch(key := header_key(text)) or _GROUP.fullmatch(key)
            ][:3]
            for row in part.rows:  # Of a patient's several rows, the last counts.
                patient = self._same_patient(row.id)
                for index in indices:
                    told[header_key(texts[index])][patient] = f"where {quoted(texts[index])} is", row.cell(index)
                told["a sheet"][patient] = "sheet", part.name or ""
                if prefix := _PREFIX.match(row.id):
                    told[_BY_ID][patient] = "where the ID begins with", prefix[0].upper()
        groupings = {}
        for grouping, by_patient in told.items():
            centres: dict[tuple[str, Cell], list[str]] = defaultdict(list)
            for patient, centre in by_patient.items():
                centres[centre].append(patient)
            large = {
                f"{how} {quoted(name)}": own for (how, name), own in centres.items() if len(own) >= FEWEST_AT_A_CENTRE
            }
            if len(centres) > 1:
                groupings[grouping] = dict(sorted(large.items())[:MOST_CENTRES])
        return groupings

    def _look_at(self, cell: Cell) -> _Seen:
        if isinstance(cell, date):
            return _Seen(frozenset(("stored date", _day_kind(cell.day, cell.month))))
        if isinstance(cell, float):
            return _seen_number(cell)
        if not isinstance(cell, str):
            return _Seen(frozenset())
        try:
            number, unit = cells.number_in(cell, self._decimal, lambda _: False)
            return _Seen(frozenset()) if unit else _seen_number(number)
        except (ValueError, cells.Ambiguous):
            pass
        if typed := _TYPED_DATE.match(cell):
            return _Seen(frozenset(["typed date"] if max(int(typed[1]), int(typed[2])) > 12 else []))
        if iso := _ISO_DATE.match(cell):
            return _Seen(frozenset([_day_kind(int(iso[2]), int(iso[1]))]))
        kinds = ["no"] if cell.casefold() in cells.NO else []
        if code_key(cell) in cells.MISSING:
            return _Seen(frozenset(kinds))
        # The counts are stored, so they hold no text of a patient's. Yet they must change if a word is corrected.
        word = " ".join(cell.casefold().split())
        return _Seen(frozenset([*kinds, f"word {zlib.crc32(ascii(word).encode()) % _KINDS_OF_WORD}"]), word=word)


def _key(part: Sheet, index: int) -> str:
    heading = part.header.headings.get(index)
    said = units.named_in(f"{heading.above if heading else ''} {part.units.get(index, '')}")
    legend = sorted(x for x in stated_legend(part, index, is_yes_no=False).items() if x[0] in ("0", "1", "2"))
    return " ".join([header_key(part.header.texts[index]), *said, *(f"{x}={label.casefold()}" for x, label in legend)])


def _day_kind(day: int, month: int) -> str:
    return "late day" if day > 12 else "day as month" if day == month else "early day"


def _seen_number(number: float) -> _Seen:
    kinds = [f"{number:.0f}"] if number in (0, 1, 2, 3, 4) else []
    if not 0 < number < 1e15 or number in _NO_NUMBER:
        return _Seen(frozenset(kinds))
    kinds += [f"size {bisect_left(BOUNDS, number)}", *([] if number.is_integer() else ["not whole"])]
    return _Seen(frozenset(kinds), number)


def _of_codes_and_dates(patients: _Patients, centre: str, fewest: int) -> Iterator[Sign]:
    counts = patients.counts
    for name, (shared, own, other) in CODES.items():
        others = counts[other] + (counts["no"] if other == "0" else 0)
        if min(counts[shared], counts[own]) >= fewest and counts[own] > 10 * others:
            yield Sign(name=name, centre=centre, found=f"is {name}")
    if not centre and counts["1"] >= fewest and counts["2"] >= max(3, (counts["0"] + counts["no"] + counts["1"]) / 9):
        yield Sign(name=THREE_CODES, found=f"is 2 in {counts['2']} patients, beside 0 and 1")
    for name, code in FURTHER_CODES.items() if not centre and counts["1"] >= fewest else ():
        if counts[code] >= max(3, (counts["0"] + counts["no"] + counts["1"]) / 100):
            yield Sign(name=name, found=f"is {code} in {counts[code]} patients")
    # Where a lone 2 may not count, this stands in for it: a rare event that is coded 2 leaves nothing but 1s.
    if not centre and fewest > 1 and counts["1"] >= FEWEST_WITHOUT_A_0 and counts["0"] + counts["no"] < fewest:
        yield Sign(name=HARDLY_A_0, found=f"is 1 in {counts['1']} patients, and 0 in one at most")
    # A spreadsheet that expects the other order swaps day and month where it can, and leaves the rest as text.
    early = counts["early day"] + counts["day as month"]
    days = early + counts["late day"]  # Six in ten of all days are late.
    may_be_typed = days < FEWEST_AT_A_CENTRE and not counts["stored date"]
    if min(counts["typed date"], counts["early day"]) >= fewest and 5 * counts["late day"] <= days and not may_be_typed:
        found = f"has dates as text, such as 25/03/2020, while the others fall on days 1 to 12 ({early} of {days})"
        yield Sign(name=HALF_CONVERTED, centre=centre, found=found)


def _of_words(patients: _Patients) -> Iterator[Sign]:
    """Names and remarks are no statuses: at most a tenth of the patients may have a word that is not common."""
    words = patients.words
    least = max(3, (words.total() + patients.counts["0"] + patients.counts["1"]) / 100)
    common = {word: count for word, count in words.items() if count >= least}
    if len(common) <= _MOST_STATUSES and 10 * (words.total() - sum(common.values())) <= patients.patients:
        for word, count in sorted(common.items()):
            yield Sign(name=STATUS + word, found=f"is {quoted(word)} in {count} patients")


def _of_two_codes(patients: _Patients) -> Iterator[Sign]:
    """Many patients, and all but one at most have one of two codes: a yes and no, and no grade with a rare high end."""
    coded = sum(patients.counts[code] for code in "01234")
    for name, (shared, own, _) in CODES.items():
        pair = patients.counts[shared], patients.counts[own]
        if min(pair) > 1 and sum(pair) >= max(FEWEST_FOR_ONLY_TWO_CODES, coded - 1):
            yield Sign(name=only(name), found=f"is {name}")


def _of_numbers(patients: _Patients) -> Iterator[Sign]:
    numbers = patients.numbers
    if len(numbers) < FEWEST_FOR_A_UNIT:
        return
    for bound in BOUNDS:
        over = len(numbers) - bisect_right(numbers, bound)
        if 20 * over <= len(numbers):
            found = f"is at most {bound} in {len(numbers) - over} of {len(numbers)} patients"
            yield Sign(name=at_most(bound), found=found)
        elif 5 * over >= len(numbers):
            yield Sign(name=often_over(bound), found=f"is over {bound} in {over} of {len(numbers)} patients")
    if 20 * (len(numbers) - bisect_right(numbers, 400)) <= len(numbers) and 2 * patients.counts["not whole"] > len(
        numbers
    ):
        yield Sign(name=SMALL_FRACTIONS, found="is nearly always at most 400, and mostly no whole number")


def _of_centres(
    centres: Mapping[str, Sequence[str]],
    seen: Mapping[str, _Seen],
    everyone: _Patients,
    known: Set[str],
    least_ratio: int,
    fewest: int,
) -> Iterator[Sign]:
    counts = everyone.counts
    may_be_coded = any(counts[shared] and counts[own] for name, (shared, own, _) in CODES.items() if name not in known)
    for centre, patients in centres.items():
        if len(own := [*filter(None, map(seen.get, patients))]) < FEWEST_AT_A_CENTRE:
            continue
        if may_be_coded or counts["typed date"]:
            yield from _of_codes_and_dates(_Patients(own), centre, fewest)
        yield from _apart(sorted(filter(None, map(itemgetter(1), own))), everyone.numbers, centre, least_ratio)


def _apart(own: Sequence[float], everyones: Sequence[float], centre: str, least_ratio: int) -> Iterator[Sign]:
    """One centre's numbers, many times smaller or larger than all the others' and hardly overlapping with them."""
    if min(len(own), len(everyones) - len(own)) < FEWEST_AT_A_CENTRE:
        return
    # The others' median lies between these two, which spares most centres the work of finding it.
    least, most = everyones[(len(everyones) - len(own) - 1) // 2], everyones[(len(everyones) + len(own)) // 2]
    if most / least_ratio < median(own) < least * least_ratio:
        return
    others = [*(Counter(everyones) - Counter(own)).elements()]
    small, large = sorted((own, others), key=median)
    for ratio in RATIOS:
        if median(large) >= max(ratio, least_ratio) * median(small) and quantiles(small, n=10)[-1] < median(large):
            found = f"has a median of {median(own):.5g}, against {median(others):.5g} in the other rows"
            yield Sign(name=apart_by(ratio), centre=centre, found=found)
