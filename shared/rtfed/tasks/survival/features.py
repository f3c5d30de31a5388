"""What a model of a time takes from a patient's row, as it is and as it would be. `tabular.rows` makes the row."""

from collections.abc import Callable, Mapping

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.dosimetry.metrics import metric_named
from rtfed.learners.problem import Example
from rtfed.schema.columns import TableSchema
from rtfed.schema.derived import Completion
from rtfed.schema.patient import Value
from rtfed.scores.kaplan_meier import EVENT
from rtfed.tabular import summary
from rtfed.tabular.models import Model
from rtfed.tabular.ranges import training_ranges
from rtfed.tabular.rows import Row, encoded
from rtfed.tabular.settings import Endpoint
from rtfed.tabular.times import Ending
from rtfed.tasks.survival.settings import Settings

_POINTS = 9
_DEVIATIONS = np.array([-2.33, 2.33])
"""A column that is no predictor is known only by its mean and standard deviation."""


def examples(ending: Ending, endpoint: Endpoint) -> Callable[[Row], Example | None]:
    """From a row to the `endpoint`'s predictors and its days, negated without the event; None if they are missing."""

    def example(row: Row) -> Example | None:
        if (ended := ending.of(row)) is None:
            return None
        days, kind = ended
        return row.x[endpoint.places], days if kind == EVENT else -days

    return example


def what_if_spans(settings: Settings, model: Model) -> dict[str, FloatArray]:
    """For each column that is varied, the middle 98% of the training patients, if that is known."""
    varied, ranges = settings.varied(settings.endpoints[0]), dict(training_ranges(settings, model))
    for found in summary.estimates(settings, model.total):
        if found.level is None and found.column in varied and found.column not in settings.predictor_columns:
            ends = found.value + _DEVIATIONS * found.sd_or_count
            ranges[found.column] = tuple(np.clip(ends, *settings.columns[found.column].range or ()))
    stored = dict(zip(varied, model.spans[0], strict=False))
    spans = {name: np.array(stored.get(name, ranges.get(name, (0, 0)))) for name in varied}
    return {name: span for name, span in spans.items() if span[1] > span[0]}


class WhatIf:
    """Sets one column to values across its span, and brings along all that follows from it."""

    def __init__(self, settings: Settings, name: str, span: FloatArray, prepare: Callable[[Row], Row]) -> None:
        self.points = np.linspace(span[0], span[1], _POINTS)
        self._settings, self._name, self._prepare = settings, name, prepare
        given = {"difference": None, "first_of": (), "present": None, "optional": True}
        columns = {
            other: column.model_copy(update=given | ({"log": None} if other == name else {}))
            for other, column in settings.columns.items()
            if other not in settings.outcomes
        }
        self._complete = Completion(TableSchema.model_construct(columns=columns))

    def inputs(self, values: Mapping[str, Value]) -> FloatArray:
        actual = values[self._name]
        assert isinstance(actual, float)
        rows = []
        for point in map(float, self.points):
            changed = rescaled(values, point / actual) if self._settings.is_dose(self._name) else dict(values)
            rows.append(self._prepare(encoded(self._complete(changed | {self._name: point}).values, self._settings)).x)
        return np.array(rows)


def rescaled(values: Mapping[str, Value], factor: float) -> dict[str, Value]:
    """With the DVH columns of a dose that is everywhere `factor` times as high.

    A volume at a dose is read from the structure's other volumes, drawn straight between them.
    """
    known = {
        name: (metric, value)
        for name, value in values.items()
        if (metric := metric_named(name)) and isinstance(value, float)
    }
    changed = dict(values)
    for name, (metric, value) in known.items():
        if metric.kind == "gy":
            kin = [
                (other.amount, volume)
                for other, volume in known.values()
                if (other.structure, other.kind, other.scale) == (metric.structure, "gy", metric.scale)
            ]
            doses_gy, volumes = np.transpose(sorted(kin))
            changed[name] = float(np.interp(metric.amount / factor, doses_gy, volumes))
        elif metric.kind != "volume":
            changed[name] = value * factor
    return changed
