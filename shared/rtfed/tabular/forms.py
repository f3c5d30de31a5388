"""The form of a model, as a study declares it: its predictors, splines and interactions, or a published equation."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import product
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from rtfed.learners.encoding import Input
from rtfed.learners.splines import FEWEST_KNOTS, MOST_KNOTS
from rtfed.schema.columns import Label, Number, code_key
from rtfed.schema.documents import Document

MAX_TERMS = 300
TIMES = " * "
LINEAR_PREDICTOR = "the published linear predictor"
_LARGEST = 1e6

Knots = int | tuple[Number, ...]
"""Their number, or where they lie in the column's unit."""
Coefficient = Annotated[Number, Field(ge=-_LARGEST, le=_LARGEST)]


class Equation(Document):
    """A published model: the log odds, or the log of the hazard over the baseline's."""

    source: Label = ""
    """Its citation, for the report."""
    intercept: Coefficient | None = None
    coefficients: dict[Label, Coefficient] = Field(min_length=1, max_length=MAX_TERMS)
    """By term, as `tables/coefficients.csv` names them, and per unit of each column."""
    baseline_survival: tuple[tuple[Number, Number], ...] = Field((), max_length=200)
    """Pairs of years and the share without the event then, where the intercept and the terms add up to 0."""

    @model_validator(mode="after")
    def _baseline_falls(self) -> Self:
        years, shares = zip((0.0, 1.0), *self.baseline_survival, strict=True)
        if list(years) != sorted(set(years)) or list(shares) != sorted(shares, reverse=True) or shares[-1] <= 0:
            raise ValueError(
                "baseline_survival lists [years, share without the event], such as [[1, 0.93], [2, 0.85]]. The years"
                " must rise from above 0, and the shares fall from 1 and stay above 0"
            )
        return self


class Spline(NamedTuple):
    predictor: int
    """Its number's place among the form's predictors."""
    knot_count: int
    knots: tuple[float, ...]
    """Empty if they are left to the patients."""


class Summand(NamedTuple):
    """One term of a published equation: the coefficient times two of the form's `factors`."""

    coefficient: float
    first: int
    second: int


@dataclass(frozen=True)
class Form:
    predictors: tuple[Input, ...]
    """The inputs that it takes from a patient's row."""
    splines: tuple[Spline, ...] = ()
    products: tuple[tuple[int, int], ...] = ()
    """Of two predictors each."""
    equation: Equation | None = None

    @cached_property
    def bends(self) -> tuple[str, ...]:
        """The names of the splines' terms: age', age'' and so on."""
        return tuple(
            self.predictors[spline.predictor].column + "'" * number
            for spline in self.splines
            for number in range(1, spline.knot_count - 1)
        )

    @cached_property
    def factors(self) -> tuple[str, ...]:
        """The names of all that an equation's terms are made of. The first stands for the number 1."""
        return ("intercept", *(item.label for item in self.predictors), *self.bends)

    @cached_property
    def added(self) -> tuple[Input, ...]:
        """The terms that a row does not hold. A published equation is one."""
        if self.equation:
            return (Input(LINEAR_PREDICTOR),)
        products = (TIMES.join(self.predictors[place].label for place in pair) for pair in self.products)
        return tuple(map(Input, (*self.bends, *products)))

    @cached_property
    def terms(self) -> tuple[Input, ...]:
        """What a learner is given."""
        return self.added if self.equation else (*self.predictors, *self.added)

    @property
    def placed_products(self) -> list[tuple[int, tuple[int, int]]]:
        """Each product's place among the terms, and its two predictors."""
        return list(enumerate(self.products, len(self.terms) - len(self.products)))

    @cached_property
    def summands(self) -> tuple[Summand, ...]:
        assert self.equation
        spellings = _spellings(self.predictors, self.bends)
        summands = [Summand(self.equation.intercept or 0.0, 0, 0)]
        for term, coefficient in self.equation.coefficients.items():
            first, second, *_ = (*(1 + spellings[key] for key in _factor_keys(term, spellings, self.factors[1:])), 0)
            if any({first, second} == {other.first, other.second} for other in summands):
                raise ValueError(f'the equation has the term "{term}" twice')
            summands.append(Summand(coefficient, first, second))
        return tuple(summands)


