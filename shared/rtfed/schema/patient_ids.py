"""Which spellings of a patient's ID are the same patient."""

import re
import unicodedata

_WHOLE_NUMBER_AS_DECIMAL = re.compile(r"(\d+)[.,](?:0|00|0{4,})")
"""With three zeros the mark is one between thousands."""
_GROUPING = re.compile(r"(?<=\d)[\W_]+(?=\d{3})")


def canonical_id(patient_id: str) -> str:
    """Equal for IDs that differ only as spreadsheets, exports and typists change them.

    Letter case, character width, spaces, punctuation, leading zeros and a final ".0" do not count: "HN-007" is "hn7".
    A mark between digits counts if fewer than three follow it, so "1-23" is not "12-3", but "1 234" is "1234".
    Ledgers are keyed by this form, so a change to it is a change of their format.
    """
    text = unicodedata.normalize("NFKC", patient_id).casefold()
    text = "".join(letter for letter in text if unicodedata.category(letter) != "Cf").strip(" \t'\"=")
    if whole := _WHOLE_NUMBER_AS_DECIMAL.fullmatch(text):
        text = whole[1]
    runs = re.findall(r"\d+|[^\d\s_]", "".join(map(_kept, _GROUPING.sub("", text))))
    spelt = " ".join(_number(run) if run.isdecimal() else run for run in runs)
    return re.sub(r"(?<=\d) (?=\d)", "-", spelt).replace(" ", "") or patient_id.strip()


def _kept(letter: str) -> str:
    """Letters with their accents, and digits. Anything else only parts them."""
    return letter if unicodedata.category(letter)[0] in "LMN" else " "


def _number(digits: str) -> str:
    return "".join(str(unicodedata.decimal(digit)) for digit in digits).lstrip("0") or "0"
