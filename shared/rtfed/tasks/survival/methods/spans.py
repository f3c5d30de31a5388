"""The range of each what-if column that training saw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release
from rtfed.scores import histograms
from rtfed.tabular.rows import Row, histogram_release
from rtfed.tasks.survival.settings import Settings

_SHARE = 0.02
_CLEAR_OF_NOISE = 3.0
_TAIL = 0.01


def release(settings: Settings, names: Sequence[str], problem: Problem[Row]) -> Release[Row]:
    counts = histogram_release(f"{problem.name}: ranges", settings, names, bins=8 if problem.noisy else 200)
    return replace(counts, share=_SHARE * problem.share, parts=problem.parts)


def measure(settings: Settings, names: Sequence[str], problem: Problem[Row], federation: Federation) -> FloatArray:
    """(column, 2): the middle 98%. With noise, between the middles of the outermost bins that are clear of it."""
    total = federation.sum(release(settings, names, problem))
    spans = np.full((len(names), 2), np.nan)
    for span, name, counts in zip(spans, names, total.value.reshape(len(names), -1), strict=True):
        low, high = settings.columns[name].range or (0, 1)
        if not problem.noisy:
            span[:] = [histograms.quantile(counts, share)[0] for share in (_TAIL, 1 - _TAIL)]
        elif len(clear := np.flatnonzero(counts > _CLEAR_OF_NOISE * total.noise_sd)):
            span[:] = (clear[[0, -1]] + 0.5) / len(counts)
        span[:] = low + span * (high - low)
    return spans
