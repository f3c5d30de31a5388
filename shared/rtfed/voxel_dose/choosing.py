"""Choices that one site makes by cross-validation, inside its own training patients."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.privacy.release import TRAINING, F

M = TypeVar("M")
Own = TypeVar("Own")

_FEWEST_PATIENTS = 2
_TRUSTS = (*0.5 ** np.arange(8), 0.0)
"""The shares of its stated worth that a shared model may have at a site."""


def chosen(
    local: LocalFederation[F],
    candidates: Callable[[LocalFederation[F]], Sequence[M]],
    error: Callable[[M, F], float],
) -> int:
    """The place of the best of the `candidates` in cross-validation.

    The first is the usual choice. Another must beat it by a standard error of their paired difference.
    """
    if len(local.patients(TRAINING)) < _FEWEST_PATIENTS:
        return 0
    errors = _cross_validated(local, candidates, error)
    excess = errors - errors[:, :1]
    return int(np.argmin(excess.mean(axis=0) + excess.std(axis=0, ddof=1) / np.sqrt(len(excess))))


def shared_share(
    local: LocalFederation[F],
    worth: float,
    own: Callable[[LocalFederation[F]], Own],
    blended: Callable[[Own, float], M],
    error: Callable[[M, F], float],
) -> float:
    """The weight of a shared model beside a site's `own`: w / (w + patients), where w is its `worth` or a part of it.

    That worth was calibrated on other plans than the site's, so it has no benefit of the doubt: the part is the one
    that does best in cross-validation, and is nothing where the patients are too few for that. It is never above 1,
    since the shared model has seen these patients and so looks better on them than it is.
    """
    if len(local.patients(TRAINING)) < _FEWEST_PATIENTS:
        return 0.0

    def shares(site: LocalFederation[F]) -> list[float]:
        return [trust * worth / (trust * worth + len(site.patients(TRAINING))) for trust in _TRUSTS]

    def blends(half: LocalFederation[F]) -> list[M]:
        model = own(half)
        return [blended(model, share) for share in shares(half)]

    return float(shares(local)[np.argmin(_cross_validated(local, blends, error).mean(axis=0))])


def _cross_validated(
    local: LocalFederation[F],
    candidates: Callable[[LocalFederation[F]], Sequence[M]],
    error: Callable[[M, F], float],
) -> FloatArray:
    """(patient, candidate): the errors of the `candidates` that were fitted on the other half of the patients."""
    patients, rows = local.patients(TRAINING), []
    for fitted_on, tried_on in ((patients[::2], patients[1::2]), (patients[1::2], patients[::2])):
        models = candidates(LocalFederation.of(fitted_on))
        rows += [[error(model, features) for model in models] for features in tried_on]
    return np.array(rows)
