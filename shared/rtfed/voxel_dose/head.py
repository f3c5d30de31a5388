"""The voxel model, and how it is fitted to an absolute error by sums alone.

dose = quick plan + features . head + net(inputs)

The head is fitted by gradient descent in whitened coordinates: head = start + W c, where W = (M + ridge I)^(-1/2) for
the features' second moments M. A patient gives W g for their gradient g, so noise harms every direction alike, and
little. The net, a copy of the backbone with a readout, is then trained on what the head leaves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

import numpy as np
from pydantic import Field, field_validator

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.learners.descent import descend
from rtfed.learners.moments import whitener
from rtfed.nets.deferred import Deferred
from rtfed.privacy.release import Release
from rtfed.privacy.training import Schedule, Training
from rtfed.schema.documents import Document
from rtfed.schema.layout import Layout
from rtfed.voxel_dose.backbone import BACKBONE, FIRST, NET, Backbone, blended_nets, first, shipped
from rtfed.voxel_dose.voxel_inputs import COUNT, PLAN

if TYPE_CHECKING:
    from torch import Tensor, nn

    from rtfed.nets.objective import Objective

F = TypeVar("F")

HUBER_DELTA = 0.01
"""The absolute error is quadratic below this, so that its gradient is continuous."""
_COHORT_RIDGE = 1e-3
_SHARED_EFFECTIVE_PATIENTS = 25


class HeadSettings(Document):
    steps: int = Field(ge=1, le=2000, strict=True)
    """Of gradient descent on the head."""
    rate: float = Field(gt=0, le=10, strict=True)
    whitening: Literal["cohort", "phantoms"]
    """Whose geometry the head's features are whitened with. Phantoms cost no privacy."""
    body: str = "shipped"
    """The backbone of a training that starts from no model. Cards of format 1 name the first one here."""

    @field_validator("body")
    @classmethod
    def _is_installed(cls, name: str) -> str:
        if name not in ("shipped", FIRST):
            raise ValueError(f'this rtfed has no such pre-trained backbone; it has "shipped" and "{FIRST}"')
        return name

    @property
    def backbone(self) -> Backbone:
        return first() if self.body == FIRST else shipped()


@dataclass(frozen=True, eq=False)
class VoxelModel:
    head: FloatArray
    net: FloatArray
    backbone: Backbone

    @staticmethod
    def of(weights: FloatArray, backbone: Backbone) -> "VoxelModel":
        parts = weights_layout(len(weights) - NET.size).unpack(weights)
        return VoxelModel(parts.head, parts.net, backbone)

    @property
    def weights(self) -> FloatArray:
        """The head and the net, as a model file keeps them."""
        return weights_layout(len(self.head)).pack(head=self.head, net=self.net)

    def head_dose(self, features: FloatArray) -> FloatArray:
        """From (..., voxel, feature), where the first features are the voxel's inputs, to the dose without the net."""
        return features[..., PLAN] + features @ self.head.astype(np.float32)

    def dose(self, features: FloatArray) -> FloatArray:
        return self.head_dose(features) + self.backbone.net_dose(self.net, features[..., :COUNT])


@cache
def weights_layout(head_size: int) -> Layout:
    return Layout(head=head_size, net=NET)


@dataclass(frozen=True, kw_only=True)
class VoxelLoss(Generic[F]):
    """What a task's voxel model is fitted to."""

    summary: str
    """Of the net's training, for the person who approves the study."""
    gradient: Callable[[F, VoxelModel], FloatArray]
    """Of one patient's mean error with respect to the head."""
    moments: Callable[[F, Backbone], FloatArray]
    """The second moments of one patient's features."""
    example: Callable[[F, VoxelModel, np.random.Generator], Sequence[FloatArray]]
    """For a step of the net: some voxels' inputs, then the arrays that `net_loss` needs."""
    net_loss: Callable[..., "Tensor"]
    """One patient's, from the net's dose in those voxels and the example's other arrays."""
    gpu_chunk: int


