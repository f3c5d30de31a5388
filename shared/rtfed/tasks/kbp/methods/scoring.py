"""The DVH error and the band's coverage on held-out patients."""

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.schema.scores import Metric, Scores
from rtfed.scores.ratios import ratio
from rtfed.tasks.kbp.features import Features, dvh_of_samples
from rtfed.tasks.kbp.methods.predictor import Predictor, request, with_predictor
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
    parameters = request(settings).size
    of_organs = with_predictor(lambda features, predictor: _by_organ(features, predictor, settings), settings)
    overall: Release[Features] = Release(
        name="scores",
        summary="The error of the predicted DVHs, and how often the band holds the planned ones.",
        function=lambda features, flat: of_organs(features, flat).mean(axis=0),
        size=1 + len(_UNITS),
        parameters=parameters,
        clip=1.7,
        share=3,
        parts=HELD_OUT,
    )
    by_organ = Release(
        name="scores by organ",
        summary="The same for each organ.",
        function=of_organs,
        size=organs * overall.size,
        parameters=parameters,
        clip=1.7 * np.sqrt(organs),
        share=1,
        parts=HELD_OUT,
    )
    return overall, by_organ


def scores(overall: Total, by_organ: Total, settings: Settings) -> Scores:
    """From the totals of the two `releases`."""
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


def _by_organ(features: Features, predictor: Predictor, settings: Settings) -> FloatArray:
    """For each organ: 1 for its count, then its four scores over `_UNITS`. All are zero if it has no planned DVH."""
    predicted, low, high = predictor.relative(features, settings)
    planned = features.dvh
    points = [
        np.abs(predicted - planned),
        (low <= planned) & (planned <= high),
        high - low,
        np.abs(dvh_of_samples(features.prior) - planned),
    ]
    means = np.array(points)[:, :, _ODD_PERCENTS].mean(axis=2).T / _UNITS
    return np.asarray(np.column_stack([np.ones(len(means)), means]) * features.planned[:, None])
