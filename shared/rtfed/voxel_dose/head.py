"""The voxel model, and how it is fitted to an absolute error by sums alone.

dose = quick plan + features . head + net(inputs)

The head is fitted by gradient descent in whitened coordinates: head = start + W c, where W = (M + ridge I)^(-1/2) for
the features' second moments M. A patient gives W g for their gradient g, so noise harms every direction alike, and
little. The net, a copy of the backbone with a readout, is then trained on what the head leaves.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Generic, Literal

import numpy as np
from pydantic import Field, field_validator

from rtfed.arrays import FloatArray
from rtfed.federation.descent import descend
from rtfed.federation.protocol import Federation
from rtfed.learners.moments import whitener
from rtfed.nets.deferred import Deferred
from rtfed.privacy.release import F, Release
from rtfed.privacy.training import Schedule, Training
from rtfed.schema.documents import Document
from rtfed.schema.layout import Layout
from rtfed.voxel_dose.backbone import BACKBONE, FIRST, NET, Backbone, blended_nets, first, shipped
from rtfed.voxel_dose.voxel_inputs import COUNT, PLAN

if TYPE_CHECKING:
    from torch import Tensor

    from rtfed.nets.objective import Objective

Sampler = Callable[[F, Backbone, np.random.Generator], tuple[FloatArray, FloatArray, FloatArray]]
Points = Callable[["Tensor"], "Tensor"]

_HUBER_DELTA = 0.01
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
class VoxelLearner(Generic[F]):
    """Fits a voxel model to the absolute error at some points, which follow from the dose in a patient's voxels."""

    head_size: int
    settings: HeadSettings
    net_schedule: Schedule | None
    """None leaves the net as it is at the start."""
    summary: str
    """Of the net's training, for the person who approves the study."""
    voxels: Callable[[F, Backbone], FloatArray]
    """(..., voxel, feature): those of one patient on which the head is fitted."""
    slopes: Callable[[F, FloatArray], FloatArray]
    """From the dose in those voxels to the `huber_slope` of the error at each one's point."""
    sample: Sampler[F]
    """For a step of the net: some voxels, the planned dose at their points, and the points' weights."""
    points: Points = lambda dose: dose
    """From the dose in a sample's voxels to that at its points."""
    usual_share: float = 1.0
    """Of the `voxels`, that a patient has. The others are zero."""
    phantom_moments: Callable[[Backbone], FloatArray]
    phantom_ridge: float
    """Larger where the phantoms resemble real patients less."""
    gpu_chunk: int

    def releases(self) -> list[Release[F]]:
        releases = [self._gradient_release()]
        if self.settings.whitening == "cohort":
            releases.append(self._moments_release())
        if self.net_schedule:
            releases.append(self._net_training(self.net_schedule))
        return releases

    def fit(self, federation: Federation, start: VoxelModel | None, patients: float) -> VoxelModel:
        """The head, then the net, on the backbone of any `start`. `patients` is their released number."""
        if start is None:
            backbone = self.settings.backbone
            start = VoxelModel(np.zeros(self.head_size), backbone.weights.astype(np.float64), backbone)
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
            voxels = self.voxels(features, model.backbone)
            slopes = self.slopes(features, model.dose(voxels)).ravel()
            return parts.whitening @ (slopes @ voxels.reshape(len(slopes), -1) / (self.usual_share * len(slopes)))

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
            function=lambda features, flat: second_moments(
                self.voxels(features, Backbone.unpacked(flat)), self.usual_share
            ),
            size=self.head_size**2,
            parameters=BACKBONE.size,
            clip=20.0,
            share=20,
        )

    def _net_training(self, schedule: Schedule) -> Training[F]:
        objective = _net_objective(self.head_size, self.sample, self.points, self.gpu_chunk)
        return Training(name="net", summary=self.summary, objective=objective, schedule=schedule, clip=0.05, share=15)


def second_moments(voxels: FloatArray, usual_share: float) -> FloatArray:
    """Of the features in (..., voxel, feature)."""
    rows = voxels.reshape(-1, voxels.shape[-1])
    return rows.T @ rows / (usual_share * len(rows))


def shrinkage(patients: float) -> float:
    """The weight of the shared model against that of a site with this many patients."""
    return _SHARED_EFFECTIVE_PATIENTS / (_SHARED_EFFECTIVE_PATIENTS + patients)


def huber_slope(error: FloatArray) -> FloatArray:
    """The derivative of the absolute error, rounded off within `_HUBER_DELTA`."""
    return np.asarray(np.clip(error / _HUBER_DELTA, -1, 1))


def _net_public(head_size: int) -> Layout:
    return Layout(head=head_size, backbone=BACKBONE)


@cache
def _net_objective(head_size: int, sample: Sampler[F], points: Points, gpu_chunk: int) -> Deferred[F]:
    layout = _net_public(head_size)

    def example(features: F, public: FloatArray, rng: np.random.Generator) -> tuple[FloatArray, ...]:
        parts = layout.unpack(public)
        backbone = Backbone.unpacked(parts.backbone)
        voxels, planned, weights = sample(features, backbone, rng)
        head_dose = VoxelModel(parts.head, backbone.weights, backbone).head_dose(voxels)
        return voxels[..., :COUNT], backbone.standardiser, head_dose, planned, weights

    def build() -> "Objective[F]":
        from torch.nn.functional import smooth_l1_loss

        from rtfed.nets.objective import Objective
        from rtfed.voxel_dose.voxel_net import VoxelNet

        def loss(net: VoxelNet, *arrays: "Tensor") -> "Tensor":
            inputs, standardiser, head_dose, planned, weights = arrays
            predicted = points(head_dose + net(inputs, standardiser))
            return (smooth_l1_loss(predicted, planned, reduction="none", beta=_HUBER_DELTA) * weights).mean()

        return Objective(network=VoxelNet, example=example, loss=loss, public=layout.size, gpu_chunk=gpu_chunk)

    return Deferred(build=build, size=NET.size, public=layout.size)
