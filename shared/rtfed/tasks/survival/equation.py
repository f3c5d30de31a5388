"""A hazard model as an equation: read from its weights, typed in from a paper, and shown in a report."""

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.errors import InputError
from rtfed.federation.protocol import Sites
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release
from rtfed.report.page import Block, Table, Text
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.tabular import equation_pages, ratio_pages, response_pages
from rtfed.tabular.equation import Effects, Linear
from rtfed.tabular.forms import Equation
from rtfed.tabular.models import Fit, Model, with_weights
from rtfed.tabular.rows import Row
from rtfed.tabular.terms import Terms
from rtfed.tasks.survival.methods.hazard import Hazard
from rtfed.tasks.survival.model import TimeModel, time_models
from rtfed.tasks.survival.settings import Settings

_FORMULA = (
    "Multiply each term by its coefficient, and add them and the intercept up to L. The chance of being without the"
    " event is the baseline survival to the power exp(L). Between the baseline's times its logarithm is straight."
)


def linear_of(method: TimeModel, weights: FloatArray) -> Linear | None:
    """None for an SVR."""
    if not isinstance(method.regression, Hazard):
        return None
    model = method.regression.layout.unpack(weights)
    return Linear.of(model, model.coefficients)


def check_published(method: TimeModel, equation: Equation) -> None:
    if not isinstance(method.regression, Hazard):
        raise InputError('An equation is a hazard model, so its method must be "hazard".')
    if method.endpoint.is_fixed and not equation.baseline_survival:
        raise InputError(
            "An equation without baseline_survival predicts no risk. Give that, or set recalibrate = true."
        )


def published_releases(method: TimeModel, problem: Problem[Row]) -> list[Release[Row]]:
    return []


def published(method: TimeModel, terms: Terms, problem: Problem[Row], federation: Sites) -> Fit:
    hazard = method.regression
    assert isinstance(hazard, Hazard)
    assert terms.form.equation
    years, shares = np.transpose([(0.0, 1.0), *terms.form.equation.baseline_survival])
    baseline = np.diff(np.interp(hazard.intervals.edges_days, years * YEAR_DAYS, -np.log(shares)))
    middle, half_range = terms.published_range
    return Fit(
        weights=hazard.layout.pack(centre=-middle / half_range, spread=1, coefficients=half_range, baseline=baseline)
    )


def model_blocks(settings: Settings, model: Model, index: int, arm: str, *, with_equation: bool) -> list[Block]:
    method, weights = with_weights(time_models(settings), model.weights)[index]
    effects, endpoint = Effects.of(settings, model, index, linear_of(method, weights)), method.endpoint
    blocks: list[Block] = []
    if not endpoint.form.equation:
        blocks += ratio_pages.ratio_blocks("Hazard", effects, arm, event=endpoint.event, name=endpoint.name)
    if with_equation and effects.linear and isinstance(hazard := method.regression, Hazard):
        years = np.union1d(hazard.intervals.edges_days[1:] / YEAR_DAYS, settings.years)
        shares = hazard.intervals.survival(hazard.layout.unpack(weights).baseline, np.zeros(()), years * YEAR_DAYS)
        name = equation_pages.table_name(effects, "baseline-survival")
        blocks += [
            *response_pages.hazard_blocks(effects, arm),
            Text(f"{equation_pages.origin(effects, arm)} {_FORMULA}"),
            equation_pages.coefficient_table(effects, effects.linear),
            *equation_pages.definition_blocks(effects),
            Table(name, ["years", "baseline_survival"], np.column_stack([years, shares]).tolist(), 5),
        ]
    return blocks
