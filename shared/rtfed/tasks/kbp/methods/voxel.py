"""The voxel model: each voxel's dose is the quick plan's plus a linear head on its features. Sorting gives the DVH.

The loss is the DVH error itself. A loss on single voxels would pull each towards its median and flatten the curve.
The model "net" then trains a voxel net on what the head leaves.
"""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.phantoms.planned import make_phantom
from rtfed.privacy.release import Release
from rtfed.tasks.kbp.features import SAMPLES, Features, dvh_of_samples, feature_count, features_of
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose.anatomy import Anatomy
from rtfed.voxel_dose.backbone import Backbone
from rtfed.voxel_dose.head import HUBER_DELTA, VoxelLearner, VoxelLoss, VoxelModel, huber_slope, weights_layout
from rtfed.voxel_dose.voxel_inputs import COUNT

if TYPE_CHECKING:
    from torch import Tensor

_USUAL_SHARE_CONTOURED = 0.8
_PHANTOMS, _PHANTOM_SEED = 24, 2**40
_THINNING = 3
"""A step of the net sees one sample in this many, and so as few of the DVH's points."""


def weights_shape(settings: Settings) -> tuple[int, ...]:
    return (weights_layout(feature_count(settings)).size,)


def dvh(weights: FloatArray, backbone: Backbone, features: Features) -> FloatArray:
    return dvh_of_samples(VoxelModel.of(weights, backbone).dose(features.voxels_on(backbone)))


def releases(settings: Settings) -> list[Release[Features]]:
    return _learner(settings).releases()


def fit(federation: Federation, settings: Settings, patients: float) -> FloatArray:
    learner, earlier = _learner(settings), federation.start
    start = learner.untrained() if earlier is None else VoxelModel.of(earlier.weights, earlier.backbone)
    return learner.fit(federation, start, patients).weights


def adapt(
    weights: FloatArray, backbone: Backbone, local: Federation, settings: Settings, patients: float
) -> FloatArray:
    return _learner(settings).adapt(VoxelModel.of(weights, backbone), local, patients).weights


def _learner(settings: Settings) -> VoxelLearner[Features]:
    return VoxelLearner(
        head_size=feature_count(settings),
        loss=_DVH_ERROR,
        settings=settings,
        net_schedule=settings.net if settings.model == "net" else None,
        phantom_moments=lambda backbone: _phantom_moments(settings.anatomy, backbone.packed().tobytes()),
        phantom_ridge=2e-2,
    )


def _gradient(features: Features, model: VoxelModel) -> FloatArray:
    """Each point of a DVH is the mean of two voxels, which get its error's slope."""
    voxels = features.voxels_on(model.backbone)
    dose = model.dose(voxels)
    by_point = huber_slope(dvh_of_samples(dose) - features.dvh) * features.planned[:, None]
    by_voxel = np.empty_like(dose)
    by_voxel[np.arange(len(dose))[:, None], np.argsort(-dose, axis=1)] = np.repeat(by_point, 2, axis=1)
    gradient = by_voxel.ravel() @ voxels.reshape(dose.size, -1)
    return np.asarray(gradient / (_USUAL_SHARE_CONTOURED * dose.size))


def _second_moments(features: Features, backbone: Backbone) -> FloatArray:
    voxels = features.voxels_on(backbone)
    rows = voxels.reshape(-1, voxels.shape[-1])
    return rows.T @ rows / (_USUAL_SHARE_CONTOURED * len(voxels) * SAMPLES)


@cache
def _phantom_moments(anatomy: Anatomy, packed_backbone: bytes) -> FloatArray:
    backbone = Backbone.unpacked(np.frombuffer(packed_backbone))
    phantoms = (make_phantom(anatomy.organs, anatomy.prescriptions_gy, _PHANTOM_SEED, n) for n in range(_PHANTOMS))
    moments = [_second_moments(features_of(phantom, anatomy, labelled=False), backbone) for phantom in phantoms]
    return np.asarray(np.mean(moments, axis=0) * _USUAL_SHARE_CONTOURED)


def _example(features: Features, model: VoxelModel, rng: np.random.Generator) -> tuple[FloatArray, ...]:
    voxels = features.voxels_on(model.backbone)[:, rng.integers(_THINNING) :: _THINNING]
    planned = features.dvh[:, _THINNING // 2 :: _THINNING]
    return voxels[..., :COUNT], model.head_dose(voxels), planned, features.planned.astype(np.float32)


def _net_loss(net_dose: "Tensor", head_dose: "Tensor", planned: "Tensor", counts: "Tensor") -> "Tensor":
    from torch.nn.functional import smooth_l1_loss

    hottest_first = (head_dose + net_dose).sort(dim=1, descending=True).values
    predicted = (hottest_first[:, ::2] + hottest_first[:, 1::2]) / 2
    return (smooth_l1_loss(predicted, planned, reduction="none", beta=HUBER_DELTA) * counts[:, None]).mean()


_DVH_ERROR = VoxelLoss(
    summary="How the voxel net's weights should move to fit the planned DVHs better.",
    gradient=_gradient,
    moments=_second_moments,
    example=_example,
    net_loss=_net_loss,
    gpu_chunk=64,
)
