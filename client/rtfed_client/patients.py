"""How a site knows its patients without keeping their IDs."""

import hmac
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rtfed.federation.extraction import Case
from rtfed.privacy.release import Part
from rtfed.schema.keys import Keys


@dataclass(frozen=True)
class Participant:
    key: str
    """A keyed hash of the patient's ID."""
    part: Part
    features: Any
    marks: frozenset[str] = frozenset()


class Pseudonyms:
    def __init__(self, keys: Keys) -> None:
        self._ledger_key = keys.derive("ledger")
        self._split_key = keys.derive("split")

    def key(self, text: str) -> str:
        return hmac.digest(self._ledger_key, text.encode(), "sha256").hex()

    def part(self, patient_id: str, held_out: float) -> Part:
        """Depends on no other patient, and is the same in every study with this share."""
        draw = int.from_bytes(hmac.digest(self._split_key, patient_id.encode(), "sha256")[:6]) / 2**48
        return Part.HELD_OUT if draw < held_out else Part.TRAINING

    def participant(self, case: Case, part: Part) -> Participant:
        return Participant(self.key(case.id), part, case.features, frozenset(map(self.key, case.traits.marks)))

    def split(self, cases: Iterable[Case], held_out: float) -> list[Participant]:
        return [self.participant(case, self.part(case.id, held_out)) for case in cases]
