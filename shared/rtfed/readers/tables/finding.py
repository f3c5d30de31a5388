"""Which of a sheet's columns a study means, and the unit or the legend that the sheet gives it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from rtfed.errors import InputError
from rtfed.readers.tables.headers import Sheet, header_key
from rtfed.readers.tables.legends import legend_in, unclear_in, without_legend
from rtfed.schema import units
from rtfed.schema.columns import SHEET

_BRACKETS = re.compile(r"(.*?)[(\[]([^()\[\]]+)[)\]]$")
_INITIAL = re.compile(r"[\W_]([dwmyj])\W*$", re.IGNORECASE)
_NO_UNIT = re.compile(
    r"\d{1,4}|at|of|the|to|from|since|after|before|per|and|or|on|all|total|mean|median|max|maximum|minimum|left|right"
    r"|baseline|diagnosis|surgery|start|end|first|last|initial|final|pre|post|rt|treatment|therapy|death|event|follow|up"
    r"|planned|prescribed|delivered|calculated|derived|estimated|optional|os|[dpr]fs|eqd2|physical|[gcp]tv|[dv]\d+"
)
"""Words that say which value a column holds, and nothing of its unit."""
_LAST_WORD = re.compile(r"(.+?)(?:[\W_]{1,3}(?:in|en))?[\W_]{1,3}([^\W_]+|%)$", re.IGNORECASE)


def split_unit(header: str) -> tuple[str, str | None]:
    """The name and the unit of a header such as "Dose (cGy)"."""
    found = _BRACKETS.match(header)
    return (found[1].strip(), found[2]) if found and units.is_unit(found[2]) else (header, None)


def find_column(part: Sheet, headers: Sequence[str], unit: str = "") -> int | None:
    """The first of these headers that the table has. A unit after it, of the kind of `unit`, makes no difference."""
    texts = part.header.texts
    for header in headers:
        key = header_key(header)
        for names in _ways_of_naming(part, unit):
            alike = [index for index, name in names.items() if name and header_key(name) == key]
            found = [index for index in alike if texts[index] == header] or alike
            if len(found) > 1:
                listed = " and ".join(f'{index + 1} ("{texts[index]}")' for index in found[:5])
                same = len({header_key(texts[index]) for index in found}) < len(found)
                remedy = (
                    "Rename all but one." if same else "Give the header that is meant under [columns] in cohort.toml."
                )
                raise InputError(f'{part.place}: columns {listed} could each be "{header}". {remedy}')
            if found:
                return found[0]
    return None


def _ways_of_naming(part: Sheet, unit: str) -> Iterator[dict[int, str]]:
    """From the most exact to the least."""
    texts, headings = dict(enumerate(part.header.texts)), part.header.headings
    yield texts
    yield {index: split_unit(text)[0] for index, text in texts.items()}
    yield {index: split_unit(without_legend(text))[0] for index, text in texts.items()}
    yield {index: f"{heading.above} {heading.below}" for index, heading in headings.items()}
    yield {index: split_unit(without_legend(heading.below))[0] for index, heading in headings.items()}
    if part.header.rows > 1:
        yield {index: heading.above for index, heading in headings.items()}
        yield {index: split_unit(heading.above)[0] for index, heading in headings.items()}
    ends = {index: found for index, text in texts.items() if (found := _LAST_WORD.match(text))}
    yield {index: found[1] for index, found in ends.items() if _of_its_kind(found[2], unit)}
    yield dict(part.header.titles)
    yield {index: split_unit(without_legend(title))[0] for index, title in part.header.titles.items()}


def is_sheet(part: Sheet, headers: Sequence[str]) -> bool:
    return part.name is not None and SHEET in map(header_key, headers)


def did_you_mean(part: Sheet, name: str) -> str:
    by_key = {header_key(text): text for text in part.header.texts}
    close = get_close_matches(header_key(name), by_key, n=1, cutoff=0.65)
    return f' Is it "{by_key[close[0]]}"?' if close else ""


def stated_legend(part: Sheet, index: int, *, is_yes_no: bool) -> Mapping[str, str]:
    """In the header, below it, in its label or above it. One that cannot be made out gives 0 and 1 the same label."""
    header = part.header
    above = header.above[index] if index < len(header.above) and header.headings.get(index) else ""
    texts = (
        header.text(index),
        part.units.get(index, ""),
        header.titles.get(index, ""),
        above if isinstance(above, str) else "",
    )
    if legend := next(filter(None, map(legend_in, texts)), None):
        return legend
    unclear = unclear_in(texts[0]) or unclear_in(f"({texts[1]})") or unclear_in(texts[2])
    return {"0": unclear, "1": unclear} if unclear and is_yes_no else {}


def stated_unit(part: Sheet, index: int, wanted: str) -> str | None:
    """In the header, in a row of units, a label or a heading. In brackets or alone it is any unit; among words,
    only one of the kind that is `wanted`, since "V20 Gy" is a volume. Raises InputError for what may be an unknown one.
    """
    text, below, heading = part.header.texts[index], part.units.get(index, ""), part.header.headings.get(index)
    title = part.header.titles.get(index, "")
    if unit := split_unit(text)[1] or (below if units.is_unit(below) else split_unit(title)[1]):
        return unit
    doubt = f'Give its unit under [columns] in cohort.toml, as in unit = "{wanted}".'
    own = (below, heading.below) if heading else (below, text, title)
    for said in own:
        named = _of_its_kind(said, wanted)
        if any(not units.same(unit, named[0]) for unit in named):
            raise InputError(f'{part.place}: "{said}" names the units {" and ".join(named)}. {doubt}')
        if named:
            return named[0]
        initial = _INITIAL.search(said)
        if initial and units.convertible(wanted, "days") and not units.same(initial[1], wanted):
            raise InputError(f'{part.place}: "{said}" may end in a unit of time. {doubt}')
    above = heading.above if heading else ""
    for said in (*own, *(() if _of_its_kind(above, wanted) else (above,))):
        may_be_bare = said == below and " " not in said and any(map(units.is_unit, part.units.values()))
        if unknown := _unknown_unit(f"({said})" if may_be_bare else said, wanted):
            raise InputError(f'{part.place}: "{unknown}" in "{text}" may be a unit that rtfed does not know. {doubt}')
    if heading is None:
        return None
    bracketed = split_unit(heading.above)[1] or ""
    named = [bracketed] if units.convertible(bracketed, wanted) else _of_its_kind(heading.above, wanted)
    if any(not units.same(unit, named[0] if heading.is_certain else wanted) for unit in named):
        raise InputError(f'{part.place}: "{text}" may be in the unit of the heading "{heading.above}". {doubt}')
    return named[0] if named else None


def _unknown_unit(text: str, wanted: str) -> str | None:
    """A word in brackets that is not known to be harmless, or anywhere one that is nearly a unit."""
    text = without_legend(text)
    if re.search(rf"(?<![^\W_]){re.escape(wanted)}(?![^\W_])", text, re.IGNORECASE) and not units.is_unit(wanted):
        return None  # The study's own unit, which equals itself.
    for bracketed in re.findall(r"[(\[{]([^()\[\]{}]*)", text):
        words = re.findall(r"[^\W_]+|[%/]", bracketed.casefold())
        if header_key(bracketed) == header_key(wanted) or (units.is_unit(bracketed) and units.same(bracketed, wanted)):
            continue
        if units.is_unit(bracketed) or not all(map(_NO_UNIT.fullmatch, words)):
            return str(bracketed)
    return units.misspelt_in(text, wanted)


def _of_its_kind(text: str, wanted: str) -> list[str]:
    """A concentration counts for any other, so that mmol/l is never taken for g/dl."""
    return [unit for unit in units.named_in(text) if units.convertible(unit, wanted) or ("/" in unit and "/" in wanted)]
