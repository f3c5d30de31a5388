"""The inputs of the voxel model."""

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.dosimetry.geometry import Shape, Targets
from rtfed.tasks.kbp.settings import Anatomy

PRIOR_MM = 20.0
PRIOR, _IN_BEAMS, _IN_BODY = 0, 18, 20
"""Places among the geometric inputs."""
_GEOMETRIC = 31
_CONTEXT = 5


def input_count(anatomy: Anatomy) -> int:
    return 2 * _GEOMETRIC + 3 * len(set(anatomy.groups)) + 2 * _CONTEXT


def organ_inputs(geometric: FloatArray, scalars: FloatArray, anatomy: Anatomy, organ: int) -> FloatArray:
    """(voxel, input): the geometric inputs, and products that let the fall-off differ by dose, organ and anatomy."""
    prior, in_beams, in_body = geometric[[PRIOR, _IN_BEAMS, _IN_BODY]]
    group = np.eye(len(set(anatomy.groups)))[anatomy.groups[organ]]
    context = np.array([prior.mean(), *scalars])
    by_group = np.kron(group[:, None], [in_body, prior, in_beams])
    by_context = np.kron(context[:, None], [in_beams, in_beams * (1 - prior)])
    return np.concatenate([geometric, geometric * prior, by_group, by_context]).T


def geometric_inputs(voxels: IntArray, targets: Targets, body: Shape, reference_gy: float) -> FloatArray:
    """A row for each input, of size about 1, and zero outside the body, where there is no dose."""
    distance_mm = targets.union.signed_distance_mm(voxels)
    head_foot_mm = targets.union.head_foot_distance_mm(voxels)
    depth_mm = np.maximum(-body.signed_distance_mm(voxels, head_foot_weight=0.5), 0)
    sharp_gy, path_mm = targets.beam_views(voxels, penumbra_mm=3)
    soft_gy, _ = targets.beam_views(voxels, penumbra_mm=8)
    doses_gy = [
        *targets.expected_dose_gy(voxels, (PRIOR_MM, 3, 8, 50)),
        *targets.expected_dose_gy(voxels, (8, 20, 50), head_foot_weight=3),
        *targets.blurred_gy(voxels, [(3, 3), (3, 7), (7, 7)]),
        *2 * targets.blurred_gy(voxels, [(3, 15), (15, 15), (3, 35), (10, 35), (30, 30)]),
        sharp_gy.mean(axis=0),
        sharp_gy.min(axis=0),
        sharp_gy.max(axis=0),
        soft_gy.mean(axis=0),
        soft_gy.max(axis=0),
    ]
    offset_dm = (targets.grid.voxels_to_mm(voxels) - targets.union.centres_mm.mean(axis=0)) / 100
    others = [
        np.ones(len(voxels)),
        distance_mm <= 0,
        1 - np.exp(np.minimum(distance_mm, 0) / 5),
        np.exp(-head_foot_mm / 5),
        np.exp(-head_foot_mm / 15),
        np.exp(-depth_mm / 8),
        np.exp(-depth_mm / 30),
        np.tanh(path_mm.mean(axis=0) / 50),
        np.tanh(offset_dm[:, 0]),
        np.tanh(offset_dm[:, 1]),
        np.tanh(np.abs(offset_dm[:, 2])),
    ]
    return np.asarray(np.array([*np.array(doses_gy) / reference_gy, *others]) * body.holds(voxels))
