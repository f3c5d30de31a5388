"""The DVH error and the band's coverage on held-out patients."""

from functools import partial

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.schema.scores import Metric, Scores
from rtfed.scores.ratios import ratio
from rtfed.tasks.kbp import band
from rtfed.tasks.kbp.features import Features, dvh_of_samples
from rtfed.tasks.kbp.model import Model, predict, weight_count
from rtfed.tasks.kbp.settings import Settings

METRIC = Metric(
    name="dvh_error_gy",
    label="DVH error",
    unit="Gy",
    higher_is_better=False,
    meaning="The DVH error is the mean absolute difference between predicted and planned dose at 1, 3, ... 99% of an"
    " organ's volume, averaged over all organs of all held-out patients.",
)
COVERAGE, WIDTH, PRIOR = "band_coverage_percent", "band_width_gy", "prior_error_gy"
_ODD_PERCENTS = slice(None, None, 2)
_UNITS = np.array([0.1, 1.5, 0.5, 0.5])
"""Of the error, the coverage, the width and the prior's error: each brings its score well below 1."""


def releases(settings: Settings) -> tuple[Release[Features], Release[Features]]:
    organs = len(settings.organs)
    parameters = int(np.prod(band.terms_shape(settings))) + weight_count(settings)
    overall: Release[Features] = Release(
        name="scores",
        summary="The error of the predicted DVHs, and how often the band holds the planned ones.",
        function=lambda features, model: _by_organ(settings, features, model).mean(axis=0),
        size=1 + len(_UNITS),
        parameters=parameters,
        clip=1.7,
        share=3,
        parts=HELD_OUT,
    )
    by_organ = Release(
        name="scores by organ",
        summary="The same for each organ.",
        function=partial(_by_organ, settings),
        size=organs * overall.size,
        parameters=parameters,
        clip=1.7 * np.sqrt(organs),
        share=1,
        parts=HELD_OUT,
    )
    return overall, by_organ


def score(model: Model, held_out: Federation, settings: Settings) -> Scores:
    parameters = np.concatenate([model.band.ravel(), model.weights.ravel()])
    overall, by_organ = (held_out.sum(release, parameters) for release in releases(settings))
    rows = [("", overall.value, overall.noise_sd)]
    for organ, row in zip(settings.organs, by_organ.value.reshape(len(settings.organs), -1), strict=True):
        rows.append((f"/{organ}", row, by_organ.noise_sd))
    units = _UNITS * (settings.reference_gy, 100, settings.reference_gy, settings.reference_gy)
    return {
        name + suffix: value
        for suffix, (count, *sums), noise_sd in rows
        for name, total, unit in zip((METRIC.name, COVERAGE, WIDTH, PRIOR), sums, units, strict=True)
        if (value := ratio(total, count, noise_sd, unit=float(unit)))
    }


def _by_organ(settings: Settings, features: Features, parameters: FloatArray) -> FloatArray:
    terms, weights = np.split(parameters, [len(parameters) - weight_count(settings)])
    prediction = predict(settings, weights, terms.reshape(band.terms_shape(settings)), features)
    predicted, low, high = np.array([prediction.dose_gy, prediction.low_gy, prediction.high_gy]) / settings.reference_gy
    planned = features.dvh
    points = [
        np.abs(predicted - planned),
        (low <= planned) & (planned <= high),
        high - low,
        np.abs(dvh_of_samples(features.prior) - planned),
    ]
    means = np.array(points)[:, :, _ODD_PERCENTS].mean(axis=2).T / _UNITS
    return np.asarray(np.column_stack([np.ones(len(means)), means]) * features.planned[:, None])
