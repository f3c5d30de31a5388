"""Where a model's training patients lay, so that it can say when a new patient lies elsewhere."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.tabular import summary
from rtfed.tabular.models import Model
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import EndpointSettings

Ranges = Mapping[str, tuple[float, float]]
"""By column. One whose range is unknown is left out."""

_DEVIATIONS = 2.33
"""Between these, either way, lie 98% of a normal distribution."""
_MARGIN = 0.1
"""Of the range. The training patients' own extremes lie a little beyond it."""


def training_ranges(settings: EndpointSettings, model: Model) -> Ranges:
    """Of about the middle 98%. A model of the first release has only the first table to tell them by."""
    ends = model.ranges
    if not ends.size:
        found = {one.column: one for one in summary.estimates(settings, model.total) if one.level is None}
        means = [found[number.column].value for number in settings.numbers]
        deviations = [found[number.column].sd_or_count for number in settings.numbers]
        ends = about_the_mean(settings, np.array(means), np.array(deviations))
    pairs = zip(settings.numbers, ends.tolist(), strict=True)
    return {number.column: (low, high) for number, (low, high) in pairs if math.isfinite(high - low)}


def about_the_mean(settings: EndpointSettings, means: FloatArray, deviations: FloatArray) -> FloatArray:
    """(number, 2), within the declared ranges. All are in the columns' own units."""
    low, high = np.reshape([settings.columns[number.column].range or () for number in settings.numbers], (-1, 2)).T
    return np.column_stack([np.clip(means + sign * _DEVIATIONS * deviations, low, high) for sign in (-1, 1)])


class Extrapolation:
    """Finds the values of a new patient for which the model can only guess."""

    def __init__(self, settings: EndpointSettings, model: Model) -> None:
        self._settings, self._ranges = settings, training_ranges(settings, model)
        self._unseen = {
            (found.column, found.level)
            for found in summary.estimates(settings, model.total)
            if found.level and not model.noisy and found.patients < 0.5 and found.column in settings.predictor_columns
        }

    @property
    def unknown(self) -> list[str]:
        """The numbers whose training range the noise hides, or that too few patients had."""
        return [number.column for number in self._settings.numbers if number.column not in self._ranges]

    def __call__(self, row: Row) -> tuple[str, ...]:
        first: dict[str, str] = {}
        for name, remark in self._remarks(row):
            first.setdefault(self._settings.group_of(name), remark)
        return tuple(first.values())

    def _remarks(self, row: Row) -> Iterable[tuple[str, str]]:
        for name in self._settings.predictor_columns:
            column, value = self._settings.columns[name], float(row.values[self._settings.position(name)])
            if column.choices or math.isnan(value):
                level = "missing" if math.isnan(value) else column.choices[int(value)]
                if (name, level) in self._unseen:
                    yield name, f"{name} is {level}, as it was for no training patient"
            elif name in self._ranges:
                low, high = self._ranges[name]
                if abs(value - (low + high) / 2) > (0.5 + _MARGIN) * (high - low) + _tolerance(column.range):
                    given = f"{value:.4g} {column.unit}".strip()
                    yield name, f"{name} is {given}, and nearly all training patients had {low:.3g} to {high:.3g}"


def _tolerance(declared: tuple[float, float] | None) -> float:
    """A range is known only to within a bin of its histogram."""
    return (declared[1] - declared[0]) / 200 if declared else 0.0
