"""What a study finds out about its predictors before any fit: their means, ranges, knots and imputations."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from rtfed.arrays import FloatArray
from rtfed.federation.first_release import replays_first_release
from rtfed.federation.protocol import Sites, Total
from rtfed.federation.settling import settled
from rtfed.learners import splines
from rtfed.learners.encoding import Input, round_step
from rtfed.privacy.release import EVERYONE, TRAINING, Release
from rtfed.report import cells
from rtfed.scores import histograms
from rtfed.tabular import summary
from rtfed.tabular.imputing import Imputation
from rtfed.tabular.preparing import Preparation, layout_of, with_means
from rtfed.tabular.rows import Row, histogram_release
from rtfed.tabular.settings import EndpointSettings

TAIL = 0.01
"""The share of the training patients that may lie beyond each end of a number's range."""
_BINS, _NOISY_BINS = 1000, 12
_KNOTS_SHARE, _IMPUTING_SHARE = 0.03, 0.06
_USUAL_SPREAD = 0.35
"""Of an input, whose declared range is -1 to 1."""


class Survey(NamedTuple):
    preparation: Preparation
    ranges: FloatArray
    """(number, 2), for each of `EndpointSettings.numbers`. NaN if the patients are too few; empty with noise."""


def releases(settings: EndpointSettings) -> list[Release[Row]]:
    planned = [_histograms(settings)] if _counted(settings) else []
    return planned + [_products(imputation, settings) for imputation in settings.imputations]


def survey(federation: Sites, settings: EndpointSettings, patients: Total) -> Survey:
    """`patients` is the total of the first table's release."""
    values = np.zeros((layout := layout_of(settings)).size)
    parts, ranges = layout.unpack(values), np.zeros((0, 2))
    if replays_first_release():
        return Survey(Preparation(settings, values), ranges)
    parts.means[:] = means_of(settings, patients)
    for imputation in settings.imputations:
        products = federation.sum(_products(imputation, settings), parts.means)
        fitted = imputation.coefficients(products, parts.means[settings.predictor_places])
        getattr(parts, f"of {imputation.column}")[:] = fitted
    if (numbers := _counted(settings)) and (settings.findings or settings.open_splines):
        total = federation.sum(_histograms(settings))
        counts = dict(zip(numbers, total.value.reshape(len(numbers), -1), strict=True))
        knots = [
            _knots(
                number, counts[number], total.noise_sd, parts.means[settings.inputs.index(number)], spline.knot_count
            )
            for number, spline in settings.open_splines
        ]
        parts.knots[:] = settled(np.concatenate([np.zeros(0), *knots]))
        if not settings.noisy:
            ranges = np.array([_range(number, counts[number]) for number in numbers])
    return Survey(Preparation(settings, values), ranges)


def means_of(settings: EndpointSettings, patients: Total) -> FloatArray:
    """Of each input of a row: the average patient. One that the noise hides is 0."""
    released = {(found.column, found.level): found.value for found in summary.estimates(settings, patients)}

    def mean(item: Input) -> float:
        value = released.get((item.column, item.level), math.nan)
        if item.level is None:
            return item.of(value)
        if item.column in settings.impute and not item.missing:  # Among those who have a value.
            return min(value / max(100 - released.get((item.column, "missing"), 0), 1), 1)
        return value / 100

    return np.nan_to_num(list(map(mean, settings.inputs)))


def _counted(settings: EndpointSettings) -> tuple[Input, ...]:
    """With noise a histogram is dear, so only knots get one."""
    return tuple(dict.fromkeys(number for number, _ in settings.open_splines)) if settings.noisy else settings.numbers


def _histograms(settings: EndpointSettings) -> Release[Row]:
    names, bins = [number.column for number in _counted(settings)], _NOISY_BINS if settings.noisy else _BINS
    counts = histogram_release("ranges", settings, names, bins=bins)
    return replace(counts, share=_KNOTS_SHARE, parts=EVERYONE if settings.final_fit else TRAINING)


def _products(imputation: Imputation, settings: EndpointSettings) -> Release[Row]:
    def products(row: Row, means: FloatArray) -> FloatArray:
        x = with_means(row.x, means, settings)
        return imputation.products(x[settings.predictor_places], means[settings.predictor_places])

    return Release(
        name=f"imputing {imputation.column}",
        summary=f"Products of the predictors, from which a missing {imputation.column} is estimated.",
        function=products,
        size=imputation.size,
        parameters=len(settings.inputs),
        clip=imputation.clip,
        share=_IMPUTING_SHARE / math.sqrt(len(settings.imputations)),
        parts=EVERYONE if settings.final_fit else TRAINING,
    )


def _knots(number: Input, counts: FloatArray, noise_sd: float, mean: float, count: int) -> FloatArray:
    """Rounded as a paper would give them. What noise hides of the histogram is taken to be a bell about the mean."""
    middles = (2 * np.arange(len(counts)) + 1) / len(counts) - 1
    bell = softmax(-(((middles - mean) / _USUAL_SPREAD) ** 2) / 2)
    counts = np.maximum(counts - noise_sd, 0) + noise_sd * len(counts) * bell / 2 if noise_sd else counts.round()
    knots = _values(number, splines.usual_knots(counts, count))
    rounded = _rounded(number, knots)
    return rounded if np.diff(rounded).min() > 0 else knots


def _range(number: Input, counts: FloatArray) -> FloatArray:
    """At least five patients lie at or beyond each end."""
    if (patients := counts.sum()) < 4 * cells.FEWEST - 0.5:
        return np.full(2, np.nan)
    tail = max(TAIL, cells.FEWEST / patients)
    return _rounded(number, _values(number, [histograms.quantile(counts, share)[0] for share in (tail, 1 - tail)]))


def _values(number: Input, fractions: FloatArray | list[float]) -> FloatArray:
    return np.asarray(number.value_at(2 * np.asarray(fractions) - 1))


def _rounded(number: Input, values: FloatArray) -> FloatArray:
    return values.round(2 - round(math.log10(round_step(number.half_range))))
