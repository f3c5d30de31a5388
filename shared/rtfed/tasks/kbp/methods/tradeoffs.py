"""Trade-offs: the principal components, across all organs, of how plans differ from their predictions.

An organ's residual is two numbers, a shift and a tilt, in units of the patient's own band. The model keeps how they
correlate. The directions are worked out for each patient, from their own bands and the organs that they have.
"""

from collections.abc import Sequence

import numpy as np

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import Release
from rtfed.tasks.kbp.features import DISTANCE, USUAL_SHARE_CONTOURED, Features
from rtfed.tasks.kbp.methods.predictor import Curves, Predictor, request, with_predictor
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose.anatomy import PERCENTS

DIRECTIONS = 3
STEPS = {-2: -1.28, -1: -0.52, 1: 0.52, 2: 1.28}
"""In standard deviations: the points that 10, 30, 70 and 90% of plans stay below."""
SIMILAR_CASES = 40
FEWEST_CASES = 10

_WAVES = np.cos(np.pi * np.outer((PERCENTS - 0.5) / len(PERCENTS), [0, 1]))
_SDS = np.array([0.8, 0.45])
"""Of a shift and a tilt, where 1 is the standard deviation that the band gives a single point."""
_BAND_SDS = 2.56
_FURTHEST = 3.0
_USUAL_CORRELATION, _CORRELATION_SPREAD = 0.2, 0.15
"""What is assumed of two organs' shifts until patients say otherwise."""


def release(settings: Settings) -> Release[Features]:
    numbers = len(settings.organs) * len(_SDS)

    def products(features: Features, predictor: Predictor) -> FloatArray:
        residual = _residual(predictor, features, settings)
        return np.outer(residual, residual)[np.triu_indices(numbers)]

    return Release(
        name="trade-offs",
        summary="For each pair of organs, the product of how far their planned DVHs lie from the predicted ones.",
        function=with_predictor(products, settings),
        size=numbers * (numbers + 1) // 2,
        parameters=request(settings).size,
        clip=0.45 * len(settings.organs),
        share=2,
    )


def fit(federation: Federation, predictor: Predictor, patients: float, settings: Settings) -> FloatArray:
    """The correlations of all organs' shifts and tilts."""
    total = federation.sum(release(settings), predictor.packed(settings))
    usual = usual_correlation(len(settings.organs))
    upper = np.zeros_like(usual)
    upper[np.triu_indices(len(usual))] = total.value
    return _shrunk(usual, upper + np.triu(upper, 1).T, patients, total.noise_sd)


def usual_correlation(organs: int) -> FloatArray:
    correlation = np.kron(np.full((organs, organs), _USUAL_CORRELATION), np.diag([1.0, 0.0]))
    np.fill_diagonal(correlation, 1)
    return correlation


def similar_cases(features: Features, cohort: Sequence[tuple[str, Features]]) -> list[tuple[str, Features]]:
    """By their organs' distance-to-target histograms, the most alike first. The same anatomy is the same patient."""

    def distance(other: Features) -> float:
        shared = features.present & other.planned
        if not shared.any():
            return np.inf
        gaps = np.abs(features.histograms[shared, DISTANCE] - other.histograms[shared, DISTANCE])
        return float(gaps.mean() * features.present.sum() / shared.sum())

    distances = np.array([distance(other) for _, other in cohort])
    return [cohort[i] for i in np.argsort(distances, kind="stable") if 0 < distances[i] < np.inf][:SIMILAR_CASES]


def among(cases: Sequence[Features], predictor: Predictor, prior: FloatArray, settings: Settings) -> FloatArray:
    """The correlations among these cases, about their own mean, shrunk towards the `prior` ones."""
    residuals = np.array([_residual(predictor, case, settings) for case in cases])
    planned = np.repeat([case.planned for case in cases], len(_SDS), axis=1)
    centred = (residuals - residuals.sum(axis=0) / np.maximum(planned.sum(axis=0), 1)) * planned
    return _shrunk(prior, centred.T @ centred, len(cases), 0.0)


def directions(correlation: FloatArray, predicted: Curves, present: BoolArray) -> FloatArray:
    """(direction, organ, percent): the change in Gy at one standard deviation. A lone organ has only two directions."""
    curves, spread_gy = basis(predicted)
    sds_gy = (np.outer(spread_gy * present, _SDS)).ravel()
    variances, vectors = np.linalg.eigh(correlation * np.outer(sds_gy, sds_gy))
    count = min(DIRECTIONS, int(present.sum()) * len(_SDS))
    loadings = (vectors * np.sqrt(np.maximum(variances, 0)))[:, ::-1][:, :count].T
    loadings *= np.sign(loadings[np.arange(count), np.abs(loadings).argmax(axis=1)])[:, None]
    return np.asarray(np.einsum("opk,dok->dop", curves, loadings.reshape(count, len(present), -1)))


def offered_gy(predicted: Curves, direction_gy: FloatArray, step: int) -> FloatArray:
    """(organ, percent): DVHs that are monotone and stay within the band."""
    moved_gy = np.clip(predicted.dose_gy + STEPS[step] * direction_gy, predicted.low_gy, predicted.high_gy)
    return np.sort(moved_gy, axis=1)[:, ::-1]


def basis(predicted: Curves) -> tuple[FloatArray, FloatArray]:
    """Each organ's orthonormal shift and tilt, (organ, percent, 2), shaped like its band; and that band's size."""
    sd_gy = np.maximum(predicted.high_gy - predicted.low_gy, 1e-3) / _BAND_SDS
    curves, triangle = np.linalg.qr(sd_gy[..., None] * _WAVES)
    return curves * np.sign(np.diagonal(triangle, axis1=1, axis2=2))[:, None], np.linalg.norm(sd_gy, axis=1)


def _residual(predictor: Predictor, features: Features, settings: Settings) -> FloatArray:
    """Each organ's shift and tilt, of the planned DVH from the predicted one, in units of its band."""
    predicted = predictor.curves(features, settings)
    curves, spread_gy = basis(predicted)
    amounts_gy = np.einsum("opk,op->ok", curves, settings.reference_gy * features.dvh - predicted.dose_gy)
    amounts = np.clip(amounts_gy / spread_gy[:, None], -_FURTHEST * _SDS, _FURTHEST * _SDS)
    return np.asarray(amounts * features.planned[:, None]).ravel()


def _shrunk(prior: FloatArray, products: FloatArray, patients: float, noise_sd: float) -> FloatArray:
    """Moves the prior correlations towards those seen, by less the fewer the patients and the greater the noise.

    It is the normal posterior mean: the weight is t^2 / (t^2 + 1 / n + (noise / scale)^2), for the prior's spread t.
    """
    usual_squares = USUAL_SHARE_CONTOURED * patients * np.tile(_SDS**2, len(prior) // len(_SDS))
    reliability = 1 / (1 + (3 * noise_sd / usual_squares) ** 2)
    squares = reliability * np.diag(products) + (1 - reliability) * usual_squares
    squares = np.maximum(squares, 0.1 * usual_squares)
    scale = np.sqrt(np.outer(squares, squares))
    weight = _CORRELATION_SPREAD**2 / (_CORRELATION_SPREAD**2 + 1 / patients + (noise_sd / scale) ** 2)
    correlation = np.clip(prior + weight * (products / scale - prior), -1, 1)
    np.fill_diagonal(correlation, 1)
    return np.asarray(correlation)
