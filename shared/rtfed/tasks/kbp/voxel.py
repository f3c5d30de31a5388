"""The voxel model: each voxel's dose is the prior plus a linear function of its geometry. Sorting gives the DVH.

The loss is the DVH error itself. A loss on single voxels would pull each towards its median and flatten the curve.
"""

from functools import cache

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.learners.descent import descend
from rtfed.learners.whitening import whitener
from rtfed.phantoms.planned import make_phantom
from rtfed.privacy.release import Release
from rtfed.tasks.kbp.features import SAMPLES, Features, dvh_of_samples, features_of
from rtfed.tasks.kbp.inputs import input_count
from rtfed.tasks.kbp.settings import Anatomy, Settings

_ROUNDING = 0.01
"""The absolute error is quadratic below this, so that its gradient is continuous."""
_USUAL_SHARE_CONTOURED = 0.8
_PHANTOMS, _PHANTOM_SEED = 24, 2**40
_RIDGE = {"cohort": 1e-4, "phantoms": 2e-2}
_ADAPTING_RIDGE = 1e-3


def weights_shape(settings: Settings) -> tuple[int, ...]:
    return (input_count(settings),)


def dvh(weights: FloatArray, features: Features) -> FloatArray:
    return dvh_of_samples(_voxel_dose(weights, features))


def releases(settings: Settings) -> list[Release[Features]]:
    return [_gradient_release(settings), *([_moments_release(settings)] if settings.whitening == "cohort" else [])]


def fit(federation: Federation, settings: Settings, patients: float) -> FloatArray:
    if settings.whitening == "cohort":
        moments = _cohort_moments(federation, settings, patients)
    else:
        moments = _phantom_moments(settings.anatomy)
    whiten = whitener(moments, ridge=_RIDGE[settings.whitening])
    return _descend(federation, settings, patients, np.zeros(len(whiten)), whiten)


def adapt(weights: FloatArray, local: Federation, settings: Settings, patients: float) -> FloatArray:
    """Directions in which the site's own patients hardly vary stay as the shared model has them."""
    whiten = whitener(_cohort_moments(local, settings, patients), ridge=_ADAPTING_RIDGE)
    return _descend(local, settings, patients, weights, whiten)


def _descend(
    federation: Federation, settings: Settings, patients: float, start: FloatArray, whiten: FloatArray
) -> FloatArray:
    release = _gradient_release(settings)

    def gradient(change: FloatArray) -> FloatArray:
        return federation.sum(release, np.vstack([start + whiten @ change, whiten])).value / patients

    return start + whiten @ descend(gradient, np.zeros(len(start)), steps=settings.steps, rate=settings.rate)


def _voxel_dose(weights: FloatArray, features: Features) -> FloatArray:
    return features.prior + features.voxels @ weights.astype(np.float32)


def _whitened_gradient(features: Features, parameters: FloatArray) -> FloatArray:
    rows = parameters.reshape(-1, features.voxels.shape[-1])
    weights, whiten = rows[0], rows[1:]
    dose = _voxel_dose(weights, features)
    slope = np.clip((dvh_of_samples(dose) - features.dvh) / _ROUNDING, -1, 1) * features.planned[:, None]
    by_voxel = np.empty_like(dose)
    np.put_along_axis(by_voxel, np.argsort(-dose, axis=1), np.repeat(slope, 2, axis=1), axis=1)
    gradient = by_voxel.ravel() @ features.voxels.reshape(-1, len(weights))
    return np.asarray(whiten @ gradient / (_USUAL_SHARE_CONTOURED * dose.size))


def _gradient_release(settings: Settings) -> Release[Features]:
    size = input_count(settings)
    return Release(
        name="gradient",
        summary="The direction in which the model's weights should move to fit the planned DVHs better.",
        function=_whitened_gradient,
        size=size,
        parameters=size * (size + 1),
        clip=0.5,
        calls=settings.steps,
        share=80,
    )


def _second_moments(features: Features, _: FloatArray) -> FloatArray:
    inputs = features.voxels.reshape(-1, features.voxels.shape[-1]).astype(np.float64)
    return inputs.T @ inputs / (_USUAL_SHARE_CONTOURED * len(features.voxels) * SAMPLES)


def _moments_release(settings: Settings) -> Release[Features]:
    return Release(
        name="geometry",
        summary="Products of the organs' geometric measures, to put them on one scale. No dose is used.",
        function=_second_moments,
        size=input_count(settings) ** 2,
        clip=12.0,
        share=20,
    )


def _cohort_moments(federation: Federation, settings: Settings, patients: float) -> FloatArray:
    size = input_count(settings)
    total = federation.sum(_moments_release(settings))
    moments = total.value.reshape(size, size)
    # Noise shifts the eigenvalues by up to this much, and a direction that only seems small must not be blown up.
    spread = total.noise_sd * np.sqrt(2 * size)
    return np.asarray(((moments + moments.T) / 2 + spread * np.eye(size)) / patients)


@cache
def _phantom_moments(anatomy: Anatomy) -> FloatArray:
    phantoms = (make_phantom(anatomy.organs, anatomy.prescriptions_gy, _PHANTOM_SEED, n) for n in range(_PHANTOMS))
    moments = [_second_moments(features_of(one, anatomy, labelled=False), np.empty(0)) for one in phantoms]
    return np.asarray(np.mean(moments, axis=0) * _USUAL_SHARE_CONTOURED)
