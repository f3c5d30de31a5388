"""A linear head on fixed features of voxels, fitted to an absolute error by sums alone.

Each patient's gradient is whitened before it is clipped, so noise harms every direction alike, and little.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import numpy as np
from pydantic import Field, field_validator

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.learners.descent import descend
from rtfed.learners.whitening import whitener
from rtfed.privacy.release import Release
from rtfed.schema.documents import Document
from rtfed.voxel_dose import backbone as body

F = TypeVar("F")

ROUNDING = 0.01
"""The absolute error is quadratic below this, so that its gradient is continuous."""
_COHORT_RIDGE = 1e-3
_SHARED_WORTH_PATIENTS = 25


class HeadSettings(Document):
    steps: int = Field(ge=1, le=2000, strict=True)
    """Of gradient descent on the head."""
    rate: float = Field(gt=0, le=10, strict=True)
    whitening: Literal["cohort", "phantoms"]
    """Whose geometry the head's features are whitened with. Phantoms cost no privacy."""
    body: str = Field(default_factory=body.shipped_name)
    """Names the pre-trained body. A model's card keeps it, as a head means nothing on another body."""

    @field_validator("body")
    @classmethod
    def _is_shipped(cls, name: str) -> str:
        if name != body.shipped_name():
            raise ValueError(
                "this rtfed has another pre-trained body; install the version that made the model or study"
            )
        return name


@dataclass(frozen=True, kw_only=True)
class Head(Generic[F]):
    """The weights are the head's, then those of a voxel net that adds to it and is held fixed here."""

    size: int
    settings: HeadSettings
    gradient: Callable[[F, FloatArray], FloatArray]
    """Of one patient's mean error with respect to the head, from all the weights."""
    moments: Callable[[F], FloatArray]
    """The second moments of one patient's features."""
    phantom_moments: Callable[[], FloatArray]
    phantom_ridge: float
    """Larger where the phantoms resemble real patients less."""

    def untrained(self) -> FloatArray:
        return np.concatenate([np.zeros(self.size), body.shipped().weights])

    def releases(self) -> list[Release[F]]:
        return [self._gradient_release(), *([self._moments_release()] * (self.settings.whitening == "cohort"))]

    def fit(self, federation: Federation, start: FloatArray, patients: float) -> FloatArray:
        """Directions in which the features hardly vary stay as they are at the start."""
        settings, release = self.settings, self._gradient_release()
        own = settings.whitening == "cohort"
        moments = self._cohort_moments(federation, patients) if own else self.phantom_moments()
        whiten = whitener(moments.astype(np.float64), ridge=_COHORT_RIDGE if own else self.phantom_ridge)

        def weights(change: FloatArray) -> FloatArray:
            return np.concatenate([start[: self.size] + whiten @ change, start[self.size :]])

        def gradient(change: FloatArray) -> FloatArray:
            return federation.sum(release, np.concatenate([whiten.ravel(), weights(change)])).value / patients

        return weights(descend(gradient, np.zeros(self.size), steps=settings.steps, rate=settings.rate))

    def blended(self, shared: FloatArray, own: FloatArray, patients: float) -> FloatArray:
        """A site's tuned model, drawn back towards the shared one: their errors differ, so they partly cancel."""
        share = shared_share(patients)
        head = share * shared[: self.size] + (1 - share) * own[: self.size]
        return np.concatenate([head, body.blended(shared[self.size :], own[self.size :], share)])

    def _gradient_release(self) -> Release[F]:
        def whitened(features: F, parameters: FloatArray) -> FloatArray:
            whiten = parameters[: self.size**2].reshape(self.size, self.size)
            return np.asarray(whiten @ self.gradient(features, parameters[self.size**2 :]))

        return Release(
            name="gradient",
            summary="The direction in which the model's weights should move to fit the planned dose better.",
            function=whitened,
            size=self.size,
            parameters=self.size * (self.size + 1) + body.SIZE,
            clip=0.7,
            calls=self.settings.steps,
            share=80,
        )

    def _moments_release(self) -> Release[F]:
        return Release(
            name="geometry",
            summary="Products of geometric measures of the contours, to put them on one scale. No dose is used.",
            function=lambda features, _: self.moments(features),
            size=self.size**2,
            clip=20.0,
            share=20,
        )

    def _cohort_moments(self, federation: Federation, patients: float) -> FloatArray:
        total = federation.sum(self._moments_release())
        moments = total.value.reshape(self.size, self.size)
        # Noise shifts the eigenvalues by up to this much, and a direction that only seems small must not be blown up.
        spread = total.noise_sd * np.sqrt(2 * self.size)
        return np.asarray(((moments + moments.T) / 2 + spread * np.eye(self.size)) / patients)


def shared_share(patients: float) -> float:
    """The weight of the shared model against that of a site with this many patients."""
    return _SHARED_WORTH_PATIENTS / (_SHARED_WORTH_PATIENTS + patients)


def slope(error: FloatArray) -> FloatArray:
    return np.asarray(np.clip(error / ROUNDING, -1, 1))
