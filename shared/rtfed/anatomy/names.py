"""Structure names as clinics type them, turned into TG-263 names.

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


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


SIDES = {
    **dict.fromkeys(word_set("l lt lft left li links linke linker linkes sin sx gauche gche gch"), "L"),
    **dict.fromkeys(word_set("r rt rgt right re rechts rechte rechter rechtes dex dx droit droite dt dte drt dr"), "R"),
}
_FRENCH_SIDES = {"g": "L", "d": "R"}
"""Sides only beside a French word: in "Parotid G", the G is a gland."""
_BOTH = word_set("both total tot whole bilateral bilat combined bds beide beidseits gesamt ges deux")
_FILLERS = word_set(
    "oar organ only gland glands glnd gld gl glande glandula salivary salv muscle muscles musc de du la of "
    "edit edited new final neu"
)
_OTHER_VERSION = re.compile(r"(?i)[\W_]*(old|alt|ancien(ne)?|copy|kopie|copie|orig(inal)?|(?<!\d)[12])[\W_]*$")
_SIGNATURE = re.compile(r"(?i)\b(edited|drawn|checked|contoured) by [a-z]+\b")
_ARITHMETIC = re.compile(r"[^a-z0-9\s_.,()\[\]'-]|^\s*[_-]|-\s*$")
_HELPERS = re.compile(
    r"opt|ring|eval|crop|minus|overlap|ovl|shell|prv|avoid|help|hilf|aide|dummy|dvh|hot|cold|margin|bolus|flash|couch"
    r"|[cgip]tv|\d\s*[cm]m|[!~^<>]|\+\s*(\d|$)|-\s*0?\d(?![\d.,]|\s*gy)"
)


class _Spelling(NamedTuple):
    organ: Organ
    french: bool


def plain_text(text: str) -> str:
    """Without accents. German ones are written out, so that "Rückenmark" is "Rueckenmark"."""
    written_out = {"ä": "ae", "ö": "oe", "ü": "ue", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue", "ß": "ss", "œ": "oe", "Œ": "Oe"}
    text = unicodedata.normalize("NFKC", text).translate(str.maketrans(written_out))
    return "".join(letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))


def words_of(text: str, *, at_capitals: bool = False) -> list[str]:
    pattern = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+" if at_capitals else r"[A-Za-z]+|\d+"
    return [word.lower() for word in re.findall(pattern, text)]


def _phrases(listed: str) -> Iterator[tuple[str, ...]]:
    for spelling in filter(None, listed.split(",")):
        yield from product(*(word.split("/") for word in spelling.split()))


@cache
def _spellings() -> tuple[dict[tuple[str, bool], _Spelling], frozenset[str]]:
    """The organ for each run of letters, with a side and without; and all the words that occur."""
    index: dict[tuple[str, bool], _Spelling] = {}
    vocabulary = set(_FILLERS | _BOTH) | set(SIDES)
    for organ in ORGANS:
        standard = " ".join(words_of(organ.name, at_capitals=True))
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
    for side in sorted(SIDES, key=len, reverse=True):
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
    markers = [word for word in words if word in SIDES or word in _FRENCH_SIDES or word in _BOTH]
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
    return f"{found.organ.name}_{(SIDES | _FRENCH_SIDES)[markers[0]]}"


@lru_cache(maxsize=1 << 14)
def standard_name(name: str) -> str | None:
    """The TG-263 name of the organ, or None for anything else and for any doubt, such as a missing side."""
    if name in STANDARD_NAMES:
        return name
    text = _SIGNATURE.sub("", plain_text(name))
    if len(text) > MAX_NAME_LENGTH or _ARITHMETIC.search(text.lower()):
        return None
    for words in (words_of(text, at_capitals=True), words_of(text)):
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


def is_derived(name: str) -> bool:
    """Whether the name says that this is a margin, a helper or some kind of target volume, and so no organ."""
    text = plain_text(name).lower().replace("opti", "").replace("opt n", "")
    return bool(_HELPERS.search(text))


def suggestions(name: str) -> list[str]:
    """Up to three organs that an unmatched name may mean, for a person to choose from. None is on the other side."""
    if is_derived(name):
        return []
    words = [
        part for word in words_of(plain_text(name[:MAX_NAME_LENGTH]), at_capitals=True) for part in _repaired(word)
    ]
    sides = sorted({SIDES[word] for word in words if word in SIDES})
    words = [word for word in words if word not in SIDES and word not in _FILLERS and not word.isdigit()]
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
