"""The model of Yuan et al. (2012): for each organ, principal components of the histograms and stepwise regression.

Beside the distance-to-target histogram it sees those of the geometry-expected dose, and it predicts the DVH's
difference from the prior's. One release of second moments holds all that the fit needs.
"""

from functools import cache, partial

import numpy as np
from scipy.linalg import block_diag

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.federation.settling import settled
from rtfed.learners.moments import principal_components, stepwise_regression
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout
from rtfed.tasks.kbp.features import HISTOGRAM_POINTS, HISTOGRAMS, SCALARS, Features, dvh_of_samples
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose.anatomy import PERCENTS

INPUTS = 1 + HISTOGRAMS * HISTOGRAM_POINTS + len(SCALARS)
_CONSTANT = 0.3
"""Stands for 1, at the size of the other inputs, so that it does not take up the clip."""
_TYPICAL = np.array([0.2, 0.4, 0.25, 0.55])[:, None]
"""Round values that roughly centre each histogram."""
_OUTCOME_SCALE = 3.0
_SHARED_EFFECTIVE_PATIENTS = 10


def dvh(weights: FloatArray, features: Features) -> FloatArray:
    curves = dvh_of_samples(features.prior) + (_inputs(features)[:, None] @ weights)[:, 0]
    return np.sort(curves, axis=1)[:, ::-1]


def release(settings: Settings) -> Release[Features]:
    return Release(
        name="moments",
        summary="For each organ, products of the measures that describe its geometry and its planned DVH.",
        function=partial(_moments, settings.resolution),
        size=len(settings.organs) * _row(settings.resolution).size ** 2,
        clip=0.6 * np.sqrt(len(settings.organs)),
        share=80,
    )


def fit(federation: Federation, settings: Settings) -> FloatArray:
    """(organ, input, percent)."""
    total, width = federation.sum(release(settings)), _row(settings.resolution).size
    fits = [_fit_organ(moments, total.noise_sd, settings) for moments in total.value.reshape(-1, width, width)]
    to_curve = _cosines(len(PERCENTS), settings.resolution).T * len(PERCENTS) / _OUTCOME_SCALE
    return settled(_reduction(settings.resolution) @ np.array(fits) @ to_curve, arbitrary=not total.noise_sd)


def adapt(weights: FloatArray, local: Federation, settings: Settings, patients: float) -> FloatArray:
    local_share = patients / (patients + _SHARED_EFFECTIVE_PATIENTS)
    return local_share * fit(local, settings) + (1 - local_share) * weights


def _row(resolution: int) -> Layout:
    """One organ's numbers, of which the moments are taken. Histograms and the outcome are in cosines."""
    return Layout(constant=(), histograms=(HISTOGRAMS, resolution), scalars=len(SCALARS), outcome=resolution)


def _fit_organ(moments: FloatArray, noise_sd: float, settings: Settings) -> FloatArray:
    """The map from the reduced inputs to the outcome's cosines."""
    moments = (moments + moments.T) / 2
    # Each part's columns of the identity, which select it from a row.
    select = _row(settings.resolution).unpack(np.eye(len(moments)))
    inputs = ~select.outcome.any(axis=1)
    if noise_sd:
        # Noise hides the small components and voids the F-test, so a ridge of its size takes the place of both.
        variances, directions = np.linalg.eigh(moments[inputs][:, inputs])
        inverse = (directions / (np.maximum(variances, 0) + noise_sd * np.sqrt(2 * len(variances)))) @ directions.T
        return np.asarray(inverse @ (moments[inputs] @ select.outcome))
    sums, slopes = moments @ select.constant / _CONSTANT, np.zeros_like(select.outcome)
    if not (patients := round(float(sums @ select.constant) / _CONSTANT)):
        return slopes[inputs]
    mean = sums / patients
    covariance = moments / patients - np.outer(mean, mean)

    def components(part: FloatArray) -> FloatArray:
        return part @ principal_components(part.T @ covariance @ part, settings.components)

    x = np.hstack([*map(components, select.histograms.swapaxes(0, 1)), select.scalars])
    for y in components(select.outcome).T:
        coefficients = stepwise_regression(
            x.T @ covariance @ x, x.T @ covariance @ y, float(y @ covariance @ y), patients
        )
        slopes += np.outer(x @ coefficients, y @ select.outcome)
    intercept = mean @ (select.outcome - slopes) / _CONSTANT
    return (slopes + np.outer(select.constant, intercept))[inputs]


def _inputs(features: Features) -> FloatArray:
    organs = len(features.present)
    histograms = (features.histograms - _TYPICAL).reshape(organs, -1)
    return np.hstack([np.full((organs, 1), _CONSTANT), histograms, features.scalars / 2])


def _moments(resolution: int, features: Features, _: FloatArray) -> FloatArray:
    outcome = _OUTCOME_SCALE * (features.dvh - dvh_of_samples(features.prior)) @ _cosines(len(PERCENTS), resolution)
    rows = np.hstack([_inputs(features) @ _reduction(resolution), outcome]) * features.planned[:, None]
    return np.asarray(rows[:, :, None] * rows[:, None, :])


@cache
def _cosines(points: int, count: int) -> FloatArray:
    """Columns that take a curve to its first cosine coefficients, of which the first is its mean."""
    waves = np.cos(np.pi * np.outer((np.arange(points) + 0.5) / points, np.arange(count)))
    return np.asarray(waves / np.sqrt((waves**2).mean(axis=0)) / points)


@cache
def _reduction(resolution: int) -> FloatArray:
    cosines = [_cosines(HISTOGRAM_POINTS, resolution)] * HISTOGRAMS
    return np.asarray(block_diag(np.eye(1), *cosines, np.eye(len(SCALARS))))
