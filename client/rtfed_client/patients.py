"""How a site knows its patients without keeping their IDs."""

import hmac
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rtfed.privacy.release import AnyPart, Part
from rtfed.schema.patient_ids import canonical_id
from rtfed.studies.extraction import Case
from rtfed.wire.keys import Keys


@dataclass(frozen=True)
class Participant:
    key: str
    """A keyed hash of the patient's ID."""
    part: AnyPart
    features: Any
    marks: frozenset[str] = frozenset()


class Alias(NamedTuple):
    """Ties a key of a ledger of format 1 to its patient."""

    former: str
    patient: str
    draw: float


class Pseudonyms:
    def __init__(self, keys: Keys) -> None:
        self._ledger_key = keys.derive("ledger")
        self._patient_key = keys.derive("patient")
        self._split_key = keys.derive("split")

    def key(self, text: str) -> str:
        """Of a mark; and in a ledger of format 1, of an ID as it was spelt."""
        return hmac.digest(self._ledger_key, text.encode(), "sha256").hex()

    def patient(self, patient_id: str) -> str:
        """The same for every spelling of the ID."""
        return hmac.digest(self._patient_key, canonical_id(patient_id).encode(), "sha256").hex()

    def draw(self, text: str) -> float:
        """From 0 to 1. It depends on no other patient, and is the same in every study."""
        return int.from_bytes(hmac.digest(self._split_key, text.encode(), "sha256")[:6]) / 2**48

    def part(self, text: str, held_out: float) -> Part:
        return _part(self.draw(text), held_out)

    def participant(self, case: Case, part: AnyPart) -> Participant:
        return Participant(self.patient(case.id), part, case.features, frozenset(map(self.key, case.traits.marks)))

    def split(self, cases: Iterable[Case], held_out: float, former_draws: Mapping[str, float]) -> list[Participant]:
        """A patient who has had a draw under a former key keeps it."""
        draws = ((case, former_draws.get(self.patient(case.id), self.draw(canonical_id(case.id)))) for case in cases)
        return [self.participant(case, _part(draw, held_out)) for case, draw in draws]


def _part(draw: float, held_out: float) -> Part:
    return Part.HELD_OUT if draw < held_out else Part.TRAINING
