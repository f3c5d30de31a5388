"""Which of a patient's structures is which organ, and which is the body."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rtfed.anatomy import names
from rtfed.schema.cohort_settings import StructureMapping, name_key


@dataclass(frozen=True)
class Roles:
    organs: tuple[str | None, ...]
    """Each structure's TG-263 name. Two that could be one organ both carry it; see `Imaging.organ`."""
    body: int | None
    """The position of the patient's outline."""


def roles_of(
    patient_id: str, structure_names: Sequence[str], mapping: StructureMapping, external: Collection[int] = ()
) -> Roles:
    """`external` has the positions of the structures whose type is EXTERNAL."""
    meanings = [mapping.meaning(patient_id, name) for name in structure_names]
    entries = mapping.patients.get(patient_id, {})
    # Among the candidates for an organ, the patient's own entry beats the cohort's, which beats the rules.
    ranks = [(name_key(name) in entries) + (meanings[i] is not None) for i, name in enumerate(structure_names)]
    organs = [_organ(name, meaning) for name, meaning in zip(structure_names, meanings, strict=True)]
    best: dict[str | None, int] = {}
    for organ, rank in zip(organs, ranks, strict=True):
        best[organ] = max(rank, best.get(organ, 0))
    for i, organ in enumerate(organs):
        if organ and ranks[i] < best[organ]:
            organs[i] = None
        elif not organ and not ranks[i] and (rival := names.other_version_of(structure_names[i])):
            organs[i] = rival if best.get(rival) == 0 else None

    for bodies in (
        [i for i, said in enumerate(meanings) if said == "body" and organs[i]],
        [i for i in sorted(external) if meanings[i] is None],
        *([i for i, organ in enumerate(organs) if organ == name] for name in names.BODY_NAMES),
    ):
        if bodies := [i for i in bodies if names.standard_name(structure_names[i]) in names.BODY_NAMES] or bodies:
            return Roles(tuple(organs), bodies[0])
    return Roles(tuple(organs), None)


def _organ(name: str, meaning: str | float | None) -> str | None:
    if isinstance(meaning, float) or meaning in ("target", "ignore"):
        return None
    return "External" if meaning == "body" else meaning or names.standard_name(name)
