"""A release: a named function of one patient, whose sum over a site's patients may leave the site."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray, IntArray
from rtfed.privacy.clipping import sum_of_clipped

F = TypeVar("F")
"""One patient's features: a dataclass of arrays, with no names or IDs."""


class Part(StrEnum):
    TRAINING = "training"
    HELD_OUT = "held-out"


class Aside(StrEnum):
    LEFT_OUT = "left-out"
    """Those of the cohort who take no part, but whom the study counts. Their features are a `Reason`."""


AnyPart = Part | Aside
ALL_PARTS: tuple[AnyPart, ...] = (*Part, *Aside)
"""No patient is in two of them."""

TRAINING = frozenset({Part.TRAINING})
HELD_OUT = frozenset({Part.HELD_OUT})
EVERYONE = TRAINING | HELD_OUT
LEFT_OUT = frozenset({Aside.LEFT_OUT})


def part_named(name: str) -> AnyPart:
    return Aside(name) if name in LEFT_OUT else Part(name)


@dataclass(frozen=True, eq=False)
class Reason:
    """All that a study keeps of a patient whom it leaves out."""

    index: IntArray
    """One place in a list that follows from the study alone."""


@dataclass(frozen=True, kw_only=True)
class Release(Generic[F]):
    name: str
    summary: str
    """What leaves, in words for the person who approves the study."""
    function: Callable[[F, FloatArray], ArrayLike]
    """From one patient's features and the request's parameters to `size` numbers. It may use nothing else."""
    size: int
    clip: float
    """With noise, the greatest Euclidean length of a contribution."""
    share: float
    """Its weight in the privacy budget, for all its calls together, against the other releases of its part."""
    parameters: int = 0
    calls: int = 1
    parts: frozenset[AnyPart] = TRAINING
    by_site: bool = False
    """Whether the coordinator sees each site's own sum, unmasked."""
    count_at: int | None = None
    """The place of a number that is 1 for every patient. A study's first such total tells how large it is."""
    exact_bound: float = 2.0**14
    """Without noise, the greatest length of a contribution. It sets the fixed-point range; no real patient nears it."""

    @property
    def steps(self) -> int:
        """The noisy sums in one call. Only a training has more than one."""
        return 1

    @property
    def sampling(self) -> float:
        """The chance that such a sum uses a patient."""
        return 1.0


def contribution(release: Release[F], features: F, parameters: FloatArray) -> FloatArray:
    """One patient's numbers, or zeros if they are not all finite."""
    with np.errstate(all="ignore"):
        value = _numbers(release, features, parameters)
    return value if np.isfinite(value).all() else np.zeros(release.size)


def clipped_sum(release: Release[F], patients: Iterable[F], parameters: FloatArray, *, bound: float) -> FloatArray:
    """A sum that adding or removing any one patient moves by at most `bound`. A fault of the machine is raised."""

    def contributions(given: FloatArray) -> Callable[[F], FloatArray]:
        return lambda features: _numbers(release, features, given)

    return sum_of_clipped(contributions, patients, parameters, size=release.size, bound=bound)


def _numbers(release: Release[F], features: F, parameters: FloatArray) -> FloatArray:
    return np.asarray(release.function(features, parameters), dtype=np.float64).reshape(release.size)
