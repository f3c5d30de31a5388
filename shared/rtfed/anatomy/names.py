"""Structure names as clinics type them, turned into TG-263 names and prescriptions.

A name matches an organ only when every word of it is accounted for: the organ, one side, and words that add nothing.
So margins, helpers and targets never match, whatever they are called, and need no list.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import cache, lru_cache
from itertools import permutations, product
from typing import NamedTuple

from rtfed.anatomy.organs import ORGANS, Organ

TARGET = "PTV"
"""The standard name of every planning target volume."""
BODY_NAMES = ("External", "Body")
MAX_PRESCRIPTION_GY = 150.0
MAX_NAME_LENGTH = 100


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SIDES = {
    **dict.fromkeys(_set("l lt lft left li links linke linker linkes sin sx gauche gche gch"), "L"),
    **dict.fromkeys(_set("r rt rgt right re rechts rechte rechter rechtes dex dx droit droite dt dte drt dr"), "R"),
}
_FRENCH_SIDES = {"g": "L", "d": "R"}
"""Sides only beside a French word: in "Parotid G", the G is a gland."""
_BOTH = _set("both total tot whole bilateral bilat combined bds beide beidseits gesamt ges deux")
_FILLERS = _set(
    "oar organ only gland glands glnd gld gl glande glandula salivary salv muscle muscles musc de du la of "
    "edit edited new final neu"
)
_OTHER_VERSION = re.compile(r"(?i)[\W_]*(old|alt|ancien(ne)?|copy|kopie|copie|orig(inal)?|(?<!\d)[12])[\W_]*$")
_SIGNATURE = re.compile(r"(?i)\b(edited|drawn|checked|contoured) by [a-z]+\b")
_ARITHMETIC = re.compile(r"[^a-z0-9\s_.,()\[\]'-]|^\s*[_-]|-\s*$")
_HELPERS = re.compile(
    r"opt|ring|eval|crop|minus|overlap|ovl|shell|prv|avoid|help|hilf|aide|dummy|dvh|hot|cold|margin|bolus|flash"
    r"|-\s*[cgi]tv|ptv.*ptv|\d\s*[cm]m|[!~^<>]|\+\s*(\d|$)|-\s*0?\d(?![\d.,]|\s*gy)"
)
_OVER_FRACTIONS = re.compile(r"(?:(?<=\d)|(?<=gy))\s*(?:in|x)\s*(?=\d)")
_HELPER_WORDS = _set(
    "in out not no ohne sans hors sub ex excl exp only all sum total tot gesamt ges comb combined union air skin "
    "old alt copy test tmp temp z x"
)
_TARGET_SITES = _set(
    "boost high mid int intermediate low dose risk hr ir lr primary nodal node nodes ln elective neck pelvis pelvic "
    "prostate prostata bed sv breast mamma sein chestwall lung brain tumour tumor"
)


class _Spelling(NamedTuple):
    organ: Organ
    french: bool


def _plain(text: str) -> str:
    """Without accents. German ones are written out, so that "Rückenmark" is "Rueckenmark"."""
    written_out = {"ä": "ae", "ö": "oe", "ü": "ue", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue", "ß": "ss", "œ": "oe", "Œ": "Oe"}
    text = unicodedata.normalize("NFKC", text).translate(str.maketrans(written_out))
    return "".join(letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))


def _words(text: str, *, at_capitals: bool = False) -> list[str]:
    pattern = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+" if at_capitals else r"[A-Za-z]+|\d+"
    return [word.lower() for word in re.findall(pattern, text)]


def _phrases(listed: str) -> Iterator[tuple[str, ...]]:
    for spelling in filter(None, listed.split(",")):
        yield from product(*(word.split("/") for word in spelling.split()))


@cache
def _spellings() -> tuple[dict[tuple[str, bool], _Spelling], frozenset[str]]:
    """The organ for each run of letters, with a side and without; and all the words that occur."""
    index: dict[tuple[str, bool], _Spelling] = {}
    vocabulary = set(_FILLERS | _BOTH) | set(_SIDES)
    for organ in ORGANS:
        standard = " ".join(_words(organ.name, at_capitals=True))
        bare = re.sub("(?<=[aou])e", "", organ.german)  # Umlauts typed without their dots.
        for listed, french in ((f"{standard},{organ.english},{organ.german},{bare}", False), (organ.french, True)):
            for phrase in _phrases(listed):
                vocabulary.update((*phrase, "".join(phrase)))
                for order in permutations(word for word in phrase if word not in _FILLERS):
                    index["".join(order), organ.paired] = _Spelling(organ, french)
    return index, frozenset(vocabulary)


STANDARD_NAMES = frozenset(organ.name + side for organ in ORGANS for side in (("_L", "_R") if organ.paired else ("",)))


def _one_slip_apart(typed: str, word: str) -> bool:
    """Two letters swapped or, in a long word, one wrong. Never at either end, where a letter can be a side."""
    if typed[0] != word[0] or typed[-1] != word[-1] or abs(len(typed) - len(word)) > 1 or len(word) < 5:
        return False
    at = next((i for i, (a, b) in enumerate(zip(typed, word, strict=False)) if a != b), None)
    if at is None:
        return False
    rest, wanted = typed[at:], word[at:]
    swapped = rest[1::-1] + rest[2:] == wanted
    return swapped or (len(word) >= 7 and (rest[1:] in (wanted, wanted[1:]) or rest == wanted[1:]))


def _consonants(word: str) -> str:
    return re.sub("(?<=.)[aeiou](?=.)", "", word)


def _within(typed: str, word: str) -> bool:
    letters = iter(word)
    return all(letter in letters for letter in typed)


def _repaired(word: str) -> list[str]:
    """An unknown word, parted from a side that is glued to it, or with a slip or dropped vowels put right."""
    vocabulary = _spellings()[1]
    if word in vocabulary:
        return [word]
    for side in sorted(_SIDES, key=len, reverse=True):
        if len(stem := word.removeprefix(side)) > 2 and stem in vocabulary:
            return [side, stem]
        # "orbital" and "scapular" end in no side.
        if len(stem := word.removesuffix(side)) > 2 and stem in vocabulary and (len(side) > 1 or stem[-1] not in "ae"):
            return [stem, side]
    close = [known for known in vocabulary if _one_slip_apart(word, known)] or [
        known
        for known in vocabulary
        if len(word) >= 6 and _consonants(known) == _consonants(word) and _within(word, known)
    ]
    return close if len(close) == 1 else [word]


def _match(words: Sequence[str]) -> str | None:
    index = _spellings()[0]
    words = [word for word in words if word not in _FILLERS]
    if whole := index.get(("".join(words), False)):
        return whole.organ.name
    markers = [word for word in words if word in _SIDES or word in _FRENCH_SIDES or word in _BOTH]
    rest = "".join(word for word in words if word not in markers)
    found = index.get((rest, True))
    if len(markers) == 2 and "g" in markers and found and found.organ.name.startswith("Glnd") and not found.french:
        markers.remove("g")
    if len(markers) != 1:
        return None
    if markers[0] in _BOTH:
        plural = index.get((rest, False))
        if plural and any(organ.both == plural.organ.name for organ in ORGANS):
            return plural.organ.name
        return found.organ.both if found else None
    if found is None or (markers[0] in _FRENCH_SIDES and not found.french):
        return None
    return f"{found.organ.name}_{(_SIDES | _FRENCH_SIDES)[markers[0]]}"


@lru_cache(maxsize=1 << 14)
def standard_name(name: str) -> str | None:
    """The TG-263 name of the organ, or None for anything else and for any doubt, such as a missing side."""
    if name in STANDARD_NAMES:
        return name
    text = _SIGNATURE.sub("", _plain(name))
    if len(text) > MAX_NAME_LENGTH or _ARITHMETIC.search(text.lower()):
        return None
    for words in (_words(text, at_capitals=True), _words(text)):
        if found := _match(words) or _match([part for word in words for part in _repaired(word)]):
            return found
    return None


def unsided(standard_name: str) -> str:
    """What an organ's left and right have in common: "Parotid" for "Parotid_L"."""
    return standard_name.removesuffix("_L").removesuffix("_R")


