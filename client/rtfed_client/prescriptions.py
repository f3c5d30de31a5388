"""Targets and their prescriptions, as a planner types them."""

import re
from collections.abc import Sequence

from rtfed.anatomy.names import MAX_PRESCRIPTION_GY
from rtfed.errors import InputError
from rtfed.schema.cohort_settings import name_key

_TARGET = re.compile(r"(?P<name>.*\S)\s*=\s*(?P<number>[0-9]{1,6}([.,][0-9]{1,2})?)\s*(c?gy)?", re.IGNORECASE)


def prescriptions_gy(texts: Sequence[str]) -> dict[str, float]:
    found: dict[str, float] = {}
    for text in texts:
        match = _TARGET.fullmatch(text.strip())
        per_gy = 100 if text.strip().lower().endswith("cgy") else 1
        if not match or not 1 <= (gy := float(match["number"].replace(",", ".")) / per_gy) <= MAX_PRESCRIPTION_GY:
            raise InputError(
                f'--target is "{text}"; expected a structure\'s name and 1 to {MAX_PRESCRIPTION_GY:g} Gy, '
                'such as "PTV high=70".'
            )
        if name_key(match["name"]) in map(name_key, found):
            raise InputError(f'--target names "{match["name"]}" twice.')
        found[match["name"]] = gy
    return found