@dataclass(frozen=True, kw_only=True)
class VoxelLearner(Generic[F]):
    head_size: int
    loss: VoxelLoss[F]
    settings: HeadSettings
    net_schedule: Schedule | None
    """None leaves the net as it is at the start."""
    phantom_moments: Callable[[Backbone], FloatArray]
    phantom_ridge: float
    """Larger where the phantoms resemble real patients less."""

    def untrained(self) -> VoxelModel:
        backbone = self.settings.backbone
        return VoxelModel(np.zeros(self.head_size), backbone.weights.astype(np.float64), backbone)

    def releases(self) -> list[Release[F]]:
        releases = [self._gradient_release()]
        if self.settings.whitening == "cohort":
            releases.append(self._moments_release())
        if self.net_schedule:
            releases.append(self._net_training(self.net_schedule))
        return releases

    def fit(self, federation: Federation, start: VoxelModel, patients: float) -> VoxelModel:
        """The head, then the net, on the backbone of `start`. `patients` is their released number."""
        model = replace(start, head=self._fit_head(federation, start, patients))
        if self.net_schedule is None:
            return model
        public = _net_public(self.head_size).pack(head=model.head, backbone=model.backbone.packed())
        return replace(model, net=federation.train(self._net_training(self.net_schedule), model.net, patients, public))

    def adapt(self, shared: VoxelModel, local: Federation, patients: float) -> VoxelModel:
        """Tuned at one site, and drawn back towards the shared model: their errors differ, so they partly cancel."""
        tuned, share = self.fit(local, shared, patients), shrinkage(patients)
        head = share * shared.head + (1 - share) * tuned.head
        return VoxelModel(head, blended_nets(shared.net, tuned.net, share), shared.backbone)

    def _fit_head(self, federation: Federation, start: VoxelModel, patients: float) -> FloatArray:
        """Directions in which the features hardly vary stay as they are at the start."""
        if self.settings.whitening == "cohort":
            moments, ridge = self._cohort_moments(federation, start.backbone, patients), _COHORT_RIDGE
        else:
            moments, ridge = self.phantom_moments(start.backbone), self.phantom_ridge
        whitening = whitener(moments.astype(np.float64), ridge=ridge)
        release, request, backbone = self._gradient_release(), self._gradient_request(), start.backbone.packed()

        def gradient(change: FloatArray) -> FloatArray:
            head = start.head + whitening @ change
            parameters = request.pack(whitening=whitening, head=head, net=start.net, backbone=backbone)
            return federation.sum(release, parameters).value / patients

        change = descend(gradient, np.zeros(self.head_size), steps=self.settings.steps, rate=self.settings.rate)
        return start.head + whitening @ change

    def _cohort_moments(self, federation: Federation, backbone: Backbone, patients: float) -> FloatArray:
        total = federation.sum(self._moments_release(), backbone.packed())
        moments = total.value.reshape(self.head_size, self.head_size)
        # Noise shifts the eigenvalues by up to this much, and a direction that only seems small must not be blown up.
        shift = total.noise_sd * np.sqrt(2 * self.head_size)
        return np.asarray(((moments + moments.T) / 2 + shift * np.eye(self.head_size)) / patients)

    def _gradient_request(self) -> Layout:
        return Layout(whitening=(self.head_size, self.head_size), head=self.head_size, net=NET, backbone=BACKBONE)

    def _gradient_release(self) -> Release[F]:
        request = self._gradient_request()

        def whitened_gradient(features: F, parameters: FloatArray) -> FloatArray:
            parts = request.unpack(parameters)
            model = VoxelModel(parts.head, parts.net, Backbone.unpacked(parts.backbone))
            return np.asarray(parts.whitening @ self.loss.gradient(features, model))

        return Release(
            name="gradient",
            summary="The direction in which the model's weights should move to fit the planned dose better.",
            function=whitened_gradient,
            size=self.head_size,
            parameters=request.size,
            clip=0.7,
            calls=self.settings.steps,
            share=80,
        )

    def _moments_release(self) -> Release[F]:
        return Release(
            name="geometry",
            summary="Products of geometric measures of the contours, to put them on one scale. No dose is used.",
            function=lambda features, backbone: self.loss.moments(features, Backbone.unpacked(backbone)),
            size=self.head_size**2,
            parameters=BACKBONE.size,
            clip=20.0,
            share=20,
        )

    def _net_training(self, schedule: Schedule) -> Training[F]:
        objective: Deferred[F] = _net_objective(self.head_size, self.loss)
        return Training(
            name="net", summary=self.loss.summary, objective=objective, schedule=schedule, clip=0.05, share=15
        )


def shrinkage(patients: float) -> float:
    """The weight of the shared model against that of a site with this many patients."""
    return _SHARED_EFFECTIVE_PATIENTS / (_SHARED_EFFECTIVE_PATIENTS + patients)


def huber_slope(error: FloatArray) -> FloatArray:
    """The derivative of the absolute error, rounded off within `HUBER_DELTA`."""
    return np.asarray(np.clip(error / HUBER_DELTA, -1, 1))


def _net_public(head_size: int) -> Layout:
    return Layout(head=head_size, backbone=BACKBONE)


@cache
def _net_objective(head_size: int, loss: VoxelLoss[F]) -> Deferred[F]:
    layout = _net_public(head_size)

    def example(features: F, public: FloatArray, rng: np.random.Generator) -> tuple[FloatArray, ...]:
        parts = layout.unpack(public)
        backbone = Backbone.unpacked(parts.backbone)
        return backbone.standardiser, *loss.example(features, VoxelModel(parts.head, backbone.weights, backbone), rng)

    def net_loss(net: "nn.Module", standardiser: "Tensor", inputs: "Tensor", *others: "Tensor") -> "Tensor":
        return loss.net_loss(net(inputs, standardiser), *others)

    def build() -> "Objective[F]":
        from rtfed.nets.objective import Objective
        from rtfed.voxel_dose.voxel_net import VoxelNet

        return Objective(network=VoxelNet, example=example, loss=net_loss, public=layout.size, gpu_chunk=loss.gpu_chunk)

    return Deferred(build=build, size=NET.size, public=layout.size)
