"""The number of patients, which is itself private."""

from typing import Any

from rtfed.federation.protocol import Sites
from rtfed.privacy.release import Release


def count_release(*, share: float) -> Release[Any]:
    summary = "The number of patients."
    return Release(
        name="count", summary=summary, function=lambda features, _: 1.0, size=1, clip=1.0, share=share, count_at=0
    )


def patient_count(federation: Sites, release: Release[Any]) -> float:
    """Fit to divide by: noise cannot bring it near zero."""
    total = federation.sum(release)
    return max(float(total.value[0]), 2 * total.noise_sd, 1.0)
