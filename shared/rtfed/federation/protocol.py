"""What a task's `fit` sees of the sites."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray
from rtfed.privacy.release import Release
from rtfed.privacy.training import Training


@dataclass(frozen=True, eq=False)
class Total:
    value: FloatArray
    noise_sd: float = 0.0
    """Of the independent Gaussian noise in each number."""


class Sites(Protocol):
    """Patients who can be summed over. That is all that a score or a table learner needs."""

    @property
    def rng(self) -> np.random.Generator:
        """The only randomness that `fit` may use, so that a resumed study asks for the same sums again."""

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        """The release's function, summed over the patients of its parts at all sites."""

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        """Each site's own sum, for a release that is declared `by_site`."""


class Federation(Sites, Protocol):
    @property
    def start(self) -> Any:
        """The task's model that training starts from, or None. A task that uses it sets `starts_from_a_model`."""

    def train(self, training: Training[Any], start: FloatArray, patients: float, public: ArrayLike = ()) -> FloatArray:
        """The weights after all the training's rounds. `patients` is their released number, at all sites together."""


def as_parameters(release: Release[Any], parameters: ArrayLike) -> FloatArray:
    """Flat, float64 and read-only, as the release's function gets them at a site."""
    flat = np.array(parameters, dtype="<f8").reshape(release.parameters)
    flat.flags.writeable = False
    return flat
