"""Notices when the files under one patient ID are those of two people."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from pydicom.dataset import Dataset

from rtfed.readers.dicom import files
from rtfed.schema.cohort_settings import settled_by
from rtfed.schema.patient import Unusable

_KEYWORDS = "PatientName", "PatientBirthDate", "PatientSex"
_NOBODY = re.compile(
    r"(anon(ym(ous|i[sz]ed|e)?)?|unknown|none|null|n/?a|no[ _-]?id|patient|removed|0+|x+)", re.IGNORECASE
)
"""What anonymisers write for everyone alike."""


@dataclass(frozen=True)
class Person:
    """Whom one file describes. What it does not say is empty."""

    name: frozenset[str] = frozenset()
    """Its words, so that their order, their case and a middle name do not count."""
    born: str = ""
    sex: str = ""

    @classmethod
    def described(cls, details: Mapping[str, str]) -> "Person":
        name, born, sex = (details.get(keyword, "") for keyword in _KEYWORDS)
        words = frozenset(word for word in re.findall(r"[^\W_]+", name.casefold()) if not _NOBODY.fullmatch(word))
        return cls(words, re.sub(r"\D", "", born), sex.upper() if sex.upper() in ("M", "F") else "")

    @classmethod
    def of(cls, dataset: Dataset) -> "Person":
        return cls.described({keyword: files.text(dataset, keyword) for keyword in _KEYWORDS})

    def differences(self, other: "Person") -> list[str]:
        differing = {
            "name": not (self.name <= other.name or other.name <= self.name),
            "birth date": bool(self.born and other.born) and self.born != other.born,
            "sex": bool(self.sex and other.sex) and self.sex != other.sex,
        }
        return [what for what, differs in differing.items() if differs]


@dataclass(frozen=True)
class Sighting:
    path: str
    person: Person
    frame_uid: str


def require_one_person(patient_id: str, sightings: Sequence[Sighting]) -> None:
    """One scan shows one person, so files in one frame of reference must differ in more than one thing."""
    distinct = {(sighting.person, sighting.frame_uid): sighting for sighting in reversed(sightings)}
    for other, one in combinations(distinct.values(), 2):
        two_scans = bool(one.frame_uid and other.frame_uid) and one.frame_uid != other.frame_uid
        differences = one.person.differences(other.person)
        if len(differences) >= (1 if two_scans else 2):
            evidence = f"they differ in {', '.join(differences)}"
        elif two_scans and _NOBODY.fullmatch(patient_id):
            evidence = "they lie on different scans, and the ID is one that anonymisers give to everyone"
        else:
            continue
        raise Unusable(
            f"{one.path} and {other.path} seem to be of two people under one ID: {evidence}. Export each under an ID "
            f"of their own. If they are one person, {settled_by('one_person = true')}"
        )
