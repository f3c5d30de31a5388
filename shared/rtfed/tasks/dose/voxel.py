"""The voxel model: the quick plan, plus a linear head on the pre-trained body, plus a voxel net on what is left."""

from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.nets.deferred import Deferred
from rtfed.planning.quick_plans import Scene
from rtfed.privacy.release import Release
from rtfed.privacy.training import Training
from rtfed.tasks.dose.features import Features
from rtfed.tasks.dose.settings import Inputs, Settings
from rtfed.voxel_dose import backbone as body
from rtfed.voxel_dose.head import ROUNDING, Head, slope
from rtfed.voxel_dose.voxel_inputs import HARD_PLAN, PLAN, VoxelInputs

if TYPE_CHECKING:
    from torch import Tensor, nn

    from rtfed.nets.objective import Objective

SIZE = body.WIDE + body.SIZE
_HEAD_VOXELS, _NET_VOXELS = 1536, 384
_CHUNK = 250_000


def head(settings: Settings) -> Head[Features]:
    return Head(
        size=body.WIDE,
        settings=settings,
        gradient=_gradient,
        moments=_second_moments,
        phantom_moments=lambda: body.shipped().moments,
        phantom_ridge=3e-3,
    )


def releases(settings: Settings) -> list[Release[Features]]:
    return [*head(settings).releases(), *([_training(settings)] if settings.train_net else [])]


def fit(federation: Federation, start: FloatArray, settings: Settings, patients: float) -> FloatArray:
    linear, net = np.split(head(settings).fit(federation, start, patients), [body.WIDE])
    if settings.train_net:
        net = federation.train(_training(settings), net, patients, public=linear)
    return np.concatenate([linear, net])


def doses(weights: FloatArray, features: Features, scene: Scene, inputs: Inputs) -> FloatArray:
    """In the body's voxels, a row each: the model's dose, the quick plan's, and the quick plan's that spares most."""
    voxel_inputs = VoxelInputs(scene, inputs.beams, inputs.reference_gy, features.fluences)
    rows = []
    for voxels in np.array_split(features.body, 1 + len(features.body) // _CHUNK):
        some = voxel_inputs.at(voxels)
        rows.append([dose_at(weights, some), some[:, PLAN], some[:, HARD_PLAN]])
    return np.concatenate(rows, axis=1)


def dose_at(weights: FloatArray, inputs: FloatArray) -> FloatArray:
    return _dose(weights, body.shipped().wide(inputs), inputs)


def _head_dose(linear: FloatArray, wide: FloatArray) -> FloatArray:
    return wide[:, PLAN] + wide @ linear.astype(np.float32)


def _dose(weights: FloatArray, wide: FloatArray, inputs: FloatArray) -> FloatArray:
    return _head_dose(weights[: body.WIDE], wide) + body.output(weights[body.WIDE :], inputs)


def _gradient(features: Features, weights: FloatArray) -> FloatArray:
    inputs = features.sample_inputs[:_HEAD_VOXELS]
    wide = body.shipped().wide(inputs)
    return np.asarray(slope(_dose(weights, wide, inputs) - features.sample_dose[:_HEAD_VOXELS]) @ wide / _HEAD_VOXELS)


def _second_moments(features: Features) -> FloatArray:
    wide = body.shipped().wide(features.sample_inputs[:_HEAD_VOXELS])
    return wide.T @ wide / _HEAD_VOXELS


def _training(settings: Settings) -> Training[Features]:
    return Training(
        name="net",
        summary="How the voxel net's weights should move to predict the planned dose better.",
        objective=_objective(),
        schedule=settings.net,
        clip=0.05,
        share=15,
    )


@cache
def _objective() -> Deferred[Features]:
    return Deferred(build=_built, size=body.SIZE, public=body.WIDE)


def _built() -> "Objective[Features]":
    from rtfed.nets.objective import Objective
    from rtfed.voxel_dose.voxel_net import VoxelNet

    network = partial(VoxelNet, body.shipped().standardiser)
    return Objective(network=network, example=_example, loss=_loss, public=body.WIDE, gpu_chunk=32)


def _example(features: Features, linear: FloatArray, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    chosen = rng.integers(len(features.sample_dose), size=_NET_VOXELS)
    inputs = features.sample_inputs[chosen]
    return inputs, features.sample_dose[chosen] - _head_dose(linear, body.shipped().wide(inputs))


def _loss(net: "nn.Module", inputs: "Tensor", residual: "Tensor") -> "Tensor":
    error: Tensor = (net(inputs) - residual).abs()
    rounded = error.clamp(max=ROUNDING)
    return (error - rounded + rounded.square() / (2 * ROUNDING)).mean()
