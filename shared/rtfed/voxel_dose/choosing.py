"""Choices that one site makes by cross-validation, inside its own training patients."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from rtfed.federation.local import LocalFederation
from rtfed.privacy.release import TRAINING, F

M = TypeVar("M")
Own = TypeVar("Own")

_FEWEST_PATIENTS = 2
_TRUSTS = (1.0, 0.5, 0.0)
"""Of the share that a shared model's worth would give it."""


def chosen(
    local: LocalFederation[F],
    candidates: Callable[[LocalFederation[F]], Sequence[M]],
    error: Callable[[M, F], float],
) -> int:
    """The place of the best of the `candidates`, which are fitted on each half of the patients and tried on the other.

    The first is the usual choice. Another must beat it by a standard error of their paired difference.
    """
    patients = local.patients(TRAINING)
    if len(patients) < _FEWEST_PATIENTS:
        return 0
    rows = []
    for fitted_on, tried_on in ((patients[::2], patients[1::2]), (patients[1::2], patients[::2])):
        models = candidates(LocalFederation.of(fitted_on))
        rows += [[error(model, features) for model in models] for features in tried_on]
    excess = np.array(rows) - np.array(rows)[:, :1]
    return int(np.argmin(excess.mean(axis=0) + excess.std(axis=0, ddof=1) / np.sqrt(len(excess))))


def shared_share(
    local: LocalFederation[F],
    worth: float,
    own: Callable[[LocalFederation[F]], Own],
    blended: Callable[[Own, float], M],
    error: Callable[[M, F], float],
) -> float:
    """The weight of a shared model of this `worth` beside a site's `own`: worth / (worth + patients), or less.

    It is less where the site's plans show that the shared model does not suit them. It is never more, since the shared
    model has seen these patients and so looks better on them than it is.
    """

    def shares(site: LocalFederation[F]) -> list[float]:
        return [trust * worth / (worth + max(len(site.patients(TRAINING)), 1)) for trust in _TRUSTS]

    def blends(half: LocalFederation[F]) -> list[M]:
        model = own(half)
        return [blended(model, share) for share in shares(half)]

    return shares(local)[chosen(local, blends, error)]
