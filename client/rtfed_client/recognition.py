"""Finds the patients behind the keys of a ledger of format 1, which hashed each ID as it was spelt.

A hash cannot be undone. So each ID that the site meets is tried as it stands, in its usual respellings, and by what
its row holds in any column that an earlier study took for the ID.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from rtfed.errors import InputError
from rtfed.events import say
from rtfed.readers.tables.headers import ID_HEADERS
from rtfed.schema.patient_ids import canonical_id
from rtfed_client.cohorts import AddedCohort, added_cohorts
from rtfed_client.home import SiteHome
from rtfed_client.offers import find_offered
from rtfed_client.patients import Alias

_WIDEST_NUMBER = 12
_SEPARATORS = ("", "-", "_", " ", ".", "/")


def search_cohorts(home: SiteHome, *, again: bool = False) -> list[str]:
    """Recognises everyone in each cohort that has not been searched yet, or `again` in all. Returns their IDs.

    It is done at the first chance, while the files still spell the IDs as the old ledger saw them.
    """
    cohorts, met = added_cohorts(home.folder) if home.ledger.former_keys() else {}, []
    for name in sorted(cohorts.keys() - (set() if again else home.ledger.searched())):
        try:
            patient_ids = cohorts[name].patient_ids()
            recognise(home, patient_ids, cohorts[name])
        except (InputError, OSError) as error:
            say(f'The cohort "{name}" was not searched for the IDs that rtfed 0.1 has recorded: {error}')
            continue
        if patient_ids:
            home.ledger.enter_searched(name)
        met += patient_ids
    return met


def recognise(home: SiteHome, patient_ids: Iterable[str], cohort: AddedCohort | None = None) -> None:
    if not (former := home.ledger.former_keys()):
        return
    pseudonyms = home.pseudonyms
    other_ids = {canonical_id(name): cells for name, cells in _former_id_cells(home, cohort).items()}
    aliases = [
        Alias(key, pseudonyms.patient(patient_id), pseudonyms.draw(spelling))
        for patient_id in patient_ids
        for known_as in dict.fromkeys((patient_id, *other_ids.get(canonical_id(patient_id), ())))
        for spelling in _respellings(known_as)
        if (key := pseudonyms.key(spelling)) in former and canonical_id(spelling) == canonical_id(known_as)
    ]
    home.ledger.enter_aliases(aliases)


def _former_id_cells(home: SiteHome, cohort: AddedCohort | None) -> Mapping[str, Sequence[str]]:
    if cohort is None:
        return {}
    offers = filter(None, (find_offered(home, study) for study in home.ledger.former_studies()))
    headers = [header for offered in offers for header in offered.terms.study.table.id_headers]
    if not headers:
        return {}
    if cohort.settings().table.id:  # It may have been set since, and a study that named no column took the usual one.
        headers += islice((usual for usual in ID_HEADERS if any(cohort.cells([usual]).values())), 1)
    return cohort.cells(list(dict.fromkeys(headers)))


def _respellings(patient_id: str) -> list[str]:
    """The ID itself first. Then with each letter case, separator and number of leading zeros."""
    words = re.findall(r"\d+|[^\W\d_]+", patient_id)
    canonical = re.findall(r"\d+|[^\W\d_]+", canonical_id(patient_id))
    spellings = [patient_id]
    for width in range(_WIDEST_NUMBER + 1):

        def padded(word: str, width: int = width) -> str:
            return (word.lstrip("0") or "0").zfill(width) if word.isdecimal() else word

        spellings.append(re.sub(r"\d+(?=\D*$)", lambda last: padded(last[0]), patient_id))
        for separator in _SEPARATORS:
            spellings += [separator.join(map(padded, parts)) for parts in (words, canonical)]
    spellings += [
        f"{number}{zeros}" for number in set(spellings) if number.isdecimal() for zeros in (".0", ",0", ".00")
    ]
    cases = (str, str.upper, str.lower, str.title)
    return list(dict.fromkeys(case(spelling) for case in cases for spelling in dict.fromkeys(spellings)))
