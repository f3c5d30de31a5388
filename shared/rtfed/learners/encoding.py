"""From a patient's declared columns to numbers, by public ranges and levels alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.schema.columns import Column
from rtfed.schema.patient import Value

Encoded = TypeVar("Encoded", float, FloatArray)


@dataclass(frozen=True)
class Input:
    """A number, with its range brought to -1 to 1; or 1 for one level of a column and 0 otherwise."""

    column: str
    level: str | None = None
    reference: str = ""
    """What the level is compared with."""
    missing: bool = False
    """It marks the patients who have no value. Their other inputs from this column are 0."""
    middle: float = 0.0
    half_range: float = 1.0
    unit: str = ""

    @property
    def label(self) -> str:
        return self.column if self.level is None else f"{self.column}: {self.level}"

    def of(self, value: Value) -> float:
        if value is None or self.missing:
            return float(value is None and self.missing)
        if isinstance(value, float):
            return (value - self.middle) / self.half_range
        return float(value == self.level)

    def value_at(self, encoded: Encoded) -> Encoded:
        """Of a number: the inverse of `of`."""
        return self.middle + self.half_range * encoded


def inputs_of(columns: Mapping[str, Column]) -> tuple[Input, ...]:
    """Raises ValueError for a date."""
    inputs = []
    for name, column in columns.items():
        if column.type == "date":
            raise ValueError(f"{name} is a date, which cannot be a predictor. Use its difference from another date")
        if column.range:
            low, high = column.range
            inputs.append(Input(name, middle=(low + high) / 2, half_range=(high - low) / 2, unit=column.unit))
        inputs += [Input(name, level, column.choices[0]) for level in column.choices[1:]]
        if column.if_missing == "keep" and column.fill is None:
            inputs.append(Input(name, "missing", column.choices[0] if column.choices else "known", missing=True))
    return tuple(inputs)


def encode(inputs: tuple[Input, ...], values: Mapping[str, Value]) -> FloatArray:
    return np.array([item.of(values.get(item.column)) for item in inputs])


def indicators(inputs: tuple[Input, ...]) -> tuple[int, ...]:
    return tuple(index for index, item in enumerate(inputs) if item.level is not None)


def round_step(half_range: float) -> float:
    """A power of ten, about a tenth of the range, to state a ratio for."""
    return float(10 ** round(math.log10(half_range / 6)))
