"""The number of patients, which is itself private."""

from typing import Any

from rtfed.federation.protocol import Federation
from rtfed.privacy.release import TRAINING, Part, Release


def count_release(*, share: float, parts: frozenset[Part] = TRAINING, name: str = "count") -> Release[Any]:
    return Release(
        name=name,
        summary="The number of patients.",
        function=lambda features, parameters: 1.0,
        size=1,
        clip=1.0,
        share=share,
        parts=parts,
    )


def patient_count(federation: Federation, release: Release[Any]) -> float:
    """Fit to divide by: noise cannot bring it near zero."""
    total = federation.sum(release)
    return max(float(total.value[0]), 2 * total.noise_sd, 1.0)
