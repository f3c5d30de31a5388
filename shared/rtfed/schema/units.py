"""The units between which a site's column can be converted to the study's."""

import unicodedata

_KINDS: dict[str, dict[str, float]] = {
    "dose": {"gy gray": 1, "cgy": 0.01},
    "time": {
        "d day days tage jours": 1,
        "wk week weeks wochen semaines": 7,
        "mo month months monate mois": 365.25 / 12,
        "y yr yrs year years jahre ans": 365.25,
    },
    "length": {"mm": 1, "cm": 10, "m": 1000, "in inch inches": 25.4},
    "volume": {"mm3": 0.001, "cc cm3 ccm ml": 1, "l": 1000},
    "mass": {"g": 0.001, "kg": 1, "lb lbs": 0.45359237},
    "share": {"% percent pct": 0.01, "fraction": 1},
}
_UNITS = {
    name: (kind, size) for kind, sizes in _KINDS.items() for names, size in sizes.items() for name in names.split()
}


def _key(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).casefold().replace("^", "").strip(" ()[]")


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


def convertible(unit: str, wanted: str) -> bool:
    try:
        converted(1, unit, wanted)
    except ValueError:
        return False
    return True
