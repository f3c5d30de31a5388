"""A linear model's equation and effects, in its columns' own units."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtrc

from rtfed.arrays import FloatArray, IntArray
from rtfed.learners.encoding import Input
from rtfed.schema.layout import Parts
from rtfed.tabular.models import Model
from rtfed.tabular.preparing import Preparation
from rtfed.tabular.settings import Endpoint, EndpointSettings
from rtfed.tabular.terms import Terms


class Linear(NamedTuple):
    """The log odds, or the log of the hazard over the baseline's, is `intercept + slopes . terms`."""

    intercept: float
    slopes: FloatArray
    spreads: FloatArray
    """Of the terms among the training patients."""

    @classmethod
    def of(cls, model: Parts, coefficients: FloatArray, level: float = 0.0) -> Self:
        """From the `coefficients` of standardised terms, and the value at their centre."""
        slopes = coefficients / model.spread
        return cls(level - float(slopes @ model.centre), slopes, model.spread)


class Effect(NamedTuple):
    """A log ratio."""

    estimate: float
    """Without the penalty."""
    error: float
    in_equation: float


@dataclass(frozen=True, eq=False)
class Effects:
    """Of one of a study's models."""

    settings: EndpointSettings
    model: Model
    index: int
    linear: Linear | None
    """The model that predicts, if it is the one that has the ratios."""
    ratios: FloatArray
    """As `Fit.ratios`."""
    covariance: FloatArray
    """As `Fit.covariance`; empty if unknown."""

    @classmethod
    def of(cls, settings: EndpointSettings, model: Model, index: int, linear: Linear | None) -> Self:
        covariance = model.covariance[index] if model.covariance.size else np.zeros((0, 0))
        return cls(settings, model, index, linear, model.ratios[index], covariance)

    @property
    def endpoint(self) -> Endpoint:
        return self.settings.endpoints[self.index]

    @cached_property
    def preparation(self) -> Preparation:
        return Preparation(self.settings, self.model.preparation)

    @property
    def terms(self) -> Terms:
        return self.preparation.terms[self.index]

    def of_term(self, place: int, units: float) -> Effect:
        """For this many `units` of one term."""
        estimate, error = self.ratios[place] * units if place < len(self.ratios) else (math.nan, math.nan)
        return Effect(estimate, error, float(self.linear.slopes[place]) * units if self.linear else math.nan)

    def of_change(self, change: FloatArray) -> Effect:
        """For a change in all the terms."""
        moved = np.flatnonzero(np.abs(change) > 1e-12)
        variance = change[moved] @ self._covariance[np.ix_(1 + moved, 1 + moved)] @ change[moved]
        in_equation = float(self.linear.slopes @ change) if self.linear else math.nan
        return Effect(float(self._estimates[moved] @ change[moved]), float(np.sqrt(abs(variance))), in_equation)

    def log_odds(self, terms: FloatArray) -> Effect:
        """Of a patient with these terms."""
        assert self.linear
        intercept = float(self.model.intercept[self.index, 0]) if self.model.intercept.size else math.nan
        whole = np.append(1, terms)
        error = float(np.sqrt(abs(whole @ self._covariance @ whole)))
        in_equation = self.linear.intercept + float(self.linear.slopes @ terms)
        return Effect(intercept + float(self._estimates @ terms), error, in_equation)

    def wald_p(self, places: IntArray) -> float:
        """Of the test that all these terms are 0."""
        covariance, estimates = self._covariance[np.ix_(1 + places, 1 + places)], self._estimates[places]
        if not (np.isfinite(covariance).all() and np.isfinite(estimates).all()):
            return math.nan
        return float(chdtrc(len(places), estimates @ np.linalg.pinv(covariance) @ estimates))

    def terms_at(self, number: Input, values: FloatArray, *, in_reference: bool = False) -> FloatArray:
        """(value, term): of the average patient or, `in_reference`, of one with each category's first level."""
        predictors = self.endpoint.predictors
        x = np.tile(self.terms.means, (len(values), 1))
        for place, item in enumerate(predictors):
            if item.level and (in_reference or item.column == number.column):
                x[:, place] = 0
        x[:, predictors.index(number)] = (values - number.middle) / number.half_range
        return self.terms.of(x)

    @cached_property
    def _estimates(self) -> FloatArray:
        count = len(self.endpoint.inputs)
        return self.ratios[:count, 0] if len(self.ratios) >= count else np.full(count, np.nan)

    @cached_property
    def _covariance(self) -> FloatArray:
        count = 1 + len(self.endpoint.inputs)
        return self.covariance[:count, :count] if len(self.covariance) >= count else np.full((count, count), np.nan)
