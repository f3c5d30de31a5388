"""The voxel model of the whole body: a head on the wide features, and a voxel net, fitted to the absolute error."""

from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.planning.quick_plans import Scene
from rtfed.schema.layout import Layout
from rtfed.tasks.dose.features import Features
from rtfed.tasks.dose.settings import Inputs, Settings
from rtfed.voxel_dose.backbone import BACKBONE, NET, WIDE, Backbone
from rtfed.voxel_dose.head import HUBER_DELTA, VoxelLearner, VoxelLoss, VoxelModel, huber_slope
from rtfed.voxel_dose.voxel_inputs import HARD_PLAN, PLAN, VoxelInputs

if TYPE_CHECKING:
    from torch import Tensor

PACKED = Layout(head=WIDE, net=NET, backbone=BACKBONE)
_HEAD_VOXELS, _NET_VOXELS = 1536, 384
_CHUNK = 250_000


def learner(settings: Settings) -> VoxelLearner[Features]:
    return VoxelLearner(
        head_size=WIDE,
        loss=_ABSOLUTE_ERROR,
        settings=settings,
        net_schedule=settings.net if settings.train_net else None,
        phantom_moments=lambda backbone: backbone.moments,
        phantom_ridge=3e-3,
    )


def packed(model: VoxelModel) -> FloatArray:
    return PACKED.pack(head=model.head, net=model.net, backbone=model.backbone.packed())


def unpacked(flat: FloatArray) -> VoxelModel:
    parts = PACKED.unpack(flat)
    return VoxelModel(parts.head, parts.net, Backbone.unpacked(parts.backbone))


def doses(model: VoxelModel, features: Features, scene: Scene, inputs: Inputs) -> FloatArray:
    """In the body's voxels, a row each: the model's dose, the quick plan's, and the quick plan's that spares most."""
    voxel_inputs = VoxelInputs(scene, inputs.beams, inputs.reference_gy, features.fluences)
    rows = []
    for voxels in np.array_split(features.body, 1 + len(features.body) // _CHUNK):
        chunk = voxel_inputs.at(voxels)
        rows.append([dose_at(model, chunk), chunk[:, PLAN], chunk[:, HARD_PLAN]])
    return np.concatenate(rows, axis=1)


def dose_at(model: VoxelModel, inputs: FloatArray) -> FloatArray:
    return model.dose(model.backbone.wide(inputs))


def _gradient(features: Features, model: VoxelModel) -> FloatArray:
    wide = model.backbone.wide(features.sample_inputs[:_HEAD_VOXELS])
    return np.asarray(huber_slope(model.dose(wide) - features.sample_dose[:_HEAD_VOXELS]) @ wide / _HEAD_VOXELS)


def _second_moments(features: Features, backbone: Backbone) -> FloatArray:
    wide = backbone.wide(features.sample_inputs[:_HEAD_VOXELS])
    return wide.T @ wide / _HEAD_VOXELS


def _example(features: Features, model: VoxelModel, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    chosen = rng.integers(len(features.sample_dose), size=_NET_VOXELS)
    inputs = features.sample_inputs[chosen]
    return inputs, features.sample_dose[chosen] - model.head_dose(model.backbone.wide(inputs))


def _net_loss(net_dose: "Tensor", residual: "Tensor") -> "Tensor":
    error = (net_dose - residual).abs()
    quadratic = error.clamp(max=HUBER_DELTA)
    return (error - quadratic + quadratic.square() / (2 * HUBER_DELTA)).mean()


_ABSOLUTE_ERROR = VoxelLoss(
    summary="How the voxel net's weights should move to predict the planned dose better.",
    gradient=_gradient,
    moments=_second_moments,
    example=_example,
    net_loss=_net_loss,
    gpu_chunk=32,
)