def form_of(
    predictors: Sequence[Input],
    splines: Mapping[str, Knots],
    interactions: Sequence[tuple[str, str]],
    equation: Equation | None = None,
) -> Form:
    """Raises ValueError, in words for the study's author."""
    products: list[tuple[int, int]] = []
    if len({frozenset(pair) for pair in interactions}) < len(interactions):
        raise ValueError("interactions lists a pair twice")
    for first, second in interactions:
        if first == second:
            raise ValueError(f"{first} cannot interact with itself. For a curve, give it a spline")
        products += product(_places(first, predictors, "interactions"), _places(second, predictors, "interactions"))
        if len(products) > MAX_TERMS:
            break
    bent = tuple(_spline(name, knots, predictors) for name, knots in splines.items())
    form = Form(tuple(predictors), bent, tuple(products), equation)
    if not 0 < len(form.terms) <= MAX_TERMS:
        raise ValueError(f"a model needs 1 to {MAX_TERMS} predictors and levels, and one has {len(form.terms)}")
    if equation:
        _check_complete(form)
    return form


def columns_of(equation: Equation, inputs: Sequence[Input]) -> set[str]:
    """Those among a row's `inputs` that its terms name. Raises ValueError for a term that names none."""
    numbers = [item.column for item in inputs if item.level is None]
    bends = {name + "'" * number: name for name in numbers for number in range(1, MOST_KNOTS - 1)}
    spellings, columns = _spellings(inputs, list(bends)), [*(item.column for item in inputs), *bends.values()]
    labels = [item.label for item in inputs]
    return {columns[spellings[key]] for term in equation.coefficients for key in _factor_keys(term, spellings, labels)}


def _spellings(inputs: Sequence[Input], bends: Sequence[str]) -> dict[str, int]:
    """A yes-no column's name stands for its "yes"."""
    plain = {code_key(item.column): place for place, item in enumerate(inputs) if item.level == "yes"}
    return plain | {code_key(label): place for place, label in enumerate((*(item.label for item in inputs), *bends))}


def _factor_keys(term: str, known: Collection[str], labels: Sequence[str]) -> list[str]:
    parts = [term] if code_key(term) in known else re.split("[*\N{MULTIPLICATION SIGN}]", term)
    if len(parts) > 2:
        raise ValueError(f'the equation\'s term "{term}" has more than two factors')
    for part in map(str.strip, parts):
        if code_key(part) not in known:
            close = "".join(f' Did you mean "{label}"?' for label in get_close_matches(part, labels, n=1))
            raise ValueError(
                f'the equation has "{part}", which is no term.{close} A term is a number or a yes-no column that is'
                ' known beforehand; "column: level", for any level but the first; or column\', for a spline whose'
                " knots are given"
            )
    return list(map(code_key, parts))


def _places(name: str, predictors: Sequence[Input], setting: str) -> list[int]:
    if not (places := [place for place, item in enumerate(predictors) if item.column == name and not item.missing]):
        raise ValueError(f'{setting} names "{name}", which is not among the model\'s predictors')
    return places


def _spline(name: str, knots: Knots, predictors: Sequence[Input]) -> Spline:
    number = predictors[place := _places(name, predictors, "splines")[0]]
    if number.level is not None:
        raise ValueError(f"{name} is not a number, so it can have no spline")
    count, given = (knots, ()) if isinstance(knots, int) else (len(knots), knots)
    if not FEWEST_KNOTS <= count <= MOST_KNOTS:
        raise ValueError(f"the spline of {name} needs {FEWEST_KNOTS} to {MOST_KNOTS} knots, and has {count}")
    if list(given) != sorted(set(given)) or any(abs(number.of(knot)) > 1 + 1e-9 for knot in given):
        raise ValueError(f"the knots of {name} must rise, and lie within its range")
    return Spline(place, count, given)


def _check_complete(form: Form) -> None:
    """A published equation must not be applied to patients for whom it says nothing."""
    for spline in form.splines:
        if not spline.knots:
            raise ValueError(
                f"an equation's spline needs its knots. List those of {form.factors[1 + spline.predictor]}"
            )
    used = {factor for summand in form.summands for factor in (summand.first, summand.second)}
    for place, item in enumerate(form.predictors, 1):
        if item.missing and place not in used:
            raise ValueError(
                f'{item.column} may be missing, and the equation has no term "{item.label}". Add that term, list the'
                " column under impute, give it a fill, or leave such patients out"
            )
