"""The voxel model: each voxel's dose is the quick plan's plus a linear head on its features. Sorting gives the DVH.

The loss is the DVH error itself. A loss on single voxels would pull each towards its median and flatten the curve.
The model "net" then trains a voxel net on what the head leaves.
"""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.phantoms.planned import make_phantom
from rtfed.tasks.kbp.features import USUAL_SHARE_CONTOURED, Features, dvh_of_samples, feature_count, features_of
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose.anatomy import Anatomy
from rtfed.voxel_dose.backbone import Backbone
from rtfed.voxel_dose.head import VoxelLearner, huber_slope, second_moments

if TYPE_CHECKING:
    from torch import Tensor

_PHANTOMS, _PHANTOM_SEED = 24, 2**40
_THINNING = 3
"""A step of the net sees one sample in this many, and so as few of the DVH's points."""


def learner(settings: Settings) -> VoxelLearner[Features]:
    return VoxelLearner(
        head_size=feature_count(settings),
        settings=settings,
        net_schedule=settings.net if settings.model == "net" else None,
        summary="How the voxel net's weights should move to fit the planned DVHs better.",
        voxels=Features.voxels_on,
        slopes=_slopes,
        sample=_sample,
        points=_dvh,
        usual_share=USUAL_SHARE_CONTOURED,
        phantom_moments=lambda backbone: _phantom_moments(settings.narrowed(Anatomy), backbone.packed().tobytes()),
        phantom_ridge=2e-2,
        gpu_chunk=64,
    )


def _slopes(features: Features, dose: FloatArray) -> FloatArray:
    """Each point of a DVH is the mean of two voxels, which get its error's slope."""
    by_point = huber_slope(dvh_of_samples(dose) - features.dvh) * features.planned[:, None]
    by_voxel = np.empty_like(dose)
    by_voxel[np.arange(len(dose))[:, None], np.argsort(-dose, axis=1)] = np.repeat(by_point, 2, axis=1)
    return by_voxel


@cache
def _phantom_moments(anatomy: Anatomy, packed_backbone: bytes) -> FloatArray:
    backbone = Backbone.unpacked(np.frombuffer(packed_backbone))
    phantoms = (make_phantom(anatomy.organs, anatomy.prescriptions_gy, _PHANTOM_SEED, n) for n in range(_PHANTOMS))
    voxels = (features_of(phantom, anatomy, labelled=False).voxels_on(backbone) for phantom in phantoms)
    moments = [second_moments(of_phantom, USUAL_SHARE_CONTOURED) for of_phantom in voxels]
    return np.asarray(np.mean(moments, axis=0) * USUAL_SHARE_CONTOURED)


def _sample(
    features: Features, backbone: Backbone, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, FloatArray]:
    voxels = features.voxels_on(backbone)[:, rng.integers(_THINNING) :: _THINNING]
    return voxels, features.dvh[:, _THINNING // 2 :: _THINNING], features.planned[:, None].astype(np.float32)


def _dvh(dose: "Tensor") -> "Tensor":
    """`dvh_of_samples` in torch."""
    hottest_first = dose.sort(dim=1, descending=True).values
    return (hottest_first[:, ::2] + hottest_first[:, 1::2]) / 2
