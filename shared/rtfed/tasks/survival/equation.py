"""A hazard model as an equation: read from its weights, typed in from a paper, and shown in a report."""

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.errors import InputError
from rtfed.federation.protocol import Sites
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release
from rtfed.report.page import Block, Table, Text
from rtfed.scores.kaplan_meier import EVENT, YEAR_DAYS
from rtfed.tabular import equation_pages, ratio_pages, response_pages
from rtfed.tabular.equation import Effects, Linear
from rtfed.tabular.forms import Equation
from rtfed.tabular.models import Fit, Model, with_weights
from rtfed.tabular.rows import Row
from rtfed.tabular.terms import Terms
from rtfed.tasks.survival.limits import in_years
from rtfed.tasks.survival.methods.hazard import Hazard
from rtfed.tasks.survival.model import TimeModel, time_models
from rtfed.tasks.survival.settings import Settings

_FORMULA = (
    "Multiply each term by its coefficient, and add them and the intercept up to L. The chance of being without the"
    " event is the baseline survival to the power exp(L). Between the baseline's times its logarithm is straight."
)
_COMPETING_FORMULA = (
    "Multiply each term by its coefficient, and add them and the intercept up to L: by the first table for the event,"
    " and by the second for the competing one. Each has a cumulative hazard of exp(L) times minus the logarithm of its"
    " baseline, which is straight between the baseline's times. The chance S of neither is exp(minus their sum). If"
    " they rise by a and b from one time to the next, the absolute risk of the event rises by the fall in S times"
    " a / (a + b). Either baseline alone gives no patient's chance of anything."
)
_MEAN = "The mean survival is the area under the curve up to T = {until}, by trapezoids at the times T (k / 100)^2."


def linear_of(method: TimeModel, weights: FloatArray) -> Linear | None:
    """None for an SVR."""
    if not isinstance(method.regression, Hazard):
        return None
    model = method.regression.layout.unpack(weights)
    return Linear.of(model, model.coefficients)


def check_published(method: TimeModel, equation: Equation) -> None:
    if not isinstance(method.regression, Hazard):
        raise InputError('An equation is a hazard model, so its method must be "hazard".')
    if method.regression.competes:
        raise InputError("An equation has one hazard, so it cannot have a competing event. Delete competing.")
    if method.endpoint.is_fixed and not equation.baseline_survival:
        raise InputError(
            "An equation without baseline_survival predicts no risk. Give that, or set recalibrate = true."
        )


def published_releases(method: TimeModel, problem: Problem[Row]) -> list[Release[Row]]:
    assert isinstance(method.regression, Hazard)
    return method.regression.observed_releases(problem)


def published(method: TimeModel, terms: Terms, problem: Problem[Row], federation: Sites) -> Fit:
    """Restated about these patients' mean, which changes no prediction and lets the scores bin their risks well."""
    hazard = method.regression
    assert isinstance(hazard, Hazard)
    assert terms.form.equation
    (scale, curve), (middle, half_range) = hazard.observed(problem, federation), terms.published_range
    spread, shares = np.minimum(scale.spread, 1), [1, *(share for _, share in terms.form.equation.baseline_survival)]
    baseline = -np.diff(np.log(shares)) * np.exp(middle + half_range * scale.centre[0])
    cause = hazard.intervals.layout(1).pack(
        centre=scale.centre, spread=spread, coefficients=half_range * spread, baseline=baseline
    )
    return Fit(weights=hazard.packed([cause], hazard.intervals.edges_days[-1]), curve=hazard.counts.packed(curve))


def model_blocks(settings: Settings, model: Model, index: int, arm: str, *, with_equation: bool) -> list[Block]:
    """Of a hazard model: each cause's ratios, and perhaps the equation."""
    method, weights = with_weights(time_models(settings), model.weights)[index]
    hazard, endpoint = method.regression, method.endpoint
    assert isinstance(hazard, Hazard)
    linear, *competing = (Linear.of(cause, cause.coefficients) for cause in hazard.causes(weights))
    effects = [Effects.of(settings, model, index, linear)]
    for other in competing:
        ratios, covariance = model.competing_ratios[index], model.competing_covariance[index]
        effects.append(Effects(settings, model, index, other, ratios, covariance))
    blocks: list[Block] = []
    kind = "Cause-specific hazard" if competing else "Hazard"
    stored = hazard.counts.stored(model.curve[index])
    counts = stored[1].value[EVENT:].sum(axis=1) if stored else np.full(len(effects), np.inf)
    for of_cause, event, ending, events in zip(effects, method.causes, ("", "-competing"), counts, strict=False):
        if not endpoint.form.equation:
            name = endpoint.name + ending
            blocks += ratio_pages.ratio_blocks(kind, of_cause, arm, event=event, name=name, fewest=events)
    if not with_equation:
        return blocks
    main, shift = effects[0], 0.0
    if hazard.is_published:  # As it was typed.
        middle, _ = main.terms.published_range
        linear, shift = linear._replace(intercept=middle), linear.intercept - middle
    until = in_years(hazard.mean_until_days(weights) / YEAR_DAYS)
    formula = f"{_COMPETING_FORMULA if competing else _FORMULA} {_MEAN.format(until=until)}"
    return [
        *blocks,
        *response_pages.hazard_blocks(main, arm),
        Text(f"{equation_pages.origin(main, arm)} {formula}"),
        equation_pages.coefficient_table(main, linear),
        *(equation_pages.coefficient_table(main, other, "competing-coefficients") for other in competing),
        *equation_pages.definition_blocks(main),
        _baseline_table(equation_pages.table_name(main, "baseline-survival"), hazard, weights, shift),
    ]


def _baseline_table(name: str, hazard: Hazard, weights: FloatArray, log_ratio: float) -> Table:
    """At the intervals' edges and the stated years, as far as follow-up went."""
    edges_days = np.minimum(hazard.intervals.edges_days[1:], hazard.followed_days(weights))
    years = np.union1d((edges_days / YEAR_DAYS).round(12), hazard.years_seen(weights))
    shares = [
        hazard.intervals.survival(cause.baseline, np.array(log_ratio), years * YEAR_DAYS)
        for cause in hazard.causes(weights)
    ]
    headers = ["years", "baseline_survival", "competing_baseline_survival"][: 1 + len(shares)]
    return Table(name, headers, np.column_stack([years, *shares]).tolist(), 5)