def other_version_of(name: str) -> str | None:
    """The organ of which this may be a second contour ("L parotid old", "Rectum2"). That is no match, only a doubt."""
    stem = _OTHER_VERSION.sub("", name[:MAX_NAME_LENGTH])
    return standard_name(stem) if stem != name else None


def is_planning_target(name: str) -> bool:
    """Whether this is a PTV itself, and not something cut from one, grown from one or made of several."""
    text = _plain(name)
    before, found, after = text.lower().partition("ptv")
    if not found or len(text) > MAX_NAME_LENGTH or _HELPERS.search(text.lower()) or re.search(r"^_|-\s*$", before):
        return False
    if any(not (word in _TARGET_SITES or word in _SIDES or word.isdigit()) for word in _words(before)):
        return False
    taken_away = [part for part in after.split("-")[1:] if not _TARGET_SITES.issuperset(_words(part))]
    return _HELPER_WORDS.isdisjoint(_words(_OVER_FRACTIONS.sub("/", after))) and not any(
        "oar" in part or standard_name(part) or standard_name(f"{part} L") for part in taken_away
    )


def prescription_in_name_gy(name: str) -> float | None:
    """The one dose that a PTV's name states: `PTV70`, `PTV_7000`, `PTV 59,4 Gy`, `PTV_200x35`. None if in doubt."""
    if not is_planning_target(name):
        return None
    text = re.sub(r"(?<=\d)[,p](?=\d)", ".", _plain(name).lower())
    text = re.sub(r"(?<=\d)gy(\d)(?![\dxf])", r".\1gy", text)
    number = r"(?<![\d.])(\d+(?:\.\d+)?)"
    if course := re.search(rf"{number}\s*(c?gy)?\s*x\s*{number}\s*(c?gy)?", text):
        first, unit, second, last_unit = course.groups()
        each = float(second if last_unit else first)
        in_cgy = "cgy" in (unit, last_unit) or each >= 100
        # "PTV70x35" gives the whole dose, not that of a fraction, and so comes out too large to be believed.
        doses = {float(first) * float(second) / (100 if in_cgy else 1)}
    else:
        text = re.sub(r"(?<![\d.])\d+\s*(fx|fr|f\b|#)", "", text)
        if re.search(r"(?<!\d)\d\d[_ ]\d(?![\d.])", text):  # PTV50_4 is 50.4 Gy, or the fourth part of PTV50.
            return None
        pair = re.search(rf"{number}\s*(?:[/_]|in)\s*(\d\d?)(?![\d.]|\s*gy)", text)
        if pair and 1.7 * int(pair[2]) <= float(pair[1]) <= 3.1 * int(pair[2]):  # PTV70/35: a dose, and its fractions.
            text = text[: pair.end(1)] + text[pair.end() :]
        found = [(float(value), unit) for value, unit in re.findall(rf"{number}[\s_]*(c?gy)?", text)]
        doses = (
            {value / 100 if unit == "cgy" else value for value, unit in found if unit}
            or {value / 100 for value, _ in found if 1000 <= value <= 9999}
            or {value for value, _ in found if 18 <= value <= 90}
        )
    return round(dose, 4) if len(doses) == 1 and 1 <= (dose := doses.pop()) <= MAX_PRESCRIPTION_GY else None


