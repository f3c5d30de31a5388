"""Whether the network predicts better than the regional model at one site."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.privacy.release import TRAINING
from rtfed.schema.layout import Layout
from rtfed.scores.delong import placements
from rtfed.tasks.pneumonitis.features import Features
from rtfed.tasks.pneumonitis.methods.member import Member

Entrant = tuple[Member, Callable[[LocalFederation[Features]], FloatArray]]
"""With how it gets its weights from patients."""
_FEWEST = 5
"""Of each outcome among the judges. With fewer, no network is trained."""
_MARGIN = 0.2
"""Over the root of the rarer outcome's count, it is about the standard error of a difference between two AUCs."""


@dataclass(frozen=True)
class Winner:
    """Whichever of the two predicts, as one model. A study's budget is fixed before anyone knows which that is."""

    network: Member
    regional: Member

    @cached_property
    def layout(self) -> Layout:
        return Layout(is_regional=(), network=self.network.size, regional=self.regional.size)

    def packed(self, name: str, weights: FloatArray) -> FloatArray:
        if name == self.regional.name:
            return self.layout.pack(is_regional=1, network=0, regional=weights)
        return self.layout.pack(is_regional=0, network=weights, regional=0)

    def risk(self, features: Features, packed: FloatArray) -> float:
        """Both are computed, so that a request cannot change how long a site takes to reply."""
        given = self.layout.unpack(packed)
        of_network = self.network.risk(self.network.name)(features, given.network)
        of_regional = self.regional.risk(self.regional.name)(features, given.regional)
        return of_regional if given.is_regional > 0.5 else of_network


def clearly_better(challenger: Entrant, holder: Entrant, local: LocalFederation[Features]) -> bool:
    """Both learn from two thirds of each outcome's training patients, and the others judge."""
    patients = sorted(local.patients(TRAINING), key=lambda patient: float(patient.event))
    judges, rest = patients[::3], [patient for number, patient in enumerate(patients) if number % 3]
    events = np.array([patient.event > 0.5 for patient in judges], np.bool_)
    if (rarer := min(events.sum(), (~events).sum())) < _FEWEST:
        return False

    def auc(entrant: Entrant) -> float:
        member, fit = entrant
        risk, weights = member.risk(member.name), fit(LocalFederation.of(rest))
        return float(placements(np.array([risk(patient, weights) for patient in judges]), events)[0].mean())

    return auc(challenger) > auc(holder) + _MARGIN / math.sqrt(rarer)
