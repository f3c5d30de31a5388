"""The units between which a site's column can be converted to the study's."""

import re
import unicodedata
from difflib import SequenceMatcher
from functools import lru_cache

_KINDS: dict[str, dict[str, float]] = {
    "dose": {"gy gray grays gye cge": 1, "cgy centigray cgye": 0.01, "mgy": 0.001},
    "time": {
        "hrs hour hours stunden heures": 1 / 24,
        "minutes minuten": 1 / 1440,
        "d day days tage tagen jours dagen giorni días dias": 1,
        "wk wks week weeks wochen semaines weken settimane semanas": 7,
        "mo mon mos mth mths mnth mnths month months monat monate monaten mois maanden mesi meses": 365.25 / 12,
        "y yr yrs year years jahr jahre jahren ans années jaren anni años": 365.25,
    },
    "length": {"mm": 1, "cm": 10, "m": 1000, "in inch inches": 25.4},
    "volume": {"mm3": 0.001, "cc cm3 ccm ml": 1, "l": 1000},
    "mass": {"g gram grams": 0.001, "kg kgs kilogram kilograms": 1, "lb lbs pound pounds": 0.45359237},
    "share": {"% percent pct": 0.01, "fraction": 1},
    "concentration": {"g/dl": 10, "g/l mg/ml": 1, "mg/dl": 0.01, "mg/l μg/ml": 1e-3, "ng/ml μg/l ug/l": 1e-6},
    "molarity": {"mmol/l": 1, "μmol/l umol/l": 1e-3},
}
_UNITS = {
    name: (kind, size) for kind, sizes in _KINDS.items() for names, size in sizes.items() for name in names.split()
}
_ALSO_WORDS = frozenset(("d", "y", "m", "l", "g", "in", "fraction"))
"""In a header these may as well be a side, a preposition or an ejection fraction."""
_SPELT_OUT = ("days", "weeks", "months", "years", "wochen", "monate", "jahre", "semaines", "centigray", "percent")
_NEARLY_UNITS = frozenset(("yes", "mouth", "cent", "per", "pre", "pet", "sans", "mean", "mate", "when", "sein"))
_GLUED = re.compile(r"(?i)months|monaten?|weeks|wochen|years|jahren?\b|days|cgy")
_CAMEL_CASE = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"(?:m?mol|[uμ]mol|[mnuμ]?g)/[dm]?l\b|[^\W_]+|%")


@lru_cache(maxsize=1 << 12)
def _key(unit: str) -> str:
    text = unicodedata.normalize("NFKC", unit).casefold().replace("^", "").replace("(s)", "s").strip(" ()[].")
    return re.sub(r"^(in|en) (?=\S)", "", text)


def named_in(header: str) -> list[str]:
    """The units that a header names in words, as "OS_months", "Dose in cGy" and "daysToDeath" do.

    "Weight at 3 months", "Day 1" and "Fractions per week" name none.
    """
    parted = _CAMEL_CASE.sub(" ", _GLUED.sub(lambda found: f" {found[0].lower()} ", header))
    words = ["", *_WORD.findall(_key(parted)), ""]
    return [
        word
        for before, word, after in zip(words, words[1:], words[2:], strict=False)
        if word in _UNITS and word not in _ALSO_WORDS and before not in ("per", "pro", "par")
        if not (_UNITS[word][0] == "time" and (before[-1:].isdigit() or (after.isdigit() and not word.endswith("s"))))
    ]


def misspelt_in(header: str, wanted: str | None = None) -> str | None:
    """A word that is no unit but nearly one of the kind that is `wanted`, and of another size: "mont", "yaers"."""
    for word in _WORD.findall(_key(_CAMEL_CASE.sub(" ", header))):
        if len(word) < 3 or not word.isalpha() or word in _UNITS or word in _NEARLY_UNITS:
            continue
        for unit in _SPELT_OUT:
            if word[0] != unit[0] or (wanted and (same(unit, wanted) or not convertible(unit, wanted))):
                continue
            is_cut = re.search(".*".join(map(re.escape, word)), unit)
            if is_cut or sorted(word) == sorted(unit) or SequenceMatcher(None, word, unit).ratio() >= 0.8:
                return str(word)
    return None


def is_unit(text: str) -> bool:
    return _key(text) in _UNITS


def converted(value: float, unit: str, wanted: str) -> float:
    """Raises ValueError if the two do not measure the same thing. A unit that rtfed does not know equals itself."""
    kind, size = _UNITS.get(_key(unit), (_key(unit), 1))
    wanted_kind, wanted_size = _UNITS.get(_key(wanted), (_key(wanted), 1))
    if kind != wanted_kind:
        raise ValueError(f"{unit or 'a plain number'} cannot be converted to {wanted or 'a plain number'}")
    # Rounding makes 4005 cGy the very number that 40.05 Gy is.
    return value if size == wanted_size else float(f"{value * size / wanted_size:.14g}")


def same(unit: str, other: str) -> bool:
    return convertible(unit, other) and converted(1, unit, other) == 1


def convertible(unit: str, wanted: str) -> bool:
    try:
        converted(1, unit, wanted)
    except ValueError:
        return False
    return True
