"""Regression imputation: a missing value is what least squares predicts from the other predictors.

The outcome takes no part, so the same rule serves a new patient (Sisk et al., Stat Methods Med Res 2023;32:1461).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtfed.arrays import BoolArray, FloatArray, IntArray
from rtfed.federation.protocol import Total
from rtfed.learners import symmetric
from rtfed.learners.encoding import Input
from rtfed.tabular.forms import Form
from rtfed.tabular.terms import Terms

_SPREAD = 0.4
"""About that of an input, by which it is divided."""
_PATIENTS_FOR_EACH = 10
"""With fewer for each coefficient, the regression gets a ridge."""
_HALF_TRUSTED = 0.15
"""The noise in a mean product at which the regression counts for a half, against the mean."""


@dataclass(frozen=True)
class Imputation:
    column: str
    inputs: tuple[Input, ...]
    """Of all the study's predictors, this column's among them. Every array here follows them."""

    @cached_property
    def targets(self) -> IntArray:
        return np.flatnonzero(self._own & [not item.missing for item in self.inputs])

    @cached_property
    def sources(self) -> IntArray:
        return np.flatnonzero(~self._own)

    @property
    def shape(self) -> tuple[int, int]:
        """Of its coefficients: for each target, an intercept and then the sources'."""
        return len(self.targets), 1 + len(self.sources)

    @property
    def size(self) -> int:
        return symmetric.size(len(self.inputs))

    @property
    def clip(self) -> float:
        return 1 + 0.8 * len(self.inputs)

    def products(self, x: FloatArray, means: FloatArray) -> FloatArray:
        """Of 1, the sources and the targets, if this patient has a value."""
        centred = (x - means) / _SPREAD
        terms = np.concatenate([[1], centred[self.sources], centred[self.targets]])
        return (1 - float(x[self._mark])) * symmetric.outer(terms)

    def coefficients(self, products: Total, means: FloatArray) -> FloatArray:
        """From the summed `products`. As the noise grows they fall to those of the mean."""
        moments, noise_sd, count = symmetric.unpack(products.value), products.noise_sd, len(self.sources)
        patients = max(moments[0, 0], 2 * noise_sd, 1)
        trust = 1 / (1 + (noise_sd / patients / _HALF_TRUSTED) ** 2)
        shifts = trust * moments[0, 1:] / patients
        variances, directions = np.linalg.eigh(moments[1:, 1:] - patients * np.outer(shifts, shifts))
        scatter = (directions * np.maximum(variances, 0)) @ directions.T
        shortfall = max(count - patients / _PATIENTS_FOR_EACH, 0)
        ridge = shortfall * np.diag(scatter)[:count] / patients + 2 * noise_sd * math.sqrt(count) + 1e-5
        slopes = trust * np.linalg.solve(scatter[:count, :count] + np.diag(ridge), scatter[:count, count:]).T
        known = means[np.append(self.sources, self.targets)] + _SPREAD * shifts
        return np.column_stack([known[count:] - slopes @ known[:count], slopes])

    def fill(self, x: FloatArray, coefficients: FloatArray, into: FloatArray) -> None:
        """For one patient. A number is held within its range. A level becomes its chance."""
        if x[self._mark]:
            values = coefficients[:, 0] + coefficients[:, 1:] @ x[self.sources]
            if self.inputs[self.targets[0]].level is None:
                into[self.targets] = np.clip(values, -1, 1)
            else:
                chances = np.maximum(values, 0)
                into[self.targets] = chances / max(chances.sum(), 1)

    @cached_property
    def _own(self) -> BoolArray:
        return np.array([item.column == self.column for item in self.inputs])

    @cached_property
    def _mark(self) -> int:
        return int(np.flatnonzero(self._own & [item.missing for item in self.inputs])[0])


def in_own_units(
    imputation: Imputation, coefficients: FloatArray, means: FloatArray
) -> Iterator[tuple[str, str, float]]:
    """Each target, term and coefficient, with the terms as a model's equation has them."""
    form = Form(tuple(imputation.inputs[place] for place in imputation.sources))
    sources = Terms(form, means[imputation.sources], ())
    for place, (intercept, *slopes) in zip(imputation.targets, coefficients, strict=True):
        target = imputation.inputs[place]
        terms = sources.equation(target.value_at(intercept), target.half_range * np.array(slopes))
        yield from ((target.label, *term) for term in terms)
