"""The DVH error and the band's coverage on held-out patients."""

from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.schema.layout import Layout
from rtfed.schema.scores import Metric, Score, Scores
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
_SCALES = {METRIC.name: 0.1, COVERAGE: 1.5, WIDTH: 0.5, PRIOR: 0.5}
"""Divided by these, the scores are well below 1."""
_SUMS = Layout(count=(), scores=len(_SCALES))
"""Of one organ, or of all."""


def releases(settings: Settings) -> tuple[Release[Features], Release[Features]]:
    organs = len(settings.organs)
    of_organs = with_predictor(lambda features, predictor: _by_organ(features, predictor, settings), settings)
    overall: Release[Features] = Release(
        name="scores",
        summary="The error of the predicted DVHs, and how often the band holds the planned ones.",
        function=lambda features, flat: of_organs(features, flat).mean(axis=0),
        size=_SUMS.size,
        parameters=request(settings).size,
        clip=1.7,
        share=3,
        parts=HELD_OUT,
    )
    by_organ = replace(
        overall,
        name="scores by organ",
        summary="The same for each organ.",
        function=of_organs,
        size=organs * overall.size,
        clip=overall.clip * np.sqrt(organs),
        share=1,
    )
    return overall, by_organ


def scores(overall: Total, by_organ: Total, settings: Settings) -> Scores:
    """From the totals of the two `releases`."""
    found = _scores(overall, "", settings)
    for organ, row in zip(settings.organs, by_organ.value.reshape(-1, _SUMS.size), strict=True):
        found |= _scores(Total(row, by_organ.noise_sd), f"/{organ}", settings)
    return found


def _scores(total: Total, ending: str, settings: Settings) -> dict[str, Score]:
    sums, found = _SUMS.unpack(total.value), {}
    for (name, scale), summed in zip(_SCALES.items(), sums.scores, strict=True):
        unit = scale * (100 if name == COVERAGE else settings.reference_gy)
        if score := ratio(summed, float(sums.count), total.noise_sd, unit=unit):
            found[name + ending] = score
    return found


def _by_organ(features: Features, predictor: Predictor, settings: Settings) -> FloatArray:
    """(organ, `_SUMS`). All are zero for an organ with no planned DVH."""
    predicted, low, high = predictor.relative(features, settings)
    planned = features.dvh
    points = {
        METRIC.name: np.abs(predicted - planned),
        COVERAGE: (low <= planned) & (planned <= high),
        WIDTH: high - low,
        PRIOR: np.abs(dvh_of_samples(features.prior) - planned),
    }
    means = [points[name][:, _ODD_PERCENTS].mean(axis=1, dtype=float) / scale for name, scale in _SCALES.items()]
    return np.asarray(np.column_stack([np.ones(len(planned)), *means]) * features.planned[:, None])
