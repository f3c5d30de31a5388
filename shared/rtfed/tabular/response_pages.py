"""Dose-response plots: how the risk follows a dose, or any number that has a spline."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from rtfed.arrays import FloatArray
from rtfed.dosimetry.metrics import metric_named
from rtfed.learners.encoding import Input
from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Table
from rtfed.schema import units
from rtfed.schema.scores import Z95
from rtfed.tabular.equation import Effects
from rtfed.tabular.ranges import training_ranges

_MOST_PANELS, _COLUMNS = 6, 3
_POINTS, _EVERY = 41, 10
"""Of a curve, and how many of them lie between two rows of its table."""
_CAPTION = (
    "{what}, with the other predictors at their means, over the range of the training patients. The line is the {arm}"
    " model as it predicts. This is association, and not the effect of a change."
)
_BAND = " The dashed line and its 95% band are the fit without a penalty."


def risk_blocks(effects: Effects, arm: str) -> list[Block]:
    def log_odds(number: Input, values: FloatArray) -> FloatArray:
        return np.array(list(map(effects.log_odds, effects.terms_at(number, values))))

    return _blocks(effects, arm, log_odds, expit, f"Risk of {effects.endpoint.event}")


def hazard_blocks(effects: Effects, arm: str) -> list[Block]:
    def log_ratios(number: Input, values: FloatArray) -> FloatArray:
        mean = number.value_at(effects.terms.means[effects.endpoint.predictors.index(number)])
        *terms, at_mean = effects.terms_at(number, np.append(values, mean))
        return np.array([effects.of_change(own - at_mean) for own in terms])

    return _blocks(effects, arm, log_ratios, _ratio, "Hazard ratio against the mean")


def _ratio(log_ratios: FloatArray) -> FloatArray:
    return np.exp(np.clip(log_ratios, -10, 10))


def _blocks(
    effects: Effects,
    arm: str,
    effects_at: Callable[[Input, FloatArray], FloatArray],
    shown: Callable[[FloatArray], FloatArray],
    what: str,
) -> list[Block]:
    """`effects_at` gives an `Effect` for each value, and `shown` takes those to the scale of the plot."""
    ranges, curves = training_ranges(effects.settings, effects.model), {}
    for number in _drawn(effects):
        if number.column in ranges:
            values = np.linspace(*ranges[number.column], _POINTS)
            estimate, error, in_equation = effects_at(number, values).T
            estimate = estimate if np.isfinite(error).all() and not effects.endpoint.is_fixed else estimate * np.nan
            lines = [in_equation, estimate, estimate - Z95 * error, estimate + Z95 * error]
            curves[number] = np.vstack([values, shown(np.array(lines))])
    if not curves:
        return []
    name, colour = f"{effects.endpoint.name}-dose-response", ARM_COLOURS[arm]
    has_band = any(np.isfinite(curve).all() for curve in curves.values())
    caption = _CAPTION.format(what=what, arm=arm) + (_BAND if has_band else "")
    with Chart(caption, inches=(7.5, 2.8 if len(curves) <= _COLUMNS else 5.2), name=name) as chart:
        for axes, (number, curve) in zip(chart.panels(len(curves), _COLUMNS), curves.items(), strict=True):
            values, predicted, unpenalised, low, high = curve
            axes.fill_between(values, low, high, color=colour, alpha=0.18, lw=0)
            axes.plot(values, unpenalised, "--", color=colour, linewidth=0.8)
            axes.plot(values, predicted, color=colour)
            axes.set(xlabel=f"{number.column} ({number.unit})" if number.unit else number.column, ylabel=what)
            if shown is _ratio:
                axes.set_yscale("log", base=2)
                axes.yaxis.set_major_formatter("{x:g}")
                axes.axhline(1, color="black", linewidth=0.8)
            else:
                axes.set_ylim(bottom=0)
    rows: list[list[Cell]] = [[n.column, *point] for n, curve in curves.items() for point in curve.T[::_EVERY].tolist()]
    return [chart.plot, Table(name, ["Predictor", "Value", what, "Without a penalty", "95% from", "to"], rows, 3)]


def _drawn(effects: Effects) -> list[Input]:
    """Among many doses, one cannot change while the others stay."""
    form = effects.endpoint.form
    numbers = [item for item in form.predictors if item.level is None]
    doses = [item for item in numbers if metric_named(item.column) or units.convertible(item.unit, "Gy")]
    bent = [form.predictors[spline.predictor] for spline in form.splines]
    return [*dict.fromkeys([*bent, *(doses if len(doses) <= _MOST_PANELS else ())])][:_MOST_PANELS]
