"""A description: the released sums themselves. Every figure is worked out from them when it is shown."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation, Total
from rtfed.privacy.release import EVERYONE, Release
from rtfed.scores import histograms, kaplan_meier
from rtfed.tabular import summary
from rtfed.tabular.curves import grid_days
from rtfed.tabular.rows import Row, Timed, histogram_release
from rtfed.tasks.describe.settings import Curves, Settings

PERCENTS = np.array([2, 10, 20, 35, 50, 65, 80, 90, 98])
"""The volumes at which a DVH is described. With noise, every other one."""
COARSE_BINS = 10
_FINE_BINS = 1000
_FINE_DOSE_BINS = 200


@dataclass(frozen=True, eq=False)
class Model(summary.Summary):
    histograms: FloatArray
    """(number, bin), over each one's declared range."""
    doses: FloatArray
    """(organ, volume, bin), from 0 to the highest dose."""
    curves: FloatArray
    """(set of curves, group, 2, point), as `kaplan_meier` takes them. Group 0 is those of no level."""
    noise_sd: FloatArray
    """Of the histograms, the doses and the curves."""


def releases(settings: Settings) -> dict[str, Release[Row]]:
    """By the field of the model. One that would be empty is left out."""
    bins = COARSE_BINS if settings.noisy else _FINE_BINS
    wanted = {
        "sums": summary.release(settings, share=4, by_site=settings.by_centre),
        "histograms": replace(histogram_release("histograms", settings, settings.numbers, bins=bins), share=2),
        "doses": _doses_release(settings),
        "curves": _curves_release(settings),
    }
    return {name: replace(release, parts=EVERYONE) for name, release in wanted.items() if release.size}


def fit(federation: Federation, settings: Settings) -> Model:
    planned = releases(settings)
    patients = summary.measure(federation, planned["sums"])
    counts, doses, curves = (
        federation.sum(planned[name]) if name in planned else Total(np.zeros(0))
        for name in ("histograms", "doses", "curves")
    )
    return Model(
        **vars(patients),
        histograms=counts.value.reshape(len(settings.numbers), COARSE_BINS if settings.noisy else _FINE_BINS),
        doses=doses.value.reshape(_doses_shape(settings)),
        curves=curves.value.reshape(_curves_shape(settings)),
        noise_sd=np.array([counts.noise_sd, doses.noise_sd, curves.noise_sd]),
    )


def coarse(counts: FloatArray, bins: int = COARSE_BINS) -> FloatArray:
    return np.asarray(counts.reshape(*counts.shape[:-1], bins, counts.shape[-1] // bins).sum(axis=-1))


def _doses_shape(settings: Settings) -> tuple[int, int, int]:
    volumes, bins = (len(PERCENTS[::2]), 8) if settings.noisy else (len(PERCENTS), _FINE_DOSE_BINS)
    return len(settings.organs), volumes, bins


def _doses_release(settings: Settings) -> Release[Row]:
    organs, volumes, bins = shape = _doses_shape(settings)

    def counts(row: Row, _: FloatArray) -> FloatArray:
        fractions = row.doses_gy[:, :: 2 if settings.noisy else 1] / settings.highest_dose_gy
        numbers, known = np.zeros(shape), np.isfinite(fractions)
        numbers[(*np.nonzero(known), histograms.bins_of(fractions[known], bins))] = 1
        return numbers

    text = f"Histograms of the dose to {volumes} volumes of each of: {', '.join(settings.organs)}."
    return Release(
        name="doses", summary=text, function=counts, size=math.prod(shape), clip=math.sqrt(organs * volumes), share=2
    )


def _curves_shape(settings: Settings) -> tuple[int, int, int, int]:
    groups = max((len(settings.groups(curves)) for curves in settings.all_curves), default=0)
    points = len(grid_days(settings.years, settings.horizon_years, noisy=settings.noisy))
    return len(settings.all_curves), 1 + groups, 2, points


def _curves_release(settings: Settings) -> Release[Row]:
    shape, grid = _curves_shape(settings), grid_days(settings.years, settings.horizon_years, noisy=settings.noisy)
    times = [Timed(settings, curves.time, curves.event) for curves in settings.all_curves]

    def group(row: Row, curves: Curves) -> int:
        level = row.values[settings.position(curves.by)] if curves.by else math.nan
        return 0 if math.isnan(level) else 1 + int(level)

    def counts(row: Row, _: FloatArray) -> FloatArray:
        numbers = np.zeros(shape)
        for own, curves, timed in zip(numbers, settings.all_curves, times, strict=True):
            if not math.isnan(days := timed.signed_days(row)):
                own[group(row, curves)][kaplan_meier.place(abs(days), days > 0, grid)] = 1
        return numbers

    text = "For each group, the number of events, and of patients whose follow-up ends, in each interval of time."
    return Release(
        name="curves", summary=text, function=counts, size=math.prod(shape), clip=math.sqrt(len(times)), share=2
    )
