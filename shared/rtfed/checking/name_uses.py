"""Each structure name over the whole cohort, with what a person needs to map it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rtfed.anatomy import names
from rtfed.checking.survey import Survey
from rtfed.schema.cohort_settings import StructureMapping, name_key
from rtfed.schema.target_verdict import TargetVerdict

COLD_SHARE = 0.3
"""Of a patient's maximum dose. No target's mean dose is lower."""
_DELIVERED_SHARE = 0.9


@dataclass
class NameUse:
    name: str
    patients: set[str] = field(default_factory=set)
    meanings: set[str] = field(default_factory=set)
    rivalled: list[str] = field(default_factory=list)
    """The patients in whom another structure could be the same organ."""
    verdicts: dict[str, TargetVerdict] = field(default_factory=dict)
    """By patient, where it may be a target."""
    settled: bool = False
    """The mapping has a word on it, or it is a margin, a helper or a target that others account for."""
    volumes_cc: list[float] = field(default_factory=list)
    means_gy: dict[str, float] = field(default_factory=dict)
    is_cold: bool = True
    """In every patient, the dose shows that it is no target."""

    @property
    def doubts(self) -> dict[str, TargetVerdict]:
        return {patient_id: verdict for patient_id, verdict in self.verdicts.items() if verdict.is_doubtful}

    @property
    def taken_as(self) -> str:
        return "; ".join(sorted(self.meanings))

    @cached_property
    def suggestions(self) -> list[str]:
        """The organs that it may be, if it is not matched."""
        return names.suggestions(self.name) if self.unmatched else []

    @property
    def unmatched(self) -> bool:
        return not (self.meanings or self.settled or self.doubts)

    @property
    def needs_a_person(self) -> bool:
        return bool(self.rivalled or self.doubts or self.unmatched)

    @property
    def volume_cc(self) -> float | None:
        """The median over its patients."""
        return float(np.median(self.volumes_cc)) if self.volumes_cc else None

    @property
    def mean_gy(self) -> float | None:
        """The median over its patients."""
        return float(np.median(list(self.means_gy.values()))) if self.means_gy else None

    def proposed_gy(self, patient_id: str) -> float | None:
        """The reader's proposal for a target in doubt, unless the patient's dose speaks against it."""
        gy = self.verdicts[patient_id].proposed_gy
        return gy if gy and self.means_gy.get(patient_id, gy) >= _DELIVERED_SHARE * gy else None


def name_uses(surveys: Sequence[Survey], mapping: StructureMapping) -> list[NameUse]:
    """The commonest first."""
    uses: dict[str, NameUse] = {}

    def use_of(name: str, patient_id: str) -> NameUse:
        use = uses.setdefault(name_key(name), NameUse(name))
        use.patients.add(patient_id)
        return use

    for survey in surveys:
        for verdict in sorted(survey.verdicts, key=lambda verdict: verdict.is_doubtful):
            use = use_of(verdict.name, survey.id)
            use.verdicts[survey.id], use.settled = verdict, True
        for named in survey.structures:
            use = use_of(named.name, survey.id)
            if named.has_rival and survey.id not in use.rivalled[-1:]:
                use.rivalled.append(survey.id)
            if named.prescription_gy:
                use.meanings.add(f"target, {named.prescription_gy:g} Gy")
            elif named.standard_name and named.standard_name != names.TARGET:
                use.meanings.add(named.standard_name)
            use.settled |= mapping.meaning(survey.id, named.name) is not None or names.is_derived(named.name)
            if named.volume_cc is not None:
                use.volumes_cc.append(named.volume_cc)
            if named.mean_gy is not None:
                use.means_gy[survey.id] = named.mean_gy
            use.is_cold &= named.mean_gy is not None and named.mean_gy < COLD_SHARE * (survey.highest_gy or 0)
    return sorted(uses.values(), key=lambda use: (-len(use.patients), use.name.casefold()))
