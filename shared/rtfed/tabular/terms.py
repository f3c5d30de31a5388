"""A model's terms: as a learner is given them, and as an equation states them.

An equation is in the columns' own units, with Harrell's spline terms and plain products. A learner does better with
terms that are small and little correlated: it gets a spline's departure from the line through its outer knots, and
products of centred numbers. Each of those is the product of two linear forms in the equation's factors, so the same
two matrices both compute a patient's terms and multiply the fitted model out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.learners import splines
from rtfed.tabular.forms import TIMES, Form


@dataclass(frozen=True, eq=False)
class Terms:
    form: Form
    means: FloatArray
    """Of the predictors, as a row holds them. A number that is missing stands at its mean."""
    knots: Sequence[FloatArray]
    """Of each spline, in its column's unit."""

    def of(self, x: FloatArray) -> FloatArray:
        """(..., term), from (..., predictor)."""
        return self.added(x) if self.form.equation else np.concatenate([x, self.added(x)], axis=-1)

    def added(self, x: FloatArray) -> FloatArray:
        """As `Form.added`."""
        factors = self._factors(x)
        left, right = self._published if self.form.equation else self._added
        products = (factors @ left.T) * (factors @ right.T)
        if not self.form.equation:
            return np.asarray(products)
        middle, half_range = self.published_range
        return np.asarray((products.sum(axis=-1, keepdims=True) - middle) / half_range)

    def equation(self, intercept: float, slopes: FloatArray) -> list[tuple[str, float]]:
        """Each term's name and coefficient, for the model `intercept + slopes . of(x)`. The intercept is the first."""
        if self.form.equation:
            (left, right), (middle, half_range) = self._published, self.published_range
            intercept, slopes = intercept - slopes[0] * middle / half_range, np.full(len(left), slopes[0] / half_range)
        else:
            ones = np.tile(self._unit[0], (len(self._inputs), 1))
            left, right = np.vstack([self._inputs, self._added[0]]), np.vstack([ones, self._added[1]])
        coefficients, used = _folded(left.T * slopes @ right), _folded(np.abs(left.T) @ np.abs(right)) > 0
        coefficients[0, 0] += intercept
        used[0, 0] = True
        names = self.form.factors
        return [
            (names[first] + TIMES + names[second] if first else names[second], float(coefficients[first, second]))
            for first, second in np.argwhere(used)
        ]

    @cached_property
    def published_range(self) -> tuple[float, float]:
        """The middle and the half range of a published linear predictor, over the columns' declared ranges."""
        ends = self._factor_ends
        corners = np.array([b * np.outer(ends[first], ends[second]).ravel() for b, first, second in self.form.summands])
        low, high = corners.min(axis=1).sum(), corners.max(axis=1).sum()
        return float(low + high) / 2, max(float(high - low) / 2, 1e-6)

    def _factors(self, x: FloatArray) -> FloatArray:
        """As `Form.factors`. Those of a number are 0 where it is missing."""
        known = 1 - x @ self._missing.T
        values = self._middles + self._half_ranges * x
        bends = (
            splines.basis(values[..., spline.predictor], knots) * known[..., spline.predictor, None]
            for spline, knots in zip(self.form.splines, self.knots, strict=True)
        )
        return np.concatenate([np.ones((*x.shape[:-1], 1)), values * known, *bends], axis=-1)

    @cached_property
    def _factor_ends(self) -> FloatArray:
        """(factor, 2): a spline's terms never fall, so the ends of a number's range give theirs."""
        is_number = np.array([item.level is None for item in self.form.predictors])
        lows, highs = self._factors(np.array([-1.0 * is_number, 1.0 * is_number]))
        highs[1 : 1 + len(is_number)][~is_number] = 1
        return np.column_stack([lows, highs])

    @cached_property
    def _middles(self) -> FloatArray:
        return np.array([item.middle for item in self.form.predictors])

    @cached_property
    def _half_ranges(self) -> FloatArray:
        return np.array([item.half_range for item in self.form.predictors])

    @cached_property
    def _missing(self) -> FloatArray:
        """(predictor, predictor): 1 where the second marks that the first, a number, is missing."""
        items = self.form.predictors
        marks = [[a.level is None and b.missing and a.column == b.column for b in items] for a in items]
        return np.reshape(marks, (len(items), len(items))).astype(float)

    @cached_property
    def _unit(self) -> FloatArray:
        """Each factor as a linear form."""
        return np.eye(len(self.form.factors))

    @cached_property
    def _fills(self) -> FloatArray:
        """(predictor, factor): the factor that marks each number as missing, if it has one."""
        return np.asarray(self._missing @ self._unit[1 : 1 + len(self._missing)])

    @cached_property
    def _inputs(self) -> FloatArray:
        """(predictor, factor): each input as a row holds it."""
        filled = self._unit[1 : 1 + len(self.means)] + self._mean_values[:, None] * self._fills
        return np.asarray((filled - self._middles[:, None] * self._unit[0]) / self._half_ranges[:, None])

    @cached_property
    def _mean_values(self) -> FloatArray:
        return self._middles + self._half_ranges * self.means

    @cached_property
    def _added(self) -> tuple[FloatArray, FloatArray]:
        pairs = [*((bend, self._unit[0]) for bend in self._bends())]
        pairs += [(self._centred(first), self._centred(second)) for first, second in self.form.products]
        left, right = np.reshape(pairs, (-1, 2, len(self._unit))).transpose(1, 0, 2)
        return left, right

    @cached_property
    def _published(self) -> tuple[FloatArray, FloatArray]:
        coefficients, firsts, seconds = map(np.array, zip(*self.form.summands, strict=True))
        return coefficients[:, None] * self._unit[firsts], self._unit[seconds]

    def _bends(self) -> Iterator[FloatArray]:
        own = iter(self._unit[1 + len(self.means) :])
        for (place, *_), knots in zip(self.form.splines, self.knots, strict=True):
            number = self.form.predictors[place]
            past_first = self._inputs[place] - number.of(float(knots[0])) * self._unit[0]
            slopes = splines.basis(knots[-1], knots) / (knots[-1] - knots[0])
            for slope, at_mean in zip(slopes, splines.basis(self._mean_values[place], knots), strict=True):
                yield (next(own) + at_mean * self._fills[place]) / number.half_range - slope * past_first

    def _centred(self, place: int) -> FloatArray:
        """A level stays 0 or 1, so that the other predictor's own term is its effect in the reference."""
        is_number = self.form.predictors[place].level is None
        return np.asarray(self._inputs[place] - (self.means[place] if is_number else 0) * self._unit[0])


def _folded(products: FloatArray) -> FloatArray:
    """With a b and b a as one term, in the upper triangle."""
    return np.asarray(np.triu(products) + np.tril(products, -1).T)
