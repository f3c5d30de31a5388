"""The 80% band. On each side, the logarithm of its width is a term for the predicted dose plus one for the organ.

The terms move until a tenth of the planned points lie beyond that side, at every dose and in every organ.
"""

from collections.abc import Callable

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.learners.descent import descend
from rtfed.privacy.release import Release
from rtfed.tasks.kbp.features import Features
from rtfed.tasks.kbp.settings import Settings

COVERAGE = 0.8
_KNOTS = np.array([0.0, 0.05, 0.2, 0.5, 0.8, 1.05])
_FIRST_WIDTHS = np.array([0.004, 0.025, 0.07, 0.08, 0.06, 0.025])
_LEAST_WIDTH = 0.001
"""Keeps the band open where the dose is zero, so that a planned zero counts as covered."""
_STEPS = 16

Curves = Callable[[FloatArray, Features], FloatArray]
"""From a model's flat weights and a patient to (organ, percent)."""


def terms_shape(settings: Settings) -> tuple[int, int]:
    return 2, len(_KNOTS) + len(settings.organs)


def edges(terms: FloatArray, dvh: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The lower and the upper edge. Like the DVH between them, each is monotone and never negative."""
    by_dose, by_organ = terms[:, : len(_KNOTS)] + np.log(_FIRST_WIDTHS), terms[:, len(_KNOTS) :, None]
    below, above = _LEAST_WIDTH + np.exp([np.interp(dvh, _KNOTS, side) for side in by_dose] + by_organ)
    return np.minimum.accumulate(np.maximum(dvh - below, 0), axis=1), np.minimum.accumulate(dvh + above, axis=1)


def release(curves: Curves, weight_count: int, settings: Settings) -> Release[Features]:
    shape = terms_shape(settings)
    size = shape[0] * shape[1]

    def excess_misses(features: Features, parameters: FloatArray) -> FloatArray:
        dvh = curves(parameters[size:], features)
        low, high = edges(parameters[:size].reshape(shape), dvh)
        misses = np.array([features.dvh < low, features.dvh > high])
        excess = (misses - (1 - COVERAGE) / 2) * features.planned[:, None] / dvh.size
        nearness = np.array([np.interp(dvh, _KNOTS, knot) for knot in np.eye(len(_KNOTS))])
        by_term = np.hstack([np.einsum("sop,kop->sk", excess, nearness), excess.sum(axis=2)])
        return np.column_stack([excess.sum(axis=(1, 2)), by_term / 2])

    return Release(
        name="band",
        summary="How often the planned DVHs lie outside the predicted band, by organ and by dose.",
        function=excess_misses,
        size=size + 2,
        parameters=size + weight_count,
        clip=0.4,
        calls=_STEPS,
        share=13,
    )


def fit(
    federation: Federation, misses: Release[Features], weights: FloatArray, patients: float, settings: Settings
) -> FloatArray:
    shape = terms_shape(settings)

    def gradient(terms: FloatArray) -> FloatArray:
        total = federation.sum(misses, np.concatenate([terms.ravel(), weights.ravel()]))
        common, by_term = np.split(total.value.reshape(2, -1) / patients, [1], axis=1)
        # The more noise, the shorter the steps; first for the single terms, each of which rests on fewer points.
        common_rate, term_rate = np.array([1.2, 20]) / (1 + (total.noise_sd / patients / np.array([0.1, 0.012])) ** 2)
        return np.asarray(-np.clip(common_rate * common + term_rate * by_term, -0.4, 0.4))

    return descend(gradient, np.zeros(shape), steps=_STEPS, rate=1.0)


def widened(terms: FloatArray, factor: float) -> FloatArray:
    return np.where(np.arange(terms.shape[1]) < len(_KNOTS), terms + np.log(factor), terms)
