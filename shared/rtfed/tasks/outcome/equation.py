"""A logistic model as an equation: read from its weights, typed in from a paper, and shown in a report."""

import math
from collections.abc import Mapping

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.errors import InputError
from rtfed.federation.protocol import Sites
from rtfed.learners import linear
from rtfed.learners.problem import Problem
from rtfed.privacy.release import Release
from rtfed.report.page import Block, Text
from rtfed.tabular import equation_pages, ratio_pages, response_pages, summary
from rtfed.tabular.equation import Effects, Linear
from rtfed.tabular.forms import Equation
from rtfed.tabular.models import Fit, Model, with_weights
from rtfed.tabular.rows import Row
from rtfed.tabular.terms import Terms
from rtfed.tasks.outcome.model import Classifier, classifiers
from rtfed.tasks.outcome.settings import Settings

_FORMULA = (
    "Multiply each term by its coefficient, and add them and the intercept up to L. The risk is 1 / (1 + exp(-L))."
)


def linear_of(method: Classifier, weights: FloatArray) -> Linear | None:
    """None unless the model that predicts is a plain logistic regression."""
    if method.gives_ratios is None:
        return None
    learner, own = method.candidates.chosen(weights)
    if (learner.kind, learner.kernel) != ("logistic", "linear"):
        return None
    model = linear.layout(learner, len(method.endpoint.inputs)).unpack(own)
    return Linear.of(model, model.coefficients[1:], float(model.coefficients[0]))


def check_published(method: Classifier, equation: Equation) -> None:
    if equation.intercept is None or equation.baseline_survival:
        raise InputError("The equation of a yes-no endpoint needs an intercept, and has no baseline_survival.")
    if len(method.learners) > 1 or method.gives_ratios is None:
        raise InputError("An equation is a logistic model, so delete its learners.")


def published_releases(method: Classifier, problem: Problem[Row]) -> list[Release[Row]]:
    return []


def published(method: Classifier, terms: Terms, problem: Problem[Row], federation: Sites) -> Fit:
    layout = linear.layout(method.learners[0], 1)
    model = layout.unpack(weights := np.zeros(layout.size))
    model.spread[:], model.coefficients[:] = 1, terms.published_range
    return Fit(weights=method.candidates.pack(0, weights))


def model_blocks(settings: Settings, models: Mapping[str, Model], index: int) -> list[Block]:
    """The ratios of each arm's model, and the equation of the first."""
    blocks: list[Block] = []
    for number, (arm, model) in enumerate(models.items()):
        method, weights = with_weights(classifiers(settings), model.weights)[index]
        effects, endpoint = Effects.of(settings, model, index, linear_of(method, weights)), method.endpoint
        if method.gives_ratios is not None and not endpoint.form.equation:
            of_event = (found for found in summary.estimates(settings, model.total) if found.column == endpoint.event)
            fewest = min((found.patients for found in of_event if found.level in ("no", "yes")), default=math.inf)
            event, name = endpoint.event, endpoint.name
            blocks += ratio_pages.ratio_blocks("Odds", effects, arm, event=event, name=name, fewest=fewest)
        if effects.linear and not number:
            blocks += [
                *response_pages.risk_blocks(effects, arm),
                Text(f"{equation_pages.origin(effects, arm)} {_FORMULA}"),
                equation_pages.coefficient_table(effects, effects.linear),
                *equation_pages.definition_blocks(effects),
            ]
    return blocks
