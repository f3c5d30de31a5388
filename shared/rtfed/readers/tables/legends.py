"""Legends, such as "0 = alive, 1 = dead" in a header or among an SPSS file's labels, and which label means yes."""

import re
from collections.abc import Mapping
from functools import lru_cache

from rtfed.readers.tables import cells
from rtfed.readers.tables.files import Cell, Labelled, text_of
from rtfed.schema.columns import code_key

_CODE = r"(?<![\w.+-])(-?\d{1,4})(?![\w.%]\w|[\w%])"
_MEANS = r"\s*(?:=>?|:|->|\N{RIGHTWARDS ARROW}|\bif\b|\bfor\b|\bmeans\b)\s*"
_BETWEEN = " ,;/|&-\N{EN DASH}\"'"
_LONGEST = 500
"""Of the text that is searched, since the time for that grows with the square of its length."""
OTHERWISE = "otherwise"
"""The label of the code that a legend such as "1 = dead" leaves unsaid."""
_OTHER_CODE = {"0": "1", "1": "0", "2": "1"}
_BRACKETED = re.compile(r"[(\[{]([^()\[\]{}]*)[)\]}]?")
_DEAD = re.compile(
    r"(?i)dead|death|died|deceased|expired|mortality|exitus|verstorben|gestorben|d[eé]c[eèé][sd]"
    r"|(?<![a-z])(tod|tot|mort|dcd)(?![a-z])"
)
_ALIVE = re.compile(r"(?i)alive|living|surviv(ed|ing|or)|lebt|lebend|vivant")
_NO_EVENT_ASKED = re.compile(
    r"(?i)((is|was|still|patient)[ _])*(alive|living|survived|censored|lebt"
    r"|(disease|relapse|recurrence|progression|event)[ _-]?free)([ _]at[ _].*|[ _]y(es)?[ _/]?no?)?\W*"
)
_AN_EVENT = re.compile(
    r"(?i)event|ereignis|relapse|recur|rezidiv|récidive|progress|fail|metasta|present|vorhanden|"
    r"(?<![a-z])(pos(iti[fv]e?)?|with|mit|avec|ever|any)(?![a-z])|\+$"
)
_NEGATION = re.compile(
    r"(?i)(?<![a-z])(no|not|non|none|never|without|absent|neg(ati[fv]e?)?|nein|keine?|nicht|nie|ohne|sans|pas)"
    r"(?![a-z])|^non(?=[a-z]{4})|^nicht|[a-z\d]-$"
)


@lru_cache(maxsize=1 << 12)
def legend_in(text: str) -> Mapping[str, str]:
    """The labels by their codes; none if the text has no legend. "Grade >= 2" and "(n = 120)" are no legends."""
    if not re.search(r"\d", text := text[:_LONGEST]):
        return {}
    for said in (*(found[1] for found in _BRACKETED.finditer(text)), text):
        legend = _marked(said) or _unmarked(said)
        if len(legend) > 1:
            return legend
        for code, label in legend.items():
            if code_key(label) in cells.MISSING:
                return legend
            if code in _OTHER_CODE and (said is not text or _affirms(label) is not None):
                return {code: label, _OTHER_CODE[code]: OTHERWISE}
    return {}


def without_legend(header: str) -> str:
    """The name in a header such as "status (0=alive, 1=dead)"."""
    if not legend_in(header):
        return header
    bare = _BRACKETED.sub(lambda found: "" if legend_in(found[0]) else found[0], header)
    return (bare if bare != header else re.split(rf"{_CODE}|(?<=_)\d", header)[0]).strip(f"{_BETWEEN}:_(")


def _marked(text: str) -> dict[str, str]:
    """As in "1 = dead", "dead = 1" and "0/1 = alive/dead"."""
    if lists := re.search(rf"(\d+(?:/\d+)+)(?:{_MEANS}|\s+)([^/=]+(?:/[^/=]+)+)", text):
        codes, labels = lists[1].split("/"), lists[2].split("/")
        return _legend(list(zip(codes, labels, strict=True))) if len(codes) == len(labels) else {}
    if re.search(rf"{_CODE}{_MEANS}\S", text) and not re.search(r"[=:]\s*-?\d+\W*$", text):
        _, *parts = re.split(rf"{_CODE}(?:{_MEANS}|\s+(?=otherwise|else))", text)
        return _legend(list(zip(parts[::2], parts[1::2], strict=True)))
    if pairs := re.findall(rf"([^\W\d][^,;/|=:(\[<>]*)(?:=|:)\s*{_CODE}(?=\s*(?:[,;/|)\]]|$|[^\W\d][^=:]*[=:]))", text):
        return _legend([(code, label) for label, code in pairs])
    return {}