def is_derived(name: str) -> bool:
    """Whether the name says that this is a margin, a helper or a volume inside a target: nobody need map those."""
    text = _plain(name).lower().replace("opti", "").replace("opt n", "")
    # "Tonsil PTV" may be a target or an overlap, which is for a person to say.
    cut_from_target = "ptv" in text and (re.search("^[zx_]|-", text) or not _HELPER_WORDS.isdisjoint(_words(text)))
    derived = cut_from_target or _HELPERS.search(text) or re.search("[cgi]tv|couch", text)
    return bool(derived) and not is_planning_target(name)


def suggestions(name: str) -> list[str]:
    """Up to three organs that an unmatched name may mean, for a person to choose from. None is on the other side."""
    if is_derived(name) or "ptv" in name.lower():
        return []
    words = [part for word in _words(_plain(name[:MAX_NAME_LENGTH]), at_capitals=True) for part in _repaired(word)]
    sides = sorted({_SIDES[word] for word in words if word in _SIDES})
    words = [word for word in words if word not in _SIDES and word not in _FILLERS and not word.isdigit()]
    index = _spellings()[0]
    keys = sorted({key for key, _ in index})
    runs = ["".join(words[start:end]) for end in range(len(words), 0, -1) for start in range(end)]
    close = [run for run in runs if len(run) > 2 and run in keys] or get_close_matches("".join(words), keys, 5, 0.75)
    names = [
        index[key, paired].organ.name + (f"_{side}" if paired else "")
        for key in close
        for paired in (False, True)
        if (key, paired) in index
        for side in sides or "LR"
    ]
    return list(dict.fromkeys(names))[:3]
