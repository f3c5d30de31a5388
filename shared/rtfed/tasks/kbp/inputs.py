"""The features under the voxel model's head."""

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.voxel_dose import backbone as body
from rtfed.voxel_dose.anatomy import Anatomy
from rtfed.voxel_dose.voxel_inputs import IN_BODY, IN_FIELD, PLAN

_CONTEXT = 5


def input_count(anatomy: Anatomy) -> int:
    return body.WIDE + 3 * len(set(anatomy.groups)) + 2 * _CONTEXT


def organ_inputs(inputs: FloatArray, scalars: FloatArray, anatomy: Anatomy, organ: int) -> FloatArray:
    """(voxel, feature): the wide features, and products that let the dose differ by organ and by its whole anatomy."""
    plan, in_field, in_body = inputs.T[[PLAN, IN_FIELD, IN_BODY]]
    group = np.eye(len(set(anatomy.groups)))[anatomy.groups[organ]]
    context = np.array([plan.mean(), *scalars])
    by_group = np.kron(group[:, None], [in_body, plan, in_field])
    by_context = np.kron(context[:, None], [in_field, in_field * (1 - plan)])
    return np.hstack([body.shipped().wide(inputs), by_group.T, by_context.T])
