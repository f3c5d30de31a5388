"""The equation by which a model predicts, so that a reader can use it without rtfed."""

import math
from collections.abc import Iterator, Sequence

from rtfed.learners.encoding import Input
from rtfed.report.files import Cell
from rtfed.report.page import Block, Table, Text
from rtfed.schema.columns import Column
from rtfed.tabular.equation import Effects, Linear
from rtfed.tabular.imputing import in_own_units

_DIGITS, _MOST_DECIMALS = 4, 10
_SPLINE = (
    "With knots t1 to tK, and c(t) for (x - t) cubed if x is above t and 0 otherwise, the term with j primes is"
    " (c(tj) - c(tK-1) (tK - tj) / (tK - tK-1) + c(tK) (tK-1 - tj) / (tK - tK-1)) / (tK - t1) squared."
)


def table_name(effects: Effects, what: str) -> str:
    """The first model's tables have the plain names."""
    return f"{effects.endpoint.name}-{what}" if effects.index else what


def coefficient_table(effects: Effects, linear: Linear, what: str = "coefficients") -> Table:
    terms = effects.terms.equation(linear.intercept, linear.slopes)
    return Table(table_name(effects, what), ["term", "coefficient"], terms, _decimals([b for _, b in terms]))


def origin(effects: Effects, arm: str) -> str:
    """One sentence on where the equation comes from."""
    if not (published := effects.endpoint.form.equation):
        return f"The {arm} model predicts by this equation."
    source = f" ({published.source})" if published.source else ""
    if effects.endpoint.is_fixed:
        return f"This is the published equation{source}, as the study file has it. No patient here has changed it."
    assert effects.linear
    _, half_range = effects.terms.published_range
    factor = f"{effects.linear.slopes[0] / half_range:.3f}"
    _, error, _ = effects.of_term(0, 1 / half_range)
    sureness = f" (standard error {error:.3f})" if math.isfinite(error) else ", which is lost in the noise or in chance"
    return (
        f"This is the published equation{source}, recalibrated: each coefficient is multiplied by {factor}{sureness}."
    )


def definition_blocks(effects: Effects) -> list[Block]:
    """What to put in for each term."""
    form, columns = effects.endpoint.form, effects.settings.columns
    knots = {form.predictors[s.predictor].column: own for s, own in zip(form.splines, effects.terms.knots, strict=True)}
    rows: list[list[Cell]] = [[item.label, _meaning(item, columns[item.column], effects)] for item in form.predictors]
    for column, own in knots.items():
        listed = ", ".join(f"{knot:.10g}" for knot in own)
        bends = ", ".join(column + "'" * number for number in range(1, len(own) - 1))
        rows.append([bends, f"The restricted cubic spline of {column}, with knots at {listed}"])
    blocks: list[Block] = [Table(table_name(effects, "terms"), ["Term", "Put in"], rows)]
    if knots:
        blocks.append(Text(_SPLINE))
    if imputed := [*_imputations(effects)]:
        text = (
            "Where an imputed column is missing, its term is the sum of these coefficients times the other terms. A"
            " number is then held within its declared range. A level's chance is at least 0, and the chances are"
            " scaled down if they add up to more than 1."
        )
        headers, decimals = ["Imputed", "term", "coefficient"], _decimals([b for *_, b in imputed])
        blocks += [Text(text), Table(table_name(effects, "imputation"), headers, imputed, decimals)]
    return blocks


def _meaning(item: Input, column: Column, effects: Effects) -> str:
    if item.missing:
        return "1 if it is missing, and then 0 for the column's other terms; otherwise 0"
    if item.level:
        meaning = f"1 if {item.column} is {item.level}, otherwise 0"
    elif column.log:
        meaning = f"The natural logarithm of {column.log}" + (f" plus {column.plus:g}" if column.plus else "")
    else:
        meaning = f"The value in {item.unit}" if item.unit else "The value"
    if column.fill is not None:
        return f"{meaning}. If it is missing, take {item.column} as {str(column.fill).removesuffix('.0')}"
    return f"{meaning}. If it is missing, impute it" if item.column in effects.settings.impute else meaning


def _imputations(effects: Effects) -> Iterator[tuple[str, str, float]]:
    own, preparation = {item.column for item in effects.endpoint.predictors}, effects.preparation
    for imputation, coefficients in preparation.imputations:
        if imputation.column in own:
            yield from in_own_units(imputation, coefficients, preparation.means[effects.settings.predictor_places])


def _decimals(coefficients: Sequence[float]) -> int:
    """Enough for the smallest to be used as it is shown."""
    smallest = min((abs(value) for value in coefficients if abs(value) > 10**-_MOST_DECIMALS), default=1.0)
    return min(max(_DIGITS - 1 - math.floor(math.log10(smallest)), _DIGITS), _MOST_DECIMALS)
