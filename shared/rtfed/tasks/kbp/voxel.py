"""The voxel model: each voxel's dose is the quick plan's plus a linear head on its features. Sorting gives the DVH.

The loss is the DVH error itself. A loss on single voxels would pull each towards its median and flatten the curve.
The model "net" then trains a voxel net on what the head leaves.
"""

from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.nets.deferred import Deferred
from rtfed.phantoms.planned import make_phantom
from rtfed.privacy.release import Release
from rtfed.privacy.training import Training
from rtfed.tasks.kbp.features import SAMPLES, Features, dvh_of_samples, features_of
from rtfed.tasks.kbp.inputs import input_count
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose import backbone as body
from rtfed.voxel_dose.anatomy import Anatomy
from rtfed.voxel_dose.head import ROUNDING, Head, slope
from rtfed.voxel_dose.voxel_inputs import COUNT, PLAN

if TYPE_CHECKING:
    from torch import Tensor, nn

    from rtfed.nets.objective import Objective

_USUAL_SHARE_CONTOURED = 0.8
_PHANTOMS, _PHANTOM_SEED = 24, 2**40
_THINNING = 3
"""A step of the net sees one sample in this many, and so as few of the DVH's points."""


def weights_shape(settings: Settings) -> tuple[int, ...]:
    return (input_count(settings) + body.SIZE,)


def dvh(weights: FloatArray, features: Features) -> FloatArray:
    return dvh_of_samples(_voxel_dose(weights, features))


def releases(settings: Settings) -> list[Release[Features]]:
    return [*_head(settings).releases(), *([_training(settings)] if settings.model == "net" else [])]


def fit(federation: Federation, settings: Settings, patients: float) -> FloatArray:
    start = _head(settings).untrained() if federation.start is None else federation.start.weights
    return _trained(federation, start, settings, patients)


def adapt(weights: FloatArray, local: Federation, settings: Settings, patients: float) -> FloatArray:
    return _head(settings).blended(weights, _trained(local, weights, settings, patients), patients)


def _trained(federation: Federation, start: FloatArray, settings: Settings, patients: float) -> FloatArray:
    head, net = np.split(_head(settings).fit(federation, start, patients), [-body.SIZE])
    if settings.model == "net":
        net = federation.train(_training(settings), net, patients, public=head)
    return np.concatenate([head, net])


def _head(settings: Settings) -> Head[Features]:
    return Head(
        size=input_count(settings),
        settings=settings,
        gradient=_gradient,
        moments=_second_moments,
        phantom_moments=partial(_phantom_moments, settings.anatomy),
        phantom_ridge=2e-2,
    )


def _head_dose(head: FloatArray, voxels: FloatArray) -> FloatArray:
    return voxels[..., PLAN] + voxels @ head.astype(np.float32)


def _voxel_dose(weights: FloatArray, features: Features) -> FloatArray:
    head, net = weights[: -body.SIZE], weights[-body.SIZE :]
    return _head_dose(head, features.voxels) + body.output(net, features.voxels[..., :COUNT])


def _gradient(features: Features, weights: FloatArray) -> FloatArray:
    dose = _voxel_dose(weights, features)
    by_point = slope(dvh_of_samples(dose) - features.dvh) * features.planned[:, None]
    by_voxel = np.empty_like(dose)
    np.put_along_axis(by_voxel, np.argsort(-dose, axis=1), np.repeat(by_point, 2, axis=1), axis=1)
    gradient = by_voxel.ravel() @ features.voxels.reshape(dose.size, -1)
    return np.asarray(gradient / (_USUAL_SHARE_CONTOURED * dose.size))


def _second_moments(features: Features) -> FloatArray:
    inputs = features.voxels.reshape(-1, features.voxels.shape[-1])
    return inputs.T @ inputs / (_USUAL_SHARE_CONTOURED * len(features.voxels) * SAMPLES)


@cache
def _phantom_moments(anatomy: Anatomy) -> FloatArray:
    phantoms = (make_phantom(anatomy.organs, anatomy.prescriptions_gy, _PHANTOM_SEED, n) for n in range(_PHANTOMS))
    moments = [_second_moments(features_of(one, anatomy, labelled=False)) for one in phantoms]
    return np.asarray(np.mean(moments, axis=0) * _USUAL_SHARE_CONTOURED)


def _training(settings: Settings) -> Training[Features]:
    return Training(
        name="net",
        summary="How the voxel net's weights should move to fit the planned DVHs better.",
        objective=_objective(input_count(settings)),
        schedule=settings.net,
        clip=0.05,
        share=15,
    )


@cache
def _objective(head_size: int) -> Deferred[Features]:
    return Deferred(build=partial(_built, head_size), size=body.SIZE, public=head_size)


def _built(head_size: int) -> "Objective[Features]":
    from rtfed.nets.objective import Objective
    from rtfed.voxel_dose.voxel_net import VoxelNet

    network = partial(VoxelNet, body.shipped().standardiser)
    return Objective(network=network, example=_example, loss=_loss, public=head_size, gpu_chunk=64)


def _example(features: Features, head: FloatArray, rng: np.random.Generator) -> tuple[FloatArray, ...]:
    voxels = features.voxels[:, rng.integers(_THINNING) :: _THINNING]
    planned = features.dvh[:, _THINNING // 2 :: _THINNING]
    return voxels[..., :COUNT], _head_dose(head, voxels), planned, features.planned.astype(np.float32)


def _loss(net: "nn.Module", inputs: "Tensor", head_dose: "Tensor", planned: "Tensor", counts: "Tensor") -> "Tensor":
    from torch.nn.functional import smooth_l1_loss

    hottest_first = (head_dose + net(inputs)).sort(dim=1, descending=True).values
    predicted = (hottest_first[:, ::2] + hottest_first[:, 1::2]) / 2
    return (smooth_l1_loss(predicted, planned, reduction="none", beta=ROUNDING) * counts[:, None]).mean()