def _unmarked(text: str) -> dict[str, str]:
    """As in "0 alive, 1 dead", "0alive_1dead" and "alive 0 / dead 1": codes from 0 or 1 on, and a known label."""
    ahead, *parts = re.split(r"(?<![^\W_])(?<![.<>=≥≤])(\d)(?![\d%]|[.,]\d)", text)
    codes, after = parts[::2], [label.strip(f"{_BETWEEN}_.)") for label in parts[1::2]]
    if len(codes) < 2 or sorted(map(int, codes))[:2] not in ([0, 1], [1, 2]):
        return {}
    labels = after if after[-1] else [ahead, *after[:-1]]
    is_legend = any(_affirms(label) is not None or code_key(label) in cells.MALE | cells.FEMALE for label in labels)
    return _legend(list(zip(codes, labels, strict=True))) if is_legend and all(labels) else {}


def _legend(pairs: list[tuple[str, str]]) -> dict[str, str]:
    labels = {code: re.sub(r"(?i)[\s,;/|&]+(and|or|und)?\s*$", "", label).strip(" \"'()[]_.") for code, label in pairs}
    return {code_key(code): label for code, label in labels.items() if label}


def labelled(cell: Cell, legend: Mapping[str, str]) -> Cell:
    if legend and isinstance(cell, str | float) and (label := legend.get(code_key(text_of(cell)))):
        return Labelled(cell, label, legend)
    return cell


def unclear_in(header: str) -> str | None:
    """A bracket such as "(dead/alive)", which speaks of the codes and does not say which is which."""
    return next((x[1] for x in _BRACKETED.finditer(header) if cells.NO_EVENT.search(x[1])), None)


def _affirms(label: str) -> bool | None:
    """Whether the label says that something has happened or is there."""
    key = code_key(label)
    if key in cells.YES | cells.NO:
        return key in cells.YES
    is_denied, is_event = bool(_NEGATION.search(label)), bool(_DEAD.search(label) or _AN_EVENT.search(label))
    if _DEAD.search(label) and (is_denied or _ALIVE.search(label)) and len(re.findall(r"[^\W_]+", label)) != 2:
        return None  # Dead without disease.
    if _ALIVE.search(label):
        return None if is_event and not is_denied else is_denied and len(label.split()) == 2
    if is_denied or cells.NO_EVENT.search(label):
        return False
    return is_event or None


def _answers(label: str, name: str) -> bool | None:
    """The answer that a label gives to a column's own name: "alive" is no to `dead`, and "non-smoker" to `smoker`."""
    if (code := code_key(label)) in cells.YES | cells.NO:
        return code in cells.YES
    asks_death, asks_life = (bool(words.search(name)) and not _NEGATION.search(name) for words in (_DEAD, _ALIVE))
    if asks_death != asks_life and (_DEAD.search(label) or _ALIVE.search(label)):
        return None if (died := _affirms(label)) is None else died == asks_death
    asked, told = (set(re.findall(r"[^\W_]+", _NEGATION.sub(" ", text).casefold())) for text in (name, label))
    if told and told == asked - {"is", "has", "had"}:
        return bool(_NEGATION.search(label)) == bool(_NEGATION.search(name))
    return None


def asks_the_opposite(header: str, name: str) -> bool:
    """Whether yes under this header may be no to the column of this name, as under "alive" for `dead`."""
    header = _BRACKETED.sub("", without_legend(header[:_LONGEST])).strip()
    if _NO_EVENT_ASKED.fullmatch(header):
        return not (cells.NO_EVENT.search(name) or re.search("(?i)cens|surviv|control|free", name))
    return bool(_NO_EVENT_ASKED.fullmatch(name) and _DEAD.search(header) and not _ALIVE.search(header))


def is_yes_and_no(legend: Mapping[str, str]) -> bool:
    """Whether its labels only answer the header, as "1 = yes" does, and so say nothing by themselves."""
    return set(map(code_key, legend.values())) <= cells.YES | cells.NO | cells.MISSING | {OTHERWISE}


def says_anything(legend: Mapping[str, str], name: str) -> bool:
    """Whether any label is a known word for or against."""
    return any(_affirms(label) is not None or _answers(label, name) is not None for label in legend.values())


def means_yes(code: str, legend: Mapping[str, str], name: str, coded_yes: bool | None) -> bool | None:
    """For the yes-no column `name`, where the code alone would be `coded_yes`. None if it could mean either.

    A label that answers the name decides. Otherwise the code counts, if its label bears it out. Of two labels, an
    unknown one is the opposite of the other.
    """
    label = legend[code]
    others = [text for key, text in legend.items() if key != code and code_key(text) not in cells.MISSING]

    def judged(own: bool | None, other: bool | None) -> bool | None:
        if len(others) != 1 or other is None:
            return own
        return None if own == other else not other

    answer = judged(_answers(label, name), _answers(others[0], name) if others else None)
    if answer is not None:
        return answer
    affirms = judged(_affirms(label), _affirms(others[0]) if others else None)
    if affirms is None or coded_yes is None:
        return None
    return coded_yes if (affirms != bool(cells.NO_EVENT.search(name))) == coded_yes else None
