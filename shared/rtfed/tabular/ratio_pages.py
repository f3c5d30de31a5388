"""A model's odds or hazard ratios in a report."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from rtfed.learners.encoding import Input, round_step
from rtfed.report import cells
from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Notice, Plot, Table, Text
from rtfed.schema.scores import Estimate, around
from rtfed.tabular import summary
from rtfed.tabular.equation import Effect, Effects
from rtfed.tabular.pages import p_text

_MOST_DRAWN = 40
_LOST, _NOT_ESTIMABLE, _RARE = "lost in the noise", "cannot be estimated", "fewer than five patients"
_WITH_NOISE = (
    "The intervals include the noise. To bound each patient's part, those with extreme predictors weigh less, by a rule"
    " that ignores their outcome and fades as the noise falls. If a predictor has a long tail along which its effect is"
    " not straight, its ratio can differ from an unweighted fit's: use its logarithm or a spline."
)
_WITHOUT_NOISE = "They are maximum-likelihood estimates with Wald intervals."
_SHRUNK = (
    "Quote them as effects. The model that predicts has a penalty, which makes it safer for new patients, and so has"
    " other ratios: those of the last column and of its equation."
)
_IMPUTED = "The intervals take the imputed values as known."
_EXPLANATIONS: dict[str, Block] = {
    _LOST: Notice(
        "A ratio that is lost in the noise is not given: there are too few patients to tell it from the noise, or from"
        " a predictor that goes closely with it. The equation still has a coefficient for it, which holds noise and"
        " must not be quoted as an effect. More patients, fewer predictors or a larger epsilon would give one."
    ),
    _NOT_ESTIMABLE: Text(
        "A ratio cannot be estimated if its predictor is the same for everyone, repeats other predictors, or has a"
        " level (the reference, too) with no patients or with only one outcome."
    ),
}


class _Ratio(NamedTuple):
    label: str
    against: str
    effect: Effect
    inputs: tuple[Input, ...]
    """Those of the table that it is about."""


def ratio_blocks(kind: str, effects: Effects, arm: str, *, event: str, name: str, fewest: float) -> list[Block]:
    """`kind` is "Odds" or "Hazard". `name` starts the names of the tables.

    `fewest` are the patients with the event or, for odds, those without it if they are fewer.
    """
    noisy, total = effects.model.noisy, effects.model.total
    if cells.too_few(fewest, total.noise_sd):
        return [Text(f"{kind} ratios for {event} are not given: they would rest on fewer than five patients.")]
    rare = {
        (found.column, found.level)
        for found in summary.estimates(effects.settings, total)
        if cells.hidden([found.patients], total.noise_sd).any()
    }
    rows: list[list[Cell]] = []
    drawn, differs = {}, False
    for label, against, (log_ratio, error, in_equation), inputs in _ratios(effects):
        if any((item.column, level) in rare for item in inputs for level in (item.level, item.reference, None)):
            rows.append([label, against, None, None, None, None, _RARE, None])
        elif not math.isfinite(error):
            rows.append([label, against, None, None, None, None, _LOST if noisy else _NOT_ESTIMABLE, None])
        else:
            ratio = Estimate(*map(_exp, around(log_ratio, error)))
            p = p_text(float(2 * ndtr(-abs(log_ratio / error))))
            rows.append([label, against, *ratio, p, "", _exp(in_equation)])
            drawn[f"{label}, {against}"] = ratio
            differs |= abs(in_equation - log_ratio) > 5e-4
    imputed = any(item.column in effects.settings.impute for item in effects.endpoint.predictors)
    sentences = [
        f"{kind} ratios for {event} in the {arm} model, each adjusted for the others.",
        _WITH_NOISE if noisy else _WITHOUT_NOISE,
        *([_SHRUNK] if differs else []),
        *([_IMPUTED] if imputed else []),
    ]
    headers = ["Predictor", "", f"{kind} ratio", "95% from", "to", "p", "Note", "In the equation"]
    blocks: list[Block] = [Text(" ".join(sentences)), Table(f"{name}-ratios-{arm}", headers, rows, 3)]
    blocks += [block for remark, block in _EXPLANATIONS.items() if any(remark in row[-2:] for row in rows)]
    blocks += _joint_tests(effects, f"{name}-tests-{arm}")
    return [*blocks, _forest(drawn, kind, arm, name)] if 0 < len(drawn) <= _MOST_DRAWN else blocks


def _ratios(effects: Effects) -> Iterator[_Ratio]:
    form = effects.endpoint.form
    knots = {spline.predictor: own for spline, own in zip(form.splines, effects.terms.knots, strict=True)}
    for place, item in enumerate(form.predictors):
        where = _where(effects, place)
        if place in knots:
            middle = (len(knots[place]) - 1) // 2
            terms = effects.terms_at(item, knots[place], in_reference=True)
            for number in (*range(middle), *range(middle + 1, len(terms))):
                against = f"{knots[place][number]:g} against {_amount(knots[place][middle], item)}{where}"
                yield _Ratio(item.label, against, effects.of_change(terms[number] - terms[middle]), (item,))
        else:
            against = _against(effects, item)
            yield _Ratio(item.label, against + where, effects.of_term(place, _step(item) / item.half_range), (item,))
    for place, pair in form.placed_products:
        first, second = (form.predictors[member] for member in pair)
        units = _step(first) / first.half_range * _step(second) / second.half_range
        against = f"the ratio {_against(effects, first)} is this many times as large {_against(effects, second)}"
        yield _Ratio(form.terms[place].label, against, effects.of_term(place, units), (first, second))


def _step(item: Input) -> float:
    """A stage or a grade goes in whole steps."""
    return 1.0 if item.level or 1 <= item.half_range < 2 else round_step(item.half_range)


def _amount(value: float, number: Input) -> str:
    return f"{value:.4g} {number.unit}".strip()


def _mean(effects: Effects, place: int) -> str:
    number = effects.endpoint.predictors[place]
    return _amount(number.value_at(effects.terms.means[place]), number)


def _against(effects: Effects, item: Input) -> str:
    if item.level is None:
        return f"per {_amount(_step(item), item)}"
    for place, other in enumerate(effects.endpoint.predictors):
        if other.column == item.column and other.level is None:
            return f"against {_mean(effects, place)}"
    return f"against {item.reference}"


def _where(effects: Effects, place: int) -> str:
    """A predictor that interacts has its own ratio only where the others are at their reference or their mean."""
    form = effects.endpoint.form
    partners = [other for pair in form.products if place in pair for other in pair if other != place]
    settings = {form.predictors[p].column: form.predictors[p].reference or _mean(effects, p) for p in partners}
    return "".join(f", at {column} {value}" for column, value in settings.items())


def _joint_tests(effects: Effects, name: str) -> list[Block]:
    """A spline or an interaction has several terms, and no one of their ratios answers whether it is needed."""
    form, tested = effects.endpoint.form, {}
    start = len(form.predictors)
    for spline in form.splines:
        column, bends = form.predictors[spline.predictor].column, [*range(start, start + spline.knot_count - 2)]
        products = [place for place, pair in form.placed_products if spline.predictor in pair]
        tested[f"{column} has no effect"] = [spline.predictor, *bends, *products]
        tested[f"The effect of {column} is straight"] = bends
        start += len(bends)
    for place, pair in form.placed_products:
        first, second = (form.predictors[member].column for member in pair)
        tested.setdefault(f"{first} and {second} do not interact", []).append(place)
    rows: list[list[Cell]] = [
        [claim, len(places), p_text(effects.wald_p(np.array(places)))] for claim, places in tested.items()
    ]
    text = "Wald tests of several terms together. A small p speaks against the statement."
    return [Text(text), Table(name, ["Statement", "Terms", "p"], rows)] if any(row[-1] for row in rows) else []


def _exp(log_ratio: float) -> float:
    return math.exp(min(log_ratio, 700))


def _forest(estimates: Mapping[str, Estimate], kind: str, arm: str, name: str) -> Plot:
    ends = np.array(list(estimates.values()))
    least, greatest = np.clip([0.9 * min(0.5, ends.min()), 1.1 * max(2, ends.max())], 0.01, 100)
    caption, inches = f"{kind} ratios with 95% intervals, {arm}.", (7.5, 0.9 + 0.26 * len(estimates))
    with Chart(caption, inches=inches, name=f"{name}-ratios-{arm}") as chart:
        chart.intervals(estimates, [ARM_COLOURS[arm]] * len(estimates))
        chart.log_scale([0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 100])
        chart.axes.axvline(1, color="black", linewidth=0.8)
        chart.axes.set(xlabel=f"{kind} ratio", xlim=(least, greatest))
    return chart.plot
