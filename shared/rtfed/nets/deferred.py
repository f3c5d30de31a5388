"""An objective that is built on first use. Reviewing a study then imports no torch, and builds no network."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray, Words

if TYPE_CHECKING:
    from rtfed.nets.objective import Objective

F = TypeVar("F")


@dataclass(frozen=True, kw_only=True, eq=False)
class Deferred(Generic[F]):
    build: Callable[[], "Objective[F]"]
    size: int
    """The number of weights that it will have."""
    public: int = 0

    @cached_property
    def built(self) -> "Objective[F]":
        objective = self.build()
        if (objective.size, objective.public) != (self.size, self.public):
            raise ValueError(
                f"the objective has {objective.size} weights and {objective.public} public numbers, but was declared"
                f" with {self.size} and {self.public}"
            )
        return objective

    def gradient_at(self, weights: FloatArray, public: FloatArray) -> Callable[[F, Words], ArrayLike]:
        return self.built.gradient_at(weights, public)

    def batched_sum(
        self, weights: FloatArray, public: FloatArray, patients: Iterable[tuple[F, Words]], *, bound: float
    ) -> FloatArray:
        return self.built.batched_sum(weights, public, patients, bound=bound)
