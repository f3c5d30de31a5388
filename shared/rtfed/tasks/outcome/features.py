"""What a model of a yes-no endpoint takes from a patient's row. `tabular.rows` makes the row."""

import math
from collections.abc import Callable

import numpy as np

from rtfed.learners.lkb import Doses
from rtfed.learners.problem import Example, patient_hash
from rtfed.schema import units
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import Columns, Endpoint


def examples(declared: Columns, endpoint: Endpoint) -> Callable[[Row], Example | None]:
    """From a row to the `endpoint`'s predictors and its event; None if the event is missing."""
    position = declared.position(endpoint.event)

    def example(row: Row) -> Example | None:
        label = float(row.values[position])
        return None if math.isnan(label) else (row.x[endpoint.places], label)

    return example


def lots(declared: Columns) -> Callable[[Row], int]:
    """For `Problem.lot`. The row's own lot has few values, so a hash of all that is known beforehand is added."""
    beforehand = [place for place, name in enumerate(declared.columns) if name not in declared.outcomes]
    return lambda row: int(row.lot) + patient_hash(row.values[beforehand])


def doses_of(endpoint: Endpoint, columns: list[str]) -> Doses:
    """For an LKB model that reads these `columns`."""
    places = [[item.column for item in endpoint.inputs].index(name) for name in columns]
    items = [endpoint.inputs[place] for place in places]
    gy = np.array([units.converted(1, item.unit, "Gy") for item in items])
    return Doses(np.array(places), gy * [item.middle for item in items], gy * [item.half_range for item in items])
